"""Sealing, packing, pruning, erasing and repairing, and how the server and its store are doing."""

import time
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field, StrictBool

from pipeline.api.results import Erased, LoggedReject, Packed, Pruned, Repaired, Role, Status
from pipeline.events.times import Days
from pipeline.web.parameters import Anyone, Body, BodyTime, Operator, Reader
from pipeline.web.routing import new_router

retention = new_router("retention")
health = new_router("health")
probes = APIRouter(tags=["health"])


class Pruning(Body):
    older_than_days: Days | None = Field(
        None, description="Days, or an age such as 12h. By default, `retention_days`."
    )
    dry_run: StrictBool = False


class Repairing(Body):
    accept_loss: StrictBool = Field(False, description="Give up what can't be rebuilt, for good.")


class Forgetting(Body):
    track: str = Field(description="One name, never a pattern.")
    start: BodyTime | None = Field(None, alias="from")
    end: BodyTime | None = Field(None, alias="to")
    whole_segments: StrictBool = Field(False, description="Let rows outside the period go too.")


@retention.post("/flush", status_code=204)
def flush(caller: Operator) -> None:
    """Seal every open window. The reply comes once all is checkpointed."""
    caller.flush()


@retention.post("/pack")
def pack(caller: Operator) -> Packed:
    """Pack the source of all that is checkpointed, and free its raw records."""
    return caller.pack()


@retention.post("/repair")
def repair(caller: Operator, body: Repairing | None = None) -> Repaired:
    """Rebuild damaged segments, checkpoints and views. `problems` lists what still fails."""
    return caller.repair(bool(body and body.accept_loss))


@retention.post("/prune")
def prune(caller: Operator, body: Pruning) -> Pruned:
    """Expire old source records. Their segments stay, and become `signed`."""
    return caller.prune(body.older_than_days, body.dry_run)


@retention.post("/forget")
def forget(caller: Operator, body: Forgetting) -> Erased:
    """Erase a track, or a period of it, for good."""
    return caller.forget(body.track, body.start, body.end, body.whole_segments)


@dataclass(frozen=True, slots=True)
class Session:
    """The caller's token, the server's clock, and which store this is."""

    name: str
    roles: tuple[Role, ...]
    tracks: tuple[str, ...]
    robots: tuple[str, ...]
    cell: str | None
    expires_ns: int
    now_ns: int
    store: str = ""


@dataclass(frozen=True, slots=True)
class Alive:
    status: Literal["ok"] = "ok"


@health.get("/session")
async def get_session(caller: Anyone) -> Session:
    """What the token allows."""
    fields = caller.token.model_dump(exclude={"created_ns", "revoked_ns", "parent"})
    return Session(**fields, now_ns=time.time_ns(), store=caller.store_name())


@health.get("/status")
def get_status(caller: Reader) -> Status:
    """Lag, open windows, the last checkpoint, bytes saved, coverage and rejects by reason."""
    return caller.status()


@health.get("/rejects")
def list_rejects(
    caller: Reader,
    reason: str | None = None,
    track: Annotated[str | None, Query(description="A name or a pattern.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[LoggedReject]:
    """The rows and records that couldn't be used, newest first."""
    return caller.rejects(reason, track, limit)


@probes.get("/healthz")
def healthz(request: Request) -> Alive:
    """200 while the log answers and this server's agents run; otherwise 503. Needs no token."""
    request.app.state.store.check_health()
    return Alive()


@probes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(caller: Reader, request: Request) -> Response:
    """Prometheus metrics. No track's name and no coordinate is among them."""
    text = request.app.state.metrics.text(caller.whole_status())
    return Response(text, media_type=CONTENT_TYPE_LATEST)
