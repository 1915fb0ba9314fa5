"""Logging a server's own faults."""

import logging
import traceback

from pipeline.events.errors import TracksealError

_log = logging.getLogger("trackseal.server")


def log_fault(what: str, error: BaseException) -> None:
    """The error's type and place, without its message, which may quote a track or a position."""
    if isinstance(error, TracksealError):
        _log.error("%s failed (%s). `trackseal status` tells more.", what, error.code)
        return
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-8))
    _log.error("%s failed with %s:\n%s", what, type(error).__name__, frames)
