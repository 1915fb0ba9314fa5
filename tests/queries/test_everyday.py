"""`now`, ages and patterns, as Python, the command line and HTTP take them."""

import itertools
import time

import pytest

import replay
from pipeline import Answer, InputError, NotFoundError, Observation, Store
from pipeline.api.settings import load_settings
from pipeline.events.times import SECOND_NS, asked_ns, to_ns
from pipeline.keys.tokens import Role
from pipeline.memory.notes import _citation
from tests.support.cli import run
from tests.support.memory import note
from tests.support.web import Site

HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Each track drove for ten seconds: `robot-1` three days ago, and the others an hour ago."""
    now_ns = time.time_ns()
    hours_ago = {"robot-1": 72, "robot-2": 1, "robot-3": 1, "cart[1]": 1, "cart1": 1}
    with Site(tmp_path_factory.mktemp("store")) as site:
        site.store.write(
            Observation(
                track=track,
                t_ns=now_ns - hours * HOUR_NS + s * SECOND_NS,
                x=s,
                y=y,
                frame="yard" if track == "robot-3" else "map",
            )
            for y, (track, hours) in enumerate(hours_ago.items())
            for s in range(10)
        )
        site.store.flush()
        site.store.zones.add("door", box=(2, -0.5, 4, 0.5), frame="map")
        yield site


@pytest.fixture
def ask(site):
    return lambda *words: run(*words, "--store", site.folder, "--json").lines


@pytest.fixture
def hasty_clock(monkeypatch):
    """No two readings are equal."""
    readings = itertools.count(time.time_ns(), 1000)
    monkeypatch.setattr(time, "time_ns", lambda: next(readings))


@pytest.mark.parametrize(
    ("text", "age_s"),
    [
        ("now", 0),
        ("-7d", 604_800),
        ("30d", 2_592_000),
        ("now-1h", 3600),
        (" now - 90m ", 5400),
        ("2w", 1_209_600),
        ("1.5s", 1.5),
    ],
)
def test_an_age_counts_back_from_now_and_is_no_stamp(text, age_s):
    assert asked_ns(text, 10**18 + 1) == 10**18 + 1 - int(age_s * SECOND_NS)
    with pytest.raises(InputError, match="not a time"):
        to_ns(text)
    with pytest.raises(InputError, match="not a time"):
        _citation({"track": "a", "from": text, "to": text}, 1)


@pytest.mark.parametrize("text", ["30", "-7", "1e3", "2026-01-01T00:00Z"])
def test_a_time_with_no_unit_keeps_its_meaning(text):
    assert asked_ns(text) == to_ns(text)


@pytest.mark.parametrize("text", ["6M", "1y", "--7d", "now-", "now-7", "now7d", "d", "1h30m"])
def test_a_mistaken_age_is_refused_with_the_units(text):
    with pytest.raises(InputError, match="units are s, m"):
        asked_ns(text)


def test_an_age_beyond_the_calendar_is_refused():
    with pytest.raises(InputError, match="before the year 1824"):
        asked_ns("999999999w")


def test_observations_and_captures_take_no_age(site, tmp_path):
    rows = [{"track": "late", "t": t, "x": 0, "y": 0} for t in ("now", "-7d", "30d")]
    reply = site.client().post("/v1/observations", json=rows).json()
    assert (reply["accepted"], reply["rejected"]) == (0, 3)
    (tmp_path / "a.csv").write_text("t,x,y\nnow,0,0\n-7d,1,0\n30d,2,0\n")
    with Store(tmp_path / "store") as store, pytest.raises(InputError):
        replay.replay(store, tmp_path / "a.csv")


def test_every_shell_takes_ages(site, ask):
    def tracks(found):
        return {each["track"] for each in found}

    assert tracks(ask("phases", "robot-[12]", "--from", "-7d", "--to", "2d")) == {"robot-1"}
    assert tracks(ask("snapshot", "--at", "-2d")) == {"robot-1"}
    assert [a.track for a in site.store.snapshot("2d")] == ["robot-1"]
    assert site.store.last_seen("robot-2", before="now-2h").status == "unknown"
    assert len(site.store.path("robot-2", start="-2h", end="now")) == 1
    reply = site.client().get("/v1/scene", params={"from": "-2h", "to": "now"}).json()
    assert reply["to_ns"] - reply["from_ns"] == 2 * HOUR_NS


def test_one_command_has_one_now(site, ask, hasty_clock, tmp_path):
    times = ["-2h", "-1h", "now", "1d"]
    (tmp_path / "times").write_text("\n".join(times))
    body = {"track": "robot-1", "times": times}
    for found in (
        ask("where", "robot-1", "--at", *times),
        ask("where", "robot-1", "--times", tmp_path / "times"),
        site.client().post("/v1/where", json=body).json(),
    ):
        ages_ns = [found[2]["at_ns"] - answer["at_ns"] for answer in found]
        assert ages_ns == [2 * HOUR_NS, HOUR_NS, 0, DAY_NS]
    assert site.store.path("robot-1", start="1h", end="1h") == []


def test_forget_takes_ages(tmp_path):
    now_ns = time.time_ns()
    with Store(tmp_path) as store:
        for days in (9, 1):
            store.write(Observation(track="a", t_ns=now_ns - days * DAY_NS, x=days, y=0))
            store.flush()
        assert store.forget("a", end="-7d").observations == 1
        assert list(store.observations().x) == [1]


def test_a_draft_cites_by_age(site, ask, tmp_path):
    (tmp_path / "grip.md").write_text(note("grip", cell="pick_t1_s0"))
    where = "--robot", "arm", "--cell", "pick_t1_s0"
    (sent,) = ask("memory", "submit", tmp_path / "grip.md", *where, "--cite", "robot-2,-2h,now")
    (cited,) = site.store.memory("arm").review(sent["id"]).tracks
    assert cited.to_ns - cited.from_ns == 2 * HOUR_NS


@pytest.mark.parametrize(("age", "hours"), [("2", 48), ("12h", 12), ("-1w", 168), ("now-1d", 24)])
def test_prune_takes_days_or_an_age(site, ask, age, hours):
    began_ns, body = time.time_ns(), {"older_than_days": age, "dry_run": True}
    for before_ns in (
        ask("prune", "--older-than", age, "--dry-run")[0]["before_ns"],
        site.store.prune(**body).before_ns,
        site.client().post("/v1/prune", json=body).json()["before_ns"],
    ):
        assert began_ns <= before_ns + hours * HOUR_NS <= time.time_ns()


def test_prune_refuses_months(site, ask):
    assert "m (minutes)" in ask("prune", "--older-than", "6M")[0]["message"]
    assert "m (minutes)" in site.client().post("/v1/prune", json={"older_than_days": "6M"}).text
    with pytest.raises(InputError, match="minutes"):
        site.store.prune(older_than_days="6M")


def test_a_lifetime_takes_weeks_and_never_counts_back(ask):
    (token,) = ask("token", "create", "ada", "--role", "read", "--expires", "2w")
    assert token["expires_ns"] - token["created_ns"] == 14 * DAY_NS
    (failure,) = ask("token", "create", "bo", "--role", "read", "--expires", "-7d")
    assert "not a lifetime" in failure["message"]


def test_settings_take_units(tmp_path, monkeypatch):
    (tmp_path / "trackseal.toml").write_text(
        'retention_days = "4w"\ntrack_retention_days = 90\nepoch_s = "5m"\n'
        '[policy]\nmax_gap_s = "2m"\n'
    )
    monkeypatch.setenv("TRACKSEAL_RAW_RETENTION_DAYS", "12h")
    found = load_settings(store=tmp_path)
    assert (found.retention_days, found.track_retention_days) == (28, 90)
    assert (found.raw_retention_days, found.epoch_s, found.policy.max_gap_s) == (0.5, 300, 120)
    monkeypatch.setenv("TRACKSEAL_EPOCH_S", "soon")
    with pytest.raises(InputError, match=r"epoch_s.*such as 5m"):
        load_settings(store=tmp_path)


@pytest.mark.parametrize(("gap", "status"), [("2m", "interpolated"), ("2", "last_seen")])
def test_replays_gap_limit_takes_a_unit(tmp_path, gap, status):
    (tmp_path / "a.csv").write_text("t,x,y\n1700000000,0,0\n1700000100,1,0\n")
    flags = "--max-gap", gap, "--max-error-s", "1h", "--store", tmp_path / "store"
    assert run("replay", tmp_path / "a.csv", *flags).code == 0
    with Store(tmp_path / "store") as store:
        assert store.where("a", "1700000050").status == status


def test_snapshot_defaults_to_now(site, ask):
    began_ns = time.time_ns()
    for times_ns in (
        [a.at_ns for a in site.store.snapshot()],
        [a["at_ns"] for a in ask("snapshot")],
        [a["at_ns"] for a in site.client().get("/v1/snapshot").json()],
    ):
        assert times_ns == [times_ns[0]] * 5
        assert began_ns <= times_ns[0] <= time.time_ns()


def test_a_pattern_gives_what_each_name_gives(site, ask):
    store, names = site.store, ["robot-1", "robot-2", "robot-3"]
    assert store.last_seen("robot-*") == store.last_seen(names) == [*map(store.last_seen, names)]
    assert store.phases("robot-*") == [phase for name in names for phase in store.phases(name)]
    assert store.last_seen("robot-[1]") == [store.last_seen("robot-1")]
    assert [answer["track"] for answer in ask("last-seen", "robot-*")] == names
    assert "robot-3  " in run("phases", "robot-*", "--store", site.folder).out
    assert run("phases", "robot-1", "--store", site.folder).out.startswith("FROM")
    for question in (store.last_seen, store.phases):
        with pytest.raises(NotFoundError):
            question("drone-*")


def test_a_name_with_brackets_is_still_a_name(site):
    answer = site.store.last_seen("cart[1]")
    assert (type(answer), answer.track) == (Answer, "cart[1]")
    assert {phase.track for phase in site.store.phases("cart[1]")} == {"cart[1]"}
    assert site.client().get("/v1/last-seen?track=cart[1]").json()["track"] == "cart[1]"


def test_a_track_that_was_never_there_is_listed_as_unknown(site):
    found = site.store.last_seen("robot-*", zone="door", frame="map")
    assert [(a.status, a.x) for a in found] == [
        ("interpolated", pytest.approx(4)),
        ("unknown", None),
        ("unknown", None),
    ]


@pytest.mark.parametrize("route", ["last-seen", "phases"])
def test_a_pattern_matches_only_the_tokens_tracks(site, route):
    client = site.client(Role.READ, tracks=["robot-2"])
    assert {each["track"] for each in client.get(f"/v1/{route}?track=*").json()} == {"robot-2"}
    hidden, absent = (client.get(f"/v1/{route}?track={name}*") for name in ("cart", "dart"))
    assert (hidden.status_code, hidden.text.replace("cart", "dart")) == (404, absent.text)
