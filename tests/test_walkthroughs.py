"""The walk-throughs, typed into one bash as they are printed.

Each `sh` block must succeed, and print the lines of the `text` block after it, in that order.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.incidents import details_in
from tests.support.mosquitto import free_port

ROOT = Path(__file__).parents[1]
DONE = "-- the block has ended --"


def missing(expected, printed):
    """The first expected line that is not printed in its turn. `…` matches anything."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in expected.splitlines():
        pattern = ".+".join(map(re.escape, " ".join(line.split()).split("…")))
        if not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None


def follow(name, folder, **variables):
    """Returns the folder that the page writes into."""
    page = (ROOT / "docs" / name).read_text()
    steps = re.findall(r"^```sh\n(.*?)^```\n```text\n(.*?)^```", page, re.M | re.S)
    assert len(steps) == page.count("```sh") > 0
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with (
        (folder / "terminal").open("a") as terminal,
        (folder / "terminal").open() as screen,
        subprocess.Popen(
            ["bash", "-e"],
            stdin=subprocess.PIPE,
            stdout=terminal,
            stderr=terminal,
            cwd=folder,
            env=os.environ | variables | {"PATH": path},
            text=True,
            start_new_session=True,
        ) as shell,
    ):
        try:
            for commands, expected in steps:
                print(commands, "echo", DONE, file=shell.stdin, flush=True)
                printed, deadline = "", time.monotonic() + 180
                # A job in the background may print after its block has ended.
                while DONE not in printed or (" & " in commands and missing(expected, printed)):
                    time.sleep(0.05)
                    ended = shell.poll() is not None or time.monotonic() > deadline
                    printed += screen.read()
                    assert not ended, commands + printed
                assert missing(expected, printed) is None, printed
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return folder / "walks"


def test_a_wrong_or_misplaced_line_is_noticed():
    assert missing("a … c\nd", "a  b  c\nother\nd") is None
    assert missing("a … c\nd", "d\na b c") == "d"
    assert missing("0.80 m", "0.81 m") == "0.80 m"


def test_a_live_fleet(tmp_path):
    if not shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("no Mosquitto: apt-get install mosquitto")
    walks = follow("walk-fleet.md", tmp_path, PORT=str(free_port()))
    (alert,) = details_in((walks / "stop.html").read_bytes())["alerts"]
    assert (alert["rule"], alert["track"]) == ("protective-stop", "acme/agv-1")


def test_a_researchers_captures(tmp_path):
    walks = follow("walk-captures.md", tmp_path)
    assert (walks / "carts.png").read_bytes().startswith(b"\x89PNG")
    rows = [line.split(",") for line in (ROOT / "examples/carts.csv").read_text().splitlines()]
    logged_mm = [(int(x), int(y)) for _, cart, x, y in rows if cart == "cart-a"]
    assert np.allclose(np.loadtxt(walks / "cart-a.tum")[:, 1:3] * 1000, logged_mm)


def test_a_planner_and_its_review(tmp_path):
    follow("walk-planner.md", tmp_path)
