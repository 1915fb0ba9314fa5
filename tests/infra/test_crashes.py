"""Workers and brokers fail under load. `python -m infra.crashes --runs N` runs more seeds."""

import pytest

from infra.crashes.trial import Fault, Plan, Trial
from infra.crashes.upkeep import Command

PLANS = [
    Plan(1, [Fault.KILL, Fault.JOIN, Fault.PAUSE], early=True),
    Plan(2, [Fault.BROKER_RESTART, Fault.LEAVE], early=False, upkeep=Command.PACK),
]


@pytest.mark.kafka
@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: "+".join(plan.faults))
def test_every_acknowledged_observation_is_sealed_once_in_the_offline_folds_bytes(
    private_broker, tmp_path, plan
):
    private_broker.start()
    outcome = Trial(private_broker, tmp_path, plan).run()
    assert outcome.breaches == []
    assert outcome.observations > 50_000 and outcome.alerts


@pytest.mark.kafka
def test_on_three_brokers_nothing_acknowledged_is_lost_or_doubled_and_views_agree(
    cluster, tmp_path
):
    faults = [Fault.LEADER_KILL, Fault.CUT]
    outcome = Trial(cluster, tmp_path, Plan(3, faults, early=False, upkeep=Command.FORGET)).run()
    assert outcome.breaches == []
    assert outcome.decisions and outcome.erasures > 1 and outcome.folded and outcome.upkeep_killed
