"""Notes that use nearly the same words. That is a hint for a person, since opposites do too."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

SHARED = 0.8
# Keeps the work linear where many notes are built from the same few words.
_COMPARED_PER_WORD = 50


def duplicates(texts: Mapping[str, str]) -> dict[str, str]:
    """Maps a path to an earlier one with which it shares `SHARED` of the words of both."""
    words = {path: frozenset(re.findall(r"\w+", text.casefold())) for path, text in texts.items()}
    counts = Counter(word for each in words.values() for word in each)
    originals: dict[str, list[str]] = defaultdict(list)
    found = {}
    for path, own in words.items():
        # Two sets that share so much have a word in common among the rarest of each.
        rare = sorted(own, key=lambda word: (counts[word], word))
        rare = rare[: len(own) - math.floor(SHARED * len(own)) + 1]
        others = dict.fromkeys(p for word in rare for p in originals[word][:_COMPARED_PER_WORD])
        alike = (p for p in others if len(own & words[p]) >= SHARED * len(own | words[p]))
        if original := next(alike, None):
            found[path] = original
        else:
            for word in rare:
                originals[word].append(path)
    return found
