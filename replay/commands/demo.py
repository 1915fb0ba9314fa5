"""`trackseal demo`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.admin import Admin
from pipeline.api.settings import Settings
from pipeline.api.wiring import Wiring
from pipeline.cli.shell import command, emit, wants_json, warn
from pipeline.events.errors import InputError

_MARKER = ".trackseal-demo"


@command
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for its store and files.")
    ] = Path("trackseal-demo"),
) -> None:
    """See it all on a made-up fleet. It needs no broker or network, and touches no other store."""
    from replay.demo.near_miss import show_incident  # slow to import
    from replay.demo.steps import show_alert, show_memory, show_tracks

    def say(text: str) -> None:
        if wants_json():
            warn(text)
        else:
            emit(None, text)

    _clear(output)
    # Built from the defaults alone, so that no setting can point the demo at a real fleet.
    settings = Settings.model_construct(store=output.absolute() / "store", embedding_model="none")
    with Admin(wiring := Wiring(settings)) as store:
        tracks, stop = show_tracks(store, output, say)
        say("\n5. A rule watches live rows, and its alert leads to a receipt")
        alert = show_alert(store, say)
        say("\n6. Planners' notes are published only by a signed decision")
        memory = show_memory(store, wiring.log, lambda text: say(f"   {text}"), *stop)
        say("\n7. A near miss becomes one file that anyone can open and check")
        incident = show_incident(store, output, say)
    console = f"trackseal serve --store {shlex.quote(str(output / 'store'))}"
    shown = {"alert": alert, "memory": memory, "incident": incident}
    emit(
        {**tracks, **shown, "store": settings.store, "console": console},
        f"\nThe picture is {tracks['picture']}. To open the console on this data, run:\n\n"
        f"   {console}\n\n"
        f"Open the incident file in a browser: {(output / 'incident.html').absolute().as_uri()}",
    )


def _clear(folder: Path) -> None:
    """Delete an earlier demo's store and memory. Refuse a folder that holds other files."""
    if (folder / _MARKER).exists():
        for name in ("store", "memory"):
            shutil.rmtree(folder / name, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Name an empty folder with --output.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
