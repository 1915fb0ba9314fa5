"""Topics on services that refuse settings, and the count of replicas."""

import asyncio

import pytest
from aiokafka.errors import PolicyViolationError

from pipeline.events.errors import InputError
from pipeline.events.topics import Topic
from pipeline.log.kafka_topics import Replicas, check_settings, create_topics, replica_problems

# All that MSK Serverless lets a topic set, according to its guide.
SERVERLESS = {
    "cleanup.policy",
    "compression.type",
    "max.message.bytes",
    "message.timestamp.difference.max.ms",
    "message.timestamp.type",
    "retention.bytes",
    "retention.ms",
}


def made_under(allowed, reason):
    made = {}

    async def ask(topics):
        results = []
        for name, _, _, _, pairs in topics:
            refused = [key for key, _ in pairs if key not in allowed]
            if refused or int(dict(pairs)["max.message.bytes"]) > 8 * 2**20:
                results.append((name, PolicyViolationError.errno, reason(refused)))
            else:
                made[name] = dict(pairs)
        return results

    asyncio.run(create_topics(ask, {topic.value: topic for topic in Topic}, 2, 3))
    return made


@pytest.mark.parametrize("reason", [lambda keys: f"'{keys[0]}' is not allowed", lambda _: None])
def test_settings_that_a_service_refuses_are_left_out(reason):
    made = made_under(SERVERLESS, reason)
    for topic in Topic:
        check_settings(topic.value, topic, made[topic])


def test_a_refusal_that_names_a_setting_costs_no_other():
    made = made_under(SERVERLESS | {"min.insync.replicas"}, lambda keys: keys[0])
    assert made[Topic.SEGMENTS]["min.insync.replicas"] == "2"


def test_a_required_setting_is_never_left_out():
    with pytest.raises(InputError, match=r"refused to make .*retention\.ms"):
        made_under(SERVERLESS - {"retention.ms"}, lambda keys: keys[0])


def test_the_addresses_show_a_cluster_of_which_one_broker_is_up():
    alone = [Replicas("fleet.segments", [1], [1])]
    assert replica_problems(alone, {1}, 1, None) == []
    assert "1 of 3" in replica_problems(alone, {1}, 3, None)[0]
    assert "1 of 2" in replica_problems(alone, {1}, 1, 2)[0]
