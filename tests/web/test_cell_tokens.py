"""The tokens that a runner asks for, and what their reads record."""

import pytest

from pipeline.events.errors import AccessError
from pipeline.keys import tokens
from pipeline.keys.tokens import Role
from tests.support.memory import note
from tests.support.web import Site, walk

ROUTE = "/v1/robots/arm/cells/pick_s0/token"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("store")) as opened:
        opened.store.write(walk("ours/1", [0]) + walk("ours/2", [0]) + walk("theirs", [0]))
        yield opened


def holder(site, made):
    return site.anonymous({"authorization": f"Bearer {made.json()['token']}"})


def test_it_opens_one_cell_of_one_robot_for_no_longer_than_the_runners_own(site):
    runner = site.client(tracks=["ours/*"], robots=["a*"])
    made = runner.post(ROUTE, json={"expires": "90d"})
    assert made.json()["expires_ns"] == runner.get("/v1/session").json()["expires_ns"]
    planner, draft = holder(site, made), {"text": note()}
    assert [each["track"] for each in planner.get("/v1/tracks").json()] == ["ours/1", "ours/2"]
    assert planner.post("/v1/robots/arm/cells/pick_s0/check", json=draft).status_code == 200
    for route in ("arm/cells/pick_s1/check", "axe/cells/pick_s0/check", "arm/cells/pick_s0/token"):
        assert planner.post(f"/v1/robots/{route}", json=draft).status_code == 403
    reader = holder(site, runner.post(ROUTE, json={"roles": ["read"], "tracks": ["ours/2"]}))
    assert [each["track"] for each in reader.get("/v1/tracks").json()] == ["ours/2"]
    assert reader.post("/v1/robots/arm/cells/pick_s0/check", json=draft).status_code == 403


@pytest.mark.parametrize(
    ("own", "body", "status"),
    [
        ({"robots": ["axe"]}, {}, 403),
        ({"tracks": ["ours/*"]}, {"tracks": ["*"]}, 403),
        ({"tracks": ["ours/*"]}, {"tracks": ["ours/1", "theirs"]}, 403),
        ({"tracks": ["ours/?"]}, {"tracks": ["ours/*"]}, 403),
        ({}, {"roles": ["operate"]}, 400),
        ({}, {"roles": ["ingest"]}, 400),
        ({}, {"roles": []}, 400),
        ({}, {"tracks": []}, 400),
        ({}, {"expires": 0}, 400),
        ({}, {"expires": "soon"}, 400),
        ({}, {"expires": 1e300}, 400),
    ],
    ids=str,
)
def test_nothing_wider_can_be_asked_for(site, own, body, status):
    assert site.client(**own).post(ROUTE, json=body).status_code == status


def test_only_a_runner_of_that_cell_may_ask(site):
    of_another = site.client(Role.OPERATE, Role.EXPLORE, robots=["arm"], cell="pick_s1")
    for client in (of_another, site.client(Role.READ), site.client(Role.INGEST)):
        assert client.post(ROUTE).status_code == 403


def test_it_ends_with_its_parent_and_stays_ended_when_the_name_is_used_again(site):
    secret = site.secret(name="runner")
    parent, runner = (
        site.tokens.check(secret),
        site.anonymous({"authorization": f"Bearer {secret}"}),
    )
    planner, other = holder(site, runner.post(ROUTE)), holder(site, site.client().post(ROUTE))
    assert planner.get("/v1/session").status_code == 200
    site.tokens.revoke("runner")
    site.secret(name="runner")
    assert [each.get("/v1/session").status_code for each in (planner, other)] == [401, 200]
    with pytest.raises(AccessError, match="revoked"):  # a request that was already let in
        site.tokens.create("late", [Role.READ], 60, parent=parent)


def test_their_number_is_limited_and_ended_ones_make_room(site, monkeypatch):
    monkeypatch.setattr(tokens, "CHILDREN", 2)
    runner = site.client()
    replies = [runner.post(ROUTE) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 413]
    site.tokens.revoke(ended := replies[0].json()["name"])
    assert runner.post(ROUTE).status_code == 200
    assert ended not in [token.name for token in site.tokens.all()]


def test_a_cells_token_records_its_reads_and_a_read_token_does_not(site):
    arm, runner = site.store.memory("arm"), site.client()
    arm.approve(arm.exploration("first_s0").submit(note()).id)
    runner.post("/v1/robots/arm/cells/first_s0/end", json={"solved": False})
    planner, reader = holder(site, runner.post(ROUTE)), site.client(Role.READ)
    for client in (planner, reader):
        found = client.get("/v1/robots/arm/notes/open-wide").json()
        assert (found["solved_runs"], found["failed_runs"]) == (0, 1)
        assert client.get("/v1/robots/arm/stats").status_code == 403
    report = "/v1/robots/arm/cells/pick_s0/report"
    assert [c.post(report, json={"solved": True}).status_code for c in (reader, planner)] == [
        403,
        204,
    ]
    runner.post("/v1/robots/arm/cells/eval_s0/end", json={"solved": False, "read": ["open-wide"]})
    (stats,) = runner.get("/v1/robots/arm/stats").json()
    assert (stats["reads"], stats["solved_with"], stats["runs_with"]) == (2, 1, 2)
