"""A watcher fed by hand, and a receiver for webhooks."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
import standardwebhooks

from pipeline.events.alerts import End, Start
from pipeline.events.annotations import Zone
from pipeline.events.policy import Policy
from pipeline.events.records import Slices
from pipeline.events.rows import LOST, Rows
from pipeline.events.rules import Rule, RuleEdit, RuleSet
from pipeline.tracks.watch import Watch

SECRET = "whsec_" + "c2VjcmV0" * 5
DEFAULT_POLICY = Policy()


def box(name, x0, y0, x1, y1, frame="map"):
    return Zone(name=name, frame=frame, polygons=[[[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]]])


PIT = box("pit", 4, -1, 6, 1)


def rule_set(*rules, zones=(PIT,)):
    found = RuleSet()
    for rule in rules:
        found.apply(RuleEdit(added=rule, zones=zones))
    return found


def slices(points, track="cart", frame="map", policy=DEFAULT_POLICY, changes=()):
    """`points` are (seconds, x, y), with an x of None for a `lost` marker."""
    t_ns = np.array([round(t * 1e9) for t, _, _ in points], np.int64)
    xyz = np.array([(x or 0.0, y, 0.0) for _, x, y in points]).reshape(-1, 3)
    codes = np.array([LOST if x is None else 0 for _, x, _ in points], np.int32)
    state = {track: changes} if changes else {}
    return Slices([track], [len(points)], [policy], Rows(t_ns, xyz, codes, (frame,)), changes=state)


class Watching:
    """One rule. Rows arrive at their own time, unless `at_s` says otherwise."""

    def __init__(self, zones=(PIT,), **definition):
        self.watch = Watch("test", 0, rule_set(Rule(name="rule", **definition), zones=zones))
        self._offset = 0

    def feed(self, points, at_s=None, **record):
        for point in points:
            arrival_s = point[0] if at_s is None else at_s
            self.take(slices([point], **record), arrival_s)
        return self

    def take(self, record, at_s=0):
        self.watch.take(record, self._offset, round(at_s * 1000))
        self._offset += 1
        return self

    @property
    def starts(self):
        return [each for each in self.watch.found if isinstance(each, Start)]

    @property
    def periods(self):
        """Each alert's start and end in seconds."""
        ends = {e.id: round(e.t_ns / 1e9, 6) for e in self.watch.found if isinstance(e, End)}
        return [(round(start.t_ns / 1e9, 6), ends.get(start.id)) for start in self.starts]


class Call(NamedTuple):
    id: str
    body: dict


class Receiver(ThreadingHTTPServer):
    """It keeps the calls whose signatures hold. `status` is its answer; None never answers.

    `answer(message)`, if given, chooses the status for each call.
    """

    def __init__(self, status=204, answer=None):
        self.calls, self.status, self.tries = [], status, 0
        self._closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.tries += 1
                if (status := receiver.status) is None:
                    receiver._closing.wait()
                    return
                message = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
                if (status := answer(message) if answer else status) < 300:
                    receiver.calls.append(Call(self.headers["webhook-id"], message))
                self.send_response(status)
                self.send_header("content-length", "0")
                self.send_header("location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self._closing.set()
        self.shutdown()
        self.server_close()

    def setting(self, name, more=""):
        return f'[webhooks.{name}]\nurl = "{self.url}"\nsecret = "{SECRET}"\n{more}\n'
