"""Limits, most of them part of the stored formats. docs/limits.md explains those."""

from typing import Annotated

from pydantic import Field

NAME_BYTES = 256
COORDINATE_M = 1e9
# Under 2**62 on either side, the difference of any two stamps fits in an int64.
TIME_NS = 2**62 - 1
UNKNOWN_VARIANCE_M2 = 1e6

SLICE_ROWS = 8192
RECORD_ROWS = 65_536
RECORD_BYTES = 8 * 2**20

WINDOW_ROWS = 8192
SEGMENT_ROWS = WINDOW_ROWS - 1 + SLICE_ROWS

# An epoch ends at any of these, which bounds a worker's memory and the cost of recovery.
EPOCH_OPEN_ROWS = 2**19
EPOCH_ROWS = 2**21
EPOCH_SEGMENTS = 4096
EPOCH_RECORDS = 2**16
EPOCH_FRAMES = 2**16
EPOCH_AGE_S = 15 * 60

PARTITIONS = 1024
REJECT_TEXT_CHARS = 2000
# Writers and decoders keep state for this many tracks, however many ids a source invents.
CACHED_TRACKS = 65_536

# The types of records' fields. A Count, which may be an offset, fits in an int64.
Count = Annotated[int, Field(ge=0, lt=2**63)]
Metres = Annotated[float, Field(ge=-COORDINATE_M, le=COORDINATE_M)]
Stamp = Annotated[int, Field(ge=-TIME_NS, le=TIME_NS)]
