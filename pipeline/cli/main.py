"""The `trackseal` command. It imports only the command that is run, so a query starts quickly."""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Annotated

import typer

from pipeline.cli.help_page import HelpCommand, HelpGroup
from pipeline.cli.shell import print_json, warn
from pipeline.events.errors import TracksealError
from pipeline.events.times import is_relative

_ENTRY_POINTS = "trackseal.commands"
_VALUE_FLAGS = ("--store", "--broker", "--namespace", "--key")

# The commands by their heading in the help. Each is "module:name", or "" for an entry point.
_PANELS = {
    "Start": {"demo": "", "replay": ""},
    "Ask": {
        "tracks": "queries:tracks",
        "where": "queries:where",
        "last-seen": "queries:last_seen",
        "snapshot": "queries:snapshot",
        "path": "queries:path",
        "gaps": "queries:gaps",
        "visits": "queries:visits",
        "encounters": "investigate:encounters",
        "report": "investigate:report",
        "phases": "queries:phases",
        "search": "search:search",
        "export": "export:export",
        "plot": "export:plot",
    },
    "Describe": {
        "zones": "zones:app",
        "frames": "site:frames",
        "maps": "site:maps",
        "label": "queries:label",
        "annotate": "annotations:annotate",
        "image": "annotations:image",
        "link": "links:link",
    },
    "Watch": {"rules": "alerts:app", "alerts": "alerts:alerts"},
    "Prove": {
        "incident": "export:incident",
        "verify": "proof:verify",
        "receipt": "proof:receipt",
        "digest": "proof:digest",
        "key": "keys:app",
    },
    "Learn": {"memory": "memory:app", "inbox": "inbox:app", "mcp": "mcp:mcp"},
    "Operate": {
        "serve": "services:serve",
        "worker": "services:worker",
        "ingest": "ingest:app",
        "flush": "upkeep:flush",
        "status": "upkeep:status",
        "rejects": "upkeep:rejects",
        "pack": "upkeep:pack",
        "prune": "upkeep:prune",
        "repair": "upkeep:repair",
        "forget": "upkeep:forget",
        "token": "tokens:app",
    },
    "Measure": {"gate": "", "tune": ""},
}


class _Commands(HelpGroup):
    def list_commands(self, ctx: object) -> list[str]:
        return [name for names in _PANELS.values() for name in names if name in self.commands]


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal can't show is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.freeze()  # what was imported stays, so the collector needn't walk it
    code = run(sys.argv[1:] if arguments is None else arguments)
    gc.freeze()  # so that Python doesn't collect once more at exit
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    # The common flags may also come before the command, or between a group and its command.
    arguments = _flags_last(list(arguments))
    arguments[1:] = _ages_as_values(_flags_last(arguments[1:]))
    try:
        with warnings.catch_warnings():
            _show_warnings_plainly()
            app = _app(arguments[:1])
            code = app(arguments or ["--help"], "trackseal", standalone_mode=False, obj=arguments)
        return code if isinstance(code, int) else 0
    except TracksealError as error:
        return _fail(arguments, error.code, str(error), error.exit_code)
    except typer.Abort:
        return _fail(arguments, "aborted", "Nothing was changed.", 2)
    except typer.TyperException as error:
        return _usage(arguments, error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(arguments, "io_error", f"{place}{error.strerror or error}.", 2)


def _app(first: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    )
    app.callback()(_root)
    commands = {name: (panel, at) for panel, names in _PANELS.items() for name, at in names.items()}
    for name in [name for name in first if name in commands] or commands:
        panel, place = commands[name]
        found = _load(name, place)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name, rich_help_panel=panel)
        elif callable(found):
            app.command(name, cls=HelpCommand, rich_help_panel=panel)(found)
    return app


def _load(name: str, place: str) -> object:
    if place:
        module, attribute = place.split(":")
        return getattr(import_module(f"pipeline.cli.{module}"), attribute)
    points = metadata.distribution("trackseal").entry_points.select(group=_ENTRY_POINTS)
    return points[name].load()


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trackseal {metadata.version('trackseal')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The memory of a robot fleet: where things were, and what robots learned.

    New here? Run `trackseal demo`.
    """


def _flags_last(arguments: list[str]) -> list[str]:
    count = 0
    while count < len(arguments):
        if arguments[count] in _VALUE_FLAGS:
            count += 2
        elif arguments[count].partition("=")[0] in ("--json", *_VALUE_FLAGS):
            count += 1
        else:
            break
    end = arguments.index("--") if "--" in arguments[count:] else len(arguments)
    return arguments[count:end] + arguments[:count] + arguments[end:]


def _ages_as_values(arguments: list[str]) -> list[str]:
    """In `--at -2h -1h`, the parser would take the second time for short flags."""
    words, after_at = [], False
    for word in arguments:
        is_age = after_at and word.startswith("-") and is_relative(word)
        words.append(f"now{word}" if is_age else word)
        if word.startswith("-") and not is_age:
            after_at = word.partition("=")[0] == "--at"
    return words


def _show_warnings_plainly() -> None:
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            warn(f"Warning: {message}")

    warnings.showwarning = show


def _usage(arguments: list[str], error: typer.TyperException) -> int:
    message = getattr(error, "format_message", error.__str__)()
    if not message:  # a group with no command has printed its help
        return 2
    context = getattr(error, "ctx", None)
    path = context.command_path if context else "trackseal"
    return _fail(arguments, "usage", f"{message} See `{path} --help`.", 2)


def _fail(arguments: list[str], code: str, message: str, exit_code: int) -> int:
    if "--json" in arguments:
        print_json({"error": code, "message": message})
    else:
        warn(f"Error: {message}")
    return exit_code
