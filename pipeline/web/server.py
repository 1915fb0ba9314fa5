"""One running server: its application, its socket, its sign-in token and its background work."""

import logging
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import uvicorn
from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from pipeline.api.admin import Admin
from pipeline.api.faults import log_fault
from pipeline.api.results import Role, Tokens
from pipeline.events.errors import InputError, NotFoundError
from pipeline.web.failures import Failure, answer_failures
from pipeline.web.guard import Guard, Origins, RateLimit
from pipeline.web.metrics import Metrics
from pipeline.web.options import Options
from pipeline.web.routes import alerts, investigate, links, mcp, memory, proof, site, tracks, upkeep

LINK_LIFETIME_S = 24 * 3600
_DRAIN_S = 20
INDEX_EVERY_S = 30.0
# Indexing slows every request, so a step waits for a quiet moment, but not for ever.
_QUIET_S = 0.5
_LONGEST_WAIT_S = 10.0
_CONSOLE = Path(__file__).parent / "console"
_ROUTERS = (
    tracks.observations,
    tracks.positions,
    tracks.places,
    site.router,
    tracks.meaning,
    links.images,
    links.links,
    investigate.router,
    alerts.router,
    proof.router,
    upkeep.retention,
    memory.inbox,
    memory.memory,
    mcp.router,
    upkeep.health,
    upkeep.probes,
)
_DESCRIPTION = """Compact, signed tracks and reviewed exploration notes.

Every route under /v1/ needs `Authorization: Bearer TOKEN`. Give a time as RFC 3339, as decimal \
epoch seconds, as `now` or as an age such as `-7d`. In replies, each integer `*_ns` time has an \
RFC 3339 twin without the suffix."""
_FAILURE = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}


class Server:
    """Entering takes the port; `run` serves until a signal or `stop`; leaving ends the link."""

    def __init__(self, store: Admin, options: Options) -> None:
        self._store = store
        self._options = options
        self.secret: str | None = None

    def __enter__(self) -> Self:
        options, settings = self._options, self._store.settings
        with ExitStack() as stack:
            self._socket = stack.enter_context(_listen(options.host, options.port))
            tokens = stack.enter_context(closing(Tokens(settings.store, settings.namespace)))
            metrics = Metrics()
            app = create_app(self._store, tokens, options, metrics)
            _warm_up(app, self._store)
            self._uvicorn = _Uvicorn(_config(app, options))
            app.state.is_stopping = lambda: self._uvicorn.should_exit
            port = self._socket.getsockname()[1]
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
            host = next(iter(options.host_names), f"[{host}]" if ":" in host else host)
            self.url = f"{'https' if options.tls_cert else 'http'}://{host}:{port}"
            if options.link:
                self.secret = stack.enter_context(_link_token(tokens, f"console-{port}"))
            stack.enter_context(self._store.running_agents())
            stack.enter_context(self._store.running_upkeep(log_fault))
            stack.enter_context(_indexing(self._store, metrics.quiet_s))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def link(self) -> str | None:
        # In the fragment, the token reaches no log and no Referer.
        return self.secret and f"{self.url}/#token={self.secret}"

    def run(self, ready: Callable[[], None]) -> None:
        self._uvicorn.ready = ready
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


class _Uvicorn(uvicorn.Server):
    ready: Callable[[], None]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.ready()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own raises the signal again, which would end us before the store is closed."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self.handle_exit))
            yield


def _warm_up(app: FastAPI, store: Admin) -> None:
    """Load code that the first requests would wait for. It reads no data."""
    store.warm_up()
    for route in app.routes:  # FastAPI builds a router's routes when it is first matched
        route.matches({"type": "http", "method": "GET", "path": "/v1/", "headers": []})


def _config(app: Callable[..., object], options: Options) -> uvicorn.Config:
    # An access log would hold every query, and so the names of tracks and coordinates.
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        log_level=logging.ERROR,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_DRAIN_S,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        cause = "not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else error
        raise InputError(f"--tls-cert and --tls-key can't be used: {cause}.") from None
    return config


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"Can't listen on {host}:{port}: {cause}. Choose another with --port or --host."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _link_token(tokens: Tokens, name: str) -> Iterator[str]:
    def revoke() -> None:
        with suppress(NotFoundError):
            tokens.revoke(name)

    revoke()  # a server that was killed on this port has left its token
    try:
        yield tokens.create(name, [Role.OPERATE], LINK_LIFETIME_S)[1]
    finally:
        revoke()


@contextmanager
def _indexing(store: Admin, quiet_s: Callable[[], float]) -> Iterator[None]:
    """Build the indexes between requests."""
    stopping = threading.Event()

    def index() -> None:
        started = time.monotonic()
        for _ in store.index_steps():
            deadline = time.monotonic() + _LONGEST_WAIT_S
            # Whoever started the server is about to open the console.
            stopping.wait(started + _LONGEST_WAIT_S - time.monotonic())
            while quiet_s() < _QUIET_S and time.monotonic() < deadline and not stopping.wait(0.1):
                pass
            if stopping.is_set():
                return

    def repeat() -> None:
        while not stopping.is_set():
            try:
                index()
            except Exception as error:
                log_fault("Indexing", error)
            stopping.wait(INDEX_EVERY_S)

    thread = threading.Thread(target=repeat, name="indexing", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def create_app(store: Admin, tokens: Tokens, options: Options, metrics: Metrics) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(
        title="Trackseal",
        version=version("trackseal"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": Failure}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store, app.state.metrics, app.state.tokens = store, metrics, tokens
    app.state.streams, app.state.is_stopping = {}, lambda: False
    # First, since a request is matched against each route in turn, and a page loads many files.
    app.mount("/console", StaticFiles(directory=_CONSOLE))

    @app.get("/", include_in_schema=False)
    def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

    for router in _ROUTERS:
        app.include_router(router)
    generate = app.openapi
    app.openapi = cache(lambda: _complete_schema(generate()))  # type: ignore[method-assign]
    answer_failures(app)
    origins, rate = Origins(options.host, options.host_names), RateLimit(options.rate_per_s)
    app.add_middleware(Guard, tokens, origins, rate, metrics)
    return app


def _complete_schema(document: dict[str, Any]) -> dict[str, Any]:
    """Add the twin of each `*_ns` time, and put our failure in the place of FastAPI's."""
    schemas = document["components"]["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for schema in schemas.values():
        _add_twins(schema)
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "A failure", "content": _FAILURE}
    return document


def _add_twins(schema: dict[str, Any]) -> None:
    fields = schema.get("properties", {})
    for name, field in list(fields.items()):
        kinds = [option.get("type") for option in field.get("anyOf", [field])]
        if name.endswith("_ns") and name[:-3] not in fields and "integer" in kinds:
            fields[name[:-3]] = {
                "type": ["string", "null"] if "null" in kinds else "string",
                "format": "date-time",
                "description": f"{name} in RFC 3339 with nine digits; JavaScript rounds integers.",
                "readOnly": True,
            }
