"""The labels and outside captions of given tracks."""

import json
from collections.abc import Sequence

from pipeline.log.sqlite import Database

_THEIRS = "track IN (SELECT value FROM json_each(?))"


def labels_of(database: Database, tracks: Sequence[str]) -> dict[str, str | None]:
    sql = f"SELECT track, label FROM labels WHERE {_THEIRS}"
    return dict(database.query(sql, (json.dumps(list(tracks)),)))


def captions_in(
    database: Database, tracks: Sequence[str], from_ns: int, to_ns: int
) -> list[tuple[str, str, int, int]]:
    """The track, text and period of each caption that reaches into the period."""
    return database.query(
        "SELECT track, text, from_ns, to_ns FROM annotations JOIN texts ON texts.id = wording "
        f"WHERE {_THEIRS} AND to_ns >= ? AND from_ns <= ? ORDER BY from_ns, offset",
        (json.dumps(list(tracks)), from_ns, to_ns),
    )
