"""Queries on drafts: those that wait, and what became of the rest."""

import re
from typing import NamedTuple, get_args

from pipeline.events.drafts import Draft, State, checked_tag
from pipeline.events.errors import InputError, NotFoundError
from pipeline.log.sqlite import Database
from pipeline.memory.paths import pair_paths
from pipeline.views.memory.notes import stands

_COLUMNS = "id, path, state, submitted_ms, refusal, record"
_PREFIX = re.compile(r"[0-9a-f]{4,64}")


class Filed(NamedTuple):
    """`state` is `pending`, `superseded`, `refused`, or the effect of the decision on it."""

    id: str
    path: str
    state: str
    submitted_ms: int
    refusal: str | None
    draft: Draft


def pending(
    database: Database, robot: str, cell: str | None = None, limit: int | None = None
) -> list[Filed]:
    """By note, and oldest first."""
    where, values = ("", ()) if cell is None else ("AND cell = ?", (checked_tag(cell, "cell"),))
    sql = f"state = 'pending' AND robot = ? {where} ORDER BY path, offset LIMIT ?"
    return _select(database, sql, (robot, *values, -1 if limit is None else limit))


def count_pending(database: Database, robot: str, cell: str) -> int:
    sql = "SELECT count(*) FROM drafts WHERE robot = ? AND cell = ? AND +state = 'pending'"
    return int(database.query(sql, (robot, cell))[0][0])


def recent(
    database: Database, robot: str, cell: str | None, state: str | None, limit: int
) -> list[Filed]:
    if state not in (None, *get_args(State)):
        raise InputError(f"The state must be one of {', '.join(get_args(State))}.")
    given = {"robot = ?": robot, "cell = ?": cell and checked_tag(cell, "cell"), "state = ?": state}
    used = {clause: value for clause, value in given.items() if value is not None}
    sql = f"{' AND '.join(used)} ORDER BY offset DESC LIMIT ?"
    return _select(database, sql, (*used.values(), limit))


def latest_run(database: Database, robot: str, cell: str) -> Filed | None:
    """The audit and recipe that the cell sent last, of those that were not refused."""
    sql = "robot = ? AND cell = ? AND path = ? ORDER BY offset DESC LIMIT 1"
    return next(iter(_select(database, sql, (robot, cell, pair_paths(cell)[0]))), None)


def lookup(database: Database, draft_id: str) -> Filed | None:
    return next(iter(_select(database, "id = ?", (draft_id,))), None)


def find(database: Database, prefix: str, robot: str | None) -> Filed:
    """The one draft whose id starts with `prefix`."""
    found = []
    if _PREFIX.fullmatch(prefix):
        sql = "id >= ? AND id < ? AND +robot = ifnull(?, robot) LIMIT 2"
        found = _select(database, sql, (prefix, f"{prefix}g", robot))
    if not found:
        raise NotFoundError(f"There is no draft {prefix[:70]!r}. See `trackseal inbox list`.")
    if len(found) > 1:
        raise InputError(f"Several drafts start with {prefix}. Give more of the id.")
    return found[0]


def last_decision(database: Database, draft_id: str) -> int | None:
    sql = "SELECT max(number) FROM results WHERE draft = ? AND effect != 'held'"
    number: int | None = database.query(f"{sql} AND {stands('results')}", (draft_id,))[0][0]
    return number


def _select(database: Database, where: str, values: tuple[object, ...]) -> list[Filed]:
    rows = database.query(f"SELECT {_COLUMNS} FROM drafts WHERE {where}", values)
    return [
        Filed(id_, path, state, submitted_ms, refusal, Draft.decode(record))
        for id_, path, state, submitted_ms, refusal, record in rows
    ]
