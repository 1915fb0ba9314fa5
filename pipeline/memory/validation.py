"""Checks on a whole corpus. Problems are RPent's own checks; warnings are what those miss."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from pipeline.events.errors import InputError
from pipeline.memory import index, notes, paths
from pipeline.memory.checks import check_recipe, failure_in, read_audit
from pipeline.memory.frontmatter import has_front_matter, parse, to_display, to_text
from pipeline.memory.profiles import Profile


@dataclass(frozen=True)
class Validation:
    problems: list[str]
    warnings: list[str]


def validate(files: Mapping[str, bytes], exists: Callable[[str], bool]) -> Validation:
    """`exists` is asked about link targets that lie inside the folder and aren't among `files`."""
    found = Validation([], [])
    owners: dict[str, str] = {}
    for path, content in sorted(files.items()):
        if paths.is_leaf(path) and has_front_matter(to_display(content)):
            try:
                _check_leaf(path, parse(to_text(content)).fields, owners, found)
            except InputError as error:
                found.problems.append(f"{path}: {error}")
        if path.endswith(".md"):
            faults = _link_faults(path, content, lambda target: target in files or exists(target))
            found.warnings.extend(f"{path}: {fault}" for fault in faults)
        elif paths.pair_cell(path) and (fault := _pair_fault(path, content)):
            found.warnings.append(f"{path}: {fault}")
    found.warnings.extend(_half_pairs(files))
    return found


def unmet_needs(profile: Profile, published: Collection[str]) -> list[str]:
    """Why the robot's evaluation can't start from these paths."""
    unmet = []
    if "any" in profile.needs and not set(published) - {paths.INDEX}:
        unmet.append("its memory is empty")
    has_global = any(paths.is_leaf(path) and path.startswith("global/") for path in published)
    if "global" in profile.needs and not has_global:
        unmet.append("it needs global/GLOBAL_MEMORY.md, or any other note in global/")
    if "pairs" in profile.needs:
        unmet += _half_pairs(set(published))
    return unmet


def _check_leaf(path: str, fields: notes.Fields, owners: dict[str, str], found: Validation) -> None:
    if fault := notes.schema_fault(fields):
        raise InputError(fault)
    stem = paths.stem_of(path)
    note_id = notes.words(fields.get("id")) or stem
    if note_id != stem:
        found.problems.append(f"{path}: the id {note_id[:120]!r} doesn't match the file's name")
    if (first := owners.setdefault(note_id, path)) != path:
        found.problems.append(f"{path}: duplicate id {note_id[:120]!r}, also in {first}")
    if fields["scope"] != paths.layer_of(path):
        found.warnings.append(f"{path}: a {fields['scope']} note belongs in {fields['scope']}/")
    if fault := notes.type_fault(fields):
        found.warnings.append(f"{path}: {fault}")


def _link_faults(path: str, content: bytes, exists: Callable[[str], bool]) -> Iterator[str]:
    for link in dict.fromkeys(index.links(to_display(content))):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
        if target.startswith("/") or target.partition("/")[0] == "..":
            yield f"the link to {link[:200]} leaves the folder"
        elif not exists(target):
            yield f"dead link to {link[:200]}"


def _pair_fault(path: str, content: bytes) -> str | None:
    try:
        if path.endswith(".json"):
            return failure_in(read_audit(to_text(content)))
        check_recipe(to_text(content))
    except InputError as error:
        return str(error)
    return None


def _half_pairs(published: Collection[str]) -> list[str]:
    return [
        f"{path}: half a pair, as {other} is missing"
        for path in sorted(published)
        for other in paths.together(path)
        if other not in published
    ]
