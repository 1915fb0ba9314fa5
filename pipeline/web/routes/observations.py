"""Writing observations."""

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from pipeline.api.results import MEDIA_TYPES, Written
from pipeline.events.observation import Observation
from pipeline.web.access import Ingester
from pipeline.web.routing import new_router

router = new_router("observations")

_ROW = Observation.model_json_schema()
_ROW["properties"]["t"] = {
    "type": ["string", "number"],
    "description": "RFC 3339 or epoch seconds, in the place of t_ns.",
}
_ROW["required"] = ["track"]
_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"anyOf": [{"type": "array", "items": _ROW}, _ROW]}},
        "application/jsonl": {"schema": {"type": "string", "description": "An object a line."}},
        "application/msgpack": {"schema": {"type": "string", "description": "As in JSON."}},
    },
}


@router.post("/observations", openapi_extra={"requestBody": _BODY})
async def write_observations(caller: Ingester, request: Request) -> Written:
    """Append observations. The reply comes once they are durable, and lists each row refused."""
    media_type = request.headers.get("content-type", "application/json")
    if media_type.partition(";")[0].strip().lower() not in MEDIA_TYPES:
        known = "application/json, application/jsonl or application/msgpack"
        raise HTTPException(415, f"Set Content-Type to {known}.")
    written = await run_in_threadpool(caller.write, await request.body(), media_type)
    request.app.state.metrics.count_write(written)
    return written
