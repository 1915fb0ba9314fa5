"""Reading a question from its words. It uses no model and reads no store.

The scanner gives each phrase a role, and idioms change some. The subject is taken from those, then
the places, each with its preposition. "Then", "after" and "before" cut the rest into clauses, which
are put in order of time. One place is a zone, and several are a route, unless a stop at one of two
is asked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest

from pipeline.queries.questions.glossary import PLACES
from pipeline.queries.questions.idioms import with_idioms
from pipeline.queries.questions.names import Known
from pipeline.queries.questions.question import MOST_STEPS, Names, Pick, Question
from pipeline.queries.questions.scanner import ARTICLES, PLACE_VERBS, PREPOSITIONS, Item, scan
from pipeline.queries.questions.subject import JOINTS, NOUNS, VERBS, Subject
from pipeline.queries.questions.vocabulary import PHASES, SIDES, SUBJECTS, Role
from pipeline.tracks.phases import Kind

_PICKS: dict[Role, Pick] = {
    Role.FIRST: "first",
    Role.LAST: "last",
    Role.LONGEST: "longest",
    Role.SHORTEST: "shortest",
}
_DIRECTIONS = {Role.LEAVE: Role.FROM, Role.ARRIVE: Role.TO, Role.PASS: Role.VIA}
_WHEREABOUTS = "locate", "location", "position", "whereabouts", "coordinates"
_IN_ORDER = {Role.FROM: 0, Role.AT: 1, Role.VIA: 1, Role.TO: 2}
# Of several verbs in a clause the earlier here decides: "went missing", "drove in and waited".
_PRECEDENCE: tuple[Kind, ...] = ("unobserved", "turning", "stationary", "moving")


@dataclass(frozen=True)
class Reading:
    """A question, with the parts of its text that captions and the model need.

    `verbs` pairs each verb with its phase, if any. `predicate` is the text after the subject, and
    `description` the part of it from the first word that remains. `impersonal` is all but the
    subject. Of the question's `words`, the `vague` ones leave an answer true. Of its `unsupported`
    ones, `times` are dates or clock times. A `named` subject is no general word such as "robot".
    It `asks_else` if it asks for neither a track, a place nor a time, as "which invoice" does.
    """

    question: Question = field(default_factory=Question)
    subject: Names = ()
    places: Names = ()
    verbs: tuple[tuple[str, Kind | None], ...] = ()
    predicate: str = ""
    description: str = ""
    impersonal: str = ""
    vague: Names = ()
    times: Names = ()
    misnamed: bool = False
    named: bool = False
    asks_where: bool = False
    asks_else: bool = False


@dataclass
class _Place:
    """`zones` is empty if it isn't known. A `misnamed` one is a code, or one of a known kind."""

    text: str
    zones: Names
    role: Role
    misnamed: bool = False


@dataclass
class _Clause:
    """`joint` is AFTER or BEFORE if the clause only says when the main one happened."""

    joint: Item | None = None
    places: list[_Place] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)

    def has(self, *roles: Role) -> bool:
        return any(item.role in roles for item in self.items)

    @property
    def phases(self) -> tuple[Kind, ...]:
        roles = [item.role for item in self.items]
        kinds = {PHASES[r] for r in roles if r in PHASES and not (r is Role.GO and self.places)}
        if any(place.role is Role.VIA for place in self.places):
            kinds.add("moving")
        ranked = tuple(kind for kind in _PRECEDENCE if kind in kinds)
        return ranked if Role.OR in roles else ranked[:1]

    @property
    def dwells(self) -> bool:
        """Whether it tells of something that happens at one place."""
        return self.phases not in ((), ("moving",))


def parse(text: str, known: Known, meant: Mapping[str, Names] | None = None) -> Reading:
    """`meant` gives zones for places that an earlier reading found unknown."""
    return _Parser(with_idioms(scan(text, known)), meant or {}).reading()


