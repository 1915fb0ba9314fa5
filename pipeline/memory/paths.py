"""The names of a robot's memory: which paths belong to it, and which task they are about.

A stored decision is folded by the path rules that it names. Rules 2 add the Flash planner's
folders, and take any kind's prefix off a draft's name.
"""

import re
import unicodedata

from pipeline.events.decisions import PathRules
from pipeline.events.errors import InputError

LAYERS = ("global", "task-family", "task-specific")
NOTE_LAYERS = LAYERS[:2]
# What RPent's Flash planner reads. The files are kept as they are, and no draft goes there.
FLASH_FOLDERS = ("task_card", "flash")
FOLDERS = (*LAYERS, *FLASH_FOLDERS)
RULES: PathRules = 2
INDEX = "MEMORY.md"
DEPTH = 6
NOT_MEMORY = "it is not in a layer, nor Markdown at the root"

_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069/\\]")
_NOT_PORTABLE = re.compile(r'[:*?"<>|]')
_ID_BYTES = 120
_RECIPE = "_recipe.jsonl"


def is_file_name(name: str) -> bool:
    return bool(name) and name[0] != "." and not _UNSAFE.search(name) and len(name.encode()) < 256


def is_published(path: str, rules: PathRules = RULES) -> bool:
    """Whether `path` lies in one of memory's folders, or is Markdown at the root."""
    parts = path.split("/")
    if len(parts) > DEPTH or not all(map(is_file_name, parts)):
        return False
    folders = LAYERS if rules == 1 else FOLDERS
    return path.endswith(".md") if len(parts) == 1 else parts[0] in folders


def is_leaf(path: str) -> bool:
    """Whether `path` is where a global or task-family note lies."""
    return path.endswith(".md") and path.rpartition("/")[0] in NOTE_LAYERS


def layer_of(path: str) -> str:
    return path.partition("/")[0] if "/" in path else "root"


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def note_path(scope: str, note_id: str) -> str:
    usable = is_file_name(note_id) and len(note_id.encode()) <= _ID_BYTES
    if not usable or _NOT_PORTABLE.search(note_id):
        raise InputError(
            f"the id {note_id[:60]!r} can't name a file: use up to {_ID_BYTES} letters, digits "
            "and hyphens, with no slash and no dot in front"
        )
    return f"{scope}/{unicodedata.normalize('NFC', note_id)}.md"


def pair_paths(cell: str) -> tuple[str, str]:
    """Where a cell's audit and its recipe are published."""
    return f"task-specific/{cell}.json", f"task-specific/{cell}{_RECIPE}"


def pair_cell(path: str) -> str | None:
    """The cell whose audit or recipe `path` is."""
    folder, _, name = path.rpartition("/")
    for ending in (".json", _RECIPE):
        if folder == "task-specific" and name.endswith(ending):
            return name.removesuffix(ending)
    return None


def is_audit(path: str) -> bool:
    return path.endswith(".json") and bool(pair_cell(path))


def together(path: str) -> tuple[str, ...]:
    """`path`, with the other half if it is one of a pair."""
    cell = pair_cell(path)
    return (path,) if cell is None else pair_paths(cell)


def verdict_key(cell: str) -> str:
    return f"verdict/{cell}"


def task_of(cell: str) -> str:
    return cell.rpartition("_s")[0] or cell


def task_key(name: str) -> str:
    """One spelling for a task, given as itself or as one of its cells.

    LIBERO's cell `10_task_t2_s0` belongs to the family `libero10_task_t2`, or `libero_10_task_t2`.
    """
    return re.sub(r"^libero[_-]?|_s\d+$", "", name.lower())
