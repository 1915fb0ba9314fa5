"""The files and messages of MetaHarness Darwin's `evolve-numeric`."""

from typing import BinaryIO

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, ValidationError

from pipeline.events.errors import InputError, LimitError, explain
from pipeline.events.text import decode_text
from replay.tune.search import Bounds, Candidate, Verdict

_MOST_BYTES = 2**20


class _Genome(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    max_error_m: float
    max_error_s: float


class _Variant(BaseModel):
    """What the evaluator is sent, or Darwin's winner.json, whose own score is not trusted."""

    genome: _Genome = Field(validation_alias=AliasChoices("genome", AliasPath("variant", "genome")))


def genome_of(bounds: Bounds) -> dict[str, dict[str, object]]:
    if not bounds.highest.max_error_m:
        raise InputError("A ceiling of 0 m leaves Darwin nothing to search. Give --max-error.")
    return {
        name: {
            "min": getattr(bounds.lowest, name),
            "max": getattr(bounds.highest, name),
            "scale": "log",
            "type": "float",
            "default": getattr(bounds.start, name),
        }
        for name in _Genome.model_fields
    }


def read_candidate(stream: BinaryIO, name: str) -> Candidate:
    if len(data := stream.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise LimitError(f"{name} is over {_MOST_BYTES:,} bytes. Is it Darwin's?")
    try:
        genome = _Variant.model_validate_json(decode_text(data)).genome
    except (InputError, ValidationError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{name} holds no genome ({cause}). It should be JSON such as "
            '{"genome": {"max_error_m": 0.1, "max_error_s": 30}}, or Darwin\'s winner.json.'
        ) from None
    return Candidate(genome.max_error_m, genome.max_error_s)


def score_card(verdict: Verdict) -> dict[str, object]:
    """Darwin picks its winner by `primary` alone, so a regressed candidate gets the least."""
    regressed = bool(verdict.regressions)
    return {
        "primary": 0 if regressed else verdict.ratio,
        "regressed": regressed,
        "noopRate": 0,
        "costPerWin": verdict.compact_bytes or 0,
        "raw": verdict,
    }
