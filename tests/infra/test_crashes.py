"""Workers and the broker fail under load. `python -m infra.crashes --runs N` runs more seeds."""

import pytest

from infra.crashes.trial import Fault, Plan, Trial

PLANS = [
    Plan(1, [Fault.KILL, Fault.JOIN, Fault.PAUSE], early=True),
    Plan(2, [Fault.BROKER_RESTART, Fault.LEAVE], early=False),
]


@pytest.mark.kafka
@pytest.mark.parametrize("plan", PLANS, ids=lambda plan: "+".join(plan.faults))
def test_every_acknowledged_observation_is_sealed_once_in_the_offline_folds_bytes(
    private_broker, tmp_path, plan
):
    private_broker.start()
    outcome = Trial(private_broker, tmp_path, plan).run()
    assert outcome.breaches == []
    assert outcome.observations > 50_000
