"""Every agent that a host runs."""

from pipeline.agents.agent import AgentSpec
from pipeline.agents.compactor import compactor_spec
from pipeline.agents.merger import MERGER
from pipeline.agents.router import ROUTER
from pipeline.events import limits


def all_specs(epoch_s: float = limits.EPOCH_AGE_S) -> tuple[AgentSpec, ...]:
    return compactor_spec(epoch_s), ROUTER, MERGER
