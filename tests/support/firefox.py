"""A stock Firefox, driven through WebDriver BiDi. Playwright needs commands that ESR lacks."""

import itertools
import json
import os
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

# With no name lookups, Firefox reaches none of Mozilla's services.
_PREFERENCES = 'user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);'


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.errors = []
        self.name = self._call("session.new", capabilities={})["capabilities"]["browserName"]
        self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = self._call("browsingContext.create", type="tab")["context"]
        size = {"width": 1280, "height": 800}
        self._call("browsingContext.setViewport", context=self._tab, viewport=size)

    def open(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def find(self, selector, text=""):
        """Waits for a visible, enabled element that holds the text."""
        script = f"""[...document.querySelectorAll({json.dumps(selector)})].find((each) =>
          each.checkVisibility() && !each.matches(":disabled, [aria-disabled=true]") &&
          each.textContent.includes({json.dumps(text)}))"""
        deadline = time.monotonic() + 60
        while "sharedId" not in (found := self._on_next_frame(script)):
            assert time.monotonic() < deadline, self._on_next_frame("document.body.innerText")
        return {"sharedId": found["sharedId"]}

    def value(self, script):
        """What a script gives, if that is text or a number."""
        return self._on_next_frame(script)["value"]

    def click(self, selector, text=""):
        """In its centre."""
        origin = {"type": "element", "element": self.find(selector, text)}
        steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", steps)

    def type(self, text):
        self._act(
            "key", [{"type": kind, "value": c} for c in text for kind in ("keyDown", "keyUp")]
        )

    def _act(self, device, steps):
        actions = [{"type": device, "id": device, "actions": steps}]
        self._call("input.performActions", context=self._tab, actions=actions)

    def _on_next_frame(self, script):
        expression = f"new Promise(requestAnimationFrame).then(() => {script})"
        target = {"context": self._tab}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def _call(self, method, **params):
        id_ = next(self._ids)
        self._socket.send(json.dumps({"id": id_, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120))).get("id") != id_:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def firefox(program, profile):
    (profile / "user.js").write_text(_PREFERENCES)
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    environment = {**os.environ, "HOME": str(profile)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "BiDi listening" in line)
            with connect(f"{address}/session", proxy=None, open_timeout=60) as socket:
                yield Firefox(socket)
        finally:
            process.kill()
