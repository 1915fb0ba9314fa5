"""The Faust app with one more agent on `observations`."""

from pipeline.agents.app import app, observations
from tests.support.agents import Counter


@app.agent(observations)
async def counter(stream):
    await app.feed(stream, Counter)
