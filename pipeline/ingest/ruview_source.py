"""Messages from a RuView server's WebSocket. It keeps nothing for a client that is away."""

import logging
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from pipeline.events.errors import AccessError, InputError
from pipeline.ingest.bridge import Endpoint, Reconnection, Source, certificate_error
from pipeline.ingest.decoder import Message
from pipeline.ingest.payloads import MESSAGE_BYTES

PORTS = {"ws": 8765, "wss": 443}

# At its debug level the library logs whole messages.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class RuViewSource(Source):
    """The endpoint's password, if any, is sent as a bearer token."""

    name = "ruview"

    def __init__(self, server: Endpoint) -> None:
        self._server = server
        self._reconnection = Reconnection(f"RuView at {server}")
        self._socket: ClientConnection | None = None
        self._open = ExitStack()

    def poll(self, timeout_s: float) -> list[Message]:
        if self._socket is None and self._reconnection.is_due(timeout_s):
            self._connect()
        if self._socket is None:
            return []
        try:
            # The library waits on a SimpleQueue, which in Python 3.11 blocks for ever if
            # a signal arrives near its deadline. So the waiting is ours.
            data = self._socket.recv(0)
        except TimeoutError:
            time.sleep(timeout_s)
            return []
        except WebSocketException:
            self.close()
            self._reconnection.failed("it was closed")
            return []
        return [Message(data.encode() if isinstance(data, str) else data)]

    def mark(self) -> Callable[[], None]:
        return lambda: None

    def close(self) -> None:
        self._socket = None
        self._open.close()

    def _connect(self) -> None:
        server = self._server
        path = server.path if server.path.strip("/") else "/ws/sensing"
        token = {"Authorization": f"Bearer {server.password}"} if server.password else None
        try:
            opening = connect(
                f"{'wss' if server.tls else 'ws'}://{server}{path}",
                ssl=server.tls,
                additional_headers=token,
                open_timeout=5,
                close_timeout=1,
                max_size=MESSAGE_BYTES,
                logger=_SILENT,
            )
            self._socket = self._open.enter_context(opening)
        except ssl.SSLCertVerificationError as error:
            raise certificate_error(server, error) from None
        except InvalidStatus as error:
            self._refused(error.response.status_code)
        except (OSError, WebSocketException) as error:
            self._reconnection.failed(getattr(error, "strerror", None) or "no WebSocket answered")
        else:
            self._reconnection.succeeded()

    def _refused(self, status: int) -> None:
        answer = f"RuView at {self._server} answered with HTTP {status}."
        if status in (401, 403):
            raise AccessError(f"{answer} Give its token in TRACKSEAL_RUVIEW_TOKEN or --token-file.")
        if status < 500 and status != 429:
            raise InputError(f"{answer} Its streams are /ws/sensing and /api/v1/stream/pose.")
        self._reconnection.failed(f"HTTP {status}")
