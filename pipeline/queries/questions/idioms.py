"""The second pass over a question: turns of phrase whose words stand apart, or mean more together.

Patterns are matched against whole items, in lower case. A name or a duration stands there as
`<track>`, `<zone>` or `<duration>`, so that no pattern can take a part of one.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from pipeline.queries.questions.durations import BARE, compared
from pipeline.queries.questions.scanner import ARTICLES, PLACE_VERBS, PREPOSITIONS, Item
from pipeline.queries.questions.vocabulary import Role

_SHOWN = {
    Role.TRACK: "<track>",
    Role.GROUP: "<track>",
    Role.ZONE: "<zone>",
    Role.DURATION: "<duration>",
}
_NOUNS = {Role.WORD, Role.IDENTIFIER}
_PICKS = {Role.FIRST, Role.LAST, Role.LONGEST, Role.SHORTEST}
_FEW = r"(?:\S+ ){0,6}?"
_MORE = "(?:more|longer|greater|bigger|larger|higher)"
_LESS = "(?:less|shorter|fewer|briefer|quicker|smaller|lower)"
_REST = (
    r"(?:(?:any|every|all)(?: of)?(?: the| its| his| her| their)? (?:others?|rest)"
    r"|the (?:others|rest)|ever(?: before)?|all)"
)
_LIMIT = "(?:limit|threshold|mark|cutoff|cut off|allowance|budget|maximum|minimum|max|target|rule)"
_THAT = f"(?:it|that|this|(?:the|that|this|its|a) (?:{_LIMIT}|<duration>))"
_SENSOR = r"(?:sensor|camera|tracker|tracking|system|radar|lidar)s?"
_FAILS = r"(?:not(?: able to)?|no longer|unable to|(?:stop|quit)\w*|(?:fail|ceas)\w* to)"

# The groups of a match take the role. If it has none, all of it does.
_IDIOMS = [
    (Role.LONGEST, rf"({_MORE}) {_FEW}(than {_REST})"),
    (Role.SHORTEST, rf"({_LESS}) {_FEW}(than {_REST})"),
    (Role.LONGEST, rf"(?:outlast|exceed|beat|surpass)\w* {_REST}"),
    (Role.FIRST, rf"(?:(?:came|comes|come) )?(?:before|earlier than|ahead of) {_REST}"),
    (Role.LAST, rf"(?:(?:came|comes|come) )?(?:after|later than|more recent than) {_REST}"),
    (Role.LONGEST, r"(?:duration|length) (?:in )?(?:descending|desc|decreasing)"),
    (Role.SHORTEST, r"(?:duration|length) (?:in )?(?:ascending|asc|increasing)"),
    (Role.LONGEST, rf"(top) {_FEW}(by (?:duration|length))"),
    (Role.LONGEST, rf"(?:linger|stay|wait|remain|spen|s[ai]t|dwel)\w* {_FEW}(the most)$"),
    (Role.LONGEST, r"(the most)(?: that)? <track> (?:has |had )?ever"),
    (Role.LONGEST, r"(?:<track>|its|his|her|their) (?:\S+ )?(record) (?:for|of) (?:time|\w+ing)"),
    (Role.LONGEST, r"the (longer|more long)|(?:stop|stay|pause|wait) (more long)(?! than)"),
    (Role.LAST, r"the more (?:recent|late)|(?:closest|nearest) to (?:now|the present)"),
    (Role.FIRST, r"(?:stop|stay|visit|halt|wait) ((?:number |no )?(?:one|1))(?! of)"),
    (Role.FILLER, r"(?:top|bottom) (?:one|result|hit|row|entry)"),
    (Role.FILLER, r"(?:i|we) (?:(?:should|can|do|would) )?(?:go|went)"),
    (Role.FILLER, r"should (?:i|we) go"),
    (Role.FILLER, r"(?:start|starting|end|ending) (point) (?:is|was)"),
    (Role.STAY, r"(pass|passes|passed|clock\w*|log|logs|logged) <duration>"),
    (Role.STAY, r"(?:longest|slowest|quickest|fastest|most time) (to (?:leave|depart|move on))"),
    (Role.STAY, r"(done (?:at|with)|finish\w* (?:at|with))(?: the)? <zone> (?:in )?<duration>"),
    (Role.FILLER, r"(?:i|we) (?:am |was |were |have been )?(?:told|heard|think|believe|recall)"),
    (
        Role.FILLER,
        r"the (bit|part|segment|portion|clip|section)(?= where| when| of| for)",
    ),
    (Role.SEEN, rf"{_SENSOR} (?:last |first |latest )?(pick\w* up)"),
    (
        Role.VANISH,
        rf"{_SENSOR} (?:(?:did|does|could|can|was|were|is|has|had|ever) )*"
        rf"({_FAILS} (?:pick\w* up|follow\w*|receiv\w*|captur\w*|perceiv\w*|recogni\w*|catch\w*"
        r"|hav\w*|get\w*|show\w*|read\w*|cover\w*))",
    ),
    (Role.VANISH, rf"(?:not|outside)(?: on| in| of| under)?(?: the| our| any)? {_SENSOR}"),
    (Role.VANISH, r"outside(?: of)?(?: the| our)? (?:coverage|range|view|field of view)"),
    (Role.VANISH, rf"(?:{_SENSOR}|signal|feed) {_FEW}((?:break|breaks|broke|go|goes|went) down)"),
]

# What says, from anywhere in the text, how a bare duration is meant. The first that fits decides.
_COMPARISONS = [
    ("from", rf"no less|not less|or (?:even )?{_MORE}|and then some|at (?:the very )?least"),
    ("up to", rf"no more|not more|no longer than|or (?:even )?{_LESS}|at (?:the )?most"),
    (
        "over",
        rf"(?:exceed|overstay|outstay|overrun|overran|outlast|surpass|breach|violat|overshoot)\w*"
        rf"|{_MORE}(?! bound| limit)|too long|not enough|overtime|overdue|in excess"
        rf"|(?:(?:go|goes|going|went|gone|run|runs|ran) )?(?:over|above|beyond|past)(?= {_THAT})"
        rf"|(?:break|breaks|broke|broken|cross\w*|pass\w*|top\w*)(?= {_THAT})"
        r"|(?:go|goes|went|run|runs|ran) over$",
    ),
    (
        "under",
        rf"{_LESS}(?! bound| limit)|(?:fall|falls|fell) short(?: of)?|undercut\w*|too short|sooner"
        rf"|(?:under|below|within|inside|before)(?= {_THAT})",
    ),
    ("from", r"lower (?:bound|limit)|minimum|minimal|min|floor|a good(?= <duration>)"),
    ("up to", r"upper (?:bound|limit)|maximum|maximal|max|cap|capped|ceiling|limited"),
    ("from", r"(still) (?:not|at|in|on|there|\w+ing)"),
]
_BESIDE_LIMITS = (
    rf"{_LIMIT}|than|allow\w*|permit\w*|expect\w*|requir\w*|suppos\w*|normal|usual|even|quite"
    r"|later|elapsed?|well|good|too long|too short"
)
_OPPOSITES = {BARE: "under", "from": "under", "over": "up to", "under": "from", "up to": "over"}
_NOT = r"not|without|fail\w* to|unable to"
_NOT_SO_LONG = (
    rf"({_NOT}) (?:even |quite |manage to )*(?:stay|remain|spend|linger|wait|last)\w*"
    rf"|((?:{_NOT}|never)(?: even| quite| manage to)*"
    r"(?: reach\w*| hit| last\w*| take| make it to| get to| arrive to| as long as| go| run)?)"
    r"(?: for| a| the| full)* <duration>"
    r"|((?:ignor|exclud|discard|skip|omit)\w*|filter out|nothing)(?: \w+){0,2} <duration>"
)

# What asks for the stop on one side of the only zone.
_PLACE = "(?:stop|step|place|point|zone|location|position)"
_TO_ZONE = r"(?:to|into|for|reach\w*|arriv\w*(?: at| in)?)(?: the)? <zone>"
_FROM_ZONE = r"(?:from|leav\w*|left|depart\w*|exit\w*|out of)(?: the)? <zone>"
_SIDES = {
    Role.BEFORE: rf"predecessor|anterior|backtrack|upstream|back (?:one|a) {_PLACE}"
    rf"|{_PLACE} (?:back|earlier)(?= from| than)|preceded by (?:which|what)|after \w+ing where"
    rf"|(?:previous|prior|preceding) {_PLACE}|and before(?: that)?$"
    rf"|{_PLACE} that (led|brought) <track> {_TO_ZONE}|where had <track> (just been) when"
    rf"|(origin|source|(?:start|starting|departure) {_PLACE}) {_FEW}{_TO_ZONE}"
    rf"|where {_FEW}(until|till|(?={_TO_ZONE} (?:begin|start|originate))\S+)",
    Role.AFTER: rf"successor|posterior|downstream|(?:forward|ahead) (?:one|a) {_PLACE}"
    rf"|{_PLACE} (?:forward|on|further)(?= from)"
    rf"|(destination|(?:next|onward) {_PLACE}) {_FEW}{_FROM_ZONE}"
    r"|<zone> (behind (?:it|him|her|them))"
    rf"|<zone> (to where)|where {_FEW}(?:when|once) {_FEW}(finished|done|through)",
}
_ON_THE_WAY = {
    *PREPOSITIONS,
    *PLACE_VERBS,
    *(Role.GO, Role.MOVE, Role.THEN, Role.AFTER, Role.BEFORE, Role.EARLIER, Role.ZONE),
}


def with_idioms(items: list[Item]) -> list[Item]:
    for role, pattern in _IDIOMS:
        items = _recast(items, pattern, role) or items
    return _with_side(_with_one_pick(_without_preface(_with_duration(items))))


def _found(items: Sequence[Item], pattern: str) -> list[int]:
    """The items of the first match, or of its groups if it used any. Names are left out."""
    texts = [_SHOWN.get(item.role) or item.text.lower().replace("-", " ") for item in items]
    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    for match in re.finditer(rf"(?<!\S)(?:{pattern})(?!\S)", " ".join(texts)):
        spans = [span for span in match.regs[1:] if span[0] >= 0] or [match.span()]
        found = [
            index
            for index, item in enumerate(items)
            if item.role not in _SHOWN
            and any(low < starts[index + 1] - 1 and starts[index] < high for low, high in spans)
        ]
        if found:
            return found
    return []


def _recast(items: Sequence[Item], pattern: str, role: Role) -> list[Item]:
    """The items with those of the first match in another role. With no match, none."""
    found = _found(items, pattern)
    return [i._replace(role=role) if n in found else i for n, i in enumerate(items) if found]


def _where(items: Sequence[Item], *roles: Role) -> list[int]:
    return [index for index, item in enumerate(items) if item.role in roles]


def _with_duration(items: list[Item]) -> list[Item]:
    """As in "the limit is 5 minutes; who stayed longer?" and "did not stay 5 minutes"."""
    if len(found := _where(items, Role.DURATION)) != 1:
        return items
    duration = items[at := found[0]].duration
    if duration is None or duration.comparison not in _OPPOSITES:
        return items
    comparison = duration.comparison
    for meant, pattern in _COMPARISONS if comparison == BARE else ():
        if recast := _recast(items, pattern, Role.FILLER):
            items, comparison = recast, meant
            break
    if recast := _recast(items, _NOT_SO_LONG, Role.FILLER):
        items, comparison = recast, _OPPOSITES[comparison]
    items, comparison = _leaving_as_stay(items, comparison)
    if comparison != BARE:
        items = [
            item._replace(role=Role.FILLER)
            if item.role not in _SHOWN and re.fullmatch(_BESIDE_LIMITS, item.text.lower())
            else item
            for item in items
        ]
    items[at] = items[at]._replace(duration=compared(duration.end, comparison, duration.seconds))
    return items


def _leaving_as_stay(items: list[Item], comparison: str) -> tuple[list[Item], str]:
    """ "Left A within a minute" and "did not leave A for a minute" tell how long it stayed."""
    leaves = _where(items, Role.LEAVE)
    others = _where(items, Role.GO, Role.MOVE, Role.WHERE, Role.VANISH, Role.TURN)
    if len(leaves) != 1 or len(_where(items, Role.ZONE)) != 1 or others:
        return items, comparison
    told = [item for item in items if item.role not in ARTICLES | {Role.TRACK, Role.GROUP}]
    roles = [None, *(item.role for item in told), None]
    at = roles.index(Role.LEAVE)
    later = [role for role in roles[at + 1 :] if role in (Role.AFTER, Role.STOP, Role.STAY)]
    pairs = set(pairwise(roles))
    goes_on = later[:1] in ([Role.STOP], [Role.STAY]) and not _found(items, r"<duration> of")
    elsewhere = any((role, noun) in pairs for role in (Role.TO, Role.ARRIVE) for noun in _NOUNS)
    if goes_on or elsewhere or roles[at - 1] is Role.AFTER or roles[at + 1] is Role.AT:
        return items, comparison
    leaving = re.escape(items[leaves[0]].text.lower().replace("-", " "))
    if recast := _recast(items, rf"({_NOT}) (?:yet |<track> )?{leaving}", Role.FILLER):
        items = recast
        comparison = comparison if comparison in ("over", "from") else "over"
    elif _found(items, rf"{leaving} (?:from )?(?:the )?<zone> for <duration>"):
        # That is the time away, which no phase or visit measures.
        return _recast(items, leaving, Role.UNSUPPORTED), comparison
    roles_now = {Role.LEAVE: Role.STAY, Role.FROM: Role.AT}
    roles_now |= dict.fromkeys((Role.ARRIVE, Role.AFTER, Role.BEFORE, Role.THEN), Role.FILLER)
    return [item._replace(role=roles_now.get(item.role, item.role)) for item in items], comparison


def _without_preface(items: list[Item]) -> list[Item]:
    """ "It is missing; where was it last seen?" asks for no gap."""
    gaps = _where(items, Role.VANISH)
    if not gaps or _found(items[: gaps[0]], "when|before|where|time|gap|gaps"):
        return items
    rest = items[gaps[-1] + 1 :]
    if not _found(rest, rf"where {_FEW}(?:last|now)|(?:last|latest) (?:known )?{_PLACE}"):
        return items
    return [i._replace(role=Role.FILLER) if i.role is Role.VANISH else i for i in items]


def _with_one_pick(items: list[Item]) -> list[Item]:
    """ "Longest first" gives an order, and in "which stop did last the longest" last is a verb."""
    picks = [items[index].role for index in _where(items, *_PICKS)]
    if len(set(picks)) < 2:
        return items
    if picks[0] is not Role.FIRST and _found(items, r"\w+est first|recent first|(?:sort|rank)\w*"):
        return [i._replace(role=Role.FILLER) if i.role is Role.FIRST else i for i in items]
    verb = r"(last) (?:the )?(?:longest|shortest|least)|(?:did|does) (?:\S+ )+(last)$"
    return _recast(items, verb, Role.FILLER) or items


def _with_side(items: list[Item]) -> list[Item]:
    """ "One stop back from A" is put as "stop before A", if all else in it is understood."""
    zones = _where(items, Role.ZONE)
    if len(zones) != 1 or _where(items, Role.DURATION, Role.VANISH, Role.TURN):
        return items
    for side, pattern in _SIDES.items():
        cue = _found(items, pattern)
        rest = [i for n, i in enumerate(items) if n not in cue and i.role not in _ON_THE_WAY]
        is_at = _found(
            items, rf"(?:previous|prior|preceding) {_PLACE} {_FEW}(?:at|in)(?: the)? <zone>"
        )
        if cue and not is_at and not _where(rest, *_NOUNS):
            return [*rest, Item(side, ""), items[zones[0]]]
    return items
