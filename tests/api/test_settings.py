import sqlite3
from contextlib import closing

import pytest

from pipeline import InputError, Policy, Store
from pipeline.api.settings import load_settings

TOML = """
namespace = "from-file"
[policy]
max_error_m = 0.2
[tracks."people/*"]
max_error_m = 0.5
max_gap_s = 20
[tracks."people/7"]
compress = false
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_win_over_variables_which_win_over_the_file(tmp_path, monkeypatch, encoding):
    (tmp_path / "trackseal.toml").write_text(TOML, encoding, newline="\r\n")
    assert load_settings().namespace == "from-file"
    monkeypatch.setenv("TRACKSEAL_NAMESPACE", "from-variable")
    assert load_settings(namespace=None).namespace == "from-variable"
    assert load_settings(namespace="given").namespace == "given"


def test_policy_rules_apply_field_by_field(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/trackseal.toml").write_text(TOML)
    settings = load_settings(store=tmp_path / "store")
    rules = settings.policy_rules()
    assert (
        rules.for_track("cart", 60.0).model_dump()
        == Policy(max_error_m=0.2, max_gap_s=60).model_dump()
    )
    person = rules.for_track("people/7", 60.0)
    assert (person.max_error_m, person.max_gap_s, person.compress) == (0.5, 20, False)
    assert settings.policy_rules(Policy(max_error_m=1)).for_track("people/7").max_error_m == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[policy]\nmax_eror_m = 1", "policy.max_eror_m"),
        ("[policy]\nmax_error_m = nan", "policy.max_error_m"),
        ("brokr = 'a:1'", "brokr"),
        ("broker = 'kafka://a'", "host:port"),
        ("namespace = '../x'", "namespace"),
        ("a = \n", "trackseal.toml.*line 1"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, words):
    (tmp_path / "trackseal.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_settings()


def test_a_store_from_a_later_release_is_refused_untouched(tmp_path):
    Store(tmp_path / "store").close()
    with closing(sqlite3.connect(tmp_path / "store/log.db")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        Store(tmp_path / "store")
