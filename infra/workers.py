"""`trackseal worker` as a child process, for tests and the crash suite."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path


class Worker(subprocess.Popen[bytes]):
    """Everything that it prints goes to the file `output`."""

    def __init__(
        self,
        broker: str,
        namespace: str,
        store: Path,
        output: Path,
        *flags: object,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._output = output
        place = ["--broker", broker, "--namespace", namespace, "--store", store]
        with output.open("ab") as stream:
            super().__init__(
                [sys.executable, "-m", "pipeline.cli", "worker", *map(str, [*place, *flags])],
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def joined(self) -> bool:
        """Whether the consumer group has given it an assignment yet."""
        return "Working on" in self.output()

    def end(self) -> None:
        self.kill()
        self.wait()
