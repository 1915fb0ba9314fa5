"""What a store already holds of a capture: all of it, its start, or the file before it grew."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from operator import or_

import numpy as np

from pipeline.api.captures import CaptureStore
from pipeline.events.policy import RESOLUTIONS_M, Policy
from pipeline.events.rounding import round_rows
from pipeline.events.rows import Rows
from pipeline.views.tracks.summaries import Held
from replay.engine.capture import Capture
from replay.engine.survey import TrackHash, capture_id
from replay.readers.ros import bag_name
from replay.readers.source import Source


@dataclass(frozen=True)
class History:
    """`held` maps the id of each stored part of the capture to its tracks, under their real names.

    A file that has grown is stored in parts: each holds the rows that were new, under the id that
    the whole file had then. `overlaps` is a track that another capture has filled in the same span.
    """

    held: Mapping[bytes, Mapping[str, Held]]
    overlaps: str | None

    def rows(self, part: bytes | None = None) -> Counter[str]:
        """How many of each track's rows are stored, in one part or in all."""
        parts = (tracks for id_, tracks in self.held.items() if part in (None, id_))
        return sum(map(_rows, parts), Counter())

    def last_ns(self, track: str) -> int:
        return max(tracks[track].last_ns for tracks in self.held.values() if track in tracks)

    def other_bounds(self, own: bytes, policy_for: Callable[[str], Policy]) -> Iterator[str]:
        """Each bound that differs between the stored rows and this replay."""
        for part, tracks in self.held.items():
            for track, held in tracks.items():
                if held.policy != (policy := policy_for(track)):
                    for name, value in held.policy.model_dump().items():
                        # The gap limit follows the rate, which may have changed as the file grew.
                        if value != getattr(policy, name) and (part == own or name != "max_gap_s"):
                            yield f"{name} = {value}, not {getattr(policy, name)}"


def history_of(store: CaptureStore, capture: Capture) -> History:
    facts = capture.survey.tracks
    real = {store.stored_name(track): track for track in facts}
    others: dict[bytes, dict[str, Held]] = {}
    overlaps: dict[bytes, str] = {}
    for id_ in store.captures_of(list(real)):
        stored = store.captured(id_).tracks
        tracks = {real[name]: held for name, held in stored.items() if name in real}
        inside = [t for t, h in tracks.items() if facts[t].first_ns < h.last_ns <= facts[t].last_ns]
        if inside:
            overlaps[id_] = inside[0]
        fits = all(facts[t].first_ns <= h.last_ns <= facts[t].last_ns for t, h in tracks.items())
        if id_ == capture.id or (fits and len(tracks) == len(stored)):
            others[id_] = tracks
    own = others.pop(capture.id, None)
    held = _earlier_parts(capture, others)
    if len(held) < len(others) and store.has_erasures():
        held = _parts_with_erasures(store, capture, others, held)
    if own:
        held[capture.id] = own
    return History(held, next((t for id_, t in overlaps.items() if id_ not in held), None))


def every_form(capture: Capture) -> list[Capture]:
    """Each form in which a store may hold the capture."""
    v1 = capture.v1 and capture.v1()
    apart = [form for part in capture.apart() for form in every_form(part)]
    return [capture, *([v1] if v1 else []), *apart]


def forms_to_replay(store: CaptureStore, capture: Capture) -> list[Capture]:
    """The capture, or the form in which the store holds it, so that it isn't stored twice."""
    has_forms = capture.v1 or capture.source.parts
    if not has_forms or history_of(store, capture).held:
        return [capture]
    if _holds_parts(store, capture):
        capture.apart()[0].source.warn(
            "the store has this bag's parts as recordings of their own, and they stay so. To join "
            "them, first run the same command with --undo."
        )
        return [form for part in capture.apart() for form in forms_to_replay(store, part)]
    v1 = capture.v1() if capture.v1 else None
    if v1 is None or not (history := history_of(store, v1)).held:
        return [capture]
    if v1.survey.contents == capture.survey.contents:  # Only the tracks' names differ.
        return [v1]
    advice = (
        "the store has this capture as an earlier release misread it. To correct that, first run "
        "the same command with --undo."
    )
    if v1.survey.tracks.keys().isdisjoint(capture.survey.tracks):
        capture.source.warn(
            "the store also has this capture as an earlier release misread it. Run the same "
            "command with --undo, which removes both, and then again without."
        )
        return [capture]
    facts, stored = v1.survey.tracks, history.rows()
    if any(t not in stored or history.last_ns(t) < facts[t].last_ns for t in facts):
        raise capture.source.error(advice)
    v1.source.warn(advice)
    return [v1]


def _holds_parts(store: CaptureStore, capture: Capture) -> bool:
    """Reading each part again is slow, so the store is first asked for their tracks."""
    whole = bag_name(capture.source)
    names = {
        store.stored_name(track.replace(whole, bag, 1))
        for bag in (whole, *(bag_name(Source(part)) for part in capture.source.parts))
        for track in capture.survey.tracks
    }
    if not (capture.source.parts and store.captures_of(sorted(names))):
        return False
    return any(history_of(store, form).held for p in capture.apart() for form in every_form(p))


