"""A track's phases as arrays in time order, for questions about order and duration."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipeline.events.rows import Ints, Mask
from pipeline.tracks.phases import Kind
from pipeline.views.search.periods import Captioned, whole_phase
from pipeline.views.search.phase_rows import PhaseRow, rows_of_period
from pipeline.views.search.phases import require_phases
from pipeline.views.search.tables import Wording, wordings
from pipeline.views.tiling import TILE_NS
from pipeline.views.tracks.reader import TrackReader


class Forms:
    """Numbers each pair of a kind and its zones, so that many phases are tested at once."""

    def __init__(self) -> None:
        self.listed: list[tuple[str, tuple[str, ...]]] = []
        self._numbers: dict[tuple[str, tuple[str, ...]], int] = {}
        self._holders: dict[str, dict[int, int]] = defaultdict(dict)
        self._masks: dict[tuple[object, ...], Mask] = {}

    def number(self, kind: str, zones: tuple[str, ...]) -> int:
        if (kind, zones) not in self._numbers:
            self._numbers[kind, zones] = len(self.listed)
            for rank, zone in enumerate(zones):
                self._holders[zone][len(self.listed)] = rank
            self.listed.append((kind, zones))
            self._masks.clear()
        return self._numbers[kind, zones]

    def ranks(self, zone: str) -> Ints | None:
        """Where the zone comes among each form's zones, or -1. None if no form has it."""
        if not (holders := self._holders.get(zone)):
            return None
        ranks = np.full(len(self.listed), -1)
        ranks[list(holders)] = list(holders.values())
        return ranks

    def matching(self, kinds: tuple[Kind, ...], zones: tuple[str, ...] | None) -> Mask:
        if (kinds, zones) not in self._masks:
            wanted = set(zones or ())
            self._masks[kinds, zones] = np.array(
                [
                    (not kinds or kind in kinds)
                    and (bool(own) if zones is None else not zones or not wanted.isdisjoint(own))
                    for kind, own in self.listed
                ],
                np.bool_,
            )
        return self._masks[kinds, zones]


@dataclass(frozen=True, eq=False)
class Phases:
    """Whole phases, which no hour's end divides. `source` is an index into `sources`."""

    from_ns: Ints
    to_ns: Ints
    form: Ints
    source: Ints
    forms: Forms
    sources: Sequence[tuple[str, str]]

    def __len__(self) -> int:
        return len(self.form)

    def take(self, chosen: Ints | Mask) -> Self:
        columns = {name: getattr(self, name)[chosen] for name in _COLUMNS}
        return replace(self, **columns)

    def matching(self, kinds: tuple[Kind, ...] = (), zones: tuple[str, ...] | None = ()) -> Mask:
        """No kinds or zones stands for all phases. `zones` of None stands for those in any zone."""
        return self.forms.matching(kinds, zones)[self.form]


_COLUMNS = "from_ns", "to_ns", "form", "source"


def phases_of(
    reader: TrackReader, groups: Mapping[str, Sequence[str]], period: tuple[int, int]
) -> dict[str, Phases]:
    """The phases that touch the period, for each group of tracks that has any."""
    tracks = [track for members in groups.values() for track in members]
    require_phases(reader, tracks, period)
    rows: dict[tuple[str, str], list[PhaseRow]] = defaultdict(list)
    with reader.database.connection() as db:
        db.execute("BEGIN")  # so that the wordings are those of these rows
        for track, row in rows_of_period(db, tracks, *period):
            rows[track, row.frame].append(row)
        if not rows:
            return {}
        ids = np.unique(np.concatenate([row.wording for own in rows.values() for row in own]))
        known = wordings(db, ids.tolist())
    forms, sources = Forms(), sorted(rows)
    numbers = np.array([forms.number(known[i].kind, known[i].zones) for i in ids.tolist()])
    parts: dict[str, list[Ints]] = defaultdict(list)
    for source, (track, frame) in enumerate(sources):
        own = sorted(rows[track, frame], key=lambda row: row.from_ns[0])
        table = np.full((5, sum(len(row.wording) for row in own)), source)
        for column, name in ((0, "from_ns"), (1, "to_ns"), (4, "wording")):
            np.concatenate([getattr(row, name) for row in own], out=table[column])
        table[2] = numbers[np.searchsorted(ids, table[4])]
        start = 0
        for row in own:
            for index, more in row.more_zones.items():
                what = known[row.wording[index]]
                table[2, start + index] = forms.number(what.kind, (*what.zones, *more))
            start += len(row.wording)
        _extend_ends(reader, track, frame, table, known)
        table = _joined(table[:4], forms)
        parts[track].append(table[:, (table[1] >= period[0]) & (table[0] <= period[1])])
    found = {}
    for name, members in groups.items():
        if tables := [table for member in members for table in parts[member] if table.size]:
            table = np.hstack(tables)
            from_ns, to_ns, form, source_of = table[:, np.argsort(table[0], kind="stable")]
            found[name] = Phases(from_ns, to_ns, form, source_of, forms, sources)
    return found


def _extend_ends(
    reader: TrackReader, track: str, frame: str, table: Ints, known: Mapping[int, Wording]
) -> None:
    """The first and last phase may go on in hours outside the period."""
    for side, index in ((0, 0), (1, -1)):
        from_ns, to_ns, _, _, id_ = table[:, index].tolist()
        if table[side, index] % TILE_NS == 0:
            part = Captioned(track, frame, from_ns, to_ns, known[id_].kind, id_, "")
            whole = whole_phase(reader, part)
            table[side, index] = whole.to_ns if side else whole.from_ns


def _joined(table: Ints, forms: Forms) -> Ints:
    """The index cuts phases at each full hour. Join the parts."""
    from_ns, to_ns, form, _ = table
    keep = np.ones(len(form), np.bool_)
    cuts = np.flatnonzero((from_ns[1:] == to_ns[:-1]) & (from_ns[1:] % TILE_NS == 0))
    for index in cuts[::-1].tolist():
        (kind, zones), (later, more) = (forms.listed[form[i]] for i in (index, index + 1))
        if kind == later != "unobserved":
            form[index] = forms.number(kind, tuple(dict.fromkeys(zones + more)))
            to_ns[index], keep[index + 1] = to_ns[index + 1], False
    return table[:, keep]
