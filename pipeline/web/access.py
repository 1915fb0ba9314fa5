"""Gives each route the access that it works through. The guard has checked the token."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from pipeline.api.session import (
    ExploreAccess,
    IngestAccess,
    NoteAccess,
    OperateAccess,
    ReadAccess,
    Session,
)

# Declares the scheme in the OpenAPI document.
_BEARER = HTTPBearer(auto_error=False, description="A secret from `trackseal token create`.")


def _from_session(access: Callable[[Session], object]) -> Any:
    """As a dependency it runs before parameters are checked, so a refusal comes first."""

    async def dependency(request: Request, _: Annotated[object, Depends(_BEARER)]) -> object:
        return access(Session(request.app.state.store, request.state.token))

    return Depends(dependency)


Anyone = Annotated[Session, _from_session(lambda session: session)]
Reader = Annotated[ReadAccess, _from_session(Session.reading)]
Ingester = Annotated[IngestAccess, _from_session(Session.ingesting)]
NoteReader = Annotated[NoteAccess, _from_session(Session.reading_notes)]
Explorer = Annotated[ExploreAccess, _from_session(Session.exploring)]
Operator = Annotated[OperateAccess, _from_session(Session.operating)]
