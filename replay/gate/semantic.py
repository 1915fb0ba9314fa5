"""Questions in words, judged against a scenario's true stops and gaps. They are model-written.

A paraphrase shares no word with any caption: not a verb, a label, a zone's name or a preposition.
None had been tried when the ranking was last changed. Whoever changes it after reading their
misses has to write new ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from pipeline.events.times import SECOND_NS
from replay.demo.scenarios import Scenario
from replay.gate.method import Event, Method
from replay.gate.workload import Key, Workload

WORDINGS = {"named": "Named places", "paraphrase": "Paraphrases"}

_PERIOD_NS = 4 * 3600 * SECOND_NS
LABELS = {"warehouse": "robot", "people": "person", "objects": "toolbox"}

# Questions in a user's own words, but with the names that the user gave.
NAMED_STOPS = (
    "{subject} stopped at {place}",
    "when was {subject} held up at {place}",
    "{subject} spending time at the {place}",
    "{subject} not moving at {place}",
    "how long did {subject} remain at the {place}",
)
NAMED_GAPS = ("{subject} out of sight", "when did {subject} go missing", "no signal from {subject}")

# By a pattern of places. No paraphrase can tell rack-a1 from rack-a2, so any rack will do.
STOP_PARAPHRASES: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "warehouse": {
        "dock": (
            "a forklift dwells where freight gets loaded",
            "the bot drops off its load by the lorry gate",
            "a transporter queues on the cargo platform",
            "the unit sits by the outbound delivery area",
        ),
        "charger": (
            "a forklift draws power from the socket",
            "the bot sleeps until its cells are full",
            "a transporter hooked up to the mains",
            "the unit sits on the electric supply point",
        ),
        "rack-*": (
            "a forklift dwells by a shelf",
            "the bot fetches an item from a storage slot",
            "a transporter motionless between the aisles",
            "the unit sits beside the stacked boxes",
        ),
    },
    "people": {
        "desk-*": (
            "a worker busy behind their office table",
            "someone hunched over a laptop on their own seat",
            "a staff member spends an hour inside a cubicle",
        ),
        "kitchen": (
            "a worker hangs around the pantry",
            "someone makes tea by the kettle",
            "a staff member takes a break to eat a snack",
        ),
        "meeting-room": (
            "a worker joins a briefing",
            "someone listens to a seminar",
            "a staff member spends an hour inside the boardroom",
        ),
        "printer": (
            "a worker hangs around the copier",
            "someone clears a paper jam",
            "a staff member replaces the toner cartridge",
        ),
        "entrance": (
            "a worker hangs around the foyer",
            "someone greets a visitor by the main doorway",
            "a staff member loiters near reception",
        ),
    },
    "objects": {
        "shelf": (
            "the gear sits up on the mantel",
            "a box with spanners stored on a high board",
            "the item put down among the books",
        ),
        "workbench": (
            "the gear sits on the joiner's table",
            "a box with spanners kept beside the vice",
            "the item put down on the worktop",
        ),
        "cart": (
            "the gear sits on the barrow",
            "a box with spanners loaded onto a dolly",
            "the item put down on the pushcart",
        ),
        "sink": (
            "the gear sits under the faucet",
            "a box with spanners abandoned by the drain",
            "the item put down where hands are washed",
        ),
        "cabinet": (
            "the gear sits inside a drawer",
            "a box with spanners shut away inside the wardrobe",
            "the item put down inside the storage chest",
        ),
    },
}
GAP_PARAPHRASES = (
    "a worker hidden from the cameras",
    "someone could no longer be located",
    "no readings from a staff member",
    "a blackout without any position fix",
)


@dataclass(frozen=True)
class Description:
    """`text` in a period. `keys` and `places` are what it means; no places means a gap."""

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
        if found is None:
            return False
        overlaps = (
            max(min(found.to_ns, true.to_ns) - max(found.from_ns, true.from_ns), 0)
            for true in self.truth
            if true.track == found.track
        )
        return 2 * sum(overlaps) > found.to_ns - found.from_ns


def make_descriptions(
    scenario: Scenario, workload: Workload, count: int, seed: int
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
        from_ns = (event.from_ns + event.to_ns) // 2 - int(random.integers(_PERIOD_NS))
        to_ns = from_ns + _PERIOD_NS
        truth = tuple(e for e in true if e.from_ns <= to_ns and e.to_ns >= from_ns)
        meaning = tuple(keys[track] for track in tracks), tuple(filter(None, places))
        return Description(kind, text, from_ns, to_ns, *meaning, truth)

    found = []
    for _ in range(count):
        place = list(events)[random.integers(len(events))]
        subject = events[place][random.integers(len(events[place]))].track
        forms = NAMED_STOPS if place else NAMED_GAPS
        text = forms[random.integers(len(forms))].format(subject=subject, place=place)
        found.append(described("named", text, [place], [subject]))
    texts = {**STOP_PARAPHRASES[scenario.name], "": GAP_PARAPHRASES}
    usable = [
        (text, places)
        for pattern, own in texts.items()
        if (places := [place for place in events if fnmatchcase(place, pattern)])
        for text in own
    ]
    for number in range(count):
        found.append(described("paraphrase", *usable[number % len(usable)], list(keys)))
    return found
