"""Every failure as `{"error", "message"}`, under the status that fits it."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from pipeline.api.faults import log_fault
from pipeline.events import errors
from pipeline.web.routing import json_reply

_STATUS: dict[type, int] = {
    errors.NotFoundError: 404,
    errors.LimitError: 413,
    errors.InputError: 400,
    errors.AccessError: 403,
    errors.StaleError: 409,
    errors.StoreError: 503,
    errors.TracksealError: 500,
}
_CODE = {
    401: "unauthorized",
    403: errors.AccessError.code,
    404: errors.NotFoundError.code,
    408: errors.LimitError.code,
    413: errors.LimitError.code,
    414: errors.LimitError.code,
    429: errors.LimitError.code,
}
_ROUTER_MESSAGES = {
    "Not Found": "There is no such route. /openapi.json lists them.",
    "Method Not Allowed": "This route takes another method. /openapi.json lists them.",
}


@dataclass(frozen=True, slots=True)
class Failure:
    """`error` is a fixed word for programs. `message` gives the cause and the next step."""

    error: str
    message: str


def failure_reply(error: Exception) -> Response:
    if isinstance(error, errors.TracksealError):
        status = next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        return _reply(status, error.code, str(error))
    if isinstance(error, HTTPException):
        code = _CODE.get(error.status_code, errors.InputError.code)
        message = _ROUTER_MESSAGES.get(error.detail, error.detail)
        return _reply(error.status_code, code, message, error.headers)
    if isinstance(error, RequestValidationError):
        return _reply(400, errors.InputError.code, _explain(error))
    log_fault("A request", error)
    return _reply(500, "internal", "The server failed on this request. Its log has the place.")


def answer_failures(app: FastAPI) -> None:
    async def answer(_: Request, error: Exception) -> Response:
        return failure_reply(error)

    for kind in (errors.TracksealError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, answer)


def _reply(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    reply = json_reply(Failure(code, message.encode(errors="backslashreplace").decode()), status)
    reply.headers.update(headers or {})
    return reply


def _explain(error: RequestValidationError) -> str:
    faults = []
    for fault in error.errors()[:3]:
        place = ".".join(str(part) for part in fault["loc"])[:200]
        if isinstance(fault.get("input"), bytes):
            faults.append("send the body with 'Content-Type: application/json'")
        else:
            faults.append(f"{place}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}")
    return f"The request can't be used: {'; '.join(faults)}."
