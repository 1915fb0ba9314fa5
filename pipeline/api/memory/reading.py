"""What every planner may do: list, read and search its own robot's published memory."""

import posixpath
from dataclasses import dataclass, replace
from typing import Any

from pipeline.api.context import Context
from pipeline.api.memory.desk import desk_of
from pipeline.events.drafts import checked_tag
from pipeline.events.errors import AccessError, InputError, NotFoundError
from pipeline.memory import index, paths
from pipeline.memory.frontmatter import body_of, to_display
from pipeline.views.memory import RobotView

SEARCH_CHARS = 2000


@dataclass(frozen=True, slots=True)
class Note:
    """A published file. `cells` counts those credited, and `decision` is the last to change it.

    `text` is the whole file and `body` what follows its front matter; a plain listing has neither.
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


class MemoryReader:
    """One robot's published memory. With a `task` (or one of its cells), only what applies to it.

    `at` gives the memory as it stood just after that decision.
    """

    def __init__(self, context: Context, robot: str, task: str | None = None) -> None:
        self.robot = checked_tag(robot, "robot")
        self.task = None if task is None else checked_tag(task, "task")
        self._desk = desk_of(context)

    def notes(
        self,
        layer: str | None = None,
        *,
        at: int | None = None,
        text: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Note]:
        view = self._desk.robot(self.robot, at)
        rows = view.notes(
            layer=_checked_layer(layer), task=self.task, content=text, limit=limit, offset=offset
        )
        return [self._note(row, view) for row in rows]

    def read(self, note: str, *, at: int | None = None) -> Note:
        """`note` is a path from the memory's root, or a note's id."""
        view = self._desk.robot(self.robot, at)
        for path in candidates(note):
            if rows := view.notes(path=path, task=self.task, content=True):
                return self._note(rows[0], view)
            if path == paths.INDEX and (text := self._index(view, None)):
                return Note(path, "root", "Memory index", "", "", "", 0, 0, 0, None, text, text)
        raise NotFoundError(
            f"{self.robot} has no note {note[:200]!r}. See `trackseal memory list`."
        )

    def search(self, text: str, layer: str | None = None, *, limit: int = 10) -> list[Note]:
        """The notes that share the most, and the rarest, words with `text`."""
        view = self._desk.robot(self.robot)
        words = text[:SEARCH_CHARS].encode(errors="replace").decode()
        rows = view.search(words, _checked_layer(layer), self.task, limit)
        return [self._note(row, view) for row in rows]

    def _note(self, row: Any, view: RobotView) -> Note:
        if (content := row[-1]) is None:
            return Note(*row)
        text = self._index(view, content) if row[0] == paths.INDEX else to_display(content)
        return replace(Note(*row[:-1]), text=text, body=body_of(text))

    def _index(self, view: RobotView, stored: bytes | None) -> str:
        entries = view.entries()
        if self.task is not None:
            shown = {row[0] for row in view.notes(task=self.task)}
            entries = [entry for entry in entries if entry[0] in shown]
        return to_display(index.refresh(stored, entries)[0] or b"")


def candidates(note: str) -> list[str]:
    """The paths that `note` may mean. Anything outside the published layers is closed."""
    path = posixpath.normpath(note)
    found = [path]
    if "/" not in path:
        name = f"{path.removesuffix('.md')}.md"
        found += [*(f"{layer}/{name}" for layer in paths.LAYERS), name, f"task-specific/{path}"]
    if not (published := list(filter(paths.is_published, found))):
        raise AccessError(
            f"{note[:200]!r} is not in global/, task-family/ or task-specific/, nor Markdown at "
            "the root. The rest is closed."
        )
    return published


def _checked_layer(layer: str | None) -> str | None:
    if layer not in (None, "root", *paths.LAYERS):
        raise InputError(f"The layer must be one of {', '.join(paths.LAYERS)} and root.")
    return layer
