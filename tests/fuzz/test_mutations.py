"""A short, seeded form of `python -m tests.fuzz`."""

import random

import pytest

from pipeline.events.errors import TracksealError
from tests.fuzz import captures, memory, stored
from tests.fuzz.words import WORDS

TARGETS = stored.TARGETS | captures.TARGETS | memory.TARGETS


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        word = rng.choice([rng.randbytes(1), rng.choice(WORDS), data[at // 2 :][:20], b""])
        data = data[:at] + word + data[at + rng.choice([len(word), len(word), 0, 3, len(data)]) :]
    return data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_raises_only_our_own_errors(name):
    run, seeds = TARGETS[name]
    rng, seeds, accepted = random.Random(0), seeds(), 0
    for data in seeds + [mutated(rng.choice(seeds), rng) for _ in range(60)]:
        try:
            run(data)
            accepted += 1
        except TracksealError:
            pass
        except Exception as error:
            raise AssertionError(f"{name} fails on {data[:2000]!r}") from error
    assert accepted, "no seed gets through the parser, so its deeper checks are never reached"
