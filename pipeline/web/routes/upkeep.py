"""Sealing, pruning and erasing."""

from pydantic import Field, StrictBool

from pipeline.api.results import Erased, Pruned
from pipeline.web.access import Operator
from pipeline.web.parameters import Body, BodyTime
from pipeline.web.routing import new_router

router = new_router("retention")


class Pruning(Body):
    older_than_days: float | None = Field(None, description="By default, `retention_days`.")
    dry_run: StrictBool = False


class Forgetting(Body):
    track: str = Field(description="One name, never a pattern.")
    start: BodyTime | None = Field(None, alias="from")
    end: BodyTime | None = Field(None, alias="to")
    whole_segments: StrictBool = Field(False, description="Let rows outside the period go too.")


@router.post("/flush", status_code=204)
def flush(caller: Operator) -> None:
    """Seal every open window. The reply comes once all is checkpointed."""
    caller.flush()


@router.post("/prune")
def prune(caller: Operator, body: Pruning) -> Pruned:
    """Expire old source records. Their segments stay, and become `signed`."""
    return caller.prune(body.older_than_days, body.dry_run)


@router.post("/forget")
def forget(caller: Operator, body: Forgetting) -> Erased:
    """Erase a track, or a period of it, for good."""
    return caller.forget(body.track, body.start, body.end, body.whole_segments)
