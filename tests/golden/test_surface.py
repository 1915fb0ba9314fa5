"""The public surface is at least that of each release, which its surface-vN.txt records.

A surface maps subjects (a call, a command, a route) to their facts. A fact is a name and a state:
`!` if it is required, `=VALUE` if it has a default, and otherwise nothing. Each file's header has
the notation. Subjects are named by how a user reaches them, so internal modules may move.

Never write those files again. `python -m tests.golden.test_surface` prints today's surface, for a
later release to keep in a file of its own.
"""

import asyncio
import dataclasses
import enum
import importlib.util
import inspect
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
import typing
from collections import defaultdict
from collections.abc import Mapping
from contextlib import chdir, closing, contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from unittest import mock

import httpx
import pandas as pd
import pydantic
import pytest
import typer.main
from mcp.client.oauth import BearerAuth
from PIL import Image

import pipeline
import replay
from tests.support.cli import run
from tests.support.hub import Hub
from tests.support.kafka import eventually
from tests.support.mcp import connected
from tests.support.memory import AUDIT, RECIPE, note, write_files
from tests.support.watching import SECRET, Receiver

RELEASES = [Path(__file__).with_name(f"surface-v{number}.txt") for number in (1, 2)]
ROOT = Path(__file__).parents[2]
REQUIRED = "!"


# The comparison and the file


def breaches(released, found):
    """What `found` lacks or has changed. Additions pass, unless callers must now supply them."""
    faults = []
    for subject, before in released.items():
        if (now := found.get(subject)) is None:
            faults.append(f"{subject} is gone")
            continue
        for name, state in before.items():
            if name not in now:
                faults.append(f"{subject}: {name} is gone")
            elif state not in (REQUIRED, now[name]):
                faults.append(f"{subject}: {name}{state} is now {name}{now[name]}")
        added = [name for name in now if name not in before and now[name] == REQUIRED]
        faults += [f"{subject}: {name} is new and required" for name in added]
    return faults


def surface_of(pairs):
    """Merges (subject, facts) pairs, since each item of a list gives one."""
    surface = defaultdict(dict)
    for subject, facts in pairs:
        surface[subject] |= facts
    return dict(surface)


def to_text(surface):
    """Subjects with the same facts share them."""
    groups = defaultdict(str)
    for subject, facts in surface.items():
        words = " ".join(name + state for name, state in facts.items())
        groups[words or "-"] += f"{subject}\n"
    layout = {"break_long_words": False, "break_on_hyphens": False}
    return "".join(
        subjects + textwrap.indent(textwrap.fill(words, 96, **layout), "    ") + "\n"
        for words, subjects in groups.items()
    )


def from_text(text):
    surface = {}
    for subjects, words in re.findall(r"((?:^\S.*\n)+)((?:^ .*\n)+)", text, re.MULTILINE):
        facts = [re.fullmatch(r"([^!=]+)(.*)", word) for word in words.split() if word != "-"]
        surface |= {subject: dict(f.groups() for f in facts) for subject in subjects.splitlines()}
    return surface


def default(value):
    value = value.value if isinstance(value, enum.Enum) else value
    return "=" + repr(str(value) if isinstance(value, Path) else value).replace(" ", r"\x20")


def present(names):
    return dict.fromkeys(names, "")


# The data: a cart that crosses a door, stops, goes unseen and drives on. One row is unusable.
# A tag passes it in another frame, and comes back under a second name.

T0 = 1_700_000_000
CELL, OTHER_CELL = "pick_t1_s0", "pick_t1_s1"
ROWS = [(T0 + s, min(s, 20) + max(s - 60, 0), 0) for s in (*range(40), *range(60, 80))]
DOOR = [[[4, -1], [8, -1], [8, 1], [4, 1], [4, -1]]]
TAG_ROWS = [(f"tag-{s // 10}", T0 + s, s, 0.5) for s in range(20)]

WEBHOOK = f'[webhooks.pager]\nurl = "https://pager.example"\nsecret = "{SECRET}"\n'


