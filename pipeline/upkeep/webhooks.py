"""Sending alerts to webhooks, as Standard Webhooks says: signed, and at least once.

Each webhook has a thread and a place in `alerts` of its own, so a dead one delays no other. The
places are kept in `deliveries`, where the next server or worker finds them. A few calls are made at
once, since a distant receiver takes a round trip for each. One track's calls keep their order.
"""

import fcntl
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import orjson

from pipeline.events.alerts import Deliveries, Delivery, Withdrawal, decode, encode
from pipeline.events.errors import FormatError, StoreError
from pipeline.events.json_output import to_json
from pipeline.events.names import matches
from pipeline.events.times import format_time
from pipeline.events.topics import Topic
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry, Log
from pipeline.log.watching import first_alert_after, last_deliveries, read_rules, rules_end
from pipeline.queries.alerts import POLL_S, AlertEvent, Feed
from pipeline.upkeep.backend import Backend
from pipeline.upkeep.background import Upkeep
from pipeline.views.alerts import Choice

if TYPE_CHECKING:
    from urllib3 import PoolManager

TIMEOUT_S = 10.0
LONGEST_PAUSE_S = 30.0
# A webhook that is new gets the alerts of this long ago, which covers a slow start.
NEW_REACH_S = 600
CALLS_AT_ONCE = 8
_OVERDUE_S = 120
_SAVE_S = 1.0
_KEPT_RECORDS = 64
_saving = threading.Lock()


@dataclass(frozen=True, slots=True)
class WebhookStatus:
    """`waiting` counts the records of `alerts` that it has yet to be offered."""

    name: str
    waiting: int
    failure: str | None
    failing_since_ns: int | None


def webhook_status(backend: Backend) -> tuple[tuple[WebhookStatus, ...], list[str]]:
    """Each webhook of the settings, and a problem for each that can't get its alerts."""
    log, found, problems = backend.log, [], []
    rules = read_rules(log).rules if backend.webhooks else {}
    for name, webhook in backend.webhooks.items():
        if rules and not any(map(webhook.covers, rules)):
            problems.append(
                f"The webhook {name} is for no rule. Correct its `rules` in trackseal.toml: "
                "`trackseal rules list` has the names."
            )
        place, (start, end) = _place(log, name), log.bounds(Topic.ALERTS)[0]
        waiting = max(0, end - max(start, place.offset))
        found.append(WebhookStatus(name, waiting, place.failure, place.failing_since_ns))
        oldest = log.read(Topic.ALERTS, 0, place.offset, end, 1)
        if place.failure:
            problems.append(
                f"The webhook {name} fails: {place.failure}. Its alerts wait, and are tried again. "
                "Check its receiver, and its url and secret in trackseal.toml."
            )
        elif oldest and oldest[0].appended_ms < (time.time() - _OVERDUE_S) * 1000:
            sender = "worker" if backend.broker else "serve"
            problems.append(f"Alerts wait for the webhook {name}. Start `trackseal {sender}`.")
    return tuple(found), problems


def _place(log: Log, name: str) -> Delivery:
    since_ms = (time.time() - NEW_REACH_S) * 1000
    place = last_deliveries(log).webhooks.get(name)
    return place or Delivery(offset=first_alert_after(log, since_ms))


@contextmanager
def sending_webhooks(
    backend: Backend,
    failed: Callable[[str, Exception], None],
    active: Callable[[], bool] | None = None,
) -> Iterator[None]:
    """With no `active`, a lock file chooses one process of the machine."""
    with ExitStack() as stack:
        if backend.webhooks and active is None:
            path = backend.folder / f"{backend.log.namespace}.webhooks.lock"
            active = partial(_holds, stack.enter_context(path.open("a+b")))
        jobs = [_Sender(backend, name, active).sending for name in backend.webhooks if active]
        with Upkeep(backend, failed).running(*jobs):
            yield


