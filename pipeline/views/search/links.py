"""The links in the view: a row for each track that is in one."""

import json
from collections.abc import Callable

from pipeline.log.sqlite import Database

SCHEMA = (
    "CREATE TABLE links (track TEXT PRIMARY KEY, link TEXT, offset INTEGER) WITHOUT ROWID",
    "CREATE INDEX links_by_name ON links (link)",
)


def members_of(database: Database, link: str) -> list[str]:
    sql = "SELECT track FROM links WHERE link = ? ORDER BY track"
    return [track for (track,) in database.query(sql, (link,))]


def find_links(database: Database, wanted: Callable[[str], bool]) -> dict[str, list[str]]:
    """The members of each link whose name is `wanted`, all in order of name."""
    names = [name for (name,) in database.query("SELECT DISTINCT link FROM links") if wanted(name)]
    sql = "SELECT link, track FROM links WHERE link IN (SELECT value FROM json_each(?)) "
    found: dict[str, list[str]] = {}
    for link, track in database.query(f"{sql} ORDER BY link, track", (json.dumps(names),)):
        found.setdefault(link, []).append(track)
    return found
