"""`memory sync` through huggingface_hub, against a stand-in on loopback."""

import hashlib
import json
import shutil

import pytest

from tests.support.cli import run
from tests.support.hub import Hub
from tests.support.memory import note, read_files, write_files

V1 = {"global/a.md": note(id="a"), "global/b.md": note(id="b")}
V2 = {"global/a.md": note(id="a", body="For the second model.")}


def libero(**versions):
    hashes = {
        name: {"files": {p: hashlib.sha256(text.encode()).hexdigest() for p, text in files.items()}}
        for name, files in versions.items()
    }
    held = {f"libero/{v}/{p}": text for v, files in versions.items() for p, text in files.items()}
    return held | {"libero/manifest.json": json.dumps({"versions": hashes})}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub("RLinf/RPent-memory") as server:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", "not-a-secret")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()
    assert {method for method, _ in server.requests} <= {"GET", "HEAD"}


def sync(*flags, robot="libero"):
    return run("memory", "--robot", robot, "sync", "--json", *flags)


def bodies(robot="libero"):
    listed = run("memory", "list", "--robot", robot, "--json").lines
    return {n["path"]: run("memory", "read", n["path"], "--robot", robot).out for n in listed}


def test_a_version_and_revision_are_fetched_and_can_be_switched(hub, tmp_path):
    old = hub.commit(libero(v1=V2), "old")
    hub.commit(libero(v1=V1, v2=V2) | {"robocasa/global/other.md": "Other."})
    assert "--model-version: v1, v2" in sync().lines[0]["message"]
    assert run("memory", "--memory-dir", "libero", "sync", "--model-version", "v1").code == 0
    assert read_files(tmp_path / "libero") == {path: text.encode() for path, text in V1.items()}
    assert not [path for _, path in hub.requests if "/v2/" in path or "robocasa" in path]
    [done] = sync("--model-version", "v1", "--revision", "old").lines
    assert (done["commit"], done["retracted"], bodies()) == (old, ["global/b.md"], V2)
    assert sync("--model-version", "v1", "--revision", "nope").lines[0]["error"] == "not_found"


@pytest.mark.parametrize("change", ["altered", "added", "missing"])
def test_a_version_that_differs_from_its_manifest_imports_nothing(hub, change):
    files = libero(v1=V1)
    if change == "missing":
        del files["libero/v1/global/b.md"]
    else:
        files[f"libero/v1/global/{'b' if change == 'altered' else 'c'}.md"] = "Planted."
    hub.commit(files)
    result = sync("--model-version", "v1")
    assert (result.code, result.lines[0]["error"], bodies()) == (1, "verification_failed", {})
    assert sync("--model-version", "v1", "--offline").code == 2


def test_offline_needs_a_complete_cache_of_that_version_and_revision(hub, tmp_path):
    commit = hub.commit(libero(v1=V1, v2=V2))
    assert sync("--model-version", "v1").code == 0
    shutil.rmtree(".trackseal")
    hub.requests.clear()
    assert sync("--model-version", "v1", "--offline", "--revision", commit).code == 0
    assert bodies() == V1 and hub.requests == []
    hub.down = True
    assert sync("--model-version", "v1").lines[0]["cached"]
    for flags in (["--model-version", "v2"], ["--model-version", "v1", "--revision", "old"]):
        assert "no complete copy" in sync(*flags).lines[0]["message"]
    (cached := next((tmp_path / "cache").rglob("b.md"))).write_text("Tampered.")
    assert sync("--model-version", "v1", "--offline").lines[0]["error"] == "verification_failed"
    cached.unlink()
    assert "isn't in the cache" in sync("--model-version", "v1", "--offline").lines[0]["message"]


def test_a_note_that_changed_here_survives_a_later_sync(hub, tmp_path):
    hub.commit({f"robotwin/{path}": text for path, text in V1.items()})
    assert sync(robot="robotwin").code == 0
    run("memory", "submit", write_files(tmp_path, V1) / "global/a.md", "--cell", "new_s0")
    run("memory", "end-cell", "--cell", "new_s0", "--solved")
    hub.commit({f"robotwin/{path}": f"{text}More.\n" for path, text in V1.items()})
    [done] = sync(robot="robotwin").lines
    assert done["imported"] == ["global/b.md"] and "global/a.md" in done["skipped"][0]
    assert "new_s0" in bodies("robotwin")["global/a.md"]


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("arm/../../x.md", "outside"),
        ("arm/suite/a.md", "memory migrate"),
        ("leg/a.md", "no folder"),
    ],
)
def test_an_unusable_data_set_is_an_error_and_never_an_empty_memory(hub, path, told):
    hub.commit({path: "x"})
    assert told in sync(robot="arm").lines[0]["message"]


def test_the_flash_planners_folders_survive_with_rpents_flag_and_variable(
    hub, tmp_path, monkeypatch
):
    files = V1 | {"task_card/t2/card.json": '{"a": 1}\r\n', "flash/plan.md": "# Plan"}
    hub.commit(libero(v1=files))
    assert run("memory", "--memory-dir", "libero", "sync", "--memory-version", "v1").code == 0
    assert run("memory", "--memory-dir", "copy", "--robot", "libero", "export").code == 0
    for folder in ("libero", "copy"):
        assert read_files(tmp_path / folder) == {p: text.encode() for p, text in files.items()}
    assert run("memory", "verify").code == 0
    monkeypatch.setenv("RPENT_MEMORY_HF_REPO", "other/memory")
    assert "other/memory" in sync("--memory-version", "v1").lines[0]["message"]
    assert sync("--memory-version", "v1", "--repo", "RLinf/RPent-memory").code == 0
