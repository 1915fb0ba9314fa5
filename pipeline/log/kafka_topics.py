"""What Trackseal's topics must be like on Kafka: their settings and their replicas."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import errors

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.topics import Topic

DEFAULT_REPLICAS = 3
# The most that MSK Serverless allows. A record and Kafka's framing fit in it.
MESSAGE_BYTES = limits.RECORD_BYTES
_HOUR_MS = 3_600_000
COMPACTION_MS = 24 * _HOUR_MS
_REFUSALS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


class Replicas(NamedTuple):
    """The brokers that hold one partition of `topic`, and those that have all its records."""

    topic: str
    assigned: Sequence[int]
    in_sync: Sequence[int]


def required_settings(topic: Topic) -> dict[str, str]:
    """Only `expire` and `remove` may take records away, since only we know what is processed."""
    return {
        "cleanup.policy": ",".join(["compact"] * topic.compacted + ["delete"] * topic.expires),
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
    if not topic.compacted:
        return settings | {"segment.ms": str(6 * _HOUR_MS)}
    return settings | dict.fromkeys(["segment.ms", "max.compaction.lag.ms"], str(COMPACTION_MS))


CHECKED_SETTINGS = [*required_settings(Topic.OBSERVATIONS), "max.message.bytes"]


async def create_topics(
    ask: Callable[[list[Any]], Awaitable[Any]],
    topics: Mapping[str, Topic],
    partitions: int,
    replicas: int,
) -> None:
    """`ask` sends CreateTopics. Managed services refuse some settings, so those are left out."""
    left = {name: initial_settings(topic, replicas) for name, topic in topics.items()}
    while left:
        new: list[Any] = [
            (name, topics[name].partitions(partitions), replicas, [], list(settings.items()))
            for name, settings in left.items()
        ]
        asked, left = left, {}
        for name, code, reason in await ask(new):
            error, settings = errors.for_code(code), asked[name]
            optional = [key for key in settings if key not in CHECKED_SETTINGS]
            if error in _REFUSALS and optional:
                refused = [key for key in optional if key in (reason or "")] or optional
                left[name] = {key: value for key, value in settings.items() if key not in refused}
            elif error in (*_REFUSALS, errors.InvalidReplicationFactorError):
                raise InputError(
                    f"Kafka refused to make {name} with {replicas} replicas ({reason}). Start "
                    "every broker, set `replicas`, or make the topics as docs/kafka.md describes."
                )
            elif error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(f"creating {name}: {reason}")


def check_settings(name: str, topic: Topic, found: Mapping[str, str]) -> None:
    wrong = {
        key: value
        for key, value in required_settings(topic).items()
        if set((found.get(key) or "").replace(" ", "").split(",")) != set(value.split(","))
    }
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


def replica_problems(
    partitions: Sequence[Replicas], live: Collection[int], addresses: int, wanted: int | None
) -> list[str]:
    """Kafka lists only live brokers, so replicas and `addresses` also count towards its size."""
    known = {*live, *(node for partition in partitions for node in partition.assigned)}
    wanted = wanted or min(DEFAULT_REPLICAS, max(len(known), addresses))
    problems = []
    if few := [each for each in partitions if len(each.assigned) < wanted]:
        fewest, count = min(len(each.assigned) for each in few), len({each.topic for each in few})
        problems.append(
            f"{count} topics, such as {min(few).topic}, have too few replicas: {fewest} of "
            f"{wanted}. Add replicas with kafka-reassign-partitions.sh and raise "
            f"min.insync.replicas, or set `replicas = {fewest}` to accept the risk."
        )
    if behind := [each for each in partitions if len(each.in_sync) < len(each.assigned)]:
        nodes = sorted({node for each in behind for node in {*each.assigned} - {*each.in_sync}})
        problems.append(
            f"{len(behind)} partitions have replicas that are out of sync. "
            f"Check broker {' and '.join(map(str, nodes))}."
        )
    return problems
