"""`trackseal worker`."""

import gc
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from pipeline.cli.shell import (
    command,
    current_settings,
    open_store,
    print_json,
    stop_signals,
    wants_json,
    warn,
)
from pipeline.events.errors import InputError


@command
def worker(
    metrics_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve /metrics and /healthz here. 0: any free port."),
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for those.")] = "127.0.0.1",
) -> None:
    """Run the agents on Kafka until stopped. Start more workers to share the partitions."""
    if not current_settings().broker:
        raise InputError(
            "A worker needs Kafka: give --broker or set TRACKSEAL_BROKER. An embedded store "
            "needs no worker, since `replay`, `ingest` and `serve` run the agents themselves."
        )
    with stop_signals() as stopping, _logging():
        store = open_store(create=True)
        from pipeline.api.worker import run_worker  # Faust is slow to import

        gc.freeze()  # or each full collection walks all that the libraries have loaded
        metrics = None if metrics_port is None else (metrics_host, metrics_port)
        exit_code = 2
        try:
            run_worker(store, stopping, metrics)
            exit_code = 0
        finally:
            _bound_exit(exit_code)


class _Lines(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            print_json({"t_ns": time.time_ns(), "level": level, "message": message})
        else:
            warn(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {level}: {message}")


@contextmanager
def _logging() -> Iterator[None]:
    logger, handler = logging.getLogger("trackseal.worker"), _Lines(wants_json())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    # With no handler at the root, Python prints other libraries' warnings, tracebacks and all.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _bound_exit(code: int) -> None:
    """With the broker gone, Faust's consumer thread may never end, and Python would wait for it."""
    if any(type(thread).__module__.startswith("mode.") for thread in threading.enumerate()):
        timer = threading.Timer(3, os._exit, [code])
        timer.daemon = True
        timer.start()