def png():
    Image.new("L", (4, 4), 128).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FILES = {
    "cart.csv": "t,x,y\n" + "".join(f"{t},{x},{y}\n" for t, x, y in ROWS) + f"{T0 + 80},what,0\n",
    "tags.csv": "track,t,x,y\n" + "".join(",".join(map(str, row)) + "\n" for row in TAG_ROWS),
    "points.csv": "0,0,0,0\n9,0,9,0\n0,9,0,9\n",
    "picture.png": png(),
    "zones.geojson": json.dumps(
        {
            "type": "Feature",
            "properties": {"name": "hall"},
            "geometry": {"type": "Polygon", "coordinates": DOOR},
        }
    ),
    "first.md": note("grip", cell=CELL),
    "second.md": note("grip", "Close it fast.", cell=OTHER_CELL),
    "third.md": note("wait", cell=CELL),
    "fourth.md": note("look", cell=CELL),
    "audit.json": AUDIT,
    "recipe.jsonl": RECIPE,
    "corpus/global/old.md": note("old"),
    f"corpus/_internal/inbox/{CELL}/new.md": note("new", cell=CELL),
    "legacy/task_only/pick.md": "Pick it up.\n",
    "winner.json": '{"genome": {"max_error_m": 0.1, "max_error_s": 30}}',
}


# Python

PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__len__")
READING_OPTIONS = (
    "format track frame topics columns unit metres_per_pixel timezone time_unit date_order "
    "decimal times rate_hz encoding keep degrees table"
)
CONDITIONS = "enters leaves speed_over_m_per_s still_for_s silent_for_s state track inside outside"


def is_ours(kind):
    return kind.__module__.partition(".")[0] in ("pipeline", "replay")


def signature_facts(function):
    facts = present(["(async)"] if inspect.iscoroutinefunction(function) else [])
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters):
        name = {
            p.POSITIONAL_ONLY: f"{place}:{p.name}/",
            p.POSITIONAL_OR_KEYWORD: f"{place}:{p.name}",
            p.VAR_POSITIONAL: f"{place}:*{p.name}",
            p.KEYWORD_ONLY: p.name,
            p.VAR_KEYWORD: f"**{p.name}",
        }[p.kind]
        needed = "" if "*" in name else REQUIRED
        facts[name] = needed if p.default is p.empty else default(p.default)
    return facts


def class_facts(subject, kind):
    """Yields the facts of a class and its methods, and returns its fields and properties."""
    traits, fields, methods = [], [], []
    if dataclasses.is_dataclass(kind):
        traits = ["(dataclass)"] + ["(frozen)"] * kind.__dataclass_params__.frozen
        fields = [field.name for field in dataclasses.fields(kind)]
    elif issubclass(kind, pydantic.BaseModel):
        traits = ["(model)"] + ["(frozen)"] * kind.model_config.get("frozen", False)
        fields = list(kind.model_fields)
    elif issubclass(kind, tuple):
        traits, fields = ["(tuple)"], list(kind._fields)
    for name in sorted({name for base in filter(is_ours, kind.__mro__) for name in vars(base)}):
        if name in PROTOCOLS:
            traits.append(name)
        elif not name.startswith(("_", "model_")) and name not in fields:
            member = getattr(kind, name)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            (methods if is_method else fields).append(name)
    fields = [name for name in fields if not name.startswith("_")]
    yield subject, present([*traits, *fields])
    for name in methods:
        yield f"{subject}.{name}(...)", signature_facts(getattr(kind, name))
    return fields


