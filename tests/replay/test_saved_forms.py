"""A CSV, a JSON Lines and a TUM sample, saved again as people save them."""

import codecs
import gzip
import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import replay
from pipeline.api.store import Store
from pipeline.events.errors import InputError
from tests.support.tables import read_text

TRACK = "Förder 1"
ROWS = [
    {
        "t": Decimal(1738332189) + Decimal(i) / 4,
        "x": Decimal(1200) + Decimal(min(i, 30)) / 8,
        "y": Decimal(max(i - 20, 0) ** 2) / 64 - 3,
        "z": Decimal("0.5"),
    }
    for i in range(48)
]


def table(rows, separator=",", header=None, quote=""):
    names = header or ["robot", *rows[0]]
    lines = [names, *([TRACK, *map(str, row.values())] for row in rows)]
    return "".join(separator.join(f"{quote}{c}{quote}" for c in line) + "\n" for line in lines)


def jsonl(rows):
    def value(v):
        return str(v) if isinstance(v, Decimal) else json.dumps(v)

    fields = (", ".join(f'"{k}": {value(v)}' for k, v in row.items()) for row in rows)
    return "".join(f'{{"robot": "{TRACK}", {text}}}\n' for text in fields)


def tum(rows, separator=" "):
    lines = (separator.join(map(str, [*row.values(), 0, 0, 0, 1])) + "\n" for row in rows)
    return f"# {TRACK}\n" + "".join(lines)


def timed(spell):
    return [row | {"t": spell(row["t"])} for row in ROWS]


def dated(pattern, zone=UTC):
    return timed(lambda t: datetime.fromtimestamp(float(t), zone).strftime(pattern))


def in_unit(factor, label):
    return [{"t": r["t"], **{label.format(a): r[a] * factor for a in "xyz"}} for r in ROWS]


def with_line(text, line, at=5):
    lines = text.split("\n")
    return "\n".join([*lines[:at], line, *lines[at:]])


