"""Standard input and output, and /mcp behind the guard."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pipeline.api.results import BODY_BYTES
from pipeline.keys.tokens import Role
from pipeline.web.routes import mcp as route
from tests.support.cli import run
from tests.support.mcp import COMMAND, over_http
from tests.support.web import Site

ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


def request(method, id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def post(client, body=None, **headers):
    return client.post("/mcp", content=body or request("tools/list"), headers=ACCEPT | headers)


def test_standard_output_holds_only_the_protocol_whatever_comes_in(site):
    hello = {"capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    flags = "--store", site.folder, "--track", "cart"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *flags], text=True, **pipes) as server:

        def ask(line):
            print(line, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        assert ask(request("initialize", protocolVersion="2025-06-18", **hello))["result"]
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)
        print("not JSON", file=server.stdin)
        assert "error" in ask(request("decide", 2))
        tools = ask(request("tools/list", 3))["result"]["tools"]
        assert len(tools) == 6 and all(tool["annotations"]["readOnlyHint"] for tool in tools)
        call = request("tools/call", 4, name="where_is", arguments={"track": "visitor"})
        assert "There is no track" in ask(call)["result"]["content"][0]["text"]
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == -signal.SIGINT
        assert (server.stdout.read(), server.stderr.read()) == ("", "")


def test_a_message_past_the_limit_ends_the_command(site):
    line = request("tools/list", cursor="x" * BODY_BYTES)
    command = [*COMMAND, "--store", site.folder]
    ended = subprocess.run(command, input=line, text=True, capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (2, "") and "over 8 MiB" in ended.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [((), "There is no store"), (("--robot", "*"), "The robot '*' can't be used")],
)
def test_a_bad_start_is_explained_on_standard_error(tmp_path, flags, message):
    result = run("mcp", "--store", tmp_path, *flags)
    assert (result.code, result.out) == (2, "") and message in result.err


def test_without_the_extra_the_server_runs_and_both_say_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "pipeline.mcp.server", raising=False)
    route._load.cache_clear()
    assert "pip install '.[mcp]'" in run("mcp", "--store", tmp_path).err
    with Site(tmp_path) as site:
        assert site.client().get("/v1/tracks").json() == []
        assert "pip install '.[mcp]'" in post(site.client()).json()["message"]


def test_the_guard_stands_before_it(site):
    client = site.client(Role.READ)
    assert post(client).status_code == 200
    assert post(site.anonymous()).status_code == 401
    assert post(client, origin="https://other.example").status_code == 403
    assert post(client, host="other.example").status_code == 403
    assert post(client, " " * (BODY_BYTES + 1)).status_code == 413
    assert post(client, "[" * 40 + "]" * 40).status_code == 413
    assert post(client, "not JSON").json()["error"]["code"] == -32700
    assert client.get("/mcp").status_code == 405
    assert 'route="/mcp",status="200"' in client.get("/metrics").text


def test_it_shares_the_tokens_rate_and_a_client_outlives_a_restart(tmp_path):
    with Site(tmp_path, rate_per_s=0.6) as site:
        secret = site.secret()
        bearer = {"authorization": f"Bearer {secret}"}
        site.anonymous(bearer).get("/v1/session")
        assert 429 in [post(site.anonymous(bearer)).status_code for _ in range(3)]
    with Site(tmp_path) as site, over_http(site, secret) as planner:
        before = planner("list_tracks")
        with site.stopped():
            pass
        assert planner("list_tracks") == before


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_revoked_token_stops_at_its_next_call(site, mode):
    secret = site.secret(Role.READ, name=mode)
    with pytest.raises(Exception) as stopped, over_http(site, secret, mode=mode) as planner:
        assert "cart" in planner("list_tracks")
        site.tokens.revoke(mode)
        planner("list_tracks")
    assert "AuthorizationRequiredError" in repr(stopped.value)


def test_a_token_is_offered_only_what_it_can_use(site):
    def offered(*roles, **scope):
        listed = post(site.client(*roles, **scope)).json()["result"]["tools"]
        return {tool["name"] for tool in listed}

    notes = {"search_notes", "read_note"}
    assert offered(Role.INGEST) == set()
    assert offered(Role.OPERATE) == offered(Role.READ) > notes
    of_cell = {"submit_note", "list_drafts", "report_run"}
    assert offered(Role.EXPLORE, robots=["arm"], cell="a_s0") == notes | of_cell
    assert not offered(Role.OPERATE) & of_cell


def test_requests_at_once_each_see_their_own_tracks(site):
    clients = {name: site.client(Role.READ, tracks=[name]) for name in ("cart", "visitor")}

    def seen(name):
        reply = post(clients[name], request("tools/call", name="list_tracks")).json()
        return re.findall(r'^"(\w+)"', reply["result"]["content"][0]["text"], re.M)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(seen, [*clients] * 6)) == [["cart"], ["visitor"]] * 6


def test_the_manuals_example_connects(site, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
    monkeypatch.setenv("SERVER", site.url)
    monkeypatch.setenv("TOKEN", site.secret(Role.READ))
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert '"cart" was last seen' in capsys.readouterr().out
