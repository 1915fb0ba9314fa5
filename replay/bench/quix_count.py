"""The throughput benchmark's peer: Quix Streams, keeping one count for each message key.

python -m replay.bench.quix_count BROKER TOPIC OBSERVATIONS STATE_FOLDER
"""

import sys
import time
from typing import Any

from quixstreams import Application


def main(broker: str, topic: str, observations: str, folder: str) -> None:
    app = Application(
        broker_address=broker,
        consumer_group=f"{topic}.quix",
        auto_offset_reset="earliest",
        state_dir=folder,
        loglevel="WARNING",
    )
    left = int(observations)
    started: list[float] = []

    def count(value: Any, state: Any) -> None:
        nonlocal left
        if not started:
            started.extend((time.perf_counter(), time.process_time()))
        rows = len(value) if type(value) is list else 1
        state.set("count", state.get("count", 0) + rows)
        if not (left := left - rows):
            wall_s, cpu_s = time.perf_counter() - started[0], time.process_time() - started[1]
            print(f"counted in {wall_s} s with {cpu_s} s of CPU", flush=True)
            app.stop()

    app.dataframe(app.topic(topic, value_deserializer="json")).update(count, stateful=True)
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
