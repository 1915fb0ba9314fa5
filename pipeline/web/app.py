"""The application: the routes, the console's files and the guard in front of them."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from pipeline.api.admin import Admin
from pipeline.api.results import Tokens
from pipeline.web.failures import Failure, answer_failures
from pipeline.web.guard import Guard, Origins, RateLimit
from pipeline.web.metrics import Metrics
from pipeline.web.options import Options
from pipeline.web.routes import (
    health,
    inbox,
    memory,
    observations,
    positions,
    proof,
    search,
    upkeep,
    visits,
)

_CONSOLE = Path(__file__).parent / "console"
_ROUTES = (observations, positions, visits, search, proof, upkeep, inbox, memory, health)
_DESCRIPTION = """Compact, signed tracks and reviewed exploration notes.

Every route under /v1/ needs `Authorization: Bearer TOKEN`. Give a time as RFC 3339 or as decimal \
epoch seconds. In replies, each integer `*_ns` time has an RFC 3339 twin without the suffix."""
_FAILURE = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}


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
    app.state.store, app.state.metrics = store, metrics
    for module in _ROUTES:
        app.include_router(module.router)
    app.include_router(health.probes)
    app.mount("/console", StaticFiles(directory=_CONSOLE))

    @app.get("/", include_in_schema=False)
    def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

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
