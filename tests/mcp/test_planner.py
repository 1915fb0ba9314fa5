"""A scripted planner explores, answers a review and is evaluated, through MCP alone."""

import json
import re

from pipeline.events.topics import Topic
from tests.support.mcp import over_http, over_stdio
from tests.support.web import START_S

READING = {"list_tracks", "where_is", "visits", "search_tracks", "search_notes", "read_note"}
WRITING = {"submit_note", "list_drafts", "report_run"}
LESSON = {"kind": "strategy", "title": "Settle first", "applies_when": "picking at the dock"}


def strings(reply):
    return [json.loads(each) for each in re.findall(r'"(?:[^"\\]|\\.)*"', reply)]


def test_explore_review_and_evaluate(site):
    runner, operator, log = site.client(robots=["picker"]), site.client(), site.store._wiring.log

    def start(cell, **asked):
        made = runner.post(f"/v1/robots/picker/cells/{cell}/token", json=asked)
        return over_http(site, made.json()["token"])

    def decide(action, reason=""):
        ((draft,),) = [group["drafts"] for group in operator.get("/v1/inbox?robot=picker").json()]
        choice = {"draft": draft["id"], "action": action, "revision": draft["revision"]}
        body = {"drafts": [choice], "reason": reason}
        assert operator.post("/v1/robots/picker/decisions", json=body).status_code == 200
        return operator.get(f"/v1/robots/picker/drafts/{draft['id']}").json()

    with start("pick_t1_s0") as planner:
        assert planner.tools().keys() == READING | WRITING
        assert "No note" in planner("search_notes", query="dock")
        assert {"dock", "cart"} <= {*strings(planner("list_tracks"))}
        visit = planner("visits", zone="dock", track="cart")
        entered = re.search(r'^"cart" (\S+) to', visit, re.M)[1]
        assert "waits for review" in planner("submit_note", **LESSON, body="Wait.")
        assert "No note" in planner("search_notes")
        assert site.store.memory("picker").decisions() == []

        decide("reject", "Say how long, and show it.")
        assert 'rejected: "Say how long, and show it."' in planner("list_drafts")
        cited = [{"track": "cart", "from": entered, "to": START_S + 60}]
        planner("submit_note", **LESSON, body="Wait 2 s after the base stops.", tracks=cited)
        planner("report_run", solved=False)
        review = decide("approve")
        assert [each["verdict"] for each in review["tracks"][0]["receipts"]] == ["verified"]
        assert "is published" in planner("list_drafts").splitlines()[1]

    flags = "--store", site.folder, "--robot", "picker", "--cell", "pick_t1_s1"
    with over_stdio(*flags) as planner:
        found = planner("search_notes", query="dock")
        assert "single-shot; runs that sent it: 0 solved, 1 failed" in found
        path, title, applies_when, kind, body = strings(
            planner("read_note", note=strings(found)[0])
        )
        planner(
            "submit_note", id=path, kind=kind, title=title, applies_when=applies_when, body=body
        )
        planner("report_run", solved=True)
    decide("approve")

    before = [log.bounds(topic) for topic in (Topic.RUNS, Topic.DRAFTS, Topic.DECISIONS)]
    with start("pick_t2_s0", roles=["read"]) as planner:
        assert planner.tools().keys() == READING
        assert all(tool.annotations.read_only_hint for tool in planner.tools().values())
        read = planner("read_note", note=strings(planner("search_notes"))[0])
        assert "probable; runs that sent it: 1 solved, 1 failed" in read
        assert strings(read)[-1] == "Wait 2 s after the base stops."
        assert "no tool submit_note" in planner.fails("submit_note", **LESSON, body="Rush.")
        assert "no tool report_run" in planner.fails("report_run", solved=True)
    assert [log.bounds(topic) for topic in (Topic.RUNS, Topic.DRAFTS, Topic.DECISIONS)] == before

    (stats,) = operator.get("/v1/robots/picker/stats").json()
    assert (stats["reads"], stats["rate_with"], stats["rate_without"]) == (1, 1, 0)
