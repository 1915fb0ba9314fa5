"""A second agent on `observations`."""

from pipeline.agents.hosting.agent import Agent
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry


class Counter(Agent):
    """Writes each offset of a one-partition log to `annotations`, where views pass it over."""

    name = "counter"
    reads = Topic.OBSERVATIONS
    next_offset = 0

    @classmethod
    def resume(cls, environment, partition):
        agent = cls()
        agent.next_offset = len(counted(environment.log))
        return agent

    def feed(self, records):
        self.next_offset = records[-1].offset + 1
        return [Entry(Topic.ANNOTATIONS, 0, b"%d" % record.offset) for record in records]


def counted(log):
    return [int(record.value) for record in log.scan(Topic.ANNOTATIONS, 0)]
