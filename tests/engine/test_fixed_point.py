"""Implicit differentiation, held to closed forms and to the unrolled iteration."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb

rng = np.random.default_rng(0)
W, X = rng.normal(size=(3, 3)) / 5, rng.normal(size=3)


def root(a):
    return tb.fixed_point(lambda y: y - 0.2 * (y * y - a), 1.0, tol=1e-14)


def unrolled(f, y, *args):
    for _ in range(60):
        y = f(y, *args)
    return y


def forward(f):
    return lambda x: tb.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize("derivatives", [[tb.grad] * 3, [forward] * 3, [tb.grad, forward, tb.grad]])
def test_derivatives_of_every_order(derivatives):
    f = root
    for derivative, expected in zip(derivatives, [1 / 4, -1 / 32, 3 / 256]):
        f = derivative(f)
        assert f(4.0) == pytest.approx(expected, rel=1e-11)


def test_arguments_and_captured_tensors_get_gradients_and_the_start_gets_none():
    def gradients(solve):
        w, x, start = (tb.Tensor(data, requires_grad=True) for data in (W, X, X))
        loss = (solve(lambda y, x: np.tanh(w @ y + x), start, x) ** 2).sum()
        w.data[...] = 9
        loss.backward()
        return np.append(w.grad, x.grad), start.grad

    found, start = gradients(tb.fixed_point)
    assert_allclose(found, gradients(unrolled)[0], rtol=1e-8)
    assert start is None


@pytest.mark.parametrize(
    "transform",
    [
        tb.hessian,
        lambda f: tb.jacobian(f, mode="forward"),
        lambda f: lambda x: tb.vmap(tb.jacobian(f))(np.stack([x, -2 * x])),
        lambda f: lambda x: tb.jacobian(tb.vmap(tb.vmap(f)))(np.stack([x, -2 * x])[None]),
    ],
)
def test_a_tree_of_states_under_other_transforms(transform):
    def using(solve):
        def f(x):
            step = tb.checkpoint(
                lambda s: {"v": np.tanh(W @ s["v"] + x * s["k"]), "k": np.cos(s["v"][0]) / 3}
            )
            state = solve(step, {"k": 0.0, "v": np.zeros(3)})
            return state["v"] * state["k"]

        return transform(f)(X)

    assert_allclose(using(tb.fixed_point), using(unrolled), rtol=1e-7, atol=1e-9)


def test_a_tiny_gradient_is_as_accurate_as_a_large_one():
    slopes = tb.vmap(tb.grad(lambda a, scale: scale * root(a)), (None, 0))(4.0, np.array([1e-30, 0, 1]))
    assert_allclose(slopes, [0.25e-30, 0, 0.25], rtol=1e-11)


def test_float32_settles_at_its_own_precision():
    f = lambda x: tb.fixed_point(lambda y, x: np.tanh(y * 0.9 + x), 0, x, tol=1e-12).sum()
    value, gradient = tb.value_and_grad(f)(np.float32(X))
    assert value.dtype == gradient.dtype == np.float32
    assert_allclose(gradient, tb.grad(f)(X), rtol=1e-4)


def test_a_function_that_ignores_or_assigns_to_the_state():
    def assigning(y, x):
        y[0] = y[1] / 2
        y[1] = x
        return y

    assert tb.grad(lambda x: tb.fixed_point(lambda y: x * x, 0.0))(3.0) == 6
    assert_allclose(tb.jacobian(lambda x: tb.fixed_point(assigning, np.zeros(2), x))(3.0), [0.5, 1])


def test_memory_does_not_grow_with_the_iterations():
    def peak(rate):
        tracemalloc.start()
        tb.grad(lambda x: tb.fixed_point(lambda y: rate * y + x, 0.0).sum())(np.ones(10_000))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(0.95) < 1.1 * peak(0.01)


def test_each_loop_says_when_it_does_not_settle():
    with pytest.raises(tb.ConvergenceError, match="The fixed point did not settle in 20 iterations"):
        tb.fixed_point(lambda y: -y, 1.0, max_iter=20)
    with pytest.raises(tb.ConvergenceError, match="NaN or infinite"):
        tb.fixed_point(lambda y: y * y, 2.0)
    unstable = lambda x: tb.fixed_point(lambda y: 2 * y + x, 0.0, max_iter=50)  # it starts on the point
    assert unstable(0.0) == 0
    with pytest.raises(tb.ConvergenceError, match="gradient"):
        tb.grad(unstable)(0.0)
    with pytest.raises(tb.ConvergenceError, match="tangent"):
        forward(unstable)(0.0)


def test_a_nan_from_downstream_is_passed_on():
    slopes = tb.vmap(tb.grad(lambda a, scale: scale * root(a)), (None, 0))(4.0, np.array([np.nan, 1]))
    assert_allclose(slopes, [np.nan, 0.25])


def test_a_slow_runaway_is_not_taken_for_a_fixed_point():
    with pytest.raises(tb.ConvergenceError):
        tb.fixed_point(lambda y: y + 1, 0.0)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="must keep them"):
        tb.fixed_point(lambda y: np.concatenate([y, y]), X)
    with pytest.raises(ValueError, match="nested like"):
        tb.fixed_point(lambda y: y[0], (X, X))
    with pytest.raises(ValueError, match="max_iter"):
        tb.fixed_point(np.cos, 1.0, max_iter=0)


@pytest.mark.parametrize("scale, dtype, accuracy", [(1e-12, np.float64, 1e-8), (1e-6, np.float32, 1e-4)])
def test_a_small_state_is_solved_to_its_own_size(scale, dtype, accuracy):
    solve = lambda a: tb.fixed_point(lambda y, a: a * y + scale, 0.0, a)
    found = tb.value_and_grad(solve)(dtype(0.9))
    np.testing.assert_allclose(found, (10 * scale, 100 * scale), rtol=accuracy)


def test_a_small_state_that_rounding_keeps_moving_still_settles():
    flips = iter(np.tile([1e-16, -1e-16], 20))
    assert tb.fixed_point(lambda y: 0.1 * y + next(flips), 0.0) == pytest.approx(0, abs=1e-15)
