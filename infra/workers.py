"""`trackseal worker` as a child process, for tests and the crash suite."""

from collections.abc import Mapping
from pathlib import Path

from replay.bench.measuring import TRACKSEAL
from replay.bench.rig import Process


class Worker(Process):
    def __init__(
        self,
        broker: str,
        namespace: str,
        store: Path,
        output: Path,
        *flags: object,
        env: Mapping[str, str] | None = None,
    ) -> None:
        place = ["--broker", broker, "--namespace", namespace, "--store", store]
        super().__init__(output, *TRACKSEAL, "worker", *map(str, [*place, *flags]), env=env)

    def joined(self) -> bool:
        """Whether the consumer group has given it an assignment yet."""
        return "Working on" in self.output()
