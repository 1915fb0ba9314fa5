"""Markdown with YAML front matter: parsed within limits, and edited with its comments kept."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from pipeline.events.errors import InputError, LimitError

FRONT_MATTER_CHARS = 256 * 2**10
NESTING = 16
VALUES = 20_000
# Python won't turn a number of more than 4,300 digits into text.
_UNPRINTABLE = 10**4300
_UNPRINTABLE_PARTS = 2500  # of a number in base 60, such as 1:30:00
UTF16_MARKS = b"\xff\xfe", b"\xfe\xff"

_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"\s*---[ \t]*(\n|$)")
_TOP_KEY = re.compile(r"^(?=[^\s#\]}-])", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|[ \t])(#[^\n]*)", re.MULTILINE)
_PLAIN = re.compile(r"(?!0[xb])(\d[\d_]*)?[A-DF-Za-df-z][A-Za-z0-9_-]*|[Ee][A-Za-z0-9_-]*")
_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_ESCAPED = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LONG_NUMBER = re.compile(r"[-+]?[\d_:.xa-fA-F]{200,}")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "null", "seq", "map")}
_HAS_TAG = "the front matter holds a YAML tag: use plain values"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves times as text: a datetime would lose their nanoseconds."""


def _construct_int(loader: _Loader, node: yaml.Node) -> int | str:
    """A number that is too long to print stays text. Only a tag can make one."""
    text: str = loader.construct_scalar(node)
    if text.count(":") > _UNPRINTABLE_PARTS:  # adding up the parts takes quadratic time
        return text
    number: int = loader.construct_yaml_int(node)
    return number if abs(number) < _UNPRINTABLE else text


_Loader.add_constructor("tag:yaml.org,2002:int", _construct_int)
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


@dataclass(frozen=True)
class Page:
    """`fields` is shared between callers, who must not change it."""

    head: str
    fields: Mapping[Any, Any]
    body: str


def to_text(content: bytes | str) -> str:
    """The text, with no byte order mark and with Unix line ends.

    The merger signs what follows from this, so the rule and its messages are part of the stored
    format (docs/memory-formats.md). A user's file goes through `checks.decoded` first.
    """
    try:
        if isinstance(content, bytes):
            content = content.decode("utf-16" if content.startswith(UTF16_MARKS) else "utf-8")
        content.encode()
    except UnicodeError:
        raise InputError("it is not UTF-8 text: save it as UTF-8") from None
    if "\0" in content:
        raise InputError("it holds a NUL character: save it as UTF-8 text")
    return re.sub(r"\r\r?\n|\r", "\n", content.lstrip("\ufeff")).removesuffix("\x1a")


def to_display(content: bytes) -> str:
    try:
        return to_text(content)
    except InputError:
        return content.decode(errors="replace")


def has_front_matter(text: str) -> bool:
    return _OPENING.match(text) is not None


def body_of(text: str) -> str:
    found = _FENCED.match(text)
    return (text[found.end() :] if found else text).strip("\n")


def parse(text: str) -> Page:
    if not has_front_matter(text):
        raise InputError("missing YAML front matter: start the file with a line of ---")
    if not (found := _FENCED.match(text)):
        raise InputError("unterminated YAML front matter: end it with a line of ---")
    head = found[1]
    if len(head) > FRONT_MATTER_CHARS:
        raise LimitError(f"the front matter is longer than {FRONT_MATTER_CHARS} characters")
    first_line = text.count("\n", 0, found.start(1)) + 1
    load = _remembered if len(head) < 4096 else _load
    return Page(head, load(head, first_line), text[found.end() :])


def render(page: Page, changes: Mapping[str, object]) -> str:
    """The page with those top-level fields set. Other lines, and all comments, stay as written."""
    wanted = {**page.fields, **changes}
    left = {key: value for key, value in changes.items() if page.fields.get(key) != value}
    blocks = []
    for block in _TOP_KEY.split(page.head):
        key = block.partition(":")[0].strip(" '\"")
        if key in left:
            block = _comments(block) + _field(key, left.pop(key))
        blocks.append(block)
    head = "".join(blocks) + "".join(_field(key, value) for key, value in left.items())
    if not _reads_as(head, wanted):  # flow style, or an anchor in a block that was replaced
        head = _comments(page.head) + "".join(_field(key, value) for key, value in wanted.items())
    return f"---\n{head}---\n{page.body.rstrip()}\n"


def _load(head: str, first_line: int) -> Mapping[Any, Any]:
    try:
        _measure(head)
        fields = yaml.load(head, _Loader)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # PyYAML lets KeyError, OverflowError and others through
        # The merger signs these messages, so those that a store may hold keep their wording.
        if "!" in head and not isinstance(error, yaml.YAMLError | ValueError | IndexError):
            raise InputError(_HAS_TAG) from None
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + first_line}" if mark else ""
        raise InputError(
            f"invalid YAML front matter{where}: indent with spaces, and put a value that holds "
            "a colon or a quote inside single quotes"
        ) from None
    if not isinstance(fields, dict):
        raise InputError("the front matter must be a mapping of fields, such as `scope: global`")
    return fields


_remembered = lru_cache(maxsize=4096)(_load)


def _measure(head: str) -> None:
    """Count what the YAML would come to with its aliases spelled out, before building any of it."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(head, _Loader):
        if getattr(event, "tag", None) not in (None, "!", *_TAGS):
            raise InputError(_HAS_TAG)
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and _LONG_NUMBER.fullmatch(event.value):
                raise LimitError("the front matter holds a number of 200 digits or more")
            sizes[event.anchor] = size = 1 + len(event.value) // 64
            total += size
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = VALUES  # an alias inside its own anchor never ends
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > VALUES or len(opened) > NESTING:
            raise LimitError(
                f"the front matter, with its aliases spelled out, has over {VALUES} values "
                f"or {NESTING} levels"
            )


def _reads_as(head: str, wanted: Mapping[Any, Any]) -> bool:
    try:
        return _load(head, 0) == wanted
    except InputError:
        return False


def _comments(block: str) -> str:
    bare = re.sub(r"\"[^\"\n]*\"|(?<![\w#])'[^'\n]*'", lambda m: m[0].replace("#", " "), block)
    return "".join(f"{block[m.start(1) : m.end(1)]}\n" for m in _COMMENT.finditer(bare))


# Published text is signed, so it is written here and not by a library whose style may change.
def _field(key: object, value: object) -> str:
    if isinstance(value, dict) and value:
        lines = (f"  {_flow(name)}: {_flow(item)}\n" for name, item in value.items())
        return f"{_flow(key)}:\n{''.join(lines)}"
    return f"{_flow(key)}: {_flow(value)}\n"


def _flow(value: object, depth: int = 0) -> str:
    if depth > NESTING:
        raise LimitError(f"the front matter has over {NESTING} levels")
    if isinstance(value, dict):
        pairs = (f"{_flow(key)}: {_flow(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_flow(item, depth + 1) for item in value)}]"
    if isinstance(value, float):
        if math.isfinite(value):
            return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    return _ESCAPED.sub(lambda m: f"\\u{ord(m[0]):04x}", json.dumps(value, ensure_ascii=False))
