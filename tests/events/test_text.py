"""A user's bytes as text."""

import pytest

from pipeline.events.errors import InputError
from pipeline.events.text import decode_text

TABLE = "track,t,x,y\nbühne,1,0,0\nböhne,2,0,0\n«CAFÉ»,3,0,0\n"
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252"]
ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_reads_the_same_in_every_encoding(encoding):
    assert decode_text(TABLE.encode(encoding)) == TABLE


@pytest.mark.parametrize("text", ["", "±", '{"track":"×→","t":1,"x":1,"y":2}'])  # noqa: RUF001
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode()) == decode_text(text.encode("utf-8-sig")) == text


def test_bytes_that_fit_no_encoding_are_refused():
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode_text(b"b\x81hne")
