import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay
from pipeline import InputError, Observation, Policy, Store
from pipeline.events.rounding import round_rows
from pipeline.events.rows import COVARIANCE, Rows
from pipeline.events.topics import Topic
from pipeline.kernels.column_coding import DECIMAL, pack_columns
from pipeline.tracks.resolution import rounding_saves
from tests.support.cli import run
from tests.support.live import logged
from tests.support.tracks import T0, S, key_file
from tests.support.web import Site

MILLIMETRE = Policy(resolution_m=0.001)


def noisy(count=6000, origin=0.0):
    rng = np.random.default_rng(0)
    xyz = np.arange(count)[:, None] * [0.1, 0.0, 0.0] + rng.normal(0, [0.02, 0.02, 0], (count, 3))
    t_ns = T0 + np.arange(count) * (S // 10) + rng.integers(0, 5, count) * 10**6
    extras = {"yaw": rng.normal(0, 0.01, count), "confidence": rng.uniform(0.9, 1, count)}
    return Rows.in_frame(t_ns, xyz + origin, **extras)


def table(rows):
    return pd.DataFrame({"t_ns": rows.t_ns, "x": rows.xyz[:, 0], "y": rows.xyz[:, 1]})


def packed(rows):
    return len(pack_columns(rows.t_ns, *rows.xyz.T, *rows.extras.values()))


def one(xyz=(0.0, 0.0, 0.0), **extras):
    columns = {name: np.array([value], float) for name, value in extras.items()}
    return Rows.in_frame(np.array([T0]), np.array([xyz], float), **columns)


def with_settings(folder, text):
    (folder / "trackseal.toml").write_text(text)
    return folder


@pytest.mark.parametrize("origin", [0.0, 5_400_000.0, -999_999_000.0])
@pytest.mark.parametrize("digits", [2, 3, 6])
def test_rounded_columns_are_stored_as_decimals_with_no_exception(origin, digits):
    rows = noisy(origin=origin)
    rounded = round_rows(rows, float(f"1e-{digits}"))
    assert np.abs(rounded.xyz - rows.xyz).max() <= 0.5 * 10.0**-digits + 2e-7
    heads = [pack_columns(column)[0] for column in (*rounded.xyz.T[:2], *rounded.extras.values())]
    assert heads == [DECIMAL | places for places in (digits, digits, 4, 3)]


@given(
    st.integers(-9, 3), st.floats(-1e9, 1e9), st.floats(0, 1), st.floats(0, 1e6, exclude_max=True)
)
def test_rounding_adds_no_certainty_and_settles_at_once(power, x, confidence, variance):
    rows = one((x, -0.0, 0), confidence=confidence, cov_xx=variance, yaw=x * 1e299, qx=np.nan)
    once = round_rows(rows, resolution_m := float(f"1e{power}"))
    twice = round_rows(once, resolution_m)
    assert abs(once.xyz[0, 0]) <= 1e9 and not np.signbit(once.xyz[0, 1])
    assert 0 <= confidence - once.extras["confidence"][0] <= 0.001
    assert variance <= once.extras["cov_xx"][0] < 1e6
    assert np.isfinite(once.extras["yaw"][0]) and np.isnan(once.extras["qx"][0])
    assert twice.xyz.tobytes() == once.xyz.tobytes()
    assert all(twice.extras[name].tobytes() == once.extras[name].tobytes() for name in once.extras)


@given(st.integers(0, 2**32), st.sampled_from([1e-4, 1e-3, 0.1]))
def test_a_covariance_shrinks_in_no_direction(seed, sigma):
    root = np.random.default_rng(seed).normal(0, sigma, (3, 1))
    upper, before, after = np.triu_indices(3), root @ root.T, np.zeros((3, 3))
    rounded = round_rows(one(**dict(zip(COVARIANCE, before[upper], strict=True))), 0.001)
    after[upper] = [rounded.extras[name][0] for name in COVARIANCE]
    assert np.linalg.eigvalsh(after - np.triu(before), "U").min() >= -1e-15


@pytest.mark.parametrize("resolution_m", [None, 0.01, 0.001, 1e-6])
def test_the_estimate_is_near_what_the_column_coding_saves(resolution_m):
    rows = round_rows(noisy(), resolution_m) if resolution_m else noisy()
    saved = 1 - packed(round_rows(rows, 0.001)) / packed(rows)
    assert rounding_saves(rows) == pytest.approx(saved, abs=0.05)
    assert rounding_saves(rows.take(slice(1))) == rounding_saves(Rows.concat([])) == 0


@pytest.mark.parametrize("bad", [0, -0.1, 0.005, 1e-12])
def test_only_a_power_of_ten_is_a_resolution(bad, tmp_path):
    refused = run("ingest", "kafka", "poses", f"--resolution={bad}", "--store", tmp_path)
    assert refused.code == 2 and "resolution_m: give a power of ten" in refused.err
    with pytest.raises(InputError, match=r"policy\.resolution_m: give a power of ten"):
        Store(with_settings(tmp_path, f"policy.resolution_m = {bad}"))


def test_rounding_in_the_writer_stores_the_same_bytes_as_rounding_before_it(tmp_path):
    stored, rows = [], noisy(300)
    for name, given_rows, policy in ("a", rows, MILLIMETRE), ("b", round_rows(rows, 0.001), None):
        with Store(tmp_path / name, key=key_file(tmp_path)) as store:
            (span,) = store.write(table(given_rows), track="r", policy=policy).offsets
            record = next(iter(store._wiring.log.scan(Topic.OBSERVATIONS, span.partition)))
            store.flush()
            receipt = store.where("r", int(rows.t_ns[5])).receipts[0]
            assert store.receipt(receipt.id).policy == Policy()
            stored.append((record.value, receipt))
    assert stored[0] == stored[1]
    shown = run(
        "receipt", receipt.id, "--store", tmp_path / "a", "--key", key_file(tmp_path), "--json"
    )
    assert "resolution_m" not in shown.lines[0]["policy"]


def test_each_track_of_a_request_has_its_own_resolution_and_a_restart_knows_repeats(tmp_path):
    with_settings(tmp_path, 'tracks.a.resolution_m = 0.001\ntracks."b*".resolution_m = 10')
    rows = [{"track": track, "t_ns": T0, "x": 16.12345, "y": 0} for track in "abc"]
    for repeats in 0, 3:
        with Site(tmp_path) as site:
            assert (
                site.client(name=f"run-{repeats}")
                .post("/v1/observations", json=rows)
                .json()["repeats"]
                == repeats
            )
            assert [x for _, _, x in logged(site.store._wiring.log)] == [16.123, 20, 16.12345]


def test_a_privacy_zone_holds_before_and_after_rounding(tmp_path):
    with_settings(tmp_path, "policy.resolution_m = 1\nprivacy.zones = [{box = [3.9, -1, 4.7, 1]}]")
    xs = {"into": 3.6, "out-of": 4.6, "past": 5.2}
    with Store(tmp_path) as store:
        store.write([Observation(track=track, t_ns=T0, x=x, y=0) for track, x in xs.items()])
        assert [x for _, _, x in logged(store._wiring.log)] == [None, None, 5]


def test_a_capture_is_the_same_one_at_any_resolution(tmp_path):
    data = table(noisy(300))
    with Store(tmp_path) as store:
        first = replay.replay(store, data, track="r", resolution_m=0.01)
        for other in 0.01, 0.001, None:
            again = replay.replay(store, data, track="r", resolution_m=other)
            assert (again.added, again.captures[0].capture) == (0, first.captures[0].capture)
        assert store.observations().x.tolist() == data.x.round(2).tolist()
        assert replay.undo(store, data, track="r").rows == 300


@pytest.mark.parametrize(
    ("rows", "flags", "advised"),
    [
        (noisy(), [], True),
        (noisy(), ["--dry-run"], True),
        (noisy(), ["--resolution", "0.001"], False),
        (noisy(300), [], False),
        (round_rows(noisy(), 1e-4), [], False),
    ],
)
def test_replay_names_the_flag_where_it_would_halve_a_capture(rows, flags, advised, tmp_path):
    table(rows).to_csv(capture := tmp_path / "r.csv", index=False)
    command = "replay", capture, *flags, "--store", tmp_path / "store"
    assert ("--resolution 0.001" in run(*command).out) == advised
    assert json.loads(run(*command, "--json").out)["warnings"] == []