def _holds(lock: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class _Call(NamedTuple):
    offset: int
    id: str
    track: str | None
    message: dict[str, object]


def _call(event: AlertEvent) -> _Call:
    alert = event.alert
    at_ns = alert.t_ns if alert.ended_ns is None else alert.ended_ns
    message = {"type": event.kind, "timestamp": format_time(at_ns), "data": to_json(alert)}
    id_ = f"{alert.id}_{event.kind.removeprefix('alert.')}"
    return _Call(event.offset, id_, alert.track, message)


def _withdrawals(log: Log, start: int, stop: int) -> Iterator[_Call]:
    """Nothing says whose the forgotten alerts were, so every webhook hears their ids."""
    for offset, appended_ms, value in log.scan(Topic.ALERTS, 0, start, stop):
        with suppress(FormatError, IndexError):
            ids, at = decode(value, Withdrawal).ids, format_time(appended_ms * 10**6)
            message = {"type": "alerts.withdrawn", "timestamp": at, "data": {"ids": ids}}
            yield _Call(offset, f"{ids[0]}_withdrawn", None, dict(message))


class _Sender:
    """It sends only while `active()`, which one process at a time may be."""

    def __init__(self, backend: Backend, name: str, active: Callable[[], bool]) -> None:
        self._backend, self._name, self._active = backend, name, active
        self._webhook = backend.webhooks[name]
        self._place: Delivery | None = None
        self._stored: Delivery | None = None
        self._stored_at = self._pause_s = 0.0
        self._sent: set[int] = set()  # offsets past `_place` that the receiver has taken
        self._pool: PoolManager | None = None

    def sending(self) -> float:
        """Send what waits, for about a second at most. Return the seconds until the next turn."""
        try:
            return self._turn()
        except StoreError:  # `status` tells of the log
            return _SAVE_S

    def _turn(self) -> float:
        log = self._backend.log
        if not (self._active() and (self._place or rules_end(log))):
            self._place, self._stored, self._sent = None, None, set()
            return _SAVE_S / 4
        place = self._place = self._place or _place(log, self._name)
        waits = place.offset != log.bounds(Topic.ALERTS)[0].end or place.failure
        if not (waits and self._stored) or time.monotonic() > self._stored_at + _SAVE_S:
            self._save(place)
        if not waits:
            return POLL_S
        calls, end = self._calls_from(place.offset)
        failure = self._send_some(calls, 1 if place.failure else CALLS_AT_ONCE)
        offset = min((call.offset for call in calls if call.offset not in self._sent), default=end)
        self._sent = {sent for sent in self._sent if sent > offset}
        if failure is None:
            self._place, self._pause_s = Delivery(offset=offset), 0.0
            return POLL_S if offset == end else 0.0
        since_ns = place.failing_since_ns or time.time_ns()
        self._place = Delivery(offset=offset, failure=failure, failing_since_ns=since_ns)
        self._save(self._place)
        self._pause_s = min(max(2 * self._pause_s, 0.5), LONGEST_PAUSE_S)
        return self._pause_s

    def _calls_from(self, offset: int) -> tuple[list[_Call], int]:
        """The next calls to make, and the offset after them."""
        tracks = self._webhook.tracks
        choice = Choice(None, (lambda name: matches(name, tracks)) if tracks else None)
        feed = Feed(self._backend.tracks, self._backend.alerts, choice, offset)
        calls = [_call(event) for event in feed.take() if self._webhook.covers(event.alert.rule)]
        calls += _withdrawals(self._backend.log, offset, feed.position)
        return sorted(call for call in calls if call.offset not in self._sent), feed.position

    def _send_some(self, calls: list[_Call], at_once: int) -> str | None:
        """Send for about a second, or until a call fails. Return why it did."""
        by_track: dict[str | None, list[_Call]] = {}
        for call in calls:
            by_track.setdefault(call.track, []).append(call)
        waiting, failures = deque(by_track.values()), list[str]()
        deadline = time.monotonic() + _SAVE_S

        def send() -> None:
            with suppress(IndexError):  # no track is left
                while True:
                    for call in waiting.popleft():
                        if failures or time.monotonic() > deadline:
                            return
                        if failure := self._send(call):
                            failures.append(failure)
                        else:
                            self._sent.add(call.offset)

        # An executor's threads would hold up the exit for as long as a receiver hangs.
        count = min(at_once, len(waiting)) - 1
        others = [threading.Thread(target=send, daemon=True) for _ in range(count)]
        for thread in others:
            thread.start()
        send()
        for thread in others:
            thread.join()
        return failures[0] if failures else None

    def _save(self, place: Delivery) -> None:
        log = self._backend.log
        if place != self._stored:
            with _saving:
                places = last_deliveries(log).webhooks | {self._name: place}
                value = encode(Deliveries(webhooks=places))
                (offset,) = log.append([Entry(Topic.DELIVERIES, 0, value)])
                if offset and offset % _KEPT_RECORDS == 0:
                    log.expire(Topic.DELIVERIES, 0, offset - 1)
            self._stored, self._stored_at = place, time.monotonic()

    def _send(self, call: _Call) -> str | None:
        """Why the receiver didn't take it, in words that hold nothing of its address or reply."""
        with IMPORT_LOCK:
            import standardwebhooks  # only a store with webhooks needs these
            import urllib3

        if self._pool is None:
            logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings quote the address
            self._pool = urllib3.PoolManager(
                retries=False, timeout=TIMEOUT_S, maxsize=CALLS_AT_ONCE
            )
        id_, body, now = call.id, orjson.dumps(call.message), datetime.now(UTC)
        signer = standardwebhooks.Webhook(self._webhook.secret.get_secret_value())
        headers = {
            "content-type": "application/json",
            "webhook-id": id_,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer.sign(id_, now, body.decode()),
        }
        url = self._webhook.url.get_secret_value()
        try:
            reply = self._pool.urlopen(
                "POST", url, body=body, headers=headers, redirect=False, preload_content=False
            )
            if reply.length_remaining is None or reply.length_remaining > 2**16:
                reply.close()  # its body is of no use, and may never end
            else:
                reply.drain_conn()
            reply.release_conn()
        except urllib3.exceptions.NewConnectionError:
            return "it can't be reached"
        except urllib3.exceptions.TimeoutError:
            return f"it gave no answer in {TIMEOUT_S:g} s"
        except urllib3.exceptions.SSLError:
            return "its TLS certificate is not trusted"
        except (urllib3.exceptions.HTTPError, OSError):
            return "it hung up"
        return None if 200 <= reply.status < 300 else f"it answered {reply.status}"
