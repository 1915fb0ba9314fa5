"""Keeps other sites' pages out: they can't call this server, frame it or rebind a name to it."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from pipeline.events.errors import AccessError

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
        if not (ours or _hostname(origin or "") in self._listed) or headers.get(
            "sec-fetch-site"
        ) in ("cross-site", "same-site"):
            raise AccessError("Requests from another site's pages are refused.")

    def _answers_to(self, name: str) -> bool:
        if name == self._own or name in self._listed or is_loopback(name):
            return True
        return self._public and _address(name) is not None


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
