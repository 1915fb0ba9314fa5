"""NMEA 0183 logs, by pynmea2. The sentences that share a time of day make one row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import groupby
from typing import Any

import pynmea2

from pipeline.events.rejects import Reject
from pipeline.events.times import DAY_NS, SECOND_NS
from replay.readers.interface import DEGREES, Chunk, ReadOptions, Row, gather
from replay.readers.source import Source

# Loggers put their own stamps before and after a sentence.
_SENTENCE = re.compile(r"\$[A-OQ-Z][A-Z](?:RMC|GGA|GLL|GNS|ZDA),[^$*\"]{0,200}(?:\*\w?\w?)?")
# For each sentence with a position, its fields that can say "no fix", and how they say it.
_NO_FIX = {
    "RMC": {"status": "V", "mode_indicator": "N"},
    "GLL": {"status": "V", "faa_mode": "N"},
    "GGA": {"gps_qual": "0"},
    "GNS": {"mode_indicator": "N+"},
}
_CLOCK = re.compile(r"([01]\d|2[0-3])([0-5]\d)([0-6]\d(?:\.\d{0,9})?)")


@dataclass(frozen=True, slots=True)
class _Sentence:
    """`day` counts from 1970. `place` is a longitude and a latitude."""

    line: int
    of_day_ns: int
    day: int | None
    place: tuple[float, float] | None
    height_m: float | None
    has_no_fix: bool


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    # The first version could read such a log as a table with no header.
    source.differs_from_v1 |= bool(options.columns)
    source.details |= {"time": "UTC", "unit": "degrees"}
    source.if_all_lost = (
        "no RMC, GGA, GLL or GNS sentence in it has a fix. AIS messages must be decoded first."
    )
    if options.frame:
        source.warn("--frame was not used: the frame of degrees is their UTM zone.")
    return gather(_rows(source, options.track or source.stem))


def _rows(source: Source, track: str) -> Iterator[Row | Reject]:
    last_ns, height_m = _first_date_ns(source), 0.0
    for of_day_ns, group in groupby(_sentences(source), lambda s: getattr(s, "of_day_ns", None)):
        if of_day_ns is None:
            yield from (reject for reject in group if isinstance(reject, Reject))
            continue
        said = [sentence for sentence in group if isinstance(sentence, _Sentence)]
        day = next((s.day for s in said if s.day is not None), None)
        last_ns = _nearest(of_day_ns, last_ns) if day is None else day * DAY_NS + of_day_ns
        height_m = next((s.height_m for s in said if s.height_m is not None), height_m)
        if any(sentence.has_no_fix for sentence in said):
            yield Row(said[0].line, track, last_ns)
        elif place := next((s.place for s in said if s.place), None):
            yield Row(said[0].line, track, last_ns, DEGREES, (*place, height_m))


def _nearest(of_day_ns: int, near_ns: int | None) -> int:
    """The moment with this time of day that comes next, or at most an hour earlier."""
    if near_ns is None:
        return of_day_ns
    earliest_ns = near_ns - 3600 * SECOND_NS
    return earliest_ns + (of_day_ns - earliest_ns) % DAY_NS


def _first_date_ns(source: Source) -> int | None:
    """The time of the first sentence, worked back from the first that has a date."""
    first_ns = last_ns = None
    for sentence in _sentences(source):
        if isinstance(sentence, _Sentence):
            last_ns = _nearest(sentence.of_day_ns, last_ns)
            first_ns = last_ns if first_ns is None else first_ns
            if sentence.day is not None:
                return sentence.day * DAY_NS + sentence.of_day_ns - (last_ns - first_ns)
    source.warn("no RMC or ZDA sentence gives the date, so the times fall on 1970-01-01.")
    return None


def _sentences(source: Source) -> Iterator[_Sentence | Reject]:
    has_checksums = False
    for line, text in source.lines():
        for found in _SENTENCE.findall(text):
            try:
                # Where other sentences have a checksum, one with none was cut.
                message = pynmea2.parse(found, check=has_checksums)
                has_checksums |= "*" in found
                if sentence := _understood(line, message):
                    yield sentence
            except pynmea2.ChecksumError:
                yield source.reject(line, "checksum", "The checksum is wrong or cut off.", text)
            except (ValueError, TypeError, OverflowError):
                yield source.reject(line, "fields", "The sentence is cut short or damaged.", text)


def _understood(line: int, message: Any) -> _Sentence | None:
    """None for a sentence with no time, as a receiver sends before it has one."""
    fields = dict(zip((field[1] for field in message.fields), message.data, strict=False))
    if not fields.get("timestamp"):
        return None
    if not (clock := _CLOCK.fullmatch(fields["timestamp"])):
        raise ValueError
    of_day_ns = int((int(clock[1]) * 3600 + int(clock[2]) * 60 + Decimal(clock[3])) * SECOND_NS)
    flags = _NO_FIX.get(message.sentence_type, {})
    has_no_fix = any(re.fullmatch(said, fields.get(name, "")) for name, said in flags.items())
    place = height_m = day = None
    if flags and not has_no_fix:
        if fields.get("lat_dir") not in ("N", "S") or fields.get("lon_dir") not in ("E", "W"):
            raise ValueError
        if not (fields["lat"] and fields["lon"]):
            raise ValueError
        place = message.longitude, message.latitude
        height_m = float(fields["altitude"]) if fields.get("altitude") else None
    # With no fix, a receiver may still count from its factory's date.
    if (fields.get("datestamp") and not has_no_fix) or fields.get("year"):
        day = (message.datestamp - date(1970, 1, 1)).days
        if not 0 <= day < 50_000:
            raise ValueError
    return _Sentence(line, of_day_ns, day, place, height_m, has_no_fix)
