"""The depth of JSON, against a plain reference."""

from hypothesis import given
from hypothesis import strategies as st

from pipeline.events.nesting import json_depth, levels


def reference_depth(text):
    deepest = depth = 0
    quoted = escaped = False
    for char in text:
        if quoted:
            quoted, escaped = escaped or char != '"', not escaped and char == "\\"
        else:
            quoted = char == '"'
            depth += (char in "[{") - (char in "]}")
            deepest = max(deepest, depth)
    return deepest


@given(st.text('[]{}"\\é\n', max_size=30))
def test_depth_is_the_reference_even_for_invalid_json(text):
    assert json_depth(text.encode()) == reference_depth(text)


def test_levels_hold_only_containers():
    assert list(levels({"a": [1, {}], "b": 2})) == [[{"a": [1, {}], "b": 2}], [[1, {}]], [{}]]
    assert list(levels("[")) == []
