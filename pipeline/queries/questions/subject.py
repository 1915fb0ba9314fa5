"""Finding the tracks that a question is about, among its other mentions of tracks."""

from collections.abc import Sequence

from pipeline.queries.questions.question import Names
from pipeline.queries.questions.scanner import ARTICLES, PLACE_VERBS, PREPOSITIONS, Item
from pipeline.queries.questions.vocabulary import PHASES, SUBJECTS, Role

VERBS = {*PHASES, *PLACE_VERBS}
JOINTS = {Role.THEN, Role.AFTER, Role.BEFORE}
NOUNS = {Role.WORD, Role.IDENTIFIER}
_EVENTS = "stop", "halt", "pause", "wait", "stay", "visit", "turn", "trip", "move", "run", "gap"


class Subject:
    """`take` changes roles in `items`, and fills `texts` and its `unknown` and `vague` ones."""

    def __init__(self, items: list[Item]) -> None:
        self._items = items
        self._roles = {item.role for item in items}
        self.texts: list[str] = []
        self.unknown: list[str] = []
        self.vague: list[str] = []

    def take(self) -> tuple[Names, int]:
        """The tracks, and where the text after a leading subject starts.

        Other mentions of tracks become plain words.
        """
        items, chosen, last, start = self._items, set[str](), None, 0
        for index, item in enumerate(items):
            if self._is_unknown_name(index):
                items[index] = item = item._replace(role=Role.TRACK)
            if item.role not in (Role.TRACK, Role.GROUP):
                continue
            between = set[Role]() if last is None else {i.role for i in items[last + 1 : index]}
            joined = between - ARTICLES <= {Role.AND, Role.OR}
            if not joined or self._is_object(index):
                if item.role is Role.TRACK and item.names and not chosen.issuperset(item.names):
                    if chosen or Role.OBJECT not in self._roles:
                        items[index] = item._replace(role=Role.UNSUPPORTED)
                        continue
                elif item.role is Role.GROUP and self._names_a_track(index):
                    continue
                else:
                    is_plain = not item.vague and items[index - 1].role is not Role.WORD
                    repeats = is_plain and item.names and chosen and chosen.issubset(item.names)
                    items[index] = item._replace(role=Role.FILLER if repeats else Role.WORD)
                    continue
            if not item.names:
                self.unknown.append(item.text)
            if item.vague:
                self.vague.append(item.text)
            narrowed = set() if between - ARTICLES else chosen.intersection(item.names)
            chosen = narrowed or chosen.union(item.names)
            self.texts.append(item.text)
            last = index
            if not any(i.role in VERBS | PREPOSITIONS for i in items[:index]):
                start = index + 1
        return tuple(sorted(chosen)), start

    def _names_a_track(self, index: int) -> bool:
        """As "robot" does in "the robot r1"."""
        return any(item.role is Role.TRACK for item in self._items[index + 1 : index + 2])

    def _is_object(self, index: int) -> bool:
        """As in "halted for a pedestrian" and "waited behind the truck"."""
        item, before = self._items[index], self._items[:index]
        while before and before[-1].role in ARTICLES | {Role.WORD}:
            before = before[:-1]
        if not before or Role.VANISH in self._roles:
            return False
        is_place = before[-1].role in PREPOSITIONS and before[-1].text.lower() != "by"
        acted = any(i.role in VERBS for i in before)
        if item.role is Role.TRACK:
            return acted and before[-1].text.lower() in ("near", "behind", "beside", "next to")
        return before[-1].role is Role.OBJECT or is_place

    def _is_unknown_name(self, index: int) -> bool:
        """A code or a proper name where the subject stands, as in "did Ada wait"."""
        items, item = self._items, self._items[index]
        before = items[index - 1].role if index else None
        after = items[index + 1].role if index + 1 < len(items) else None
        if item.role is Role.IDENTIFIER:
            head = item.text.lower().rstrip("0123456789-_/.")
            placed = any(i.role in PREPOSITIONS | PLACE_VERBS | JOINTS for i in items[:index][-2:])
            return (head,) in SUBJECTS or not (placed or self._roles & {Role.TRACK})
        if item.role is not Role.WORD or self._roles & {Role.TRACK, Role.GROUP}:
            return False
        if item.text.lower().endswith(("ly", "ing", "ed")) and not item.text[0].isupper():
            return False
        if before in ARTICLES and Role.ZONE in self._roles:  # "did the cat stop at A"
            ahead = (i.role for i in items[index + 1 :] if i.role is not Role.AUXILIARY)
            leads = not any(i.role in VERBS | PREPOSITIONS | JOINTS for i in items[:index])
            return leads and next(ahead, None) in VERBS and not _describes(items, index)
        asked = before in (Role.AUXILIARY, Role.WHERE_IS)
        named = item.text.istitle() and before not in ARTICLES | PREPOSITIONS | PLACE_VERBS
        if index == 0:
            return after is Role.AUXILIARY or (after in VERBS and items[1].text.endswith("ed"))
        return named or (asked and after not in NOUNS)


def _describes(items: Sequence[Item], index: int) -> bool:
    """Whether the word qualifies a noun that is also a verb, as in "an emergency stop"."""
    asked = index > 1 and items[index - 2].text.lower() in ("did", "does")
    following = items[index + 1]
    is_noun = following.text.lower().removesuffix("s") in _EVENTS
    return is_noun and not asked
