"""The embedded host: runs the agents in this process, on any log."""

from collections.abc import Sequence

from pipeline.agents.agent import Agent, AgentSpec
from pipeline.events.envelope import Signer, Trust
from pipeline.events.errors import StoreError
from pipeline.log.interface import Log


class Runner:
    """After an error, drop the runner: its agents may be ahead of what the log holds."""

    def __init__(self, log: Log, signer: Signer, trust: Trust, specs: Sequence[AgentSpec]) -> None:
        self._log = log
        self._signer = signer
        self._trust = trust
        self._specs = specs
        self._agents: dict[tuple[str, int], Agent] = {}

    def step(self) -> bool:
        """Feed each partition some of what waits there. Return whether anything did."""
        moved = False
        for spec in self._specs:
            for partition, bounds in enumerate(self._log.bounds(spec.topic)):
                if bounds.end:
                    moved |= self._feed(spec, partition, bounds.end)
        return moved

    def tick(self, now_ns: int) -> None:
        """Append what the clock calls for."""
        self._log.append([entry for agent in self._agents.values() for entry in agent.due(now_ns)])

    def _feed(self, spec: AgentSpec, partition: int, end: int) -> bool:
        if (agent := self._agents.get((spec.name, partition))) is None:
            agent = spec.resume(self._log, partition, self._signer, self._trust)
            self._agents[spec.name, partition] = agent
        if agent.next_offset >= end:
            return False
        if not (records := self._log.read(spec.topic, partition, agent.next_offset, end)):
            raise StoreError(
                f"Offsets {agent.next_offset} to {end - 1} of {spec.topic} partition {partition} "
                "are gone, but were never processed. Restore the log from a backup."
            )
        self._log.append(agent.feed(records))
        return True
