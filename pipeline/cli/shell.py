"""What every command shares: the store's flags, `--json`, and escaped text and table output."""

import functools
import inspect
import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich.cells import cell_len

from pipeline.api.admin import Admin, open_admin
from pipeline.api.settings import Settings, load_settings
from pipeline.cli.help_page import HelpCommand, HelpGroup
from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.events.names import printable
from pipeline.events.times import SECOND_NS, format_time, to_days, to_seconds

T = TypeVar("T")
Column = str | tuple[str, Callable[[T], str]]

TIME_HELP = "RFC 3339, epoch seconds, now, or an age such as -7d (s, m, h, d, w)."

TrackOption = Annotated[
    list[str] | None,
    typer.Option("--track", help="A track, or a pattern such as 'robot-*'. May be repeated."),
]
TrackArgument = Annotated[str, typer.Argument(help="The track's name.")]
PatternArgument = Annotated[str, typer.Argument(help="A track, or a pattern such as 'robot-*'.")]
BoxOption = Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="In metres.")]
FrameOption = Annotated[str | None, typer.Option("--frame", help="The coordinate frame.")]
FromOption = Annotated[str | None, typer.Option("--from", metavar="TIME", help=TIME_HELP)]
ToOption = Annotated[
    str | None, typer.Option("--to", metavar="TIME", help="The end of the period, included.")
]
_SELECTORS = {
    "--at", "--before", "--box", "--frame", "--from", "--near", "--polygon", "--to", "--track",
    "--zone", "--after-zone", "--before-zone", "--phase", "--pick",
}  # fmt: skip


def seconds_option(text: str, panel: str | None = None) -> Any:
    """A flag in seconds, which may also have a unit."""
    return typer.Option(
        metavar="S",
        help=f"{text} Takes a unit, as in 2m.",
        parser=_parser(to_seconds),
        rich_help_panel=panel,
    )


def days_option(text: str) -> Any:
    return typer.Option(metavar="AGE", help=text, parser=_parser(to_days))


def _parser(convert: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            return convert(text)
        except ValueError as error:
            raise typer.BadParameter(f"{error}.") from None

    return parse


def _common(name: str, kind: Any, default: object, flag: str, text: str) -> inspect.Parameter:
    flag, _, value = flag.partition(" ")
    option = typer.Option(
        flag, metavar=value or None, help=text, rich_help_panel="Store and output"
    )
    annotation = Annotated[kind, option]
    return inspect.Parameter(
        f"common_{name}", inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


_COMMON = (
    _common("store", Path | None, None, "--store DIR", "The store's folder (TRACKSEAL_STORE)."),
    _common("broker", str | None, None, "--broker HOST:PORT", "Kafka (TRACKSEAL_BROKER)."),
    _common(
        "namespace", str | None, None, "--namespace NAME", "Topic prefix (TRACKSEAL_NAMESPACE)."
    ),
    _common("key", Path | None, None, "--key FILE", "The signing key's PEM file (TRACKSEAL_KEY)."),
    _common("json", bool, False, "--json", "Print one JSON object a line."),
)
_CONTEXT = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)


@dataclass
class _Call:
    flags: dict[str, Any]
    json: bool
    context: typer.Context
    resources: ExitStack

    @functools.cached_property
    def settings(self) -> Settings:
        return load_settings(**self.flags)


_call: ContextVar[_Call] = ContextVar("call")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the common flags, and close what it opens.

    A parameter whose type is a dataclass becomes one flag for each of its fields.
    """
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(function)
    def run(context: typer.Context, **arguments: Any) -> None:
        _refuse_repeats(context)
        flags = {p.name.removeprefix("common_"): arguments.pop(p.name) for p in _COMMON}
        as_json = flags.pop("json")
        for name, group in groups.items():
            arguments[name] = group(*(arguments.pop(field.name) for field in fields(group)))
        with ExitStack() as resources:
            resources.callback(_call.reset, _call.set(_Call(flags, as_json, context, resources)))
            function(**arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*parameters, *_COMMON, _CONTEXT)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def _refuse_repeats(context: typer.Context) -> None:
    """The parser keeps a flag's last value, which would answer only part of a question."""
    words = list(takewhile(lambda word: word != "--", context.find_root().obj or ()))
    single = {flag for p in context.command.params if not p.multiple for flag in p.opts}
    for flag in sorted(single & _SELECTORS):
        values = {value for word, value in pairwise(words) if word == flag}
        values |= {word.partition("=")[2] for word in words if word.startswith(f"{flag}=")}
        if len(values) > 1:
            raise InputError(f"{flag} takes one value here. Run the command once for each.")


class Group(typer.Typer):
    """Subcommands, each of which is wrapped by `command`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(cls=HelpGroup, **options)

    def command(self, *args: Any, **options: Any) -> Callable[[T], T]:
        def register(function: Any) -> Any:
            typer.Typer.command(self, *args, cls=HelpCommand, **options)(command(function))
            return function

        return register


def current_settings() -> Settings:
    return _call.get().settings


def current_context() -> typer.Context:
    return _call.get().context


def open_store(*, create: bool = False) -> Admin:
    call = _call.get()
    return call.resources.enter_context(open_admin(call.settings, create=create))


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """An event that SIGINT and SIGTERM set, for commands that run until stopped."""
    stopping = threading.Event()
    endings = signal.SIGINT, signal.SIGTERM
    before = {ending: signal.signal(ending, lambda *_: stopping.set()) for ending in endings}
    try:
        yield stopping
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)


@contextmanager
def logging_to(name: str, write: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Pass the records of the logger `name`, from INFO up, to `write`."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write(record)

    logger, handler = logging.getLogger(name), Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def wants_json() -> bool:
    return _call.get().json


def print_json(value: object) -> None:
    print(json.dumps(to_json(value), allow_nan=False), flush=True)


def emit(value: object, text: str) -> None:
    if wants_json():
        print_json(value)
    else:
        print(printable(text, keep_lines=True), flush=True)


def emit_table(values: Iterable[T], *columns: Column[T], empty: str = "Nothing.") -> None:
    """One JSON line for each value, or a table whose cells are never cut or wrapped.

    A column is an attribute's name, or a heading and a function that gives the cell.
    """
    if wants_json():
        for value in values:
            print_json(value)
        return
    rows = [[printable(_cell(value, column)) for column in columns] for value in values]
    if not rows:
        print(printable(empty))
        return
    rows.insert(0, [(each if isinstance(each, str) else each[0]).upper() for each in columns])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())


def _cell(value: T, column: Column[T]) -> str:
    cell = getattr(value, column) if isinstance(column, str) else column[1](value)
    return "" if cell is None else str(cell)


def warn(text: str) -> None:
    print(printable(text, keep_lines=True), file=sys.stderr, flush=True)


def short_time(t_ns: int) -> str:
    """RFC 3339 with no more digits than the time has."""
    return format_time(t_ns)[:-1].rstrip("0").removesuffix(".") + "Z"


def whole_second(t_ns: int | None, otherwise: str = "") -> str:
    return otherwise if t_ns is None else short_time(t_ns - t_ns % SECOND_NS)


def rough_time(t_ns: int) -> str:
    """To the millisecond, for estimates."""
    return short_time(round(t_ns, -6))


def duration(from_ns: int, to_ns: int) -> str:
    seconds = (to_ns - from_ns) / 1e9
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbers(text: str | None, flag: str) -> list[float] | None:
    """A flag's list of numbers, with commas or spaces between them."""
    if text is None:
        return None
    try:
        return [float(part) for part in text.strip("[]() \n").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them.") from None
