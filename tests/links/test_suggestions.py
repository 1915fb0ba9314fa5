import json
import random
import runpy
from pathlib import Path

import pytest

import replay
from pipeline import InputError, Store
from pipeline.tracks import handovers
from pipeline.tracks.handovers import Fix, Sighting
from tests.support.tracks import T0, S, legs

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/make_ruview.py"))


def pairs(found):
    return [(each.track, each.other, each.rivals) for each in found]


def test_a_pair_has_its_gap_distance_and_receipts_and_nothing_changes(store):
    assert store.suggest_links() == []  # they are linked already
    store.unlink("alice")
    first, second = store.suggest_links()
    assert pairs([first, second]) == [("ruview/9", "ruview/10", ()), ("ruview/10", "ruview/2", ())]
    assert (second.ended_ns, second.gap_s, second.distance_m) == (T0 + 20 * S, 3, 1)
    assert [r.id for r in second.receipts] == [
        store.last_seen(track).receipts[0].id for track in ("ruview/10", "ruview/2")
    ]
    assert store.suggest_links(gap_s=2.9) == store.suggest_links(end=T0 + 10 * S) == [first]
    assert store.suggest_links(within_m=0.9) == store.links() == []
    for bad in ({"within_m": 0}, {"within_m": float("nan")}, {"gap_s": "soon"}, {"gap_s": 1e9}):
        with pytest.raises(InputError):
            store.suggest_links(**bad)


def test_rivals_make_a_pair_ambiguous_and_two_present_at_once_are_never_one(tmp_path):
    walks = [
        ("fork", 0, 5, 0), ("left", 6, 9, 0), ("right", 7, 9, 0),
        ("twin-a", 0, 5, 50), ("twin-b", 6, 20, 50), ("twin-a", 15, 30, 70),
        ("one", 0, 5, 100), ("brief", 6, 7, 100), ("three", 8, 12, 100),
    ]  # fmt: skip
    with Store(tmp_path) as store:
        for track, start, end, x in walks:
            store.write(legs((start, x, 0), (end, x, 0)), track=track)
        store.write(legs((6, 100, 0), (9, 100, 0)), track="upstairs", frame="attic")
        found = store.suggest_links()
    assert pairs(found) == [
        ("fork", "left", ("right",)),
        ("fork", "right", ("left",)),
        ("one", "brief", ()),
        ("brief", "three", ()),
    ]
    assert [each.ambiguous for each in found] == [True, True, False, False]


@pytest.mark.parametrize("spacing_m", [0, 10])
def test_the_work_grows_with_the_tracks_and_not_with_their_pairs(monkeypatch, spacing_m):
    compared = []
    monkeypatch.setattr(handovers, "at_once", lambda *pair: compared.append(pair))
    seen = [
        Sighting(f"{t}/{n}", "map", *(Fix(t + d, (n * spacing_m, 0, 0), None) for d in (0, 1)))
        for n in range(500)
        for t in (0, 2)
    ]
    found = handovers.handovers(seen, 2.0, 5, str)
    assert 500 <= len(compared) <= 500 * 8
    assert {each.ambiguous for each in found} == {spacing_m == 0}


def churned(seed):
    """The example's messages, with a new id about every 10 s, after up to 3 s unseen."""
    rng, ids, unseen = random.Random(seed), {}, {}
    for message in EXAMPLE["messages"](seed):
        persons = []
        for person in message.get("persons", ()):
            who, now = person["id"], message["timestamp"]
            if now >= unseen.get(who, 0) and rng.random() < 0.05:
                ids[who], unseen[who] = ids.get(who, 0) + 1, now + rng.uniform(0, 3)
            if now >= unseen.get(who, 0):
                persons.append(person | {"id": 1000 * who + ids.get(who, 0)})
        yield message | {"persons": persons}


def scores(folder, seeds):
    """For clear and ambiguous pairs, whether each is right; and the changes of id to be found."""
    right, changes = {False: [], True: []}, 0
    for seed in seeds:
        capture = folder / f"{seed}.jsonl"
        capture.write_text("\n".join(map(json.dumps, churned(seed))))
        with Store(folder / str(seed)) as store:
            replay.replay(store, capture)
            people = {t.track: int(t.track.rpartition("/")[2]) // 1000 for t in store.tracks()}
            changes += len(people) - len({*people.values()})
            for each in store.suggest_links():
                right[each.ambiguous].append(people[each.track] == people[each.other])
    return right[False], right[True], changes


@pytest.mark.filterwarnings("ignore")
def test_clear_suggestions_are_right_on_a_ruview_recording_whose_ids_churn(tmp_path):
    clear, _, changes = scores(tmp_path, range(2))
    assert all(clear) and len(clear) >= 0.6 * changes > 10
