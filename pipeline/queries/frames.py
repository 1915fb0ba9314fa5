"""The transforms that join a store's frames."""

from pipeline.tracks.transforms import FrameGraph
from pipeline.views.tracks.view import TrackView


def frame_graph(view: TrackView) -> FrameGraph:
    """As the log has it now. Take it once for a question, so that no edit splits an answer."""
    return view.site.current().graph
