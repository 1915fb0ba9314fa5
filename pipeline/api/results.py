"""The types that a session takes and returns, for shells that may import only `api`."""

from pipeline.export.files import FORMATS
from pipeline.export.incident import AROUND_S
from pipeline.export.report import REPORT_TYPES
from pipeline.ingest.live import BODY_BYTES, MEDIA_TYPES, REQUEST_REJECTS
from pipeline.ingest.writer import Written
from pipeline.keys.tokens import Role, Token, Tokens
from pipeline.queries.alerts import Alert, Feed
from pipeline.queries.gaps import Gap
from pipeline.queries.ground import Ground
from pipeline.queries.lines import Stretch
from pipeline.queries.links import GAP_S, WITHIN_M, Link, Suggestion
from pipeline.queries.questions.question import MOST_STEPS, Pick
from pipeline.queries.report import TrackReport
from pipeline.queries.search import Hit
from pipeline.queries.verification import Digest, ReceiptVerdict, Required
from pipeline.review.forecasts import Forecast
from pipeline.review.operators import Choice, RobotSummary, VerdictChoice
from pipeline.review.planners import SEARCH_CHARS, CellInbox, Preview, Submission
from pipeline.review.reviews import InboxGroup, Review, Revision
from pipeline.review.runs import NoteStats
from pipeline.tracks.answers import Answer
from pipeline.tracks.encounters import Encounter
from pipeline.tracks.phases import Kind as PhaseKind
from pipeline.tracks.phases import Phase
from pipeline.tracks.verify import Report
from pipeline.tracks.visits import Visit
from pipeline.upkeep.erasure import Erased
from pipeline.upkeep.packing import Packed
from pipeline.upkeep.repair import Repaired
from pipeline.upkeep.retention import Pruned
from pipeline.upkeep.status import Status
from pipeline.views.memory.notes import Decided, Note
from pipeline.views.rejects import LoggedReject
from pipeline.views.tracks.summaries import TrackSummary

__all__ = [
    "AROUND_S",
    "BODY_BYTES",
    "FORMATS",
    "GAP_S",
    "MEDIA_TYPES",
    "MOST_STEPS",
    "REPORT_TYPES",
    "REQUEST_REJECTS",
    "SEARCH_CHARS",
    "WITHIN_M",
    "Alert",
    "Answer",
    "CellInbox",
    "Choice",
    "Decided",
    "Digest",
    "Encounter",
    "Erased",
    "Feed",
    "Forecast",
    "Gap",
    "Ground",
    "Hit",
    "InboxGroup",
    "Link",
    "LoggedReject",
    "Note",
    "NoteStats",
    "Packed",
    "Phase",
    "PhaseKind",
    "Pick",
    "Preview",
    "Pruned",
    "ReceiptVerdict",
    "Repaired",
    "Report",
    "Required",
    "Review",
    "Revision",
    "RobotSummary",
    "Role",
    "Status",
    "Stretch",
    "Submission",
    "Suggestion",
    "Token",
    "Tokens",
    "TrackReport",
    "TrackSummary",
    "VerdictChoice",
    "Visit",
    "Written",
]  # fmt: skip