def value_facts(subject, value):
    """The facts of a result, and of everything that it holds."""
    if isinstance(value, pd.DataFrame):
        yield subject, present(["(DataFrame)", *value.columns])
    elif is_ours(type(value)) and not isinstance(value, enum.Enum):
        fields = yield from class_facts(subject, type(value))
        attributes = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
        yield subject, present(attributes)
        for name in dict.fromkeys([*fields, *attributes]):
            yield from value_facts(f"{subject}.{name}", getattr(value, name))
        if isinstance(value, list):
            yield from value_facts(subject, list(value))
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from value_facts(f"{subject}{{}}", item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from value_facts(f"{subject}[]", item)


def exported_facts(package):
    yield f"{package.__name__}.__all__", present(package.__all__)
    for name in package.__all__:
        subject, value = f"{package.__name__}.{name}", getattr(package, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            bases = present(f"({base.__name__})" for base in value.__mro__[1:-2])
            codes = {"code": default(value.code), "exit_code": default(value.exit_code)}
            yield subject, bases | codes
            continue
        if callable(value):
            yield f"{subject}(...)", signature_facts(value)
        if inspect.isclass(value):
            yield from class_facts(subject, value)


def track_results(store):
    good = pipeline.Observation(track="van", t_ns=T0 * 10**9, x=0, y=0)
    extras = {"confidence": 1, "yaw": 0, "covariance": (1, 0, 0, 1, 0, 1)}
    full = good.model_copy(update={"track": "arm", "quaternion": (0, 0, 0, 1), **extras})
    rows = [good, full, good.model_copy(update={"t_ns": 4 * 10**18})]

    async def write_async():
        async with store.async_writer() as writer:
            await writer.write(rows)
            return writer, await writer.flush()

    options = dict.fromkeys(READING_OPTIONS.split())  # an unknown one raises InputError
    yield "replay.inspect()", replay.inspect("cart.csv", **options)
    yield "replay.replay()", replay.replay(store, "cart.csv", **options)
    yield "store.write()", store.write(rows)
    with store.writer() as writer:
        writer.write(rows)
        yield "store.writer()", writer
        yield "store.writer().flush()", writer.flush()
    writer, written = asyncio.run(write_async())
    yield "store.async_writer()", writer
    yield "store.async_writer().flush()", written
    store.flush()
    yield "store.zones", store.zones
    yield "store.zones.add()", store.zones.add("door", box=(4, -1, 8, 1))
    yield "store.zones.import_file()", store.zones.import_file("zones.geojson")
    yield "list(store.zones)", list(store.zones)
    yield "store.zones.remove()", store.zones.remove("hall")
    yield "store.tracks()", store.tracks()
    yield "store.where()", (answer := store.where("cart", T0 + 5.5))
    yield "store.where()", store.where("cart", T0 + 50.0)
    yield "store.snapshot()", store.snapshot(T0 + 5.5)
    yield "store.last_seen()", store.last_seen("cart")
    yield "store.positions()", store.positions("cart", [T0 + 5.5])
    yield "store.anchors()", store.anchors()
    yield "store.observations()", store.observations()
    yield "store.path()", store.path("cart")
    yield "store.gaps()", store.gaps()
    yield "store.visits()", store.visits("door")
    yield "store.unobserved()", store.unobserved("door")
    yield "store.phases()", store.phases("cart")
    yield "store.search()", store.search("stationary")
    yield "store.export()", store.export("cart.bundle", "bundle")
    yield "store.plot()", store.plot("cart.svg")
    yield "store.verify()", store.verify()
    run("key", "show", "--output", "public.pem")
    yield "pipeline.verify_bundle()", pipeline.verify_bundle("cart.bundle", "public.pem")
    yield "store.receipt()", store.receipt(answer.receipts[0].id)
    yield "store.digest()", store.digest()
    yield "store.status()", store.status()
    yield "store.rejects()", store.rejects()


def site_results(store):
    replay.replay(store, "tags.csv", frame="uwb")
    yield "store.frames", store.frames
    yield "store.frames.add()", store.frames.add("uwb", to="map", points="points.csv")
    yield "list(store.frames)", list(store.frames)
    yield "store.maps", store.maps
    yield "store.maps.add()", store.maps.add("picture.png", frame="map", resolution_m=1)
    yield "list(store.maps)", list(store.maps)
    yield "store.encounters()", store.encounters("cart", "tag-*", within_m=1)
    yield "store.unobserved_between()", store.unobserved_between("cart", "tag-*")
    yield "store.report()", store.report(by="day")
    yield "store.heat_maps()", store.heat_maps()
    yield "store.incident()", store.incident("incident.html", at=T0 + 5.5)
    yield "store.suggest_links()", store.suggest_links()
    yield "store.link()", store.link("tag-*", "ada")
    yield "store.links()", store.links()
    yield "store.unlink()", store.unlink("ada")
    yield "store.maps.remove()", store.maps.remove("map")
    yield "store.frames.remove()", store.frames.remove("uwb")
    image = store.annotate("cart", start=T0 + 1.0, end=T0 + 2.0, image="picture.png")
    assert store.image(image).startswith(b"\xff\xd8")


def alert_results(store):
    rule = dict.fromkeys(CONDITIONS.split()) | {"enters": "door"}
    yield "store.rules", store.rules
    yield "store.rules.add()", store.rules.add("in-door", **rule)
    yield "list(store.rules)", list(store.rules)
    yield "store.test_rule()", store.test_rule(**rule)
    with closing(store.follow_alerts()) as coming:
        store.write(pipeline.Observation(track="van", t_ns=(T0 + 1) * 10**9, x=6, y=0))
        yield "next(store.follow_alerts())", next(coming)
    yield "store.alerts()", store.alerts()
    yield "store.rules.remove()", store.rules.remove("in-door")
    Path("trackseal.toml").write_text(WEBHOOK)
    with pipeline.Store() as other:  # only a writer would call it
        yield "store.status()", other.status()
    Path("trackseal.toml").unlink()


def memory_results(store):
    yield "memory", (memory := store.memory("arm"))
    yield "memory.exploration()", (planner := memory.exploration(CELL))
    yield "memory.exploration().check()", planner.check(FILES["first.md"])
    yield "memory.exploration().submit()", (first := planner.submit(FILES["first.md"]))
    yield "memory.exploration().submit_run()", (pair := planner.submit_run(AUDIT, RECIPE))
    yield "memory.exploration().drafts()", planner.drafts()
    yield "memory.approve()", memory.approve(first.id)
    cited = [("cart", T0 + 1.0, T0 + 9.0)]
    second = memory.exploration(OTHER_CELL).submit(FILES["second.md"], tracks=cited)
    yield "memory.inbox()", memory.inbox()
    yield "memory.review()", memory.review(second.id)
    yield "memory.preview()", memory.preview([pipeline.Choice(second.id, "agrees")])
    yield "memory.settle()", memory.settle("agrees", second.id)
    yield "memory.edit()", memory.edit(planner.submit(FILES["third.md"]).id, FILES["third.md"])
    yield "memory.reject()", memory.reject(planner.submit(FILES["fourth.md"]).id, reason="No.")
    yield "memory.end_cell()", memory.end_cell(CELL, solved=True)
    yield "memory.verdict()", memory.verdict(OTHER_CELL, solved=True)
    choices = [pipeline.Choice(pair.id, "approve")], [pipeline.VerdictChoice(CELL, True)]
    yield "memory.decide()", memory.decide(*choices)
    yield "memory.reader()", (reader := memory.reader())
    yield "memory.evaluation()", (evaluation := memory.evaluation())
    holds = {"": memory, ".reader()": reader, ".evaluation()": evaluation}
    for name, hold in (holds | {".exploration()": planner}).items():
        yield f"memory{name}.notes()", hold.notes()
        yield f"memory{name}.read()", hold.read("grip")
        yield f"memory{name}.search()", hold.search("gripper")
    yield "memory.drafts()", memory.drafts()
    yield "memory.history()", memory.history("grip")
    yield "memory.bundle()", memory.bundle("memory.zip")
    yield "memory.retract()", (retraction := memory.retract("wait", reason="No."))
    yield "memory.undo()", memory.undo(retraction.number)
    yield (
        "memory.exploration().submit_note()",
        planner.submit_note("failure", "Ice", "wet", "Dry"),
    )
    yield "memory.stats()", memory.stats()
    yield "memory.decisions()", memory.decisions()
    yield "memory.import_folder()", memory.import_folder("corpus")
    yield "memory.export_folder()", memory.export_folder("exported")
    yield "store.robots()", store.robots()


def removal_results(store):
    yield "store.pack()", store.pack()
    yield "store.repair()", store.repair()
    yield "store.forget()", store.forget("van")
    yield "replay.undo()", replay.undo(store, "cart.csv")
    yield "store.prune()", store.prune(older_than_days=0)


def python_facts():
    yield from exported_facts(pipeline)
    yield from exported_facts(replay)
    with pipeline.Store() as store:
        parts = track_results, site_results, alert_results, memory_results, removal_results
        for results in parts:
            for subject, value in results(store):
                assert not isinstance(value, list) or value, f"{subject} has no item to survey"
                yield from value_facts(subject, value)


# Commands


def choices_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, enum.Enum):
        return [member.value for member in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for part in typing.get_args(annotation) for choice in choices_in(part)]


def parameter_facts(parameter, name):
    state = "" if parameter.default is None else default(parameter.default)
    facts = {name: REQUIRED if parameter.required else state}
    if parameter.param_type_name == "option":
        spellings = [*parameter.opts, *parameter.secondary_opts]
        facts |= present(f"{name}/{other}" for other in spellings if other != name)
    if parameter.multiple or parameter.nargs == -1:
        facts[f"{name}..."] = ""
    # Most variables are read by the settings or the command, and only the help names them.
    variables = re.findall(r"TRACKSEAL_\w+", f"{parameter.envvar} {parameter.help}")
    choices = choices_in(parameter.type_descriptor.annotation)
    return facts | present([f"{name}${v}" for v in variables] + [f"{name}:{c}" for c in choices])


def tree_facts(subject, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield subject, present(command.context_settings.get("help_option_names", []))
    for place, argument in enumerate(arguments):
        yield subject, parameter_facts(argument, f"{place}:{argument.name.rstrip('_')}")
    for option in (p for p in command.params if p not in arguments):
        name = min(option.opts, key=lambda spelling: not spelling.startswith("--"))
        yield subject, parameter_facts(option, name)
    for name, child in getattr(command, "commands", {}).items():
        yield from tree_facts(f"{subject} {name}", child)


def command_facts():
    """With no command named, `run` hands Typer all of them."""
    with mock.patch("typer.main.get_command", wraps=typer.main.get_command) as build:
        assert run("--version").code == 0
    return tree_facts("trackseal", typer.main.get_command(build.call_args.args[0]))


# --json

# Each line is a subject, then `|` and the rest of its arguments. `{name}` is the latest field of
# that name that a command printed. `tune --check` has the fields of `tune`, in half the time.
SCRIPT = f"""
demo
replay --dry-run | cart.csv
replay | cart.csv
flush
zones add | door --box 4,-1,8,1
zones import | zones.geojson
zones list
zones
zones remove | hall
label | cart trolley
annotate | cart --from {T0} --to {T0 + 9} --text loading
tracks
where | cart --at {T0 + 5.5}
where | cart --at {T0 + 50}
last-seen | cart
snapshot | --at {T0 + 5.5}
path | cart
gaps
visits | --zone door
visits --unobserved | --zone door
phases | cart
search | stationary
export | -o cart.bundle --format bundle
plot | -o cart.svg
verify
verify --each
receipt | {{id}}
digest
status
rejects
replay | tags.csv --frame uwb
frames add | uwb --to map --points points.csv
frames list
frames
maps add | picture.png --frame map --resolution 1
maps list
maps
encounters | cart tag-* --within 1
encounters --unobserved | cart tag-* --within 1
report | --by day
report --output | report.html
incident | --at {T0 + 5.5}
link --suggest
link --as | ada tag-*
link
link --undo | ada
maps remove | map
frames remove | uwb
annotate | cart --at {T0 + 1} --image picture.png
image | {{image}} -o copy.jpg
rules add | in-door --enters door
rules list
rules
rules test | in-door
rules remove | in-door
alerts | --store trackseal-demo/store
pack
repair
tune --genome | cart.csv
tune --check | winner.json cart.csv
memory check | first.md --robot arm --cell {CELL}
memory submit | first.md --robot arm --cell {CELL}
inbox approve | {{id}}
memory submit | second.md --cell {OTHER_CELL} --cite cart,{T0 + 1},{T0 + 9}
inbox show | {{id}}
inbox list
inbox settle | agrees {{id}}
memory submit | third.md --cell {CELL}
inbox edit | {{id}} --file third.md
memory submit | fourth.md --cell {CELL}
inbox reject | {{id}} --reason No
memory submit --audit | audit.json --recipe recipe.jsonl --cell {CELL}
memory end-cell | --cell {CELL} --solved
inbox verdict | --cell {CELL} --solved
memory list
memory read | grip
memory search | gripper
memory drafts
memory robots
memory stats
memory history | grip
memory bundle | -o memory.zip
memory retract | wait --reason No
memory decisions
memory verify
memory export | exported --robot arm
memory import | corpus
memory --memory-dir corpus merge | --cell {CELL} --output-dir .
memory --memory-dir corpus validate
memory --memory-dir corpus build-index
memory migrate | legacy migrated
memory sync | --robot synced --repo test/memory
token create | ada --role read
token list
token revoke | ada
forget | cart --from {T0 + 60}
replay --undo | cart.csv
prune | --older-than 0
key
key list
key show | --output public.pem
key rotate
key new | other.pem
key show | --key other.pem --output other-public.pem
key trust | other-public.pem
key retire | {{key_id}}
key revoke | {{key_id}} --yes
"""


def json_facts(subject, value, latest):
    if isinstance(value, dict):
        yield subject, present(name.replace(" ", r"\x20") for name in value)
        for name, item in value.items():
            yield from json_facts(f"{subject}.{name}", item, latest)
        latest |= value
    elif isinstance(value, list):
        for item in value:
            yield from json_facts(f"{subject}[]", item, latest)


@contextmanager
def local_hub():
    with Hub("test/memory") as hub:
        hub.commit({"synced/global/old.md": note("old")})
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "cache", "HF_TOKEN": "not-a-secret"}
        try:
            with (
                mock.patch.dict(os.environ, variables, NO_PROXY="127.0.0.1"),
                mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", False),
            ):
                yield
        finally:
            hub.shutdown()


def output_facts():
    latest = {}
    with local_hub():
        for line in SCRIPT.strip().splitlines():
            result = run(*shlex.split(line.replace("|", "").format_map(latest)), "--json")
            assert result.code == 0 and result.lines, f"trackseal {line}: {result}"
            for printed in result.lines:
                yield from json_facts(f"{line.partition(' |')[0]} $", printed, latest)
    elements = re.findall(r'^<script id="(\w+)"', Path("incident.html").read_text(), re.MULTILINE)
    yield "an incident file's script elements", present(elements)
    yield from json_facts("any failure $", run("path", "nobody", "--json").lines[0], latest)


# HTTP, with MCP and webhooks


def variants(schema, document):
    """The plain schemas behind references and unions."""
    if "$ref" in schema:
        return variants(reduce(getitem, schema["$ref"].split("/")[1:], document), document)
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, [])]
    return [plain for part in parts for plain in variants(part, document)] or [schema]


