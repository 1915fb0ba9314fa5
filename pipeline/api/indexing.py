"""Building the indexes ahead of the first question, in steps that a server can space out."""

from collections.abc import Iterator

from pipeline.api.context import Context
from pipeline.views.phases import refresh_phases
from pipeline.views.places import refresh_places


def index_steps(context: Context) -> Iterator[None]:
    """Yields before each piece of work: one index of one track."""
    context.tracks.sync()
    context.tracks.sync_annotations()
    stages = {"places": refresh_places}
    if context.settings.semantic:
        stages["phases"] = refresh_phases
    for stage, refresh in stages.items():
        behind = "SELECT DISTINCT track FROM dirty WHERE stage = ?"
        for (track,) in context.tracks.database.query(behind, (stage,)):
            yield
            refresh(context.tracks.reading([track], strict=False), [track])
