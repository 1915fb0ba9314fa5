"""The first pass over a question: each name, duration and phrase gets its role."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.queries.questions.durations import Duration, duration_at, phrase_at
from pipeline.queries.questions.names import Known, Match, Token, ends_word, spelled, tokens_of
from pipeline.queries.questions.question import Names
from pipeline.queries.questions.vocabulary import (
    ADVERB_ENDINGS,
    NUMBERS,
    PHASES,
    ROLES,
    SIDES,
    SUBJECTS,
    Role,
)

PREPOSITIONS = {Role.AT, Role.FROM, Role.TO, Role.VIA}
# These are followed by a place, as prepositions are.
PLACE_VERBS = {Role.VISIT, Role.LEAVE, Role.ARRIVE, Role.PASS}
ARTICLES = {Role.THE, Role.A}
_SENSING = {Role.SEEN, Role.SIGNAL}
_SKIPPED = {Role.FILLER, Role.AUXILIARY, Role.TRACK, Role.GROUP, Role.TO, *ARTICLES}
_ENDS = dict.fromkeys(("start", "source", "begin"), Role.FROM)
_ENDS |= dict.fromkeys(("end", "finish", "target", "goal"), Role.TO)
_BREAKS = "drop", "fail", "cut", "interrupt", "lapse"
_PREFIXES = {"pre": Role.BEFORE, "post": Role.AFTER}
_NOUNS_TOO = {*PHASES, *PLACE_VERBS, Role.SIGNAL}


class Item(NamedTuple):
    """`names` are the tracks or zones that it stands for. A `vague` group may be too wide."""

    role: Role
    text: str
    names: Names = ()
    duration: Duration | None = None
    vague: bool = False


def scan(text: str, known: Known) -> list[Item]:
    tokens, start = tokens_of(text), 0
    items: list[Item] = []
    while start < len(tokens):
        end, item = _item_at(tokens, start, known, items)
        items.append(item._replace(text=spelled(tokens[start:end])))
        start = end
    return _with_negations(_with_between(_in_context(items)))


def _in_context(items: list[Item]) -> list[Item]:
    """Words whose role depends on what follows them."""
    for index, item in enumerate(items):
        word = item.text.lower()
        ahead = [i.role for i in items[index + 1 : index + 4] if i.role not in ARTICLES]
        if word == "for" and ahead[:1] == [Role.ZONE]:
            if any(i.role in (Role.LEAVE, Role.GO, Role.ZONE) for i in items[:index]):
                items[index] = item._replace(role=Role.TO)  # "set out for the dock"
        elif word in _ENDS and ahead[:1] == [Role.ZONE] and items[index + 1].role is Role.ZONE:
            items[index] = item._replace(role=_ENDS[word])  # "start dock, end charger"
        elif word in ("origin", "destination") and not ahead:
            items.insert(index + 1, Item(Role.WHERE, ""))
        elif word == "current" and not ahead:
            items[index] = item._replace(role=Role.WORD)  # "drawing current"
    return items


def _with_between(items: list[Item]) -> list[Item]:
    """ "Between A and B" is from A to B."""
    told = [i for i, item in enumerate(items) if item.role not in ARTICLES | {Role.AREA}]
    for at, first, joint, second in zip(told, told[1:], told[2:], told[3:], strict=False):
        roles = {items[first].role, items[second].role}
        is_pair = items[joint].role is Role.AND and Role.ZONE in roles
        if is_pair and items[at].text.lower() == "between":
            items[at] = items[at]._replace(role=Role.FROM)
            items[joint] = items[joint]._replace(role=Role.TO)
    return items


def _item_at(
    tokens: Sequence[Token], start: int, known: Known, before: Sequence[Item]
) -> tuple[int, Item]:
    end, role = phrase_at(ROLES, tokens, start)
    duration = duration_at(tokens, start)
    name_end, name = _name_at(tokens, start, known, before, is_common=role is not None)
    if name and name_end >= max(end, duration.end if duration else 0):
        return _with_number(tokens, name_end, name, known)
    if duration and duration.end >= end:
        roles = {"recent": Role.RECENT, "ago": Role.TIME}
        return duration.end, Item(roles.get(duration.comparison, Role.DURATION), "", (), duration)
    subject_end, subject = phrase_at(SUBJECTS, tokens, start)
    if subject and subject_end >= end:
        group = Item(
            Role.GROUP, "", known.of_class(subject[0], tokens[start].lower), vague=not subject[1]
        )
        return _with_number(tokens, subject_end, group, known)
    if tokens[start].lower in _PREFIXES and known.zones.whole(tokens, start + 1).end:
        return start + 1, Item(_PREFIXES[tokens[start].lower], "")
    if role := _role_here(role, tokens, start, end, before):
        return end, Item(role, "")
    return _other_word(tokens, start, known, before)


def _role_here(
    role: Role | None, tokens: Sequence[Token], start: int, end: int, before: Sequence[Item]
) -> Role | None:
    if role is Role.LAST and (following := duration_at(tokens, end)):
        role = Role.FILLER if following.comparison != "recent" else role  # "did it last over 5 s"
    if tokens[start].lower == "having" and phrase_at(ROLES, tokens, end)[1] in (*ARTICLES, None):
        role = role if role is not Role.AFTER else Role.FILLER  # "having a bite"
    if tokens[start].lower == "return" and _is_request(tokens, end, before):
        role = Role.FILLER
    if role in _NOUNS_TOO and end == start + 1 and _in_place_name(before):
        role = Role.WORD  # "in the parking lot"
    return role


def _other_word(
    tokens: Sequence[Token], start: int, known: Known, before: Sequence[Item]
) -> tuple[int, Item]:
    end = _word_end(tokens, start)
    word = tokens[start:end]
    if len(word) > 1 and known.zones.is_led_by(word[0]) and _expects_place(before):
        return end, Item(Role.ZONE, "")  # "desk-east", where there are only other desks
    if not any(token.is_number or token.lower in NUMBERS for token in word):
        is_adverb = len(word[-1].text) > 5 and word[-1].lower.endswith(ADVERB_ENDINGS)
        return end, Item(Role.VAGUE if is_adverb else Role.WORD, "")
    if not word[0].is_number and word[0].lower not in NUMBERS:
        return end, Item(Role.IDENTIFIER, "")
    if _is_clock(tokens, start, end):
        return end + _is_meridiem(tokens, end), Item(Role.TIME, "")
    return end, Item(Role.UNSUPPORTED, "")


def _is_request(tokens: Sequence[Token], end: int, before: Sequence[Item]) -> bool:
    """Whether "return" asks for hits, and tells of no track that comes back."""
    leads = not before or before[-1].role in (Role.AND, Role.FILLER)
    return leads and end < len(tokens) and tokens[end].lower not in ("to", "from", "of", "trip")


def _name_at(
    tokens: Sequence[Token], start: int, known: Known, before: Sequence[Item], is_common: bool
) -> tuple[int, Item | None]:
    """The longest name. Where a place is expected a zone wins a tie, and elsewhere a track."""
    placed, first = _expects_place(before), tokens[start]
    zone, part = known.zones.whole(tokens, start), known.zones.partial(tokens, start)
    leads = any(
        known.zones.leads(token, name)
        for name in part.names[:1]
        for token in tokens[start : part.end]
    )
    if part.end > zone.end and (placed or leads):
        if before and before[-1].text.lower() in SIDES:
            return part.end, Item(Role.ZONE, "")  # "the east gate", where there are only others
        zone = part
    group = known.tracks.partial(tokens, start)
    if not (group.names and known.tracks.leads(first, group.names[0])):
        group = Match()
    label = max(known.labels.whole(tokens, start), known.labels.partial(tokens, start), key=_end)
    if label.end == group.end:
        label = Match(label.end, tuple(sorted({*label.names, *group.names})))
    tracks = [(known.tracks.whole(tokens, start), Role.TRACK), (label, Role.GROUP)]
    tracks.append((group, Role.GROUP))
    options = [(zone, Role.ZONE), *tracks] if placed else [*tracks, (zone, Role.ZONE)]
    match, role = max(options, key=lambda option: option[0].end)
    if not match.end:
        return 0, None
    is_plain = is_common or first.is_number or first.lower in NUMBERS
    if match.end == start + 1 and is_plain and not _is_meant(tokens, start, before, role):
        return 0, None
    return match.end, Item(role, "", match.names)


def _end(match: Match) -> int:
    return match.end


def _is_meant(tokens: Sequence[Token], start: int, before: Sequence[Item], role: Role) -> bool:
    """Whether a name that is also a common word or a number, such as "exit" or "7", is the name."""
    word, last = tokens[start], before[-1] if before else None
    following = tokens[start + 1] if start + 1 < len(tokens) else None
    if word.text in ("a", "an") and following and (following.lower,) not in ROLES:
        return False
    if last is None:
        return following is None or word.is_number or following.lower in ("to", "then")
    if role is Role.ZONE:
        joints = Role.AREA, Role.THE, Role.OR, Role.AND, Role.THEN, Role.AFTER, Role.BEFORE
        is_verb = ROLES.get((word.lower,)) in _NOUNS_TOO and last.role is not Role.THE
        return _expects_place(before) or (last.role in joints and not is_verb)
    return last.role in (Role.GROUP, Role.AUXILIARY, Role.THE) or last.text.lower() == "track"


def _with_number(tokens: Sequence[Token], end: int, item: Item, known: Known) -> tuple[int, Item]:
    """ "Bot 2" is robot-2. "Robot 9" and "bay z9" name something that isn't known."""
    if end == len(tokens) or item.role is Role.TRACK or duration_at(tokens, end):
        return end, item
    code = tokens[end : _word_end(tokens, end)]
    numbered = any(token.is_number for token in code) or NUMBERS.get(code[0].lower, 0) > 1
    named = known.tracks.whole(tokens, end).end or known.zones.whole(tokens, end).end
    if named or not numbered or _is_clock(tokens, end, end + len(code)):
        return end, item
    if item.role is Role.ZONE:
        return end + len(code), Item(Role.ZONE, "")
    keys = tuple(token.key for token in code)
    fitting = [name for name in item.names if known.tracks.parts[name][-len(keys) :] == keys]
    return end + len(code), Item(Role.TRACK, "", tuple(fitting))