def input_facts(name, schema, required, document):
    state = "" if schema.get("default") is None else default(schema["default"])
    facts = {name: REQUIRED if required else state}
    for plain in variants(schema, document):
        facts |= present([f"{name}..."] if plain.get("type") == "array" else [])
        facts |= present(f"{name}:{choice}" for choice in plain.get("enum", []))
    return facts


def schema_facts(subject, schema, document, is_input):
    for plain in variants(schema, document):
        for name, field in plain.get("properties", {}).items():
            required = name in plain.get("required", [])
            facts = input_facts(name, field, required, document) if is_input else {name: ""}
            yield subject, facts
            yield from schema_facts(f"{subject}.{name}", field, document, is_input)
        for key, suffix in (("items", "[]"), ("additionalProperties", "{}")):
            if isinstance(plain.get(key), dict):
                yield from schema_facts(subject + suffix, plain[key], document, is_input)


def route_facts(route, operation, document):
    for p in operation.get("parameters", []):
        name = p["name"] if p["in"] == "query" else f"{p['in']}:{p['name']}"
        yield route, input_facts(name, p["schema"], p.get("required"), document)
    if body := operation.get("requestBody"):
        yield route, {"(body)": REQUIRED if body.get("required") else ""}
        for media, content in body["content"].items():
            yield route, {f"(body):{media}": ""}
            yield from schema_facts(f"{route} body", content.get("schema", {}), document, True)
    for status, reply in operation["responses"].items():
        subject = "any failure" if status == "default" else f"{route} reply"
        yield route, present([] if status == "default" else [f"({status})"])
        for content in reply.get("content", {}).values():
            yield from schema_facts(subject, content.get("schema", {}), document, False)


