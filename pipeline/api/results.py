"""The types that queries return, for the shells."""

from pipeline.api.erasure import Erased
from pipeline.api.paths import Stretch
from pipeline.api.retention import Pruned
from pipeline.ingest.writer import Written
from pipeline.tracks.answers import Answer
from pipeline.tracks.phases import Phase
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.verify import Report
from pipeline.tracks.visits import Visit
from pipeline.views.gaps import Gap
from pipeline.views.search import Hit
from pipeline.views.summaries import TrackSummary

__all__ = [
    "Answer",
    "Erased",
    "Gap",
    "Hit",
    "Phase",
    "Pruned",
    "Receipt",
    "Report",
    "Stretch",
    "TrackSummary",
    "Visit",
    "Written",
]
