"""Each signed domain and kind of record gains versions alone, and its history stays readable."""

import msgpack
import numpy as np
import pytest

from pipeline.agents.merger import SNAPSHOT_DECODERS
from pipeline.events import annotations, records, rejects
from pipeline.events.annotations import Caption, Image, Label, Member, Removal, Zone
from pipeline.events.decisions import DECISION_DECODERS, MEMORY_DECODERS, Decision, Merge, Verdict
from pipeline.events.drafts import INBOX_DECODERS, Draft, Message, Routed
from pipeline.events.envelope import VERSIONS, Domain, Envelope
from pipeline.events.errors import FormatError, LaterVersionError
from pipeline.events.policy import Policy
from pipeline.events.records import Barrier, Slices
from pipeline.events.rejects import Reject
from pipeline.events.rows import Rows
from pipeline.tracks import bundle, checkpoints, incident, segment
from pipeline.tracks.checkpoints import Checkpoint, Erasure
from pipeline.tracks.runs import simplified_runs
from tests.support.tracks import SIGNER

ROWS = Rows.in_frame(np.arange(3), np.eye(3))
VERDICTS = [Verdict(cell="c", solved=True, source="operator", draft="")]
MESSAGES = {
    "draft": Draft(robot="r", cell="c", name="n"),
    "routed": Routed(namespace="n", offset=0, before=(0, 0, 0)),
    "decision": Decision(namespace="n", robot="r", actor="a", t_ns=0, verdicts=VERDICTS),
    "merge": Merge(namespace="n", offset=0, previous=b"", verdicts=VERDICTS),
}
OBSERVATIONS = records.encode_record, records.decode_record
ANNOTATIONS = annotations.encode_annotation, annotations.decode_annotation
# For each kind: an example, its encoder and its decoder.
KINDS = {
    "slices": (Slices(["a"], [3], [Policy()], ROWS), *OBSERVATIONS),
    "barrier": (Barrier(5), *OBSERVATIONS),
    "rejects": (
        [Reject(reason="time", message="m")],
        lambda some: next(rejects.encode_rejects(some)),
        rejects.decode_rejects,
    ),
    "zone": (Zone(name="z", frame="map", polygons=()), *ANNOTATIONS),
    "label": (Label(track="a", label="b"), *ANNOTATIONS),
    "caption": (Caption(track="a", from_ns=0, to_ns=1, text="t"), *ANNOTATIONS),
    "image": (Image(track="a", from_ns=0, to_ns=1, text="t", jpeg=b"j"), *ANNOTATIONS),
    "member": (Member(track="a", link="b"), *ANNOTATIONS),
    "removal": (Removal(offsets=(1,)), *ANNOTATIONS),
} | {kind: (example, Message.encode, example.decode) for kind, example in MESSAGES.items()}
TABLES = records.DECODERS | rejects.DECODERS | annotations.DECODERS
DOMAINS = {
    Domain.SEGMENT: segment.SEGMENT_DECODERS,
    Domain.CHECKPOINT: checkpoints.CHECKPOINT_DECODERS,
    Domain.ERASURE: checkpoints.ERASURE_DECODERS,
    Domain.REPAIR: checkpoints.REPAIR_DECODERS,
    Domain.MANIFEST: bundle.MANIFEST_DECODERS,
    Domain.INCIDENT: incident.SEAL_DECODERS,
    Domain.INBOX: INBOX_DECODERS,
    Domain.DECISION: DECISION_DECODERS,
    Domain.MEMORY: MEMORY_DECODERS,
    Domain.SNAPSHOT: SNAPSHOT_DECODERS,
}


