"""How a server is run. Light to import, since `trackseal --help` shows the defaults."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_PORT = 8420
RATE_PER_S = 1000


@dataclass(frozen=True, slots=True)
class Options:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    host_names: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    rate_per_s: float = RATE_PER_S
    link: bool = True
