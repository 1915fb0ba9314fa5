"""Rules applied to the rows of one partition: when each alert starts and ends. No I/O.

Rows change a few facts about their track: its zones, speed, rest, silence and state. Whenever one
changes, the rules that look at it are judged. An alert is open for as long as its rule holds.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import msgpack
from pydantic import TypeAdapter

from pipeline.events import limits
from pipeline.events.alerts import End, Start
from pipeline.events.policy import Policy
from pipeline.events.records import Slices
from pipeline.events.rows import LOST
from pipeline.events.rules import LEEWAY, Rule, RuleSet, state_test, watches, zones_named
from pipeline.events.state import EVERY_FIELD, TRACK_FIELDS, Change, in_time_order
from pipeline.events.times import SECOND_NS
from pipeline.tracks.borders import Borders, Xy
from pipeline.tracks.course import NOISE_M, Course, Fix, Moment
from pipeline.tracks.frames import is_odometry

# A track that sends only late rows for this long has had its clock set back.
CLOCK_RESET_MS, CLOCK_RESET_ROWS = 60_000, 10
# A track that no alert and no zone holds is dropped this long after its last rule could fire.
IDLE_MS = 3_600_000
TRACK_FRAMES = 16


@dataclass(slots=True)
class Track:
    """`heard_ms` is when a position last arrived, and `late` since when, and how many, were late.

    `zones` holds True for those that it is in, and False for those that it has left. `open` holds
    the id and start of the alert for each rule that holds.
    """

    heard_ms: int
    late: tuple[int, int] | None = None
    frame: str | None = None
    courses: dict[str, Course] = field(default_factory=dict)
    zones: dict[str, bool] = field(default_factory=dict)
    state: dict[str, Change] = field(default_factory=dict)
    silent_s: float = 0.0
    open: dict[str, tuple[str, int]] = field(default_factory=dict)

    @property
    def last(self) -> Fix | None:
        return self.courses[self.frame].last if self.frame else None

    def times_ns(self) -> list[int]:
        times = [t_ns for course in self.courses.values() for t_ns in course.times_ns()]
        return times + [c.t_ns for c in self.state.values()] + [t for _, t in self.open.values()]


class _Rules(NamedTuple):
    """One track's rules, by the fact that they look at."""

    every: list[Rule]
    by_zone: dict[str, list[Rule]]
    speed: list[Rule]
    still: list[Rule]
    silent: list[Rule]
    state: list[Rule]
    motion: frozenset[str]
    lowest_m_per_s: float
    shortest_rest_s: float


