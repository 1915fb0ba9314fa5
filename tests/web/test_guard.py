import socket
from urllib.parse import urlsplit

import pytest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from pipeline.api.queries import Queries
from pipeline.events.errors import AccessError
from pipeline.ingest.live import BODY_BYTES
from pipeline.web import guard
from pipeline.web.guard import Origins
from tests.support.web import START_S, Site

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("store")) as running:
        yield running


def failure(reply):
    assert reply.json().keys() == {"error", "message"}
    return reply.status_code, reply.json()["error"]


def first_line_after(site, head):
    """The reply to a request whose body never comes."""
    with socket.create_connection(("127.0.0.1", urlsplit(site.url).port), 20) as connection:
        connection.sendall(
            f"POST /v1/observations HTTP/1.1\r\nHost: localhost\r\n{head}\r\n".encode()
        )
        return connection.recv(4096).split(b"\r\n")[0]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer tsk_0000", "Basic YTpi", b"Bearer \xff"])
def test_a_missing_or_wrong_token_gets_401(site, header):
    reply = site.anonymous({"authorization": header} if header else {}).get("/v1/tracks")
    assert failure(reply) == (401, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"


def test_a_token_in_the_query_or_a_cookie_opens_nothing(site):
    secret = site.secret()
    client = site.anonymous({"cookie": f"token={secret}"})
    assert client.get("/v1/tracks", params={"token": secret}).status_code == 401


@pytest.mark.parametrize("path", ["/healthz", "/openapi.json", "/", "/console/js/main.js"])
def test_open_paths_need_no_token_and_carry_the_policy(site, path):
    reply = site.anonymous().get(path)
    assert reply.status_code == 200
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_the_console_folder_is_all_that_is_served(site):
    assert failure(site.anonymous().get("/console/%2e%2e/app.py")) == (404, "not_found")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "sec-fetch-mode": "navigate"},
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"host": "["},
    ],
)
def test_another_site_is_refused_even_with_a_token(site, headers):
    reply = site.client().post("/v1/flush", headers=headers)
    assert failure(reply) == (403, "forbidden")
    assert "access-control-allow-origin" not in reply.headers


def test_a_link_on_another_site_still_opens_the_page(site):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
    assert site.anonymous(headers).get("/").status_code == 200


def test_a_public_server_answers_to_addresses_and_listed_names_only():
    public = Origins("0.0.0.0", ["Fleet.example:443"])
    for host in ("192.0.2.7:8420", "[2001:db8::1]:8420", "fleet.example"):
        public.check(Headers({"host": host}), is_page=False)
    proxied = {"host": "localhost:8420", "origin": "https://fleet.example"}
    public.check(Headers(proxied), is_page=False)
    for origins, host in ((public, "other.example"), (Origins("127.0.0.1"), "192.0.2.7")):
        with pytest.raises(AccessError, match="--allow-host"):
            origins.check(Headers({"host": host}), is_page=False)


def test_a_body_is_refused_before_it_is_sent_if_too_large_or_without_a_token(site):
    token = f"Authorization: Bearer {site.secret()}\r\n"
    assert b" 413 " in first_line_after(site, f"{token}Content-Length: {BODY_BYTES + 1}\r\n")
    assert b" 401 " in first_line_after(site, "Content-Length: 100\r\n")


def test_a_body_that_stalls_times_out(site, monkeypatch):
    monkeypatch.setattr(guard, "BODY_WAIT_S", 0.05)
    head = f"Authorization: Bearer {site.secret()}\r\nContent-Length: 100\r\n"
    assert b" 408 " in first_line_after(site, head)


def test_a_chunked_body_is_cut_off_at_the_limit(site):
    chunks = (b" " * 2**20 for _ in range(BODY_BYTES // 2**20 + 1))
    reply = site.client().post("/v1/observations", content=chunks, headers=JSON)
    assert failure(reply) == (413, "limit_exceeded")


def test_held_bodies_are_capped_and_given_back(site, monkeypatch):
    monkeypatch.setattr(guard, "HELD_BYTES", 1000)
    client = site.client()

    def send(size):
        return client.post("/v1/observations", content=b"[]".ljust(size), headers=JSON)

    assert failure(send(1001)) == (429, "limit_exceeded")
    assert [send(900).status_code for _ in range(3)] == [200] * 3


@pytest.mark.parametrize("route", ["/v1/observations", "/v1/where"])
@pytest.mark.parametrize("depth", [40, 1_000_000])
def test_a_deeply_nested_body_is_refused(site, route, depth):
    reply = site.client().post(route, content=b"[" * depth + b"]" * depth, headers=JSON)
    assert failure(reply)[0] in (400, 413)
    assert any(word in reply.json()["message"] for word in ("nest", "depth", "objects and arrays"))


@pytest.mark.parametrize(
    "body", [[[]] * 110_001, dict.fromkeys(map(str, range(20_001)))], ids=["values", "fields"]
)
def test_a_wide_body_is_refused_before_it_is_validated(site, body):
    assert failure(site.client().post("/v1/where", json=body)) == (413, "limit_exceeded")


@pytest.mark.parametrize(
    ("body", "headers", "status", "says"),
    [
        (b'{"track": "a",', JSON, 400, "line 1"),
        (b'{"track": "a", "times": [NaN]}', JSON, 400, "not JSON"),
        (b'{"track": "\\ud800", "times": []}', JSON, 400, "not JSON"),
        (b'{"track": "a", "times": [], "form": 1}', JSON, 400, "body.form"),
        (b'{"track": "a", "times": []}', {"content-type": "text/plain"}, 400, "Content-Type"),
        (b"\x1f\x8b", {**JSON, "content-encoding": "gzip"}, 415, "Content-Encoding"),
    ],
)
def test_an_unusable_body_is_explained(site, body, headers, status, says):
    reply = site.client().post("/v1/where", content=body, headers=headers)
    assert failure(reply) == (status, "invalid_input")
    assert says in reply.json()["message"]


def test_unknown_routes_methods_and_long_queries_fail_in_the_same_form(site):
    client = site.client()
    assert failure(client.get("/v1/nope")) == (404, "not_found")
    assert failure(client.put("/v1/tracks")) == (405, "invalid_input")
    assert failure(client.get(f"/v1/tracks?{'a' * 40_000}")) == (414, "limit_exceeded")


def test_the_rate_limit_allows_a_burst_then_refills_for_each_token_alone():
    now = [0.0]
    limit = guard.RateLimit(4, lambda: now[0])
    for name in ["ada"] * 8 + ["bob"]:
        limit.admit(name)
    with pytest.raises(HTTPException):
        limit.admit("ada")
    now[0] += 0.25
    limit.admit("ada")


def test_a_token_past_its_rate_gets_429(tmp_path):
    with Site(tmp_path, rate_per_s=0.5) as site:
        client = site.client()
        replies = [client.get("/v1/session") for _ in range(10)]
    assert replies[0].status_code == 200
    assert any(r.status_code == 429 and r.headers["retry-after"] for r in replies)


def test_a_fault_is_logged_without_its_message(site, monkeypatch, caplog):
    def fail(self, track, *_, **__):
        raise KeyError(track)

    monkeypatch.setattr(Queries, "where", fail)
    reply = site.client().get("/v1/where", params={"track": "secret-cart", "at": START_S})
    assert failure(reply) == (500, "internal")
    logged = "".join(r.getMessage() for r in caplog.records if not r.name.startswith("http"))
    assert "KeyError" in logged and "secret-cart" not in logged + reply.text
