"""An upkeep command in a process that is killed part of the way through, and then run again.

python -m infra.crashes.upkeep COMMAND STEP DELAY_S BEFORE_NS
"""

import itertools
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any

from infra.crashes.users import forget_period
from pipeline.api.store import Store
from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic
from pipeline.log.kafka import KafkaLog
from replay.bench.rig import Process

TRACK = "doomed"
_WRITES = ("append", "expire", "remove", "rewrite")
_UNAVAILABLE = 2


class Command(StrEnum):
    PACK = "pack"
    PRUNE = "prune"
    FORGET = "forget"
    REPAIR = "repair"


# About how many steps each takes.
_STEPS = {Command.PACK: 8, Command.PRUNE: 6, Command.FORGET: 5, Command.REPAIR: 1}


class Interrupted:
    """`prune` expires what was stored before `before_ns`. `env` names the store."""

    def __init__(
        self, command: Command, seed: int, before_ns: int, folder: Path, env: Mapping[str, str]
    ) -> None:
        chance = random.Random(seed)
        self.killed = False
        self.breaches: list[str] = []
        self._moment = chance.randint(1, _STEPS[command]), chance.uniform(0, 0.02)
        self._command, self._before_ns, self._folder, self._env = command, before_ns, folder, env
        self._processes: list[Process] = []
        self._ended = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def is_busy(self) -> bool:
        return self._thread.is_alive()

    def end(self) -> None:
        self._ended = True
        for process in self._processes:
            process.end()

    def _run(self) -> None:
        moment = self._moment
        while not self._ended:
            output = self._folder / f"{self._command}-{len(self._processes)}.out"
            arguments = map(str, [self._command, *moment, self._before_ns])
            process = Process(
                output, sys.executable, "-m", __spec__.name, *arguments, env=self._env
            )
            self._processes.append(process)
            if (code := process.wait()) == 0:
                return
            if code == -signal.SIGKILL:
                self.killed, moment = True, (0, 0)
            elif code == _UNAVAILABLE:
                time.sleep(2)
            else:
                break
        self.breaches.append(f"{self._command} fails: {self._processes[-1].output()[-1500:]}")


def _die_at(step: int, delay_s: float) -> None:
    """Have this process killed `delay_s` after it begins that step: a write, or holding a lock."""
    steps, lock = itertools.count(1), KafkaLog.lock

    def count() -> None:
        if next(steps) == step:
            threading.Timer(delay_s, os.kill, [os.getpid(), signal.SIGKILL]).start()

    def counted(method: Callable[..., Any]) -> Callable[..., Any]:
        def write(log: KafkaLog, what: Any, *arguments: Any) -> Any:
            if what and (what if isinstance(what, Topic) else what[0].topic) is not Topic.LOCKS:
                count()
            return method(log, what, *arguments)

        return write

    @contextmanager
    def counted_lock(log: KafkaLog, name: str) -> Iterator[None]:
        with lock(log, name):
            count()
            yield

    patched = {name: counted(getattr(KafkaLog, name)) for name in _WRITES} | {"lock": counted_lock}
    for name, method in patched.items():
        setattr(KafkaLog, name, method)


def main(command: str, step: str, delay_s: str, before_ns: str) -> int:
    _die_at(int(step), float(delay_s))
    with Store() as store:
        match Command(command):
            case Command.PACK:
                problems = store.pack().left_out
            case Command.PRUNE:
                days = (time.time_ns() - int(before_ns)) / 86_400e9
                problems = list(store.prune(older_than_days=days).left_out)
            case Command.FORGET:
                forget_period(store, TRACK)
                problems = []
            case Command.REPAIR:
                problems = list(store.repair().problems)
    print(*problems)
    return int(bool(problems))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except StoreError as error:
        print(error)
        sys.exit(_UNAVAILABLE)
