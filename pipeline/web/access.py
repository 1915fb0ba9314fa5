"""Who is calling, and what their token lets them reach. The guard has checked the token."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from pipeline.api.store import Store
from pipeline.api.tokens import Role, Token
from pipeline.events.errors import AccessError

# Declares the scheme in the OpenAPI document.
_BEARER = HTTPBearer(auto_error=False, description="A secret from `trackseal token create`.")


@dataclass(frozen=True, slots=True)
class Caller:
    """`store` sees only the token's tracks.

    Each refusal depends on the token and the request alone, so none shows what exists.
    """

    token: Token
    store: Store

    @property
    def actor(self) -> str:
        return self.token.name

    def require_robot(self, robot: str) -> None:
        if not self.token.sees_robot(robot):
            raise AccessError("This token doesn't cover that robot.")

    def require_cell(self, robot: str, cell: str) -> None:
        """A cell's inbox is open to its own planner, and to its robot's operators."""
        self.require_robot(robot)
        if not self.token.has(Role.OPERATE) and cell != self.token.cell:
            raise AccessError("This token doesn't cover that cell.")

    def require_track(self, track: str) -> None:
        if not self.token.sees_track(track):
            raise AccessError("This token doesn't cover that track.")

    def require_all_tracks(self) -> None:
        if not self.token.sees_all_tracks:
            raise AccessError("This concerns every track, so it needs a token with no --track.")


def holding(*roles: Role) -> Any:
    """A dependency that gives the Caller, if their token has any of `roles`."""

    async def caller(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
        token: Token = request.state.token
        if not any(map(token.has, roles)):
            raise AccessError(f"This needs a token with the role {' or '.join(roles)}.")
        store: Store = request.app.state.store
        return Caller(token, store._scoped(token.tracks))

    return Depends(caller)


Anyone = Annotated[Caller, holding(*Role)]
Ingester = Annotated[Caller, holding(Role.INGEST)]
Reader = Annotated[Caller, holding(Role.READ)]
Explorer = Annotated[Caller, holding(Role.EXPLORE)]
ReaderOrExplorer = Annotated[Caller, holding(Role.READ, Role.EXPLORE)]
Operator = Annotated[Caller, holding(Role.OPERATE)]
