"""Writers to run in processes of their own. Each reports a batch's number once it is durable."""

import multiprocessing
import os
import resource
from contextlib import suppress
from itertools import count

from pipeline import Observation, Store, StoreError
from pipeline.tracks.segment import warm_up

ROWS = 60
TRACKS = 3

warm_up()


def start(target, *arguments):
    """The process, and the end of a pipe that has its reports."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__])
    reports, sender = forks.Pipe(duplex=False)
    process = forks.Process(target=target, args=(sender, *arguments), daemon=True)
    process.start()
    sender.close()
    return process, reports


def remaining(reports):
    found = []
    try:
        while True:
            found.append(reports.recv())
    except EOFError:
        return found


def rows_of(name, number):
    return [
        (f"{name}-{n % TRACKS}", n * 10**8, float(n * n % 17))
        for n in range(number * ROWS, (number + 1) * ROWS)
    ]


def observations(name, number):
    return [Observation(track=track, t_ns=t, x=x, y=0) for track, t, x in rows_of(name, number)]


def write_for_ever(reports, folder, name, first):
    with Store(folder) as store, store.writer() as writer:
        for number in count(first):
            writer.write(observations(name, number))
            writer.flush()
            reports.send(number)
            if number % 4 == 3:
                store.flush()


def fill_the_disk(reports, folder, limit_bytes, make_room):
    """Write until no file may grow, and report the error. Then die, or make room and finish."""
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Store(folder) as store, store.writer(timeout_s=0.5) as writer:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, unlimited[1]))
        for number in count():
            try:
                writer.write(observations("a", number))
                writer.flush()
                reports.send(number)
                store.flush()
            except StoreError as error:
                reports.send(str(error))
                break
        if not make_room:
            os._exit(0)
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        while True:
            with suppress(StoreError):
                writer.flush()
                break
        reports.send(number)
