"""The incident page as one file: `page/` joined, under a policy that lets it make no request."""

import base64
import hashlib
import json
import re
from functools import cache
from pathlib import Path
from string import Template

_FOLDER = Path(__file__).with_name("page")
# The only forms of import and export that the page's modules may use.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";\n', re.M)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|class|const) (\w+))", re.M)


def page_with(bundle: bytes, details: object) -> bytes:
    """With its seal left empty."""
    style, script = _read(_FOLDER / "page.css"), joined_modules(_FOLDER / "js" / "main.js")
    text = json.dumps(details, allow_nan=False, separators=(",", ":")) if details else ""
    page = Template(_read(_FOLDER / "page.html")).substitute(
        bundle=base64.b64encode(bundle).decode(),
        details=text.replace("<", "\\u003c"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
    )
    return page.encode()


@cache
def joined_modules(entry: Path) -> str:
    """One script, since a page on a disk may import none. Each module keeps a scope of its own."""
    modules: dict[str, str] = {}

    def add(path: Path) -> str:
        def imported(found: re.Match[str]) -> str:
            return f"const {found[1]} = {add((path.parent / found[2]).resolve())};\n"

        if (name := f"{path.parent.name}_{path.stem}") not in modules:
            source = _IMPORT.sub(imported, _read(path))
            body = f"{_EXPORT.sub('', source)}return {{ {', '.join(_EXPORT.findall(source))} }};"
            modules[name] = f"\nconst {name} = (() => {{\n{body}\n}})();\n"
        return name

    add(entry)
    return "".join(modules.values())


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
