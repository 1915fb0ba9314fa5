"""Making, undoing and forgetting links, and what tokens see of them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import replay
from pipeline import AccessError, InputError, NotFoundError, Store, VerificationError
from pipeline.events import annotations
from pipeline.events.topics import Topic
from pipeline.upkeep import erasure
from tests.support.cli import run
from tests.support.tracks import T0, S, files_hold, flip_bit, key_file, legs
from tests.support.web import Site, session

MEMBERS = ("ruview/10", "ruview/2", "ruview/9")


def listed(store):
    return {link.name: link.members for link in store.links()}


def test_a_link_copies_no_row_outlasts_the_views_and_leaves_no_trace_once_undone(store, tmp_path):
    log = store._wiring.log
    before = store.digest(), log.bounds(Topic.OBSERVATIONS), log.bounds(Topic.SEGMENTS)
    assert [(u.name, u.members) for u in store.unlink("ruview/2")] == [("alice", ("ruview/2",))]
    assert store.last_seen("alice").track == "ruview/10"
    store.link("ruview/2", "bobby")
    shutil.rmtree(tmp_path / "views")
    with Store(tmp_path) as reopened:
        assert listed(reopened) == {"alice": MEMBERS[::2], "bobby": ("ruview/2",)}
        reopened.unlink(["alice", "bobby"])
    assert listed(store) == {} and files_hold(tmp_path, b"alice") == []
    assert (store.digest(), log.bounds(Topic.OBSERVATIONS), log.bounds(Topic.SEGMENTS)) == before
    with pytest.raises(NotFoundError, match="names no link"):
        store.unlink("cart")


def test_a_pattern_takes_the_tracks_of_that_moment_and_a_second_run_adds_the_rest(store):
    store.write(legs((32, 28, 0), (35, 30, 0)), track="ruview/11")
    assert listed(store) == {"alice": MEMBERS}
    assert store.link("ruview/*", "alice").members == tuple(sorted([*MEMBERS, "ruview/11"]))


@pytest.mark.parametrize(
    ("tracks", "name", "message"),
    [
        ("cart", "ruview/9", "A track has the name"),
        (["cart", "ruview/9"], "bob", "is in the link 'alice'"),
        ("alice", "bob", "is in the link 'alice'"),
        ("cart", "b*", "as patterns do"),
        ("cart", "", "is empty"),
        ("cart", "b" * 257, "longer than 256"),
        (["cart", "nobody"], "bob", "no track 'nobody'"),
        ([], "bob", "Name some tracks"),
    ],
)
def test_a_refusal_changes_nothing(linked, tracks, name, message):
    with pytest.raises(InputError, match=message):
        linked.link(tracks, name)
    assert listed(linked) == {"alice": MEMBERS}


@pytest.mark.parametrize(("limit", "name"), [("LINK_MEMBERS", "alice"), ("LINKED_TRACKS", "bob")])
def test_sizes_have_limits(linked, monkeypatch, limit, name):
    monkeypatch.setattr(annotations, limit, 3)
    with pytest.raises(InputError, match="at most 3 tracks"):
        linked.link("cart", name)


def test_a_reused_id_is_refused_for_a_period_and_otherwise_warned_of(store):
    store.unlink("alice")
    store.write(legs((900, 0, 0), (905, 5, 0)), track="ruview/2")
    with pytest.raises(InputError, match=r"outside the period.*'ruview/2'"):
        store.link("ruview/*", "alice", start=T0, end=T0 + 60 * S)
    assert store.link("ruview/*", "alice", start=T0, end=T0 + 21 * S).members == MEMBERS[::2]
    with pytest.warns(UserWarning, match="came back after over 5 minutes: 'ruview/2'"):
        store.link("ruview/2", "alice")
    with pytest.warns(UserWarning, match="were both present at"):
        store.link("cart", "alice")


def test_of_two_links_made_at_once_only_one_gets_a_track(store, tmp_path):
    def make(name):
        with Store(tmp_path) as own:
            try:
                return own.link("ruview/*", name).name
            except InputError:
                return None

    store.unlink("alice")
    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(make, "abcd"))
    assert listed(store) == {winner: MEMBERS}


def test_rows_that_come_under_a_links_own_name_are_part_of_it(store, tmp_path):
    store.write(legs((40, 0, 0), (45, 5, 0)), track="alice")
    assert [store.where("alice", T0 + s * S).track for s in (5, 42)] == ["ruview/9", "alice"]
    assert store.forget("alice").tracks == 4
    assert files_hold(tmp_path, b"alice") == []


def test_forgetting_a_member_or_the_link_takes_the_names_out_of_the_files(store, tmp_path):
    assert store.forget("alice", start=T0 + 9 * S, end=T0 + 21 * S).tracks == 2
    assert listed(store) == {"alice": MEMBERS[1:]}
    assert store.where("alice", T0 + 15 * S).t_ns < T0 + 9 * S
    store.forget("ruview/9")
    assert listed(store) == {"alice": ("ruview/2",)}
    assert files_hold(tmp_path, b"ruview/9") == files_hold(tmp_path, b"ruview/10") == []
    store.forget("alice")
    assert files_hold(tmp_path, b"ruview") == files_hold(tmp_path, b"alice") == []
    assert [t.track for t in store.tracks()] == ["cart"] and store.verify().passed


@pytest.mark.parametrize("step", ["erasure_entries", "remove_erased", "remove_members"])
def test_a_forget_that_was_cut_off_is_finished_by_the_next(store, tmp_path, monkeypatch, step):
    real = getattr(erasure, step)

    def cut(backend, *given):
        if step != "erasure_entries" or given[2]:
            raise KeyboardInterrupt
        return real(backend, *given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(erasure, step, cut)
        store.forget("alice")
    run("forget", "alice", "--store", tmp_path)
    assert files_hold(tmp_path, b"ruview") == files_hold(tmp_path, b"alice") == []


def test_undoing_a_capture_takes_its_tracks_out_of_their_link(store, tmp_path_factory):
    capture = tmp_path_factory.mktemp("captures") / "visitor.csv"
    legs((40, 0, 0), (45, 5, 0)).to_csv(capture, index=False)
    replay.replay(store, capture)
    assert "visitor" in store.link("visitor", "alice").members
    replay.undo(store, capture)
    assert listed(store) == {"alice": MEMBERS}


def test_a_damaged_record_of_a_link_is_an_error_until_it_is_given_up(store, tmp_path):
    flip_bit(tmp_path, Topic.ANNOTATIONS, 2, bit=-1)
    shutil.rmtree(tmp_path / "views")
    with Store(tmp_path) as reopened:
        for ask in (reopened.last_seen, reopened.forget, reopened.gaps):
            with pytest.raises(VerificationError, match="may lack a member"):
                ask("alice")
        reopened.repair(accept_loss=True)
        assert reopened.last_seen("alice").track == "ruview/10"


def test_a_links_name_and_members_are_stored_as_pseudonyms(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PRIVACY__KEY", "k" * 32)
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (5, 5, 0)), track="badge-17")
        store.write(legs((6, 6, 0), (9, 9, 0)), track="badge-18")
        first = store.link("badge-17", "zelda")
        assert store.link("badge-18", "zelda").name == store.link("badge-18", first.name).name
        assert [store.last_seen(name).x for name in ("zelda", first.name)] == [9, 9]
        assert files_hold(tmp_path, b"zelda") == files_hold(tmp_path, b"badge") == []
        with pytest.raises(NotFoundError):
            session(store).reading().last_seen("zelda")
        with pytest.raises(InputError, match="A track has the name"):
            store.link("badge-17", "badge-18")
        assert store.forget("zelda").tracks == 2 and store.links() == []


def test_a_token_for_the_name_sees_the_members_but_cannot_relink_or_write_them(store):
    token = session(store, tracks=("alice", "cart"))
    reading, operating = token.reading(), token.operating()
    assert [t.track for t in reading.tracks()] == ["cart", *MEMBERS]
    (receipt,) = reading.where("alice", T0).receipts
    assert token.reading().receipt(receipt.id).verdict == "verified"
    for change in (
        lambda: operating.link(["cart"], "alice", None, None),
        lambda: operating.link(["cart"], "bob", None, None),
        lambda: operating.unlink(["ruview/9"]),
    ):
        with pytest.raises(AccessError):
            change()
    row = b'{"track": "ruview/9", "t": 1, "x": 0, "y": 0}'
    assert token.ingesting().write(row, "application/json").accepted == 0
    assert session(store).ingesting().write(row, "application/json").accepted == 1
    store.unlink("ruview/9")
    with pytest.raises(NotFoundError):
        reading.where("ruview/9", T0)
    assert operating.forget("alice", None, None, False).tracks == 2


def test_a_token_for_some_members_gets_the_same_replies_with_the_link_and_without(tmp_path):
    calls = [
        *(("GET", r) for r in ("tracks", "links", "links/suggestions", "gaps", "export")),
        *(("GET", f"{r}?track=al*") for r in ("snapshot", "alerts", "phases", "last-seen")),
        *(("GET", f"last-seen?track={t}") for t in ("alice", "alicia", "id/1", "id/3")),
        ("GET", f"snapshot?at={T0 // S + 99}"),
        ("GET", "export?format=tum"),
        ("DELETE", "links?track=id/1"),
        ("DELETE", "links?track=alice"),
    ]
    with Site(tmp_path) as site:
        for number in (1, 2, 3):
            site.store.write(legs((6 * number, 0, 0), (6 * number + 5, 1, 0)), track=f"id/{number}")
        site.store.flush()
        narrow, operator = site.client(tracks=["id/1", "id/2", "bob"]), site.client()

        def replies():
            return [narrow.request(method, f"/v1/{route}").text for method, route in calls]

        before = replies()
        made = operator.post("/v1/links", json={"name": "alice", "tracks": ["id/*"]})
        assert made.json() == {"name": "alice", "members": ["id/1", "id/2", "id/3"], "warnings": []}
        assert replies() == before
        taken = narrow.post("/v1/links", json={"name": "bob", "tracks": ["id/1"]})
        assert "is in another link" in taken.text and "alice" not in taken.text
        assert narrow.post("/v1/forget", json={"track": "id/1"}).json()["annotations"] == 0
        undone = operator.delete("/v1/links?track=alice").json()
        assert undone == [{"name": "alice", "members": ["id/2", "id/3"]}]


def test_the_command_lists_undoes_suggests_and_links(store, tmp_path):
    def link(*words):
        return run("link", *words, "--store", tmp_path)

    assert link("--json").lines == [{"name": "alice", "members": list(MEMBERS)}]
    assert "alice no longer links ruview/10, ruview/2" in link("alice", "--undo").out
    pairs = link("--suggest", "--gap", "2s", "--json").lines
    assert [(pair["track"], pair["other"]) for pair in pairs] == [("ruview/9", "ruview/10")]
    assert (
        link("ruview/9", "ruview/10", "--as", "alice").out == "alice links ruview/10, ruview/9.\n"
    )
    assert run("last-seen", "alice", "--store", tmp_path).out.startswith("alice as ruview/10: last")
    for listing in ("tracks", "snapshot", "gaps"):
        assert "\nalice as ruview/" in run(listing, "--store", tmp_path).out
    for words in (
        ["cart"],
        ["--undo", "--suggest"],
        ["--within", "1"],
        ["--suggest", "--gap", "0"],
    ):
        assert link(*words).code == 2


@pytest.mark.kafka
def test_another_machine_follows_links_and_images_on_kafka(
    tmp_path, broker, namespace, start_worker
):
    where = {"broker": broker, "namespace": namespace, "key": key_file(tmp_path)}
    with Store(tmp_path / "one", **where) as one, Store(tmp_path / "other", **where) as other:
        start_worker(tmp_path / "one", "--key", str(where["key"]))
        one.write(legs((0, 0, 0), (5, 5, 0)), track="id/1")
        one.write(legs((6, 6, 0), (9, 9, 0)), track="id/2")
        one.link("id/*", "alice")
        Image.new("RGB", (8, 8)).save(tmp_path / "frame.png")
        id_ = one.annotate("alice", start=T0, end=T0, image=tmp_path / "frame.png")
        assert other.last_seen("alice").track == "id/2" and other.image(id_)
        assert one.forget("alice").tracks == 2
        assert other.links() == other.tracks() == []
        with pytest.raises(NotFoundError):
            other.image(id_)
