"""The site's transforms and maps as they stand: a fold of `site`, small enough for memory."""

import hashlib
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pipeline.events import site
from pipeline.events.errors import FormatError, LaterVersionError, VerificationError
from pipeline.events.site import SiteEdit, StoredMap, Transform, decode_image, decode_site_edit
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log.interface import Log
from pipeline.tracks.transforms import FrameGraph
from pipeline.views.tracks.damage import REMEDY


@dataclass
class Site:
    """The edits below the offset `end`, folded. Transforms are by their two frames."""

    end: int = 0
    transforms: dict[tuple[str, str], Transform] = field(default_factory=dict)
    maps: dict[str, StoredMap] = field(default_factory=dict)

    @cached_property
    def graph(self) -> FrameGraph:
        return FrameGraph(list(self.transforms.values()))

    def apply(self, edit: SiteEdit) -> None:
        if isinstance(edit, Transform):
            if (edit.frame, edit.to) in self.transforms or len(self.transforms) < site.TRANSFORMS:
                self.transforms[edit.frame, edit.to] = edit
        elif isinstance(edit, StoredMap):
            if edit.map.frame in self.maps or len(self.maps) < site.MAPS:
                self.maps[edit.map.frame] = edit
        elif edit.to is None:
            self.maps.pop(edit.frame, None)
        else:
            self.transforms.pop((edit.frame, edit.to), None)


class SiteView:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._site = Site()

    def current(self) -> Site:
        """Raises while a damaged record, which has not been given up, may have changed it."""
        end = self._log.bounds(Topic.SITE)[0].end
        with self._lock:
            if end != self._site.end:
                self._site = self._read(self._site if end > self._site.end else Site(), end)
            return self._site

    def image(self, stored: StoredMap) -> bytes:
        for record in self._log.read(Topic.MAPS, 0, stored.offset, stored.offset + 1):
            with suppress(FormatError):
                data = decode_image(record.value)
                if hashlib.sha256(data).hexdigest() == stored.map.sha256:
                    return data
        raise VerificationError(
            f"The image of the map of {stored.map.frame!r} is damaged or missing. Add it again "
            "with `trackseal maps add`, or remove it."
        )

    def _read(self, since: Site, end: int) -> Site:
        found = Site(end, dict(since.transforms), dict(since.maps))
        for offset, _, value in self._log.scan(Topic.SITE, 0, since.end, end):
            if isinstance(value, Damaged) and value:
                raise VerificationError(
                    f"Any transform or map may be out of date. Offset {offset} of site/0 is "
                    f"damaged. {REMEDY}"
                )
            try:
                found.apply(decode_site_edit(value))
            except LaterVersionError:
                raise
            except FormatError:
                continue
        return found