def python_m(*arguments):
    """Arguments for `subprocess` that run a module of this checkout."""
    return {
        "args": [sys.executable, "-m", *arguments],
        "env": os.environ | {"PYTHONPATH": str(ROOT)},
        "stdout": subprocess.PIPE,
        "text": True,
    }


def tool_facts(url):
    cell = "--robot", "arm", "--cell", CELL
    token = run("token", "create", "planner", "--role", "read", "--role", "explore", *cell)
    with connected(f"{url}/mcp", auth=BearerAuth(token.out.strip())) as planner:
        for name, tool in planner.tools().items():
            schema = tool.input_schema
            yield f"MCP {name}", {}
            yield from schema_facts(f"MCP {name}", schema, schema, True)


def webhook_facts(client, receiver):
    """An alert starts, ends and is forgotten."""
    rows = [{"track": "van", "t": T0 + s, "x": x, "y": 0} for s, x in enumerate([0, 6, 12, 18])]
    client.post("/v1/zones", json={"name": "door", "box": [4, -1, 8, 1]}).raise_for_status()
    client.post("/v1/rules", json={"name": "in-door", "enters": "door"}).raise_for_status()
    client.post("/v1/observations", json=rows).raise_for_status()
    eventually(lambda: len(receiver.calls) >= 2)
    client.post("/v1/forget", json={"track": "van"}).raise_for_status()
    eventually(lambda: receiver.calls[-1].body["type"] == "alerts.withdrawn")
    for call in receiver.calls:
        yield from json_facts(f"webhook {call.body['type']} $", call.body, {})


