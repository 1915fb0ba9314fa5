import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.kernels.interpolate import distance, interpolate

points = st.tuples(*[st.floats(-1e7, 1e7)] * 3)
T0 = 1_767_225_600_000_000_001


@given(points, points, st.integers(2, 10**13), st.data())
def test_a_position_equals_the_formula_to_the_last_bit(a, b, span, data):
    elapsed = data.draw(st.integers(1, span - 1))
    times = np.array([T0, T0 + span])
    found = interpolate(times, np.array([a, b]), np.array([0]), np.array([T0 + elapsed]))
    share = float(elapsed) / float(span)
    assert found[0].tolist() == [p + (q - p) * share for p, q in zip(a, b, strict=True)]


@given(points, points)
def test_a_distance_equals_the_formula_to_the_last_bit(a, b):
    dx, dy, dz = (p - q for p, q in zip(a, b, strict=True))
    assert distance(np.array([a]), np.array([b]))[0] == math.sqrt((dx * dx + dy * dy) + dz * dz)


@given(st.lists(points, min_size=1, max_size=5))
def test_at_its_own_time_each_anchor_is_returned_even_the_last(anchors):
    rows = np.arange(len(anchors))
    assert (interpolate(T0 + rows, np.array(anchors), rows, T0 + rows) == anchors).all()


def test_single_nanoseconds_count_at_present_day_stamps():
    xyz = np.array([[0.0, 0, 0], [4, 8, -4]])
    found = interpolate(np.array([T0, T0 + 4]), xyz, np.array([0]), np.array([T0 + 1]))
    assert found.tolist() == [[1, 2, -1]]
