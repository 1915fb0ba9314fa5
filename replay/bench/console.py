"""The console on a day of a fleet: how soon all of it can be scrubbed, and how smoothly.

    python -m replay.bench.console [--tracks 100] [--hours 24] [--rounds 3] [--store FOLDER]

The robots are the warehouse scenario's at 1 Hz, checkpointed every 15 minutes as live data is.
That gives the anchors and segments of 10 Hz in a tenth of the source, which the map never reads.
Each round opens the link as soon as a new server prints it, so nothing is cached there, and then
again. In brackets is how long the server took to start. `day` is when the whole range is in the
browser, and `complete` is the share of the frames of a sweep, begun then, that placed every track.
The peer is the same browser's frame rate on the same page while nothing moves. `CPU` is all the
browser's processes', a frame, with no GPU.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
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
from replay.bench.measuring import TRACKSEAL, new_parser, timed
from replay.demo.scenarios import warehouse

_FRAMES = 240

# The page's own clock, from the start of navigation to the frame after each is first true.
_NOTE_TIMES = """const shown = (selector) => new Promise((resolve) => {
  const watch = new MutationObserver(() => {
    if (!document.querySelector(selector)) return;
    watch.disconnect();
    requestAnimationFrame(() => resolve(performance.now()));
  });
  watch.observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
});
window.drawn = shown("[role=application][aria-busy=false]");
window.loaded = shown(":has([role=application][aria-busy=false]) .timeline[aria-busy=false]");"""

_SWEEP_UNTIL_LOADED = """async () => {
  const slider = document.querySelector("input[type=range]");
  let done = false;
  loaded.then(() => (done = true));
  for (let i = 0; !done; i++) {
    slider.value = slider.max * Math.abs(1 - ((i / 240) % 2));
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
  }
}"""

# Moves the timeline once a frame. It notes each frame's length, and how many tracks the map placed
# at the cursor's time.
_SCRUB = """async ([from, to, frames]) => {
  const { State } = await import("./console/js/state.js");
  const { set } = State.prototype;
  let placed = 0;
  State.prototype.set = function (changes) {
    if (changes.picture && changes.picture.time === this.time)
      placed = changes.picture.positions.filter(({ present }) => present).length;
    set.call(this, changes);
  };
  const slider = document.querySelector("input[type=range]");
  const frame = () => new Promise(requestAnimationFrame);
  const samples = [];
  let before = await frame();
  for (let i = 1; i <= frames; i++) {
    placed = 0;
    if (from !== to) {
      slider.value = slider.max * (from + ((to - from) * i) / frames);
      slider.dispatchEvent(new Event("input"));
    }
    const stamp = await frame();
    samples.push([stamp - before, placed]);
    before = stamp;
  }
  State.prototype.set = set;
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
    with Store(folder) as store:
        store.pack()  # as a running server would have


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


@contextmanager
def new_tab(browser: Browser) -> Iterator[Page]:
    """With an empty cache, in a browser that has finished opening its window."""
    with closing(browser.new_page(viewport={"width": 1440, "height": 900})) as page:
        page.add_init_script(_NOTE_TIMES)
        before_s = 0.0
        while (now_s := browser_cpu_s(browser)) > before_s + 0.03:
            before_s = now_s
            time.sleep(0.3)
        yield page


def open_day(page: Page, link: str, what: str, tracks: int, impatient: bool) -> None:
    """Prints the seconds from the link to the map, and to the whole range. A sweep proves that."""
    page.goto(link, wait_until="commit")
    drawn_ms = page.evaluate("drawn")
    if impatient:
        page.evaluate(_SWEEP_UNTIL_LOADED)
    loaded_ms = page.evaluate("loaded")
    _, found = np.array(page.evaluate(_SCRUB, [1, 0, _FRAMES])).T
    print(
        f"{what:<40}{drawn_ms / 1000:>8.2f}{loaded_ms / 1000:>8.2f}{np.mean(found == tracks):>9.0%}"
    )


def browser_cpu_s(browser: Browser) -> float:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return float(sum(process["cpuTime"] for process in processes))


def scrub(browser: Browser, page: Page, what: str, start: float, end: float) -> None:
    before_s = browser_cpu_s(browser)
    frame_ms, _ = np.array(page.evaluate(_SCRUB, [start, end, _FRAMES])).T
    cpu_ms = (browser_cpu_s(browser) - before_s) * 1000 / _FRAMES
    figures = (*np.percentile(frame_ms, [50, 95, 100]), cpu_ms)
    print(f"{what:<40}{''.join(f'{ms:>8.1f}' for ms in figures)}")


def measure(folder: Path, rounds: int) -> None:
    with Store(folder) as store:
        held = store.status()
    print(f"{held.tracks} tracks, {held.anchors:,} anchors in {held.segments:,} segments")
    print(f"{'Seconds from the link to':<40}     map     day complete")
    with chromium() as browser:
        for impatient in [False] * rounds + [True]:
            how = ", scrubbing at once" if impatient else ""
            with new_tab(browser) as page, ExitStack() as server:
                link, start_s = timed(lambda: server.enter_context(serving(folder)))
                open_day(page, link, f"New server ({start_s:.1f} s){how}", held.tracks, impatient)
                page.close()
                with new_tab(browser) as again:
                    open_day(again, link, f"The same again{how}", held.tracks, impatient)
                    if impatient:
                        print(f"{'Frames, ms':<40}  median     p95   worst     CPU")
                        scrub(browser, again, "Scrub the whole range", 1, 0)
                        scrub(browser, again, "Peer: the same page at rest", 0, 0)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--tracks", type=int, default=100)
    parser.add_argument("--hours", type=float, default=24.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--store", type=Path, help="keep the store here, and reuse it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.store or Path(scratch, "store")
        if not folder.exists():
            fill(folder, arguments.tracks, arguments.hours)
        measure(folder, arguments.rounds)


if __name__ == "__main__":
    main()
