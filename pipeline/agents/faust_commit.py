"""The one private call that we make into Faust.

Its public commit covers acknowledged events, and passes those that aren't. Ours must name the
offset. It is only a hint for where Faust starts reading: agents resume from their own output.
"""

from collections.abc import Mapping

import faust
from faust.types import TP


async def commit(app: faust.App, offsets: Mapping[TP, int]) -> bool:
    """Commit the offsets of those partitions that are still ours. False if Kafka declined."""
    assigned = app.consumer.assignment()
    ours = {place: offset for place, offset in offsets.items() if place in assigned}
    if not ours or app.rebalancing:
        return False
    return bool(await app.consumer._commit(ours))  # type: ignore[attr-defined]