class _Parser:
    def __init__(self, items: list[Item], meant: Mapping[str, Names]) -> None:
        self._items, self._meant = items, meant
        self._roles = {item.role for item in items}
        self._words: list[str] = []
        self._vague: list[str] = []
        self._unsupported: list[str] = []

    def reading(self) -> Reading:
        subject = Subject(self._items)
        tracks, start = subject.take()
        clauses = self._clauses()
        places = [place for clause in clauses for place in clause.places]
        question = self._with_limits(self._order(clauses))
        times = self._texts(Role.TIME)
        unsupported = (*self._unsupported, *self._texts(Role.NOT, Role.UNSUPPORTED), *times)
        vague = (*subject.vague, *self._vague, *self._texts(Role.VAGUE))
        question = replace(
            question,
            tracks=tracks,
            words=tuple(dict.fromkeys([*self._words, *vague])),
            unknown_places=tuple(dict.fromkeys(p.text for p in places if not p.zones)),
            unknown_tracks=tuple(dict.fromkeys(subject.unknown)),
            unsupported=tuple(dict.fromkeys(unsupported)),
        )
        predicate = self._items[start:]
        rest = [item for item in self._items if item.role not in (Role.TRACK, Role.GROUP)]
        first = next((i for i, item in enumerate(predicate) if item.role in NOUNS), 0)
        first -= first > 0 and predicate[first - 1].role in ARTICLES
        return Reading(
            question,
            subject=tuple(subject.texts),
            places=tuple(place.text for place in places if place.zones),
            verbs=tuple((i.text, PHASES.get(i.role)) for i in self._items if i.role in VERBS),
            predicate=_joined(predicate),
            impersonal=_joined(rest),
            description=_joined(predicate[first:] if NOUNS & {i.role for i in predicate} else rest),
            vague=vague,
            times=times,
            named=any(tuple(text.lower().split()) not in SUBJECTS for text in subject.texts),
            asks_where=bool(self._roles & {Role.WHERE, Role.WHERE_IS, Role.SIGNAL, Role.SEEN}),
            asks_else=self._asks_else(),
            misnamed=any(place.misnamed for place in places),
        )

    def _texts(self, *roles: Role) -> Names:
        return tuple(item.text for item in self._items if item.role in roles)

    def _asks_else(self) -> bool:
        """As in "what is the price of r1", "who owns r1" and "where is the key to r1"."""
        skipped = {Role.AUXILIARY, *ARTICLES, *_PICKS}
        told = [item for item in self._items if item.role not in skipped]
        if len(told) < 2:
            return False
        word, roles = told[0].text.lower(), [item.role for item in told[1:]]
        if word == "what" and roles[0] is Role.TRACK:
            return roles[1:2] == [Role.WORD]
        if roles[0] is not Role.WORD:
            return False
        if word == "who" or told[0].role is Role.WHERE_IS:
            return Role.TRACK in roles
        is_adjective = roles[1:2] in ([Role.GROUP], [Role.SIGNAL]) and word in ("what", "which")
        return word in ("what", "which", "whose", "how many", "how much") and not is_adjective

    def _clauses(self) -> list[_Clause]:
        """In order of time. A clause with a joint ends with its place."""
        main = clause = _Clause()
        clauses, index = [main], 0
        role: Role | None = None
        while index < len(self._items):
            item = self._items[index]
            end, place = self._place_at(index, role)
            if place:
                self._add_place(clause, place, index)
                following = [i.role for i in self._items[end : end + 1]]
                if following != [Role.OR] and (place.role, following) != (Role.FROM, [Role.TO]):
                    clause = main
                role, index = None, end
                continue
            if item.role is Role.THEN:
                clauses.append(main := _Clause())
                clause, role = main, None
            elif item.role in JOINTS:
                clause, role = _Clause(item), None
                clauses.insert(len(clauses) if item.role is Role.BEFORE else 0, clause)
            else:
                role = self._direction(index, role)
                clause.items.append(self._items[index])
                if item.role in NOUNS:
                    self._words.append(item.text)
            index += 1
        for clause in clauses:
            self._settle(clause)
        return clauses

    def _direction(self, index: int, role: Role | None) -> Role | None:
        """What the next place is to the track, given one more item."""
        item = self._items[index]
        if item.role is Role.LEAVE and item.text.lower() in ("left", "leave", "leaves"):
            rest = (i.role for i in self._items[index + 1 :])
            skipped = {Role.TRACK, Role.GROUP, Role.FILLER, Role.DURATION, Role.STOP, *ARTICLES}
            if next((r for r in rest if r not in skipped), None) is Role.AT:
                self._items[index] = item._replace(role=Role.STOP)  # "was left on the table"
                return None
        if item.role in _DIRECTIONS:
            return _DIRECTIONS[item.role]
        if item.role is Role.AT:
            is_close = index and self._items[index - 1].role in _DIRECTIONS
            return role if is_close else Role.AT
        if item.role in PREPOSITIONS:
            return item.role
        return Role.AT if item.role in (Role.VISIT, Role.STOP, Role.STAY) else role

    def _place_at(self, index: int, role: Role | None) -> tuple[int, _Place | None]:
        items, item = self._items, self._items[index]
        if item.role is Role.ZONE:
            text = item.text
            if not item.names and index and items[index - 1].text.lower() in SIDES:
                text = f"{items[index - 1].text} {text}"
                self._words = [word for word in self._words if word != items[index - 1].text]
            return index + 1, _Place(text, item.names, role or Role.AT, not item.names)
        end = index
        while end < len(items) and items[end].role in NOUNS | {Role.AREA}:
            end += 1
        nouns = [i for i in items[index:end] if i.role in NOUNS]
        qualifies = end < len(items) and items[end].role is Role.ZONE
        if not nouns or qualifies or not self._opens_place(index):
            return index, None
        text, coded = _joined(items[index:end]), any(i.role is Role.IDENTIFIER for i in nouns)
        return end, _Place(text, self._meant.get(text, ()), role or Role.AT, coded)

    def _opens_place(self, index: int) -> bool:
        before = [item.role for item in self._items[:index]]
        has_article = bool(before) and before[-1] in ARTICLES
        while before and before[-1] in ARTICLES:
            before.pop()
        last = before[-1] if before else None
        if self._items[index].role is Role.IDENTIFIER:
            return last in PREPOSITIONS | PLACE_VERBS | JOINTS | {Role.OR}
        is_kind = self._items[index].text.lower() in PLACES and Role.ZONE not in self._roles
        if is_kind and last in {Role.TRACK, Role.STOP, Role.STAY, *_PICKS} and not has_article:
            return True  # "r1 basement longest stay"
        if last is Role.TO:  # "stopped to recharge" names no place
            goes = not {Role.FROM, Role.MOVE, Role.GO, Role.ZONE}.isdisjoint(before[-3:])
            return has_article or goes
        if last in JOINTS | {Role.OR}:
            return has_article
        if last is None:  # "garage to hall"
            following = [item.role for item in self._items[index + 1 : index + 4]]
            return Role.ZONE in following and following[0] in (Role.TO, Role.THEN)
        return last in PREPOSITIONS | PLACE_VERBS

    def _add_place(self, clause: _Clause, place: _Place, index: int) -> None:
        """Places with only "or" or "and" between them are one, unless the order is in question."""
        last = clause.places[-1] if clause.places else None
        passed = ARTICLES | {Role.AREA, Role.AT}
        before = next((i.role for i in self._items[:index][::-1] if i.role not in passed), None)
        either = before is Role.OR or (before is Role.AND and Role.THEN not in self._roles)
        if last and either and last.zones and place.zones:
            last.zones = tuple(dict.fromkeys(last.zones + place.zones))
            if before is Role.OR:
                clause.items.remove(next(i for i in clause.items[::-1] if i.role is Role.OR))
        elif last and either and last.zones:
            self._vague.append(place.text)
        else:
            clause.places.append(place)

    def _settle(self, clause: _Clause) -> None:
        """Sort a clause's places, and make words of those that only describe another."""
        places = clause.places
        travels = clause.has(Role.MOVE, Role.GO, Role.LEAVE, Role.ARRIVE, Role.PASS)
        if not travels and (self._words or clause.dwells):
            # "Drew power from the wall" and "vanished from the hall" are no journeys.
            for place in places if len(places) == 1 else [p for p in places if not p.zones]:
                place.role = Role.AT
        stays = [place for place in places if place.role is Role.AT]
        listing = clause.has(Role.AND) and (travels or Role.THEN in self._roles)
        if len(stays) > 1 and not listing:
            kept = next((place for place in stays if place.zones or place.misnamed), stays[-1])
            for place in stays:
                if place is not kept:
                    (self._unsupported if place.zones else self._words).append(place.text)
            places = [place for place in places if place is kept or place.role is not Role.AT]
        clause.places = sorted(places, key=lambda place: _IN_ORDER[place.role])

    def _order(self, clauses: list[_Clause]) -> Question:
        steps = [(clause, place) for clause in clauses for place in clause.places]
        mains = [clause for clause in clauses if not clause.joint]
        main = next((c for c in reversed(mains) if c.phases), mains[-1])
        loose = [(c.joint, c.items) for c in clauses if c.joint and not c.places]
        if len(steps) == 1 and (question := self._beside(loose, *steps[0])):
            return question
        for joint, items in loose:
            # "Left less than a minute after stopping there" only says how long it stopped.
            is_length = Role.DURATION in self._roles and all(i.role not in NOUNS for i in items)
            (self._vague if is_length else self._unsupported).append(_joined([joint, *items[:3]]))
        if not steps:
            if len({clause.phases for clause in mains} - {()}) > 1:
                self._unsupported.extend(self._texts(Role.THEN))
            return Question(phases=main.phases)
        if len(steps) == 1:
            return self._at_one_place(clauses, main, *steps[0])
        zones = tuple(place.zones for _, place in steps)
        dwelling = [i for i, (c, place) in enumerate(steps) if c.dwells and place.role is Role.AT]
        asked = [i for i in dwelling if not steps[i][0].joint] if len(steps) == 2 else []
        timed = [i for i in asked if steps[i][0].has(Role.DURATION)]
        focus = max(timed or asked, default=None)
        for clause in (steps[i][0] for i in dwelling if i != focus):
            if focus is None or clause is not steps[focus][0]:
                self._leave_unchecked(clause)
        if focus is not None:
            question = Question(zones=zones[focus], phases=steps[focus][0].phases)
            if focus == 0:
                return replace(question, before_zones=zones[1])
            return replace(question, after_zones=zones[0])
        if len(steps) > MOST_STEPS:
            self._unsupported.append(steps[MOST_STEPS][1].text)
        on_the_way = main.phases if main.dwells and not dwelling else ()
        return Question(route=zones[:MOST_STEPS], phases=on_the_way)

    def _beside(
        self, loose: list[tuple[Item, list[Item]]], clause: _Clause, place: _Place
    ) -> Question | None:
        """As in "it was at A; where was it before?" and "once at A, where did it go?"."""
        if any(item.role in NOUNS | VERBS for _, items in loose for item in items):
            return None
        roles = [item.role for item in self._items]
        if clause.joint or Role.DURATION in roles:
            return None
        if any(pair == (Role.EARLIER, Role.STOP) for pair in pairwise(roles)):
            return Question(before_zones=place.zones)
        if Role.WHERE not in roles:
            return None
        words = [joint.text.lower() for joint, _ in loose]
        looks_back = any(word.startswith(("before", "prior", "prece")) for word in words)
        if looks_back or (Role.EARLIER in roles and place.role is not Role.FROM):
            return Question(before_zones=place.zones)
        asked = roles[roles.index(Role.WHERE) :]
        if roles[: roles.index(Role.WHERE)][-1:] == [Role.FROM] and place.role is Role.TO:
            return Question(before_zones=place.zones)
        goes_on = Role.ZONE not in asked and Role.FROM not in asked and Role.GO in asked
        return Question(after_zones=place.zones) if loose or goes_on else None

    def _at_one_place(
        self, clauses: list[_Clause], main: _Clause, clause: _Clause, place: _Place
    ) -> Question:
        asks_where = Role.WHERE in self._roles
        says_how = main.dwells or (main.has(Role.MOVE, Role.PASS) and not asks_where)
        phases = main.phases if says_how else ()
        if clause.joint:
            self._leave_unchecked(clause)
            if clause.joint.role is Role.BEFORE:
                return Question(before_zones=place.zones, phases=phases)
            return Question(after_zones=place.zones, phases=phases)
        goes_on = clauses[-1].phases and not clauses[-1].joint
        if clause is not clauses[-1] and (asks_where or goes_on):  # "A, then where?"
            self._leave_unchecked(clause)
            return Question(after_zones=place.zones, phases=phases if main is not clause else ())
        if place.role is Role.FROM:
            leaving: tuple[Kind, ...] = () if asks_where else ("moving",)
            return Question(after_zones=place.zones, phases=phases if main.dwells else leaving)
        if asks_where and clause.has(Role.FROM, Role.LEAVE):  # "where did it come from to reach A?"
            return Question(before_zones=place.zones)
        on_the_way = any(i.text.lower().endswith(("way", "route")) for i in clause.items)
        if clause.dwells and on_the_way and place.role is Role.TO:
            return Question(before_zones=place.zones, phases=clause.phases)
        arrives = place.role is Role.TO and not clause.dwells
        return Question(zones=place.zones, phases=() if arrives else clause.phases)

    def _leave_unchecked(self, clause: _Clause) -> None:
        """Only a visit to the clause's place is looked for, whatever it says was done there."""
        if clause.dwells:
            self._vague += [i.text for i in clause.items if i.role in PHASES.keys() - {Role.STAY}]
            self._unsupported += [i.text for i in clause.items if i.role is Role.DURATION]

    def _with_limits(self, question: Question) -> Question:
        for item in self._items:
            if item.duration and item.role is Role.RECENT:
                question = replace(question, recent_s=item.duration.shorter_than_s)
            elif item.duration and item.role is Role.DURATION:
                longer, shorter = item.duration.longer_than_s, item.duration.shorter_than_s
                if None not in (longer, question.longer_than_s) or None not in (
                    shorter,
                    question.shorter_than_s,
                ):
                    self._unsupported.append(item.text)
                if longer is not None:
                    question = replace(question, longer_than_s=longer)
                if shorter is not None:
                    question = replace(question, shorter_than_s=shorter)
        question = replace(question, pick=self._pick(question))
        nearest = "first" if question.after_zones else "last" if question.before_zones else None
        if question.pick == nearest and not any(i.text.lower() == "time" for i in self._items):
            question = replace(question, pick=None)  # "the last stop before A" is the one before
        is_long = question.longer_than_s is not None or question.pick == "longest"
        only_stays = Role.STAY in self._roles and Role.STOP not in self._roles
        if question.zones and is_long and only_stays and question.phases == ("stationary",):
            return replace(question, phases=())
        if (
            question.pick
            and Role.WHERE in self._roles
            and question == Question(phases=("moving",), pick=question.pick)
        ):
            return replace(question, phases=("stationary",))  # "where did it go first?"
        return question

    def _pick(self, question: Question) -> Pick | None:
        picks = []
        for item, following in zip_longest(self._items, self._items[1:]):
            # "First A, then B" gives the order, and "the first time" picks.
            counts = following is not None and following.text.lower() in ("time", "trip")
            if item.role in _PICKS and (counts or item.role is not Role.FIRST or not self._lists()):
                picks.append(item)
        self._unsupported += [item.text for item in picks if item.role is not picks[0].role]
        present = self._roles & {Role.NOW, Role.WHERE_IS}
        if present and (question.is_placed or question.phases):
            self._unsupported += self._texts(Role.NOW)
        elif present and not picks:
            return "last"
        sought = {text.lower() for text in self._texts(Role.SEEN, Role.SIGNAL)}
        asks_where = Role.WHERE in self._roles or not sought.isdisjoint(_WHEREABOUTS)
        if asks_where and not (picks or self._words) and question == Question():
            return "last"  # "where did it end up?"
        return _PICKS[picks[0].role] if picks else None

    def _lists(self) -> bool:
        roles = [item.role for item in self._items]
        return Role.THEN in roles[roles.index(Role.FIRST) :]


def _joined(items: Sequence[Item]) -> str:
    return " ".join(item.text for item in items)
