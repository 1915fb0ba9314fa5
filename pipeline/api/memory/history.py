"""Who changed a note, when and why; and whether the decisions still give this memory."""

from dataclasses import dataclass

from pipeline.agents.merger import Merger
from pipeline.api.context import Context
from pipeline.api.memory.desk import desk_of
from pipeline.events.decisions import Result
from pipeline.events.envelope import Envelope
from pipeline.events.errors import VerificationError
from pipeline.events.topics import Topic
from pipeline.log.sqlite import Database
from pipeline.memory.frontmatter import to_display
from pipeline.memory.ledger import next_in_chain
from pipeline.views.memory import RobotView, signed_by


@dataclass(frozen=True, slots=True)
class Revision:
    """One decision about a note, and the note after it: `text` is None while there is none."""

    decision: int
    revision: int
    action: str
    actor: str
    reason: str
    t_ns: int | None
    via: str
    drafts: list[Result]
    confidence: str
    text: str | None


@dataclass(frozen=True, slots=True)
class Rebuild:
    """`differs_at` is the first decision whose outcome today's keys would change."""

    decisions: int
    same: bool
    differs_at: int | None
    head: str


def revisions(database: Database, robot: str, path: str) -> list[Revision]:
    """Newest first. Rejections are here too, though they leave the revision as it was."""
    view = RobotView(database, robot)
    versions = {row[0]: row[1:] for row in view.versions(path)}
    drafts: dict[int, list[Result]] = {}
    for number, result in view.results(path):
        if result.effect != "held":
            drafts.setdefault(number, []).append(result)
    found, revision, confidence, text = [], 0, "", None
    for number in sorted({*versions, *drafts}):
        if number in versions:
            revision, action, confidence, content = versions[number]
            text = None if content is None else to_display(content)
        else:
            action = drafts[number][-1].action
        who = signed_by(database, number)
        decided = drafts.get(number, [])
        found.append(Revision(number, revision, action, *who, decided, confidence, text))
    return found[::-1]


def rebuild(context: Context) -> Rebuild:
    """Fold `decisions` from its start, and compare every byte with the `memory` topic."""
    desk_of(context).settled()
    log, trust, chain = context.log, context.keys.trust(), [b""]
    for offset, _, value in log.scan(Topic.MEMORY, 0):
        try:
            if found := next_in_chain(value, offset, chain[-1], log.namespace, trust):
                chain.append(found[1])
        except VerificationError:
            continue
    count = len(chain) - 1
    merger = Merger(log.namespace, context.keys.signer, trust)
    records = log.scan(Topic.DECISIONS, 0, 0, count)
    for number, merge_id in enumerate(chain[1:], 1):
        record = next(records, None)
        if record is None or Envelope.decode(merger.feed([record])[-1].value).id != merge_id:
            return Rebuild(count, False, number, chain[-1].hex())
    return Rebuild(count, True, None, chain[-1].hex())
