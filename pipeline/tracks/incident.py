"""The seal of an incident file, which is a web page that holds a bundle.

The page checks its bundle, but can't vouch for its own code or for its unsigned details. So the
store's key signs the whole file. The seal hashes the bundle, the details and the page apart, so
that a failure can say which was changed. docs/formats.md specifies the bytes.
"""

import base64
import codecs
import hashlib
import io
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.notices import warn_caller
from pipeline.events.wire import Decoders
from pipeline.tracks.binary import read_fields
from pipeline.tracks.bundle import check_bundle
from pipeline.tracks.verify import Findings

FILE_BYTES = 128 * 2**20
_ASK_AGAIN = "Rely on nothing that the page shows, and ask for the file again."


class Seal(NamedTuple):
    """SHA-256 digests. `page` is that of the whole file, less the seal's own text."""

    bundle: bytes
    details: bytes
    page: bytes


def _seal_v1(payload: bytes) -> Seal:
    with read_fields(payload, "seal") as fields:
        return Seal(*(fields.raw(32) for _ in Seal._fields))


SEAL_DECODERS: Decoders[Seal] = {1: _seal_v1}


def sealed(page: bytes, signer: Signer) -> bytes:
    """`page` with its seal filled in."""
    envelope = signer.sign(Domain.INCIDENT, b"".join(_seal_of(page, _bundle_in(page))))
    place = _element(page, "seal")
    return page[: place.start] + base64.b64encode(envelope.encode()) + page[place.stop :]


def resembles_incident(data: bytes) -> bool:
    # A file that was cut short has no end to its bundle's element.
    has_bundle = re.search(rb'<script id="bundle"[^<>]{0,200}>[^<]', data)
    return bool(has_bundle or data[_element(data, "seal")])


def check_incident(
    data: bytes, trust_for: Callable[[str], Trust], heads: Iterable[str] = ()
) -> Findings:
    # A browser reads the page the same with these, which mail and editors add.
    page = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    bundle = _bundle_in(page)
    findings = check_bundle(io.BytesIO(bundle).read, trust_for, heads)
    intact = "Only the page was changed, and the signed evidence in it is intact"
    try:
        stated = _read_seal(page, findings.trust)
    except (FormatError, VerificationError) as error:
        lead = "The signed evidence is intact, but the" if findings.is_sound else "The"
        findings.problems.append(f"{lead} page's seal fails. {error}")
        return findings
    found = _seal_of(page, bundle)
    if stated.bundle != found.bundle:
        problem = "The evidence was changed: it is not the bundle that the file was written with."
    elif stated.details != found.details:
        problem = (
            f"{intact}: its floor plan, zones, transforms, labels, alerts or captions were edited."
        )
    elif stated.page != found.page:
        problem = f"{intact}: its code or wording was edited, or a browser saved it anew."
    else:
        return findings
    findings.problems.append(f"{problem} {_ASK_AGAIN}")
    return findings


def _read_seal(page: bytes, trust: Trust) -> Seal:
    text = page[_element(page, "seal")]
    data = _decoded(text)
    # The seal doesn't cover its own text, so that may have only one spelling.
    if not data or base64.b64encode(data) != text:
        raise FormatError(f"It is missing or damaged. {_ASK_AGAIN}")
    trust.check(envelope := Envelope.decode(data))
    if envelope.key_id in trust.retired:
        warn_caller(
            f"Key {envelope.key_id.hex()}, which sealed the page, is retired. If it leaked, the "
            "page's code and unsigned parts could be forged: write the file again."
        )
    return envelope.read(Domain.INCIDENT, SEAL_DECODERS)


def _seal_of(page: bytes, bundle: bytes) -> Seal:
    place = _element(page, "seal")
    parts = bundle, page[_element(page, "details")], page[: place.start] + page[place.stop :]
    return Seal(*(hashlib.sha256(part).digest() for part in parts))


def _bundle_in(page: bytes) -> bytes:
    return _decoded(page[_element(page, "bundle")])


def _decoded(text: bytes) -> bytes:
    """Empty if it is not base64."""
    try:
        return base64.b64decode(text.translate(None, b" \t\n\f\r"), validate=True)
    except ValueError:
        return b""


def _element(page: bytes, name: str) -> slice:
    """The text of the first script element with that id. It is empty if there is none."""
    try:
        start = page.index(b">", page.index(f'<script id="{name}"'.encode())) + 1
        return slice(start, page.index(b"<", start))
    except ValueError:
        return slice(0, 0)
