"""The words of the semantic questions. They are model-written.

A paraphrase shares no word with any caption: not a verb, a label, a zone's name or a preposition.
They were written before any was tried, and are not to be edited to suit the search.
"""

from collections.abc import Mapping

LABELS = {"warehouse": "robot", "people": "person", "objects": "toolbox"}

# Questions in a user's own words, but with the names that the user gave.
NAMED_STOPS = (
    "{subject} stopped at {place}",
    "when did {subject} wait at the {place}",
    "{subject} standing still at {place}",
    "{subject} stayed at the {place}",
)
NAMED_GAPS = ("{subject} out of sight", "when was {subject} not seen", "lost sight of {subject}")

# By a pattern of places. No paraphrase can tell rack-a1 from rack-a2, so any rack will do.
STOP_PARAPHRASES: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "warehouse": {
        "dock": (
            "the vehicle idles by the loading bay",
            "an AGV parked where trucks unload",
            "the machine pauses beside the shipping ramp",
            "a carrier standing still near goods receiving",
        ),
        "charger": (
            "the vehicle tops up its battery",
            "an AGV plugged into the power station",
            "the machine rests while refilling with electricity",
            "a carrier parked for more energy",
        ),
        "rack-*": (
            "the vehicle idles by the storage shelving",
            "an AGV halts to pick stock from the shelves",
            "the machine pauses beside the pallet stands",
            "a carrier standing still next to stored inventory",
        ),
    },
    "people": {
        "desk-*": (
            "an employee sits by their workstation",
            "somebody remains seated behind a computer table",
            "a colleague stays put, typing on a keyboard",
        ),
        "kitchen": (
            "somebody lingers by the coffee machine",
            "an employee pauses to cook lunch",
            "a colleague standing still near the fridge",
        ),
        "meeting-room": (
            "somebody sits for a conference",
            "an employee attends a team discussion",
            "a colleague stays put during the board presentation",
        ),
        "printer": (
            "somebody lingers by the photocopier",
            "an employee pauses to collect paper copies",
            "a colleague standing still near the scanner",
        ),
        "entrance": (
            "somebody lingers by the front door",
            "an employee pauses near the lobby",
            "a colleague standing still beside the way into the building",
        ),
    },
    "objects": {
        "shelf": (
            "the kit lies on the ledge",
            "equipment left on a wall rack",
            "the case rests on a bookcase",
        ),
        "workbench": (
            "the kit lies on the assembly table",
            "equipment left where repairs are done",
            "the case rests on the carpenter's counter",
        ),
        "cart": (
            "the kit lies on the trolley",
            "equipment left on a wheeled wagon",
            "the case rests on the hand truck",
        ),
        "sink": (
            "the kit lies by the wash basin",
            "equipment left next to the tap",
            "the case rests where dishes get rinsed",
        ),
        "cabinet": (
            "the kit lies inside the cupboard",
            "equipment left inside a locker",
            "the case rests behind the closet doors",
        ),
    },
}
GAP_PARAPHRASES = (
    "somebody vanished from view",
    "the sensor could not detect an employee",
    "a colleague disappears for a while",
    "tracking dropped, nobody visible",
)
