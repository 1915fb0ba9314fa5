"""Receipts, verification, and files to take away."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from fastapi import Query
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from pipeline.api.results import AROUND_S, FORMATS, Digest, ReceiptVerdict, Report, Required
from pipeline.events.errors import InputError
from pipeline.web.parameters import At, End, Frame, Reader, Source, Start, Tracks
from pipeline.web.routing import new_router

router = new_router("proof")

_PICTURES = {"png": "image/png", "svg": "image/svg+xml", "pdf": "application/pdf"}
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}
# These may read the whole log. Many at once would take every thread from ingest.
_long_reads = threading.Semaphore(4)


@contextmanager
def _long_read() -> Iterator[None]:
    if not _long_reads.acquire(blocking=False):
        message = "Four exports or checks are running. Ask again when one has ended."
        raise HTTPException(429, message, {"retry-after": "5"})
    try:
        yield
    finally:
        _long_reads.release()


@router.get("/receipts/{id}")
def get_receipt(caller: Reader, id: str) -> ReceiptVerdict:
    """One segment, checked against its source now. Eight digits of the id will do."""
    return caller.receipt(id)


@router.get("/verify")
def verify(
    caller: Reader,
    require: Required = "signed",
    expect_head: Annotated[list[str] | None, Query(description="A checkpoint's id.")] = None,
    verdicts: Annotated[
        Literal["failed", "all"], Query(description="Which segments to list.")
    ] = "failed",
) -> Report:
    """Check every segment that the token covers. A check that fails is a 200 with passed false."""
    with _long_read():
        return caller.verify(require, expect_head or (), verdicts == "all")


@router.get("/digest")
def digest(caller: Reader) -> Digest:
    """Hashes by which to compare two stores."""
    with _long_read():
        return caller.digest()


@router.get("/export", response_class=StreamingResponse, responses={200: _FILE})
def export(
    caller: Reader,
    format: Annotated[str, Query(json_schema_extra={"enum": [*FORMATS]})] = "csv",
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    frame: Frame = None,
    source: Source = False,
) -> StreamingResponse:
    """Anchors or exact observations as a file. A `bundle` is proof that verifies anywhere."""
    if format not in FORMATS:
        raise InputError(f"The format must be one of: {', '.join(FORMATS)}.")
    kind = FORMATS[format]
    return _file(
        lambda path: caller.export(
            path, format, track=track, start=start, end=end, frame=frame, source=source
        ),
        kind.suffix,
        kind.media_type,
    )


@router.get("/incident", response_class=StreamingResponse, responses={200: _FILE})
def incident(
    caller: Reader,
    at: At,
    around_s: Annotated[float, Query(description="Seconds before and after.")] = AROUND_S,
    track: Tracks = None,
) -> StreamingResponse:
    """One web page that replays the moment and checks its own proof, offline."""
    return _file(
        lambda path: caller.incident(path, at=at, around_s=around_s, track=track),
        ".html",
        "text/html; charset=utf-8",
    )


@router.get("/plot", response_class=StreamingResponse, responses={200: _FILE})
def plot(
    caller: Reader,
    format: Literal["png", "svg", "pdf"] = "png",
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    frame: Frame = None,
    source: Source = False,
) -> StreamingResponse:
    """A picture of the tracks."""
    return _file(
        lambda path: caller.plot(
            path, track=track, start=start, end=end, frame=frame, source=source
        ),
        f".{format}",
        _PICTURES[format],
    )


def _file(write: Callable[[Path], object], suffix: str, media_type: str) -> StreamingResponse:
    """Written whole before the reply begins, so a failure is an error and never a cut file."""
    with _long_read(), tempfile.TemporaryDirectory(prefix="trackseal-") as folder:
        path = Path(folder, f"trackseal{suffix}")
        reach = getattr(write(path), "reach", None)
        headers = {"content-disposition": f'attachment; filename="{path.name}"'}
        headers["content-length"] = str(path.stat().st_size)
        if reach:
            beyond = f"before_s={reach.before_s:.3f}, after_s={reach.after_s:.3f}"
            headers["trackseal-reach"] = beyond
        return StreamingResponse(_blocks(path.open("rb")), headers=headers, media_type=media_type)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(2**20):
            yield block
