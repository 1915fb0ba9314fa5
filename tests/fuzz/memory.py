"""Fuzz targets for memory's parsers and for each agent's `feed`, where no error is acceptable.

The agents turn an unforeseen failure into a refusal. Here that refusal is a finding too.
"""

import functools
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.agents.compactor import Compactor
from pipeline.agents.merger import Merger
from pipeline.agents.router import Router
from pipeline.events.decisions import Decision, Item, Verdict, Write
from pipeline.events.drafts import Citation, Draft
from pipeline.events.envelope import Domain, Place
from pipeline.events.errors import InputError, TracksealError
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Record
from pipeline.memory import index, paths, validation
from pipeline.memory.checks import check
from pipeline.memory.ledger import Ledger, next_in_chain, open_routed
from pipeline.review import reviews
from pipeline.tracks.checkpoints import Head
from pipeline.views.memory import inbox
from pipeline.views.memory.notes import RobotView
from pipeline.views.memory.tables import MemoryTables
from tests.fuzz.stored import SIGNER, TRUST, records, unsigned
from tests.support.memory import AUDIT, CELL, RECIPE, family_note, note

UNFORESEEN = b"can't be processed"
COMMON = {"namespace": "fuzz", "robot": "arm", "actor": "ann", "t_ns": 0}
ODD_VALUES = [
    '!!float "' + ":".join("1" * 200) + '"',
    '!!int "0x' + "f" * 4000 + '"',
    '!!int "' + ":".join("1" * 3000) + '"',
    '! "yes\\n"',
    '!!int ""',
    "&a [*a]",
    "{<<: {a: .nan}, ? [1]: 2}",
    "!!str {=: 1}",
]
_SPLIT = b"\n\x1e"


def never_fails(target):
    @functools.wraps(target)
    def run(data):
        try:
            target(data)
        except TracksealError as error:
            raise AssertionError("a record stopped an agent or a view") from error

    return run


def fed(agent, values):
    entries = agent.feed([Record(agent.next_offset + n, 0, v) for n, v in enumerate(values)])
    if not any(UNFORESEEN in value for value in values):
        assert not any(UNFORESEEN in entry.value for entry in entries), "an unforeseen failure"
    return entries


def routed(*values):
    entries = fed(Router("fuzz", SIGNER, 0, [-1] * 3), values)
    outputs = [entry for entry in entries if entry.topic != Topic.REJECTS]
    assert len(outputs) == len(values)
    assert all(open_routed(e.value, Place(e.topic, 0, 0), "fuzz", TRUST) for e in outputs)
    return entries


