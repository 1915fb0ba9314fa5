"""Answers against the dense data, on tracks with gaps, stops, repeats, disorder and two frames."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from pipeline import InputError, NotFoundError, Observation, Policy, Store
from tests.support.tracks import T0, S, cases, dense_steps, dense_where, off, stored, walk


@given(cases())
def test_every_observation_is_within_the_error_of_the_answer_at_its_time(case):
    with stored(case) as store:
        for exact in (False, True):
            for frame, seen in case.seen.groupby("frame"):
                found = store.positions("r", seen.t_ns, frame=frame, exact=exact)
                apart = found[["x", "y", "z"]].to_numpy() - seen[["x", "y", "z"]].to_numpy()
                assert (np.sqrt((apart**2).sum(axis=1)) <= found.error_m).all()
                assert (found.frame == frame).all()
                assert found.status.isin(["observed"] + ["interpolated"] * (not exact)).all()
                assert (found.provisional | found.receipts.map(bool)).all()
                between = (found.status == "interpolated").to_numpy()
                assert (found.confidence.to_numpy() <= seen.confidence.to_numpy())[between].all()
        store.flush()
        report = store.verify(require="verified")
        assert report.passed, report


@given(cases())
@settings(max_examples=30)
def test_the_source_comes_back_exactly_and_the_anchors_are_part_of_it(case):
    columns = ["frame", "t_ns", "x", "y", "z", "confidence"]

    def rows(table):
        return sorted(table[columns].itertuples(index=False, name=None))

    with stored(case) as store:
        assert rows(store.observations()) == rows(case.seen)
        store.flush()
        assert rows(store.observations()) == rows(case.seen)
        anchors = store.anchors()
        assert set(rows(anchors)) <= set(rows(case.seen))
        assert case.policy.compress or len(anchors) == len(case.seen)
        for frame, seen in case.seen.groupby("frame"):
            kept = anchors[anchors.frame == frame].t_ns.to_numpy()
            nearest = np.abs(seen.t_ns.to_numpy()[:, None] - kept).min(axis=1)
            assert nearest.max() <= case.policy.max_error_ns
        (summary,) = store.tracks()
        assert (summary.observations, summary.anchors) == (len(case.seen), len(anchors))
        assert (summary.first_ns, summary.last_ns) == (case.seen.t_ns.min(), case.seen.t_ns.max())


@given(cases(tidy=True))
def test_where_last_seen_and_snapshot_agree_with_the_dense_line_at_any_time(case):
    with stored(case) as store:
        for frame in set(case.seen.frame):
            steps = dense_steps(case, frame)
            for at_ns in case.times(10):
                covered, t_ns, xyz = dense_where(steps, at_ns)
                answer = store.where("r", at_ns, frame=frame)
                assert store.last_seen("r", before=at_ns, frame=frame) == answer
                assert store.snapshot(at_ns, frame=frame) == [answer] * (t_ns is not None)
                if t_ns is None:
                    assert (answer.status, answer.x) == ("unknown", None)
                    continue
                assert (answer.status == "last_seen", answer.t_ns) == (not covered, t_ns)
                assert answer.error_m <= case.policy.max_error_m
                assert off(answer, xyz) <= answer.error_m + 1e-8
                assert off(store.where("r", at_ns, frame=frame, exact=True), xyz) <= 1e-8
        last = store.last_seen("r")
        assert (last.status, last.t_ns) == ("last_seen", case.seen.t_ns.max())


@given(cases(tidy=True))
@settings(max_examples=40)
def test_gaps_and_paths_tile_the_period_as_the_dense_data_does(case):
    with stored(case) as store:
        start, end = sorted(case.times()[:2])
        for frame in set(case.seen.frame):
            t_ns, xyz, joined = steps = dense_steps(case, frame)
            every = [(t_ns[i], t_ns[i + 1]) for i in range(len(t_ns) - 1) if not joined[i]]
            gaps = store.gaps("r", start=start, end=end, frame=frame)
            assert [(g.from_ns, g.to_ns) for g in gaps if g.from_ns and g.to_ns] == [
                (a, b) for a, b in every if a < end and b > start
            ]
            path = store.path("r", start=start, end=end, frame=frame)
            for at_ns in [t for t in case.times() if start <= t <= end]:
                covered, _, xyz = dense_where(steps, at_ns)
                holding = [s for s in path if s.from_ns <= at_ns <= s.to_ns]
                assert len(holding) == covered
                assert bool(store.unobserved(start=at_ns, end=at_ns, frame=frame)) != covered
                for stretch in holding:
                    times = [point.t_ns - T0 for point in stretch.points]
                    values = np.array([(p.x, p.y, p.z) for p in stretch.points]).T
                    there = [np.interp(at_ns - T0, times, axis) for axis in values]
                    assert np.linalg.norm(there - xyz) <= stretch.error_m + 1e-7


def test_rows_are_provisional_until_a_checkpoint_covers_them(tmp_path):
    with Store(tmp_path) as store:
        store.write(walk(), track="r")
        early = store.where("r", T0 + S)
        assert (early.provisional, early.receipts, early.error_m) == (True, (), 0)
        assert store.tracks()[0].provisional
        store.flush()
        (receipt,) = store.where("r", T0 + S).receipts
        assert not store.where("r", T0 + S).provisional
        assert (receipt.topic, receipt.first_offset, receipt.count) == ("observations", 0, 200)
        assert store.receipt(receipt.id[:8]).verdict == "verified"


def test_between_two_runs_the_smaller_gap_limit_and_lower_confidence_apply(tmp_path):
    def write(store, track, second, confidence, gap_s):
        seen = Observation(track=track, t_ns=T0 + second * S, x=second, y=0, confidence=confidence)
        store.write(seen, policy=Policy(max_gap_s=gap_s))

    with Store(tmp_path) as store:
        for track, gap_s in (("near", 10), ("far", 9)):
            write(store, track, 0, 0.9, 60)
            write(store, track, 10, 0.4, gap_s)
        store.flush()
        near, far = store.snapshot(T0 + 5 * S, track=["near", "far"])[::-1]
        assert (near.status, near.x, near.confidence) == ("interpolated", 5, 0.4)
        assert len(near.receipts) == 2
        assert (far.status, far.t_ns, far.confidence) == ("last_seen", T0, 0.9)


def test_a_track_longer_than_one_load_of_segments_exports_whole_and_unbroken(tmp_path):
    data = walk(1500)
    with Store(tmp_path) as store:
        for index, start in enumerate(range(0, len(data), 10)):
            policy = Policy(max_error_s=30 + index % 2)  # each change seals a window
            store.write(data[start : start + 10], track="r", policy=policy)
        store.flush()
        found = store.observations()
        assert found.receipt.nunique() == 150
        assert found.t_ns.tolist() == data.t_ns.tolist()
        assert set(found.stretch) == {0}


def test_bad_rows_of_a_dataframe_are_rejected_and_the_rest_go_on(tmp_path):
    data = walk(5).assign(confidence=[0.5, 0.5, 7, 0.5, 0.5], track=["r", "r", "r", None, "r"])
    data.loc[1, "x"] = np.nan
    data["t"] = pd.to_datetime(data.pop("t_ns"), unit="ns", utc=True)
    with Store(tmp_path) as store:
        written = store.write(data)
        assert written.accepted == 2
        reasons = [(r.line, r.reason) for r in written.rejects]
        assert reasons == [(2, "position"), (3, "confidence"), (4, "track")]
        assert store.observations().t_ns.tolist() == [T0, T0 + 4 * S // 10]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.astype({"t_ns": float}), "must hold integers"),
        (lambda d: d.drop(columns="y"), "no 'y' column"),
        (lambda d: d.assign(x="left"), "must hold numbers"),
        (lambda d: d.assign(t=pd.to_datetime(d.pop("t_ns"))), "with a zone"),
    ],
)
def test_an_unusable_dataframe_is_refused_whole(tmp_path, change, words):
    with Store(tmp_path) as store:
        with pytest.raises(InputError, match=words):
            store.write(change(walk(3)), track="r")
        assert store.tracks() == []


def test_a_mistyped_track_or_frame_is_named_with_what_exists(tmp_path):
    with Store(tmp_path) as store:
        store.write(walk(3), track="forklift")
        with pytest.raises(NotFoundError, match="Did you mean 'forklift'"):
            store.where("forklfit", T0)
        with pytest.raises(NotFoundError, match="Its frames: 'map'"):
            store.where("forklift", T0, frame="odom")