class Watch:
    """Each method adds to `found`, which the caller empties."""

    def __init__(self, namespace: str, partition: int, rules: RuleSet, stored: bytes = b"") -> None:
        self.found: list[Start | End] = []
        self.tracks = _adapter().validate_python(msgpack.unpackb(stored)) if stored else {}
        self._namespace, self._partition = namespace, partition
        self._use(rules)

    def stored(self) -> bytes:
        packed: bytes = msgpack.packb(_adapter().dump_python(self.tracks))
        return packed

    def change_rules(self, rules: RuleSet) -> None:
        """Alerts of changed and removed rules end, and new rules that hold start theirs."""
        changed = {name for name, rule in self.rules.rules.items() if rules.rules.get(name) != rule}
        zones = rules.zone_names
        self._use(rules)
        for name, track in list(self.tracks.items()):
            self._end_now(track, [rule for rule in track.open if rule in changed])
            track.zones = {zone: value for zone, value in track.zones.items() if zone in zones}
            for course in track.courses.values():
                course.zones = {zone: at for zone, at in course.zones.items() if zone in zones}
            if not self._rules_of(name).every:
                del self.tracks[name]
            elif (frame := track.frame) and (last := track.last):
                self._follow_zones(name, track, last, frame)
                self._judge(name, track, self._rules_of(name).every, Moment.between(last, last))

    def take(self, record: Slices, offset: int, appended_ms: int) -> None:
        rows, start = record.rows, 0
        columns = rows.t_ns.tolist(), *rows.xyz.T.tolist(), [offset] * len(rows)
        fixes = list(map(Fix._make, zip(*columns, strict=True)))
        frames = [None if code == LOST else rows.frames[code] for code in rows.frame.tolist()]
        for name, count, policy in zip(record.tracks, record.counts, record.policies, strict=True):
            mine, start = slice(start, start + count), start + count
            if not self._rules_of(name).every:
                continue
            if (track := self.tracks.get(name)) is None:
                track = self.tracks[name] = Track(appended_ms)
            changes = _news(record.changes[name], track)[::-1] if name in record.changes else []
            for fix, frame in zip(fixes[mine], frames[mine], strict=True):
                while changes and changes[-1].t_ns < fix.t_ns:
                    self._take_change(name, track, changes.pop(), offset)
                if frame is None:
                    self._lose(name, track, fix.t_ns)
                else:
                    self._hear(name, track, fix, appended_ms)
                    if not self._is_late(name, track, fix, frame, policy):
                        self._follow(name, track, fix, frame, policy)
            for change in reversed(changes):
                self._take_change(name, track, change, offset)

    def silence_is_due(self, now_ms: int) -> bool:
        return any(self._newly_silent(name, t, now_ms) for name, t in self.tracks.items())

    def judge_silence(self, now_ms: int) -> None:
        for name, track in self.tracks.items():
            track.heard_ms = min(track.heard_ms, now_ms)  # the log's clock may have stepped back
            if self._newly_silent(name, track, now_ms):
                self._fall_silent(name, track, (now_ms - track.heard_ms) / 1000)

    def drop(self, names: Iterable[str]) -> None:
        """Keep nothing of these tracks. Their alerts end, except that a silence goes on."""
        for name in list(names):
            track, silent = self.tracks.pop(name), {r.name for r in self._rules_of(name).silent}
            self._end_now(track, [rule for rule in track.open if rule not in silent])

    def drop_idle(self, now_ms: int) -> None:
        longest_s = max((rule.silent_for_s or 0 for rule in self.rules.rules.values()), default=0)
        before_ms = now_ms - IDLE_MS - longest_s * 1000
        self.drop(
            name
            for name, track in self.tracks.items()
            if track.heard_ms < before_ms and not (track.open or any(track.zones.values()))
        )

    def _use(self, rules: RuleSet) -> None:
        self.rules = rules
        shapes = {name: rules.shapes.get(name, []) for name in rules.zone_names}
        self._borders_in = lru_cache(256)(partial(Borders, shapes))
        self._sorted = lru_cache(256)(self._sort_rules)
        self._rules_of = lru_cache(limits.CACHED_TRACKS)(self._find_rules)
        # For each track and frame, a circle in which no zone changes. Most rows stay in it.
        self._clear: dict[tuple[str, str], tuple[Xy, float]] = {}

    def _find_rules(self, track: str) -> _Rules:
        return self._sorted(
            tuple(n for n, rule in self.rules.rules.items() if watches(rule, track))
        )

    def _sort_rules(self, names: tuple[str, ...]) -> _Rules:
        every = [self.rules.rules[name] for name in sorted(names)]
        by_zone: dict[str, list[Rule]] = {}
        for rule in every:
            for zone in zones_named(rule):
                by_zone.setdefault(zone, []).append(rule)
        speed = [rule for rule in every if rule.speed_over_m_per_s]
        still = [rule for rule in every if rule.still_for_s]
        return _Rules(
            every,
            by_zone,
            speed,
            still,
            silent=[rule for rule in every if rule.silent_for_s],
            state=[rule for rule in every if rule.state],
            motion=frozenset(rule.name for rule in speed + still),
            lowest_m_per_s=min((rule.speed_over_m_per_s or 0 for rule in speed), default=math.inf),
            shortest_rest_s=min((rule.still_for_s or 0 for rule in still), default=math.inf),
        )

    def _hear(self, name: str, track: Track, fix: Fix, appended_ms: int) -> None:
        if appended_ms == track.heard_ms and not track.silent_s:
            return
        if last := track.last:
            # No tick marks a silence that fell while no watcher ran. The stamps must show it too,
            # or the rows were only held up.
            silent_s = min((appended_ms - track.heard_ms) / 1000, (fix.t_ns - last.t_ns) / 1e9)
            if silent_s >= max(track.silent_s, 1.0):
                self._fall_silent(name, track, silent_s)
        if track.silent_s:
            track.silent_s = 0.0
            self._judge(name, track, self._rules_of(name).silent, Moment.between(fix, fix))
        track.heard_ms = appended_ms

    def _newly_silent(self, name: str, track: Track, now_ms: int) -> bool:
        silent_s = (now_ms - track.heard_ms) / 1000
        limits_s = (rule.silent_for_s or 0 for rule in self._rules_of(name).silent)
        return bool(track.frame) and any(track.silent_s < s <= silent_s for s in limits_s)

    def _fall_silent(self, name: str, track: Track, silent_s: float) -> None:
        if last := track.last:
            track.silent_s = silent_s
            self._judge(name, track, self._rules_of(name).silent, Moment.between(last, last))

    def _lose(self, name: str, track: Track, t_ns: int) -> None:
        for course in track.courses.values():
            if t_ns >= course.last.t_ns:
                course.interrupt()
        if last := track.last:
            rules = self._rules_of(name)
            self._judge(name, track, rules.speed + rules.still, Moment.between(last, last))

    def _is_late(self, name: str, track: Track, fix: Fix, frame: str, policy: Policy) -> bool:
        """Late and repeated rows are passed over, unless they show that the clock was set back."""
        if course := track.courses.get(frame):
            late = fix.t_ns <= course.last.t_ns
        else:
            late = bool(track.last and fix.t_ns < track.last.t_ns - policy.max_gap_ns)
        if late:
            since_ms, count = track.late or (track.heard_ms, 0)
            track.late = since_ms, count + 1
            if count < CLOCK_RESET_ROWS or track.heard_ms - since_ms < CLOCK_RESET_MS:
                return True
            self._lose(name, track, limits.TIME_NS)
            for each in track.courses.values():
                each.last = each.last._replace(t_ns=fix.t_ns)
            track.state = {f: c._replace(t_ns=fix.t_ns) for f, c in track.state.items()}
        track.late = None
        return False

    def _follow(self, name: str, track: Track, fix: Fix, frame: str, policy: Policy) -> None:
        if (course := track.courses.get(frame)) is None:
            course = track.courses[frame] = Course(fix)
        if len(track.courses) > 1:
            self._change_frame(name, track, fix, frame, policy)
        first, track.frame = track.frame is None, frame
        course.joined &= fix.t_ns - course.last.t_ns <= policy.max_gap_ns
        if course.noise_m != (noise_m := max(policy.max_error_m, NOISE_M)):
            course.noise_m = noise_m
            self._clear.pop((name, frame), None)
        self._follow_zones(name, track, fix, frame)
        course.last, course.joined = fix, True
        self._follow_motion(name, track, course)
        if first:  # only now is it known to be outside any zone
            self._judge(name, track, self._rules_of(name).state, Moment.between(fix, fix))

    def _change_frame(self, name: str, track: Track, fix: Fix, frame: str, policy: Policy) -> None:
        """Frames that the track no longer reports in are left, with their zones."""
        course, rules = track.courses[frame], self._rules_of(name)
        for other, there in sorted(track.courses.items(), key=lambda pair: pair[1].last.t_ns):
            if other == frame:
                continue
            in_turn = not (is_odometry(frame) or is_odometry(other))
            if in_turn and course.last.t_ns < there.last.t_ns < fix.t_ns:
                course.joined &= fix.t_ns - course.last.t_ns <= SECOND_NS
            if fix.t_ns - there.last.t_ns > policy.max_gap_ns or len(track.courses) > TRACK_FRAMES:
                del track.courses[other]
                for zone in there.zones:
                    track.zones[zone] = any(zone in each.zones for each in track.courses.values())
                track.frame = other
                self._judge(name, track, rules.every, Moment.between(there.last, there.last))

    def _follow_zones(self, name: str, track: Track, fix: Fix, frame: str) -> None:
        course, by_zone = track.courses[frame], self._rules_of(name).by_zone
        if not by_zone:
            return
        key, at = (name, frame), fix[1:3]
        if course.joined and (circle := self._clear.get(key)):
            if math.dist(circle[0], at) < circle[1]:
                return
            room_m = course.room_m(at, self._borders_in(frame))
            if math.dist(course.last[1:3], at) < room_m:
                self._clear[key] = at, room_m
                return
        crossings = course.cross(fix, self._borders_in(frame))
        if len(self._clear) >= limits.CACHED_TRACKS:
            self._clear.clear()
        self._clear[key] = at, course.room_m(at, self._borders_in(frame))
        # Borders that are met at one time count together, so that no rule holds in between.
        for _, same in groupby(crossings, lambda each: (each.moment.t_ns, each.leaving)):
            together = list(same)
            for _, leaving, zone in together:
                elsewhere = any(zone in c.zones for c in track.courses.values() if c is not course)
                track.zones[zone] = elsewhere or not leaving
            for moment, _, zone in together:
                self._judge(name, track, by_zone.get(zone, ()), moment)

    def _follow_motion(self, name: str, track: Track, course: Course) -> None:
        fix, rules = course.last, self._rules_of(name)
        was_still = course.still_s >= 1
        if (away := course.moves_off(fix)) and was_still:
            self._judge(name, track, rules.still, Moment.between(away, fix))
        if course.sample(fix):
            if rules.speed and _may_change(track, rules, course):
                self._judge(name, track, rules.speed, Moment.between(course.samples[0], fix))
            if course.still_s >= 1 and course.rest and _may_change(track, rules, course):
                moment = Moment.between(course.rest.first, fix)._replace(x=fix.x, y=fix.y)
                self._judge(name, track, rules.still, moment)

    def _take_change(self, name: str, track: Track, change: Change, offset: int) -> None:
        known = track.state.get(change.field)
        if change.field == EVERY_FIELD:
            track.state = {f: c for f, c in track.state.items() if c.t_ns > change.t_ns}
        elif change.t_ns >= known.t_ns if known else len(track.state) < TRACK_FIELDS:
            track.state[change.field] = change
        x, y = last[1:3] if (last := track.last) else (None, None)
        moment = Moment(change.t_ns, x, y, offset, offset, change.t_ns, change.t_ns)
        self._judge(name, track, self._rules_of(name).state, moment)

    def _judge(self, name: str, track: Track, rules: Iterable[Rule], moment: Moment) -> None:
        for rule in rules:
            if _holds(rule, track) == (rule.name in track.open):
                continue
            if rule.name in track.open:
                self._end(track, rule.name, moment.t_ns)
                continue
            named = self._namespace, self._partition, rule.name, name, moment, len(self.found)
            id_ = hashlib.sha256(msgpack.packb(named)).hexdigest()[:32]
            track.open[rule.name] = id_, moment.t_ns
            where = {"track": name, "frame": track.frame, "partition": self._partition}
            value = _value(rule, track)
            self.found.append(
                Start(id=id_, rule=rule.name, value=value, **where, **moment._asdict())
            )

    def _end_now(self, track: Track, rules: Sequence[str]) -> None:
        for rule in rules:
            self._end(track, rule, max(track.times_ns()))

    def _end(self, track: Track, rule: str, t_ns: int) -> None:
        id_, start_ns = track.open.pop(rule)
        self.found.append(End(id=id_, t_ns=max(t_ns, start_ns)))


