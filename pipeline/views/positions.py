"""`where`, for one time or many."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.tracks.answers import Answer, answers, preference
from pipeline.views.reading import Reading

# Times this close together are answered from one load of segments.
_GROUP_NS = 3600 * SECOND_NS
_GROUP_TIMES = 8192


def where(
    reading: Reading, track: str, times: Sequence[int], frames: Sequence[str], exact: bool = False
) -> list[Answer]:
    """One answer for each time, in the order given, from the best of `frames`."""
    found = {t_ns: Answer(track, "unknown", t_ns, t_ns) for t_ns in times}
    for group in _groups(np.array(sorted(found), np.int64)):
        for frame in frames:
            for answer in _in_frame(reading, track, frame, group, exact):
                if answer.frame and preference(answer) < preference(found[answer.at_ns]):
                    found[answer.at_ns] = answer
    return [found[t_ns] for t_ns in times]


def _in_frame(reading: Reading, track: str, frame: str, times: Ints, exact: bool) -> list[Answer]:
    period = int(times[0]), int(times[-1])
    found = answers(track, reading.timeline(track, frame, *period), times)
    if not exact or not any(answer.error_m or answer.status == "interpolated" for answer in found):
        return found
    # Only the segments in use are read, so a pruned neighbour does no harm.
    used = {bytes.fromhex(receipt.id) for answer in found for receipt in answer.receipts}
    line = reading.timeline(
        track, frame, *period, exact=True, needs=lambda spans: [s for s in spans if s[1] in used]
    )
    return answers(track, line, times)


def _groups(times: Ints) -> Iterator[Ints]:
    while len(times):
        size = min(int(np.searchsorted(times, times[0] + _GROUP_NS)), _GROUP_TIMES)
        yield times[:size]
        times = times[size:]
