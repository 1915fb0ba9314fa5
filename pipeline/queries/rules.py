"""Adding, listing and removing rules. An edit holds for every row that is written after it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TypedDict, Unpack

from pipeline.events import rules
from pipeline.events.annotations import Zone
from pipeline.events.errors import (
    LimitError,
    NotFoundError,
    StaleError,
    VerificationError,
    validated,
)
from pipeline.events.notices import warn_caller
from pipeline.events.rules import Rule, RuleEdit, StateTest, state_test, watches, zones_named
from pipeline.events.state import EVERY_FIELD
from pipeline.log.watching import RULES_LOCK, append_edit, read_rules
from pipeline.queries.placed import unplaced
from pipeline.queries.scope import ALL_TIME, Scope, Tracks, listed_names
from pipeline.queries.zones import find_zones, known_frames, watched_shapes
from pipeline.views.files import blames_views
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import recent_changes


class Definition(TypedDict, total=False):
    """Exactly one of the first six, which the last three narrow."""

    enters: str | None
    leaves: str | None
    speed_over_m_per_s: float | None
    still_for_s: float | str | None
    silent_for_s: float | str | None
    state: str | None
    track: Tracks
    inside: str | None
    outside: str | None


def new_rule(scope: Scope, name: str, definition: Definition) -> Rule:
    fields = dict(definition)
    fields["tracks"] = stored_patterns(scope, definition.get("track"))
    fields.pop("track", None)
    return validated(Rule, "The rule", name=name, **fields)


def stored_patterns(scope: Scope, tracks: Tracks) -> list[str]:
    """Patterns as they are, and names as the log has them, even for tracks that are yet to come."""
    given = [tracks] if isinstance(tracks, str) else tracks or ()
    return list(dict.fromkeys(name for track in given for name in scope.names_to_watch(track)))


def shapes_of(scope: Scope, rule: Rule) -> tuple[Zone, ...]:
    given = [find_zones(scope.view, name) for name in sorted(zones_named(rule))]
    graph = scope.view.site.current().graph
    return tuple(zone for shapes in given for zone in watched_shapes(graph, shapes))


def find_rule(known: Collection[Rule], name: str) -> Rule:
    for rule in known:
        if rule.name == name:
            return rule
    raise NotFoundError(f"There is no rule {name!r}. `trackseal rules list` lists them.")


def warn_if_blind(scope: Scope, rule: Rule, at_ns: int = ALL_TIME[1]) -> None:
    """A rule on a misspelt field, or on a zone in the wrong frame, would silently never fire."""
    reader, names = scope.many(None, strict=False)
    covered = [name for name in names if watches(rule, name)]
    with suppress(VerificationError, NotFoundError):  # a damaged or erased segment can't tell
        for zone in sorted(zones_named(rule)):
            if why := _zone_misfit(scope, reader, covered, zone):
                warn_caller(why, stacklevel=4)
        test = state_test(rule.state)
        if test and covered and (why := _state_misfit(reader, covered, test, at_ns)):
            warn_caller(why, stacklevel=4)


def _zone_misfit(scope: Scope, reader: TrackReader, tracks: list[str], zone: str) -> str | None:
    """Why none of the tracks can be in the zone."""
    frames = [shape.frame for shape in find_zones(scope.view, zone)]
    if len(unplaced(reader, tracks, frames)) < len(tracks):
        return None
    if not (theirs := sorted(known_frames(reader, tracks))):
        return None
    return (
        f"No track of this rule has a position in {min(frames)!r}, the frame of the zone {zone!r}. "
        f"Theirs: {listed_names(theirs)}. Add the zone in their frame, "
        "or join the two with `trackseal frames add`."
    )


def _state_misfit(
    reader: TrackReader, tracks: list[str], test: StateTest, at_ns: int
) -> str | None:
    """Why the test suits the latest state of none of the tracks."""
    fields, unsuited = set[str](), None
    for track in tracks:
        for (_, field, value), _ in recent_changes(reader, track, at_ns):
            fields.add(field)
            if field == test.field and value is not None:
                if test.suits(value):
                    return None
                unsuited = value
    if unsuited is not None:
        shown = str(unsuited).lower() if isinstance(unsuited, bool) else repr(unsuited)
        return (
            f"The field {test.field!r} has values such as {shown}, which the rule can't compare "
            f"with {test.wanted!r}."
        )
    if test.field in fields:
        return None
    theirs = sorted(fields - {EVERY_FIELD})
    hint = f"Theirs: {listed_names(theirs)}." if theirs else "None of them has a state."
    return f"No track of this rule has the field {test.field!r} in its latest state. {hint}"


@blames_views
class Rules:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._log = scope, scope.view.log

    def __iter__(self) -> Iterator[Rule]:
        return iter(sorted(read_rules(self._log).rules.values(), key=lambda rule: rule.name))

    def add(self, name: str, *, replace: bool = True, **definition: Unpack[Definition]) -> Rule:
        """Add a rule. Without `replace`, a name that is taken raises StaleError."""
        rule = new_rule(self._scope, name, definition)
        with self._log.lock(RULES_LOCK):
            zones = shapes_of(self._scope, rule)
            known = read_rules(self._log).rules
            if rule.name in known and not replace:
                raise StaleError(
                    f"There is a rule {rule.name!r} already. Choose another name, or replace it."
                )
            if len({name, *known}) > rules.RULES:
                raise LimitError(f"A store holds at most {rules.RULES:,} rules. Remove some.")
            append_edit(self._log, RuleEdit(added=rule, zones=zones))
            if (later := shapes_of(self._scope, rule)) != zones:  # edited before the first rule
                append_edit(self._log, RuleEdit(zones=later))
        names = self._scope.many(None, strict=False)[1] if rule.tracks else []
        if names and not any(watches(rule, each) for each in names):
            warn_caller(
                "No track matches this rule yet. `trackseal tracks` lists them.", stacklevel=3
            )
        warn_if_blind(self._scope, rule)
        return rule

    def remove(self, name: str) -> Rule:
        """Its open alerts end, and all of its alerts stay."""
        with self._log.lock(RULES_LOCK):
            rule = find_rule(list(self), name)
            append_edit(self._log, RuleEdit(removed=name))
        return rule
