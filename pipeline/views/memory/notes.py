"""Queries on one robot's published memory and on the decisions that made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.events.decisions import Result
from pipeline.log.sqlite import Database
from pipeline.memory import paths

# The fields of Note, and the columns behind them.
_NOTE = {
    "path": "path",
    "layer": "layer",
    "title": "versions.title",
    "applies_when": "applies_when",
    "kind": "kind",
    "confidence": "confidence",
    "cells": "cells",
    "revision": "revision",
    "decision": "since",
    "changed_ns": "t_ns",
    "contradictions": "contradictions",
}
_COLUMNS = f"{', '.join(_NOTE.values())}, digest IS NULL"
_WAS_RETRACTED = """EXISTS (SELECT 1 FROM versions AS past WHERE past.robot = versions.robot
    AND past.path = versions.path AND past.since <= versions.since AND past.action = 'retract')"""
_CONTENT = "(SELECT content FROM contents WHERE id = versions.id)"
_RESULT = ", ".join(Result.model_fields)
_SEARCH_WORDS = 64


@dataclass(frozen=True, slots=True)
class CellVerdict:
    """Whether a run of a cell was solved, and who says so. A `claim` publishes nothing.

    `draft` is the id of the run's audit and recipe: empty if it sent none, and None for any run.
    """

    cell: str
    solved: bool
    source: str
    draft: str | None


@dataclass(frozen=True, slots=True)
class Decided:
    """A decision and what came of it. `changed` maps each path to its new revision.

    `undoes` is the decision that this one takes back, and `undone_by` the one that took it back.
    """

    number: int
    id: str
    key_id: str
    robot: str
    actor: str
    reason: str
    t_ns: int | None
    via: str
    refusal: str | None
    message: str
    results: list[Result]
    verdicts: list[CellVerdict]
    changed: dict[str, int]
    undoes: int | None = None
    undone_by: int | None = None


@dataclass(frozen=True, slots=True)
class Note:
    """A published file. `cells` counts those credited, and `decision` is the last to change it.

    `text` is the whole file and `body` what follows its front matter; a plain listing has neither.
    `contradictions` counts the cells that contradict it. A `retracted` note has no text.
    `solved_runs` and `failed_runs` count the credited cells by how the run that sent it ended.
    """

    path: str
    layer: str
    title: str
    applies_when: str
    kind: str
    confidence: str
    cells: int
    revision: int
    decision: int
    changed_ns: int | None
    text: str | None = None
    body: str | None = None
    contradictions: int = 0
    retracted: bool = False
    solved_runs: int = 0
    failed_runs: int = 0


class Version(NamedTuple):
    """A file as one decision left it. With no content, it was gone."""

    decision: int
    revision: int
    action: str
    confidence: str
    content: bytes | None


class RobotView:
    """Also the `Corpus` that the merge rules read. `at` looks back to just after a decision."""

    def __init__(self, database: Database, robot: str, at: int | None = None) -> None:
        self.database, self._query, self.robot = database, database.query, robot
        held = "until IS NULL" if at is None else f"since <= {at:d} AND ifnull(until > {at:d}, 1)"
        self._current = f"robot = ? AND {held}"
        self._present = f"{self._current} AND digest IS NOT NULL"

    def pinned(self) -> "RobotView":
        """The memory as it is now, whatever is decided while it is being read."""
        return RobotView(self.database, self.robot, last_number(self.database))

    def content(self, path: str) -> bytes | None:
        sql = f"SELECT {_CONTENT} FROM versions WHERE {self._current} AND path = ?"
        rows = self._query(sql, (self.robot, path))
        return rows[0][0] if rows else None

    def retracted(self, path: str) -> bool:
        sql = f"SELECT 1 FROM versions WHERE {self._current} AND path = ? AND digest IS NULL"
        return bool(self._query(f"{sql} AND {_WAS_RETRACTED}", (self.robot, path)))

    def revision(self, key: str) -> int:
        if key.startswith(prefix := paths.verdict_key("")):
            # A verdict that was taken back has made two changes.
            sql = f"SELECT total(2 - {stands('verdicts')}) FROM verdicts"
            sql += " WHERE robot = ? AND cell = ? AND source != 'claim'"
            return int(self._query(sql, (self.robot, key.removeprefix(prefix)))[0][0])
        sql = "SELECT ifnull(max(revision), 0) FROM versions WHERE robot = ? AND path = ?"
        return int(self._query(sql, (self.robot, key))[0][0])

    def solved(self, cell: str, draft_id: str | None, *, claimed: bool = False) -> bool | None:
        """The verdict on one run or, with no `draft_id`, the cell's latest."""
        given = [row for row in self._verdicts(cell) if (row[1].source == "claim") == claimed]
        own = [each for _, each, holds in given if holds and draft_id in (None, each.draft)]
        if own or not given:
            return own[-1].solved if own else None
        number, last, _ = given[-1]
        counts = last.draft is None and not (draft_id and self._came_after(cell, draft_id, number))
        return last.solved if counts else None

    def outran_verdict(self, cell: str, draft_id: str) -> bool:
        """Whether the cell's latest verdict names no run, and was given for one before this."""
        given = [(n, each) for n, each, _ in self._verdicts(cell) if each.source != "claim"]
        return any(v.draft is None and self._came_after(cell, draft_id, n) for n, v in given[-1:])

    def _came_after(self, cell: str, draft_id: str, number: int) -> bool:
        """Whether the run was sent after that decision, and is not the cell's first."""
        sql = "SELECT id, submitted_ms * 1000000 <= (SELECT t_ns FROM decisions WHERE number = ?) "
        sql += "FROM drafts WHERE robot = ? AND cell = ? AND path = ? ORDER BY offset"
        runs = self._query(sql, (number, self.robot, cell, paths.pair_paths(cell)[0]))
        return bool(runs) and runs[0][0] != draft_id and not dict(runs).get(draft_id)

    def verdicts(self, cell: str) -> list[tuple[int, CellVerdict]]:
        """Those that weren't taken back, each with its decision's number, oldest first."""
        return [(number, each) for number, each, holds in self._verdicts(cell) if holds]

    def _verdicts(self, cell: str) -> list[tuple[int, CellVerdict, bool]]:
        sql = f"SELECT number, solved, source, draft, {stands('verdicts')} FROM verdicts"
        rows = self._query(f"{sql} WHERE robot = ? AND cell = ? ORDER BY rowid", (self.robot, cell))
        return [
            (number, CellVerdict(cell, bool(solved), by, draft), bool(holds))
            for number, solved, by, draft, holds in rows
        ]

    def notes(
        self,
        *,
        layer: str | None = None,
        task: str | None = None,
        path: str | None = None,
        content: bool = False,
        limit: int | None = None,
        offset: int = 0,
        retracted: bool = False,
    ) -> list[tuple[Note, bytes | None]]:
        """By path, each with its content if that is asked for."""
        where, values = self._where(layer, task, path, retracted)
        sql = f"SELECT {_COLUMNS}, {_CONTENT if content else 'NULL'} FROM versions WHERE {where}"
        window = -1 if limit is None else limit, offset
        rows = self._query(f"{sql} ORDER BY path LIMIT ? OFFSET ?", (*values, *window))
        return [_note(row) for row in rows]

    def search(
        self, text: str, layer: str | None, task: str | None, limit: int, retracted: bool = False
    ) -> list[tuple[Note, bytes | None]]:
        """As `notes`: those with any of the words, best first, then those that hold every word as
        part of a longer one. The second also finds text without spaces, as Chinese is."""
        where, values = self._where(layer, task, None, retracted)
        sql = f"SELECT {_COLUMNS}, {_CONTENT} FROM words CROSS JOIN versions ON id = words.rowid"
        sql += f" WHERE {where} AND path != '{paths.INDEX}' AND"
        if not (words := re.findall(r"[^\W_]+", text.lower())[:_SEARCH_WORDS]):
            return []
        match = " OR ".join(f'"{word}"' for word in words)
        ranked = f"{sql} words MATCH ? ORDER BY bm25(words, 4, 1), path LIMIT ?"
        rows = self._query(ranked, (*values, match, limit))

        def holding(parts: list[str]) -> list[Any]:
            each = " AND ".join(["instr(words.title || ' ' || text, ?)"] * len(parts))
            return self._query(f"{sql} {each} ORDER BY path LIMIT ?", (*values, *parts, limit))

        if len(rows) < limit:
            rows += holding(words)
        if not rows and not text.isascii():
            rows = holding(words[:1])
        return [_note(row) for row in list(dict.fromkeys(rows))[:limit]]

    def digests(self) -> dict[str, tuple[bytes | None, int]]:
        """Every path that was ever published: its digest, or None if it is gone, and revision."""
        sql = f"SELECT path, digest, revision FROM versions WHERE {self._current}"
        return {path: (digest, n) for path, digest, n in self._query(sql, (self.robot,))}

    def once_held(self, path: str, digest: bytes | None) -> bool:
        sql = "SELECT 1 FROM versions WHERE robot = ? AND path = ? AND digest = ?"
        return bool(self._query(sql, (self.robot, path, digest)))

    def entries(self) -> list[tuple[str, str]]:
        sql = f"SELECT path, entry FROM versions WHERE {self._present} AND entry != ''"
        return self._query(sql, (self.robot,))

    def is_as_imported(self) -> bool:
        sql = f"SELECT 1 FROM versions WHERE {self._current} AND action != 'import' LIMIT 1"
        return not self._query(sql, (self.robot,))

    def versions(self, path: str) -> list[Version]:
        """Oldest first."""
        sql = f"SELECT since, revision, action, confidence, {_CONTENT} FROM versions"
        rows = self._query(
            f"{sql} WHERE robot = ? AND path = ? ORDER BY revision", (self.robot, path)
        )
        return list(map(Version._make, rows))

    def results(self, path: str | None = None, *, undone: bool = False) -> list[tuple[int, Result]]:
        """What became of drafts, for one path or all, with their decisions' numbers.

        Those that were taken back are left out, unless `undone` asks for them too.
        """
        where, values = ("", ()) if path is None else ("AND path = ?", (path,))
        where += "" if undone else f" AND {stands('results')}"
        sql = f"SELECT number, {_RESULT} FROM results WHERE robot = ? {where} ORDER BY rowid"
        rows = self._query(sql, (self.robot, *values))
        return [(number, _result(row)) for number, *row in rows]

    def numbers(self, before: int | None, limit: int) -> list[int]:
        sql = "SELECT number FROM decisions WHERE robot = ? AND number < ? ORDER BY 1 DESC LIMIT ?"
        values = self.robot, 2**63 - 1 if before is None else before, limit
        return [row[0] for row in self._query(sql, values)]

    def _where(
        self, layer: str | None, task: str | None, path: str | None, retracted: bool
    ) -> tuple[str, Sequence[str]]:
        given = {
            "layer = ?": layer,
            "path = ?": path,
            "(tasks = '' OR instr(tasks, ?))": task and f"\n{paths.task_key(task)}\n",
        }
        used = {clause: value for clause, value in given.items() if value is not None}
        or_retracted = f"{self._current} AND (digest IS NOT NULL OR {_WAS_RETRACTED})"
        held = or_retracted if retracted else self._present
        return " AND ".join([held, *used]), [self.robot, *used.values()]


