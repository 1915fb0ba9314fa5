"""`POST /mcp`: the planners' tools, behind the guard."""

from collections.abc import Awaitable, Callable
from functools import cache

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from pipeline.api.session import Session
from pipeline.late_imports import IMPORT_LOCK
from pipeline.web.guard import MCP_PATH, replaying
from pipeline.web.routing import StrictRequest

router = APIRouter()
_Answer = Callable[[Session, Scope, Receive, Send], Awaitable[None]]


@router.post(MCP_PATH, include_in_schema=False)
async def mcp(request: Request) -> Response:
    answer, strict = await run_in_threadpool(_load), StrictRequest(request.scope, request.receive)
    try:
        await strict.json()
    except HTTPException as error:
        if error.status_code == 413:  # the protocol has its own reply to what is not JSON
            raise
    session = Session(request.app.state.store, request.state.token)
    return _Handover(answer, session, await strict.body())


@cache
def _load() -> _Answer:
    with IMPORT_LOCK:
        from pipeline.mcp.server import answer_request  # an extra, and slow to import

    return answer_request


class _Handover(Response):
    """Lets the SDK read the request and write the reply."""

    def __init__(self, answer: _Answer, session: Session, request_body: bytes) -> None:
        super().__init__()
        self._answer, self._session, self._request_body = answer, session, request_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(self._session, scope, replaying(self._request_body, receive), send)
