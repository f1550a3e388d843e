"""checkpoint saves memory and changes no gradient."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb


def sines(x, count=10):
    for _ in range(count):
        x = np.sin(x)
    return x


def repeated(f, times):
    def run(x):
        for _ in range(times):
            x = f(x)
        return x

    return run


def by_backward(f, x):
    t = tb.Tensor(x, requires_grad=True)
    f(t).sum().backward()
    return t.grad


def by_grad(f, x):
    return tb.grad(lambda x: f(x).sum())(x)


def through_vmap(f, x):
    return by_grad(tb.vmap(f), x[None])[0]


def measured(differentiate, f):
    """The gradient, and the peak memory in arrays."""
    x = np.linspace(0, 1, 10_000)
    tracemalloc.start()
    try:
        return differentiate(f, x), tracemalloc.get_traced_memory()[1] / x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("differentiate", [by_backward, by_grad, through_vmap])
def test_memory_is_one_stretch_and_the_joints(differentiate):
    expected, plain = measured(differentiate, repeated(sines, 10))
    found, peak = measured(differentiate, repeated(tb.checkpoint(sines), 10))
    assert_array_equal(found, expected)
    assert plain > 100 and peak < 30


def test_nested_checkpoints_save_more():
    f = np.sin
    for _ in range(4):
        f = tb.checkpoint(repeated(f, 4))
    found, peak = measured(by_grad, f)
    assert_array_equal(found, measured(by_grad, repeated(np.sin, 256))[0])
    assert peak < 30


def test_each_operation_is_computed_once_more(monkeypatch):
    calls = []
    monkeypatch.setattr(tb.ops.elementwise.sin, "kernel", lambda x: calls.append(1) or np.sin(x))
    by_grad(repeated(tb.checkpoint(repeated(np.sin, 5)), 4), np.ones(2))
    assert len(calls) == 40


def test_a_users_kernel_is_not_run_again():
    random = np.random.default_rng(0)
    noisy = tb.primitive("noisy", lambda x: x * random.normal(), lambda g, out, x: g * out / x)
    value, slope = tb.value_and_grad(tb.checkpoint(lambda x: np.square(noisy(x * 1))))(2.0)
    assert slope == pytest.approx(value)  # c**2 * x**2 and its slope are equal at x = 2


def test_captured_tensors_are_used_as_they_were():
    weights = [tb.Tensor(float(k), requires_grad=True) for k in (2, 3, 5)]
    scale, y = np.ones(()), 1.0
    for w in weights:
        y = tb.checkpoint(lambda y: (y + 0) * (w + 0) * scale)(y)  # noqa: B023 (`w` moves on, on purpose)
    scale[...] = weights[0].data[...] = 0
    y.backward(retain_graph=True)
    y.backward()
    assert [w.grad for w in weights] == [30, 20, 12]
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_randomness_is_replayed_and_buffers_are_written_once():
    count, x = tb.Tensor(0), tb.Tensor(np.ones(5), requires_grad=True)

    @tb.checkpoint
    def noisy(x):
        count.data += 1
        return (x + 0) * tb.randn(5) + 0

    tb.manual_seed(0)
    y = noisy(x)
    y.sum().backward()
    following = tb.randn(5)
    assert_array_equal(x.grad, y.data)
    assert count.item() == 1
    tb.manual_seed(0)
    assert [tb.randn(5).tolist() for _ in range(2)] == [y.tolist(), following.tolist()]


def test_trees_side_results_and_retained_gradients():
    def gradients(wrap):
        x, kept = tb.Tensor([0.5, 1.0], requires_grad=True), []

        def f(x, power):
            kept.append(sines(x))
            kept[0].retain_grad()
            return {"a": kept[0] ** power, "b": [np.exp(kept[0])[1], x, "text"]}

        result = wrap(f)(x, power=2)
        (result["a"].sum() * result["b"][0] + (kept[0] * result["b"][1]).sum()).backward()
        return x.grad, kept[0].grad

    assert_allclose(gradients(tb.checkpoint), gradients(lambda f: f), rtol=0)


def written(a, b):
    a = a.copy()
    a[0] = b[1]
    a[1] += a[0]
    return a


STEPS = [
    lambda a, b: np.sin(a * b),
    lambda a, b: np.where(a > b, a, b[::-1]),
    lambda a, b: a - b.mean(),
    written,
]
STEP = st.tuples(st.sampled_from(STEPS), st.integers(1, 5), st.integers(1, 5))
PROGRAM = st.lists(st.recursive(STEP, lambda part: st.lists(part, max_size=4), max_leaves=8), max_size=4)


@given(PROGRAM)
def test_any_nesting_of_checkpoints_changes_no_derivative(program):
    def derivatives(wrap):
        def run(block, values):
            for part in block:
                if isinstance(part, list):
                    wrap(run)(part, values)  # `values` also takes results out by the back door
                else:
                    step, i, j = part
                    values.append(step(values[-i], values[-j]))
            return values[-2:]

        f = lambda x: sum(run(program, [x * k for k in range(1, 6)])) @ x
        x = np.linspace(-1, 2, 8)
        gradients = by_backward(f, x), through_vmap(f, x), tb.jacobian(f, mode="forward")(x)
        return [*gradients, tb.hvp(f, (x,), (x,)), *tb.hessian(f)(x)]

    assert_allclose(derivatives(tb.checkpoint), derivatives(lambda f: f), rtol=1e-10, atol=1e-10)
