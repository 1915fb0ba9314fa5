"""Per-track state that stays bounded, however many ids a source invents."""

from collections import OrderedDict
from typing import TypeVar

TRACKS = 65_536

_Value = TypeVar("_Value")


class RecentTracks(OrderedDict[str, _Value]):
    """Keeps the values of the tracks that were set last."""

    def __setitem__(self, track: str, value: _Value) -> None:
        super().__setitem__(track, value)
        self.move_to_end(track)
        if len(self) > TRACKS:
            self.popitem(last=False)
