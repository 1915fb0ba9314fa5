"""Questions in words, judged against a scenario's true stops and gaps."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.events.times import SECOND_NS
from replay.demo.scenarios import Scenario
from replay.gate.method import Event, Method
from replay.gate.workload import Key, Workload

Wordings = Mapping[str, Mapping[str, Any]]

# Every method answers these, since each can be handed over parsed.
WORDINGS = {"named": "Named places", "paraphrase": "Paraphrases"}
TEXT_ONLY = {"ordered": "Ordered", "timed": "Timed", "unanswerable": "Unanswerable"}

_OWN = Path(__file__).with_name("wordings.toml")
PERIOD_NS = 4 * 3600 * SECOND_NS
LABELS = {"warehouse": "robot", "people": "person", "objects": "toolbox"}


def read_wordings(path: Path = _OWN) -> Wordings:
    return tomllib.loads(path.read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Description:
    """`text` in a period. `keys` and `places` are what it means; no places means a gap.

    With no `truth`, the right answer is no hit.
    """

    kind: str
    text: str
    from_ns: int
    to_ns: int
    keys: tuple[Key, ...]
    places: tuple[str, ...]
    truth: tuple[Event, ...]

    def ask_parsed(self, method: Method) -> Event | None:
        """For a method that reads no text: the longest visit or gap that the meaning asks for."""
        period = self.from_ns, self.to_ns
        if self.places:
            found = [
                Event(key.track, *visit)
                for key in self.keys
                for place in self.places
                for visit in method.visits(key, place, *period)
            ]
        else:
            found = [Event(k.track, *gap) for k in self.keys for gap in method.gaps(k, *period)]
        return max(found, key=lambda event: event.to_ns - event.from_ns, default=None)

    def is_met_by(self, found: Event | None) -> bool:
        """Whether over half of the period that was found lies in true events of its track."""
        if found is None or not self.truth:
            return found is None and not self.truth
        if found.from_ns == found.to_ns:
            own = (true for true in self.truth if true.track == found.track)
            return any(true.from_ns <= found.to_ns <= true.to_ns for true in own)
        overlaps = (
            max(min(found.to_ns, true.to_ns) - max(found.from_ns, true.from_ns), 0)
            for true in self.truth
            if true.track == found.track
        )
        return 2 * sum(overlaps) > found.to_ns - found.from_ns


def make_descriptions(
    scenario: Scenario, workload: Workload, count: int, seed: int, wordings: Wordings
) -> list[Description]:
    """`count` in each wording, each about a period in which the thing did happen."""
    random, keys = np.random.default_rng(seed), {key.track: key for key in workload.lines}
    events: dict[str, list[Event]] = {}
    for track in scenario.tracks:
        line = workload.lines[keys[track.name]]
        for stop in track.stops:
            events.setdefault(stop.place, []).append(Event(track.name, stop.from_ns, stop.to_ns))
        for gap in line.gaps(*line.period):
            events.setdefault("", []).append(Event(track.name, *gap))

    def described(kind: str, text: str, places: list[str], tracks: list[str]) -> Description:
        true = [event for place in places for event in events[place] if event.track in tracks]
        event = true[random.integers(len(true))]
        from_ns = (event.from_ns + event.to_ns) // 2 - int(random.integers(PERIOD_NS))
        to_ns = from_ns + PERIOD_NS
        truth = tuple(e for e in true if e.from_ns <= to_ns and e.to_ns >= from_ns)
        meaning = tuple(keys[track] for track in tracks), tuple(filter(None, places))
        return Description(kind, text, from_ns, to_ns, *meaning, truth)

    found = []
    for _ in range(count):
        place = list(events)[random.integers(len(events))]
        subject = events[place][random.integers(len(events[place]))].track
        forms = wordings["named"]["stop" if place else "gap"]
        text = forms[random.integers(len(forms))].format(subject=subject, place=place)
        found.append(described("named", text, [place], [subject]))
    usable = [
        (text, places)
        for pattern, own in wordings["paraphrase"][scenario.name].items()
        if (places := [place for place in events if fnmatchcase(place or "gap", pattern)])
        for text in own
    ]
    for number in range(count):
        found.append(described("paraphrase", *usable[number % len(usable)], list(keys)))
    return found
