"""Alerts against a plain reference on dense tracks, and the same however the log is polled."""

import itertools
import math
from contextlib import closing

import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.agents.hosting.agent import Environment
from pipeline.agents.watcher import Watcher
from pipeline.events.annotations import Zone
from pipeline.events.records import Barrier, Tick, encode_record
from pipeline.events.rules import Rule, RuleEdit
from pipeline.events.state import Change
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry
from pipeline.log.watching import append_edit
from pipeline.tracks.borders import Borders
from tests.support.watching import PIT, Watching, box, slices

SEEDS = st.integers(0, 2**32)


def wander(seed, rows=600):
    """At 10 Hz around the pit: legs at several speeds, stops, noise and a few outliers."""
    random, xy, points = np.random.default_rng(seed), np.array([5.0, 3.0]), []
    while len(points) < rows:
        goal = random.uniform((2, -3), (8, 3))
        step = (goal - xy) / np.hypot(*(goal - xy)) * random.choice([0, 0, 0.05, 0.1, 0.3])
        for _ in range(random.integers(5, 60)):
            xy = xy + step
            seen = xy + random.normal(0, 2 if random.random() < 0.01 else 0.03, 2)
            points.append((len(points) / 10, *seen.tolist()))
    return points


def periods_of(flips):
    """From (time, holds) in order to each period in which it held."""
    changes = [next(run)[0] for _, run in itertools.groupby([(0, False), *flips], lambda f: f[1])]
    return list(itertools.zip_longest(changes[1::2], changes[2::2]))


def assert_close(found, wanted, seconds):
    assert len(found) == len(wanted)
    for one, other in zip(itertools.chain(*found), itertools.chain(*wanted), strict=True):
        assert one == other or abs(one - other) <= seconds


def clipped(start, stop):
    """The shares of a step that lie in the pit, by cutting it at each side."""
    low, high = 0.0, 1.0
    for a, b, (least, most) in zip(start, stop, ((4, 6), (-1, 1)), strict=True):
        first, last = sorted(((least - a) / (b - a), (most - a) / (b - a)))
        low, high = max(low, first), min(high, last)
    return (low, high) if low <= high else None


@given(SEEDS)
def test_entries_are_those_of_clipping_every_step(seed):
    points, flips, last_inside = wander(seed), [], None
    points[0] = 0, 5, 3
    for (t0, *start), (t1, x, y) in itertools.pairwise(points):
        if shares := clipped(start, (x, y)):
            flips.append((t0 + (t1 - t0) * shares[0], True))
            last_inside = t0 + (t1 - t0) * shares[1]
        if math.hypot(max(4 - x, x - 6, 0), max(abs(y) - 1, 0)) > 0.5:
            flips.append((last_inside, False))
    entries = periods_of(flips)
    assert_close(Watching(enters="pit").feed(points).periods, entries, 1e-5)
    absences = [(a[1], b and b[0]) for a, b in itertools.pairwise([*entries, None]) if a[1]]
    assert_close(Watching(leaves="pit").feed(points).periods, absences, 1e-5)


@given(SEEDS, st.sampled_from([3, 8, 400]))
def test_the_room_around_a_point_reaches_no_border_and_is_most_of_the_way(seed, corners):
    random, turns = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, corners, endpoint=False)
    ring = np.stack([np.cos(turns), np.sin(turns)], 1) * random.uniform(2, 3, (corners, 1))
    zone = Zone(name="star", frame="map", polygons=[[ring.tolist(), (ring / 3).tolist()]])
    borders = Borders({"star": [zone], "pit": [PIT]}, "map")
    outlines = shapely.union_all(shapely.boundary(list(borders.areas.values())))
    for x, y in random.uniform(-7, 7, (20, 2)).tolist():
        true_m = outlines.distance(shapely.Point(x, y))
        least_m = min(true_m - 1e-5, 0.79) if corners < 10 and true_m < 0.79 else true_m - 2.2
        assert least_m <= borders.room_m((x, y)) < true_m


