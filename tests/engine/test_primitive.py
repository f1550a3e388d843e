"""Operations that users declare, and the guards around their code."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb

X = np.array([1.0, 2.0, 3.0])
cube = tb.primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x**2, elementwise=True)


def identity(g, out, x):
    return g


def test_one_rule_serves_values_tensors_and_every_order():
    a = tb.Value(2.0)
    cube(a).backward()
    assert (a.grad, cube(2.0), tb.grad(tb.grad(cube))(2.0), tb.jvp(cube, (2.0,), (1.0,))) == (
        12,
        8,
        12,
        (8, 12),
    )
    assert_array_equal(tb.vmap(tb.hessian(cube))(X), 6 * X)
    assert cube(tb.Tensor(X, dtype=np.float32)).dtype == np.float32


def test_foreign_code_settings_and_arguments_without_a_derivative():
    erf = np.vectorize(math.erf)
    picked = tb.primitive(
        "picked",
        lambda x, index, scale: scale * erf(x[index]),
        lambda g, out, x, index, scale: g * scale * (np.arange(3) == index) * np.exp(-x * x) * 2 / np.pi**0.5,
        None,
    )
    f = lambda x, index: picked(x, index, scale=2)
    slopes = np.diag(4 * np.exp(-X * X) / np.pi**0.5)
    assert_allclose(tb.vmap(tb.grad(f), (None, 0))(X, np.arange(3)), slopes)
    assert_allclose(tb.jvp(lambda x: f(x, 1), (X,), (X,))[1], slopes[1] @ X)


@pytest.mark.parametrize("elementwise", [False, True])
def test_arguments_may_broadcast(elementwise):
    rules = lambda g, out, x, y: g * y, lambda g, out, x, y: g * x
    times = tb.primitive("times", np.multiply, *rules, elementwise=elementwise)
    for mode in ("forward", "reverse"):
        assert_array_equal(tb.jacobian(times, mode=mode)(2.0, X), X)


def test_kernels_and_rules_may_write_to_their_arguments():
    def kernel(x):
        x *= x
        return x

    def rule(g, out, x):
        x *= 2
        g *= 2
        out *= 0
        return g * x / 2

    square = tb.primitive("square", kernel, rule)
    x, array = tb.Tensor(X, requires_grad=True), X.copy()
    y = square(x)
    (y + x * x + square(array)).sum().backward()
    assert_array_equal([x.data, array, y.data, x.grad], [X, X, X * X, 4 * X])
    assert_array_equal(tb.hessian(lambda x: (square(x) + x * x).sum())(X), 4 * np.eye(3))


def test_a_kernel_may_reuse_its_buffer_or_return_its_input():
    buffer, array = np.empty(3), X.copy()
    exp = tb.primitive("exp", lambda x: np.exp(x, out=buffer), lambda g, out, x: g * out)
    assert_allclose(tb.grad(lambda x: (exp(x) + exp(-x)).sum())(X), 2 * np.sinh(X))
    y = tb.primitive("second", lambda x, y: y, None, None)(tb.Tensor(X), array)
    array[:] = 0
    assert_array_equal(y.data, X)


def test_a_straight_through_estimator_may_return_booleans():
    step = tb.primitive("step", lambda x: x > 1.5, identity, elementwise=True)
    assert_array_equal(tb.grad(lambda x: (step(x) * X).sum())(X), X)


W = tb.Tensor(2.0, requires_grad=True)


@pytest.mark.parametrize(
    "kernel, rules, elementwise, message",
    [
        (np.sin, [], False, "one rule per argument"),
        (np.sin, [[identity]], False, "one rule per argument"),
        (np.sin, [identity, identity], False, "2 rule"),
        (lambda x: (x, x), [identity], False, "one array"),
        (lambda x: None, [identity], False, "one array"),
        (lambda x: x * 1j, [identity], False, "complex"),
        (lambda x: x * W, [identity], False, "Pass it as an argument"),
        (np.sum, [identity], True, "declared elementwise"),
        (np.sin, [lambda g, out, x: None], False, "returned NoneType"),
        (np.sin, [lambda g, out, x: (g,)], False, "returned tuple"),
        (np.sin, [lambda g, out, x: g.sum()], False, r"shape \(\)"),
        (np.sin, [lambda g, out, x: g[:, None] * x], False, r"shape \(3, 3\)"),
        (np.sin, [lambda g, out, x: g[:1]], True, r"shape \(1,\)"),
    ],
)
def test_mistakes_are_named(kernel, rules, elementwise, message):
    with pytest.raises((TypeError, ValueError), match=message):
        op = tb.primitive("mine", kernel, *rules, elementwise=elementwise)
        op(tb.Tensor(X, requires_grad=True)).sum().backward()


def test_a_tensor_passed_by_keyword_is_refused():
    with pytest.raises(TypeError, match="by position"):
        tb.primitive("scaled", lambda x, by: x * by, identity)(X, by=W)


def test_a_rule_that_leaves_the_graph_gives_no_silent_second_derivative():
    sine = tb.primitive("sine", np.sin, lambda g, out, x: g * math.cos(x), elementwise=True)
    assert tb.grad(sine)(0.0) == 1
    with pytest.raises(TypeError, match="out of the graph"):
        tb.grad(tb.grad(sine))(0.0)
