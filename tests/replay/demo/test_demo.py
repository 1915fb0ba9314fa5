from tests.support.cli import run
from tests.support.incidents import details_in


def test_the_demo_shows_both_halves_and_touches_no_other_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKSEAL_STORE", str(tmp_path / "real"))
    monkeypatch.setenv("TRACKSEAL_NAMESPACE", "real")
    result = run("demo", "--json")
    (shown,) = result.lines
    assert shown["dense_bytes"] > 100 * shown["compact_bytes"]
    assert 0.05 < shown["worst_error_m"] <= 0.1
    assert shown["answer"]["receipts"] and shown["tampering_caught"]
    assert shown["memory"]["pending"] and not shown["memory"]["forged_published"]
    assert (tmp_path / shown["picture"]).read_bytes().startswith(b"\x89PNG")
    incident = shown["incident"]
    assert (incident["tracks"], incident["verdict"]) == (["tag-17", "tug-1"], "verified")
    details = details_in((tmp_path / incident["path"]).read_bytes())
    (place,) = details["places"]
    assert [each["frame"] for each in place["placements"]] == ["map", "uwb"] and place["plan"]
    assert [alert["rule"] for alert in details["alerts"]] == ["protective-stop"]
    assert shown["console"] == "trackseal serve --store trackseal-demo/store"
    assert [path.name for path in tmp_path.iterdir()] == ["trackseal-demo"]
    assert "altered.bundle: FAILED" in (tmp_path / "trackseal-demo/steps.txt").read_text()


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "store").mkdir()
    assert run("demo", "-o", tmp_path).code == 2
    assert (tmp_path / "store").exists()