def http_facts():
    with Receiver() as receiver:
        Path("trackseal.toml").write_text(receiver.setting("pager"))
        yield from server_facts(receiver)


def server_facts(receiver):
    rows = [{"track": "cart", "t_ns": t_ns, "x": 0, "y": 0} for t_ns in (T0 * 10**9, 4 * 10**18)]
    with subprocess.Popen(**python_m("pipeline.cli", "serve", "--port", "0", "--json")) as server:
        try:
            opening = json.loads(server.stdout.readline())
            headers = {"authorization": f"Bearer {opening['token']}"}
            options = {"headers": headers, "timeout": 120, "trust_env": False}
            with httpx.Client(base_url=opening["url"], **options) as client:
                document = client.get("/openapi.json").raise_for_status().json()
                client.post("/v1/observations", json=rows).raise_for_status()
                client.post("/v1/flush").raise_for_status()
                metrics = client.get("/metrics").raise_for_status().text
                yield from webhook_facts(client, receiver)
            yield from tool_facts(opening["url"])
        finally:
            server.terminate()
    yield "trackseal serve --json", present(opening)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from route_facts(f"{method.upper()} {path}", operation, document)
    for name, labels in re.findall(r"^(trackseal_\w+)(.*)", metrics, re.MULTILINE):
        if not name.endswith("_created"):  # the client library's own
            labelled = [f"{name}:{label}" for label in re.findall(r'(\w+)="', labels)]
            yield "metrics", present([name, *labelled])


