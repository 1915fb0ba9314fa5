"""A store seen through one token. Every access rule is here, so a shell needs none of its own.

A shell asks the session for a role's access, and can then do only what that object offers. Each
refusal depends on the token and the request alone, so none shows what exists.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.api.queries import Queries
from pipeline.api.store import Store
from pipeline.api.wiring import Wiring
from pipeline.events.annotations import Zone
from pipeline.events.drafts import checked_tag
from pipeline.events.errors import AccessError, InputError, NotFoundError
from pipeline.events.names import has_wildcard, matches
from pipeline.events.rules import Rule
from pipeline.events.site import Map, Transform
from pipeline.events.times import Time
from pipeline.ingest.live import write_body
from pipeline.ingest.writer import Written
from pipeline.keys.tokens import Role, Token, Tokens
from pipeline.queries import annotations, lines, positions, verification
from pipeline.queries.alerts import Feed
from pipeline.queries.frames import Frames
from pipeline.queries.ground import Ground, ground_of
from pipeline.queries.lines import Scene
from pipeline.queries.links import Link
from pipeline.queries.maps import FloorPlan, Maps, add_upload, floor_plan
from pipeline.queries.rules import Rules
from pipeline.queries.scope import Scope, Tracks, period_of, period_to_erase
from pipeline.queries.verification import Required
from pipeline.queries.zones import Zones, find_zones, import_zones
from pipeline.review.client import MemoryClient
from pipeline.review.operators import OperatorMemory, RobotSummary, robots
from pipeline.review.planners import CellInbox, MemoryReader
from pipeline.review.reviews import InboxGroup
from pipeline.tracks.answers import Answer
from pipeline.tracks.verify import Report
from pipeline.upkeep.erasure import Erased, forget
from pipeline.upkeep.links import link, unlink
from pipeline.upkeep.packing import Packed, pack
from pipeline.upkeep.repair import Repaired, repair
from pipeline.upkeep.retention import Pruned, prune
from pipeline.upkeep.status import Status, rejects
from pipeline.views.files import blames_views
from pipeline.views.memory.notes import Note
from pipeline.views.rejects import LoggedReject


class Session:
    """Each method gives one kind of access, or raises AccessError. `operate` includes all roles."""

    def __init__(self, store: Store, token: Token) -> None:
        self._wiring, self.token = store._wiring, token

    def store_name(self) -> str:
        """Only an operator learns the server's paths and its broker."""
        return self._wiring.settings.store_name(in_full=Role.OPERATE in self.token.roles)

    def reading(self) -> "ReadAccess":
        return ReadAccess(self._needs(Role.READ), self.token)

    def ingesting(self) -> "IngestAccess":
        return IngestAccess(self._needs(Role.INGEST), self.token)

    def reading_notes(self) -> "NoteAccess":
        return NoteAccess(self._needs(Role.READ, Role.EXPLORE), self.token)

    def exploring(self) -> "ExploreAccess":
        return ExploreAccess(self._needs(Role.EXPLORE), self.token)

    def exploring_own_cell(self) -> "ExploreAccess":
        """As `exploring`, for a shell in which the caller names no cell."""
        if self.token.cell is None:
            raise AccessError("This needs a token for one cell.")
        return self.exploring()

    def operating(self) -> "OperateAccess":
        return OperateAccess(self._needs(Role.OPERATE), self.token)

    def _needs(self, *roles: Role) -> Wiring:
        if not {Role.OPERATE, *roles}.intersection(self.token.roles):
            raise AccessError(f"This needs a token with the role {' or '.join(roles)}.")
        return self._wiring


class _Access:
    def __init__(self, wiring: Wiring, token: Token) -> None:
        self._wiring, self._token = wiring, token
        self._scope = Scope(wiring.tracks, wiring.settings.privacy, token.tracks)
        self._operates = Role.OPERATE in token.roles

    def _require_all_tracks(self) -> None:
        if not self._scope.sees_all:
            raise AccessError("This concerns every track, so it needs a token that covers all.")

    def _robots(self) -> list[RobotSummary]:
        found = robots(self._wiring.part(MemoryClient))
        return [each for each in found if matches(each.robot, self._token.robots)]

    def _memory(self, robot: str) -> OperatorMemory:
        if not matches(robot, self._token.robots):
            raise AccessError("This token doesn't cover that robot.")
        return OperatorMemory(self._wiring.part(MemoryClient), robot, self._scope, self._token.name)


