"""A capture's bytes as text, wherever its accents and its damage lie."""

import gzip
import os
import threading
import tracemalloc

import pytest

from replay.readers.source import BLOCK_BYTES, Source
from tests.support.tables import read_path, read_text

HEADER = "track,t,x,y\n"
NAMES = ["bühne", "böhne", "«CAFÉ»"]
ROWS = "".join(f"{name},{t},0,0\n" for name in NAMES for t in (1, 2))
FILLER = "a-robot-with-a-plain-name,1,0,0\n" * (BLOCK_BYTES // 32 + 1)
WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


def decoded(folder, data, size=BLOCK_BYTES):
    (folder / "a.csv").write_bytes(data)
    with Source(folder / "a.csv") as source:
        return b"".join(source.text_blocks(size)).decode(), source


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", *WIDE])
def test_names_that_differ_by_an_accent_stay_apart(tmp_path, encoding, pack):
    table = read_text(tmp_path, pack((HEADER + ROWS).encode(encoding)))
    assert set(table.tracks) == set(NAMES)
    assert ("Windows-1252" in table.warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    text = HEADER + 2 * FILLER + ROWS
    found, source = decoded(tmp_path, text.encode(encoding))
    assert found.endswith(ROWS) and len(found) == len(text)
    assert source.details.get("encoding", "utf-8") == encoding


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_a_character_may_lie_on_any_border(tmp_path, encoding):
    for shift in range(4):
        text = HEADER + "x" * shift + "🤖ü,1,0,0\n".replace("🤖", "🤖" * 300) + ROWS
        assert decoded(tmp_path, text.encode(encoding), 61)[0] == text


@pytest.mark.parametrize("size", [16, BLOCK_BYTES])
def test_damage_in_utf8_changes_no_other_name_and_merges_none(tmp_path, size):
    found, source = decoded(
        tmp_path, (HEADER + ROWS).encode() + b"r\xfc,1,0,0\nr\xf6,1,0,0\n", size
    )
    assert found == HEADER + ROWS + "r\\xfc,1,0,0\nr\\xf6,1,0,0\n"
    assert "not UTF-8" in source.warnings[0]


def test_a_last_line_cut_inside_a_character_costs_only_itself(tmp_path):
    table = read_text(tmp_path, (HEADER + ROWS).encode() + b"b\xc3")
    assert set(table.tracks) == set(NAMES) and table.refused == [(8, "fields")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("padding", [1, 2, 5])
def test_padding_after_a_name_is_no_sign_of_an_encoding(tmp_path, encoding, padding):
    text = HEADER + ("amr" + "\0" * padding + ",1700000000.25,10.5,20.25,0.125,0.5\n") * 20
    assert decoded(tmp_path, text.encode(encoding))[0] == text


def test_a_named_encoding_wins_and_says_when_it_does_not_fit(tmp_path):
    assert "bÃ¼hne" in read_text(tmp_path, HEADER + ROWS, encoding="cp1252").tracks
    table = read_text(tmp_path, (HEADER + ROWS).encode("cp1252"), encoding="utf-8")
    assert "not utf-8" in table.warnings


def test_a_pipe_may_hold_windows_1252(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[(HEADER + ROWS).encode("cp1252")]).start()
    assert set(read_path(pipe).tracks) == set(NAMES)


def test_memory_does_not_grow_with_the_file(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.writelines([FILLER.encode()] * 24 + [ROWS.encode("cp1252")])
    tracemalloc.start()
    try:
        assert sum(map(len, Source(tmp_path / "a.csv").text_blocks())) > 24 * BLOCK_BYTES
        assert tracemalloc.get_traced_memory()[1] < 8 * BLOCK_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "read_as"),
    [
        (b"\xef\xbb\xbfb\xfcx\nb\xf6x\n", "b\\xfcx\nb\\xf6x\n"),
        (b"caf\xc3\n", "caf\\xc3\n"),
    ],
)
def test_a_damaged_first_line_leaves_the_rest_utf_8(tmp_path, start, read_as):
    found, source = decoded(tmp_path, start + "bühne\n".encode())
    assert found == read_as + "bühne\n"
    assert "not UTF-8" in source.warnings[0]


def test_one_line_that_is_utf_8_by_chance_does_not_decide(tmp_path):
    text = "NESTLÉ®\nbühne\nböhne\n"
    assert decoded(tmp_path, text.encode("cp1252"))[0] == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_an_emoji_may_lie_anywhere_in_the_first_line(tmp_path, encoding):
    for before in range(12):
        text = "x" * before + "🤖\n" + HEADER
        assert decoded(tmp_path, text.encode(encoding))[0] == text
