"""Named access tokens for the HTTP API. The store keeps only a hash of each secret."""

import hashlib
import re
import secrets
import sqlite3
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.events import limits
from pipeline.events.errors import AccessError, InputError, LimitError, NotFoundError, explain
from pipeline.events.names import Name
from pipeline.events.times import SECOND_NS
from pipeline.log.sqlite import Database, insert

EVERYTHING = ("*",)
CHILDREN = 1000
_PATTERNS = 64
_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_SCHEMA = (
    """CREATE TABLE tokens (
        digest BLOB PRIMARY KEY, namespace TEXT NOT NULL, token TEXT NOT NULL)""",
)


class Role(StrEnum):
    """`operate` includes the other three."""

    INGEST = "ingest"
    READ = "read"
    EXPLORE = "explore"
    OPERATE = "operate"


class Token(BaseModel):
    """What a token allows. `tracks` and `robots` are names or glob patterns.

    `parent` names the token that asked for this one, and whose revocation ends it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    roles: tuple[Role, ...] = Field(min_length=1)
    tracks: tuple[Name, ...] = Field(min_length=1, max_length=_PATTERNS)
    robots: tuple[Name, ...] = Field(min_length=1, max_length=_PATTERNS)
    cell: Name | None
    created_ns: int
    expires_ns: int
    revoked_ns: int | None = None
    parent: str | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not _NAME.fullmatch(self.name):
            raise ValueError("the name must be 1 to 64 letters, digits or any of _ . @ + -")
        if Role.EXPLORE in self.roles and (self.cell is None or self.robots == EVERYTHING):
            raise ValueError("a planner explores one cell of its robot, so give --robot and --cell")
        if self.cell is not None and Role.EXPLORE not in self.roles:
            raise ValueError("--cell goes with the role explore")
        return self

    def state(self, now_ns: int) -> Literal["active", "expired", "revoked"]:
        if self.revoked_ns is not None:
            return "revoked"
        return "active" if now_ns < self.expires_ns else "expired"


def owner_token(robot: str | None, cell: str | None, tracks: Sequence[str]) -> Token:
    """How whoever can open the store narrows it for a planner. It has no secret, and isn't kept."""
    return _token(
        name="planner",
        roles=(Role.READ,) if cell is None else (Role.READ, Role.EXPLORE),
        tracks=tracks or EVERYTHING,
        robots=EVERYTHING if robot is None else (robot,),
        cell=cell,
        created_ns=0,
        expires_ns=limits.TIME_NS,
    )


class Tokens:
    """One namespace's tokens. Every check reads the file, so a revocation holds at once."""

    def __init__(
        self, folder: Path, namespace: str, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self._database = Database(folder / "tokens.db", _SCHEMA, 1, durable=True)
        self._namespace = namespace
        self._clock = clock

    def create(
        self,
        name: str,
        roles: Sequence[Role],
        lifetime_s: float,
        *,
        tracks: Sequence[str] = EVERYTHING,
        robots: Sequence[str] = EVERYTHING,
        cell: str | None = None,
        parent: Token | None = None,
    ) -> tuple[Token, str]:
        """The token and its secret, which can't be had again. It ends no later than `parent`."""
        now_ns = self._clock()
        last_ns = parent.expires_ns if parent else limits.TIME_NS
        if not 0 < lifetime_s * SECOND_NS < limits.TIME_NS - now_ns:
            raise InputError("A token must expire after now and before the year 2115.")
        token = _token(
            name=name,
            roles=tuple(dict.fromkeys(roles)),
            tracks=tuple(tracks),
            robots=tuple(robots),
            cell=cell,
            created_ns=now_ns,
            expires_ns=min(now_ns + round(lifetime_s * SECOND_NS), last_ns),
            parent=parent and parent.name,
        )
        secret = f"tsk_{secrets.token_hex(24)}"
        with self._database.transaction() as connection:
            if parent:
                self._make_room(connection, parent)
            if self._active(name):
                raise InputError(
                    f"A token named {name} is active. Choose another name, or first run: "
                    f"trackseal token revoke {name}"
                )
            digest, stored = _digest(secret), _stored_form(token)
            insert(connection, "tokens", digest=digest, namespace=self._namespace, token=stored)
        return token, secret

    def revoke(self, name: str) -> Token:
        """End the token, and those that it asked for."""
        with self._database.transaction() as connection:
            if not (found := self._active(name)):
                raise NotFoundError(
                    f"No active token is named {name[:64]!r}. See: trackseal token list"
                )
            now_ns = self._clock()
            children = [
                (digest, token)
                for digest, token in self._stored()
                if token.parent == name and token.state(now_ns) == "active"
            ]
            for digest, token in [*children, found]:
                revoked = token.model_copy(update={"revoked_ns": now_ns})
                row = _stored_form(revoked), digest
                connection.execute("UPDATE tokens SET token = ? WHERE digest = ?", row)
        return revoked

    def check(self, secret: str) -> Token | None:
        """The active token that has this secret."""
        rows = self._database.query(
            "SELECT token FROM tokens WHERE digest = ? AND namespace = ?",
            (_digest(secret), self._namespace),
        )
        token = Token.model_validate_json(rows[0][0]) if rows else None
        return token if token and token.state(self._clock()) == "active" else None

    def all(self) -> list[Token]:
        return [token for _, token in self._stored()]

    def close(self) -> None:
        self._database.close()

    def _make_room(self, connection: sqlite3.Connection, parent: Token) -> None:
        """Check that `parent` may have one more token, and drop those made so that have ended."""
        now_ns, stored = self._clock(), self._stored()
        active = [token for _, token in stored if token.state(now_ns) == "active"]
        if parent not in active:  # since its request was let in
            raise AccessError("This token has expired or was revoked.")
        if sum(token.parent == parent.name for token in active) >= CHILDREN:
            raise LimitError(
                f"This token has {CHILDREN:,} active tokens for cells, which is the limit. "
                "Ask for a shorter `expires`, so that they end sooner."
            )
        ended = [(key,) for key, each in stored if each.parent and each.state(now_ns) != "active"]
        connection.executemany("DELETE FROM tokens WHERE digest = ?", ended)

    def _stored(self) -> list[tuple[bytes, Token]]:
        rows = self._database.query(
            "SELECT digest, token FROM tokens WHERE namespace = ? ORDER BY rowid",
            (self._namespace,),
        )
        return [(digest, Token.model_validate_json(text)) for digest, text in rows]

    def _active(self, name: str) -> tuple[bytes, Token] | None:
        for digest, token in self._stored():
            if token.name == name and token.state(self._clock()) == "active":
                return digest, token
        return None


def _token(**fields: object) -> Token:
    try:
        return Token.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"The token can't be made: {explain(error)}.") from None


def _stored_form(token: Token) -> str:
    # An earlier release, which may share the file, refuses a field that it doesn't know.
    return token.model_dump_json(exclude=None if token.parent else {"parent"})


def _digest(secret: str) -> bytes:
    # A secret is 192 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).digest()
