"""What `trackseal replay` prints for people."""

from pipeline.events.names import printable
from pipeline.events.times import SECOND_NS, format_time
from replay.engine.results import Inspection, Replayed, Undone

_LISTED = 5


def inspection_text(found: Inspection) -> str:
    span_s = (found.last_ns - found.first_ns) / SECOND_NS
    rows = [
        ("format", found.format),
        *found.details.items(),
        ("rows", _counts(found)),
        ("tracks", f"{found.tracks:,}: {_tracks(found)}"),
        ("from", format_time(found.first_ns)),
        ("to", f"{format_time(found.last_ns)} ({span_s:,.1f} s)"),
        *(("extent", _extent(frame, *box)) for frame, box in list(found.extent.items())[:_LISTED]),
        ("gap limit", _gap(found)),
    ]
    if reject := found.first_reject:
        rows.append(("first reject", f"{_line(reject.line)}{reject.message}"))
    width = max(len(name) for name, _ in rows)
    lines = [f"  {name:<{width}}  {printable(text)}" for name, text in rows]
    return "\n".join([f"{printable(found.source)} (dry run: nothing is stored)", *lines])


def replayed_text(result: Replayed) -> str:
    lines = []
    for found in result.captures:
        lines.append(f"{found.source} ({found.format}): {_counts(found)}.")
        lines.append(
            f"  {_some(found.tracks, 'track')}: {_tracks(found)}. Gap limit: {_gap(found)}."
        )
        if reject := found.first_reject:
            where = _line(reject.line)
            lines.append(f"  First reject: {where}{reject.message} See `trackseal rejects`.")
    if result.added < result.accepted:
        added = f"{result.added:,} were added" if result.added else "nothing was added"
        lines.append(f"The store already had {result.accepted - result.added:,} of these; {added}.")
    ratio = result.dense_bytes / max(result.compact_bytes, 1)
    lines.append(
        f"{_some(result.anchors, 'anchor')} in {_some(result.segments, 'signed segment')}: "
        f"{result.compact_bytes:,} bytes, against {result.dense_bytes:,} dense"
        + (f" ({ratio:,.1f} times smaller)." if ratio > 1 else ".")
    )
    return "\n".join(map(printable, lines))


def undone_text(undone: Undone) -> str:
    return (
        f"Erased {_some(undone.rows, 'row')} of {_some(undone.tracks, 'track')}, "
        f"in {_some(undone.segments, 'segment')}."
    )


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _line(line: int | None) -> str:
    return "" if line is None else f"line {line}: "


def _counts(found: Inspection) -> str:
    text = f"{found.read:,} read, {found.accepted:,} accepted, {found.rejected:,} rejected"
    return f"{text}, {_some(found.lost, 'lost marker')}" if found.lost else text


def _tracks(found: Inspection) -> str:
    return ", ".join(found.track_names[:_LISTED]) + (" and more" if found.tracks > _LISTED else "")


def _gap(found: Inspection) -> str:
    low, high = found.max_gap_s
    return f"{low:g} s" if low == high else f"{low:g} to {high:g} s, by track"


def _extent(frame: str, low: tuple[float, ...], high: tuple[float, ...]) -> str:
    axes = (f"{axis} {a:.3f} to {b:.3f}" for axis, a, b in zip("xyz", low, high, strict=True))
    return f"{', '.join(axes)} m in {frame}"
