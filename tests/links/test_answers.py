"""What each question gives for a link's name."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import InputError, NotFoundError, Store, VerificationError
from pipeline.events.topics import Topic, partition_of
from tests.support.tracks import T0, S, flip_bit, legs

MEMBERS = ["ruview/9", "ruview/10", "ruview/2"]


def seconds(t_ns):
    return None if t_ns is None else round((t_ns - T0) / S, 3)


def test_where_names_the_member_and_draws_no_line_across_a_join(linked):
    found = [linked.where("alice", T0 + int(s * S)) for s in (-1, 5, 10.5, 11, 22, 99)]
    assert [(a.track, a.status, a.x, seconds(a.t_ns)) for a in found] == [
        ("alice", "unknown", None, -1),
        ("ruview/9", "interpolated", 5, 5),
        ("ruview/9", "last_seen", 10, 10),
        ("ruview/10", "observed", 11, 11),
        ("ruview/10", "last_seen", 20, 20),
        ("ruview/2", "last_seen", 28, 30),
    ]
    assert {answer.link for answer in found} == {"alice"}
    for answer in found[1:]:
        own = linked.where(answer.track, answer.at_ns)
        assert (own.link, own.receipts) == (None, answer.receipts)
    assert linked.positions("alice", [T0 + 25 * S, T0 + S]).track.tolist() == MEMBERS[::-2]
    with pytest.raises(NotFoundError, match="has no frame 'attic'"):
        linked.where("alice", T0, frame="attic")


def test_the_fleet_has_one_answer_for_a_link_unless_its_members_are_asked_for(linked):
    def who(answers):
        return [(answer.link, answer.track) for answer in answers]

    whole = [("alice", "ruview/10"), (None, "cart")]
    assert (
        who(linked.snapshot(T0 + 15 * S)) == who(linked.snapshot(T0 + 15 * S, track="*")) == whole
    )
    assert who(linked.last_seen(["al*"])) == [("alice", "ruview/2")]
    assert who(linked.last_seen("ruview/*")) == [(None, name) for name in sorted(MEMBERS)]
    assert {t.track: t.link for t in linked.tracks()} == dict.fromkeys(MEMBERS, "alice") | {
        "cart": None
    }


def test_paths_visits_and_the_last_visit_are_those_of_the_members(linked):
    assert [(s.track, seconds(s.from_ns)) for s in linked.path("alice")] == [
        *zip(MEMBERS, (0, 11, 23), strict=True)
    ]
    visits = linked.visits("door", track="alice")
    assert [(v.track, seconds(v.enter_ns), seconds(v.exit_ns)) for v in visits] == [
        ("ruview/9", 8, 10),
        ("ruview/10", 11, 13),
    ]
    left = [linked.last_seen("alice", zone="door", before=T0 + s * S) for s in (99, 10, 1)]
    assert [(a.track, seconds(a.t_ns)) for a in left] == [
        ("ruview/10", 13),
        ("ruview/9", 10),
        ("alice", 1),
    ]


def test_each_join_is_a_gap_and_no_member_is_missing_while_another_is_seen(linked):
    def listed(gaps):
        return [(g.link, g.track, seconds(g.from_ns), seconds(g.to_ns)) for g in gaps]

    joins = [("alice", "ruview/9", 10, 11), ("alice", "ruview/10", 20, 23)]
    assert listed(linked.gaps("alice")) == listed(linked.gaps("alice", frame="map")) == joins
    period = {"start": T0, "end": T0 + 30 * S}
    assert listed(linked.gaps(**period)) == listed(linked.unobserved("door", **period)) == joins
    assert listed(linked.gaps("alice", start=T0 + 25 * S)) == [("alice", "ruview/2", 30, None)]
    assert listed(linked.gaps("ruview/9", **period)) == [(None, "ruview/9", 10, None)]
    phases = linked.phases("alice", start=T0 + 5 * S, end=T0 + 22 * S)
    assert [(p.track, p.kind, seconds(p.from_ns), seconds(p.to_ns)) for p in phases] == [
        ("ruview/9", "moving", 5, 10),
        ("ruview/9", "unobserved", 10, 11),
        ("ruview/10", "moving", 11, 20),
        ("ruview/10", "unobserved", 20, 22),
    ]
    assert phases[1].text == "ruview/9 was out of sight, last seen at door"


def test_search_exports_and_trials_of_rules_take_the_name(linked):
    assert {hit.track for hit in linked.search("door", track="alice")} == {*MEMBERS[:2]}
    assert sorted(set(linked.anchors("alice").track)) == sorted(MEMBERS)
    linked.export(tum := io.BytesIO(), "tum", track="alice")
    lines = tum.getvalue().decode().splitlines()
    assert lines[0] == "# track alice, frame map"
    assert [line if line[0] == "#" else float(line.split()[1]) for line in lines[2:]] == [
        *(0, 10, "# gap", 11, 20, "# gap", 21, 28)
    ]
    assert [a.track for a in linked.test_rule(enters="door", track="alice")] == MEMBERS[:2]


def test_a_tum_file_follows_a_member_that_comes_back(store):
    store.write(legs((60, 30, 0), (65, 35, 0)), track="ruview/9")
    store.export(tum := io.BytesIO(), "tum", track="alice", source=True)
    stretches = [
        part.split()[::8] for part in tum.getvalue().decode().split("qw")[1].split("# gap")
    ]
    stamps = [float(stamp) for stretch in stretches for stamp in stretch]
    assert len(stretches) == 4 and stamps == sorted(set(stamps))
    with pytest.raises(InputError, match="holds one track"):
        store.export(io.BytesIO(), "tum", track="ruview/*")


def test_a_report_has_one_row_and_encounters_name_the_members(linked):
    (row,) = linked.report("alice")
    assert (row.track, round(row.distance_m, 6), row.unobserved_s) == ("alice", 26, 4)
    assert {each.track for each in linked.encounters("alice", "cart", within_m=9.5)} == {*MEMBERS}


def test_rules_alerts_labels_and_captions_take_the_name(store):
    store.rules.add("in", enters="door", track="alice")
    for track in ("cart", "ruview/2"):
        store.write(legs((40, 6, 0), (44, 10, 0)), track=track)
    store.flush()
    for name in (None, "alice", "ali*"):
        assert [alert.track for alert in store.alerts(track=name)] == ["ruview/2"]
    store.write(legs((50, 0, 0), (50, 0, 0)).assign(confidence=5), track="ruview/2")
    assert [reject.track for reject in store.rejects(track="alice")] == ["ruview/2"]
    store.label("alice", "auditor")
    assert store.where("auditor", T0 + 15 * S).track == "ruview/10"
    for text, start, end in [("early", -9, -8), ("mostly", 9, 15), ("between", 21, 22)]:
        store.annotate("alice", text, start=T0 + start * S, end=T0 + end * S)
    owners = [store.search(text)[0].track for text in ("early", "mostly", "between")]
    assert owners == ["ruview/9", "ruview/10", "ruview/10"]


def test_a_join_from_one_frame_to_another_is_a_gap(store):
    store.write(legs((40, 0, 0), (45, 5, 0)), track="upstairs/1", frame="attic")
    store.link("upstairs/1", "alice")
    last = store.gaps("alice")[-1]
    assert (last.track, seconds(last.from_ns), seconds(last.to_ns)) == ("ruview/2", 30, 40)
    assert store.last_seen("alice").frame == "attic"
    assert store.last_seen("alice", frame="map").track == "ruview/2"


def test_a_damaged_member_gives_an_error_and_not_an_earlier_members_place(store, tmp_path):
    log = store._wiring.log
    partition = partition_of("ruview/2", log.partitions)
    (offset,) = [r.offset for r in log.scan(Topic.SEGMENTS, partition) if b"ruview/2" in r.value]
    store.pack()
    store.prune(older_than_days=0)
    flip_bit(tmp_path, Topic.SEGMENTS, offset, partition)
    for path in (tmp_path / "views").iterdir():
        path.unlink()
    with Store(tmp_path) as reopened:
        with pytest.raises(VerificationError):
            reopened.last_seen("alice")
        assert next(a for a in reopened.snapshot() if a.link == "alice").damage


@pytest.mark.filterwarnings("ignore:.*both present")
@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_a_link_answers_as_its_freshest_member_and_keeps_the_promise(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    parts = [
        legs((start, *rng.integers(0, 9, 2)), (start + rng.integers(1, 9), 0, 0), hz=1).assign(
            track=f"id/{rng.integers(4)}"
        )
        for start in rng.integers(0, 80, 7)
    ]
    rows = pd.concat(parts).drop_duplicates(["track", "t_ns"])
    with Store(tmp_path_factory.mktemp("random")) as store:
        store.write(rows[: len(rows) // 2])
        store.flush()
        store.write(rows[len(rows) // 2 :])
        members = store.link("id/*", "one").members
        times = T0 + np.arange(-2, 190) * S // 2
        each = pd.concat(store.positions(member, times) for member in members)
        freshest = each[each.status != "unknown"].groupby("at_ns").t_ns.max()
        found = store.positions("one", times)
        assert found[found.status != "unknown"].t_ns.tolist() == freshest.tolist()
        at = store.positions("one", rows.t_ns)
        off = np.hypot(at.x.to_numpy() - rows.x.to_numpy(), at.y.to_numpy() - rows.y.to_numpy())
        assert (off <= at.error_m + 1e-9).all()
        gaps = [(gap.from_ns, gap.to_ns) for gap in store.gaps("one")]
        unseen = [any(a < t < b for a, b in gaps) or t > rows.t_ns.max() for t in times]
        assert (found.status == "last_seen").tolist() == unseen
