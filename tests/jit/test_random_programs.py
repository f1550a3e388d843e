"""Compiled against eager, on random programs, shapes, dtypes and memory layouts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import agree, arrays, guard_zones, programs, sizes

import tinygrad_bp as tb
from tinygrad_bp.ops.products import contract
from tinygrad_bp.ops.shapes import windows

pytest.importorskip("llvmlite")
dtypes = st.sampled_from([np.float32, np.float64])
more = settings(max_examples=2 * settings().max_examples)


@pytest.fixture(params=["512", "256", "128"], autouse=True)
def vector_width(request, monkeypatch):
    monkeypatch.setenv("TINYGRAD_BP_VECTOR_BITS", request.param)
    with guard_zones(monkeypatch):
        yield


@more
@given(programs())
def test_values_and_gradients(program):
    f, inputs = program
    agree(tb.value_and_grad(f, argnums=tuple(range(len(inputs)))), inputs)


@given(programs(length=5))
def test_compiled_gradients_against_differences(program):
    f, inputs = program
    x, *others = [np.array(x, float) for x in inputs]
    gradient = tb.compile(tb.grad(f))
    assert gradient.prepare(x, *others)
    report = tb.check.gradcheck(lambda x: f(x, *others).item(), x, grad=lambda x: gradient(x, *others))
    assert report.verdict != "fail", report


@given(programs(length=4))
def test_second_derivatives(program):
    f, inputs = program
    agree(tb.grad(lambda *xs: np.sum(np.sin(tb.grad(f)(*xs)))), inputs)


@more
@given(st.data(), dtypes, sizes(70), sizes(70), sizes(70), st.sampled_from([(), (1,), (3,)]), st.booleans())
def test_matrix_products(data, dtype, rows, depth, columns, batch, biased):
    shapes = (*batch, rows, depth), (depth, columns), (columns,)
    inputs = [data.draw(arrays(shape, dtype)) for shape in shapes]
    agree(
        tb.value_and_grad(lambda a, b, c: np.sum(np.tanh((a @ b + c if biased else a @ b) / 8)), (0, 1)),
        inputs,
    )


@given(st.data(), dtypes)
def test_contractions_over_any_axes(data, dtype):
    roles = data.draw(st.lists(st.sampled_from([(0, 1), (0, 2), (1, 2), (0, 1, 2)]), min_size=1, max_size=5))
    lengths = [data.draw(sizes(9)) for _ in roles]
    labels = tuple(
        tuple(data.draw(st.permutations([label for label, role in enumerate(roles) if operand in role])))
        for operand in range(3)
    )
    inputs = [data.draw(arrays(tuple(lengths[label] for label in own), dtype)) for own in labels[:2]]
    agree(lambda a, b: contract(a, b, labels=labels), inputs)


@given(st.data(), dtypes, sizes(3), sizes(5), sizes(18), sizes(4), sizes(3))
def test_convolution_and_pooling(data, dtype, batch, channels, filters, size, step):
    side = data.draw(st.integers(size + 2 * step, 21))

    def net(x, w):
        patches = windows(x, size=(size, size), step=(step, step))
        y = contract(patches, w, labels=((0, 1, 2, 3, 4, 5), (6, 1, 4, 5), (0, 6, 2, 3)))
        return np.sum(np.max(windows(np.tanh(y / 9), size=(2, 2), step=(2, 2)), axis=(4, 5)) ** 2)

    shapes = (batch, channels, side, side), (filters, channels, size, size)
    agree(tb.value_and_grad(net, (0, 1)), [data.draw(arrays(shape, dtype)) for shape in shapes])


@pytest.mark.parametrize(
    "shape", [(70, 300, 130), (257, 129, 65), (3000, 40, 7), (5, 9000, 33), (256, 300, 256), (2500, 70, 90)]
)
def test_products_large_enough_for_packing_and_threads(shape):
    rows, depth, columns = shape
    random = np.random.default_rng(0)
    inputs = [random.normal(size=size).astype(np.float32) for size in [(rows, depth), (columns, depth)]]
    agree(tb.value_and_grad(lambda x, w: np.mean(np.tanh(x @ w.T / depth) ** 2), (0, 1)), inputs)


LONG_SUMS = {
    "sum": (lambda x: np.sum(x), [(3_000_000,)]),
    "bias": (tb.grad(lambda b, x: np.mean(x + b)), [(2,), (10**6, 2)]),
    "weights": (tb.grad(lambda w, x: np.mean(x @ w)), [(1, 2), (10**6 + 77, 1)]),
    "filters": (
        tb.grad(lambda w, x: np.mean(tb.nn.functional.conv2d(x, w))),
        [(8, 1, 3, 3), (500, 1, 30, 30)],
    ),
    "table": (tb.grad(lambda w, x: np.mean(w[(x > 1).astype(int)] ** 2)), [(2, 2), (10**6,)]),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_rounding_does_not_build_up_in_a_long_float32_sum(name):
    f, shapes = LONG_SUMS[name]
    inputs = [np.full(shape, 0.1, np.float32) for shape in shapes]
    compiled = tb.compile(f)
    assert compiled.prepare(*inputs)
    exact = f(*[x.astype(float) for x in inputs])
    np.testing.assert_allclose(compiled(*inputs), exact, rtol=2e-7 if name == "sum" else 2e-5)
