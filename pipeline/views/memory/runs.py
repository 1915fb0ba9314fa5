"""Queries on one robot's runs: what each read, how it ended, and which notes it sent."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pipeline.log.sqlite import Database
from pipeline.memory.runs import Event, Run, run_that_sent, runs_of

_AMONG = "IN (SELECT value FROM json_each(?))"


class Read(NamedTuple):
    """`lesson` is a digest of the words that the note had at that revision."""

    path: str
    revision: int
    lesson: bytes


class RunView:
    """`at` looks back to just after a decision."""

    def __init__(self, database: Database, robot: str, at: int | None = None) -> None:
        self._query, self._robot = database.query, robot
        self._at = 2**62 if at is None else at

    def runs(self, cells: Collection[str] | None = None) -> dict[str, list[Run]]:
        """Those of each of `cells`, or of all, oldest first."""
        where = "robot = ?" if cells is None else f"robot = ? AND cell {_AMONG}"
        values = [self._robot, *([] if cells is None else [json.dumps(list(cells))])]
        # A verdict comes before the records that were written after its decision.
        sql = f"""
            SELECT cell, number, -1 AS offset, verdicts.rowid,
                iif(source = 'operator', source, 'runner'), solved,
                (SELECT t_ns FROM decisions WHERE number = verdicts.number), 0, ifnull(draft, '')
            FROM verdicts WHERE {where} AND {self._stands("verdicts")}
            UNION ALL SELECT cell, after, offset, 0, source, solved, t_ns, number, ''
            FROM run_records WHERE {where} AND after < {self._at:d} ORDER BY 2, 3, 4"""
        events = defaultdict(list)
        rows = self._query(sql, values * 2)
        for cell, _, offset, _, reporter, solved, t_ns, number, draft in rows:
            outcome = None if solved is None else bool(solved)
            events[cell].append(Event(reporter, outcome, t_ns, offset, number, draft))
        return {cell: runs_of(each) for cell, each in events.items()}

    def reads(self, run: Run) -> list[Read]:
        """Those of a revision that was never published are left out."""
        sql = f"""SELECT path, revision, lesson FROM reads CROSS JOIN versions
            USING (path, revision) WHERE offset {_AMONG} AND robot = ?"""
        rows = self._query(sql, (json.dumps(run.reads), self._robot)) if run.reads else []
        return [Read(*row) for row in rows]

    def count_records(self, cell: str) -> int:
        sql = "SELECT count(*) FROM run_records WHERE robot = ? AND cell = ?"
        return int(self._query(sql, (self._robot, cell))[0][0])

    def last_sent_ns(self, cell: str) -> int:
        """When the cell last sent a draft, or 0."""
        sql = "SELECT ifnull(max(submitted_ms), 0) FROM drafts WHERE robot = ? AND cell = ?"
        return int(self._query(sql, (self._robot, cell))[0][0]) * 1_000_000

    def outcomes_behind(self, paths: Collection[str]) -> dict[str, list[bool | None]]:
        """For each note, how the run ended in which each of its credited cells sent it."""
        values = self._robot, json.dumps(list(paths))
        credited = self._query(
            f"""SELECT versions.path, value FROM versions, json_each(credited)
            WHERE robot = ? AND versions.path {_AMONG}
            AND since <= {self._at:d} AND ifnull(until > {self._at:d}, 1)""",
            values,
        )
        # A draft that is sent again takes the later time, so its decision's may be the earlier.
        sendings = self._query(
            f"""SELECT results.path, results.cell, min(t_ns, ifnull(submitted_ms * 1000000, t_ns))
            FROM results JOIN decisions USING (number) LEFT JOIN drafts ON drafts.id = draft
            WHERE results.robot = ? AND results.path {_AMONG} AND {self._stands("results")}
            AND effect IN ('published', 'credited', 'replaced') ORDER BY number""",
            values,
        )
        sent_ns = {(path, cell): t_ns for path, cell, t_ns in sendings}
        runs, found = self.runs({cell for _, cell in credited}), defaultdict(list)
        for path, cell in credited:
            run = run_that_sent(runs.get(cell, ()), sent_ns.get((path, cell), 2**63))
            found[path].append(run.solved if run else None)
        return found

    def lessons(self) -> dict[str, tuple[bytes, list[str]]]:
        """Each published file's digest of its words, and its tasks: none, if it is for any."""
        sql = "SELECT path, lesson, tasks FROM versions WHERE robot = ? AND until IS NULL"
        return {
            path: (lesson, tasks.split()) for path, lesson, tasks in self._query(sql, [self._robot])
        }

    def _stands(self, table: str) -> str:
        return f"""{table}.number <= {self._at:d} AND NOT EXISTS (SELECT 1 FROM decisions AS undo
            WHERE undo.undoes = {table}.number AND undo.number <= {self._at:d})"""
