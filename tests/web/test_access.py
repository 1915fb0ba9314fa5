import re

import pytest

from pipeline.events.topics import Topic
from pipeline.keys.tokens import Role
from pipeline.log.interface import Entry
from tests.support.kafka import eventually
from tests.support.web import START_S, Site, walk

PERIOD = f"from={START_S}&to={START_S + 100}"
HIDDEN = "ours-not"

# Each route that isn't exploration memory's, under the one role below operate that opens it.
ROLES = {
    Role.INGEST: "POST observations, POST annotations, POST labels",
    Role.READ: "GET tracks, GET where, POST where, GET last-seen, GET snapshot, GET path, "
    "GET gaps, GET scene, GET visits, GET unobserved, GET zones, GET phases, GET search, "
    "POST search, GET receipts/{id}, GET verify, GET digest, GET export, GET plot, "
    "GET incident, GET status, "
    "GET frames, GET maps, GET maps/image, GET ground, "
    "GET encounters, GET encounters/unobserved, GET report, GET report/zones, GET report/alerts, "
    "GET report/heat, "
    "GET links, GET links/suggestions, GET images/{id}, "
    "GET rejects, GET rules, POST rules/test, GET alerts, GET alerts/stream",
    Role.OPERATE: "POST zones, POST zones/import, DELETE zones, POST flush, POST prune, "
    "POST pack, POST repair, POST rules, DELETE rules, "
    "POST frames, DELETE frames, POST maps, DELETE maps, "
    "POST links, DELETE links, "
    "POST forget",
}


def fill(site):
    site.store.write(walk("ours/1", range(100)))
    site.store.flush()
    site.store.zones.add("dock", box=(20, -1, 30, 1))
    site.store.annotate("ours/1", "a pallet fell", start=START_S + 1.0, end=START_S + 9.0)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two stores that differ only in a track that the token doesn't cover."""
    folders = tmp_path_factory.mktemp("with"), tmp_path_factory.mktemp("without")
    with Site(folders[0]) as holding, Site(folders[1]) as lacking:
        fill(holding)
        fill(lacking)
        store = holding.store
        store.write(walk(HIDDEN, range(50)) + walk(HIDDEN, range(50, 99), frame="vault"))
        store.flush()
        for text in ("a pallet fell again", "pallet", "a pallet fell"):
            store.annotate(HIDDEN, text, start=START_S + 1.0, end=START_S + 9.0, embedding=[1])
        rows = [{"track": HIDDEN, "t": START_S + 99, "x": 1, "y": 1}, {"track": HIDDEN}, {}]
        holding.client().post("/v1/observations", json=rows)
        yield holding, lacking


def routes_of(site):
    paths = site.anonymous().get("/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    found.append(("GET", "/v1/ground"))  # the console's own, which the document leaves out
    return [(method, path) for method, path in found if path != "/healthz"]


def test_every_route_needs_a_token(twins):
    client = twins[1].anonymous()
    routes = routes_of(twins[1])
    assert len(routes) > 40
    assert {client.request(*route).status_code for route in routes} == {401}


@pytest.mark.parametrize("role", list(Role))
def test_a_role_opens_its_own_routes_and_no_other(twins, role):
    site = twins[1]
    scope = {"robots": ["arm"], "cell": "c_s0"} if role is Role.EXPLORE else {}
    client = site.client(role, **scope)
    routes = [
        r for r in routes_of(site) if not re.match("/v1/(robots|inbox|session)|/metrics", r[1])
    ]

    def is_open(method, path):
        with client.stream(method, path, params={"format": "none"}) as reply:  # one never ends
            return reply.status_code != 403

    opened = {
        f"{method} {path.removeprefix('/v1/')}" for method, path in routes if is_open(method, path)
    }
    lists = ROLES.values() if role is Role.OPERATE else [ROLES.get(role, "")]
    assert opened == {route for text in lists for route in text.split(", ") if route}


@pytest.mark.parametrize(
    "call",
    [
        "tracks",
        f"where?track={HIDDEN}&at={START_S}",
        f"where?track=ours-no&at={START_S}",
        f"where?track=ours/1&at={START_S}&frame=vault",
        f"last-seen?track={HIDDEN}",
        f"snapshot?at={START_S + 60}",
        f"snapshot?at={START_S + 60}&track=ours-*",
        f"snapshot?at={START_S + 60}&frame=vault",
        f"path?track={HIDDEN}",
        "gaps",
        f"scene?{PERIOD}",
        f"scene?{PERIOD}&frame=vault",
        f"scene?{PERIOD}&track={HIDDEN}",
        "visits?zone=dock",
        "encounters?track=*&other=*&within_m=5",
        f"encounters?track=ours/1&other={HIDDEN}&within_m=5",
        "encounters?track=*&other=*&within_m=5&frame=vault",
        "encounters/unobserved?track=*&other=*",
        "report?format=html",
        "report/heat",
        "visits?box=0,-1,99,1&frame=vault",
        "unobserved",
        "ground?frame=map",
        "ground?frame=vault",
        f"phases?track={HIDDEN}",
        "search?text=pallet",
        "search?text=pallet&limit=1",
        "search?text=again",
        f"search?text=pallet&track={HIDDEN}",
        "status",
        "rejects",
        f"rejects?track={HIDDEN}",
        "verify?verdicts=all",
        "digest",
        "export",
        f"export?format=bundle&track={HIDDEN}",
        f"plot?track={HIDDEN}",
        f"incident?at={START_S}&track={HIDDEN}",
        ("search", {"embedding": [1]}),
        ("annotations", {"track": HIDDEN, "from": 1, "to": 2, "text": "x"}),
        ("labels", {"track": HIDDEN, "label": "x"}),
        ("forget", {"track": HIDDEN}),
        ("prune", {"older_than_days": 0, "dry_run": True}),
        ("zones", {"name": "x", "box": [0, 0, 1, 1]}),
        ("observations", [{"track": HIDDEN, "t": 1, "x": 0, "y": 0}]),
    ],
    ids=str,
)
def test_a_scoped_token_cannot_tell_whether_another_track_exists(twins, call):
    def ask(site):
        client = site.client(tracks=["ours/*"])
        if isinstance(call, str):
            reply = client.get(f"/v1/{call}")
        else:
            reply = client.post(f"/v1/{call[0]}", json=call[1])
        assert reply.status_code < 500
        # Each store signs with a key of its own.
        return reply.status_code, re.sub(r'"key_id":"\w+"', "", reply.text)

    assert ask(twins[0]) == ask(twins[1])


def test_a_hidden_receipt_a_bundle_and_the_metrics_give_nothing_away(twins):
    (receipt,) = twins[0].store.where(HIDDEN, START_S + 1.0).receipts
    holding, lacking = (site.client(tracks=["ours/*"]) for site in twins)
    route = f"/v1/receipts/{receipt.id}"
    assert twins[0].client().get(route).status_code == 200
    assert holding.get(route).text == lacking.get(route).text
    bundle = holding.get("/v1/export?format=bundle&source=true").content
    assert b"ours/1" in bundle and HIDDEN.encode() not in bundle and b"vault" not in bundle
    assert holding.get("/metrics").status_code == 403


def test_only_an_operator_of_every_robot_sees_refused_drafts(tmp_path):
    with Site(tmp_path) as site:
        site.store._wiring.log.append([Entry(Topic.DRAFTS, 0, b"not a draft")])
        operator = site.client()
        eventually(lambda: operator.get("/v1/rejects").json())
        for client in (site.client(Role.READ), site.client(robots=["arm"])):
            assert client.get("/v1/rejects").json() == []
