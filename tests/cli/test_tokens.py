from tests.support.cli import run
from tests.support.web import Site


def test_a_token_made_and_revoked_in_the_shell_holds_at_once_in_a_running_server(tmp_path):
    with Site(tmp_path) as site:
        made = run("token", "create", "ada", "--role", "read", "--track", "a*", "--store", tmp_path)
        client = site.anonymous({"authorization": f"Bearer {made.out.strip()}"})
        session = client.get("/v1/session").json()
        assert (session["name"], session["roles"], session["tracks"]) == ("ada", ["read"], ["a*"])

        assert run("token", "revoke", "ada", "--store", tmp_path).code == 0
        assert client.get("/v1/session").status_code == 401


def test_the_list_has_states_and_no_secret(tmp_path):
    common = "--store", tmp_path, "--json"
    (made,) = run("token", "create", "ada", "--role", "ingest", "--expires", "12h", *common).lines
    assert made["expires_ns"] - made["created_ns"] == 12 * 3600 * 10**9
    run("token", "create", "bob", "--role", "read", *common)
    run("token", "revoke", "bob", *common)
    listed = run("token", "list", *common)
    assert {row["name"]: row["state"] for row in listed.lines} == {
        "ada": "active",
        "bob": "revoked",
    }
    assert made["token"] not in listed.out
    assert "revoked" in run("token", "list", "--store", tmp_path).out


def test_a_lifetime_with_no_unit_is_refused(tmp_path):
    result = run("token", "create", "ada", "--role", "read", "--expires", "90", "--store", tmp_path)
    assert result.code == 2 and "90d" in result.err