def _word_end(tokens: Sequence[Token], start: int) -> int:
    return next(end for end in range(start + 1, len(tokens) + 1) if ends_word(tokens, end))


def _is_clock(tokens: Sequence[Token], start: int, end: int) -> bool:
    parts = tokens[start + 1 : end]
    divided = any(token.is_number and token.glue in (":", "-", "/") for token in parts)
    starts = tokens[start].is_number or tokens[start].lower in NUMBERS
    return starts and (divided or _is_meridiem(tokens, end - 1) or _is_meridiem(tokens, end))


def _is_meridiem(tokens: Sequence[Token], at: int) -> bool:
    return at < len(tokens) and tokens[at].lower in ("am", "pm", "utc")


def _expects_place(before: Sequence[Item]) -> bool:
    skipped = {Role.AREA, Role.WORD, *ARTICLES}
    roles = (item.role for item in reversed(before[-4:]) if item.role not in skipped)
    return next(roles, None) in PREPOSITIONS | PLACE_VERBS


def _in_place_name(before: Sequence[Item]) -> bool:
    """After "at the", and at most one more word, which may be the "car" of "car park"."""
    last = list(before[-3:])
    if last and (last[-1].role is Role.GROUP and last[-1].vague):
        last.pop()
    if len(last) < 2 or last[-1].text.lower() != "the":
        return False
    return last[-2].role in PREPOSITIONS | PLACE_VERBS and not any(
        item.role in (Role.VANISH, Role.NOT) for item in before
    )


