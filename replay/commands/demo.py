"""`trackseal demo`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.api.admin import Admin
from pipeline.api.settings import Settings
from pipeline.api.wiring import Wiring
from pipeline.cli.shell import command, emit, warn
from pipeline.events.errors import InputError

_MARKER = ".trackseal-demo"
_STEPS = "steps.txt"


@command
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for its store and files.")
    ] = Path("trackseal-demo"),
) -> None:
    """See it all on a made-up fleet. It needs no broker or network, and touches no other store."""
    from replay.demo.near_miss import show_incident  # slow to import
    from replay.demo.steps import show_alert, show_memory, show_tracks

    _clear(output)
    warn("Running the demo on a made-up fleet. The first time, it also compiles its kernels.")
    steps: list[str] = []
    say = steps.append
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
    (output / _STEPS).write_text("\n".join(steps) + "\n", encoding="utf-8")
    console = f"trackseal serve --store {shlex.quote(str(output / 'store'))}"
    shown = {**tracks, "alert": alert, "memory": memory, "incident": incident}
    shown |= {"store": settings.store, "console": console}
    emit(shown, _summary(shown, output))


def _summary(shown: dict[str, Any], folder: Path) -> str:
    """The results and what to open, on one screen."""
    alert, memory = shown["alert"], shown["memory"]
    return f"""
{shown["accepted"]:,} positions were signed into {shown["compact_bytes"]:,} bytes: \
{shown["dense_bytes"] / shown["compact_bytes"]:.0f} times smaller.
Asked for again, the worst was {shown["worst_error_m"]:.7f} m off. The bound is 0.1 m.
A proof verified, and failed once one byte of it was changed.
The rule {alert.rule} raised an alert for the track {alert.track}.
An operator published a planner's note. A forged decision published \
{memory["forged_published"]} files.

Open:
  A near miss   {(folder / "incident.html").absolute().as_uri()}
  The tracks    {shown["picture"]}
  Each step     {folder / _STEPS}
  The console   {shown["console"]}"""


def _clear(folder: Path) -> None:
    """Delete an earlier demo's store and memory. Refuse a folder that holds other files."""
    if (folder / _MARKER).exists():
        for name in ("store", "memory"):
            shutil.rmtree(folder / name, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Name an empty folder with --output.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
