"""What an incident file holds, and what `verify` says of one that was changed."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline import InputError, NotFoundError, Observation, Store, VerificationError, verify_bundle
from pipeline.events.envelope import Domain, Signer
from pipeline.export import incident
from pipeline.keys.tokens import Role
from pipeline.tracks.bundle import Part
from pipeline.tracks.checkpoints import Erasure, encode_erasure
from pipeline.tracks.incident import FILE_BYTES, sealed
from pipeline.tracks.runs import simplified_runs
from tests.support.alterations import bundle_of, edited, parts_of
from tests.support.cli import run
from tests.support.incidents import (
    AT,
    PERSON,
    SECRET,
    bundle_in,
    details_in,
    near_miss,
    public_pem,
    text_of,
    with_bundle,
)
from tests.support.tracks import SIGNER, T0, S, key_file, legs, walk
from tests.support.web import Site

STRANGER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
WHEN = AT // S


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    key_file(folder).rename(folder / "key.pem")
    with Site(folder) as running:
        near_miss(running.store)
        yield running


def written(store, at=AT, **options):
    done = store.incident(stream := io.BytesIO(), at=at, **options)
    return done, stream.getvalue()


@pytest.fixture(scope="module")
def page(site):
    return written(site.store, around_s=15, track=["cart", PERSON])[1]


def report_on(data, folder, **options):
    (folder / "given.html").write_bytes(data)
    return verify_bundle(folder / "given.html", public_pem(folder), **options)


def test_the_command_writes_a_file_that_verifies_with_the_stores_keys_or_given_ones(site, tmp_path):
    path, store = tmp_path / "a.html", ("--store", site.folder)
    result = run(
        "incident", "--at", WHEN, "--around", "0.25m", "--track", "cart", "-o", path, *store
    )
    assert "5.0 s before the period, and 5.0 s after it" in result.out
    (key,) = run("key", "list", "--json", *store).lines
    assert key["fingerprint"] in result.out and key["fingerprint"].startswith(key["key_id"])
    assert run("verify", path, "--require", "verified", *store).code == 0
    elsewhere = "--store", tmp_path / "none"
    assert run("verify", path, "--trust", public_pem(tmp_path), *elsewhere).code == 0
    assert "No key is trusted" in run("verify", path, *elsewhere).err
    refused = run("verify", path, "--trust", public_pem(tmp_path, STRANGER), *elsewhere)
    assert refused.code == 1 and "is not trusted" in refused.out and "changed" not in refused.out


def test_it_holds_nothing_of_another_track(site, page):
    assert SECRET.encode() not in page + bundle_in(page)
    details = details_in(page)
    assert [each["track"] for each in details["alerts"] + details["captions"]] == ["cart", "cart"]
    assert written(site.store)[0].tracks == (PERSON, "cart", SECRET)
    # A pattern or the default takes only those that were observed, and a name takes its track.
    for track in (None, "*"):
        done, early = written(site.store, T0 + 8 * S, around_s=1, track=track)
        assert done.tracks == ("cart",) and b"ada" not in text_of(early, "details")
    done, _ = written(site.store, T0 + 8 * S, around_s=1, track=["cart", PERSON])
    assert done.warnings == (f"{PERSON!r} was not observed in the period.",)
    assert done.tracks == (PERSON, "cart")
    done, _ = written(site.store, T0 + 8 * S, around_s=1, track=["cart", "ours*"])
    assert done.tracks == ("cart",) and "'ours*' was not observed" in done.warnings[0]
    with pytest.raises(NotFoundError):
        written(site.store, track=[])


def test_a_narrow_token_gets_only_its_tracks(site, tmp_path):
    client = site.client(Role.READ, tracks=["cart"])
    reply = client.get("/v1/incident", params={"at": WHEN, "around_s": 15})
    assert reply.headers["trackseal-reach"] == "before_s=5.000, after_s=5.000"
    assert "attachment" in reply.headers["content-disposition"]
    assert [each.track for each in report_on(reply.content, tmp_path).verdicts] == ["cart"]
    for hidden in (SECRET, "ada", "uwb"):
        assert hidden.encode() not in text_of(reply.content, "details") + bundle_in(reply.content)
    assert client.get("/v1/incident", params={"at": WHEN, "track": SECRET}).status_code == 404


def test_no_changed_byte_passes(page, tmp_path):
    rng, seal = random.Random(0), page.index(text_of(page, "seal"))
    ends = [seal - 1, seal + len(text_of(page, "seal")) - 2, len(page) - 1]
    changed = [page[:at] + bytes([page[at] ^ 1]) + page[at + 1 :] for at in [0, *ends]]
    for data in [*changed, *(edited(page, rng) for _ in range(40)), page + b"<p>", page[:seal]]:
        assert not report_on(data, tmp_path).passed


def test_a_failure_says_whether_the_evidence_or_only_the_page_was_changed(site, page, tmp_path):
    def problems(data):
        report = report_on(data, tmp_path)
        assert not report.passed
        return " ".join(report.problems)

    code = problems(page.replace(b"came within", b"stayed beyond"))
    assert code.startswith("Only the page was changed") and "code or wording" in code
    transform = problems(page.replace(b"10.0,2.0]", b"10.0,0.0]"))
    assert transform.startswith("Only the page was changed") and "transforms" in transform
    other = bundle_in(written(site.store, track="cart")[1])
    assert problems(with_bundle(page, other)).startswith("The evidence was changed")
    damaged = problems(with_bundle(page, edited(bundle_in(page), random.Random(0))))
    assert "The evidence was changed" in damaged and "intact" not in damaged
    assert "seal fails" in problems(page.replace(text_of(page, "seal"), b""))
    assert "is not trusted" in problems(sealed(page.replace(b"came", b"went"), STRANGER))


def test_a_file_as_mail_or_windows_saves_it_still_passes(page, tmp_path):
    assert report_on(b"\xef\xbb\xbf" + page.replace(b"\n", b"\r\n"), tmp_path).passed


def test_a_bundle_with_an_erasure_in_it_fails(page, tmp_path):
    parts = parts_of(bundle_in(page))
    partition = int.from_bytes(parts[0][1][-2:], "little")
    erasure = encode_erasure(Erasure("trackseal", partition, None, "forget", ()))
    parts.insert(1, (Part.SIGNED, SIGNER.sign(Domain.ERASURE, erasure).encode()))
    assert "belongs in no bundle" in report_on(bundle_of(parts), tmp_path).problems[0]


def test_its_size_does_not_grow_with_age_and_it_stays_tied_to_the_store(tmp_path):
    with Store(tmp_path / "store") as store:
        store.write(legs((0, 0, 0), (40, 9, 0)), track="cart")
        first, fresh = written(store)
        for hour in range(1, 20):
            store.write(walk(5, T0 + hour * 3600 * S), track="cart")
            store.flush()
        later, aged = written(store)
        assert bundle_in(aged) == bundle_in(fresh) and later.bytes == first.bytes
        assert store.verify(expect_heads=first.heads).passed
        # An exported bundle still runs to the head.
        store.export(bundle := tmp_path / "a.bundle", start=AT, end=AT)
        assert store.verify(bundle).heads == store.verify().heads != first.heads


def test_an_exported_bundle_says_how_far_it_reaches(site, tmp_path):
    ask = "export", "--track", "cart", "--from", WHEN, "--to", WHEN + 1, "--store", site.folder
    (done,) = run(*ask, "-o", tmp_path / "a.bundle", "--json").lines
    assert (done["reach"]["before_s"], done["reach"]["after_s"]) == (20, 19)
    said = "20.0 s before the period, and 19.0 s after it"
    assert said in run(*ask, "-o", tmp_path / "a.bundle").out
    assert said in run(*ask, "--format", "bundle").err


def test_a_file_from_before_or_after_a_rotation_verifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store() as store:
        for hour in range(3):
            store.write(walk(300, T0 + hour * 3600 * S), track="cart")
            store.flush()
        store.incident("before.html", at=AT)
        assert run("key", "rotate").code == run("key", "show", "-o", "keys.pem").code == 0
        store.write(walk(5, T0 + 9 * 3600 * S), track="cart")
        store.flush()
        done = store.incident("after.html", at=AT)
        assert len(done.fingerprints) == 2 and done.heads != store.verify().heads
    assert verify_bundle("after.html", "keys.pem").passed
    result = run("verify", "before.html")
    assert result.code == 0 and "is retired" in result.err
    # Without the store's history, nothing ties it to where the key retired.
    assert "key of its day" in run("verify", "before.html", "--trust", "keys.pem").out


def test_source_is_included_where_it_is_kept(tmp_path):
    with Store(tmp_path / "store") as store:
        store.write(legs((0, 0, 0), (20, 9, 0)), track="cart")
        store.flush()
        assert store.prune(older_than_days=0).segments == 1
        store.write(legs((21, 9, 0), (40, 9, 9)), track="cart")
        done = store.incident(path := tmp_path / "a.html", at=AT)
        report = store.verify(path)
        assert (done.verdict, report.passed, report.signed, report.verified) == ("signed", 1, 1, 1)
        assert "pruned" in done.warnings[0] and not store.verify(path, require="verified").passed


def test_a_false_segment_stops_the_file_from_being_written(tmp_path, monkeypatch):
    def understated(rows, policy):
        runs = simplified_runs(rows, policy)
        return replace(runs, error_m=runs.error_m / 2)

    with Store(tmp_path / "store") as store:
        monkeypatch.setattr("pipeline.tracks.segment.simplified_runs", understated)
        store.write(walk(300), track="cart")
        with pytest.raises(VerificationError, match="would fail its own check"):
            store.incident(tmp_path / "a.html", at=AT)
    assert not (tmp_path / "a.html").exists()


def test_state_from_long_ago_brings_no_old_segment(tmp_path):
    with Store(tmp_path) as store:
        store.write([Observation(track="cart", t_ns=T0 - 10**6 * S, x=0, y=0, state={"a": 1})])
        store.flush()
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (40, 9, 0)), track="cart")
        assert written(store)[0].reach.first_ns == T0


def test_two_at_once_seal_live_rows_and_hold_the_same_evidence(tmp_path):
    with Store(tmp_path) as store, ThreadPoolExecutor() as pool:
        store.write(legs((0, 0, 0), (40, 9, 0)), track="cart")
        (one, first), (other, second) = pool.map(written, [store, store])
    assert one == other and bundle_in(first) == bundle_in(second)


def test_bad_requests_say_what_to_do_and_write_nothing(site, tmp_path, monkeypatch):
    def refusal(kind=InputError, name="a.html", at=AT, **options):
        with pytest.raises(kind) as caught:
            site.store.incident(tmp_path / name, at=at, **options)
        return str(caught.value)

    for around_s in (0, -1, float("nan"), 1e9, None, "soon"):
        assert "at most 12 h" in refusal(around_s=around_s)
    assert "End the name in .html" in refusal(name="a.pdf")
    assert "No track was observed" in refusal(NotFoundError, at=T0 - 999 * S)
    for limit in ("MAX_TRACKS", "MAX_ANCHORS", "BUNDLE_BYTES", "FILE_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(incident, limit, 2)
            assert "Name fewer tracks" in refusal()
    assert not list(tmp_path.iterdir())
    assert "--at" in run("incident", "--store", site.folder).err

    path, trust = tmp_path / "empty.html", ("--trust", public_pem(tmp_path))
    assert run("incident", "--empty", "-o", path, "--store", tmp_path / "none").code == 0
    assert "not a bundle or an incident file" in run("verify", path, *trust).err
    with path.open("ab") as file:
        file.truncate(FILE_BYTES + 1)
    assert "at most 128 MiB" in run("verify", path, *trust).err
