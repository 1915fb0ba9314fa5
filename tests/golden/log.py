"""The log behind the golden files: every feature of the formats, from integer arithmetic alone."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.agents.compactor import Compactor
from pipeline.events.envelope import Signer
from pipeline.events.policy import Policy
from pipeline.events.records import Barrier, Slices, encode_record
from pipeline.events.rows import LOST, Rows
from pipeline.log.interface import Record
from pipeline.tracks.checkpoints import Head

# A published value. Never use it as a real key.
SIGNER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(range(32))))
T0 = 1_700_000_000 * 10**9


def drive(count):
    """Straight legs and stops at 10 Hz, with 2 cm of noise, to 0.1 mm."""
    step = np.arange(count)
    noise = (step[:, None] * [7919, 104_729, 1_299_709]) ** 2 % 401 - 200
    heading = np.array([[1000, 0, 0], [0, 0, 0], [300, 700, 0], [-900, 100, 0]])[step // 70 % 4]
    return T0 + step * 10**8, (np.cumsum(heading, axis=0) + noise) / 10_000


def awkward():
    """Two frames, a gap, a marker, disorder, repeated stamps, -0.0 and sparse extras."""
    t_ns, xyz = drive(40)
    t_ns[30:] += 60 * 10**9
    t_ns[[5, 9]] = t_ns[[4, 8]]
    xyz[5], xyz[9], xyz[0, 2] = xyz[4] + 0.01, xyz[9] + 3, -0.0
    t_ns[[20, 21]] = t_ns[[21, 20]]
    frame = (np.arange(40) % 7 == 6).astype(np.int32)
    frame[15] = LOST
    extras = {
        "cov_xx": np.full(40, 0.04),
        "confidence": np.where(np.arange(40) % 3, np.arange(40) / 40, np.nan),
        "yaw": np.arange(40) / 3,
    }
    return Rows(t_ns, xyz, frame, ("map", "étage-2"), extras)


def records():
    long, thirds = Rows.in_frame(*drive(9000)), drive(12)
    loose, exact = Policy(max_error_m=0.25, max_gap_s=2.5), Policy(compress=False)
    both = Rows.concat([awkward(), Rows.in_frame(thirds[0], thirds[1] / 3)])
    return [
        Slices(["robot"], [8000], [Policy()], long.take(slice(8000)), b"capture1"),
        Slices(["robot"], [1000], [Policy()], long.take(slice(8000, None)), b"capture1"),
        Barrier(),
        Slices(["people/7", "dense"], [40, 12], [loose, exact], both),
        Barrier(T0),
    ]


def output():
    """The compactor's envelopes for that log."""
    compactor = Compactor("golden", 0, 1, SIGNER, Head())
    log = [Record(offset, 0, encode_record(record)) for offset, record in enumerate(records())]
    return [entry.value for entry in compactor.feed(log)]
