"""The address of a source, and how to prove oneself to it and check it in turn."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pipeline.events.errors import InputError


@dataclass(frozen=True)
class Credentials:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True)
class Endpoint:
    """As text it is only the host and port, which are safe to log."""

    host: str
    port: int
    path: str = field(repr=False)
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def endpoint(url: str, ports: Mapping[str, int], credentials: Credentials) -> Endpoint:
    """`ports` has the default port of the plain scheme, and then that of the scheme with TLS."""
    plain, secure = ports
    certified = credentials.ca_file or credentials.cert_file or credentials.key_file
    try:
        parts = urlsplit(url if "://" in url else f"{secure if certified else plain}://{url}")
        host, port = parts.hostname or "", parts.port or ports[parts.scheme]
        if not host.encode("idna") or parts.scheme not in ports:
            raise ValueError
    except (ValueError, KeyError):
        raise InputError(
            f"The address must be {plain}://HOST:PORT, or {secure}://HOST:PORT for TLS."
        ) from None
    if certified and parts.scheme == plain:
        raise InputError(f"Certificate files need TLS. Start the address with {secure}://.")
    return Endpoint(
        host,
        port,
        parts.path + (f"?{parts.query}" if parts.query else ""),
        credentials.username or unquote(parts.username or "") or None,
        credentials.password or unquote(parts.password or "") or None,
        _tls(credentials) if parts.scheme == secure else None,
    )


def untrusted(peer: Endpoint, error: ssl.SSLCertVerificationError) -> InputError:
    return InputError(
        f"The certificate of {peer} can't be trusted ({error.verify_message}). "
        "Use the host name that it was made for, and give its authority with --ca-file."
    )


def _tls(credentials: Credentials) -> ssl.SSLContext:
    if credentials.key_file and not credentials.cert_file:
        raise InputError("--key-file needs --cert-file.")
    try:
        context = ssl.create_default_context(cafile=credentials.ca_file)
        if credentials.cert_file:
            # With no password at all, OpenSSL would prompt on the terminal and hang a service.
            context.load_cert_chain(credentials.cert_file, credentials.key_file, "")
    except OSError as error:
        raise InputError(
            f"Can't load the certificate files ({error.strerror}). "
            "--ca-file, --cert-file and --key-file take PEM files, the key with no password."
        ) from None
    return context
