"""Indexing and item assignment, against NumPy's own, for any key."""

import hypothesis
import hypothesis.extra.numpy as hnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb

many = hypothesis.settings(max_examples=6 * hypothesis.settings().max_examples)


@st.composite
def keys(draw, shape):
    """Integers, slices, new axes, an ellipsis, integer arrays, lists and masks, mixed. Some are invalid."""
    parts, axis = [], 0
    common = draw(st.sampled_from([(2,), (1,), (2, 1), (), (0,), (2, 2)]))
    stop = draw(st.integers(0, len(shape)))
    ellipsis_at = draw(st.integers(0, len(shape) + 1))
    while axis < len(shape):
        if len(parts) == ellipsis_at:
            parts.append(...)
            axis = max(axis, stop)
            continue
        if axis == stop and ellipsis_at > len(shape):
            break
        size = shape[axis]
        places = st.integers(-size, max(size - 1, 0))
        kind = draw(st.sampled_from(["slice", "array", "integer", "list", "mask", "new", "flag", "array"]))
        if kind in ("new", "flag"):
            parts.append(None if kind == "new" else draw(st.sampled_from([True, np.True_, False])))
            continue
        if kind == "mask":
            parts.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += parts[-1].ndim - 1
        elif kind == "slice":
            parts.append(draw(st.slices(size)))
        elif kind == "integer":
            parts.append(draw(places | places.map(np.int32)))
        else:
            index = draw(hnp.arrays(st.sampled_from([np.int64, np.int8]), common, elements=places))
            parts.append(index.tolist() if kind == "list" else index)
        axis += 1
    return parts[0] if len(parts) == 1 and draw(st.booleans()) else tuple(parts)


CASES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3) | hnp.array_shapes(
    min_dims=2, max_dims=4, min_side=2, max_side=3
)
CASES = CASES.flatmap(lambda shape: st.tuples(st.just(shape), keys(shape)))


def numbered(shape, start=1.0):
    return np.array(start + np.arange(np.prod(shape, dtype=int)).reshape(shape))


def with_tensors(key):
    if isinstance(key, tuple):
        return tuple(map(with_tensors, key))
    return tb.Tensor(key) if isinstance(key, np.ndarray) else key


def selected(x, key):
    """x[key], or None if NumPy refuses the key. It may let a bad index pass when nothing is selected."""
    try:
        return x[key]
    except (IndexError, DeprecationWarning):
        return None


@many
@given(CASES, st.booleans())
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_indexing_picks_what_numpy_picks(case, boxed):
    shape, key = case
    x, our_key = numbered(shape), with_tensors(key) if boxed else key
    expected = selected(x, key)
    if expected is None:
        with pytest.raises(IndexError):
            tb.Tensor(x)[our_key]
        return
    weights = numbered(expected.shape)
    y, pull = tb.vjp(lambda x: x[our_key], x)
    np.testing.assert_array_equal(y, expected, strict=True)
    gradient = np.zeros(x.size)
    np.add.at(gradient, np.ravel(expected).astype(int) - 1, weights.ravel())
    np.testing.assert_array_equal(pull(weights)[0], gradient.reshape(shape), strict=True)
    np.testing.assert_array_equal(tb.jvp(lambda x: x[our_key], (x,), (-x,))[1], -expected)
    np.testing.assert_array_equal(tb.vmap(lambda x: x[our_key])(np.stack([x, -x])), [expected, -expected])


@many
@given(CASES, st.booleans(), st.integers(0, 3))
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_assignment_stores_what_numpy_stores(case, boxed, dropped):
    shape, key = case
    x = numbered(shape)
    target = selected(x, key)
    hypothesis.assume(target is not None)
    value = numbered(target.shape[dropped:], start=1001.0)

    our_key = with_tensors(key) if boxed else key

    def assign(x, value, key=our_key):
        y = x.copy()
        y[key] = value
        return y

    expected, weights = assign(x, value, key), numbered(shape)
    y, pull = tb.vjp(assign, x, value)
    np.testing.assert_array_equal(y, expected, strict=True)
    for gradient, source in zip(
        pull(weights), (x, value)
    ):  # each number is unique, so it shows where it went
        sums = [weights[expected == number].sum() for number in source.ravel()]
        np.testing.assert_array_equal(gradient, np.reshape(sums, source.shape), strict=True)
    np.testing.assert_array_equal(tb.jvp(assign, (x, value), (-x, -value))[1], -expected)
    np.testing.assert_array_equal(tb.vmap(assign, (None, 0))(tb.Tensor(x), value[None]), [expected])


@pytest.mark.parametrize(
    "key",
    [3, -4, [0, 3], (0, 0, 0), 1.0, [0.5], "a", np.ones(2, bool), (..., ...), ([0, 1], [0, 1, 1])],
    ids=repr,
)
def test_a_bad_key_raises_and_changes_nothing(key):
    y = tb.Tensor(np.ones((3, 2)), requires_grad=True) * 1
    with pytest.raises(IndexError):
        y[key]
    with pytest.raises(IndexError):
        y[key] = 5.0
    assert y.tolist() == [[1, 1]] * 3


def test_a_value_of_the_wrong_shape_is_refused():
    y = tb.Tensor(np.ones((3, 2)))
    for key in (0, [0, 1], np.ones((3, 2), bool)):
        with pytest.raises(ValueError, match="broadcast"):
            y[key] = np.ones(5)


def test_augmented_assignment_writes_a_repeated_index_once():
    def f(x):
        y = x * 1
        y[[0, 0, 2]] += x * x
        y[1:] *= 2
        return y

    x = np.array([2.0, 3.0, 5.0])
    np.testing.assert_array_equal(f(tb.Tensor(x)).numpy(), f(x))
    np.testing.assert_array_equal(tb.jacobian(f)(x), [[1, 6, 0], [0, 2, 0], [0, 0, 22]])


def test_an_index_array_changed_after_the_forward_pass():
    x, index = tb.Tensor([1.0, 2.0, 3.0], requires_grad=True), np.array([0, 0])
    total = x[index].sum()
    index[:] = 2
    total.backward()
    assert x.grad.tolist() == [2, 0, 0]


def test_storing_a_gradient_in_integers_is_refused():
    x = tb.Tensor([1.5], requires_grad=True)
    counts = tb.Tensor([1, 2])
    for store in (
        lambda: np.put(counts, 0, x),
        lambda: np.insert(counts, 0, x),
        lambda: np.pad(counts, 1, constant_values=x),
        lambda: np.full_like(counts, x),
        lambda: np.add.at(counts, [0], x),
        lambda: np.max(counts, initial=x[0]),
    ):
        with pytest.raises(TypeError, match="gradient"):
            store()
