"""`trackseal serve`: the HTTP API and the console."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.shell import command, emit, open_store, warn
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
    with Server(open_store(create=True), options) as server:
        lines = [f"Trackseal is serving at {server.url}. Press Ctrl-C to stop."]
        if server.link:
            lines += ["Sign in to the console (an operator's link, for 24 hours):", server.link]
        else:
            lines.append("To sign in, make a token: trackseal token create NAME --role operate")
        if not (tls_cert or is_loopback(host)):
            warn("Warning: tokens cross the network in the clear. Use --tls-cert, or a TLS proxy.")
        opening = {"url": server.url, "link": server.link, "token": server.secret}
        server.run(lambda: emit(opening, "\n".join(lines)))
