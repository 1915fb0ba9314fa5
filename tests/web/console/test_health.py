import itertools
import re
import time

from playwright.sync_api import expect

from tests.support.console import until
from tests.support.web import START_S, walk


def test_rejects_arrive_while_one_is_being_read_and_an_empty_filter_says_so(site, open_console):
    writer = site.client()
    writer.post("/v1/observations", json=[{"track": "first", "t": 4e9, "x": 0, "y": 0}])
    page = open_console("health?reason=position")
    card = page.get_by_role("region", name="Rejects")
    expect(card).to_contain_text("No reject has the reason “position”")
    expect(card).not_to_contain_text("Nothing was rejected")
    card.get_by_role("button", name="position").click()
    card.get_by_text("What was sent").click()
    writer.post("/v1/observations", json=[{"track": f"later-{n}", "t": "x"} for n in range(25)])
    expect(card.get_by_role("cell", name="later-24", exact=True)).to_be_visible()
    expect(card.locator("details[open]")).to_contain_text("first")


def test_batches_every_five_seconds_read_as_a_steady_rate(site, profile, open_console):
    start = time.time()
    profile.clock.set_fixed_time(start)
    page = open_console("health")
    tile = page.get_by_role("region", name="Rate")
    expect(tile).to_contain_text("0 observations")

    def read_at(second):
        page.clock.set_fixed_time(start + second)
        before = tile.element_handle()
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        until(page, lambda: not before.evaluate("(tile) => tile.isConnected"))
        return tile.locator("strong").text_content()

    readings, sent = [], 0
    for second in range(2, 42, 2):
        if second // 5 > sent:
            site.store.write(walk("cart", [5 * sent + n / 100 for n in range(500)]))
            sent += 1
        readings.append(read_at(second))
    assert readings[:4] == ["…"] * 4
    rates = [int(reading.removesuffix(" /s")) for reading in readings[4:]]
    assert min(rates) >= 90 and max(rates) <= 125 and 90 <= rates[-1] <= 110
    assert read_at(70) == "0 /s"


def test_a_verify_result_says_when_it_was_found(open_console, fleet):
    page = open_console("health")
    page.get_by_role("button", name="Verify").click()
    line = page.get_by_text("Checked at")
    expect(line).to_have_text(re.compile(r"Checked at \d{4}-\d\d-\d\d [\d:]{8} UTC, .* ago\."))
    first = line.text_content()
    expect(line).not_to_have_text(first)
    expect(line).to_contain_text(first.partition(",")[0])


def test_nothing_on_health_overlaps_or_overflows_on_a_phone(site, open_console, fleet):
    site.client().post("/v1/observations", json=[{"track": "cart", "t": START_S, "x": "far"}])
    page = open_console("health")
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.get_by_role("region", name="Rejects")).to_contain_text("http:1")
    texts = page.evaluate(
        """() => {
          const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
          const found = [];
          while (walker.nextNode()) {
            const node = walker.currentNode;
            if (node.parentElement.closest(".scrolls, .store")) continue;
            const range = new Range();
            range.selectNode(node);
            for (const box of range.getClientRects()) found.push([node.data, box.toJSON()]);
          }
          return found;
        }"""
    )
    assert len(texts) > 30 and all(box["right"] <= 360 for _, box in texts)
    for (one, a), (other, b) in itertools.combinations(texts, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert across < 2 or down < 3, (one, other)
