"""Where the `trackseal` process starts."""

import gc
from collections.abc import Sequence


def start(arguments: Sequence[str] | None = None) -> None:
    # At the usual threshold of 700, the collector walks the modules again and again as they load.
    gc.set_threshold(50_000)
    from pipeline.cli.main import main

    main(arguments)


if __name__ == "__main__":
    start()
