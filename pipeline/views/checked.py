"""Segments out of the view. None leaves here before its signature has been checked."""

import threading
from collections import OrderedDict

from pipeline.events.envelope import Envelope, Trust
from pipeline.events.errors import FormatError, NotFoundError, VerificationError
from pipeline.log.sqlite import Database
from pipeline.tracks.segment import decode_segment
from pipeline.tracks.timeline import Evidence

# About 100 bytes an anchor once decoded, and as much as 40 anchors for a segment's own arrays.
_CACHED_ANCHORS = 2_500_000
_SEGMENT_WEIGHT = 40


class CheckedSegments:
    def __init__(self, database: Database, trust: Trust) -> None:
        self._database = database
        self._trust = trust
        self._lock = threading.Lock()
        self._cache: OrderedDict[bytes, Evidence] = OrderedDict()
        self._weight = 0

    def evidence(self, id_: bytes) -> Evidence:
        with self._lock:
            if (found := self._cache.get(id_)) is not None:
                self._cache.move_to_end(id_)
                return found
        envelope = self.envelope(id_)
        found = Evidence.of(decode_segment(envelope), envelope)
        with self._lock:
            if self._cache.setdefault(id_, found) is found:
                self._weight += _weight(found)
            while self._weight > _CACHED_ANCHORS:
                self._weight -= _weight(self._cache.popitem(last=False)[1])
        return found

    def envelope(self, id_: bytes) -> Envelope:
        sql = "SELECT CAST(envelope AS BLOB) FROM envelopes WHERE id = ?"
        if not (rows := self._database.query(sql, (id_,))):
            raise NotFoundError(f"There is no segment {id_.hex()}.")
        try:
            envelope = Envelope.decode(rows[0][0])
            self._trust.check(envelope)
            if envelope.id != id_:
                raise VerificationError("It is not the segment that its checkpoint lists.")
        except (FormatError, VerificationError) as error:
            raise VerificationError(
                f"Segment {id_.hex()[:12]} fails, so it gives no position. {error} Delete "
                f"{self._database.path.parent} to rebuild the views, then run `trackseal verify`."
            ) from None
        return envelope


def _weight(evidence: Evidence) -> int:
    return len(evidence.runs.anchors) + _SEGMENT_WEIGHT