class Scene:
    """A merger, and all that it and the router have written."""

    def __init__(self):
        self.ledger, self.entries = Ledger("fuzz"), []
        self._merger = Merger(self.ledger, SIGNER, TRUST)

    def feed(self, payload):
        head = self.ledger.head
        self.entries += fed(self._merger, [unsigned(Domain.DECISION, payload).encode()])
        assert next_in_chain(self.entries[-1].value, 0, head, "fuzz", TRUST)

    def decide(self, keys, **fields):
        seen = {key: self.ledger.revisions.get(("arm", key), 0) for key in keys}
        self.feed(Decision(**COMMON | {"t_ns": len(self.entries)}, seen=seen, **fields).encode())

    def show(self):
        """Build the view, and all that an operator is shown from it."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            log = stack.enter_context(closing(EmbeddedLog(folder / "log.db", "fuzz", 1)))
            log.append(self.entries)
            tables = MemoryTables(folder / "memory.db", log)
            database = stack.enter_context(closing(tables.database))
            tables.refresh(TRUST)
            view = RobotView(database, "arm")
            for filed in inbox.pending(database, "arm"):
                shown = reviews.review(view, filed)
                reviews._wording(shown.text), reviews._wording(shown.published_text or "")
            index.refresh(view.content(paths.INDEX), view.entries())


def drafts_of(cell, text):
    names = {"robot": "arm", "cell": cell, "name": "open-wide.md"}
    yield Draft(**names, note=text)
    audit, _, recipe = text.partition("\n")
    yield Draft(**names | {"name": f"{cell}.json"}, audit=audit, recipe=recipe)


@never_fails
def draft_text(data):
    """A text as a note and as a run: routed, put through every action, and shown."""
    scene, text = Scene(), data.decode(errors="replace")
    scene.entries += routed(*(draft.encode() for draft in drafts_of("waits_s0", text)))
    for number, action in enumerate(["approve", "approve", "agrees", "contradicts", "replaces"]):
        for draft in drafts_of(f"task{number}_s0", text):
            with suppress(InputError):
                keys = [*paths.together(check(draft).path), paths.verdict_key(draft.cell)]
                verdict = Verdict(cell=draft.cell, solved=True, source="operator", draft=draft.id)
                scene.decide(keys, verdicts=[verdict], items=[Item(action=action, draft=draft)])
    scene.show()


@never_fails
def imported_file(data):
    """Any bytes at each kind of path: validated, imported, merged into, and shown."""
    places = [paths.INDEX, "global/open-wide.md", "task-family/task-family_a.json"]
    files = dict.fromkeys([*places, "task-family/task-family_a.md", *paths.pair_paths(CELL)], data)
    validation.validate(files, lambda _: False)
    scene = Scene()
    for path in files:
        scene.decide([path], writes=[Write(path=path, content=data)])
    waiting, approved = (next(drafts_of(cell, note())) for cell in ("waits_s0", "other_s0"))
    scene.entries += routed(waiting.encode())
    scene.decide(files, items=[Item(action="agrees", draft=approved)])
    scene.show()


def text_seeds():
    cited = [{"track": "r1", "from": "2025-01-31T14:03:00Z", "to": 1738332280.25}]
    evidence = {"cells": [CELL], "attempts": 2, "solved_seeds": [1, "a"], "tracks": cited}
    texts = [note(), family_note(), note(evidence=evidence), f"{AUDIT}\n{RECIPE}"]
    texts.append('{"title": "\\ud800", "evidence": {"cells": ["\\ud800"]}}\n{}')
    for value in ODD_VALUES:
        texts.append(note(x="ODD").replace("ODD", value))
        texts.append(note(title="ODD").replace("ODD", value))
        texts.append(note(evidence=evidence | {"failed_seeds": ["ODD"]}).replace("ODD", value))
    return [text.encode() for text in texts]


@never_fails
def router(data):
    routed(data)


def draft_seeds():
    cited = {"tracks": (Citation(track="r1", from_ns=0, to_ns=5),), "attempt": 1, "model": "m"}
    valid = next(drafts_of(CELL, note())), list(drafts_of(CELL, f"{AUDIT}\n{RECIPE}"))[1]
    return [draft.model_copy(update=cited).encode() for draft in valid]


@never_fails
def merger(data):
    scene = Scene()
    scene.feed(data)
    scene.show()


def decision_seeds():
    drafts = [Draft.decode(seed) for seed in draft_seeds()]
    keys = ["global/open-wide.md", paths.INDEX, *paths.pair_paths(CELL), paths.verdict_key(CELL)]
    decision = Decision(
        **COMMON,
        seen=dict.fromkeys(keys, 0),
        writes=[Write(path=paths.INDEX, content=b"# Index")],
        verdicts=[Verdict(cell=CELL, solved=True, source="operator")],
        items=[Item(action="approve", draft=draft) for draft in drafts],
    )
    of_run = decision.verdicts[0].model_copy(update={"draft": drafts[1].id})
    return [decision.encode(), decision.model_copy(update={"verdicts": (of_run,)}).encode()]


@never_fails
def compactor(data):
    """Several records in one epoch, since a window may join rows that are each valid alone."""
    agent = Compactor("fuzz", 0, 1, SIGNER, Head())
    fed(agent, [*data.split(_SPLIT)[:8], encode_record(Barrier())])


TARGETS = {
    "draft-text": (draft_text, text_seeds),
    "import": (imported_file, text_seeds),
    "router": (router, draft_seeds),
    "merger": (merger, decision_seeds),
    "compactor": (compactor, lambda: [_SPLIT.join(records()), _SPLIT.join(records()[:1] * 2)]),
}