# The tests

SECTIONS = {
    "python": python_facts,
    "commands": command_facts,
    "json": output_facts,
    "http": http_facts,
}


def survey(section):
    with tempfile.TemporaryDirectory() as folder, chdir(write_files(Path(folder), FILES)):
        return surface_of(SECTIONS[section]())


@pytest.mark.parametrize("section", SECTIONS)
def test_the_surface_is_at_least_that_of_each_release(section):
    found, faults = survey(section), []
    for file in RELEASES:
        _, *parts = re.split(r"^\[(\w+)\]\n", file.read_text(), flags=re.MULTILINE)
        released = from_text(parts[parts.index(section) + 1])
        assert released
        faults += [f"Since {file.name}, {fault}" for fault in breaches(released, found)]
    assert not faults, "\n".join(faults)


# The broker is empty, which means none, so that nothing can connect.
EVERY_SETTING = """
store = "store"
broker = ""
namespace = "fleet"
key = "key.pem"
partitions = 2
replicas = 3
epoch_s = 60
retention_days = 30
track_retention_days = "52w"
raw_retention_days = 1
semantic = false
embedding_model = "none"
policy = {max_error_m = 0.05, max_error_s = 10, max_gap_s = 2, compress = true, resolution_m = 0.01}
tracks."people/*" = {max_error_m = 0.5, max_error_s = 10, max_gap_s = 20, compress = false}
tracks.cart = {resolution_m = 0.001}
frames = {in_turn = ["lift-*"], parallel = ["robot-*"]}

[kafka]
tls = true
ca_file = "ca.pem"
cert_file = "client.pem"
key_file = "client-key.pem"
key_password = "not-a-secret"
mechanism = "SCRAM-SHA-256"
username = "ada"
password = "not-a-secret"

[robots.arm]
auto_merge = true
verdict = "environment"
conflicts = "credit"
needs = ["any", "global", "pairs"]

[webhooks.pager]
url = "https://pager.example"
secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"
rules = ["in-*"]
tracks = ["cart"]

[privacy]
pseudonyms = ["people/*"]
zones = [{frame = "map", box = [0, 0, 1, 1]}, {polygon = [[0, 0], [1, 0], [1, 1]]}]
"""


def load_settings_file(text):
    run("key", "new", "key.pem")
    Path("trackseal.toml").write_text(text)
    return run("key", "show")


