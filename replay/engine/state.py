"""A capture's state: its reports in time order, and the changes that wait for their rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pipeline.events.rows import Batch, Codes, Rows
from pipeline.events.state import SLICE_CHANGES, Change, StateReport, Value
from pipeline.ingest.writer import BatchWriter
from pipeline.tracks.binary import Fields
from pipeline.tracks.changes import pack_changes, read_changes
from replay.engine.spool import Columns, Scratch, Spool, key_order, take

_PART_REPORTS = 8192
# A field's `kind` column. Those from _TEXT on number the distinct texts.
_ABSENT, _NUMBER, _TEXT = 0, 1, 5
_CONSTANTS = {2: None, 3: False, 4: True}
_KINDS = {value: kind for kind, value in _CONSTANTS.items()}


class Reports:
    """Kept as columns, two for each field. `fields` are those that ever had a value."""

    def __init__(self, scratch: Scratch) -> None:
        self.fields: set[str] = set()
        self.tracks: set[str] = set()
        self._spool = Spool(scratch)
        self._texts: dict[str, int] = {}

    def add(self, track: Codes, reports: Sequence[StateReport]) -> None:
        columns: Columns = {"t": np.array([report.t_ns for report in reports], np.int64)}
        given = [report.values or {} for report in reports]
        for name in dict.fromkeys(name for values in given for name in values):
            kinds = [self._kind(values[name]) if name in values else _ABSENT for values in given]
            columns[f"kind {name}"] = np.array(kinds, np.int32)
            if _NUMBER in kinds:
                numbers = [
                    v[name] if k == _NUMBER else 0 for v, k in zip(given, kinds, strict=True)
                ]
                columns[f"number {name}"] = np.array(numbers, np.float64)
            if not {_ABSENT, _KINDS[None]}.issuperset(kinds):
                self.fields.add(name)
        self.tracks.update(report.track for report in reports)
        self._spool.add(track[order := key_order(track)], take(columns, order))

    def with_rows(
        self, parts: Iterable[tuple[int, Rows]], tracks: Sequence[str]
    ) -> Iterator[Batch]:
        """Each part of the sorted rows with the reports up to its end, and then any others."""
        reports = self._sorted(tracks)
        code, report = next(reports, (0, None))
        for own, rows in parts:
            due, end = [], (own, int(rows.t_ns[-1]))
            while report and (code, report.t_ns) <= end:
                due.append(report)
                code, report = next(reports, (0, None))
            yield Batch(rows, np.zeros(len(rows), np.int32), (tracks[own],), None, due)
        if report:
            rest = [report, *(report for _, report in reports)]
            yield Batch(Rows.concat([]), np.empty(0, np.int32), (), None, rest)

    def _kind(self, value: Value) -> int:
        if isinstance(value, str):
            return _TEXT + self._texts.setdefault(value, len(self._texts))
        return _NUMBER if isinstance(value, float) else _KINDS[value]

    def _sorted(self, tracks: Sequence[str]) -> Iterator[tuple[int, StateReport]]:
        known: dict[int, Value] = {_TEXT + place: text for text, place in self._texts.items()}
        known |= _CONSTANTS
        for code, columns in self._spool.parts(_PART_REPORTS):
            lists = {name: column.tolist() for name, column in columns.items()}
            names = sorted(key.removeprefix("kind ") for key in lists if key.startswith("kind "))
            fields = [(n, lists[f"kind {n}"], lists.get(f"number {n}", [])) for n in names]
            for row, t_ns in enumerate(lists["t"]):
                values = {
                    name: numbers[row] if kinds[row] == _NUMBER else known[kinds[row]]
                    for name, kinds, numbers in fields
                    if kinds[row] != _ABSENT
                }
                yield code, StateReport(tracks[code], t_ns, values)


class PendingChanges:
    """The changes after each track's `stored_until`, packed until their rows are written.

    They are worked out from the whole capture first, so they don't depend on the speed, or on
    where an earlier replay stopped.
    """

    def __init__(
        self, writer: BatchWriter, batches: Iterable[Batch], stored_until: Callable[[str], int]
    ) -> None:
        self._packed: dict[str, deque[bytes]] = {}
        self._next: dict[str, deque[Change]] = {}
        for batch in batches:
            changes, _ = writer.changes(batch)  # A capture has no more fields than a track keeps.
            for track, own in changes.items():
                until_ns = stored_until(track)
                new = [change for change in own if change.t_ns > until_ns]
                for start in range(0, len(new), SLICE_CHANGES):
                    packed = pack_changes(new[start : start + SLICE_CHANGES])
                    self._packed.setdefault(track, deque()).append(packed)

    def due(self, batch: Batch) -> dict[str, list[Change]]:
        """Take those up to each track's last row in the batch."""
        if not self._packed:
            return {}
        last_ns = np.full(len(batch.tracks), np.iinfo(np.int64).min)
        np.maximum.at(last_ns, batch.track, batch.rows.t_ns)
        codes = np.unique(batch.track).tolist()
        found = {batch.tracks[c]: self._take(batch.tracks[c], int(last_ns[c])) for c in codes}
        return {track: own for track, own in found.items() if own}

    def rest(self) -> dict[str, list[Change]]:
        return {track: own for track in self._packed if (own := self._take(track, 2**63))}

    def _take(self, track: str, until_ns: int) -> list[Change]:
        taken: list[Change] = []
        if (packed := self._packed.get(track)) is None:
            return taken
        waiting = self._next.setdefault(track, deque())
        while waiting or packed:
            if not waiting:
                waiting += read_changes(Fields(packed.popleft()))
            if waiting[0].t_ns > until_ns:
                break
            taken.append(waiting.popleft())
        return taken
