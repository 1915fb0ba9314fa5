"""What every request passes before a route sees it: origin, token, rate and size, in that order.

So other sites' pages can't call this server, frame it or rebind a name to it, and a caller with no
token can't make it read a body.
"""

import asyncio
import ipaddress
import time
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.api.results import BODY_BYTES, Token, Tokens
from pipeline.events.errors import AccessError, LimitError
from pipeline.web.failures import failure_reply
from pipeline.web.metrics import Metrics

MCP_PATH = "/mcp"
HELD_BYTES = 256 * 2**20
QUERY_BYTES = 32 * 2**10
BODY_WAIT_S = 60.0
_BURST_S = 2.0
_BUCKETS = 10_000
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every assignment of text as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
SAFETY_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
}


class Origins:
    """The names that this server answers to.

    No other site can point a bare address at us, so a server that listens beyond loopback takes
    any address as its Host. A name must be listed.
    """

    def __init__(self, listening_on: str, names: Iterable[str] = ()) -> None:
        self._public = not is_loopback(listening_on)
        self._listed = {_hostname(f"//{name}") or name for name in names}
        self._own = listening_on.lower()

    def check(self, headers: Headers, *, is_page: bool) -> None:
        host = headers.get("host", "")
        if not self._answers_to(_hostname(f"//{host}")):
            raise AccessError(
                "This server doesn't answer to that host name. "
                "If the name is yours, start the server with --allow-host NAME."
            )
        if is_page and headers.get("sec-fetch-mode") == "navigate":
            return
        origin = headers.get("origin")
        ours = origin in (None, f"http://{host}", f"https://{host}")
        # A proxy may change the Host, but the browser's Origin still has the public name.
        ours = ours or _hostname(origin or "") in self._listed
        if not ours or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise AccessError("Requests from another site's pages are refused.")

    def _answers_to(self, name: str) -> bool:
        if name == self._own or name in self._listed or is_loopback(name):
            return True
        return self._public and _address(name) is not None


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
        # Cells' tokens come and go, so the buckets that are full again are dropped.
        if name not in self._full_at and len(self._full_at) >= _BUCKETS:
            self._full_at = {each: at for each, at in self._full_at.items() if at > now}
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
        if scope["path"] != "/healthz":  # probes use any host name, and the reply is no secret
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
            return await self._app(scope, replaying(bytes(body), receive), send)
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
    return bool(scope["path"].startswith(("/v1/", "/metrics", MCP_PATH)))


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, f"{cause} Wait a second, then send again.", {"retry-after": "1"})


def replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
