"""The incident page in a browser: what it shows, and that its verifier agrees with Python's."""

import base64
import hashlib
import io
import json
import random
import re
import shutil
import zipfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from playwright.sync_api import expect

from pipeline import Observation, Policy, Store, verify_bundle
from pipeline.events.envelope import Domain, Envelope, Signer
from pipeline.events.records import encode_record
from pipeline.export import incident_page
from pipeline.export.incident import write_empty_page
from pipeline.keys.pem import PublicKey, keys_in, trust_in
from pipeline.tracks.bundle import MAGIC, Part, check_bundle, partition_part
from pipeline.tracks.incident import check_incident
from pipeline.tracks.segment import decode_segment, leaves
from pipeline.tracks.source import rows_in, slices_in
from replay.bench.browser import chromium, find_chromium
from tests.golden import log, test_segments, test_state
from tests.support.alterations import WAYS, bundle_of, edited, parts_of
from tests.support.firefox import firefox
from tests.support.incidents import (
    AT,
    MARKUP,
    PERSON,
    bundle_in,
    near_miss,
    public_pem,
    text_of,
    with_bundle,
)
from tests.support.tracks import SIGNER, T0, S, key_file, legs, walk

GOLDEN = Path(__file__).parents[1] / "golden"
VERIFIER = Path(incident_page.__file__).with_name("page") / "js/verifier/incident.js"
STRANGER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
# For each file: its verdict, why it failed, and a hash of all that was decoded from it.
JUDGE = """async ([pem, files]) => {
  %s
  const { fromBase64, hex, joined, sha256, utf8 } = verifier_bytes;
  const keys = await verifier_envelope.readKeys(pem);
  const found = [];
  for (const file of files) {
    const outcome = await verifier_incident.verifyFile(fromBase64(file), keys);
    const { verdict, reason, segments = [] } = outcome;
    const decoded = segments.sort((a, b) => (a.id < b.id ? -1 : 1)).flatMap((each) => [
      ...[each.times, each.markers, ...each.columns].map(({ buffer }) => new Uint8Array(buffer)),
      ...each.changes.map(({ t, field, value }) =>
        typeof value === "number"
          ? new Uint8Array(Float64Array.of(value).buffer)
          : utf8(`${t}${field}${JSON.stringify(value)}`)),
    ]);
    found.push([verdict, hex(await sha256(joined(...decoded))), reason ?? ""]);
  }
  return JSON.stringify(found);
}"""


def judged_in_python(data, keys):
    trust_for, is_bundle = partial(trust_in, keys), data.startswith(MAGIC[:8])
    findings = (
        check_bundle(io.BytesIO(data).read, trust_for)
        if is_bundle
        else check_incident(data, trust_for)
    )
    report, digest = findings.report(), hashlib.sha256()
    if not report.passed:
        return ["failed", digest.hexdigest()]
    parts = parts_of(data if is_bundle else bundle_in(data))
    signed = (Envelope.decode(part) for kind, part in parts if kind == Part.SIGNED)
    for _, envelope in sorted({e.id: e for e in signed if e.is_in(Domain.SEGMENT)}.items()):
        segment = decode_segment(envelope)
        rows = segment.runs.anchors
        for column in (rows.t_ns, segment.runs.lost_ns, *rows.xyz.T, *rows.extras.values()):
            digest.update(column.tobytes())
        for t_ns, field, value in segment.changes:
            text = f"{t_ns}{field}{json.dumps(value, ensure_ascii=False)}".encode()
            digest.update(np.float64(value).tobytes() if type(value) is float else text)
    return ["verified" if report.verified and not report.signed else "signed", digest.hexdigest()]


def agreed(evaluate, files, pem):
    """The browser's verdicts and reasons, once Python has given the same verdicts and values."""
    given = [pem.read_text(), [base64.b64encode(data).decode() for data in files]]
    found = json.loads(evaluate(JUDGE % incident_page.joined_modules(VERIFIER), given))
    keys = keys_in(pem)
    for number, (data, each) in enumerate(zip(files, found, strict=True)):
        assert each[:2] == judged_in_python(data, keys), (number, each)
    return [(verdict, reason) for verdict, _, reason in found]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incident")
    with Store(folder / "store", key=key_file(folder)) as store:
        near_miss(store)
        ask = {"at": AT, "around_s": 18, "track": ["cart", PERSON]}
        store.incident(folder / "verified.html", **ask)
        store.export(folder / "cart.bundle", track="cart")
        store.prune(older_than_days=0)
        store.incident(folder / "signed.html", **ask)
    page = (folder / "verified.html").read_bytes()
    damaged = edited(bundle_in(page), random.Random(0))
    (folder / "evidence.html").write_bytes(with_bundle(page, damaged))
    (folder / "moved.html").write_bytes(page.replace(b"10.0,2.0]", b"10.0,0.0]"))
    (folder / "reworded.html").write_bytes(page.replace(b"<title>", b"<title>No "))
    write_empty_page(folder / "empty.html")
    return folder