def signed_examples():
    receipt = segment.SourceRange("n", "observations", 0, 0, 0, 3, bytes(32))
    sealed = segment.Segment(receipt, "a", b"", Policy(), simplified_runs(ROWS, Policy()))
    checkpoint = Checkpoint("n", 0, 1, 0, 1, None, bytes(32), ())
    payloads = {
        Domain.SEGMENT: segment.encode_segment(sealed),
        Domain.CHECKPOINT: checkpoints.encode_checkpoint(checkpoint),
        Domain.ERASURE: checkpoints.encode_erasure(Erasure("n", 0, None, "forget", ())),
        Domain.REPAIR: checkpoints.encode_repair(checkpoints.Repair("n", 0, None, ())),
        Domain.MANIFEST: bytes(32),
        Domain.INCIDENT: bytes(96),
        Domain.INBOX: MESSAGES["routed"].encode(),
        Domain.DECISION: MESSAGES["decision"].encode(),
        Domain.MEMORY: MESSAGES["merge"].encode(),
        Domain.SNAPSHOT: b"\x90",
    }
    return {domain: SIGNER.sign(domain, payload) for domain, payload in payloads.items()}


def unsigned_examples():
    return {kind: encode(example) for kind, (example, encode, _) in KINDS.items()}


def changed(before, after):
    return [key for key in before if before[key] != after[key]]


def test_every_domain_is_signed_with_the_version_of_its_newest_decoder():
    # Segments are signed with the lowest version that fits.
    assert {domain: max(DOMAINS[domain]) for domain in Domain} == VERSIONS | {Domain.SEGMENT: 2}


@pytest.mark.parametrize("domain", [domain for domain in Domain if domain is not Domain.SEGMENT])
def test_a_new_version_of_a_domain_keeps_its_history_and_changes_no_other(domain, monkeypatch):
    before, unsigned, decoders = signed_examples(), unsigned_examples(), DOMAINS[domain]
    old = repr(before[domain].read(domain, decoders))
    newest = VERSIONS[domain]
    monkeypatch.setitem(VERSIONS, domain, newest + 1)
    after = signed_examples()
    with pytest.raises(LaterVersionError) as refused:
        after[domain].read(domain, decoders)
    assert str(refused.value) == (
        f"The {domain.name.lower()} has format version {newest + 1}, and this release "
        f"reads {newest}. Upgrade Trackseal."
    )
    monkeypatch.setitem(decoders, newest + 1, lambda _: "new")
    assert after[domain].read(domain, decoders) == "new"
    assert repr(before[domain].read(domain, decoders)) == old
    assert (changed(before, after), unsigned_examples()) == ([domain], unsigned)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "slices"])
def test_a_new_version_of_a_kind_keeps_its_history_and_changes_no_other(kind, monkeypatch):
    example, _, decode = KINDS[kind]
    before = unsigned_examples()
    old = repr(decode(before[kind]))
    if kind in MESSAGES:
        decoders = example.decoders() | {max(example.decoders()) + 1: lambda *_: "new"}
        monkeypatch.setattr(type(example), "decoders", classmethod(lambda _: decoders))
    else:
        monkeypatch.setitem(TABLES[kind], 2, lambda *_: "new")
    after = unsigned_examples()
    assert (repr(decode(before[kind])), decode(after[kind])) == (old, "new")
    assert changed(before, after) == [kind]
    monkeypatch.undo()
    with pytest.raises(LaterVersionError):
        decode(after[kind])


@pytest.mark.parametrize(
    ("version", "kind", "error"),
    [
        (2, "draft", LaterVersionError),
        (0, "draft", FormatError),
        (2, "other", FormatError),
        (2, [], FormatError),
    ],
)
def test_the_wording_that_refusals_sign_is_fixed(version, kind, error):
    with pytest.raises(FormatError) as refused:
        Draft.decode(msgpack.packb({"v": version, "kind": kind}))
    assert (type(refused.value), refused.value.code) == (error, "invalid_format")
    assert str(refused.value) == (
        f"The record has format version {version}, and this release reads 1. Upgrade Trackseal."
    )


def test_another_kind_or_a_cut_header_is_not_a_later_version():
    with pytest.raises(FormatError, match="kind is not slices or barrier or tick"):
        records.decode_record(MESSAGES["draft"].encode())
    with pytest.raises(FormatError, match="holds no segment"):
        segment.decode_segment(Envelope(b"TSEG", bytes(8), bytes(64)))
