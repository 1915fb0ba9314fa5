"""The console on a day of a fleet: how soon the map appears, and how smoothly it scrubs.

    python -m replay.bench.console [--tracks 100] [--hours 24] [--store FOLDER]

The robots are the warehouse scenario's at 1 Hz, checkpointed every 15 minutes as live data is.
That gives the anchors and segments of 10 Hz in a tenth of the source, which the map never reads.
The server is a new process, so nothing is cached at the first load. The peer is the same browser's
frame rate on the same page while nothing moves. `CPU` is all the browser's processes', a frame,
with no GPU. `current` is the share of frames whose map showed the cursor's time.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page

from pipeline.api.settings import load_settings
from pipeline.api.store import Store
from pipeline.api.wiring import Wiring
from pipeline.events.limits import EPOCH_AGE_S
from pipeline.events.policy import Policy
from pipeline.events.rows import Batch, Rows
from replay.bench.browser import chromium
from replay.bench.measuring import TRACKSEAL, new_parser
from replay.demo.scenarios import warehouse

_FRAMES = 240

# The page's own clock, from the start of navigation to the frame after the map was painted.
_NOTE_DRAWN = """window.drawn = new Promise((resolve) => {
  const painted = () => document.querySelector("[role=application][aria-busy=false]");
  const look = () => (painted() ? resolve(performance.now()) : requestAnimationFrame(look));
  look();
})"""

# Moves the timeline once a frame, and notes each frame's length and whether the map was current.
_SCRUB = """async ([from, to, frames]) => {
  const slider = document.querySelector("input[type=range]");
  const map = document.querySelector("[role=application]");
  const frame = () => new Promise(requestAnimationFrame);
  const samples = [];
  let before = await frame();
  for (let i = 0; i < frames; i++) {
    if (from !== to) {
      slider.value = slider.max * (from + ((to - from) * i) / frames);
      slider.dispatchEvent(new Event("input"));
    }
    const stamp = await frame();
    samples.push([stamp - before, map.ariaBusy === "false"]);
    before = stamp;
  }
  return samples;
}"""


def fill(folder: Path, tracks: int, hours: float) -> None:
    fleet = {}
    for seed in range(tracks):
        scenario = warehouse(seed, hours, tracks=1)
        robot = scenario.tracks[0]
        fleet[f"robot-{seed + 1:03}"] = Rows.in_frame(
            robot.t_ns[::10].copy(), robot.xyz[::10].copy()
        )
    with closing(Wiring(load_settings(store=folder))) as wiring, wiring.agents.running():
        writer = wiring.batch_writer(lambda _: Policy())
        for start in range(0, round(hours * 3600), EPOCH_AGE_S):
            epoch = slice(start, start + EPOCH_AGE_S)
            writer.write(Batch.concat([Batch.of_track(n, r.take(epoch)) for n, r in fleet.items()]))
            wiring.flush()


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """The sign-in link of a new `trackseal serve`."""
    command = [*TRACKSEAL, "serve", "--store", str(folder)]
    with subprocess.Popen([*command, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            yield json.loads(server.stdout.readline())["link"]
        finally:
            server.terminate()


def open_map(browser: Browser, link: str) -> tuple[Page, float]:
    """A page with an empty cache, and the seconds from its link to the map with all its tracks."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.add_init_script(_NOTE_DRAWN)
    page.goto(link, wait_until="commit")
    return page, float(page.evaluate("drawn")) / 1000


def browser_cpu_s(browser: Browser) -> float:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return float(sum(process["cpuTime"] for process in processes))


def scrub(browser: Browser, page: Page, what: str, start: float, end: float) -> None:
    before_s = browser_cpu_s(browser)
    frame_ms, current = np.array(page.evaluate(_SCRUB, [start, end, _FRAMES])).T
    cpu_ms = (browser_cpu_s(browser) - before_s) * 1000 / _FRAMES
    figures = (*np.percentile(frame_ms, [50, 95, 100]), cpu_ms)
    print(f"{what:<40}{''.join(f'{ms:>8.1f}' for ms in figures)}{current.mean():>9.0%}")


def measure(folder: Path) -> None:
    with Store(folder) as store:
        held = store.status()
    print(f"{held.tracks} tracks, {held.anchors:,} anchors in {held.segments:,} segments")
    with chromium() as browser, serving(folder) as link:
        page, first_s = open_map(browser, link)
        opened = time.perf_counter()
        print(f"Map drawn after {first_s:.2f} s, on a new server")
        print(f"{'Frames, ms':<40}  median     p95   worst     CPU  current")
        scrub(browser, page, "Scrub a twelfth of it, while it loads", 1, 11 / 12)
        scrub(browser, page, "Scrub the whole range, while it loads", 1, 0)
        page.wait_for_selector(".timeline[aria-busy=false]", timeout=600_000)
        loaded_s = time.perf_counter() - opened
        scrub(browser, page, "Scrub the whole range, loaded", 1, 0)
        scrub(browser, page, "Peer: the same page at rest", 0, 0)
        page.close()
        print(f"The whole range was in the browser {loaded_s:.1f} s after the map appeared")
        print(f"Map drawn after {open_map(browser, link)[1]:.2f} s, on the same server again")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--tracks", type=int, default=100)
    parser.add_argument("--hours", type=float, default=24.0)
    parser.add_argument("--store", type=Path, help="keep the store here, and reuse it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.store or Path(scratch, "store")
        if not folder.exists():
            fill(folder, arguments.tracks, arguments.hours)
        measure(folder)


if __name__ == "__main__":
    main()
