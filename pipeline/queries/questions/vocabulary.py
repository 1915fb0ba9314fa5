"""The English that search understands, as tables of words and their roles.

Entries have commas between them. A `*` marks a word that takes the regular endings, and a `|`
divides the alternatives for one word.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import product

from pipeline.tracks.phases import Kind


class Role(Enum):
    # Verbs.
    STOP = auto()
    STAY = auto()  # a stop or, given a long time, a whole visit
    MOVE = auto()
    GO = auto()  # a move only where no place follows
    TURN = auto()
    VANISH = auto()
    VISIT = auto()
    LEAVE = auto()
    ARRIVE = auto()
    PASS = auto()
    SEEN = auto()  # a gap when negated
    SIGNAL = auto()  # the same, even at a place
    CEASE = auto()  # negates only those two
    # Words before a place.
    AT = auto()
    FROM = auto()
    TO = auto()
    VIA = auto()
    THE = auto()
    A = auto()
    AREA = auto()
    # Joints.
    THEN = auto()
    AFTER = auto()
    BEFORE = auto()
    AND = auto()
    OR = auto()
    OBJECT = auto()  # what follows is not the track that is asked about
    # The rest.
    FIRST = auto()
    LAST = auto()
    LONGEST = auto()
    SHORTEST = auto()
    WHERE = auto()
    WHERE_IS = auto()
    EARLIER = auto()
    NOW = auto()
    NOT = auto()
    AUXILIARY = auto()
    FILLER = auto()
    VAGUE = auto()  # can't be checked, and leaves an answer true
    UNSUPPORTED = auto()  # can't be checked, and may make an answer false
    TIME = auto()
    # What the scanner finds outside these tables.
    TRACK = auto()
    GROUP = auto()
    ZONE = auto()
    DURATION = auto()
    RECENT = auto()
    IDENTIFIER = auto()
    WORD = auto()


PHASES: dict[Role, Kind] = {
    Role.STOP: "stationary",
    Role.STAY: "stationary",
    Role.MOVE: "moving",
    Role.GO: "moving",
    Role.PASS: "moving",
    Role.TURN: "turning",
    Role.VANISH: "unobserved",
}

_GO = "go|goes|going|went|gone"
_COME = "come*|came"
_TAKE = "take*|took|taken"
_ITS = "the|its|his|her|their|a"

_ROLES = {
    Role.STOP: f"""
        stop*, stoppage*, wait*, halt*, pause*, park*, idle*, rest*, stand*, stood, sit*, sat,
        seated, still, stationary, static, motionless, immobile, immobilised, immobilized,
        unmoving, unmoved, inactive, inactivity, dormant, standstill*, standby, downtime, stall*,
        stuck, stranded, frozen, freeze*, froze, queue*, dwell*, dwelt, lie*, lying, lay, lain,
        laid, sleep*, slept, asleep, nap*, doze*, delay*, detained, holdup*, hold*|held up,
        hold*|held position|still, held, on hold, at rest, layover*, stopover*, pit stop*,
        stop*|cease*|quit* moving|driving|walking, pull* up|over|in, {_COME} to rest,
        {_COME}|brought|ground to a halt|stop|standstill|rest, at a halt|stop|standstill,
        {_TAKE}|on|have|had|having a break|breather|rest|pause, stay*|remain* put, in place,
        in one place|spot, put|puts|putting|set|sets|setting|laid down, placed, stored, stowed,
        stashed, kept, deposited, abandoned, put away, stationed, settle*, camp*, untouched,
        {_COME} to a complete|full|dead|total halt|stop|standstill|rest, {_GO} nowhere, perch*,
        zero speed|velocity|movement|motion, speed|velocity zero, speed|velocity of|was zero,
        docked, berthed, moored, anchored, planted, positioned, situated, holed|laid up, chill*,
        stand*|stood by, at ease, in position, unattended, inert, immobility, stillness,
        wait* its|his|her|their turn, cease* to move, not {_GO} anywhere, without leaving,
        do|does|did|doing nothing, speed|velocity 0, stop* off, holding, stop* point|place""",
    Role.STAY: """
        stay*, remain*, linger*, loiter*, spend*, spent, hang*|hung, hang*|hung out|about, dawdle*,
        tarry, tarried, lounging, occupy, occupies, occupied, occupying, stint*, port of call,
        stick* around, stuck around, kill*|pass* time, bide* its|his|her|their time""",
    Role.MOVE: """
        move*, movement*, motion, in motion, on the move, budge*, drive*, drove, driven, travel*,
        walk*, roll*, ride*, rode, fly, flies, flew, flying, sail*, cruise*, wander*, roam*,
        stroll*, navigate*, proceed*, carry, carries, carried, carrying, transport*, haul*,
        transfer*, relocate*, shift|shifts over, shifted, in transit, transit*, underway,
        under way, shuttle*, commute*, displacement*""",
    Role.GO: f"""
        {_GO}, {_COME}, head*, run*, ran, trip*, journey*, route*, leg, legs, taken, bring*,
        brought, sent, make*|made {_ITS} way, on {_ITS} way, en route, transition*""",
    Role.TURN: """
        turn*, rotate*, rotation*, pivot*, veer*, swerve*, spin*, spun, u turn*, cornering,
        cornered, change* direction|course|heading, turn*|round* a|the corner, turn* around""",
    Role.VANISH: f"""
        unobserved, unseen, untracked, undetected, unaccounted, unreachable, untraceable,
        unresponsive, unavailable, invisible, gap*, lose*, lost, loss, losses, missing, absent,
        absence*, disappear*, disappearance*, vanish*, offline, off line, dropout*, drop* out,
        outage*, blackout*, black* out, silent, silence*, disconnect*, disconnection*, hidden,
        occluded, occlusion*, obscured, blind spot*, dead zone*|spot*, {_GO} dark|quiet|blank,
        off the radar|grid|map|air, out of range|reach|touch|frame,
        hole*|break*|lapse*|interruption* in, no idea|clue, unknown, blind to, unmonitored,
        unrecorded, unreported, awol, mia, not know|tell, nobody|none knew|saw,
        nobody could see|tell|find, can not tell, miss, misses, missed, undetectable,
        had|have|has nothing on|for|from|about, off grid|radar, discontinuity, discontinuities,
        drop*|fall*|fell|slip*|{_GO} off the|our radar|grid|map|air|screen|sensor*, no eyes on,
        slip*|fall*|fell|drop*|fade* out of sight|view|range|coverage, {_GO} cold, fade* out|away,
        blank stretch|period|spell|spot|interval, blanks""",
    Role.VISIT: f"""
        visit*, present, presence, call* at|in, drop*|pop*|swing*|swung|{_COME} by|in,
        show*|shown|turn* up, pop*|drop* into, pay*|paid a visit, in and out of, appear*,
        attend*""",
    Role.LEAVE: f"""
        leave*, left, depart*, departure*, exit*, quit*, vacate*, set|sets|setting off|out,
        pull* out|away, origin,
        start*|begin*|began|begun|originate*|commence* at|in|on|from|out|off,
        {_GO}|{_COME}|get*|got|walk*|move*|drive*|drove|step*|taken out, removed,
        move*|walk*|drive*|drove|get*|got|pull*|{_GO} away""",
    Role.ARRIVE: """
        arrive*, arrival*, reach*, enter*, entry, entries, return*, get*|got to|into, made it,
        end*|wind*|wound|finish* up, destination, bound for,
        end*|finish*|land*|terminate*|conclude* at|in|on, set foot""",
    Role.PASS: "pass*, cross*, traverse*",
    Role.SEEN: """
        see*, seen, saw, spotted, sighted, sighting*, observe*, detect*, tracked, visible, locate*,
        find*, found, heard, hear, known, recorded, logged, online, connected, reachable, available,
        picked up by, pick* up on, sensed, sense, monitored, register*, accounted for,
        in sight|view|range, eyes on""",
    Role.SIGNAL: """
        signal*, sight, view, track*, trace*, sign, contact, coverage, connection, connectivity,
        visibility, data, reading*, fix, fixes, position*, location*, observation*, detection*,
        update*, report*, telemetry, feed, transmit*, transmission*, send*, respond*, ping*,
        sensor*, camera*, radar, tracker*, gps, localisation, localization, whereabouts,
        coordinate*, pose, poses, sensing, measurement*, heartbeat*, trail""",
    Role.CEASE: "cease*, fail*, lack*, interrupted, interruption*, cut out|off",
    Role.AT: """
        at, in, on, by, near, inside, within, around, beside, besides, next to, close to, upon,
        alongside, under, underneath, beneath, behind, atop, on top of, in front of, among,
        amongst, between, over, nearby, adjacent to""",
    Role.FROM: "from, out of, off",
    Role.TO: "to, into, onto, toward, towards",
    Role.VIA: "through, thru, via, past, across, along, by way of",
    Role.THE: "the, its, his, her, their, our, my, your, this, that, these, those",
    Role.A: "a, an, any, some, one of",
    Role.AREA: "zone*, area*, room|rooms, place|places, spot|spots, region*, station|stations",
    Role.THEN: """
        then, next, subsequent, later, later on, afterwards, afterward, subsequently, thereafter,
        followed by, the following|ensuing|succeeding,
        after that|this|which, following that|this, from there, onward, onwards""",
    Role.AFTER: """
        after, following, followed, follows, having, preceded by, before that|this, subsequent to,
        succeeding, done at|with|in, finish* with, upon leaving, later than,
        was|had|has finished at""",
    Role.BEFORE: """
        before, prior to, ahead of, preceding, precede*, lead*|led up to,
        previous to, earlier than""",
    Role.AND: "and, but, plus",
    Role.OR: "or",
    Role.OBJECT: "for a|an, with, because, due to, owing to",
    Role.FIRST: """
        first, earliest, initial, initially, originally, 1 st, oldest, opening, original,
        soonest, most early|old, first ever, debut, inaugural, maiden, earliest starting""",
    Role.LAST: """
        last, latest, final, most recent|recently, newest, freshest, up to date, most up to date,
        most current|late|lately|new, concluding, closing stop|stay|visit|wait, ultimate,
        how recently, last ever|thing, lastly""",
    Role.LONGEST: """
        longest, lengthiest, slowest, most time|prolonged|extended|protracted, biggest, greatest,
        largest, max, maximum, peak, record stay|stop|wait|dwell, longest lasting|running,
        top dwell|stop|wait|stay, stay*|wait*|stop* the most, maximal, highest, worst,
        most long|duration|lengthy|lasting|seconds|minutes|hours, most drawn out,
        most amount of time, record breaking|setting|length, personal best|record,
        all time record|high""",
    Role.SHORTEST: """
        shortest, briefest, quickest, fastest, minimum, minimal, smallest, least time,
        most short|brief|quick, lowest duration|time""",
    Role.WHERE: "where, which|what zone*|place*|area*|room*|location*, whereto",
    Role.WHERE_IS: "where is|are",
    Role.EARLIER: "previous, previously, earlier, beforehand, prior, the preceding",
    Role.NOW: "now, currently, current, at present, at the moment",
    Role.NOT: "not, no, never, without, cannot, unable, nobody, none, nothing, nowhere, no longer",
    Role.AUXILIARY: "did, does, do, was, were, is, are, has, have, had",
    Role.FILLER: """
        when, what, which, who, whom, whose, why, how, how long, whether, if, be, been, being, am,
        can, could, would, will, should, may, might, it, he, she, they, them, him, i, me, we, us,
        you, itself, himself, herself, themselves, of, for, as, so, up, down, out, about, back,
        there, here, ever, just, also, too, very, really, actually, exactly, again, once, while,
        whilst, until, till, during, all, each, every, either, both, own, such, like, please,
        thanks, show*, shown, tell, give, get*, got, gotten, list, search, look, look* for|up,
        pull up the, fetch me, check, display, identify, know, want, need, wonder*, let, make*,
        made, doing, done, put, take*, took, keep*, became, become*, happen*, occur*, occurrence*,
        time*, moment*, period*, occasion*, instance*, case|cases, event*, episode*, interval*,
        stretch, stretches, spell*, span*, duration*, length, record|records, history, log|logs,
        activity, timestamp*, lasts, lasted, lasting, start*, begin*, began, begun, end*, finish*,
        continue*, eventually, finally, recent, recently, lately, straight, directly, direct, right,
        immediately, soon, shortly, completely, entirely, fully, totally, temporarily, simply,
        somewhere, anywhere, anything, something, anytime, whenever, a while|bit, awhile,
        at all|once, at any|some|what|which|one point|time|times|stage|moment,
        in total|all|question|particular, in a row, in one go, at a time|stretch, on end,
        in that|this order|sequence, in order|sequence, sequence*, continuous, continuously, single,
        uninterrupted, unbroken, nonstop, on which|what occasion*, in|at|during which, able,
        supposed, way, one, ones, anymore, any more|longer, system, any idea, evidence, confirm,
        retrieve, query, name, window, timeframe, using, hey, hi, ok, okay, yes, pls, plz, thx,
        thank you, kindly, determine, establish, flag, filter, sort, sorted, rank, ranked, select,
        provide, specify, indicate, pinpoint, highlight, extract, obtain, verify, review, document,
        inspect the, examine, recall, remind me, help me, dig* up|out, bring up,
        pull it|that|this up, figure|work out, point me to, wants|needs|asks|asked to know, true,
        the hour when|which|in|at|of, involving, concerning, regarding, relative to, according,
        according to, amount of time, as far as, to the best of my|our|your knowledge, actual,
        account for, several|many times, more than once, of the day, in chronological order,
        chronologically, by time|date, itinerary, timeline, trajectory, chronology,
        in the|its route|journey|path|data|dataset,
        someone|somebody said|says|told|reported|mentioned|claims, how far back, these days,
        compare, choose, pick the, in that|this direction,
        for the|my|our|an audit|report|review|record|records|log,
        for the|my|our|an incident|safety|shift log|report|review""",
    Role.VAGUE: """
        long, longer, lengthy, prolonged, extended, ages, brief, briefly, short, quick, momentarily,
        how many|often|much, count, total, usually, typically, often, quickly, slowly, suddenly,
        only, together, not for long, not long|briefly, early""",
    Role.UNSUPPORTED: """
        except, excluding, apart|aside from, other|rather than, instead, outside, away from,
        far from, neither, nor, unless, avoid*, skip*, bypass*, else, elsewhere, always,
        twice, thrice, second, third, fourth, fifth, penultimate, most, least, average,
        simultaneously, same time, meet, meets, met, faster, slower, fast, speed*,
        farthest, furthest, nearest, closest, how far, distance, backwards, clockwise,
        anticlockwise, counterclockwise, turn* left|right, than""",
    Role.TIME: """
        today, yesterday, tomorrow, tonight, overnight, morning*, afternoon*, evening*, night*,
        noon, midday, midnight, lunchtime, o clock, ago, since, weekend*, week|weeks, month|months,
        year|years, monday, tuesday, wednesday, thursday, friday, saturday, sunday, january,
        february, april, june, july, august, september, october, november, december""",
}

# Words for what is tracked. A general word fits any track of its class. A particular one may not.
_SUBJECTS = {
    "machine": (
        """robot*, bot*, machine*, vehicle*, agv*, amr*, fleet, automaton*, droid*,
        one|member from|of our|the fleet""",
        """forklift*, tug*, tugger*, rover*, drone*, truck*, lorry, van, car, cars, bus, boat*,
        ship, ships, vessel*, carrier*, transporter*, hauler*, mover*, humanoid*""",
    ),
    "person": (
        """person*, people, someone, somebody, anyone, anybody, everyone, everybody, human*,
        worker*, employee*, staff, staffer*, staff member*, colleague*, coworker*, co worker*,
        individual*, occupant*, personnel""",
        """pedestrian*, man, men, woman, women, guy*, lady, visitor*, guest*, operator*, customer*,
        technician*, engineer*, nurse*, patient*, resident*, child, children, passerby""",
    ),
    "thing": (
        "object*, thing*, item*, asset*, tag|tags, equipment, gear",
        """tool*, toolbox, toolboxes, toolkit*, kit|kits, box, boxes, crate*, pallet*, parcel*,
        package*, container*, tote*, bag|bags, tool chest|case|box|kit""",
    ),
    "": ("unit|units, device*, target*", "picker*, courier*, runner*"),
}

_COMPARISONS = {
    "over": """
        more|longer|greater|bigger|larger|higher than|then|of|that, more|longer time than,
        superior to, outstay*, well|way|far over|past|beyond|above, gt, over, above, beyond, past,
        exceed*, in excess of, upwards of, top*, outlast*, overstay*, surpass*, overran, overrun*,
        north of, after""",
    "from": """
        at least, at the very least, no|not less|shorter|fewer|smaller than, minimum, minimum of,
        min, not under|below, more|longer|greater than or equal to,
        equal to or more|greater than""",
    "under": """
        less|shorter|fewer|briefer|quicker|faster|smaller|lower than|then|of|that, less time than,
        inferior to, sub, lt, under, below, before, over before, shy of,
        short of, fall*|fell short of, not last|reach|take|hit, not even""",
    "up to": """
        at most, no|not more|longer than, up to, within, inside, inside of, maximum, maximum of,
        less|shorter|smaller than or equal to, equal to or less|shorter than, not above|beyond,
        max, not over|exceed|exceeding, never exceed*, not last|stay more|longer than""",
    "about": "about, around, roughly, approximately, nearly, almost, exactly",
    "between": "between",
    "recent": "the|this last|past|previous|preceding, last, previous",
}
_TRAILING = {
    "from": "or|and more|longer|over|above|up, plus, at least, minimum, min, and counting",
    "up to": "or less|shorter|under|fewer|below, at most, maximum, max, tops",
    "passed": "had|have|has passed|elapsed, was|were up, passed|elapsed, went|gone by, had gone by",
    "ago": "ago, earlier",
}
_UNITS = {
    1: "s, sec, secs, second, seconds",
    60: "min, mins, minute, minutes",
    3600: "h, hr, hrs, hour, hours",
    86_400: "d, day, days",
    604_800: "week, weeks",
}
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_AMOUNTS = {
    0.25: "a quarter of an, quarter of an, a quarter, quarter",
    0.5: "half a|an, a half, half",
    0.75: "three quarters of an",
    1: "a|an, a|an|one full|whole",
    2: "a couple of, a couple",
    100: "a|one hundred",
}

# Words that tell one place from another of its kind.
_SIDES = """
    north, south, east, west, northern, southern, eastern, western, left, right, upper, lower, top,
    bottom, front, back, rear, middle, central, upstairs, downstairs, inner, outer"""

ADVERB_ENDINGS = ("tly", "ely", "lly", "sly", "dly", "gly", "ily", "rly", "mly")
# These may stand for any track, where none is a person.
PRONOUNS = ("someone", "somebody", "anyone", "anybody", "everyone", "everybody")

Phrase = tuple[str, ...]


def _forms(word: str) -> set[str]:
    """It makes some forms that English lacks, which no one then types."""
    if not word.endswith("*"):
        return {word}
    word = word[:-1]
    stems = {word.removesuffix("e")} if word.endswith("e") else {word, word + word[-1]}
    plural = f"{word}es" if word.endswith(("s", "sh", "ch")) else f"{word}s"
    return {word, plural, *(stem + ending for stem in {*stems, word} for ending in ("ed", "ing"))}


def _phrases(entries: str) -> Iterator[Phrase]:
    for entry in filter(str.strip, entries.split(",")):
        words = [set().union(*map(_forms, word.split("|"))) for word in entry.split()]
        yield from product(*words)


def _nouns(entries: str) -> Iterator[Phrase]:
    """Without the endings of verbs, since "tugging" and "packaged" name no track."""
    return _phrases(re.sub(r"(\w+)\*", r"\1|\1s", entries))


# Where two roles share a phrase, the one that is listed first has it.
ROLES = {phrase: role for role in reversed(_ROLES) for phrase in _phrases(_ROLES[role])}
# Each with its class, and whether it is a general word.
SUBJECTS = {
    phrase: (name, general)
    for name, both in _SUBJECTS.items()
    for entries, general in zip(both, (True, False), strict=True)
    for phrase in _nouns(entries)
}
COMPARISONS = {phrase: name for name, own in _COMPARISONS.items() for phrase in _phrases(own)}
TRAILING = {phrase: name for name, own in _TRAILING.items() for phrase in _phrases(own)}
UNITS = {word: seconds for seconds, own in _UNITS.items() for (word,) in _phrases(own)}
NUMBERS = {word: number for number, word in enumerate(_SMALL.split())}
NUMBERS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
AMOUNTS = {phrase: amount for amount, own in _AMOUNTS.items() for phrase in _phrases(own)}
SIDES = {word for (word,) in _phrases(_SIDES)}
LONGEST_PHRASE = max(map(len, [*ROLES, *AMOUNTS, *COMPARISONS]))

# What else a caption may say for a word of the question.
SAME_IN_CAPTIONS = {
    "stationary": ("stop", "wait", "halt", "pause", "park", "idle", "stand", "stood", "stationary"),
    "moving": ("move", "drive", "drove", "walk", "travel", "went"),
    "turning": ("turn", "rotate", "swerve", "veer"),
    "unobserved": ("lost", "missing", "offline", "disappear", "vanish"),
    "person": ("person", "people", "someone", "somebody", "human", "worker", "pedestrian"),
}
