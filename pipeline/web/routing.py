"""Routes that parse JSON within limits, and reply with the same JSON as the command line."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, get_args, get_origin

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.events.nesting import levels
from pipeline.events.notices import collecting_warnings

NESTING = 32
VALUES = 110_000
FIELDS = 20_000
BRACKETS = 500_000
# Proxies refuse a reply whose headers pass 4 KiB.
_WARNING_CHARS = 3000


def new_router(tag: str) -> APIRouter:
    """A router under /v1. A route's return annotation is its schema in the OpenAPI document."""
    return APIRouter(prefix="/v1", tags=[tag], route_class=_JsonRoute)


def json_reply(value: object, status: int = 200) -> Response:
    return Response(orjson.dumps(to_json(value)), status, media_type="application/json")


class _JsonRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, _replying(endpoint, options.get("status_code") or 200), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        single = [
            p.alias for p in self.dependant.query_params if not _is_list(p.field_info.annotation)
        ]

        async def handle_strictly(request: Request) -> Response:
            for name in single:
                # Only the last would be used, and the reply would answer part of the question.
                if len(set(request.query_params.getlist(name))) > 1:
                    raise InputError(f"{name} takes one value here. Send a request for each.")
            with collecting_warnings() as warned:
                response = await handle(StrictRequest(request.scope, request.receive))
            if warned:
                text = " ".join(warned).encode("unicode_escape").decode()
                response.headers["Trackseal-Warning"] = text[:_WARNING_CHARS].strip()
            return response

        return handle_strictly


def _is_list(kind: object) -> bool:
    return get_origin(kind) is list or any(map(_is_list, get_args(kind)))


def _replying(endpoint: Callable[..., Any], status: int) -> Callable[..., Any]:
    def reply(value: object) -> Response:
        if value is None:
            return Response(status_code=status)
        return value if isinstance(value, Response) else json_reply(value, status)

    @functools.wraps(endpoint)
    def in_thread(**arguments: Any) -> Response:
        return reply(endpoint(**arguments))

    @functools.wraps(endpoint)
    async def in_loop(**arguments: Any) -> Response:
        return reply(await endpoint(**arguments))

    return in_loop if inspect.iscoroutinefunction(endpoint) else in_thread


class StrictRequest(Request):
    async def json(self) -> Any:
        # FastAPI replaces the message of any other exception that is raised here.
        body = (await self.body()).removeprefix(b"\xef\xbb\xbf")
        if body.count(b"[") + body.count(b"{") > BRACKETS:  # too slow even to parse
            raise HTTPException(413, f"The body opens over {BRACKETS:,} objects and arrays.")
        try:
            value = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise HTTPException(400, f"The body is not JSON: {error.msg} at {place}.") from None
        if excess := _excess(value):
            raise HTTPException(413, f"The body {excess}.")
        return value


def _excess(value: object) -> str | None:
    """Bounds the work of validation, which runs on the event loop."""
    values = 0
    for depth, containers in enumerate(levels(value), 1):
        if (values := values + sum(map(len, containers))) > VALUES:
            return f"holds more than {VALUES:,} values. Send it in parts"
        if sum(len(each) for each in containers if type(each) is dict) > FIELDS:
            return f"holds more than {FIELDS:,} fields. Send it in parts"
        if depth > NESTING:
            return f"is nested more than {NESTING} levels deep"
    return None
