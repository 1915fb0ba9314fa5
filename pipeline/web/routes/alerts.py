"""Rules, and their alerts as a list and as a stream."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import orjson
from fastapi import Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictBool
from starlette.exceptions import HTTPException

from pipeline.api.results import Alert, Feed
from pipeline.events.json_output import to_json
from pipeline.events.rules import RULE_PATTERNS, Rule
from pipeline.web.parameters import Body, BodyTime, End, Operator, Reader, Start, Tracks
from pipeline.web.routing import new_router

router = new_router("alerts")

STREAMS = 256
TOKEN_STREAMS = 32
_POLL_S = 0.1
_KEEP_ALIVE_S = 15.0
_RuleName = Annotated[str | None, Query(description="Only this rule's.")]


class _Definition(Body):
    """Exactly one of the first six, which the last three narrow."""

    enters: str | None = None
    leaves: str | None = None
    speed_over_m_per_s: float | None = None
    still_for_s: float | str | None = None
    silent_for_s: float | str | None = None
    state: str | None = Field(None, description="FIELD=VALUE, or with !=, < or > for the sign.")
    tracks: list[str] | None = Field(None, max_length=RULE_PATTERNS)
    inside: str | None = None
    outside: str | None = None

    def definition(self) -> dict[str, Any]:
        given = self.model_dump(include=set(_Definition.model_fields), exclude_none=True)
        return {"track" if name == "tracks" else name: value for name, value in given.items()}


class NewRule(_Definition):
    name: str
    replace: StrictBool = Field(True, description="If false, a name that is taken is a 409.")


class RuleTest(_Definition):
    name: str | None = Field(None, description="With no condition, a stored rule.")
    start: BodyTime | None = Field(None, alias="from")
    end: BodyTime | None = Field(None, alias="to")


@router.get("/rules")
def list_rules(caller: Reader) -> list[Rule]:
    """A rule may name any track, so this needs a token for all of them."""
    return caller.rules()


@router.post("/rules")
def add_rule(caller: Operator, body: NewRule) -> Rule:
    """Add a rule, or replace the one of that name."""
    return caller.rules().add(body.name, replace=body.replace, **body.definition())


@router.delete("/rules")
def remove_rule(caller: Operator, name: str) -> Rule:
    """Remove a rule. Its open alerts end."""
    return caller.rules().remove(name)


@router.post("/rules/test")
def test_rule(caller: Reader, body: RuleTest) -> list[Alert]:
    """What a rule would have fired on over a past period. Nothing is stored or sent."""
    return caller.test_rule(body.name, start=body.start, end=body.end, **body.definition())


@router.get("/alerts")
def list_alerts(
    caller: Reader,
    rule: _RuleName = None,
    track: Tracks = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int, Query(ge=1, le=100_000, description="The latest this many.")] = 1000,
) -> list[Alert]:
    """The alerts that were open at some time in the period, by their start."""
    return caller.alerts(rule=rule, track=track, start=start, end=end, limit=limit)


@router.get(
    "/alerts/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def stream_alerts(
    caller: Reader,
    request: Request,
    rule: _RuleName = None,
    track: Tracks = None,
    last_event_id: Annotated[int | None, Header(ge=-1, description="Go on after this.")] = None,
) -> StreamingResponse:
    """Server-sent events `alert.started` and `alert.ended`, each with its alert, as they come."""
    streams, token = request.app.state.streams, request.state.token.name
    if len(streams) >= STREAMS or list(streams.values()).count(token) >= TOKEN_STREAMS:
        raise HTTPException(429, "Too many streams are open. Close one.", {"retry-after": "5"})
    feed = caller.alert_feed(rule, track, None if last_event_id is None else last_event_id + 1)
    headers = {"x-accel-buffering": "no"}  # or nginx holds the events back
    return StreamingResponse(_events(feed, request), 200, headers, "text/event-stream")


async def _events(feed: Feed, request: Request) -> AsyncIterator[bytes]:
    """It ends when the server stops, and when its token expires or is revoked."""
    state, sent_at = request.app.state, time.monotonic()
    secret = request.headers["authorization"].partition(" ")[2].strip()
    state.streams[feed] = request.state.token.name
    try:
        with state.metrics.waiting():
            yield b"id: %d\n\n" % (feed.position - 1)
            while not state.is_stopping():
                events = await run_in_threadpool(feed.take)
                if not state.tokens.check(secret):
                    return
                for event in events:
                    data = orjson.dumps(to_json(event.alert))
                    yield b"id: %d\nevent: %s\ndata: %s\n\n" % (
                        event.offset,
                        event.kind.encode(),
                        data,
                    )
                if time.monotonic() > sent_at + _KEEP_ALIVE_S:
                    sent_at = time.monotonic()
                    yield b":\n\n"
                await asyncio.sleep(0 if events else _POLL_S)
    finally:
        del state.streams[feed]