@pytest.mark.parametrize("privacy_key", ['key = "0123456789abcdef"', 'key_file = "privacy.key"'])
def test_a_file_that_sets_every_key_is_accepted(privacy_key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = load_settings_file(EVERY_SETTING + privacy_key)
    assert result.code == 0, result.err


def test_a_file_with_an_unknown_key_is_refused(tmp_path, monkeypatch):
    """Otherwise the test above would pass for a key that had been dropped."""
    monkeypatch.chdir(tmp_path)
    tables = "policy. tracks.cart. frames. kafka. privacy. robots.arm."
    assert "dropped" in load_settings_file(f"{WEBHOOK}dropped = 1").err
    for table in ("", *tables.split()):
        assert f"{table}dropped" in load_settings_file(f"{table}dropped = 1").err


@pytest.mark.parametrize(
    "name",
    [
        "STORE",
        "BROKER",
        "NAMESPACE",
        "KEY",
        "RETENTION_DAYS",
        "POLICY__MAX_ERROR_M",
        "REPLICAS",
        "TRACK_RETENTION_DAYS",
        "RAW_RETENTION_DAYS",
    ],
)
def test_a_setting_is_read_from_its_variable(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a file").touch()  # which none of them can use
    assert run("key", "show").code == 0
    monkeypatch.setenv(f"TRACKSEAL_{name}", "a file")
    assert run("key", "show").code == 2


# What the docs run with `python -m`, and the arguments that they give.
MODULES = {
    "infra.broker": "--port --data --optional command",
    "infra.crashes": "--runs --brokers",
    "pipeline.cli": "",
    "replay.bench.alerts": "",
    "replay.bench.console": "",
    "replay.bench.distance": "data",
    "replay.bench.encounters": "",
    "replay.bench.fleet": "",
    "replay.bench.hot_path": "",
    "replay.bench.kernel": "data",
    "replay.bench.mcap": "",
    "replay.bench.memory": "",
    "replay.bench.peers": "data --max-error --json",
    "replay.bench.queries": "",
    "replay.bench.reading": "",
    "replay.bench.state": "",
    "replay.bench.storage": "--segments",
    "replay.bench.throughput": "",
    "replay.bench.wordings": "file --misses",
    "tests.fuzz": "",
}


@pytest.mark.parametrize("module", MODULES)
def test_a_documented_module_can_still_be_run(module):
    spec = importlib.util.find_spec(module)
    assert spec, f"{module} is gone"
    if spec.submodule_search_locations is None:
        assert '__name__ == "__main__"' in Path(spec.origin).read_text(), f"{module} has no main"
    else:
        assert importlib.util.find_spec(f"{module}.__main__"), f"{module} has no main"
    if arguments := MODULES[module].split():  # one with no parser would run, even with --help
        text = subprocess.run(**python_m(module, "--help"), check=True, timeout=60).stdout
        listed = re.findall(r"(?:^  |, )([\w-]+)", text.lower(), re.MULTILINE)
        assert not (gone := set(arguments) - set(listed)), f"{module} has lost {gone}"


def breaches_of(before, now):
    return breaches(from_text(to_text(surface_of(before))), surface_of(now))


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda track, at, *, exact=False: 0, None),
        (lambda track, at=0, frame=None, *, exact=False, limit=1: 0, None),
        (lambda track, at: 0, "exact is gone"),
        (lambda track, when, *, exact=False: 0, "1:at is gone"),
        (lambda at, track, *, exact=False: 0, "0:track is gone"),
        (lambda track, *, at, exact=False: 0, "1:at is gone"),
        (lambda track, at, *, exact=True: 0, "exact=False is now exact=True"),
        (lambda track, at, *, exact: 0, "exact=False is now exact!"),
        (lambda track, at, *, frame, exact=False: 0, "frame is new and required"),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(function, fault):
    before = signature_facts(lambda track, at, *, exact=False: 0)
    faults = breaches_of([("where", before)], [("where", signature_facts(function))])
    assert f"where: {fault}" in faults if fault else not faults


def test_a_result_that_thaws_or_loses_a_field_is_a_breach():
    before = dataclasses.make_dataclass("Before", ["x", "y"], frozen=True)
    now = dataclasses.make_dataclass("Now", ["x", "z"])
    faults = breaches_of(class_facts("answer", before), class_facts("answer", now))
    assert faults == ["answer: (frozen) is gone", "answer: y is gone"]


def test_a_nested_json_field_that_goes_is_a_breach():
    before = json_facts("$", {"receipts": [{"id": 1}], "policy": {"compress": True}}, {})
    now = json_facts("$", {"receipts": [{"name": 1}], "policy": None, "new": 1}, {})
    assert breaches_of(before, now) == ["$.receipts[]: id is gone", "$.policy is gone"]


if __name__ == "__main__":
    os.environ["TRACKSEAL_EMBEDDING_MODEL"] = "none"
    for name in SECTIONS:
        print(f"\n[{name}]\n{to_text(survey(name))}", end="")
