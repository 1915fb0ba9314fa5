"""Kinds of place that robots, people and things are tracked in. It is model-written.

Each line has the words by which a zone of that kind is named, and then what else the place is
called, what it holds and what is done there. A small model knows little from a bare name such as
"dock", so it compares a question with these too.
"""

_KINDS = """
dock, loading, shipping, dispatch, receiving, inbound, outbound: loading bay; unloading cargo; trucks and trailers; shipping and receiving; goods in and out; delivering freight; loading ramp
charger, charging, charge: charging station; recharging the battery; plugged in; power outlet; topping up energy; electricity supply; low battery
rack, racking, aisle: shelving; storage bay; picking items; pallet storage; stock and inventory; warehouse aisle; storage bins
shelf, shelves, shelving: ledge; bookcase; wall rack; storage shelves; plank on the wall; stored up high
conveyor: moving belt; rollers; sorting line
packing, pack: packing table; wrapping parcels; boxing orders
assembly: production line; putting parts together
inspection, quality: quality control; checking parts
maintenance, repair, service: being repaired; servicing; fixing a fault
desk, workstation: office table; cubicle; typing on a computer; office chair; doing paperwork; keyboard and monitor; own workspace
kitchen, kitchenette, pantry, canteen, cafeteria: break room; making coffee or tea; eating lunch; fridge; microwave; cooking food; snacks and drinks
meeting, conference: boardroom; giving a presentation; team discussion; video call; attending a talk; projector and whiteboard
printer, copier, print: photocopier; printing documents; scanning pages; paper tray; ink and toner; making copies
entrance, entry, door, lobby, reception, foyer, exit, gate: front door; doorway; way in to the building; reception desk; welcoming visitors; entrance hall; badge reader and turnstile
workbench, bench, worktable: work table; work surface; vice and clamps; carpentry and repairs; workshop table; countertop
table: dining table; tabletop
cart, trolley: wagon; handcart; wheeled platform; pushed on wheels; dolly; wheelbarrow
sink, basin: washbasin; water tap; washing hands; rinsing and cleaning; drain and plumbing; soap and running water
cabinet, cupboard, locker, closet: drawers; locked storage; wardrobe; behind closed doors; storage chest
bin, trash, waste, rubbish: garbage; throwing away; recycling
hall, hallway, corridor: passage; walkway
stairs, stair, staircase, stairwell: steps; climbing to another floor
elevator, lift: riding to another floor
toilet, bathroom, restroom, wc: lavatory; shower; bathtub
bedroom, bed: sleeping at night; mattress and pillow
living, lounge, sofa: living room; couch; watching television
laundry: washing machine; clothes
garage, parking: car park; parked cars; parking lot
garden, yard, lawn: grass and flowers; courtyard; outdoors
lab, laboratory: experiments; test samples
server: server room; data centre
ward, clinic: hospital; patient beds; nurses
pharmacy: medicines; drugs
freezer, cold: cold store; frozen goods
classroom: school; lessons
shop, checkout, till: cash register; paying; supermarket
field, orchard, greenhouse, barn: farm; crops; harvest
"""  # noqa: E501

# Other places that a site may well lack.
_OTHERS = """roof, basement, cellar, attic, balcony, street, bridge, tunnel, park, forest, beach,
    river, lake, airport, helipad, runway, train station, church, restaurant, hotel, bank, library,
    museum, gym, stadium, theatre, factory, shed, tower, prison, nursery, studio, swimming pool,
    sauna, playground, boiler room, paint booth, city, mountain, moon"""
# Matters that tracks say nothing about.
_MATTERS = """the weather; temperature; price and cost; salary; colour; size and weight; a password;
    software update; a crash or collision; fire and smoke; broken or damaged; theft; feelings and
    mood; sport results; music; a joke; news and politics; a recipe; the owner or maker; serial
    number; battery percentage; an error message; email and phone number; animals"""


def _split(text: str, mark: str) -> tuple[str, ...]:
    return tuple(" ".join(part.split()) for part in text.split(mark))


_LINES = [_split(line, ":") for line in _KINDS.strip().splitlines()]
KINDS = {_split(names, ","): _split(phrases, ";") for names, phrases in _LINES}
KINDS |= {(name,): () for name in _split(_OTHERS, ",")}
MATTERS = _split(_MATTERS, ";")
AT_REST = ("stopped", "waiting", "staying", "resting", "not moving", "hanging out", "was present")
