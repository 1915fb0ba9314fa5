"""Reading the inbox topics, where only the router's signed records count."""

from pipeline.events.drafts import Routed
from pipeline.events.envelope import Domain, Envelope, Place, Trust
from pipeline.events.errors import FormatError


def open_routed(value: bytes, place: Place, namespace: str, trust: Trust) -> Routed | None:
    """The record, if it is this namespace's router's. Raises if no trusted key signed it."""
    try:
        envelope = Envelope.decode(value)
    except FormatError:
        return None
    trust.check(envelope, place)
    if not envelope.is_in(Domain.INBOX):
        return None
    routed = Routed.decode(envelope.payload(Domain.INBOX))
    return routed if routed.namespace == namespace else None