def stored_rejects(store: CaptureStore, capture: Capture, history: History) -> int:
    """How many of the capture's first rejects were stored. They are written before its rows."""
    if not capture.rejected:
        return 0
    if capture.id in history.held and store.rejects_have_expired():
        return capture.rejected  # Some may have expired since.
    return store.count_rejects([capture.id, *history.held])


def _earlier_parts(
    capture: Capture, candidates: dict[bytes, dict[str, Held]]
) -> dict[bytes, Mapping[str, Held]]:
    """The candidates that are, one after another, exactly the first rows of `capture`."""
    parts: dict[bytes, Mapping[str, Held]] = {}
    before: Counter[str] = Counter()
    prefixes = {}
    # The parts of a growing file end in the order in which they were written.
    for id_ in sorted(candidates, key=lambda id_: _end(candidates[id_])):
        prefixes[id_] = before = before + _rows(candidates[id_])
    found = _prefix_ids(capture, list(prefixes.values())) if prefixes else []
    if found == list(prefixes):
        return {id_: candidates[id_] for id_ in prefixes}
    # Some belong to other captures, or tracks were written out of step: find each part in turn.
    before = Counter()
    while left := [id_ for id_ in candidates if id_ not in parts]:
        found = _prefix_ids(capture, [before + _rows(candidates[id_]) for id_ in left])
        link = next((id_ for id_, prefix in zip(left, found, strict=True) if id_ == prefix), None)
        if link is None:
            break
        parts[link] = candidates[link]
        before += _rows(candidates[link])
    return parts


def _parts_with_erasures(
    store: CaptureStore,
    capture: Capture,
    candidates: dict[bytes, dict[str, Held]],
    whole: Collection[bytes],
) -> dict[bytes, Mapping[str, Held]]:
    """The earlier parts, where erasures have changed the counts that `_earlier_parts` goes by.

    A part whose tracks still end where they did has the id of the rows up to those times. One
    that has lost an end or a whole track can't be hashed again, and is known by its anchors.
    """
    order = sorted(candidates, key=lambda id_: _end(candidates[id_]))
    alone = _rows_until(capture, [candidates[id_] for id_ in order])
    ids = _prefix_ids(capture, [*alone, *accumulate(alone, or_)])
    facts = capture.survey.tracks

    def is_part(id_: bytes) -> bool:
        if id_ in whole or id_ in ids:
            return True
        end_ns, tracks = _end(candidates[id_]), candidates[id_]
        lacks_track = any(t not in tracks and facts[t].first_ns <= end_ns for t in facts)
        return (lacks_track or store.was_cut(id_)) and _has_anchors(store, capture, id_)

    return {id_: candidates[id_] for id_ in order if is_part(id_)}


def _rows_until(capture: Capture, parts: list[dict[str, Held]]) -> list[Counter[str]]:
    """For each part, how many rows of its tracks the capture has up to their last stored times."""
    counts = [Counter[str]() for _ in parts]
    for track, rows in capture.parts():
        for count, tracks in zip(counts, parts, strict=True):
            if track in tracks:
                count[track] += int(rows.t_ns.searchsorted(tracks[track].last_ns, "right"))
    return counts


def _has_anchors(store: CaptureStore, capture: Capture, part: bytes) -> bool:
    """Whether the capture has a row at the time and place of each anchor of a stored part."""
    anchors, same_time = store.anchors(part), defaultdict(list)
    for track, rows in capture.parts():
        if (name := store.stored_name(track)) in anchors:
            t_ns = anchors[name].t_ns
            at = t_ns.searchsorted(rows.t_ns).clip(max=len(t_ns) - 1)
            same_time[name].append(rows.take(t_ns[at] == rows.t_ns))

    def fits(name: str, resolution_m: float | None) -> bool:
        stored, rows = anchors[name], Rows.concat(same_time[name])
        xyz = round_rows(rows, resolution_m).xyz if resolution_m else rows.xyz
        same = (stored.xyz[stored.t_ns.searchsorted(rows.t_ns)] == xyz).all(axis=1)
        return bool(np.isin(stored.t_ns, rows.t_ns[same]).all())

    # The resolution that they were stored with is not recorded.
    return bool(anchors) and all(
        any(fits(name, each) for each in (None, *RESOLUTIONS_M)) for name in anchors
    )


def _prefix_ids(capture: Capture, prefixes: list[Counter[str]]) -> list[bytes]:
    """The id that the capture would have with only so many of each track's rows, in one pass."""
    digests: dict[tuple[str, int], bytes] = {}
    hashes: dict[str, TrackHash] = {}
    for track, rows in capture.parts():
        if track not in hashes:
            hashes = {track: TrackHash()}
        hashed, start = hashes[track], hashes[track].rows
        for end in sorted({p[track] for p in prefixes if start < p[track] <= start + len(rows)}):
            hashed.add(rows.take(slice(hashed.rows - start, end - start)))
            digests[track, end] = hashed.digest()
        hashed.add(rows.take(slice(hashed.rows - start, None)))
    ids = (capture_id({t: digests.get((t, n), b"") for t, n in p.items()}) for p in prefixes)
    return list(map(capture.id_from, ids))


def _rows(tracks: Mapping[str, Held]) -> Counter[str]:
    return Counter({track: held.rows for track, held in tracks.items()})


def _end(tracks: Mapping[str, Held]) -> int:
    return max((held.last_ns for held in tracks.values()), default=0)
