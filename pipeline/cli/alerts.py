"""`trackseal rules` and `trackseal alerts`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from pipeline.api.results import Alert
from pipeline.cli.shell import (
    FromOption,
    Group,
    ToOption,
    TrackOption,
    command,
    current_context,
    duration,
    emit,
    emit_table,
    open_store,
    rough_time,
    stop_signals,
    warn,
)
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.rules import Rule

app = Group(help="Say what to watch for in live tracks.")

NameArgument = Annotated[str, typer.Argument(help="The rule's name.")]
_FOLLOW_S = 0.05
_RECENT = 20


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


@dataclass(frozen=True)
class RuleFlags:
    enters: Annotated[str | None, _flag("ZONE", "While a track is in the zone.")] = None
    leaves: Annotated[str | None, _flag("ZONE", "From when it leaves until it is back.")] = None
    speed_over: Annotated[float | None, _flag("M_PER_S", "While it is faster.")] = None
    still_for: Annotated[str | None, _flag("S", "Once it has stood this long: 90, or 5m.")] = None
    silent_for: Annotated[str | None, _flag("S", "Once no position has come this long.")] = None
    state: Annotated[str | None, _flag("FIELD=VALUE", "While its state is so. Also !=, <, >.")] = (
        None
    )
    track: TrackOption = None
    inside: Annotated[str | None, _flag("ZONE", "Only while it is in this zone.")] = None
    outside: Annotated[str | None, _flag("ZONE", "Only while it is not in this zone.")] = None

    def definition(self) -> dict[str, Any]:
        units = {"speed_over": "_m_per_s", "still_for": "_s", "silent_for": "_s"}
        return {k + units.get(k, ""): v for k, v in vars(self).items() if v is not None}


@app.callback(invoke_without_command=True)
@command
def default() -> None:
    if current_context().invoked_subcommand is None:
        list_rules()


@app.command("list")
def list_rules() -> None:
    """List the rules."""
    _emit_rules(open_store().rules)


@app.command()
def add(name: NameArgument, flags: RuleFlags) -> None:
    """Add a rule, or replace one. It holds for the rows that are written from now on."""
    _emit_rules([open_store(create=True).rules.add(name, **flags.definition())])


@app.command()
def remove(name: NameArgument) -> None:
    """Remove a rule. Its open alerts end."""
    emit(open_store().rules.remove(name), f"Removed the rule {name}.")


@app.command()
def test(
    flags: RuleFlags,
    name: Annotated[
        str | None, typer.Argument(help="A stored rule, or a name for these flags.")
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
) -> None:
    """Show what a rule would have fired on over a past period. Nothing is stored or sent."""
    found = open_store().test_rule(name, start=start, end=end, **flags.definition())
    _emit_alerts(found, "It would not have fired.")


@command
def alerts(
    rule: Annotated[str | None, typer.Option("--rule", help="Only this rule's.")] = None,
    track: TrackOption = None,
    start: FromOption = None,
    end: ToOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many of the latest.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Then print each start and end as it comes.")
    ] = False,
) -> None:
    """The alerts that were open at some time in the period, by their start."""
    if follow and end is not None:
        raise InputError("--follow has no end. Leave out --to.")
    store = open_store()
    if not follow:
        found = store.alerts(rule=rule, track=track, start=start, end=end, limit=limit)
        none = (
            "No alert." if list(store.rules) else "No rule yet. See `trackseal rules add --help`."
        )
        _emit_alerts(found, none)
        return
    with stop_signals() as stopping:
        feed, earlier = store.alert_feed(rule, track), []
        try:
            limit = limit or (None if start else _RECENT)
            earlier = store.alerts(rule=rule, track=track, start=start, limit=limit)
        except NotFoundError as error:
            warn(f"Warning: {error}")  # the track may be yet to come
        warn("Following alerts. Press Ctrl-C to stop.")
        for alert in earlier:
            emit(alert, _line(alert))
        shown = {(alert.id, ended) for alert in earlier for ended in (None, alert.ended_ns)}
        with store.running_agents():
            while not stopping.wait(_FOLLOW_S):
                for _, alert in feed.take():
                    if (alert.id, alert.ended_ns) not in shown:
                        emit(alert, _line(alert))


def _emit_rules(rules: Iterable[Rule]) -> None:
    def condition(rule: Rule) -> str:
        given = rule.model_dump(exclude={"name", "tracks"}, exclude_none=True)
        return ", ".join(_WORDS[name].format(value) for name, value in given.items())

    emit_table(
        rules,
        ("rule", lambda rule: rule.name),
        ("when", condition),
        ("tracks", lambda rule: " ".join(rule.tracks) or "all"),
        empty="No rule yet. Add one with `trackseal rules add NAME --enters ZONE`.",
    )


_WORDS = {
    "enters": "enters {}",
    "leaves": "leaves {}",
    "speed_over_m_per_s": "speed over {:g} m/s",
    "still_for_s": "still for {:g} s",
    "silent_for_s": "silent for {:g} s",
    "state": "{}",
    "inside": "inside {}",
    "outside": "outside {}",
}


def _emit_alerts(found: Iterable[Alert], empty: str) -> None:
    emit_table(
        found,
        ("start", lambda alert: rough_time(alert.t_ns)),
        ("lasted", lambda a: "open" if a.ended_ns is None else duration(a.t_ns, a.ended_ns)),
        "rule",
        "track",
        ("at", _place),
        ("value", _value),
        ("receipt", lambda alert: alert.receipts[-1][:12] if alert.receipts else "provisional"),
        empty=empty,
    )


def _place(alert: Alert) -> str:
    return "" if alert.x is None else f"{alert.x:.2f}, {alert.y:.2f} in {alert.frame}"


def _value(alert: Alert) -> str:
    """A flag is spelled as in a rule, and in a track's state."""
    text = "" if alert.value is None else str(alert.value)
    return text.lower() if isinstance(alert.value, bool) else text


def _line(alert: Alert) -> str:
    what = f"{alert.rule}: {alert.track}"
    if alert.ended_ns is None:
        value = "" if alert.value is None else f" ({_value(alert)})"
        return f"{rough_time(alert.t_ns)}  started  {what}{value}  {_place(alert)}".rstrip()
    lasted = duration(alert.t_ns, alert.ended_ns)
    return f"{rough_time(alert.ended_ns)}  ended    {what}, after {lasted}"
