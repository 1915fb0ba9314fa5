"""A replay from end to end: read every capture, write what is missing, and sum up."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pipeline.api.captures import CaptureStore
from pipeline.api.store import Store
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.rows import Batch, Rows
from pipeline.tracks.segment import warm_up
from pipeline.views.tracks.summaries import Held
from replay.engine.capture import Capture, in_both_forms, open_capture, open_parts
from replay.engine.delivery import deliver
from replay.engine.history import every_form, forms_to_replay, history_of
from replay.engine.results import Inspection, Replayed, Undone
from replay.engine.spool import Scratch
from replay.readers.formats import read_options
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.ros import recordings
from replay.readers.source import Source

NAMES_SHOWN = 100
_LONG_READ_BYTES = 16 * 2**20

# Takes what is being done, and the share of it that is done.
Progress = Callable[[str, float], None]


def silently(_doing: str, _share: float) -> None:
    """Reports nothing."""


def preload_kernels(paths: Sequence[Path]) -> None:
    """Load the compiled kernels in a thread, if reading the files will take long anyway."""
    with suppress(OSError):  # The reader says what is wrong with the file.
        if sum(path.stat().st_size for path in paths) > _LONG_READ_BYTES:
            threading.Thread(target=warm_up, name="load-kernel").start()


@contextmanager
def read_files(
    paths: Sequence[Path],
    options: ReadOptions,
    progress: Progress = silently,
    *,
    to_undo: bool = False,
) -> Iterator[list[Capture]]:
    """The captures can be used until the block ends."""
    if not paths:
        raise InputError("Name at least one capture.")
    with closing(Scratch()) as scratch:
        captures = []
        for parts in recordings(paths):
            on_progress = partial(progress, f"Reading {parts[0].name}")
            captures.append(
                open_parts(parts, options, scratch, on_progress)
                if len(parts) > 1
                else open_capture(parts[0], options, scratch, on_progress, to_undo=to_undo)
            )
        yield captures


@contextmanager
def read_given(
    captures: Any, given: Mapping[str, Any], *, to_undo: bool = False
) -> Iterator[list[Capture]]:
    """What a Python caller gives: a path, several paths or a DataFrame, and unchecked options."""
    options = read_options(given)
    if hasattr(captures, "columns"):
        from replay.readers import dataframe  # pandas is slow to import, and files don't need it

        def read(source: Source) -> Iterator[Chunk]:
            source.details["format"] = "dataframe"
            return dataframe.read(captures, source, options)

        new_source = partial(Source, Path("dataframe"))
        with closing(Scratch()) as scratch:
            yield [in_both_forms(read, new_source(), new_source, scratch, to_undo=to_undo)]
    else:
        paths = [captures] if isinstance(captures, str | PathLike) else captures
        with read_files([Path(path) for path in paths], options, to_undo=to_undo) as found:
            yield found


def replay_captures(
    store: CaptureStore,
    captures: Sequence[Capture],
    flags: Policy,
    speed: float | None,
    progress: Progress = silently,
) -> Replayed:
    rules = store.policy_rules(flags)
    captures = [form for given in _distinct(captures) for form in forms_to_replay(store, given)]
    total, done = sum(capture.accepted + capture.lost for capture in captures), 0

    def on_written(rows: int) -> None:
        nonlocal done
        done += rows
        progress("Replaying", done / total)

    deliveries = deliver(store, captures, rules, speed, on_written)
    parts = {id_ for d in deliveries for id_ in (d.capture.id, *d.history.held)}
    stored = [store.captured(id_) for id_ in parts]
    inspections = tuple(inspection_of(capture, rules) for capture in captures)
    return Replayed(
        read=sum(item.read for item in inspections),
        accepted=sum(item.accepted for item in inspections),
        rejected=sum(item.rejected for item in inspections),
        lost=sum(item.lost for item in inspections),
        added=sum(delivery.added for delivery in deliveries),
        tracks=len({track for capture in captures for track in capture.survey.tracks}),
        segments=sum(part.segments for part in stored),
        anchors=sum(part.anchors for part in stored),
        dense_bytes=sum(part.dense_bytes for part in stored),
        compact_bytes=sum(part.compact_bytes for part in stored),
        captures=inspections,
        warnings=tuple(warning for item in inspections for warning in item.warnings),
    )


def replay_rows(
    store: Store, tracks: Mapping[str, Rows], flags: Policy | None = None, name: str = "arrays"
) -> Replayed:
    """Replay tracks that are already in memory, as one capture."""
    chunks = (Chunk(Batch.of_track(track, rows)) for track, rows in tracks.items())
    source = Source(Path(name))
    source.details["format"] = "arrays"
    with closing(Scratch()) as scratch:
        capture = Capture(source, chunks, scratch)
        return replay_captures(CaptureStore(store), [capture], flags or Policy(), None)


def undo_captures(store: CaptureStore, captures: Sequence[Capture]) -> Undone:
    held: dict[bytes, Mapping[str, Held]] = {}
    for capture in captures:
        forms = every_form(capture)
        parts = [part for form in forms for part in history_of(store, form).held.items()]
        if not parts:
            raise NotFoundError(
                f"{capture.source.name}: the store doesn't have this capture. Give the flags that "
                "it was read with, such as --track, --unit, --columns and --timezone."
            )
        held.update(parts)
    # The latest part goes first, so that an interrupted undo leaves a start that can be found.
    segments = sum(store.undo(id_).segments for id_ in reversed(held))
    return Undone(
        rows=sum(track.rows for tracks in held.values() for track in tracks.values()),
        tracks=len({track for tracks in held.values() for track in tracks}),
        segments=segments,
    )


def inspection_of(capture: Capture, rules: PolicyRules) -> Inspection:
    source, survey = capture.source, capture.survey

    def policy_for(track: str) -> Policy:
        return rules.for_track(track, capture.gap_s(track))

    policies = [policy_for(track) for track in survey.tracks]
    gaps = {policy.max_gap_s for policy in policies}
    rounds = any(policy.resolution_m for policy in policies)
    noticed = [f"{source.name}: {warning}" for warning in survey.warnings(policy_for)]
    return Inspection(
        source=source.name,
        capture=capture.id.hex(),
        format=source.details["format"],
        details={name: text for name, text in source.details.items() if name != "format"},
        read=capture.accepted + capture.rejected,
        accepted=capture.accepted,
        rejected=capture.rejected,
        lost=capture.lost,
        tracks=len(survey.tracks),
        track_names=tuple(sorted(survey.tracks)[:NAMES_SHOWN]),
        first_ns=min(facts.first_ns for facts in survey.tracks.values()),
        last_ns=max(facts.last_ns for facts in survey.tracks.values()),
        extent={
            frame: (tuple(low.tolist()), tuple(high.tolist()))
            for frame, (low, high) in sorted(survey.extent.items())[:NAMES_SHOWN]
        },
        max_gap_s=(min(gaps), max(gaps)),
        first_reject=capture.first_reject,
        warnings=(*source.warnings, *noticed),
        rounding_saves=0.0 if rounds else survey.rounding_saves,
    )


def _distinct(captures: Iterable[Capture]) -> list[Capture]:
    first: dict[bytes, Capture] = {}
    for capture in captures:
        if (same := first.setdefault(capture.id, capture)) is not capture:
            same.source.warn(f"{capture.source.name} has the same rows, and was passed over.")
    return list(first.values())
