"""Planners, runners and operators over HTTP, each with a token of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.events.observation import Observation
from pipeline.keys.tokens import Role
from tests.support.memory import AUDIT, CELL, RECIPE, alias_bomb, note
from tests.support.web import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("store")) as running:
        yield running


def planner(site, robot, cell=CELL):
    return site.client(Role.EXPLORE, robots=[robot], cell=cell)


def submit(site, robot, cell=CELL, **body):
    body = {"text": note(), **body}
    return planner(site, robot, cell).post(f"/v1/robots/{robot}/cells/{cell}/drafts", json=body)


def choice(review, action, **more):
    return {"draft": review["id"], "action": action, "revision": review["revision"], **more}


def test_a_draft_is_submitted_reviewed_edited_read_and_retracted(site):
    operator, root = site.client(name="ana", robots=["arm"]), "/v1/robots/arm"
    reader = site.client(Role.READ, robots=["arm"])
    checked = planner(site, "arm").post(f"{root}/cells/{CELL}/check", json={"text": note()})
    assert checked.json()["standing"] == "new"
    assert submit(site, "arm", attempt=2, model="m-1").json()["state"] == "pending"
    [[review]] = [group["drafts"] for group in operator.get("/v1/inbox").json()]
    edit = {"drafts": [choice(review, "edit", text=note(body="Wider."))], "reason": "Shorter."}
    decided = operator.post(f"{root}/decisions", json=edit).json()
    assert (decided["actor"], decided["changed"]) == ("ana", {"global/open-wide.md": 1})
    assert reader.get(f"{root}/notes/global/open-wide.md").json()["body"] == "Wider."
    assert len(reader.get(f"{root}/search", params={"text": "wider"}).json()) == 1
    assert [robot["robot"] for robot in reader.get("/v1/robots").json()] == ["arm"]
    retraction = {"note": "open-wide", "reason": "Wrong.", "revision": 0}
    assert operator.post(f"{root}/retractions", json=retraction).status_code == 409
    assert operator.post(f"{root}/retractions", json=retraction | {"revision": 1}).is_success
    history = operator.get(f"{root}/history/global/open-wide.md").json()
    assert [each["reason"] for each in history] == ["Wrong.", "Shorter."]
    assert reader.get(f"{root}/notes").json() == []
    assert len(operator.get(f"{root}/notes", params={"at": decided["number"]}).json()) == 1


def test_each_token_is_confined_to_its_role_robot_and_cell(site):
    draft = submit(site, "leg").json()["id"]
    root, text = "/v1/robots/leg", {"text": note()}
    operators_only = [
        ("GET", "/v1/inbox?robot=leg", None),
        ("GET", f"{root}/drafts", None),
        ("GET", f"{root}/drafts/{draft}", None),
        ("GET", f"{root}/decisions", None),
        ("GET", f"{root}/history/open-wide", None),
        ("GET", f"{root}/notes?at=0", None),
        ("GET", f"{root}/notes/_internal/inbox/{CELL}/a.md", None),
        ("GET", f"{root}/cells/other_s0/drafts", None),
        ("POST", f"{root}/cells/other_s0/drafts", text),
        ("POST", f"{root}/cells/{CELL}/end", {"solved": True}),
        (
            "POST",
            f"{root}/decisions",
            {"drafts": [choice({"id": draft, "revision": 0}, "approve")]},
        ),
        ("POST", f"{root}/retractions", {"note": "a", "revision": 0, "reason": "r"}),
    ]
    own_cell = [("POST", f"{root}/cells/{CELL}/drafts", text)]
    reading = [("GET", f"{root}/{tail}", None) for tail in ("notes", "search?text=a", "evaluation")]
    for client, closed in (
        (planner(site, "leg"), operators_only),
        (site.client(Role.READ, robots=["leg"]), operators_only + own_cell),
        (site.client(robots=["hand"]), operators_only + own_cell + reading),
        (site.client(Role.INGEST), operators_only + own_cell + reading),
    ):
        for method, path, body in closed:
            assert client.request(method, path, json=body).status_code == 403, path
    elsewhere = site.client(robots=["hand"])
    assert elsewhere.get(f"/v1/robots/hand/drafts/{draft}").status_code == 404
    assert elsewhere.get("/v1/inbox").json() == site.store.memory("leg").notes() == []


def test_a_refusal_gives_its_reason_then_and_later(site):
    refused = submit(site, "eye", text=note(kind="hunch"))
    assert refused.status_code == 400 and "kind must be" in refused.json()["message"]
    [listed] = planner(site, "eye").get(f"/v1/robots/eye/cells/{CELL}/drafts").json()
    assert listed["state"] == "refused" and "kind must be" in listed["reason"]
    for text in (alias_bomb(), note(body="x" * 2**20)):
        assert submit(site, "eye", text=text).status_code == 413


def test_a_runner_ends_a_cell_and_its_pair_is_published(site):
    cell, reader = f"/v1/robots/libero/cells/{CELL}", site.client(Role.READ)
    assert reader.get("/v1/robots/libero/evaluation").status_code == 404
    planner(site, "libero").post(f"{cell}/run", json={"audit": AUDIT, "recipe": RECIPE})
    assert site.client(robots=["libero"]).post(f"{cell}/end", json={"solved": True}).is_success
    assert len(reader.get("/v1/robots/libero/evaluation").json()) == 2
    assert planner(site, "libero", "goal_t1_s0").get("/v1/robots/libero/notes").json() == []


def test_two_operators_deciding_at_once_have_one_winner(site):
    review = {"id": submit(site, "wheel").json()["id"], "revision": 0}

    def decide(client, action):
        body = {"drafts": [choice(review, action)], "reason": "Mine."}
        return client.post("/v1/robots/wheel/decisions", json=body).status_code

    with ThreadPoolExecutor() as pool:
        codes = list(pool.map(decide, [site.client(), site.client()], ["approve", "reject"]))
    assert sorted(codes) == [200, 409]
    assert len(site.store.memory("wheel").notes()) == (codes[0] == 200)


def test_receipts_are_shown_only_for_the_tokens_tracks(site):
    site.store.write([Observation(track="r-1", t_ns=n * 10**9, x=n, y=0, z=0) for n in range(3)])
    site.store.flush()
    draft = submit(site, "mast", tracks=[{"track": "r-1", "from": 0, "to": 2}]).json()["id"]
    for tracks, verdicts in ((["r-*"], ["verified"]), (["s-*"], [])):
        [cited] = site.client(tracks=tracks).get(f"/v1/robots/mast/drafts/{draft}").json()["tracks"]
        assert [receipt["verdict"] for receipt in cited["receipts"]] == verdicts
        assert cited["to_ns"] == 2 * 10**9


def test_only_a_robots_operator_previews_and_takes_back_its_decisions(site):
    root, operator = "/v1/robots/undone", site.client(name="uma", robots=["undone"])
    body = {"drafts": [{"draft": submit(site, "undone").json()["id"], "action": "approve"}]}
    body["drafts"][0]["revision"] = 0
    said = operator.post(f"{root}/decisions/preview", json=body).json()
    made = operator.post(f"{root}/decisions", json=body).json()
    assert said["results"] == made["results"]
    undo = {"decision": made["number"]}
    for other in (site.client(Role.READ), planner(site, "undone"), site.client(robots=["arm"])):
        assert other.post(f"{root}/decisions/preview", json=body).status_code == 403
        assert other.post(f"{root}/decisions/undo", json=undo).status_code == 403
    assert site.client().post("/v1/robots/arm/decisions/undo", json=undo).status_code == 404
    assert operator.post(f"{root}/decisions/undo", json=undo).json()["actor"] == "uma"
    assert operator.post(f"{root}/decisions/undo", json=undo).status_code == 409
    assert operator.get(f"{root}/notes").json() == []
