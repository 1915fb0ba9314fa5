"""The phases of tracks, and of links, whose members' phases make one account."""

from collections.abc import Sequence

from pipeline.queries.positions import where
from pipeline.queries.scope import Period, Scope, Tracks
from pipeline.tracks.phases import Phase, caption
from pipeline.views.search.phases import find_phases
from pipeline.views.search.tables import label_of, subject
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import frame_periods


def phases(scope: Scope, track: Tracks, period: Period) -> list[Phase]:
    if isinstance(track, str) and not scope.is_pattern(track):
        reader, names = scope.members(track)
    else:
        reader, names = scope.many(track)
    found = []
    for name, members in scope.grouped(track, names).items():
        own = [phase for member in members for phase in find_phases(reader, member, *period)]
        found += own if len(members) == 1 else _joined(scope, reader, name, members, own, period)
    return found


def _joined(
    scope: Scope,
    reader: TrackReader,
    link: str,
    members: Sequence[str],
    own: list[Phase],
    period: Period,
) -> list[Phase]:
    """A link is unobserved only while all its members are, and so also across each join."""
    if not (periods := frame_periods(reader.sealed(), members)):
        return []
    found = sorted((p for p in own if p.kind != "unobserved"), key=lambda phase: phase.from_ns)
    seen_ns = max(period[0], min(first_ns for _, _, first_ns, _ in periods))
    end_ns = min(period[1], max(last_ns for *_, last_ns in periods))
    holes = []
    for from_ns, to_ns in [*((p.from_ns, p.to_ns) for p in found), (end_ns, end_ns)]:
        if from_ns > seen_ns:
            holes.append((seen_ns, from_ns))
        seen_ns = max(seen_ns, to_ns)
    answers = where(scope, link, [from_ns for from_ns, _ in holes], None, False)
    with reader.database.connection() as db:
        for hole, last in zip(holes, answers, strict=True):
            who, zones = subject(last.track, label_of(db, last.track)), last.zones or ()
            text = caption(who, "unobserved", zones)
            found.append(Phase(last.track, last.frame or "", "unobserved", *hole, zones, text))
    return sorted(found, key=lambda phase: phase.from_ns)