@given(SEEDS, st.sampled_from([0.4, 0.8, 2.0]))
def test_speeding_is_that_of_every_three_samples(seed, limit):
    points, flips = wander(seed), []
    samples = points[::5]
    for three in zip(samples, samples[1:], samples[2:], strict=False):
        pairs = itertools.combinations(three, 2)
        speeds = [math.dist(a[1:], b[1:]) / (b[0] - a[0]) for a, b in pairs]
        if min(speeds) > limit or max(speeds) < 0.95 * limit:
            flips.append((three[0][0], min(speeds) > limit))
    assert_close(Watching(speed_over_m_per_s=limit).feed(points).periods, periods_of(flips), 1e-5)


@given(SEEDS)
def test_every_long_stop_is_an_alert_and_no_drive_is(seed):
    random, points, stops, x = np.random.default_rng(seed), [], [], 0.0
    for seconds in random.choice([2, 4, 12, 20], 6).tolist():
        stops.append((len(points) / 10 + 3, len(points) / 10 + 3 + seconds))
        for step in [0.1] * 30 + [0.0] * (seconds * 10) + [0.1] * 20:
            x += step
            points.append((len(points) / 10, x + random.normal(0, 0.03), random.normal(0, 0.03)))
    wanted = [(start, end) for start, end in stops if end - start > 8]
    assert_close(Watching(still_for_s=8).feed(points).periods, wanted, 1.0)


def fill(log, seed):
    """Two tracks under every kind of rule, with edits, ticks, barriers and junk among them."""
    random, tracks = np.random.default_rng(seed), {"a": wander(seed), "b": wander(seed + 1)}
    rules = [
        Rule(name="in", enters="pit"),
        Rule(name="out", leaves="pit", tracks=["a"]),
        Rule(name="fast", speed_over_m_per_s=0.8, outside="pit"),
        Rule(name="still", still_for_s=2),
        Rule(name="paused", state="paused=true"),
        Rule(name="silent", silent_for_s=1),
    ]
    for rule in rules:
        append_edit(log, RuleEdit(added=rule, zones=(PIT,)))
    for start in range(0, 600, 10):
        values = [b"junk", encode_record(Tick()), encode_record(Barrier())]
        values = [value for value in values if random.random() < 0.15]
        for track, points in tracks.items():
            paused = Change(start * 10**8, "paused", bool(random.random() < 0.3))
            if random.random() < 0.8:
                record = slices(points[start : start + 10], track, changes=[paused])
                values.append(encode_record(record))
        log.append([Entry(Topic.OBSERVATIONS, 0, value) for value in values])
        if start == 200:
            append_edit(log, RuleEdit(zones=(box("pit", 3, -2, 5, 0),)))
        if start == 400:
            append_edit(log, RuleEdit(removed="still"))
    records = list(log.scan(Topic.OBSERVATIONS, 0))
    return [record._replace(appended_ms=1 + record.offset * 500) for record in records]


@settings(max_examples=12)
@given(SEEDS)
def test_the_same_log_gives_the_same_alerts_however_it_is_polled_or_crashes(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("log") / "log.db"
    with closing(EmbeddedLog(path, "test", 1)) as log:
        records, environment = fill(log, seed), Environment(log, None, None)
        at_once = Watcher.resume(environment, 0).feed(records)
        random, watcher = np.random.default_rng(seed), Watcher.resume(environment, 0)
        while (start := watcher.next_offset) < len(records):
            entries = watcher.feed(records[start : start + random.integers(1, 20)])
            crashes = random.random() < 0.3
            log.append(entries[: random.integers(0, len(entries) + 1)] if crashes else entries)
            watcher = Watcher.resume(environment, 0) if crashes else watcher
        wanted = [entry.value for entry in at_once if entry.topic is Topic.ALERTS]
        assert [record.value for record in log.scan(Topic.ALERTS, 0)] == wanted
        assert len(wanted) > 20
