import io
import json
import re
import struct

import msgpack
import pytest

from pipeline.events.json_output import to_json
from pipeline.keys.tokens import Role
from tests.support.kafka import eventually
from tests.support.web import START_S, Site, walk

PERIOD = {"from": START_S + 10, "to": START_S + 90}
SPAN = {"start": START_S + 10.0, "end": START_S + 90.0}
ROWS = [{"track": "acme/7", "t_ns": START_S * 10**9 + n, "x": n, "y": 0.5} for n in range(1, 4)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("store")) as running:
        store = running.store
        store.write(walk("acme/cart", [*range(61), *range(80, 101)]) + walk("tug", range(101), y=9))
        store.flush()
        store.zones.add("dock", box=(20, -1, 30, 1))
        yield running


@pytest.fixture
def empty_site(tmp_path):
    with Site(tmp_path) as running:
        yield running


@pytest.mark.parametrize(
    ("media_type", "body"),
    [
        ("application/json; charset=utf-8", json.dumps(ROWS)),
        ("application/x-ndjson", "\r\n".join(map(json.dumps, ROWS))),
        ("application/msgpack", msgpack.packb(ROWS)),
    ],
    ids=["json", "lines", "msgpack"],
)
def test_each_format_is_stored_to_the_nanosecond(empty_site, media_type, body):
    headers = {"content-type": media_type}
    reply = empty_site.client(Role.INGEST).post("/v1/observations", content=body, headers=headers)
    (offsets,) = reply.json()["offsets"]
    assert (reply.json()["accepted"], offsets["first_offset"]) == (3, 0)
    assert empty_site.store.observations()["t_ns"].tolist() == [row["t_ns"] for row in ROWS]


def test_bad_and_forbidden_rows_are_listed_and_the_rest_are_kept(empty_site):
    rows = [ROWS[0], {**ROWS[1], "x": "far"}, {**ROWS[2], "track": "other/1"}]
    rows.append({**ROWS[2], "t_ns": 4 * 10**18})
    client = empty_site.client(Role.INGEST, tracks=["acme/*"])
    written = client.post("/v1/observations", json=rows).json()
    reasons = {reject["line"]: reject["reason"] for reject in written["rejects"]}
    assert (written["accepted"], reasons) == (1, {2: "position", 3: "forbidden", 4: "future"})
    assert [track.track for track in empty_site.store.tracks()] == ["acme/7"]
    assert len(empty_site.client(Role.READ).get("/v1/rejects").json()) == 3


def test_a_form_is_not_taken_for_observations(site):
    reply = site.client().post("/v1/observations", data={"track": "a"})
    assert reply.status_code == 415 and "application/json" in reply.json()["message"]


