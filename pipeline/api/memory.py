"""Exploration memory as the store's owner sees it: every robot, and local folders."""

from typing import Any

from pipeline.api.store import Store
from pipeline.review.client import MemoryClient, Rebuild
from pipeline.review.operators import RobotSummary, robot_of, robots
from pipeline.rpent.folder import Folder
from pipeline.rpent.hub import Fetched
from pipeline.rpent.memory import Memory, RobotFolder, sync_from_hub
from pipeline.rpent.mirror import Exchanged


class MemoryAdmin:
    def __init__(self, store: Store) -> None:
        self._client, self._scope = store._wiring.part(MemoryClient), store._scope

    def memory(self, robot: str) -> Memory:
        return Memory(self._client, robot, self._scope)

    def memory_with(self, draft: str) -> Memory:
        """The memory of the robot that has this draft."""
        return self.memory(robot_of(self._client, draft))

    def robots(self) -> list[RobotSummary]:
        return robots(self._client)

    def folder(self, folder: Folder, robot: str | None) -> RobotFolder:
        return RobotFolder(self._client, folder, robot)

    def sync(self, robot: str, actor: str | None, **wanted: Any) -> tuple[Fetched, Exchanged]:
        return sync_from_hub(self._client, robot, actor, **wanted)

    def rebuild(self) -> Rebuild:
        return self._client.rebuild()