def stands(table: str) -> str:
    """SQL that is true of a row of `table` whose decision wasn't taken back."""
    return f"(NOT EXISTS (SELECT 1 FROM decisions WHERE undoes = {table}.number))"


def undone_by(database: Database, number: int) -> int | None:
    sql = "SELECT min(number) FROM decisions WHERE undoes = ?"
    found: int | None = database.query(sql, (number,))[0][0]
    return found


def last_number(database: Database) -> int:
    return int(database.query("SELECT ifnull(max(number), 0) FROM decisions")[0][0])


def first_with_id(database: Database, decision_id: bytes) -> int:
    """Its number, or 0."""
    sql = "SELECT ifnull(min(number), 0) FROM decisions WHERE id = ?"
    return int(database.query(sql, (decision_id,))[0][0])


class Signing(NamedTuple):
    """Who made a decision, why, when and by which way in."""

    actor: str
    reason: str
    t_ns: int | None
    via: str


def signed_by(database: Database, number: int) -> Signing:
    sql = "SELECT actor, reason, t_ns, via FROM decisions WHERE number = ?"
    return Signing._make(database.query(sql, (number,))[0])


def decided(database: Database, number: int) -> Decided:
    def rows(columns: str, table: str, key: str = "number") -> list[Any]:
        sql = f"SELECT {columns} FROM {table} WHERE {key} = ? ORDER BY rowid"
        return database.query(sql, (number,))

    names = "robot", "actor", "reason", "t_ns", "via", "refusal", "message", "undoes"
    [(decision_id, key_id, *said)] = rows(f"id, key_id, {', '.join(names)}", "decisions")
    return Decided(
        number=number,
        id=decision_id.hex(),
        key_id=key_id.hex(),
        **dict(zip(names, said, strict=True)),
        results=[_result(row) for row in rows(_RESULT, "results")],
        verdicts=[
            CellVerdict(cell, bool(solved), source, draft)
            for cell, solved, source, draft in rows("cell, solved, source, draft", "verdicts")
        ],
        changed=dict(rows("path, revision", "versions", "since")),
        undone_by=undone_by(database, number),
    )


def robot_counts(database: Database) -> dict[str, dict[str, int]]:
    """For each robot, its files by layer, and its drafts by state."""
    counts: dict[str, dict[str, int]] = {}
    for robot, name, count in database.query(
        "SELECT robot, layer, count(digest) FROM versions WHERE until IS NULL GROUP BY 1, 2 "
        "UNION ALL SELECT robot, state, count(*) FROM drafts GROUP BY 2, 1 ORDER BY 1"
    ):
        counts.setdefault(robot, {})[name] = count
    return counts


def _note(row: Sequence[Any]) -> tuple[Note, bytes | None]:
    *fields, gone, content = row
    return Note(**dict(zip(_NOTE, fields, strict=True)), retracted=bool(gone)), content


def _result(row: Sequence[Any]) -> Result:
    return Result.model_validate(dict(zip(Result.model_fields, row, strict=True)))
