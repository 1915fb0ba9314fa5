"""The parameters that many routes share. A track's name may hold slashes, so it is never a path."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, BeforeValidator, ConfigDict

_TIME = "RFC 3339, or decimal epoch seconds. With no zone it is UTC."


def _seconds_as_text(value: object) -> object:
    return repr(value) if type(value) in (int, float) else value


# In JSON a number is seconds, as it is in a query, whether or not it has a fraction.
BodyTime = Annotated[str, BeforeValidator(_seconds_as_text, json_schema_input_type=str | float)]

Track = Annotated[str, Query(description="A track's name.")]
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
