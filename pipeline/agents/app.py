"""The Faust app. `faust -A pipeline.agents.app agents` lists its agents, and `worker` runs them.

There is no table: an agent's state is a fold of the log, and it resumes from its own output.
On the embedded log, `hosting/runner.py` feeds the same classes with no Faust and no broker.
"""

from faust.types import StreamT

from pipeline.agents.compactor import Compactor
from pipeline.agents.hosting.faust_app import WorkerApp
from pipeline.agents.merger import Merger
from pipeline.agents.router import Router
from pipeline.agents.watcher import Watcher
from pipeline.events.topics import Topic

app = WorkerApp()

observations = app.source(Topic.OBSERVATIONS)
drafts = app.source(Topic.DRAFTS)
decisions = app.source(Topic.DECISIONS)


@app.agent(observations)
async def compactor(stream: StreamT[bytes]) -> None:
    """Simplifies and signs each track's windows. Writes segments and rejects."""
    await app.feed(stream, Compactor)


@app.agent(observations)
async def watcher(stream: StreamT[bytes]) -> None:
    """Applies the rules to live rows. Writes alerts, and its snapshots to watched."""
    await app.feed(stream, Watcher)


@app.agent(drafts)
async def router(stream: StreamT[bytes]) -> None:
    """Checks planners' drafts. Writes the three inbox topics and rejects."""
    await app.feed(stream, Router)


@app.agent(decisions)
async def merger(stream: StreamT[bytes]) -> None:
    """Applies operators' signed decisions. Writes memory and rejects."""
    await app.feed(stream, Merger)
