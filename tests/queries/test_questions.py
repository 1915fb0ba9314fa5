"""Questions about order and time, in words and as arguments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import InputError, NotFoundError, Store
from pipeline.queries.embedding import sentence_model
from pipeline.queries.questions.vocabulary import ROLES, SUBJECTS
from tests.support.cli import run
from tests.support.tracks import T0, S, legs
from tests.support.web import session

HOUR = T0 - T0 % (3600 * S) + 3600 * S
START = HOUR - 50 * S
PLACES = {"kitchen": 0, "door": 20, "charger": 40}
# The stop at the door, from 43 s to 83 s, lies across the end of an hour.
ROUND = (0, 0), (23, 0), (43, 20), (83, 20), (103, 0), (133, 0), (173, 40), (183, 40)
KITCHEN, DOOR, KITCHEN_AGAIN, CHARGER = (0, 23), (43, 83), (103, 133), (173, 183)


def along(*points, start_ns=START):
    return legs(*((t, x, 0) for t, x in points), noise_m=0.01, start_ns=start_ns)


def fill(store):
    store.write(along(*ROUND), track="r1")
    store.write(along((0, 40), (12, 40), start_ns=START - 500 * S), track="r2")
    store.flush()
    for name, x in PLACES.items():
        store.zones.add(name, box=(x - 1, -1, x + 1, 1))
    store.label("r1", "cart")
    return store


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with Store(path := tmp_path_factory.mktemp("questions")) as store:
        fill(store)
    return path


@pytest.fixture
def store(folder):
    with Store(folder) as store:
        yield store


@pytest.fixture
def own(tmp_path):
    with Store(tmp_path) as store:
        yield fill(store)


@pytest.fixture
def clever(own, tmp_path, monkeypatch):
    monkeypatch.delenv("TRACKSEAL_EMBEDDING_MODEL")
    with Store(tmp_path) as store:
        if sentence_model(store._wiring.settings.embedding_model) is None:
            pytest.skip("the sentence model can't be loaded")
        yield store


def are(hits, *periods):
    found = [(t_ns - START) / S for hit in hits for t_ns in (hit.from_ns, hit.to_ns)]
    return found == pytest.approx(np.ravel(periods).tolist(), abs=2)


def during(from_s, to_s):
    return {"start": START + from_s * S, "end": START + to_s * S}


@pytest.mark.parametrize(
    ("text", "arguments", "periods"),
    [
        ("from the kitchen to the door", {"route": ["kitchen", "door"]}, [(23, 43), (133, 173)]),
        ("from the door to the kitchen", {"route": ["door", "kitchen"]}, [(83, 103)]),
        ("to the kitchen from the charger", {"route": ["charger", "kitchen"]}, []),
        (
            "kitchen, then door, then kitchen",
            {"route": ["kitchen", "door", "kitchen"]},
            [(23, 103)],
        ),
        (
            "waited more than 25 seconds",
            {"phase": "stationary", "longer_than_s": 25},
            [KITCHEN_AGAIN, DOOR],
        ),
        (
            "paused in the kitchen for under 25 s",
            {"phase": "stationary", "zone": "kitchen", "shorter_than_s": "25s"},
            [KITCHEN],
        ),
        ("where did it go after the door?", {"after_zone": "door"}, [KITCHEN_AGAIN, CHARGER]),
        (
            "where was it before the charger?",
            {"before_zone": "charger"},
            [KITCHEN_AGAIN],
        ),
        (
            "the first stop in the kitchen",
            {"phase": "stationary", "zone": "kitchen", "pick": "first"},
            [KITCHEN],
        ),
        ("the longest wait", {"phase": "stationary", "pick": "longest"}, [DOOR, (-500, -488)]),
        ("the last visit to the door", {"zone": "door", "pick": "last"}, [(152, 154)]),
        ("in the door area for over 35 s", {"zone": "door", "longer_than_s": 35}, [(42, 84)]),
        ("where was it last seen", {"pick": "last"}, [(183, 183), (-488, -488)]),
    ],
)
def test_words_and_arguments_ask_the_same_exact_question(store, text, arguments, periods):
    hits, exact = store.search(text), store.search(**arguments)
    assert are(hits, *periods)
    assert (hits, hits.understood) == (exact, exact.understood)
    assert all(hit.receipts and hit.position.frame for hit in hits)


def test_it_says_how_it_understood_the_question(store):
    hits = store.search("when did the cart last wait at the door for more than 25 seconds?")
    assert hits.understood.text == "the last stop of r1 in door, longer than 25 s"
    assert store.search("where was it last seen")[0].text == "cart (r1) was last seen at charger"
    (trip,) = store.search("from the door to the kitchen")
    assert (trip.kind, trip.text) == ("trip", "cart (r1) went from door to kitchen")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("in the garage", "No zone is called 'garage'. The zones are charger, door and kitchen."),
        ("from the kitchen to the garage", "No zone is called 'garage'"),
        ("zzqxv", "No track, zone or caption fits 'zzqxv'."),
        ("where did r9 wait?", "None of the tracks searched is called 'r9'."),
        ("r1 never stopped at the door", "can't check 'never'"),
        ("waited at the door yesterday", "Give the period with from and to."),
    ],
)
def test_what_has_no_answer_gives_no_hit_and_says_why(clever, text, note):
    clever.annotate("r1", "waited for a pallet", **during(50, 55))
    hits = clever.search(text)
    assert hits == [] and note in " ".join(hits.understood.notes)


def test_a_caption_that_fits_better_outranks_stock_captions(clever):
    crossing = "stopped because a worker crossed the aisle"
    for text in (crossing, "battery fell to 20%", "waited for a pallet"):
        clever.annotate("r1", text, **during(50, 55))
    for text in ("halted for a pedestrian", "the cart halted for a pedestrian at the door"):
        assert clever.search(text)[0].text == crossing
    assert crossing not in [h.text for h in clever.search("halted for a pedestrian in the kitchen")]
    assert are(clever.search("waited more than 35 seconds")[:1], DOOR)


def test_a_place_that_is_described_is_taken_by_its_meaning_and_says_so(clever):
    hits = clever.search("the cart sat where lunch is made")
    assert are(hits, KITCHEN_AGAIN, KITCHEN) and "taken as kitchen" in hits.understood.notes[0]


def test_a_caption_that_holds_every_word_is_found_whatever_they_mean(own):
    for text in ("spill in the garage", "from the door to the charger", "r2 did not give way"):
        own.annotate("r1", text, **during(1, 2))
        assert own.search(text)[0].text == text
    assert own.search("from the charger to the door") == []
    assert own.search("spill", zone="door") == own.search("spill", phase="moving") == []


def test_a_period_does_not_cut_what_is_measured(store):
    late = during(70, 75)
    assert are(store.search("waited over 35 s", **late), DOOR)
    assert store.search("waited under 35 s", **late) == []
    assert store.search(zone="door", shorter_than_s=35, **late) == []
    assert are(store.search("where was r1 last seen", **late), (75, 75))
    assert are(store.search("where was r1 first seen", **late), (70, 70))


def test_the_answers_are_the_same_with_a_long_past(own):
    own.write(along(*ROUND, start_ns=START + 30 * 86_400 * S), track="r1")
    own.flush()
    assert are(own.search("from the door to the kitchen")[1:2], (83, 103))
    assert are(own.search("r1's first stop at the door"), DOOR)
    assert [hit.track for hit in own.search("the last visit to the charger")] == ["r1", "r2"]


def test_the_last_sighting_includes_what_is_not_yet_sealed(own):
    own.write(along((0, 20), (5, 20), start_ns=START + 900 * S), track="r2")
    hit = own.search("where is r2?")[0]
    assert hit.text == "r2 was last seen at door" and hit.position.provisional


def test_a_link_is_one_track_and_a_trip_across_its_join_says_so(own):
    own.link(["r1", "r2"], "alice")
    (trip,) = own.search("alice from the charger to the kitchen")
    assert are([trip], (-488, 0))
    assert trip.text.endswith("went from charger to kitchen, and was out of sight on the way")
    assert [hit.track for hit in own.search("where was alice last seen?")] == ["r1"]


def test_a_frame_beside_the_map_changes_no_order(own):
    own.write(along(*((t, x + 500) for t, x in ROUND)), track="r1", frame="odom")
    own.flush()
    assert are(own.search("from the door to the kitchen"), (83, 103))
    assert are(own.search("r1's stop before the charger")[:1], KITCHEN_AGAIN)


def test_a_narrow_token_learns_nothing_of_other_tracks(own):
    scoped = session(own, tracks=["r2"]).reading()
    texts = "where was r1 last seen", "the cart waited", "alice", "any robot at the charger", "r"
    own.label("r1", "robot cart")
    own.link(["r1"], "alice")
    before = [(hits, hits.understood) for hits in map(scoped.search, texts)]
    own.forget("r1")
    assert [(hits, hits.understood) for hits in map(scoped.search, texts)] == before
    assert before[3][0][0].track == "r2"


def test_only_the_owner_may_ask_by_a_real_id(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PRIVACY__KEY", "0123456789abcdef" * 2)
    with Store(tmp_path) as store:
        (hit,) = (hits := fill(store).search("where was r2 last seen?"))
        assert "r2" not in hit.track + hit.text + hits.understood.text
        assert session(store, tracks=["*"]).reading().search("where was r2 last seen?") == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, InputError, "Give some words"),
        ({"route": ["door"]}, InputError, "2 to 8 zones"),
        ({"route": "door"}, InputError, "2 to 8 zones"),
        ({"after_zone": "garage"}, NotFoundError, "no zone 'garage'"),
        ({"phase": "flying"}, InputError, "one of stationary"),
        ({"pick": "best"}, InputError, "one of first"),
        ({"longer_than_s": "long"}, InputError, "0 or more seconds"),
        ({"longer_than_s": 9, "shorter_than_s": 3}, InputError, "Nothing is longer"),
    ],
)
def test_a_bad_argument_is_refused(store, arguments, error, message):
    with pytest.raises(error, match=message):
        store.search(**arguments)


def test_the_command_line_takes_the_query_as_flags(folder):
    trip = run("search", "--route", "door", "--route", "kitchen", "--store", folder)
    assert trip.out.startswith("Understood as: any trip from door to kitchen\n")
    flags = "--phase stationary --longer-than 25s --shorter-than 1m --pick last --json"
    (hit,) = run("search", *flags.split(), "--store", folder).lines
    assert hit["text"] == "cart (r1) stopped and waited at kitchen"
    nowhere = run("search", "in the garage", "--json", "--store", folder)
    assert (nowhere.code, nowhere.out) == (0, "") and "'garage'" in nowhere.err


# Every role gets the same share, however many phrases it has.
_BY_ROLE = [
    [" ".join(p) for p, own in ROLES.items() if own is r] for r in dict.fromkeys(ROLES.values())
]
_OTHERS = [
    *PLACES,
    "r1",
    "cart",
    "garage",
    "x-9",
    "30 s",
    "the last 999999999999 weeks",
    "8:15",
    '"',
]
PHRASES = st.sampled_from([*map(sorted, _BY_ROLE), [" ".join(s) for s in SUBJECTS]]).flatmap(
    st.sampled_from
)


@given(
    texts=st.lists(
        st.lists(PHRASES | st.sampled_from(_OTHERS), min_size=1, max_size=9),
        min_size=10,
        max_size=10,
    )
)
@settings(max_examples=25)
def test_any_phrases_in_any_order_get_an_answer_or_none(folder, texts):
    with Store(folder) as store:
        for phrases in texts:
            hits = store.search(" ".join(phrases))
            assert hits.understood.text and all(hit.from_ns <= hit.to_ns for hit in hits)