@pytest.fixture(scope="module")
def alterations(tmp_path_factory):
    """Of bundles with every extra, markers, repeats, strays, frames, state, and several leaves."""
    folder, rng = tmp_path_factory.mktemp("altered"), np.random.default_rng(0)
    with Store(folder / "store", key=key_file(folder)) as store:
        for epoch in range(2):
            rows = walk(24, T0 + epoch * 9 * S, epoch)
            untidy = rows.assign(
                t_ns=rng.choice(rows.t_ns, 24),
                lost=rng.random(24) < 0.1,
                x=rng.normal(0, 0.05, 24),
                y=0.0,
                frame=rng.choice(["map", "\uff5e", "\U0001f916"], 24, p=[0.8, 0.1, 0.1]),
            )
            store.write(untidy, track="untidy")
            store.write(untidy, track="dense", policy=Policy(compress=False))
            sure = rows.assign(
                confidence=rng.choice([0.5, 0.9, np.nan], 24),
                cov_xx=0.01,
                cov_zz=0.0,
                yaw=rng.random(24),
            )
            store.write(sure, track="sûr", policy=Policy(max_error_s=0.7))
            store.write(
                Observation(
                    track="stating",
                    t_ns=t,
                    x=x,
                    y=y,
                    state={"order": f"é-{t // S}", "kg": y, "paused": x > 1},
                )
                for t, x, y in rows[::3].itertuples(index=False)
            )
            store.flush()
        store.write(walk(2100), track="long")
        bases = []
        for track in ("untidy", "dense", "sûr", "stating", ["sûr", "dense"], "long"):
            store.export(stream := io.BytesIO(), "bundle", track=track, source=True)
            bases.append(parts_of(stream.getvalue()))
    dice = random.Random(0)
    chosen = dice.choices(bases, [30, 10, 30, 20, 8, 1], k=1170)
    altered = [WAYS[i % len(WAYS)](parts, dice) for i, parts in enumerate(chosen)]
    return [bundle_of(parts) for parts in bases], altered


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("no Chromium on the PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(timezone_id="Asia/Tokyo")


@pytest.fixture
def opened(tab, folder):
    """Opens a file. A script error, a violation of the policy or any request fails the test."""
    faults, files = [], []
    tab.set_viewport_size({"width": 1200, "height": 900})
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url in files or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_file(name, verdict=None):
        files.append((folder / name).as_uri())
        tab.goto(files[-1])
        if verdict:
            has_verdict(tab, verdict)
        return tab

    yield open_file
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def has_verdict(page, verdict):
    expect(page.locator("body")).to_have_attribute("data-verdict", verdict, timeout=60_000)


def words(page, selector="main"):
    return page.locator(selector).first.inner_text().replace("\xa0", " ")


def standing(page, seconds):
    """The cells of each track's row, that many seconds into the period."""
    page.get_by_label("Time", exact=True).first.fill(str(seconds))
    return [row.split("\t") for row in words(page, ".now tbody").splitlines()]


def test_the_verifiers_agree_on_seeded_alterations(opened, alterations, folder):
    evaluate, (bases, altered) = opened("empty.html").evaluate, alterations
    assert set(agreed(evaluate, bases, public_pem(folder))) == {("verified", "")}
    assert len(set(altered) - set(bases)) > 1000
    found = agreed(evaluate, altered, public_pem(folder))
    assert min(Counter(verdict for verdict, _ in found).values()) > 50
    reasons = " ".join(reason for _, reason in found)
    for check in (
        "changed after they were signed", "signature doesn't match", "chain of checkpoints",
        "no checkpoint lists", "points outside its checkpoint", "error beyond its bound",
        "does not match its receipt", "an anchor is not the observation", "as far from its line",
        "confidence or variance", "runs are not those", "markers are not those", "out of place",
        "compress is off", "change of state is unusable",
    ):  # fmt: skip
        assert check in reasons


def test_the_verifiers_agree_on_altered_pages(opened, folder):
    page, dice = (folder / "verified.html").read_bytes(), random.Random(0)
    files = [page, b"\xef\xbb\xbf" + page.replace(b"\n", b"\r\n"), page[:-1], page + b"\xff"]
    for text in (page, *(text_of(page, name) for name in ("bundle", "details", "seal"))):
        files += [page.replace(text, edited(text, dice)) for _ in range(5)]
    found = agreed(opened("empty.html").evaluate, files, public_pem(folder))
    assert [verdict for verdict, _ in found] == ["verified"] * 2 + ["failed"] * 22


def test_the_verifiers_agree_on_the_golden_files(opened, tmp_path):
    evaluate, bundles = opened("empty.html").evaluate, []
    golden_log = [(at, 0, encode_record(record)) for at, record in enumerate(log.records())]
    for signed, raw in (
        (test_segments.GOLDEN, golden_log),
        ([*test_state.SEGMENTS, test_state.CHECKPOINT], test_state.SOURCE),
    ):
        parts, waiting = [partition_part("golden", 0)], []
        for data in signed:
            parts.append((Part.SIGNED, data))
            if (envelope := Envelope.decode(data)).is_in(Domain.SEGMENT):
                waiting.append(decode_segment(envelope))
                continue
            for segment, rows in rows_in(waiting, slices_in(raw, 0, 1)):
                parts.append((Part.SOURCE, segment.id + b"".join(leaves(segment.track, rows))))
            waiting = []
        bundles.append(bundle_of(parts))
    pem = tmp_path / "golden.pem"
    pem.write_text("".join(PublicKey(each.public_key).pem() for each in (SIGNER, log.SIGNER)))
    assert agreed(evaluate, bundles, pem) == [("verified", "")] * 2

    # The first release's bundle was signed by a key that has retired since.
    for name, pattern in (("store-v1", "*.bundle"), ("incident-v1", "*.html")):
        with zipfile.ZipFile(GOLDEN / f"{name}.zip") as archive:
            archive.extractall(tmp_path / name)
        files = [path.read_bytes() for path in (tmp_path / name).glob(pattern)]
        assert agreed(evaluate, files, tmp_path / name / "public.pem")[0][0] != "failed"
    page = opened("empty.html")
    page.locator("input").set_input_files(list((tmp_path / "incident-v1").iterdir()))
    has_verdict(page, "verified")
    assert "came within 0.49 m" in words(page)


def test_the_verifiers_agree_on_a_retired_key(opened, alterations, tmp_path):
    bundle, pem = alterations[0][0], tmp_path / "retired.pem"
    parts = parts_of(bundle)
    partition = int.from_bytes(parts[0][1][-2:], "little")
    head = Envelope.decode([data for kind, data in parts if kind == Part.SIGNED][-1]).id.hex()
    for heads, verdict in (
        ({partition: head}, "verified"),
        ({partition: "0" * 64}, "failed"),
        ({}, "failed"),
    ):
        retired = json.dumps({"trackseal": {"ends": {}, "heads": heads}})
        pem.write_text(f"Retired: {retired}\n{PublicKey(SIGNER.public_key).pem()}")
        assert agreed(opened("empty.html").evaluate, [bundle], pem)[0][0] == verdict


def test_the_page_tells_what_happened_and_what_is_proved(opened, folder):
    with Store(folder / "store") as store:
        (met,) = store.encounters("cart", PERSON, within_m=1)
    page = opened("verified.html", "verified")
    closest = re.search(
        r"came within (\S+) m \(±(\S+) m\) of each other at 22:13:40.0", words(page)
    )
    assert abs(float(closest[1]) - 0.5) <= 0.03 and 0.05 < float(closest[2]) <= 0.11
    assert closest[1] == f"{met.distance_m:.2f}" and 0 <= float(closest[2]) - met.error_m < 0.01
    for text in (
        "Verified: the recording has not been changed",
        f"{PERSON} was not observed for 7 s, from 22:13:25.0 to 22:13:32.0",
        f"and cart ({MARKUP}) came within",
        "The speed of cart was then 1.00 m/s, and up to 1.00 m/s in the 5 seconds before",
        "The original measurements give a least distance of 0.",
        f"Speed, m/s: {PERSON}, cart",
        "Not proved",
        "can't vouch for its own code",
        "up to 2 s before the period, and 2 s after it",
        "uwb->map: a turn of 90.00°",
    ):
        assert text in words(page)
    assert words(page, "#key .fingerprint") == PublicKey(SIGNER.public_key).fingerprint
    assert page.locator(".map image").count() == 1
    # The cart's path ends heading along x.
    assert page.locator(".arrow").last.get_attribute("transform").endswith("rotate(0)")

    person, cart = standing(page, 6)
    assert person[1] == "not observed" and page.locator(".last-seen").count() == 1
    assert cart[1:3] == ["-12.00, 0.00 ±0.00 m", "1.00 m/s"] and "e_stop: no" in cart[3]
    person, cart = standing(page, 30)
    assert np.allclose(list(map(float, person[1].split(" ±")[0].split(","))), [0, -0.5], atol=0.06)
    assert "e_stop: yes" in cart[3]
    page.get_by_role("button", name="Play").click()
    expect(page.locator("output")).not_to_have_text("22:13:52.0 UTC")


def test_noise_gives_no_speed_to_someone_who_stands(opened, folder, tmp_path):
    tag = legs((0, 0, 1), (20, 0, 1), hz=10)
    tag[["x", "y"]] += np.random.default_rng(1).normal(0, 0.1, (len(tag), 2))
    with Store(tmp_path) as store:
        store.write(tag, track="tag")
        store.write(legs((0, -10, 0), (20, 10, 0)), track="cart")
        store.incident(folder / "noisy.html", at=T0 + 10 * S, around_s=5)
        (met,) = store.encounters("cart", "tag", within_m=3)
    said = re.search(r"speed of tag was then (\S+) m/s", words(opened("noisy.html", "verified")))
    assert said[1] == f"{met.other_speed_m_per_s:.2f}" and float(said[1]) < 0.4


def test_a_file_that_was_cut_short_fails_both_checks(opened, folder):
    whole = (folder / "verified.html").read_bytes()
    (cut := folder / "cut.html").write_bytes(whole[: whole.index(b'<script id="details"') - 999])
    assert not verify_bundle(cut, public_pem(folder)).passed
    page = opened("empty.html")
    page.locator("input[type=file]").first.set_input_files([cut, public_pem(folder)])
    has_verdict(page, "failed")


def test_names_and_captions_stay_text_and_the_page_fits_a_phone_and_paper(opened):
    page = opened("verified.html", "verified")
    for text in (
        f"Alert “stop {MARKUP}”",
        f"Caption “{MARKUP}”",
        f"({MARKUP})",
        f"order: {MARKUP}",
    ):
        assert text in words(page)
    assert page.locator(".zone-name").text_content() == f"zone {MARKUP}"
    assert page.locator("main img, main b, main script").count() == 0
    # With no room for its margins, the map must not turn inside out.
    page.set_viewport_size({"width": 40, "height": 700})
    page.evaluate("async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) }")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert 1 < len(re.findall(rb"/Type /Page\b", page.pdf())) <= 4


def test_pruned_source_gives_signed_and_a_change_gives_failed_with_no_position(opened):
    page = opened("signed.html", "signed")
    assert "the signer's word" in words(page) and "came within" in words(page)
    assert "original measurements give" not in words(page)
    for name, text in (("evidence", "its evidence fails"), ("moved", "the page was changed")):
        page = opened(f"{name}.html", "failed")
        assert text in words(page) and page.locator("svg, table").count() == 0


def test_an_incident_page_compares_a_key_that_it_is_given(opened, folder):
    page = opened("verified.html", "verified")
    with page.expect_file_chooser() as choosing:
        page.get_by_role("button", name="Choose the key").click()
    choosing.value.set_files(public_pem(folder, STRANGER))
    has_verdict(page, "failed")
    assert "not signed with this key" in words(page) and page.locator("svg").count() == 0
    page.locator("input[type=file]").set_input_files(public_pem(folder))
    has_verdict(page, "verified")
    assert "signed with the key that you gave" in words(page)


def test_the_empty_page_checks_what_is_dropped_on_it_and_trusts_no_key_inside(opened, folder):
    page = opened("empty.html")

    def drop(path):
        page.evaluate(
            """([name, bytes]) => {
              const dataTransfer = new DataTransfer();
              const data = Uint8Array.from(atob(bytes), (c) => c.charCodeAt(0));
              dataTransfer.items.add(new File([data], name));
              document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            [path.name, base64.b64encode(path.read_bytes()).decode()],
        )

    drop(folder / "verified.html")
    expect(page.locator(".drop")).to_contain_text("verified.html")
    assert "Nothing has been checked yet. Now add the public key." in words(page)
    assert page.locator("body[data-verdict], svg").count() == 0
    for path, verdict, text in (
        (public_pem(folder), "verified", "came within"),
        (folder / "reworded.html", "failed", "its code or wording was edited"),
        (folder / "cart.bundle", "signed", "This shows only cart"),
    ):
        drop(path)
        has_verdict(page, verdict)
        assert text in words(page)

    with (folder / "huge.bundle").open("wb") as file:
        file.truncate(2**27 + 1)
    for name, text in (("huge.bundle", "over 128 MiB"), ("test-key.pem", "a private key")):
        page.locator("input[type=file]").set_input_files(folder / name)
        expect(page.get_by_role("alert")).to_contain_text(text)
        assert page.locator("body[data-verdict], svg").count() == 0


def test_the_closest_approach_is_that_of_the_dense_rows_within_its_bound(opened, folder, tmp_path):
    tracks = {
        f"r{seed}": walk(300, seed=seed).assign(
            y=lambda rows, seed=seed: rows.y + seed, x=lambda rows, seed=seed: rows.x - 2 * seed
        )
        for seed in range(4)
    }
    with Store(tmp_path, key=key_file(tmp_path)) as store:
        for half in (slice(0, 150), slice(150, None)):
            for name, rows in tracks.items():
                store.write(rows[half], track=name)
                store.write(rows[half].assign(x=0.0, y=0.0), track=name, frame="odom")
            store.flush()
        store.incident(folder / "four.html", at=T0 + 15 * S, around_s=15)
    page = opened("four.html", "verified")
    assert page.locator(".map").count() == 1
    listed = re.findall(r"(r\d) and (r\d)\t(\S+) m ±(\S+) m", words(page))
    least = {}
    for one, other, metres, bound in listed:
        apart = (tracks[one] - tracks[other])[["x", "y"]].to_numpy()
        between = np.linspace(apart[:-1], apart[1:], 50)
        least[one, other] = np.linalg.norm(between, axis=2).min()
        assert abs(least[one, other] - float(metres)) <= float(bound) + 0.005 <= 0.21
    assert len(least) == 6
    assert f"give a least distance of {least[listed[0][:2]]:.2f} m" in words(page)


def test_in_a_crowd_any_pair_can_be_shown_but_none_within_a_link(opened, folder, tmp_path):
    with Store(tmp_path, key=key_file(tmp_path)) as store:
        for y in range(7):
            store.write(legs((0, 0, y * y), (40, 9, y * y), hz=1), track=f"r{y}")
        with pytest.warns(UserWarning, match="both present"):
            store.link(["r0", "r1"], "ada")
        store.write([Observation(track="blind", t_ns=T0 - 60 * S, x=0, y=0, state={"lost": True})])
        store.write([Observation(track="blind", t_ns=AT + S, state={"e_stop": True})])
        store.incident(folder / "crowd.html", at=AT, track=["r?", "blind"])
    page = opened("crowd.html", "verified")
    assert "r1 and r2 came within 3.00 m" in words(page) and "Not listed: 10 pairs" in words(page)
    for text in ("Not observed in this period: blind", "lost: yes", "blind\te_stop: yes\tSigned"):
        assert text in words(page)
    page.get_by_label("Pairs with").select_option("r6")
    page.get_by_role("row").filter(has_text="r0 and r6").get_by_role("button").click()
    assert "r0 and r6 came within 36.00 m" in words(page)


def test_a_stay_on_another_floor_is_a_gap_and_projections_meet(opened, folder, tmp_path):
    with Store(tmp_path, key=key_file(tmp_path)) as store:
        rows = legs((0, 0, 0), (40, 4, 0))
        upstairs = rows.t_ns.between(AT - S, AT + S)
        store.write(rows.assign(frame=np.where(upstairs, "floor-2", "floor-1")), track="lift")
        # The border of two UTM zones on the equator, with one metre between the two.
        store.write(legs((0, 833978.557, 0), (40, 833978.557, 9)), track="west", frame="EPSG:32631")
        store.write(legs((0, 166022.443, 9), (40, 166022.443, 0)), track="east", frame="EPSG:32632")
        store.incident(folder / "floors.html", at=AT, around_s=10, track="lift")
        store.incident(folder / "utm.html", at=AT, around_s=10, track=["west", "east"])
    page = opened("floors.html", "verified")
    assert standing(page, 10)[0][1] == "not observed" != standing(page, 5)[0][1]
    assert "What happened in floor-2" in words(page)
    assert "came within 1.00 m" in words(opened("utm.html", "verified"))


def test_firefox_gives_the_same_verdicts(folder, alterations, tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("no Firefox on the PATH")
    with firefox(program, tmp_path) as browser:
        browser.open((folder / "verified.html").as_uri())
        browser.find("[data-verdict=verified] .closest", "came within 0.")
        browser.open((folder / "evidence.html").as_uri())
        browser.find("[data-verdict=failed]", "its evidence fails")

        def evaluate(function, given):
            return browser.value(f"({function})({json.dumps(given)})")

        found = agreed(evaluate, alterations[0] + alterations[1][:52], public_pem(folder))
        assert {verdict for verdict, _ in found} == {"verified", "signed", "failed"}
        assert browser.errors == []
