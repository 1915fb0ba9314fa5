"""A small live fleet in a store, and ways to damage and to age it."""

import pandas as pd

from pipeline.events.topics import Topic
from tests.support.tracks import T0, S, flip_bit, walk

EPOCH_NS = 100 * S
ROWS = 200


def fill(store, epochs=range(3), tracks="ab"):
    """In epoch n, each track has 20 s of rows from T0 + 100n s, in records that they share."""
    for epoch in epochs:
        start_ns = T0 + epoch * EPOCH_NS
        parts = [walk(ROWS, start_ns, epoch + ord(name[0])).assign(track=name) for name in tracks]
        rows = pd.concat(parts).sort_values("t_ns", kind="stable").assign(confidence=0.5)
        for start in range(0, len(rows), len(rows) // 2):
            store.write(rows[start : start + len(rows) // 2])
        store.flush()
    return store


def at(epoch, second=5):
    return T0 + epoch * EPOCH_NS + second * S


def verdicts(store):
    return "".join(verdict.verdict[0] for verdict in store.verify().verdicts)


def held(store, topic):
    return [record.offset for record in store._wiring.log.scan(topic, 0)]


def damage(store, topic, offset, bit=None):
    """Flip a bit on the embedded log. On Kafka, hide the record as its checksum would."""
    log = store._wiring.log
    if not store._wiring.broker:
        return flip_bit(store._wiring.folder, topic, offset, bit=bit)
    from pipeline.events.wire import Damaged
    from pipeline.log.kafka import KafkaLog

    place = log._name(topic), offset
    if not hasattr(KafkaLog, "_damaged"):
        KafkaLog._damaged, fetch = set(), KafkaLog._fetch

        def failing(self, topic, *arguments):
            return [
                m._replace(value=Damaged(m.value or b""))
                if (self._name(topic), m.offset) in self._damaged
                else m
                for m in fetch(self, topic, *arguments)
            ]

        KafkaLog._fetch = failing
    return KafkaLog._damaged.add(place)


# Where `fill` leaves things: two segments and a checkpoint, or three raw records, for each epoch.
def segment(epoch, track):
    return Topic.SEGMENTS, 3 * epoch + "ab".index(track)


def checkpoint(epoch):
    return Topic.SEGMENTS, 3 * epoch + 2


def packed(epoch, track):
    return Topic.PACKED, 3 * epoch + "ab".index(track)


def raw(epoch, half=0):
    return Topic.OBSERVATIONS, 3 * epoch + half
