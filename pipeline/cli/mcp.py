"""`trackseal mcp`: the planners' tools on standard input and output."""

import signal
from typing import Annotated

import typer

from pipeline.api.memory import MemoryAdmin
from pipeline.api.session import Session
from pipeline.cli.memory_options import Chosen, robot_in
from pipeline.cli.shell import TrackOption, command, open_store
from pipeline.events.drafts import checked_tag
from pipeline.keys.tokens import owner_token


@command
def mcp(
    robot: Annotated[str | None, typer.Option(help="Only this robot's notes.")] = None,
    cell: Annotated[
        str | None, typer.Option(help="Explore this cell. Without one, nothing can be written.")
    ] = None,
    track: TrackOption = None,
) -> None:
    """Give a planner its tools over MCP, on standard input and output."""
    from pipeline.mcp.server import serve_stdio  # an extra, and slow to import

    for what, name in {"robot": robot, "cell": cell}.items():
        if name is not None:
            checked_tag(name, what)
    store = open_store(create=bool(robot and cell))
    if cell is not None:
        robot = robot_in(MemoryAdmin(store), Chosen(robot=robot))
    # Python would wait for the thread that reads the input. All that was answered is durable.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve_stdio(Session(store, owner_token(robot, cell, track or ())))
