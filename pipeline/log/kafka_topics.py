"""Making the topics, and checking that Kafka won't drop from them what we must keep."""

from collections.abc import Mapping
from typing import Any

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.metadata import MetadataRequest

from pipeline.events import limits
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.topics import Topic
from pipeline.log.interface import DEFAULT_PARTITIONS
from pipeline.log.kafka_cluster import REQUEST_S, Cluster, check

MESSAGE_BYTES = limits.RECORD_BYTES + 1024
_HOUR_MS = 3_600_000
COMPACTION_MS = 24 * _HOUR_MS


def topic_name(namespace: str, topic: Topic) -> str:
    return f"{namespace}.{topic}"


def required_settings(topic: Topic) -> dict[str, str]:
    """Only `expire` and `remove` may take records away, since only we know what is processed."""
    return {
        "cleanup.policy": "delete" if topic.expires else "compact",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "message.timestamp.type": "LogAppendTime",
    }


def initial_settings(topic: Topic, replicas: int) -> dict[str, str]:
    settings = required_settings(topic) | {
        "max.message.bytes": str(MESSAGE_BYTES),
        "min.insync.replicas": str(max(1, replicas - 1)),
        "unclean.leader.election.enable": "false",
        # Whatever codec another producer picks, our readers can decode what is stored.
        "compression.type": "uncompressed",
        # Kafka frees the disk only in whole files, and never the one being written.
        "segment.bytes": str(256 * 2**20),
    }
    if topic.expires:
        return settings | {"segment.ms": str(6 * _HOUR_MS)}
    return settings | dict.fromkeys(["segment.ms", "max.compaction.lag.ms"], str(COMPACTION_MS))


async def prepare(cluster: Cluster, namespace: str, wanted: int | None, create: bool) -> int:
    """The number of partitions of tracks, once every topic exists and has been checked."""
    names = {topic_name(namespace, topic): topic for topic in Topic}
    observations = topic_name(namespace, Topic.OBSERVATIONS)

    async def attempt() -> dict[str, int]:
        reply = await cluster.ask(MetadataRequest(list(names), allow_auto_topic_creation=False))
        counts = {}
        for code, name, _, parts in reply.topics:
            if code != errors.UnknownTopicOrPartitionError.errno:
                check(code, name)
                counts[name] = len(parts)
        if not counts and not create:
            raise NotFoundError(
                f"Kafka holds no namespace '{namespace}'. Check --namespace, or start "
                "`trackseal worker`, which makes its topics."
            )
        if missing := {name: topic for name, topic in names.items() if name not in counts}:
            partitions = counts.get(observations) or wanted or DEFAULT_PARTITIONS
            await _create(cluster, reply.controller_id, missing, partitions, len(reply.brokers))
            raise errors.LeaderNotAvailableError(namespace)  # ask again, as for any new topic
        await _check_settings(cluster, names)
        return counts

    counts = await cluster.patiently(attempt)
    for name, topic in names.items():
        if counts[name] != (expected := topic.partitions(wanted or counts[observations])):
            raise InputError(
                f"The topic {name} has {counts[name]} partitions, and should have {expected}. "
                "The count is fixed: remove the `partitions` setting, or use a new namespace."
            )
    await cluster.follow(list(names))
    return counts[observations]


async def _create(
    cluster: Cluster, controller: int, topics: Mapping[str, Topic], partitions: int, brokers: int
) -> None:
    replicas = min(3, brokers)
    plans: list[Any] = [
        (
            name,
            topic.partitions(partitions),
            replicas,
            [],
            [*initial_settings(topic, replicas).items()],
        )
        for name, topic in topics.items()
    ]
    reply = await cluster.ask(CreateTopicsRequest(plans, REQUEST_S * 1000, False), controller)
    for name, code, reason in reply.topic_errors:
        if code != errors.TopicAlreadyExistsError.errno:
            check(code, f"creating {name}: {reason}")


async def _check_settings(cluster: Cluster, topics: Mapping[str, Topic]) -> None:
    keys = [*required_settings(Topic.OBSERVATIONS), "max.message.bytes"]
    resources = [(ConfigResourceType.TOPIC, name, keys) for name in topics]
    for code, _, _, name, entries in (
        await cluster.ask(DescribeConfigsRequest(resources))
    ).resources:
        check(code, name)
        found = {key: value for key, value, *_ in entries}
        wrong = {k: v for k, v in required_settings(topics[name]).items() if found.get(k) != v}
        if int(found.get("max.message.bytes") or 0) < MESSAGE_BYTES:
            wrong["max.message.bytes"] = str(MESSAGE_BYTES)
        if wrong:
            has = ", ".join(f"{key}={found.get(key)}" for key in wrong)
            needs = ",".join(f"{key}={value}" for key, value in wrong.items())
            raise InputError(
                f"The topic {name} has {has}, so Kafka could drop or refuse records that Trackseal "
                f"needs. Run: kafka-configs.sh --bootstrap-server BROKER --alter --topic {name} "
                f"--add-config {needs}"
            )