def _with_negations(items: list[Item]) -> list[Item]:
    """ "Not moving" is a stop, and "no signal" or "stopped reporting" is a gap."""
    found = list(items)
    roles = {item.role for item in items}
    for index, item in enumerate(items):
        ahead = (i for i in range(index + 1, len(items)) if items[i].role not in _SKIPPED)
        target = items[at] if (at := next(ahead, 0)) else Item(Role.FILLER, "")
        word, negated = item.text.lower(), item.role is Role.NOT
        role = None
        if target.role in _SENSING and (negated or _ceases(item, items[index + 1], target)):
            # "Not seen in the hall" may mean that it never went there.
            never_there = negated and target.role is Role.SEEN and Role.ZONE in roles
            role = None if never_there else Role.VANISH
        elif negated and word != "never" and _is_motion(target, items[at + 1 : at + 2]):
            role = Role.STOP
        elif item.role is Role.SIGNAL and target.text.lower().startswith(_BREAKS):
            role = Role.VANISH
        if role:
            found[index] = item._replace(role=role)
            found[at] = target._replace(role=role)
    return found


def _ceases(item: Item, following: Item, target: Item) -> bool:
    word = item.text.lower()
    if word.startswith(("stop", "quit")):
        return target.text.lower().endswith(("ing", "ed")) or following.text.endswith("ing")
    is_gone = word.startswith(("drop", "out of", "off", "left", "leav", "break", "broke", "miss"))
    return item.role is Role.CEASE or (is_gone and target.role is Role.SIGNAL)


def _is_motion(target: Item, following: Sequence[Item]) -> bool:
    """ "Did not move" is a stop, but "did not move to the hall" is not."""
    leads_on = any(item.role in (Role.TO, Role.VIA, Role.AREA) for item in following)
    return target.role is Role.MOVE and not leads_on
