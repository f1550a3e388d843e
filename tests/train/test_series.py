import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb


def test_each_target_follows_its_window():
    x, t = tb.sliding_windows([3, 1, 4, 1, 5], 3)
    assert x.tolist() == [[3, 1, 4], [1, 4, 1]] and t.tolist() == [1, 5]
    assert x.dtype.kind == "i"  # tokens stay usable as indices


@given(
    st.integers(1, 5),
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.integers(1, 4),
    st.integers(0, 9),
)
def test_against_a_plain_loop(width, horizons, stride, spare):
    series = np.random.default_rng(0).random((width + max(horizons) + spare, 2))
    x, t = tb.sliding_windows(series, width, horizons, stride)
    ends = [end for end in range(width, len(series), stride) if end + max(horizons) <= len(series)]
    assert np.array_equal(x, [series[end - width : end] for end in ends])
    assert np.array_equal(t, [[series[end - 1 + ahead] for ahead in horizons] for end in ends])
    assert np.array_equal(
        tb.sliding_windows(series, width, max(horizons), stride)[1], t[:, np.argmax(horizons)]
    )


def test_scaling_the_windows_in_place_touches_nothing_else():
    series = np.arange(6.0)
    x, t = tb.sliding_windows(series, 2)
    x -= 1
    assert series.tolist() == [0, 1, 2, 3, 4, 5] and t.tolist() == [2, 3, 4, 5] and x[1].tolist() == [0, 1]


def test_pandas():
    pd = pytest.importorskip("pandas")
    series = pd.Series([1, 2, 4, 8], pd.date_range("2020-01-01", periods=4), dtype="Float64")
    assert tb.sliding_windows(series, 2)[1].tolist() == [4, 8]
    assert tb.sliding_windows(pd.DataFrame({"a": series, "b": -series}), 2)[0].shape == (2, 2, 2)
    for backwards in (series[::-1], series.to_period()[::-1], series.set_axis(series.index.date)[::-1]):
        with pytest.raises(ValueError, match="sort_index"):
            tb.sliding_windows(backwards, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], 3), "need 4 values, but the series has 3"),
        (([[1, 2, 3, 4]], 2), "Time must run along the first axis"),
        (([1, None, 3, 4], 2), "missing .* first in row 1"),
        ((["1", "2", "3"], 1), "holds text"),
        (([1, 2, 3], 0), "width must be"),
        (([1, 2, 3], 1, 0), "horizon must be"),
        (([1, 2, 3], 1, []), "horizon must be"),
        (([1, 2, 3], 1, 1, 1.5), "stride must be"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        tb.sliding_windows(*arguments)