def _news(changes: Sequence[Change], track: Track) -> list[Change]:
    """In time order, without the late ones that a later one has already overtaken."""
    changes, last_ns = in_time_order(changes), track.last.t_ns if track.last else -limits.TIME_NS
    late = {change.field: change for change in changes if change.t_ns <= last_ns}
    return [change for change in changes if change.t_ns > last_ns or late[change.field] is change]


def _may_change(track: Track, rules: _Rules, course: Course) -> bool:
    """False if no rule on speed or rest has an open alert or is near one, as for most samples."""
    return (
        len(track.courses) > 1
        or course.slowest_m_per_s > rules.lowest_m_per_s
        or course.still_s >= rules.shortest_rest_s
        or not rules.motion.isdisjoint(track.open)
    )


def _holds(rule: Rule, track: Track) -> bool:
    if rule.inside and not track.zones.get(rule.inside):
        return False
    if rule.outside and (track.zones.get(rule.outside) or not track.frame):
        return False
    courses, is_open = track.courses.values(), rule.name in track.open
    if limit := rule.speed_over_m_per_s:
        if is_open:
            return any(course.fastest_m_per_s >= (1 - LEEWAY) * limit for course in courses)
        return any(course.slowest_m_per_s > limit for course in courses)
    if rule.still_for_s:
        return all(course.still_s >= rule.still_for_s for course in courses)
    if rule.silent_for_s:
        return track.silent_s >= rule.silent_for_s
    if test := state_test(rule.state):
        return test.field in track.state and test.holds(track.state[test.field].value, is_open)
    return track.zones.get(rule.enters or rule.leaves or "") is bool(rule.enters)


def _value(rule: Rule, track: Track) -> bool | float | str | None:
    if rule.speed_over_m_per_s:
        return round(max(course.slowest_m_per_s for course in track.courses.values()), 3)
    test = state_test(rule.state)
    return track.state[test.field].value if test else None


@cache
def _adapter() -> TypeAdapter[dict[str, Track]]:
    return TypeAdapter(dict[str, Track])
