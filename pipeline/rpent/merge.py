"""Merging one cell of a folder: import, decide and export in one step, under RPent's lock."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.events.decisions import Item, Result, Verdict
from pipeline.events.drafts import FILE_BYTES, NOTE_BYTES, Draft
from pipeline.events.errors import InputError, LimitError
from pipeline.events.names import encodable, name_fault
from pipeline.memory import paths, rules
from pipeline.memory.checks import Checked, check, decoded, recorded_failure
from pipeline.review.client import MemoryClient
from pipeline.review.operators import current_revisions
from pipeline.review.runs import record_outcome
from pipeline.rpent.folder import Folder, digest, read_regular
from pipeline.rpent.mirror import Exchanged, Mirror
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import RobotView


def merge_cell(
    client: MemoryClient,
    folder: Folder,
    robot: str,
    cell: str,
    run: Path,
    solved: bool,
    actor: str | None,
) -> tuple[dict[str, Any], Exchanged]:
    with folder.locked():
        files = folder.inbox(cell)
        mirror = Mirror.of(client, folder, robot, actor)
        merge = _CellMerge(client, robot, cell, solved, mirror.listing.unread)
        read = {file.name: merge.add_note(file) for file in files}
        if solved:
            merge.add_pair(run)
        results = client.retrying(lambda: merge.decide(actor))
        for result, checked in results:
            merge.count(result, checked)
            if result.differs and (note := checked.draft.note) is not None:
                folder.set_aside(f"{paths.stem_of(checked.path)}__from_{cell}.md", note.encode())
        mirror.push(folder, index_always=True)
        if any(checked.page for _, checked in results):
            folder.archive(cell, read)
    return merge.report, mirror.report


class _CellMerge:
    def __init__(
        self, client: MemoryClient, robot: str, cell: str, solved: bool, unread: dict[str, str]
    ) -> None:
        self._client, self._robot, self._cell, self._unread = client, robot, cell, unread
        self._solved, self._recorded = solved, False
        self._valid: list[Checked] = []
        counts = dict.fromkeys(("global", "task-family", "task", "evidence", "conflicts"), 0)
        self.report: dict[str, Any] = {"cell": cell, **counts, "skipped": []}

    def add_note(self, file: Path) -> bytes | None:
        """Add a draft, or report why it is skipped. Returns the digest of what was read."""
        content = None
        try:
            if fault := name_fault(file.name):
                raise InputError(f"its name {fault}")
            content = read_regular(file, NOTE_BYTES)
            self._add(file.name, note=decoded(content, NOTE_BYTES, "the note"))
        except InputError as error:
            self._skip(file.name, str(error))
        return digest(content)

    def add_pair(self, run: Path) -> None:
        cell = self._cell
        recipes = run / f"{cell}_recipe.jsonl", run / f"recipe_{cell}.jsonl"
        recipe = next(filter(os.path.lexists, recipes), recipes[0])
        texts = {}
        for half, file in {"audit": run / f"{cell}.json", "recipe": recipe}.items():
            try:
                if not os.path.lexists(file):
                    raise InputError(f"it is not in {run}; an audit and its recipe go together")
                target = Path(os.path.realpath(file))
                within = target if target.is_relative_to(run) else file
                content = read_regular(within, FILE_BYTES)
                if half == "audit" and (failure := recorded_failure(content)):
                    raise InputError(failure)
                texts[half] = decoded(content, FILE_BYTES, f"the {half}")
            except InputError as error:
                self._skip(file.name, str(error))
        try:
            if len(texts) == 2:
                self._add(f"{cell}.json", **texts)
        except InputError as error:
            self._skip(f"{cell}.json", str(error))

    def decide(self, actor: str | None) -> list[tuple[Result, Checked]]:
        client, robot, cell = self._client, self._robot, self._cell
        database = client.settled()
        view = RobotView(database, robot)
        taken = [
            checked
            for checked in self._valid
            if checked.page or rules.standing_of(checked, view) != "repeat"
        ]
        if not taken:
            return []
        if unsent := [each.draft for each in taken if not inbox.lookup(database, each.draft.id)]:
            client.submit(unsent)
        verdicts = []
        if taken[-1].page is None and not view.solved(cell, run := taken[-1].draft.id):
            verdicts = [Verdict(cell=cell, solved=True, source="operator", draft=run)]
        if not self._recorded and (verdicts or taken[0].page):
            # Only a solved run's pair gets a verdict, so nothing else would tell of a failure.
            with suppress(LimitError):
                record_outcome(client, robot, cell, self._solved, "runner")
            self._recorded = True
        decided = client.decide(
            robot,
            actor,
            reason=f"merged {cell}",
            via="folder-merge",
            credit_conflicts=client.profile(robot).conflicts == "credit",
            verdicts=verdicts,
            items=[Item(action="approve", draft=each.draft, again=True) for each in taken],
            seen=current_revisions(view, [paths.verdict_key(cell), *(each.path for each in taken)]),
        )
        return list(zip(decided.results, taken, strict=True))

    def count(self, result: Result, checked: Checked) -> None:
        report = self.report
        if result.effect == "published":
            report[checked.layer if checked.page else "task"] += 1
        report["evidence"] += result.effect == "credited"
        report["conflicts"] += result.differs and checked.page is not None
        # As in RPent, an ordinary conflict is counted and not listed.
        if result.effect == "held" and result.message != rules.EXPLANATIONS["conflict"]:
            pointer = f"see `trackseal inbox show {result.draft[:12]}`"
            self._skip(checked.draft.name, f"{result.message} ({pointer})")

    def _add(self, name: str, **content: str) -> None:
        names = {"robot": self._robot, "cell": self._cell, "name": name}
        checked = check(Draft.model_validate(names | content))
        for path in paths.together(checked.path):
            if path in self._unread:
                raise InputError(f"{path} is in the way, and is left alone: {self._unread[path]}")
        self._valid.append(checked)

    def _skip(self, name: str, why: str) -> None:
        self.report["skipped"].append(encodable(f"{name}: {why}"))
