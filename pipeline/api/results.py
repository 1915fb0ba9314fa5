"""The types that queries return, for the shells and the package's public names."""

from pipeline.ingest.writer import Written
from pipeline.tracks.answers import Answer
from pipeline.tracks.evidence import Receipt
from pipeline.tracks.verify import Report
from pipeline.views.summaries import TrackSummary

__all__ = ["Answer", "Receipt", "Report", "TrackSummary", "Written"]
