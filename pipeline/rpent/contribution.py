"""A contribution: what cells added to a robot's memory, with the evidence that they succeeded."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from pipeline.events.decisions import Result
from pipeline.events.errors import NotFoundError
from pipeline.events.json_output import to_json
from pipeline.export.target import open_target
from pipeline.log.sqlite import Database
from pipeline.memory import paths
from pipeline.review.client import MemoryClient
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import RobotView, last_number, signed_by

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Bundled:
    """`unsolved` are the cells in the bundle that have no success verdict."""

    path: str
    robot: str
    files: list[str]
    cells: list[str]
    unsolved: list[str]


def write_contribution(
    client: MemoryClient,
    robot: str,
    file: str | os.PathLike[str],
    cells: Sequence[str],
    versions: Mapping[str, str],
) -> Bundled:
    database = client.settled()
    view = RobotView(database, robot, number := last_number(database))
    made = [
        (decision, result)
        for decision, result in view.results()
        if result.effect in ("published", "credited", "replaced", "contradicted")
        and (not cells or result.cell in cells)
        and view.content(result.path) is not None
    ]
    found = sorted({result.cell for _, result in made})
    if (missing := sorted(set(cells) - set(found))) or not made:
        who = ", ".join(missing) or "any cell"
        raise NotFoundError(f"Nothing that {robot} has published came from {who}. Merge it first.")
    wanted = sorted({path for _, result in made for path in paths.together(result.path)})
    files = {path: content for path in wanted if (content := view.content(path)) is not None}
    manifest = {
        "format": FORMAT,
        "robot": robot,
        "decision": number,
        "versions": {"trackseal": version("trackseal"), **versions},
        "files": {path: hashlib.sha256(content).hexdigest() for path, content in files.items()},
        "cells": {cell: _success(database, view, cell) for cell in found},
        "drafts": [_provenance(database, *each) for each in made],
    }
    members = {f"{robot}/{path}": content for path, content in files.items()}
    listed = json.dumps(to_json(manifest), indent=2, ensure_ascii=False)
    with open_target(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in {"manifest.json": f"{listed}\n".encode(), **members}.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    unsolved = [cell for cell in found if not _solved(view, cell)]
    return Bundled(os.fspath(file), robot, list(files), found, unsolved)


def _solved(view: RobotView, cell: str) -> bool | None:
    """The verdict on the run whose audit is published or, failing that, the cell's latest."""
    results = view.results(paths.pair_paths(cell)[0])
    runs = [result.draft for _, result in results if result.effect in ("published", "replaced")]
    own = view.solved(cell, runs[-1]) if runs else None
    return view.solved(cell, None) if own is None else own


def _success(database: Database, view: RobotView, cell: str) -> dict[str, Any]:
    verdicts = [
        {"solved": each.solved, "source": each.source, "draft": each.draft}
        | _signature(database, number)
        for number, each in view.verdicts(cell)
    ]
    return {"solved": _solved(view, cell), "verdicts": verdicts}


def _provenance(database: Database, number: int, result: Result) -> dict[str, Any]:
    said = result.model_dump(include={"draft", "cell", "path", "action", "effect"})
    if filed := inbox.lookup(database, result.draft):
        said |= filed.draft.model_dump(include={"attempt", "model", "tracks"})
    return said | _signature(database, number)


def _signature(database: Database, number: int) -> dict[str, Any]:
    signing = signed_by(database, number)
    return {"decision": number, "actor": signing.actor, "t_ns": signing.t_ns, "via": signing.via}
