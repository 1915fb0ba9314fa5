"""`trackseal serve` and `trackseal worker`, which run a store's agents until stopped."""

import gc
import logging
import os
import threading
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import (
    command,
    current_settings,
    emit,
    logging_to,
    open_store,
    print_json,
    stop_signals,
    wants_json,
    warn,
    whole_second,
)
from pipeline.events.errors import InputError
from pipeline.web.options import DEFAULT_PORT, RATE_PER_S, Options


@command
def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="0 takes any free port.")
    ] = DEFAULT_PORT,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name that clients use. May be repeated."),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key, if in a file of its own.")] = None,
    rate_limit: Annotated[
        int, typer.Option(min=1, help="Requests a second for each token.")
    ] = RATE_PER_S,
    link: Annotated[
        bool, typer.Option(help="Print a sign-in link. Turn it off where the output is logged.")
    ] = True,
) -> None:
    """Serve the console and the HTTP API. With no broker, this also runs the agents."""
    from pipeline.web.guard import is_loopback  # FastAPI would slow `trackseal --help`
    from pipeline.web.server import Server

    if tls_key and not tls_cert:
        raise InputError("--tls-key goes with --tls-cert.")
    options = Options(host, port, tuple(allow_host or ()), tls_cert, tls_key, rate_limit, link)
    store = open_store(create=True)
    with Server(store, options) as server:
        name = store.settings.store_name(in_full=True)
        lines = [f"Trackseal is serving at {server.url}. Press Ctrl-C to stop.", f"Store: {name}"]
        if server.link:
            lines += ["Sign in to the console (an operator's link, for 24 hours):", server.link]
        else:
            lines.append("To sign in, make a token: trackseal token create NAME --role operate")
        if not (tls_cert or is_loopback(host)):
            warn("Warning: tokens cross the network in the clear. Use --tls-cert, or a TLS proxy.")
        opening = {"url": server.url, "link": server.link, "token": server.secret, "store": name}
        server.run(lambda: emit(opening, "\n".join(lines)))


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
    # With no handler at the root, Python prints other libraries' warnings, tracebacks and all.
    logging.getLogger().addHandler(logging.NullHandler())
    print_log = partial(_print_log, as_json=wants_json())  # other threads can't see the flags
    with stop_signals() as stopping, logging_to("trackseal.worker", print_log):
        store = open_store(create=True)
        from pipeline.api.worker import run_worker  # Faust is slow to import

        gc.freeze()  # or each full collection walks all that the libraries have loaded
        metrics = None if metrics_port is None else (metrics_host, metrics_port)
        exit_code = 2
        try:
            run_worker(store, stopping, metrics)
            exit_code = 0
        finally:
            _force_exit_soon(exit_code)


def _print_log(record: logging.LogRecord, as_json: bool) -> None:
    level, message = record.levelname.lower(), record.getMessage()
    if as_json:
        print_json({"t_ns": time.time_ns(), "level": level, "message": message})
    else:
        warn(f"{whole_second(time.time_ns())} {level}: {message}")


def _force_exit_soon(code: int) -> None:
    """With the broker gone, Faust's consumer thread may never end, and Python would wait for it."""
    if any(type(thread).__module__.startswith("mode.") for thread in threading.enumerate()):
        timer = threading.Timer(3, os._exit, [code])
        timer.daemon = True
        timer.start()
