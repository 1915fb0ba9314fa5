"""Fetching a robot's corpus from a Hugging Face data set. Nothing is ever uploaded.

The hub's cache can't say whether it is complete, so each finished fetch leaves a list of its
files and their hashes there. Offline use reads that list.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from pipeline.events.drafts import Tag
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    StoreError,
    VerificationError,
    missing_extra,
)
from pipeline.late_imports import IMPORT_LOCK
from pipeline.memory import paths
from pipeline.rpent.folder import CORPUS_BYTES, FILES, LEGACY, Listing, UnmigratedError, explained

DEFAULT_REPO = "RLinf/RPent-memory"
_MANIFEST_BYTES = 32 * 2**20
_TIMEOUT_S = 20


class Wanted(BaseModel):
    folder: Tag
    repo: str = Field(
        default_factory=lambda: os.environ.get("RPENT_MEMORY_HF_REPO", "").strip() or DEFAULT_REPO,
        validate_default=True,
        pattern=r"^\w[\w.-]*/\w[\w.-]*$",
    )
    revision: str = Field(default="main", pattern=r"^\w[\w./-]{0,200}$")
    model_version: Tag | None = None
    offline: bool = False


@dataclass(frozen=True, slots=True)
class Fetched:
    """`cached` is true if the hub wasn't reached, and an earlier fetch was used."""

    repo: str
    revision: str
    commit: str
    folder: str
    files: int
    cached: bool


class _Complete(BaseModel):
    v: int = Field(default=1, le=1)
    commit: str
    folder: str
    files: dict[str, str]


class _Version(BaseModel):
    files: dict[str, str]


class _Manifest(BaseModel):
    versions: dict[str, _Version]


def fetch(wanted: Wanted) -> tuple[Fetched, Listing]:
    hub = _Hub(wanted)
    listed = None if wanted.offline else hub.listing()
    complete = hub.recall() if listed is None else hub.download(*listed)
    listing = Listing()
    for path, expected in sorted(complete.files.items()):
        file = hub.file(f"{complete.folder}/{path}", complete.commit, cached=True)
        if _hash(file) != expected:
            raise VerificationError(
                f"{complete.folder}/{path} doesn't have its listed SHA-256, so nothing was "
                f"imported. Delete {file.resolve()} and sync again, or pin another --revision."
            )
        if paths.is_published(path):
            listing.read(file.resolve(), path)
        elif not path.startswith((".", "_internal/")):
            listing.unread[path] = paths.NOT_MEMORY
    tops = {path.partition("/")[0] for path in complete.files}
    earliest = tops.isdisjoint(paths.LAYERS) and any(top.startswith("results") for top in tops)
    if earliest or any(old in tops and new not in tops for old, new in LEGACY.items()):
        raise UnmigratedError(
            f"{complete.folder}/ has a legacy layout at this revision. Sync a later one, or "
            "download the folder and run `trackseal memory migrate` on it."
        )
    if listed is not None:
        hub.remember(complete)
    fetched = Fetched(
        repo=wanted.repo,
        revision=wanted.revision,
        commit=complete.commit,
        folder=complete.folder,
        files=len(listing.files),
        cached=listed is None,
    )
    return fetched, listing


