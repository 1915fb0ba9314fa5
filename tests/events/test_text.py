"""A user's bytes as text."""

import subprocess
import sys

import pytest

from pipeline.events.errors import InputError, LimitError
from pipeline.events.text import decode_text
from pipeline.ingest.decoder import decode_body

TABLE = "track,t,x,y\nbühne,1,0,0\nböhne,2,0,0\n«CAFÉ»,3,0,0\n"
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252"]
ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_reads_the_same_in_every_encoding(encoding):
    assert decode_text(TABLE.encode(encoding)) == TABLE


@pytest.mark.parametrize("text", ["", "±", '{"track":"×→","t":1,"x":1,"y":2}'])  # noqa: RUF001
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode()) == decode_text(text.encode("utf-8-sig")) == text


@pytest.mark.parametrize("data", [TABLE.encode() + b"\xff", TABLE.encode() + b"b\xc3", bytes(64)])
def test_damaged_utf8_and_binary_data_are_refused(data):
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode_text(data)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_message_reads_the_same_in_every_encoding(encoding):
    body = '[{"track": "bühne", "t": 1, "x": 0, "y": 0}]'.encode(encoding)
    assert decode_body(body, "json").batch.tracks == ("bühne",)


def test_utf16_cannot_hide_nesting():
    body = '["\u2200",' + "[" * 5000 + "]" * 5001  # one byte of this character is a quote
    with pytest.raises(LimitError, match="nested"):
        decode_body(body.encode("utf-16"), "json")


def test_utf8_does_not_load_the_library():
    code = "import sys; from pipeline.events.text import decode_text; decode_text(b'\\xc3\\xbc')"
    code += "; assert 'charset_normalizer' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