@pytest.mark.parametrize(
    ("route", "query", "ask"),
    [
        ("tracks", {}, lambda s: s.tracks()),
        (
            "where",
            {"track": "acme/cart", "at": "2023-11-15T00:13:25.000000001+02:00", "exact": True},
            lambda s: s.where("acme/cart", (START_S + 5) * 10**9 + 1, exact=True),
        ),
        (
            "last-seen",
            {"track": "acme/cart", "zone": "dock"},
            lambda s: s.last_seen("acme/cart", zone="dock"),
        ),
        ("snapshot", {"at": START_S + 70}, lambda s: s.snapshot(START_S + 70.0)),
        ("path", {"track": "acme/cart", **PERIOD}, lambda s: s.path("acme/cart", **SPAN)),
        ("gaps", {"track": ["acme/*", "tug"]}, lambda s: s.gaps()),
        (
            "visits",
            {"box": "5,-1,15,10", **PERIOD},
            lambda s: s.visits(box=(5, -1, 15, 10), **SPAN),
        ),
        ("visits", {"near": "50,9,2"}, lambda s: s.visits(near=(50, 9, 2))),
        ("visits", {"zone": "dock", "within_m": 9}, lambda s: s.visits("dock", within_m=9)),
        ("unobserved", {"zone": "dock", **PERIOD}, lambda s: s.unobserved("dock", **SPAN)),
        ("phases", {"track": "acme/cart", **PERIOD}, lambda s: s.phases("acme/cart", **SPAN)),
        (
            "search",
            {"phase": "moving", "longer_than_s": "2s", "pick": "last"},
            lambda s: s.search(phase="moving", longer_than_s=2, pick="last"),
        ),
        ("search", {"text": "moving", "limit": 1}, lambda s: s.search("moving", limit=1)),
        ("zones", {}, lambda s: list(s.zones)),
        ("digest", {}, lambda s: s.digest()),
        ("verify", {"verdicts": "all"}, lambda s: s.verify()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_query_answers_as_python_does_and_as_its_schema_says(site, route, query, ask):
    client = site.client(Role.READ)
    answer = client.get(f"/v1/{route}", params=query).json()
    assert answer and answer == to_json(ask(site.store))
    document = client.get("/openapi.json").json()
    content = document["paths"][f"/v1/{route}"]["get"]["responses"]["200"]["content"]
    assert_same_fields(answer, content["application/json"]["schema"], document)


def assert_same_fields(value, schema, document):
    if "anyOf" in schema and isinstance(value, dict):
        schema = schema["anyOf"][0]
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    if isinstance(value, list) and "items" in schema:
        for item in value:
            assert_same_fields(item, schema["items"], document)
    elif isinstance(value, dict):
        if "properties" not in schema and "additionalProperties" in schema:
            return  # state, whose fields are the user's
        assert value.keys() == schema["properties"].keys()
        for name, field in value.items():
            assert_same_fields(field, schema["properties"][name], document)


def test_a_number_in_a_body_is_seconds_with_or_without_a_fraction(site):
    times = [START_S + 5, START_S + 5.5, "2023-11-14T22:13:26Z"]
    answers = site.client(Role.READ).post("/v1/where", json={"track": "tug", "times": times})
    assert [answer["x"] for answer in answers.json()] == [5, 5.5, 6]


@pytest.mark.parametrize(
    ("query", "status", "says"),
    [
        ("where?track=tug&at=noon", 400, "RFC 3339"),
        ("where?track=tug&at=1700000000000", 400, "milliseconds"),
        ("where?track=tugg&at=0", 404, "Did you mean 'tug'"),
        ("where?track=%00&at=0", 400, "control character"),
        ("visits?box=1,2,x,4", 400, "numbers"),
        ("visits?box=nan,0,1,1", 400, "X0,Y0"),
        ("visits?zone=dock&near=1,1,1", 400, "exactly one"),
        ("scene?from=9&to=1", 400, "after its end"),
        ("search?text=a&limit=0", 400, "limit"),
        ("export?format=xls", 400, "csv"),
        ("receipts/00000000", 404, "No single segment"),
    ],
)
def test_an_unusable_query_is_explained(site, query, status, says):
    reply = site.client(Role.READ).get(f"/v1/{query}")
    assert reply.status_code == status and says in reply.json()["message"]


def test_exports_are_the_files_that_python_writes_and_a_bundle_verifies(site, tmp_path):
    client, expected = site.client(Role.READ), io.BytesIO()
    site.store.export(expected, "csv", track="tug", source=True, **SPAN)
    reply = client.get("/v1/export", params={"track": "tug", "source": True, **PERIOD})
    assert reply.content == expected.getvalue()
    assert reply.headers["content-disposition"] == 'attachment; filename="trackseal.csv"'
    bundle = tmp_path / "proof.bundle"
    bundle.write_bytes(client.get("/v1/export?format=bundle&track=tug&source=true").content)
    assert site.store.verify(bundle, require="verified").verified == 1
    assert client.get("/v1/plot").content.startswith(b"\x89PNG")


def test_zones_labels_and_captions_can_be_written_found_and_removed(empty_site):
    empty_site.store.write(walk("cart", range(100)))
    client = empty_site.client()
    zone = {"name": "bay/1", "polygon": [[10, -1], [20, -1], [20, 1], [10, 1]]}
    assert client.post("/v1/zones", json=zone).json()["frame"] == "map"
    assert client.post("/v1/labels", json={"track": "cart", "label": "trolley"}).status_code == 204
    caption = {"track": "cart", **PERIOD, "text": "a pallet fell", "embedding": [0, 1]}
    assert client.post("/v1/annotations", json=caption).status_code == 204

    assert client.get("/v1/tracks").json()[0]["label"] == "trolley"
    (by_word,) = client.get("/v1/search?text=pallet&zone=bay/1").json()
    (by_vector,) = client.post("/v1/search", json={"embedding": [0.1, 1]}).json()
    assert by_word["text"] == by_vector["text"] == "a pallet fell"
    explained = client.get("/v1/search?text=in the garage&explain=true").json()
    warned = client.get("/v1/search?text=in the garage")
    assert explained["hits"] == warned.json() == [] and explained["understood"]
    assert explained["notes"] == [warned.headers["Trackseal-Warning"]]
    assert len(client.delete("/v1/zones?name=bay/1").json()) == 1
    assert client.get("/v1/zones").json() == []

    shape = {"type": "Polygon", "coordinates": [zone["polygon"]]}
    feature = {"type": "Feature", "properties": {"name": "yard"}, "geometry": shape}
    assert client.post("/v1/zones/import", json=feature).json()[0]["name"] == "yard"
    assert client.post("/v1/zones/import", json={"type": "Feature"}).status_code == 400


def test_flush_prune_and_forget_move_a_receipt_through_its_verdicts(empty_site):
    empty_site.store.write(walk("cart", range(100)))
    client = empty_site.client()
    assert client.post("/v1/flush").status_code == 204
    (receipt,) = client.get("/v1/last-seen?track=cart").json()["receipts"]
    route = f"/v1/receipts/{receipt['id']}"
    assert client.get(route).json()["verdict"] == "verified"
    assert client.post("/v1/prune", json={"older_than_days": 0}).json()["segments"] == 1
    assert client.get(route).json()["verdict"] == "signed"

    misspelt = client.post("/v1/forget", json={"track": "cart", "start": START_S + 50})
    assert misspelt.status_code == 400
    assert client.post("/v1/forget", json={"track": "cart"}).json()["observations"] == 100
    report = client.get("/v1/verify").json()
    assert (report["passed"], report["erased"], client.get("/v1/tracks").json()) == (True, 1, [])


def test_the_server_seals_and_prunes_on_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_EPOCH_S", "0.1")
    monkeypatch.setenv("TRACKSEAL_RETENTION_DAYS", "0")
    monkeypatch.setattr("pipeline.upkeep.background.RETENTION_S", 0.05)
    with Site(tmp_path) as site:
        client = site.client()
        client.post("/v1/observations", json=ROWS)
        eventually(lambda: client.get("/v1/verify").json()["signed"] == 1)


def test_metrics_count_and_hold_no_name_or_coordinate(empty_site):
    client = empty_site.client()
    rows = [{"track": "secret-cart", "t": START_S, "x": 12.3456, "y": 0}, {"track": "secret-cart"}]
    client.post("/v1/observations", json=rows)
    for path in ("where?track=secret-cart&at=0", "receipts/secret-cart", "secret-cart"):
        client.get(f"/v1/{path}")
    text = client.get("/metrics").text
    assert "secret" not in text and "12.3456" not in text
    for sample in (
        "server_accepted_total 1.0",
        'server_requests_total{route="/v1/receipts/{id}",status="404"} 1.0',
        'store_rejects{reason="time"} 1.0',
        "store_open_windows 1.0",
    ):
        assert re.search(f"^trackseal_{re.escape(sample)}$", text, re.MULTILINE)


def test_healthz_fails_while_the_agents_are_stuck(empty_site, monkeypatch):
    def fail(_):
        raise RuntimeError("secret-cart")

    probe = empty_site.anonymous()
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.agents.hosting.runner.Runner.step", fail)
        eventually(lambda: probe.get("/healthz").status_code == 503)
        (problem,) = empty_site.client().get("/v1/status").json()["problems"]
        assert "stuck" in problem and "secret" not in problem
    eventually(lambda: probe.get("/healthz").status_code == 200)


@pytest.mark.kafka
def test_on_kafka_a_position_is_provisional_until_a_worker_seals_it(
    tmp_path, broker, namespace, start_worker
):
    with Site(tmp_path, broker=broker, namespace=namespace) as site:
        client = site.client()
        assert client.post("/v1/observations", json=[*ROWS, {}]).json()["accepted"] == 3
        assert client.get("/v1/last-seen?track=acme/7").json()["provisional"]
        status = client.get("/v1/status").json()
        assert (status["log"], status["lag"], sum(status["rejects"].values())) == ("kafka", 1, 1)
        start_worker(tmp_path)
        assert client.post("/v1/flush").status_code == 204
        assert client.get("/v1/last-seen?track=acme/7").json()["receipts"]
        assert client.get("/v1/status").json()["lag"] == 0
        assert client.get("/healthz").status_code == 200


def test_a_request_of_unusable_rows_gets_a_short_reply_and_stores_little(tmp_path):
    rows = [{"track": "a", "t": 1, "x": 0, "y": 0}, *[{"track": "a"}] * 99_998, 7]
    with Site(tmp_path) as site:
        reply = site.client().post("/v1/observations", json=rows)
        assert (reply.json()["accepted"], reply.json()["rejected"]) == (1, 99_999)
        assert [reject["line"] for reject in reply.json()["rejects"]] == list(range(2, 102))
        assert len(reply.content) < 30_000
        stored = site.store.rejects(limit=1000)
        assert len(stored) == 102 and any("99,898" in reject.message for reject in stored)


@pytest.mark.parametrize("source", [False, True])
def test_a_binary_scene_holds_what_the_json_one_does(site, source):
    query = {**PERIOD, "source": source}
    body = site.client().get("/v1/scene", params={**query, "binary": True}).content
    size = int.from_bytes(body[:8], "little")
    scene, numbers = json.loads(body[8 : 8 + size]), struct.iter_unpack("<d", body[8 + size :])
    for line in scene["lines"]:
        points = line.pop("points")
        line |= {name: [next(numbers)[0] for _ in range(points)] for name in ("t_s", "x", "y")}
    assert (size % 8, len(scene["lines"]), list(numbers)) == (0, 3, [])
    assert scene == site.client().get("/v1/scene", params=query).json()
