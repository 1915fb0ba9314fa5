"""Drafts, folders and forged records for the tests of exploration memory."""

import json

import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.events.decisions import Decision, Write
from pipeline.events.envelope import Signer

CELL = "10_task_t2_s0"
BODY = "Open the gripper wide, then come down slowly."
AUDIT = json.dumps({"task_language": "shelve the mug", "libero_terminated": True})
FAILED_AUDIT = AUDIT.replace("true", "false")
RECIPE = '{"action": "move_to", "xyz": [0.1, 0, 1]}\n{"action": "release"}\n'


def note(id="open-wide", body=BODY, cell=CELL, **changes):
    """A global note. A field given as `...` is left out."""
    fields = {
        "id": id,
        "scope": "global",
        "kind": "strategy",
        "title": "Open wide",
        "applies_when": "the object is wider than it looks",
        "evidence": {"cells": [cell], "attempts": 1},
        "confidence": "single-shot",
    } | changes
    kept = {name: value for name, value in fields.items() if value is not ...}
    return f"---\n{yaml.safe_dump(kept, sort_keys=False, allow_unicode=True)}---\n\n{body}\n"


def family_note(task_id=2, **changes):
    family = {"suite": "libero10", "regime": "task", "task_id": task_id}
    others = {"kind": ..., "title": ..., "applies_when": ..., "task_language": "shelve the mug"}
    return note(**{"scope": "task-family", **family, **others, **changes})


def fields_of(text):
    """The front matter, as RPent reads it."""
    return yaml.safe_load(text[3 : text.index("\n---", 3)])


def alias_bomb(levels=30):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return note().replace("---\n", "---\n" + "\n".join(lines) + "\n", 1)


def write_files(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read_files(root, internal=False):
    found = {str(f.relative_to(root)): f.read_bytes() for f in root.rglob("*") if f.is_file()}
    return {path: each for path, each in found.items() if internal or "_internal" not in path}


def new_signer():
    return Signer(Ed25519PrivateKey.generate())


def planting(namespace, robot="arm", path="global/planted.md", **changes):
    """A decision that would publish a file, if a trusted key signed it."""
    fields = {"namespace": namespace, "robot": robot, "actor": "mallory", "t_ns": 0}
    fields |= {"seen": {path: 0}, "writes": [Write(path=path, content=b"planted")]}
    return Decision(**fields | changes)
