"""Compiled against eager on awkward arrays: integers, booleans, NaN, infinities, empty and without axes.

The data are small whole numbers, so rounding cannot tip a comparison.
"""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import guard_zones

import tinygrad_bp as tb

pytest.importorskip("llvmlite")
F = tb.nn.functional


def assigned(pick, x, y):
    x = x * 1
    x[pick([0, slice(None, None, 2), ..., np.array([0, 0, -1])])] = y
    return x


def along(function):
    return lambda pick, x, y: function(x, pick([None, *range(x.ndim)]))


OPERATIONS = [
    *map(along, [np.sum, np.max, np.min, np.cumsum, np.argmax, np.any, np.all, np.nansum, np.flip]),
    *[lambda pick, x, y, f=f: f(x) for f in (np.transpose, np.ravel, np.diff, np.sort, np.abs, np.sign)],
    *[lambda pick, x, y, f=f: f(x) for f in (np.isnan, np.square, np.tril, np.diagonal, np.trace, F.relu)],
    *[
        lambda pick, x, y, f=f: f(x, y)
        for f in (np.add, np.subtract, np.maximum, np.fmin, np.matmul, np.less)
    ],
    lambda pick, x, y: np.roll(x, pick([-3, 1, 2]), -1),
    lambda pick, x, y: np.repeat(x, 2, 0),
    lambda pick, x, y: np.pad(x, pick([1, 2]), pick(["constant", "edge", "reflect", "wrap"])),
    lambda pick, x, y: np.clip(x, 0, 1),
    lambda pick, x, y: x.astype(pick("fd?")),
    lambda pick, x, y: (x > 0).astype(pick("bBhHiIlL")),
    lambda pick, x, y: x[..., :: pick([-2, -1, 2, 3])],
    lambda pick, x, y: x[pick([None, -1, slice(0), np.array([0, -1, 0])])],
    lambda pick, x, y: np.take_along_axis(x, np.argsort(x, -1), -1),
    lambda pick, x, y: np.stack([x, x], -1),
    lambda pick, x, y: np.concatenate([x, y]),
    lambda pick, x, y: np.where(x > 0, x, y),
    lambda pick, x, y: F.max_pool2d(x[None], 2, pick([1, 2]), pick([0, 1])),
    assigned,
]


def drawn(seed):
    """A function of two arrays that returns its gradient and every intermediate, and a maker of inputs."""
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    lengths = [pick([0, 1, 2, 3, 4, 5, 7, 10, 17]) for _ in range(2)]
    shapes = [[pick(lengths) for _ in range(pick(range(4)))] for _ in range(2)]
    dtypes, specials = [pick("fd"), pick("fd?Bhil")], pick([[], [np.nan, np.inf, -np.inf]])

    def inputs():
        pools = [np.array([*range(-3, 4)] * 5 + specials * (dtype in "fd")).astype(dtype) for dtype in dtypes]
        return [np.asarray(numbers.choice(pool, shape)) for pool, shape in zip(pools, shapes)]

    def result(values, operation, left, right, own_seed):
        return operation(random.Random(own_seed).choice, values[left], values[right])

    values, steps = list(map(tb.Tensor, inputs())), []
    for own_seed in range(seed, seed + 14):
        step = pick(OPERATIONS), pick(range(len(values))), pick(range(len(values))), own_seed
        try:
            value = result(values, *step)
        except (TypeError, ValueError, IndexError):  # these shapes or dtypes do not suit it
            continue
        if isinstance(value, tb.Tensor) and value.size < 5000 and value.ndim < 6:
            if step[0] is not assigned or value.dtype.kind == "f":
                values.append(value)
                steps.append(step)

    def f(x, y):
        values = [x, tb.Tensor(y)]
        for step in steps:
            values.append(result(values, *step))
        return sum(np.sum(value) for value in values if value.dtype.kind == "f"), values

    return tb.grad(f, has_aux=True), inputs


@pytest.mark.parametrize("bits", ["512", "256", "128"])
@given(st.integers(0, 2**32))
@np.errstate(all="ignore")
def test_values_dtypes_and_gradients(bits, seed):
    f, inputs = drawn(seed)
    with pytest.MonkeyPatch.context() as patch, guard_zones(patch):
        patch.setenv("TINYGRAD_BP_VECTOR_BITS", bits)
        compiled, given = tb.compile(f), inputs()
        assert compiled.prepare(*inputs()), compiled.report()
        (gradient, values), (eager_gradient, eager_values) = compiled(*given), f(*given)
    for ours, eager in zip([*values, gradient], [*eager_values, eager_gradient]):
        ours, eager = np.asarray(ours), np.asarray(eager)
        assert (ours.shape, ours.dtype) == (eager.shape, eager.dtype)
        scale = np.abs(eager * 1.0).max(initial=1, where=np.isfinite(eager))
        np.testing.assert_allclose(ours * 1.0, eager * 1.0, rtol=0, atol=1e-5 * scale)


def test_a_blend_of_bytes_compiles():
    """In a draft, this one stops the interpreter inside LLVM 22."""
    x = np.arange(100, dtype=np.uint8).reshape(10, 10)
    least = tb.compile(lambda x: np.min(x[3]))
    assert least.prepare(x)
    assert least(x) == 30
