"""The words of the semantic questions. They are model-written.

A paraphrase shares no word with any caption: not a verb, a label, a zone's name or a preposition.
None had been tried when the ranking was last changed. Whoever changes it after reading their
misses has to write new ones.
"""

from collections.abc import Mapping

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