@blames_views
class ReadAccess(_Access, Queries):
    """Every query, export and check on the token's tracks. All tokens share the site and zones."""

    def answers(
        self, track: str, times: Iterable[Time], frame: str | None, exact: bool
    ) -> list[Answer]:
        return positions.where(self._scope, track, times, frame, exact)

    def scene(self, frame: str, start: Time, end: Time, tracks: Tracks, source: bool) -> Scene:
        rules = self._wiring.settings.policy_rules()
        return lines.scene(self._scope, frame, period_of(start, end), tracks, source, rules)

    def zones(self) -> list[Zone]:
        return find_zones(self._scope.view)

    def frames(self) -> list[Transform]:
        return list(Frames(self._scope))

    def maps(self) -> list[Map]:
        return list(Maps(self._scope))

    def floor_plan(self, frame: str) -> tuple[FloorPlan, bytes]:
        if found := floor_plan(self._scope.view, frame):
            return found
        raise NotFoundError(f"No map lies under the frame {frame!r}.")

    def ground(self, frame: str) -> Ground:
        return ground_of(self._scope, frame)

    def rules(self) -> list[Rule]:
        self._require_all_tracks()
        return list(Rules(self._scope))

    def alert_feed(self, rule: str | None, track: Tracks, position: int | None) -> Feed:
        return self._alert_feed(rule, track, position)

    def verify(self, require: Required, expect_heads: Sequence[str], each: bool = True) -> Report:
        trust = self._wiring.keys.trust()
        report = verification.check_log(self._scope, trust, require, expect_heads, each)
        # A head of a partition that holds none of the token's tracks would show that others exist.
        return report if self._scope.sees_all else replace(report, heads=())

    def rejects(self, reason: str | None, track: str | None, limit: int) -> list[LoggedReject]:
        of_memory = self._operates and "*" in self._token.robots
        return rejects(self._scope, reason, track, limit, of_memory=of_memory)

    def whole_status(self) -> Status:
        """For metrics, which describe every track."""
        self._require_all_tracks()
        return self.status()


@blames_views
class IngestAccess(_Access):
    """Writing observations, captions and labels for the token's tracks."""

    def write(self, body: bytes, media_type: str) -> Written:
        allowed = None if self._scope.sees_all else self._scope.covers
        return write_body(self._wiring.part(Wiring.intake), body, media_type, allowed)

    def label(self, track: str, label: str | None) -> None:
        annotations.label(self._scope, track, label)

    def annotate(
        self,
        track: str,
        text: str | None,
        start: Time,
        end: Time,
        embedding: Sequence[float] | None,
        image: bytes | None = None,
    ) -> str | None:
        self._wiring.settings.require_semantic()
        return annotations.annotate(
            self._scope, track, period_of(start, end), text, embedding, image
        )


class NoteAccess(_Access):
    """The published notes of the token's robots. A planner's `task` defaults to its cell's.

    What a cell's token reads is recorded for its run. Other tokens' reads write nothing.
    """

    def robots(self) -> list[RobotSummary]:
        return self._robots()

    def notes(
        self, robot: str, task: str | None, at: int | None, retracted: bool = False, **listing: Any
    ) -> list[Note]:
        return self._reader(robot, task, at, retracted).notes(at=at, **listing)

    def read(self, robot: str, note: str, task: str | None, at: int | None) -> Note:
        return self._reader(robot, task, at).read(note, at=at)

    def search(
        self,
        robot: str,
        text: str,
        layer: str | None,
        task: str | None,
        limit: int,
        retracted: bool = False,
        bodies: bool = True,
    ) -> list[Note]:
        return self._reader(robot, task, None, retracted, bodies).search(text, layer, limit=limit)

    def evaluation(self, robot: str, task: str | None) -> list[Note]:
        return self._memory(robot).evaluation(task or self._token.cell).notes()

    def _reader(
        self,
        robot: str,
        task: str | None,
        at: int | None = None,
        retracted: bool = False,
        bodies: bool = True,
    ) -> MemoryReader:
        client, cell = self._wiring.part(MemoryClient), self._token.cell
        robot = self._memory(robot).robot
        reader = MemoryReader(
            client, robot, task or cell, retracted=retracted, cell=cell, bodies=bodies
        )
        if retracted and not self._operates:
            raise AccessError("Seeing retracted notes needs a token with the role operate.")
        if at is not None and not self._operates:  # the past holds retracted notes
            raise AccessError("Looking back with `at` needs a token with the role operate.")
        return reader


