"""Trackseal as a method: a replay into a fresh store, and then its public queries."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.api.admin import Admin
from pipeline.api.captures import CaptureStore
from pipeline.api.settings import Settings
from pipeline.api.wiring import Wiring
from pipeline.events.rows import Ints, Rows
from pipeline.events.topics import Topic
from pipeline.keys.pem import private_pem, write_key_file
from pipeline.queries.embedding import sentence_model
from pipeline.tracks.answers import Answer
from pipeline.tracks.frames import FrameRules
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.visits import Visit
from pipeline.views.tracks.summaries import sizes_by_track
from replay.engine.driver import read_files, replay_captures, replay_rows
from replay.gate.line import Line, Period
from replay.gate.method import Claims, Event, Footprint
from replay.gate.semantic import LABELS
from replay.gate.workload import Key, Workload

# A public constant, so that signatures compare between machines. It signs only temporary stores.
_KEY = hashlib.sha256(b"trackseal gate").digest()


def fresh_settings(workload: Workload, folder: Path, model: str | None) -> Settings:
    """Default settings with the workload's policy. `model` of None turns the semantic index off."""
    folder.mkdir(parents=True, exist_ok=True)
    pem = private_pem(Ed25519PrivateKey.from_private_bytes(_KEY))
    write_key_file(folder / "key.pem", pem, replace=False)
    return Settings.model_construct(
        store=folder / "store",
        key=folder / "key.pem",
        semantic=model is not None,
        embedding_model=model or "none",
        frames=FrameRules(parallel=("*",)),  # The truth is a line for each frame by itself.
        policy=workload.rules.default,
        tracks=dict(workload.rules.patterns),
    )


def replay_into(settings: Settings, workload: Workload) -> Footprint:
    with Admin(wiring := Wiring(settings)) as store:
        flags = workload.rules.flags
        if workload.path and workload.options:
            with read_files([workload.path], workload.options) as captures:
                replay_captures(CaptureStore(store), captures, flags, None)
        else:
            replay_rows(store, {k.track: line.rows for k, line in workload.lines.items()}, flags)
        return _footprint(wiring)


def index_bytes(settings: Settings) -> int:
    """The views of a closed store."""
    return sum(path.stat().st_size for path in (settings.store / "views").iterdir())


def _footprint(wiring: Wiring) -> Footprint:
    """Counted from the log itself. Checkpoint bytes are shared among tracks by their size."""
    log, digest = wiring.log, hashlib.sha256()
    stored = source = 0
    for partition in range(log.partitions):
        for _, _, value in log.scan(Topic.SEGMENTS, partition, 0):
            digest.update(value)
            stored += len(value)
        for topic in (Topic.OBSERVATIONS, Topic.PACKED, Topic.PACKS):
            source += sum(len(value) for *_, value in log.scan(topic, partition, 0))
    sizes = sizes_by_track(wiring.tracks.reader().database, [2**63 - 1] * log.partitions)
    own = {track: each.compact_bytes for track, each in sizes.items()}
    scale = stored / max(sum(own.values()), 1)
    shares = {track: size * scale for track, size in own.items()}
    return Footprint(stored, digest.hexdigest(), source, track_bytes=shares)


