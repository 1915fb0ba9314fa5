"""Records' bytes in SQLite, laid end to end in blocks that each fill a page.

When rows share a page, SQLite moves them about and can leave a copy behind, which only a rewrite of
the whole file clears. A block never shares its page, so bytes that are zeroed in place are gone.
A block that holds only zeros is not stored.
"""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection

BLOCK_BYTES = 16_320
_STREAM_BYTES = BLOCK_BYTES << 36
_ZEROS = bytes(BLOCK_BYTES)

SCHEMA = (
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    # Records that are deleted together share a stream, so that they free whole blocks.
    "CREATE TABLE streams (id INTEGER PRIMARY KEY, end INTEGER NOT NULL)",
)


def append(db: Connection, stream: int, data: bytes) -> int:
    """Add to the end of a stream. Return the position of the first byte."""
    found = db.execute("SELECT end FROM streams WHERE id = ?", (stream,)).fetchone()
    position: int = found[0] if found else stream * _STREAM_BYTES
    db.execute("REPLACE INTO streams VALUES (?, ?)", (stream, position + len(data)))
    rest = memoryview(data)
    for block, start, size in _pieces(position, len(data)):
        before = _load(db, block)[:start] if start else b""
        _store(db, block, b"".join([before, rest[:size], _ZEROS[start + size :]]))
        rest = rest[size:]
    return position


def read(db: Connection, position: int, size: int) -> bytes:
    first, start = divmod(position, BLOCK_BYTES)
    last = (position + size - 1) // BLOCK_BYTES
    found = dict(db.execute("SELECT id, data FROM blocks WHERE id BETWEEN ? AND ?", (first, last)))
    joined = b"".join([found.get(block, _ZEROS) for block in range(first, last + 1)])
    return joined[start : start + size]


def wipe(db: Connection, extents: Iterable[tuple[int, int]]) -> None:
    """Zero each (position, size)."""
    partly: dict[int, bytearray] = {}
    for position, length in extents:
        for block, start, size in _pieces(position, length):
            if size == BLOCK_BYTES:
                _store(db, block, _ZEROS)
                continue
            if block not in partly:
                partly[block] = bytearray(_load(db, block))
            partly[block][start : start + size] = _ZEROS[:size]
    for block, data in partly.items():
        _store(db, block, bytes(data))


def touched(position: int, size: int) -> range:
    return range(position // BLOCK_BYTES, (position + size) // BLOCK_BYTES + 1)


def _pieces(position: int, length: int) -> Iterator[tuple[int, int, int]]:
    """The block, the start within it and the size of each part of an extent."""
    while length > 0:
        block, start = divmod(position, BLOCK_BYTES)
        size = min(length, BLOCK_BYTES - start)
        yield block, start, size
        position, length = position + size, length - size


def _load(db: Connection, block: int) -> bytes:
    found = db.execute("SELECT data FROM blocks WHERE id = ?", (block,)).fetchone()
    return found[0] if found else _ZEROS


def _store(db: Connection, block: int, data: bytes) -> None:
    if data == _ZEROS:
        db.execute("DELETE FROM blocks WHERE id = ?", (block,))
    else:
        sql = "INSERT INTO blocks VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
        db.execute(sql, (block, data))
