"""Summaries of notes, and MEMORY.md: what a person wrote there, then a generated block."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from pipeline.events.errors import InputError
from pipeline.events.names import encodable
from pipeline.memory import notes, paths
from pipeline.memory.checks import read_audit
from pipeline.memory.frontmatter import UTF16_MARKS, body_of, parse, to_display

_FIELD_CHARS = 2000
_SECTIONS = {"global": "## Global", "task-family": "## Task-family"}
_HEADING = "# Memory index"
_NONE = "_(none)_"
_RPENT = ("# Layered memory index", "Generated from memory leaf frontmatter.")
_BLOCK = re.compile(r"^<!-- generated index (\w+): write above this line -->$", re.MULTILINE)
_ENTRY = re.compile(r"- \[.*\]\((global|task-family)/.+\.md\)( — .*)?")
_LINK = re.compile(r"\]\(<?([^()<>\s]{1,1000})>?(?: \"[^\"\n]{0,200}\")?\)")


class Summary(NamedTuple):
    """`entry` is the line in the index, for notes that get one. `tasks` is empty for any task.

    `credited` has the cells behind it, and `lesson` is a digest of its words without its evidence.
    """

    title: str
    applies_when: str = ""
    kind: str = ""
    confidence: str = ""
    cells: int = 0
    tasks: tuple[str, ...] = ()
    entry: str = ""
    contradictions: int = 0
    credited: tuple[str, ...] = ()
    lesson: bytes = b""


def summarise(path: str, content: bytes) -> Summary:
    text, stem, layer = to_display(content), paths.stem_of(path), paths.layer_of(path)
    cell = paths.pair_cell(path)
    tasks = {paths.task_key(cell or stem)} if layer == "task-specific" else set()
    if layer == "task-family" and stem.startswith("task-family_"):
        tasks = {paths.task_key(stem.removeprefix("task-family_"))}
    fields: notes.Fields = {}
    with suppress(InputError):
        fields = read_audit(text) if path.endswith(".json") else parse(text).fields
    title, applies_when, kind, confidence, language = (
        encodable(notes.words(fields.get(name))[:_FIELD_CHARS])
        for name in ("title", "applies_when", "kind", "confidence", "task_language")
    )
    cells, entry = notes.cells_of(fields), ""
    if tasks and layer == "task-family":
        tasks |= {paths.task_key(encodable(each)) for each in cells}
    if fields and paths.is_leaf(path):
        label = re.sub(r"([\[\]])", r"\\\1", title or notes.words(fields.get("id"))[:200] or stem)
        link = re.sub(r"[\s()%#]", lambda found: quote(found[0]), path)
        entry = f"- [{label}]({link})" + (f" — {applies_when}" if applies_when else "")
    heading = re.search(r"^# +(.+)", text[:4096], re.MULTILINE) if not fields else None
    title = title or language or (heading[1].strip() if heading else stem)
    words = " ".join(body_of(text).split()) or f"{title} {applies_when}"
    return Summary(
        title=title[:300],
        applies_when=applies_when[:1000],
        kind=kind[:40],
        confidence=confidence[:40],
        cells=len(cells),
        tasks=tuple(sorted(tasks)),
        entry=entry,
        contradictions=len(notes.cells_of(fields, "contradicted_by")),
        credited=tuple(dict.fromkeys(map(encodable, cells))),
        lesson=hashlib.sha256(words.encode()).digest()[:16],
    )


def links(text: str) -> list[str]:
    """The relative targets of a page's Markdown links."""
    targets = (unquote(found[1].partition("#")[0]) for found in _LINK.finditer(text))
    return [target for target in targets if target and not re.match(r"[A-Za-z][\w+.-]*:", target)]


def is_generated(index: bytes) -> bool:
    return _BLOCK.search(to_display(index)) is not None


def has_own_text(index: bytes) -> bool:
    return bool(_split(to_display(index))[0].strip())


def refresh(old: bytes | None, entries: Iterable[tuple[str, str]]) -> tuple[bytes | None, bool]:
    """The index for these (path, entry) pairs, and whether it drops an entry that a person may
    have written. An index that already lists them all is left as it is."""
    sections = {layer: list[str]() for layer in _SECTIONS}
    for path, entry in sorted(entries):
        sections[paths.layer_of(path)].append(entry)
    wanted = [entry for section in sections.values() for entry in section]
    text = (old or b"").decode(errors="surrogateescape")
    if old and old.startswith(UTF16_MARKS):
        text = to_display(old)
    written, block, intact = _split(text.lstrip("\ufeff").replace("\r\n", "\n"))
    listed = [line for line in block if _ENTRY.fullmatch(line)]
    if listed == wanted or (not block and set(wanted) <= set(written.split("\n"))):
        return old, False
    fixed = {_HEADING, _NONE, *_RPENT, *_SECTIONS.values(), *listed}
    added = "\n".join(line for line in block if line not in fixed).strip()
    parts = [_HEADING]
    for layer, heading in _SECTIONS.items():
        parts += [heading, "\n".join(sections[layer]) or _NONE]
    generated = "\n\n".join(parts)
    marker = f"<!-- generated index {_checksum(generated)}: write above this line -->"
    whole = "\n\n".join(filter(None, [written.rstrip(), added, f"{marker}\n{generated}\n"]))
    return whole.encode(errors="surrogateescape"), not intact and not set(listed) <= set(wanted)


def _split(text: str) -> tuple[str, list[str], bool]:
    """What precedes the generated block, the block's lines, and whether nobody has edited them."""
    if found := _BLOCK.search(text):
        block = text[found.end() :].strip()
        return text[: found.start()], block.split("\n"), _checksum(block) == found[1]
    written, heading, rest = text.partition(f"{_RPENT[0]}\n")
    if heading and _RPENT[1] in rest:
        return written, rest.strip().split("\n"), False
    return text, [], True


def _checksum(block: str) -> str:
    return hashlib.sha256(block.encode(errors="surrogateescape")).hexdigest()[:8]
