"""What every request passes before a route sees it: origin, token, rate and size, in that order.

So a caller with no token can't make the server read a body.
"""

import asyncio
import time
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.api.live import BODY_BYTES
from pipeline.api.tokens import Token, Tokens
from pipeline.events.errors import LimitError
from pipeline.web.failures import failure_reply
from pipeline.web.metrics import Metrics
from pipeline.web.origins import SAFETY_HEADERS, Origins

HELD_BYTES = 256 * 2**20
QUERY_BYTES = 32 * 2**10
BODY_WAIT_S = 60.0
_BURST_S = 2.0


class RateLimit:
    """A bucket for each token, which refills at `per_s` and holds two seconds' worth."""

    def __init__(self, per_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_s = per_s
        self._clock = clock
        self._full_at: dict[str, float] = {}

    def admit(self, name: str) -> None:
        now = self._clock()
        full_at = max(now, self._full_at.get(name, now)) + 1 / self._per_s
        if full_at - now > _BURST_S:
            raise _busy(f"This token is past its limit of {self._per_s:g} requests a second.")
        self._full_at[name] = full_at


class Guard:
    def __init__(
        self, app: ASGIApp, tokens: Tokens, origins: Origins, rate: RateLimit, metrics: Metrics
    ) -> None:
        self._app = app
        self._tokens = tokens
        self._origins = origins
        self._rate = rate
        self._metrics = metrics
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 0

        async def send_safely(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers.update(SAFETY_HEADERS)
                headers["cache-control"] = "no-store" if _needs_token(scope) else "no-cache"
            await send(message)

        try:
            with self._metrics.answering():
                await self._admit(scope, receive, send_safely)
        except ClientDisconnect:
            return None
        except Exception as error:
            # Not raised again: uvicorn would log its message, which may hold a track's name.
            reply = failure_reply(error)
            if not status:
                await reply(scope, receive, send_safely)
        route = getattr(scope.get("route"), "path", "other")
        return self._metrics.count_request(route, status, time.perf_counter() - started)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if scope["path"] != "/healthz":  # probes come under any name, and learn nothing
            self._origins.check(headers, is_page=scope["path"] == "/")
        if not _needs_token(scope):
            return await self._app(scope, receive, send)
        token = self._token(headers)
        scope.setdefault("state", {})["token"] = token
        self._rate.admit(token.name)
        if len(scope["query_string"]) > QUERY_BYTES:
            raise HTTPException(414, f"The query string is longer than {QUERY_BYTES} bytes.")
        body = bytearray()
        try:
            await self._read(Request(scope, receive), body)
            return await self._app(scope, _replaying(bytes(body), receive), send)
        finally:
            self._held_bytes -= len(body)

    def _token(self, headers: Headers) -> Token:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            message = "Send 'Authorization: Bearer TOKEN'. Make one with: trackseal token create"
        elif token := self._tokens.check(secret.strip()):
            return token
        else:
            message = "This token is unknown, expired or revoked. See: trackseal token list"
        raise HTTPException(401, message, {"www-authenticate": "Bearer"})

    async def _read(self, request: Request, body: bytearray) -> None:
        too_large = LimitError(f"The body is over {BODY_BYTES >> 20} MiB. Send it in parts.")
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "The body is compressed. Send it without Content-Encoding.")
        if int(request.headers.get("content-length", 0)) > BODY_BYTES:
            raise too_large
        try:
            async with asyncio.timeout(BODY_WAIT_S):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > BODY_BYTES:
                        raise too_large
                    if self._held_bytes + len(chunk) > HELD_BYTES:
                        raise _busy("The server holds as many unwritten bodies as it can.")
                    body += chunk
                    self._held_bytes += len(chunk)
        except TimeoutError:
            raise HTTPException(408, f"The body took over {BODY_WAIT_S:g} s to arrive.") from None


def _needs_token(scope: Scope) -> bool:
    return bool(scope["path"].startswith(("/v1/", "/metrics")))


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, f"{cause} Wait a second, then send again.", {"retry-after": "1"})


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
