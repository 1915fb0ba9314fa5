"""The peer benchmark's counting, with the peers that need no extra."""

import pytest

from replay.bench import peers
from tests.support.cli import run


def test_a_stop_that_douglas_peucker_erases_shows_as_its_true_error(monkeypatch, tmp_path):
    needs_none = (peers.OURS, peers.OUR_ANCHORS, "Douglas-Peucker", "Parquet, zstd")
    monkeypatch.setattr(peers, "METHODS", {name: peers.METHODS[name] for name in needs_none})
    monkeypatch.setattr(peers, "_pcodec", lambda columns: [c.tobytes() for c in columns])
    (folder := tmp_path / "poses").mkdir()
    text = "t,x,y\n" + "".join(f"{t},{max(t - 10, 0)},0\n" for t in range(21))
    for name, content in {"a.csv": text, "b.csv": text, "c.csv": "t,x,y\n"}.items():
        (folder / name).write_text(content)

    found, unread = peers.measure(tmp_path, 0.1)

    ours, anchors, plain, parquet = found[0].methods.values()
    assert [own.exact_points for own in (ours, anchors, plain, parquet)] == [3, 3, 2, 21]
    assert (ours.error_m, plain.error_m, parquet.error_m) == pytest.approx((0, 5, 0))
    replayed = run("replay", folder / "a.csv", "--track", "000000", "--store", tmp_path, "--json")
    assert ours.bytes == replayed.lines[0]["compact_bytes"] > anchors.bytes + 128
    assert len(found) == 1 and [reason[:5] for reason in unread] == ["b.csv", "c.csv"]
    page = "\n".join(peers.page(found, unread, 0.1))
    assert f"({plain.bytes})" in page and "| Douglas-Peucker | 0 of 1 |" in page