class ExploreAccess(_Access):
    """A cell's inbox, which is open to its own planner and to its robot's operators."""

    def cell(self, robot: str, cell: str) -> CellInbox:
        memory = self._memory(robot)
        if not self._operates and cell != self._token.cell:
            raise AccessError("This token doesn't cover that cell.")
        return CellInbox(self._wiring.part(MemoryClient), memory.robot, cell)


@blames_views
class OperateAccess(_Access):
    """Upkeep, zones, rules and decisions. Decisions are signed in the token's name."""

    def flush(self) -> None:
        self._wiring.flush()

    def pack(self) -> Packed:
        self._require_all_tracks()
        return pack(self._wiring)

    def repair(self, accept_loss: bool) -> Repaired:
        self._require_all_tracks()
        return repair(self._wiring, accept_loss=accept_loss)

    def prune(self, older_than_days: float | None, dry_run: bool) -> Pruned:
        self._require_all_tracks()
        return prune(self._wiring, older_than_days, dry_run=dry_run)

    def forget(
        self, track: str, start: Time | None, end: Time | None, whole_segments: bool
    ) -> Erased:
        if not self._scope.visible(track):
            raise AccessError("This token doesn't cover that track.")
        return forget(self._wiring, self._scope, track, period_to_erase(start, end), whole_segments)

    def link(self, tracks: Sequence[str], name: str, start: Time | None, end: Time | None) -> Link:
        period = period_of(start, end)
        return link(self._wiring, self._scope, tracks, name, period, self._require_whole_link)

    def unlink(self, tracks: Sequence[str]) -> list[Link]:
        return unlink(self._wiring, self._scope, tracks, self._require_whole_link)

    def _require_whole_link(self, names: Iterable[str]) -> None:
        """Whoever covers a link's name sees its members, so seeing them that way is not enough."""
        if not all(map(self._scope.covers, names)):
            raise AccessError("Changing a link needs a token that covers its name and all members.")

    def zones(self) -> Zones:
        self._require_all_tracks()
        return Zones(self._scope)

    def frames(self) -> Frames:
        self._require_all_tracks()
        return Frames(self._scope)

    def maps(self) -> Maps:
        self._require_all_tracks()
        return Maps(self._scope)

    def add_map(self, image: bytes, yaml: str | None, frame: str | None, **placing: Any) -> Map:
        self._require_all_tracks()
        return add_upload(self._scope, image, yaml, frame, **placing)

    def rules(self) -> Rules:
        self._require_all_tracks()
        return Rules(self._scope)

    def import_zones(self, document: object, frame: str | None) -> tuple[list[Zone], list[str]]:
        self._require_all_tracks()
        return import_zones(self._scope, document, Path("body"), frame)

    def memory(self, robot: str) -> OperatorMemory:
        return self._memory(robot)

    def cell_token(
        self,
        tokens: Tokens,
        robot: str,
        cell: str,
        roles: Sequence[Role],
        tracks: Sequence[str] | None,
        lifetime_s: float,
    ) -> tuple[Token, str]:
        """A planner's token and its secret. It is no wider than this one, and ends with it."""
        own, robot, cell = self._token, self._memory(robot).robot, checked_tag(cell, "cell")
        if own.cell not in (None, cell):
            raise AccessError("This token doesn't cover that cell.")
        if not roles or not {*roles} <= {Role.EXPLORE, Role.READ}:
            raise InputError("A cell's token has the role explore, the role read, or both.")
        for track in () if self._scope.sees_all else tracks or ():
            # A pattern may match one of ours as text, and still cover more than that does.
            if track not in own.tracks and (has_wildcard(track) or not matches(track, own.tracks)):
                raise AccessError("Give tracks that this token covers, or its own patterns.")
        return tokens.create(
            f"{own.name[:47]}.{secrets.token_hex(8)}",
            roles,
            lifetime_s,
            tracks=own.tracks if tracks is None else tracks,
            robots=[robot],
            cell=cell if Role.EXPLORE in roles else None,
            parent=own,
        )

    def inbox(self, robot: str | None, cell: str | None, limit: int) -> list[InboxGroup]:
        """The drafts of one robot, or of all that the token covers."""
        names = [r.robot for r in self._robots() if r.pending] if robot is None else [robot]
        return [group for name in names for group in self._memory(name).inbox(cell, limit=limit)]
