"""The application: the routes, the console's files and the guard in front of them."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from pipeline.api.store import Store
from pipeline.api.tokens import Tokens
from pipeline.web.failures import Failure, answer_failures
from pipeline.web.guard import Guard, RateLimit
from pipeline.web.metrics import Metrics
from pipeline.web.options import Options
from pipeline.web.origins import Origins
from pipeline.web.routes import (
    health,
    inbox,
    meaning,
    memory,
    observations,
    places,
    positions,
    proof,
    retention,
)
from pipeline.web.schema import complete

_CONSOLE = Path(__file__).parent / "console"
_ROUTES = (observations, positions, places, meaning, proof, retention, inbox, memory, health)
_DESCRIPTION = """Compact, signed tracks and reviewed exploration notes.

Every route under /v1/ needs `Authorization: Bearer TOKEN`. Give a time as RFC 3339 or as decimal \
epoch seconds. In replies, each integer `*_ns` time has an RFC 3339 twin without the suffix."""


def create_app(store: Store, tokens: Tokens, options: Options, metrics: Metrics) -> FastAPI:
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
    app.state.store, app.state.metrics = store, metrics
    for module in _ROUTES:
        app.include_router(module.router)
    app.include_router(health.probes)
    app.mount("/console", StaticFiles(directory=_CONSOLE))

    @app.get("/", include_in_schema=False)
    def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

    generate = app.openapi
    app.openapi = cache(lambda: complete(generate()))  # type: ignore[method-assign]
    answer_failures(app)
    origins, rate = Origins(options.host, options.host_names), RateLimit(options.rate_per_s)
    app.add_middleware(Guard, tokens, origins, rate, metrics)
    return app
