"""Kinds of place that robots, people and things are tracked in. It is model-written.

Each entry has the words by which a zone of that kind is named, and then what else the place is
called, what it holds and what is done there. A small model knows little from a bare name such as
"dock", so it compares a question with these too.
"""

_KINDS = """
dock, loading, shipping, dispatch, despatch, receiving, inbound, outbound: loading bay;
    unloading cargo; trucks, lorries and trailers; truck bay;
    shipping and receiving; goods in and out; freight; making a delivery; loading ramp;
    dropping off a load; handing over a shipment; drop-off point.
charger, charging: charging station; recharging the battery; plugged in; power outlet; energy;
    topping up; electricity supply; low battery; battery cells; refuelling; power pad; power point;
    drawing current.
rack, racking, aisle: shelf; shelves; shelving; aisles; storage slot; picking items;
    pallet storage; stock;
    inventory; storage bins; retrieving goods from storage; stacked boxes; merchandise; pick face.
shelf, shelves, shelving: ledge; bookcase; books; rack; racking;
    storage shelves; plank on the wall; mantel;
    stored up high; wall-mounted board; open storage; upper tier.
conveyor: conveyor belt; rollers; sorting line.
packing, pack: packing table; wrapping parcels; boxing orders.
assembly: production line; putting parts together.
inspection, quality: quality control; checking parts.
maintenance, service: being serviced; fixing a fault.
wash, washing: wash bay; car wash.
desk, workstation: office table; cubicle; typing on a computer; office chair; doing paperwork;
    keyboard and monitor; own workspace; own seat; working on a laptop; writing emails; coding.
kitchen, kitchenette, pantry, canteen, cafeteria: break room; making coffee; tea and kettle; fridge;
    eating lunch; microwave; cooking food; snacks and drinks; mugs and dishes; a meal; water cooler;
    dishwasher; oven and stove.
meeting, conference: boardroom; giving a presentation; team discussion; video call; a briefing;
    attending a talk; projector and whiteboard; team huddle; stand-up; interview; group session.
printer, copier, print: photocopier; printing documents; scanning pages; paper tray; ink and toner;
    making copies; hard copy; fax; xerox; collecting pages; laser or inkjet machine.
entrance, entry, door, lobby, reception, foyer, exit, gate: front door; doorway; front desk;
    way in to the building; welcoming visitors; vestibule; badge reader; turnstile; threshold;
    porch.
workbench, bench, worktable: work table; work surface; vise; vice; clamps; carpentry; woodworking;
    workshop table; countertop; table; where repairs are done; assembly table; craftsman's station.
table: dining table; tabletop.
cart, trolley: wagon; handcart; hand truck; wheeled platform; pushed on wheels; dolly; barrow;
    buggy; casters; rolling stand.
sink, basin: washbasin; water tap; faucet; washing hands; rinsing and cleaning; drain; plumbing;
    soap; running water; washing up; washing station.
cabinet, cupboard, locker, closet: drawers; locked storage; wardrobe; behind closed doors; dresser;
    storage chest; shut away; enclosed storage unit; sideboard.
bin, trash, waste, rubbish: garbage; throwing away; recycling.
hall, hallway, corridor: passage; walkway.
stairs, stair, staircase, stairwell: steps; climbing to another floor.
elevator, lift: riding to another floor.
toilet, bathroom, restroom, wc: lavatory; shower.
bedroom, bed: sleeping at night; mattress and pillow.
living, lounge, sofa: living room; couch; watching television.
laundry: washing machine; clothes.
garage, parking: car park; parked cars; parking lot.
garden, yard, lawn, terrace: grass and flowers; courtyard; outdoors.
lab, laboratory: experiments; test samples.
server: server room; data centre.
mail, post: mail room; post office.
ward, clinic, infirmary: hospital; patient beds; nurses; first aid room.
pharmacy: medicines; drugs.
freezer, cold: cold store; frozen goods.
classroom: school; lessons.
shop, checkout, till: cash register; paying; supermarket.
field, orchard, greenhouse, barn: farm; crops; harvest
"""

# Other places that a site may well lack.
_OTHERS = """roof, rooftop, patio, basement, cellar, attic, balcony, street, bridge, tunnel, park,
    forest, beach, river, lake, airport, helipad, runway, train station, bus stop, petrol station,
    harbour, church, restaurant, bakery, pub, hotel, bank, library, museum, gym, stadium, theatre,
    auditorium, factory, shed, tower, prison, nursery, studio, swimming pool, sauna, playground,
    boiler room, paint booth, welding station, lathe, drill press, vending machine, city, mountain,
    moon"""
# Matters that tracks say nothing about.
_MATTERS = """the weather; temperature; price and cost; salary; colour; size and weight; a password;
    software update; a crash or collision; fire and smoke; broken or damaged; theft; feelings and
    mood; sport results; music; a joke; news and politics; a recipe; the owner or maker; serial
    number; battery level; a poem or story; an error message; email and phone number; animals"""


def _split(text: str, mark: str) -> tuple[str, ...]:
    return tuple(" ".join(part.split()) for part in text.split(mark))


_LINES = [_split(line, ":") for line in _KINDS.split(".")]
KINDS = {_split(names, ","): _split(phrases, ";") for names, phrases in _LINES}
KINDS |= {(name,): () for name in _split(_OTHERS, ",")}
MATTERS = _split(_MATTERS, ";")
UNSEEN = _split(
    """lost from tracking; dropped out of view; the signal was lost; no data from the sensor;
    could not be detected; its position was unknown; disappeared; a gap in coverage""",
    ";",
)
PLACES = {name for names in KINDS for name in names}
PHRASES = {phrase for own in KINDS.values() for phrase in own}
AT_REST = ("stopped", "waiting", "staying", "resting", "not moving", "hanging out", "was present")