class Stored:
    """Asks the store, and notes the receipts that each answer cites."""

    def __init__(self, store: Admin, workload: Workload) -> None:
        self._store, self._workload = store, workload
        self._cited: list[tuple[str, ...]] = []
        self._hits: list[Answer] = []

    def build_index(self) -> str | None:
        """Do all that a first question would wait for. Return the embedding model, if one loads."""
        store = self._store
        for name, zone in self._workload.zones.items():
            store.zones.add(name, box=zone.box, frame=zone.frame)
        if store.settings.semantic and not self._workload.path:
            for track in self._workload.policies:
                store.label(track, LABELS[self._workload.name])
        for _ in store.index_steps():
            pass
        if not store.settings.semantic:
            return None
        store.search("index")
        model = sentence_model(store.settings.embedding_model)
        return model.name if model else None

    def where(self, key: Key, at_ns: int) -> tuple[float, ...] | None:
        answer = self._store.where(key.track, at_ns, frame=key.frame)
        if answer.x is None or answer.y is None or answer.z is None:
            return None
        self._note(answer.receipts)
        return answer.x, answer.y, answer.z

    def gaps(self, key: Key, from_ns: int, to_ns: int) -> list[Period]:
        gaps = self._store.gaps(key.track, start=from_ns, end=to_ns, frame=key.frame)
        return [(g.from_ns, g.to_ns) for g in gaps if g.from_ns is not None and g.to_ns is not None]

    def visits(self, key: Key, zone: str, from_ns: int, to_ns: int) -> list[Period]:
        visits = self._visits(key, zone, from_ns, to_ns)
        return [(visit.enter_ns, visit.exit_ns) for visit in visits if visit.likely]

    def seconds_in(self, key: Key, zone: str, from_ns: int, to_ns: int) -> float:
        return sum(visit.inside_s for visit in self._visits(key, zone, from_ns, to_ns))

    def last_in(self, key: Key, zone: str, before_ns: int) -> int | None:
        answer = self._store.last_seen(key.track, before=before_ns, zone=zone)
        if answer.status == "unknown":
            return None
        self._note(answer.receipts)
        return answer.t_ns

    def search(self, text: str, from_ns: int, to_ns: int) -> Event | None:
        """The first hit of a search with the usual limit."""
        hits = self._store.search(text, start=from_ns, end=to_ns)
        for hit in hits:
            self._note(hit.receipts)
            self._hits.append(hit.position)
        return Event(hits[0].track, hits[0].from_ns, hits[0].to_ns) if hits else None

    def kept(self, key: Key) -> list[Line]:
        return [line for _, line in self._runs.get(key, [])]

    def claims(self, key: Key, times: Ints) -> Claims:
        """Those of positions at `times`, and of every search hit so far."""
        names = list(Claims._fields)
        table = self._store.positions(key.track, times.tolist(), frame=key.frame)
        hits = [hit for hit in self._hits if (hit.track, hit.frame) == key]
        columns = [table[name].to_numpy() for name in names]
        return Claims._make(
            np.append(column, np.array([getattr(hit, name) for hit in hits], column.dtype))
            for name, column in zip(names, columns, strict=True)
        )

    def coverage(self) -> float:
        """The lowest of three shares that rest on receipts which verify against their source.

        They are of the segments, of the answers given, and of the observations, each of which has
        to lie in a retained interval.
        """
        report = self._store.verify(require="verified")
        good = {verdict.id for verdict in report.verdicts if verdict.verdict == "verified"}
        covered = 0
        for key, line in self._workload.lines.items():
            t_ns, inside = line.rows.t_ns, np.zeros(len(line.rows), np.bool_)
            for receipt, run in self._runs.get(key, []):
                first, stop = np.searchsorted(t_ns, [run.period[0], run.period[1] + 1])
                inside[first:stop] |= receipt in good
            covered += int(inside.sum())
        cited = [bool(ids) and good.issuperset(ids) for ids in self._cited]
        return min(
            len(good) / max(report.segments + len(report.problems), 1),
            sum(cited) / len(cited) if cited else 1.0,
            covered / self._workload.observations,
        )

    def _visits(self, key: Key, zone: str, from_ns: int, to_ns: int) -> list[Visit]:
        visits = self._store.visits(zone, track=key.track, start=from_ns, end=to_ns)
        for visit in visits:
            self._note(visit.receipts)
        return visits

    def _note(self, receipts: Sequence[Receipt]) -> None:
        self._cited.append(tuple(receipt.id for receipt in receipts))

    @cached_property
    def _runs(self) -> dict[Key, list[tuple[str | None, Line]]]:
        """The anchors, cut wherever the stretch or the receipt changes."""
        table = self._store.anchors()
        rows = Rows.in_frame(table["t_ns"].to_numpy(), table[["x", "y", "z"]].to_numpy())
        labels = table[["track", "frame", "receipt", "stretch"]].to_numpy()
        starts = np.flatnonzero(np.append(True, (labels[1:] != labels[:-1]).any(axis=1)))
        runs: dict[Key, list[tuple[str | None, Line]]] = {}
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            if start < stop:
                track, frame, receipt, _ = labels[start]
                line = Line.unbroken(rows.take(slice(start, stop)))
                runs.setdefault(Key(track, frame), []).append((receipt, line))
        return runs