FILE_FORMS = {
    "bom": lambda s: s.encode("utf-8-sig"),
    "utf-16": lambda s: s.encode("utf-16"),
    "utf-16-be": lambda s: codecs.BOM_UTF16_BE + s.encode("utf-16-be"),
    "utf-16-no-bom": lambda s: s.encode("utf-16-le"),
    "utf-32": lambda s: s.encode("utf-32"),
    "cp1252": lambda s: s.encode("cp1252"),
    "crlf": lambda s: s.replace("\n", "\r\n"),
    "cr": lambda s: s.replace("\n", "\r"),
    "cr-cr-lf": lambda s: s.replace("\n", "\r\r\n"),
    "mixed-ends": lambda s: s.replace("\n", "\r\n", 7),
    "no-last-end": lambda s: s.rstrip("\n"),
    "blank-rows": lambda s: "\n" + with_line(s, "") + "\n\n",
    "spaces-row": lambda s: with_line(s, "  "),
    "trailing-spaces": lambda s: s.replace("\n", " \n"),
    "comment": lambda s: with_line(s, "# battery swap"),
    "title": lambda s: "Position export, hall 2\n\n" + s,
    "fenced": lambda s: f"```\n{s}```\n",
    "gzip": lambda s: gzip.compress(s.encode()),
    "gzip-utf-16-crlf": lambda s: gzip.compress(s.replace("\n", "\r\n").encode("utf-16")),
}
ROW_FORMS = {
    "milliseconds": timed(lambda t: Decimal(int(t * 10**3))),
    "microseconds": timed(lambda t: Decimal(int(t * 10**6))),
    "nanoseconds": timed(lambda t: Decimal(int(t * 10**9))),
    "scientific": [
        {k: Decimal(f"{v:.18e}") if k != "t" else f"{v:.18e}" for k, v in r.items()} for r in ROWS
    ],
    "rfc-3339": dated("%Y-%m-%dT%H:%M:%S.%fZ"),
    "offset": dated("%Y-%m-%dT%H:%M:%S.%f%z", timezone(timedelta(hours=-5))),
    "no-zone": dated("%Y-%m-%d %H:%M:%S.%f"),
    "day-first": dated("%d/%m/%Y %H:%M:%S.%f"),
    "month-first": dated("%m/%d/%Y %H:%M:%S.%f"),
    "reversed": ROWS[::-1],
    "shuffled": random.Random(0).sample(ROWS, len(ROWS)),
}
NAMED_FORMS = {
    "upper-case": [{k.upper(): v for k, v in row.items()} for row in ROWS],
    "spaced-names": [{f" {k} ": v for k, v in row.items()} for row in ROWS],
    "other-names": [
        dict(zip(("Time Stamp", "pos_x", "pos_y", "pos_z"), r.values(), strict=True)) for r in ROWS
    ],
    "other-order": [dict(reversed(row.items())) for row in ROWS],
    "millimetres": in_unit(1000, "{} [mm]"),
    "centimetres": in_unit(100, "{}_cm"),
    "row-ids": [{"id": Decimal(i), **row} for i, row in enumerate(ROWS)],
    "more-columns": [{**row, "battery": Decimal(80), "state": "ok"} for row in ROWS],
    "am-pm": dated("%b %d %Y %I:%M:%S.%f %p"),
}
WRITERS = {"csv": table, "jsonl": jsonl, "tum": tum}
FORMS = {
    **{(k, name): form(w(ROWS)) for k, w in WRITERS.items() for name, form in FILE_FORMS.items()},
    **{(k, name): w(rows) for k, w in WRITERS.items() for name, rows in ROW_FORMS.items()},
    **{(k, name): WRITERS[k](rows) for k in ("csv", "jsonl") for name, rows in NAMED_FORMS.items()},
    ("csv", "semicolons"): table(ROWS, ";"),
    ("csv", "tabs"): table(ROWS, "\t"),
    ("csv", "bars"): table(ROWS, " | "),
    ("csv", "comma-space"): table(ROWS, ", "),
    ("csv", "quoted"): table(ROWS, quote='"'),
    ("csv", "quoted-comma-space"): table(ROWS, ", ", quote='"'),
    ("csv", "quoted-spaces"): table(ROWS, " ", quote='"'),
    ("csv", "decimal-commas"): table(ROWS, ";").replace(".", ","),
    ("csv", "quoted-decimal-commas"): table(ROWS, quote='"').replace(".", ","),
    ("csv", "sep-line"): "sep=;\n" + table(ROWS, ";"),
    ("csv", "metadata"): "Device,UWB 7\nTime,14:03\nRate,4\n,,,,\n" + table(ROWS),
    ("csv", "units-row"): with_line(table(in_unit(1000, "{}")), ",s,mm,mm,mm", 1),
    ("csv", "trailing-separator"): table(ROWS).replace("\n", ",\n"),
    ("csv", "trailing-separator-in-rows"): table(ROWS).replace("0.5\n", "0.5,\n"),
    ("csv", "separator-rows"): table(ROWS) + ",,,,\n,,,,\n",
    ("csv", "header-again"): with_line(table(ROWS), "robot,t,x,y,z"),
    ("csv", "total-row"): table(ROWS) + "Total,,57000,12,24\n",
    ("jsonl", "trailing-commas"): jsonl(ROWS).replace("}", ",},"),
    ("jsonl", "array"): "[" + ",".join(jsonl(ROWS).splitlines()) + "]",
    ("jsonl", "indented"): "[\n"
    + ",\n".join(jsonl(ROWS).splitlines()).replace(", ", ",\n  ")
    + "\n]",
    ("jsonl", "numbers-as-text"): jsonl([{k: str(v) for k, v in row.items()} for row in ROWS]),
    ("jsonl", "decimal-commas"): jsonl(
        [{k: str(v).replace(".", ",") for k, v in r.items()} for r in ROWS]
    ),
    ("jsonl", "nested"): jsonl(
        [{"t": r["t"], "pose": {a: float(r[a]) for a in "xyz"}} for r in ROWS]
    ),
    ("tum", "tabs"): tum(ROWS, "\t"),
    ("tum", "aligned"): tum(ROWS, "    "),
    ("tum", "commas"): tum(ROWS, ","),
    ("tum", "comma-space"): tum(ROWS, ", "),
    ("tum", "semicolons-decimal-commas"): tum(ROWS, ";").replace(".", ","),
    ("tum", "decimal-commas"): tum(ROWS).replace(".", ","),
    ("tum", "header"): "TIMESTAMP TX TY TZ QX QY QZ QW\n" + tum(ROWS),
    ("tum", "header-in-mm"): "# t x[mm] y[mm] z[mm] qx qy qz qw\n" + tum(in_unit(1000, "{}")),
}
AMBIGUOUS = {
    "--date-order": table(dated("01/02/%Y %H:%M:%S.%f")),
    "--decimal": table([{"t": i, "x": f"1,{200 + i}", "y": 3} for i in range(9)], ";"),
    "--time-unit": table(timed(lambda t: int(t * 100))),
    "--columns": table(ROWS, header=["robot", "wann", "ost", "nord", "hoch"]),
}


def _options(kind):
    return {"track": TRACK} if kind == "tum" else {}


@pytest.mark.parametrize(("kind", "form"), FORMS)
def test_a_form_gives_the_very_rows_of_the_clean_file(tmp_path, kind, form):
    clean = read_text(tmp_path, WRITERS[kind](ROWS), **_options(kind))
    saved = read_text(tmp_path, FORMS[kind, form], **_options(kind))
    assert clean.tracks[TRACK].xyz.tolist() == [[float(row[a]) for a in "xyz"] for row in ROWS]
    assert clean.times == [int(row["t"] * 10**9) for row in ROWS]
    assert (saved.times, saved.xyz) == (clean.times, clean.xyz)
    assert saved.found.capture == clean.found.capture
    assert len(saved.rejects) == (form == "total-row" or (kind, form) == ("jsonl", "title"))


def test_the_formats_give_the_same_anchors(tmp_path):
    digests = set()
    for kind, form in (("csv", "decimal-commas"), ("jsonl", "utf-16"), ("tum", "shuffled")):
        content = FORMS[kind, form]
        (path := tmp_path / form).write_bytes(
            content if type(content) is bytes else content.encode()
        )
        with Store(tmp_path / kind) as store:
            assert 2 < replay.replay(store, path, **_options(kind)).anchors < 12
            digests.add(store.anchors()[["t_ns", "x", "y", "z"]].to_csv())
    assert len(digests) == 1


@pytest.mark.parametrize("flag", AMBIGUOUS)
def test_an_ambiguous_form_names_its_flag(tmp_path, flag):
    with pytest.raises(InputError, match=flag):
        read_text(tmp_path, AMBIGUOUS[flag])
