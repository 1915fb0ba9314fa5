"""RPent's older layouts, renamed into today's.

The earliest has `results*/<cell>.json` beside `recipe_<cell>.jsonl`, and notes in `memory/`. Those
notes have no evidence and so can't be global notes: they go to the root, which planners also read.
The next has `task_only/` and `suite/`, with the scope `suite` and ids that start with `suite_`.
"""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.events.errors import InputError
from pipeline.memory import paths
from pipeline.rpent.folder import LEGACY, Folder, Listing, explained, walk

_OLD_FOLDER = re.compile(r"(?:(?<![\w/.-])|(?<=\./))(task_only|suite)/(?=[^\s/]+\.(?:md|jsonl?)\b)")
_OLD_SCOPE = re.compile(r"^(scope[ \t]*:[ \t]*['\"]?)suite\b", re.MULTILINE)
_OLD_ID = re.compile(r"^(id[ \t]*:[ \t]*['\"]?)suite_", re.MULTILINE)
_OLD_HEADING = re.compile(r"^## Suite(?=\s*$)", re.MULTILINE)
_WORD = re.compile(r"(?<![\w-])(?:suite_[\w-]+|recipe_[\w.+-]+\.jsonl)")


@dataclass(frozen=True)
class Migrated:
    """`renamed` maps old paths to new. `skipped` were not copied, and are in the old folder."""

    folder: str
    files: int
    renamed: dict[str, str]
    skipped: list[str]


def read_migrated(folder: Folder) -> tuple[Listing, dict[str, str]]:
    """All of the folder under today's names, and the paths that changed."""
    folder.require()
    old = Listing()
    with explained(folder.given):
        walk(folder.root, "", old)
    earliest = folder.has_earliest_layout()
    moves = {path: _new_path(path, earliest) for path in old.files}
    names = _new_names(moves)
    new, sources = Listing(unread=old.unread), dict[str, str]()
    for path, target in moves.items():
        content = _rewritten(old.files[path], names) if path.endswith(".md") else old.files[path]
        if new.files.setdefault(target, content) != content:
            raise InputError(
                f"{sources[target]} and {path} differ, and both would become {target}. "
                "Move one of them out of the folder."
            )
        sources[target] = path
    return new, {path: target for path, target in moves.items() if path != target}


def migrate(source: Folder, target: Folder) -> Migrated:
    """The new folder appears whole or not at all, and the old one is only read."""
    with explained(target.given):
        if target.root.exists() and any(target.root.iterdir()):
            raise InputError(f"{target.given} is not empty. Migrate into a new folder.")
        if target.root.is_relative_to(source.root):
            raise InputError(f"{target.given} is inside the old folder. Choose one beside it.")
        listing, renamed = read_migrated(source)
        target.root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".migrating-", dir=target.root.parent) as scratch:
            (staged := Path(scratch, "memory")).mkdir()
            for path, content in listing.files.items():
                (staged / path).parent.mkdir(parents=True, exist_ok=True)
                (staged / path).write_bytes(content)
            staged.replace(target.root)
    skipped = [f"{path}: {why}" for path, why in listing.unread.items()]
    return Migrated(str(target.given), len(listing.files), renamed, skipped)


def _new_path(path: str, earliest: bool) -> str:
    *folders, name = path.split("/")
    top = folders[0] if folders else ""
    if earliest and top == "memory" and len(folders) == 1:
        return name
    if earliest and name.endswith((".json", ".jsonl")) and re.fullmatch("(results.*)?", top):
        folders = ["task-specific"]
    elif top in LEGACY:
        folders[0] = LEGACY[top]
    if folders[:1] == ["task-specific"]:
        name = re.sub(r"^recipe_(.+)\.jsonl$", r"\1_recipe.jsonl", name)
    elif folders[:1] in (["task-family"], ["_internal"]):
        name = re.sub(r"^(new_|conflict_)?suite_", r"\1task-family_", name)
    return "/".join([*folders, name])


def _new_names(moves: Mapping[str, str]) -> dict[str, str]:
    """How other pages name what moved: a note by its id, and a recipe by its file."""
    return {
        _mention(old): _mention(new) for old, new in moves.items() if _mention(old) != _mention(new)
    }


def _mention(path: str) -> str:
    return paths.stem_of(path) if path.endswith(".md") else path.rpartition("/")[2]


def _rewritten(content: bytes, names: Mapping[str, str]) -> bytes:
    with suppress(UnicodeError):
        text = _OLD_FOLDER.sub(lambda found: f"{LEGACY[found[1]]}/", content.decode())
        text, is_family = _OLD_SCOPE.subn(r"\1task-family", text, count=1)
        if is_family:
            text = _OLD_ID.sub(r"\1task-family_", text, count=1)
        text = _WORD.sub(lambda found: names.get(found[0], found[0]), text)
        if "](task-family/" in text or "# Layered memory index" in text:
            text = _OLD_HEADING.sub("## Task-family", text)
        return text.encode()
    return content
