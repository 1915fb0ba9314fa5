"""Faults to put into the pipeline, for the gate and the tuner to find."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.tracks import runs, segment
from pipeline.upkeep.backend import Backend


def write_capture(path, track):
    table = pd.DataFrame(track.xyz, columns=list("xyz")).assign(t_ns=track.t_ns)
    table.to_csv(path, index=False)
    return path


def sign_wrong_roots(monkeypatch, when=lambda policy: True):
    """Receipts are well signed, but don't match their source."""
    make = segment.Segment

    def forged(receipt, track, capture, policy, *rest, **more):
        root = bytes(32) if when(policy) else receipt.root
        return make(replace(receipt, root=root), track, capture, policy, *rest, **more)

    monkeypatch.setattr(segment, "Segment", forged)


def summarise_by_best_confidence(monkeypatch):
    """`verify` shares this code, and so can't see the fault."""
    quality = runs.quality

    def best(rows, starts):
        return np.fmax.reduceat(rows.extra("confidence"), starts), quality(rows, starts)[1]

    monkeypatch.setattr(runs, "quality", best)


def sign_the_wall_clock(monkeypatch):
    flush = Backend.flush
    monkeypatch.setattr(
        Backend, "flush", lambda self, partitions=None, **_: flush(self, partitions)
    )


def stall_now_and_then(monkeypatch, owner, name, every):
    original, calls = getattr(owner, name), iter(range(10**9))

    def slow(*arguments, **named):
        time.sleep(0 if next(calls) % every else 0.11)
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, slow)
