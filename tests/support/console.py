"""Reading and driving the console's map in a browser."""

import re
import time

from playwright.sync_api import expect

# START_S is 2023-11-14 22:13:20 UTC. This view puts (30, 0) in the map's centre.
VIEW = "tracks?t=2023-11-14T22:13:50Z&view=30,0,80"


def drawn_map(page):
    surface = page.get_by_role("application")
    expect(surface).to_have_attribute("aria-busy", "false")
    return surface


def pixel(page, x, y):
    """Where a point in metres is, within the map of VIEW."""
    box = drawn_map(page).bounding_box()
    scale = min(box["width"], box["height"]) / 80
    return {"x": box["width"] / 2 + (x - 30) * scale, "y": box["height"] / 2 - y * scale}


def paint_at(page, x, y):
    """What the layer of tracks holds there once it is next drawn: colour, grey or nothing."""
    red, green, blue, alpha = page.evaluate(
        """async ({x, y}) => {
          await new Promise(requestAnimationFrame);
          const pen = document.querySelector("canvas + canvas").getContext("2d");
          return [...pen.getImageData(x, y, 1, 1).data];
        }""",
        pixel(page, x, y),
    )
    spread = max(red, green, blue) - min(red, green, blue)
    return "nothing" if not alpha else "colour" if spread > 60 else "grey"


def go_to(page, clock):
    page.get_by_label("Time (UTC").fill(clock)
    page.keyboard.press("Enter")


def until(page, condition):
    """Waits for what no locator can see, such as paint on a canvas."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        page.evaluate("new Promise(requestAnimationFrame)")


def map_view(page):
    """The centre and span in the link, once it has them."""
    expect(page).to_have_url(re.compile("view="))
    return [float(part) for part in re.search("view=([^&]*)", page.url)[1].split(",")]


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
