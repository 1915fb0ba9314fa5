"""incident-v1.zip is an incident file of version 1, and its key. Never write it again."""

import zipfile
from pathlib import Path

from pipeline import verify_bundle


def test_it_verifies_with_the_code_of_its_day_and_no_other(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("incident-v1.zip")) as archive:
        archive.extractall(tmp_path)
    page, key = tmp_path / "incident.html", tmp_path / "public.pem"
    report = verify_bundle(page, key, require="verified")
    assert (report.passed, report.verified) == (True, 2)
    page.write_bytes(page.read_bytes().replace(b"came within", b"kept beyond"))
    assert not verify_bundle(page, key).passed
