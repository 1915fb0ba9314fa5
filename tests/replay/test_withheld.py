"""What replay says of the rows in a privacy zone."""

from tests.support.cli import run


def test_rows_in_a_privacy_zone_are_not_said_to_be_stored_already(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trackseal.toml").write_text("[[privacy.zones]]\nbox = [2.5, -1.0, 7.5, 1.0]\n")
    rows = "".join(f"{1_767_225_600 + x},{x},0\n" for x in range(10))
    (tmp_path / "cart.csv").write_text(f"t,x,y\n{rows}")
    said = run("replay", "cart.csv", "--store", tmp_path / "store").out
    assert "Privacy zones withheld, or the store already had, " in said
