from contextlib import closing

import pytest

from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.names import matches
from pipeline.keys.tokens import Role, Tokens


@pytest.fixture
def clock():
    return [1_700_000_000 * 10**9]


@pytest.fixture
def tokens(tmp_path, clock):
    with closing(Tokens(tmp_path, "fleet", lambda: clock[0])) as opened:
        yield opened


def test_the_secret_is_in_no_file(tokens, tmp_path):
    token, secret = tokens.create("ada", [Role.READ], 60)
    assert tokens.check(secret) == token
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"ada" in stored
    assert secret[4:].encode() not in stored and bytes.fromhex(secret[4:]) not in stored


def test_a_token_ends_at_its_expiry(tokens, clock):
    _, secret = tokens.create("ada", [Role.READ], 60)
    clock[0] += 60 * 10**9 - 1
    assert tokens.check(secret)
    clock[0] += 1
    assert tokens.check(secret) is None


def test_a_name_is_free_again_only_once_its_token_has_ended(tokens):
    _, old = tokens.create("ada", [Role.READ], 60)
    with pytest.raises(InputError, match="token revoke ada"):
        tokens.create("ada", [Role.OPERATE], 60)
    tokens.revoke("ada")
    with pytest.raises(NotFoundError):
        tokens.revoke("ada")
    _, new = tokens.create("ada", [Role.OPERATE], 60)
    assert tokens.check(old) is None
    assert tokens.check(new).roles == (Role.OPERATE,)


def test_a_token_opens_only_its_own_namespace(tokens, tmp_path, clock):
    _, secret = tokens.create("ada", [Role.OPERATE], 60)
    with closing(Tokens(tmp_path, "other", lambda: clock[0])) as other:
        assert other.check(secret) is None
        assert other.all() == []


def test_patterns_match_whole_names_and_a_name_matches_itself(tokens):
    token, _ = tokens.create("ada", [Role.READ], 60, tracks=["acme/*", "cart[1]"], robots=["arm"])
    assert matches("acme/a/b", token.tracks) and matches("cart[1]", token.tracks)
    assert not matches("x/acme/a", token.tracks) and not matches("ACME/a", token.tracks)
    assert matches("arm", token.robots) and not matches("arm2", token.robots)


@pytest.mark.parametrize(
    ("name", "roles", "lifetime_s", "scope", "says"),
    [
        ("a b", [Role.READ], 60, {}, "letters, digits"),
        ("ada\n", [Role.READ], 60, {}, "letters, digits"),
        ("ada", [], 60, {}, "roles"),
        ("ada", [Role.READ], 0, {}, "expire"),
        ("ada", [Role.READ], 1e12, {}, "2115"),
        ("ada", [Role.READ], 60, {"tracks": [""]}, "empty"),
        ("ada", [Role.READ], 60, {"cell": "c_s0"}, "role explore"),
        ("ada", [Role.EXPLORE], 60, {"robots": ["arm"]}, "--cell"),
        ("ada", [Role.EXPLORE], 60, {"cell": "c_s0"}, "--robot"),
    ],
)
def test_an_unusable_token_is_refused_with_the_cause(tokens, name, roles, lifetime_s, scope, says):
    with pytest.raises(InputError, match=says):
        tokens.create(name, roles, lifetime_s, **scope)
    assert tokens.all() == []
