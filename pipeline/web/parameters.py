"""What routes take: the parameters that many share, and the caller's access to the store.

A track's name may hold slashes, so it is never part of a path.
"""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, BeforeValidator, ConfigDict

from pipeline.api.session import (
    ExploreAccess,
    IngestAccess,
    NoteAccess,
    OperateAccess,
    ReadAccess,
    Session,
)
from pipeline.events.times import seconds_as_text

_TIME = "RFC 3339 (with no zone it is UTC), decimal epoch seconds, now, or an age such as -7d."
# Declares the scheme in the OpenAPI document.
_BEARER = HTTPBearer(auto_error=False, description="A secret from `trackseal token create`.")


BodyTime = Annotated[str, BeforeValidator(seconds_as_text, json_schema_input_type=str | float)]

Track = Annotated[str, Query(description="A track's name.")]
Pattern = Annotated[str, Query(description="A track's name, or a pattern such as robot-*.")]
Tracks = Annotated[
    list[str] | None,
    Query(max_length=256, description="Names, or patterns such as robot-*. All if left out."),
]
Frame = Annotated[str | None, Query(description="The coordinate frame.")]
At = Annotated[str, Query(description=_TIME)]
Start = Annotated[str | None, Query(alias="from", description=_TIME)]
End = Annotated[str | None, Query(alias="to", description="The end of the period, included.")]
Exact = Annotated[bool, Query(description="Answer from the source, and not from the anchors.")]
Source = Annotated[bool, Query(description="The exact observations, and not only the anchors.")]


class Body(BaseModel):
    """A misspelt field is an error, since leaving one out may widen what is erased."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _from_session(access: Callable[[Session], object]) -> Any:
    """The guard has checked the token. A wrong role is refused before parameters are checked."""

    async def dependency(request: Request, _: Annotated[object, Depends(_BEARER)]) -> object:
        return access(Session(request.app.state.store, request.state.token))

    return Depends(dependency)


Anyone = Annotated[Session, _from_session(lambda session: session)]
Reader = Annotated[ReadAccess, _from_session(Session.reading)]
Ingester = Annotated[IngestAccess, _from_session(Session.ingesting)]
NoteReader = Annotated[NoteAccess, _from_session(Session.reading_notes)]
Explorer = Annotated[ExploreAccess, _from_session(Session.exploring)]
Operator = Annotated[OperateAccess, _from_session(Session.operating)]