class _Hub:
    def __init__(self, wanted: Wanted) -> None:
        try:
            with IMPORT_LOCK:
                import huggingface_hub  # an extra, and slow to import
        except ImportError:
            raise missing_extra("hub", "Syncing memory from Hugging Face") from None
        self._library: Any = huggingface_hub
        self._wanted = wanted
        # The library reads these once, at import.
        self._endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        self._cache = Path(os.environ.get("HF_HUB_CACHE") or self._library.constants.HF_HUB_CACHE)

    def listing(self) -> tuple[str, dict[str, int]] | None:
        """The revision's commit and its files' sizes, or None if the hub can't be reached."""
        wanted = self._wanted
        try:
            info = self._library.HfApi(endpoint=self._endpoint).dataset_info(
                wanted.repo, revision=wanted.revision, files_metadata=True, timeout=_TIMEOUT_S
            )
        except Exception as error:  # its HTTP client, and so the kind of error, varies by version
            if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404):
                raise NotFoundError(
                    f"The hub has no data set {wanted.repo} with a revision {wanted.revision}. "
                    "Check both, and set HF_TOKEN if it is private."
                ) from None
            return None
        return info.sha, {each.rfilename: each.size or 0 for each in info.siblings or ()}

    def download(self, commit: str, sizes: Mapping[str, int]) -> _Complete:
        folder, promised = self._version(commit, sizes)
        held = {
            name.removeprefix(f"{folder}/"): size
            for name, size in sizes.items()
            if name.startswith(f"{folder}/")
        }
        if not held:
            raise NotFoundError(f"{self._wanted.repo} has no folder {folder}/ at {commit[:12]}.")
        if promised is not None and (odd := sorted(set(promised) ^ set(held))):
            raise VerificationError(
                f"The files of {folder}/ are not those in its manifest ({', '.join(odd[:5])}), "
                "so nothing was imported. Pin another --revision."
            )
        if unsafe := [path for path in held if {"", ".", ".."} & set(path.split("/"))]:
            raise InputError(f"The data set names a path outside its folder: {unsafe[0][:200]!r}.")
        if len(held) > FILES or sum(held.values()) > CORPUS_BYTES:
            raise LimitError(f"A corpus may hold {FILES} files and {CORPUS_BYTES // 2**20} MiB.")
        with ThreadPoolExecutor(8) as pool:
            files = pool.map(lambda path: self.file(f"{folder}/{path}", commit), held)
            found = {path: _hash(file) for path, file in zip(held, files, strict=True)}
        return _Complete(commit=commit, folder=folder, files=promised or found)

    def file(self, name: str, commit: str, *, cached: bool = False) -> Path:
        repo = self._wanted.repo
        place = {"endpoint": self._endpoint, "cache_dir": self._cache, "local_files_only": cached}
        try:
            download = self._library.hf_hub_download
            return Path(download(repo, name, repo_type="dataset", revision=commit, **place))
        except Exception as error:
            cause = "isn't in the cache" if cached else f"can't be fetched ({type(error).__name__})"
            raise StoreError(
                f"{name} of {repo} {cause}, so nothing was imported. Sync again when online."
            ) from None

    def recall(self) -> _Complete:
        wanted = self._wanted
        try:
            return _Complete.model_validate_json(self._record(wanted.revision).read_bytes())
        except (OSError, ValidationError):
            what = "/".join(filter(None, [wanted.folder, wanted.model_version]))
            raise StoreError(
                f"The hub {'is not being asked' if wanted.offline else 'gave no answer'}, and the "
                f"cache has no complete copy of {what} at {wanted.revision}. Sync once online."
            ) from None

    def remember(self, complete: _Complete) -> None:
        with explained(self._cache):
            for revision in (self._wanted.revision, complete.commit):
                (record := self._record(revision)).parent.mkdir(parents=True, exist_ok=True)
                partial = record.with_suffix(f".{os.getpid()}")
                partial.write_text(complete.model_dump_json(), encoding="utf-8")
                partial.replace(record)

    def _record(self, revision: str) -> Path:
        wanted = self._wanted
        key = json.dumps([revision, wanted.folder, wanted.model_version]).encode()
        repo = self._cache / f"datasets--{wanted.repo.replace('/', '--')}"
        return repo / "trackseal" / f"{hashlib.sha256(key).hexdigest()[:24]}.json"

    def _version(self, commit: str, sizes: Mapping[str, int]) -> tuple[str, dict[str, str] | None]:
        """The folder to fetch, and the hashes that a manifest promises for it."""
        folder, version = self._wanted.folder, self._wanted.model_version
        if (name := f"{folder}/manifest.json") not in sizes:
            if version is not None:
                raise NotFoundError(f"There is no {name} at this revision: omit --model-version.")
            return folder, None
        if sizes[name] > _MANIFEST_BYTES:
            raise LimitError(f"{name} is over {_MANIFEST_BYTES // 2**20} MiB.")
        try:
            versions = _Manifest.model_validate_json(self.file(name, commit).read_bytes()).versions
        except ValidationError:
            raise InputError(f"{name} doesn't map versions.<version>.files to hashes.") from None
        if version is None or version not in versions:
            known = ", ".join(sorted(versions)[:20])
            raise NotFoundError(f"{folder}'s memory is per model. Give --model-version: {known}.")
        files = versions[version].files
        return f"{folder}/{version}", {path: value.lower() for path, value in files.items()}


def _hash(file: Path) -> str:
    with explained(file), file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
