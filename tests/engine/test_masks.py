"""Zeros made by a selection absorb NaN, in both modes; other zeros do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-4.0, 0.0, 4.0, 16.0])


def overwritten(x):
    y = np.sqrt(x)
    y[0] = 0.0
    y[1] = 0.0
    return y


SQUARE_ROOTS = {  # each sums to sqrt(x[2]) + sqrt(x[3])
    "where": lambda x: np.where(x > 0, np.sqrt(x), 0),
    "chain": lambda x: np.where(x > 0, np.exp(np.log(x) / 2), 0),
    "two paths": lambda x: (lambda root: np.where(x > 9, root, 0) + np.where(x == 4, root, 0))(np.sqrt(x)),
    "slice": lambda x: np.sqrt(x)[2:],
    "elements": lambda x: (lambda root: root[2] + root[3])(np.sqrt(x)),
    "gather": lambda x: np.sqrt(x)[[3, 2]],
    "mask": lambda x: np.sqrt(x)[X > 0],
    "shapes": lambda x: np.sqrt(x).reshape(2, 2).T[:, 1],
    "sum": lambda x: np.sqrt(x).reshape(2, 2).sum(axis=1)[1],
    "broadcast": lambda x: np.where(X[:, None] > 0, np.sqrt(x)[:, None] * np.full(2, 0.5), 0),
    "overwritten": overwritten,
    "selected first": lambda x: np.sqrt(np.where(x > 0, x, 0)),
    "relu first": lambda x: np.sqrt(x.relu()),
    "padded first": lambda x: np.sqrt(np.concatenate([np.zeros(2), x[2:]])),
}


@pytest.mark.parametrize("name", SQUARE_ROOTS)
def test_a_branch_not_taken_leaves_no_nan(name):
    f = lambda x: SQUARE_ROOTS[name](x).sum()
    slope, curvature = np.array([0, 0, 1 / 4, 1 / 8]), np.diag([0, 0, -1 / 32, -1 / 256])
    x = tb.Tensor(X, requires_grad=True)
    f(x).backward()
    assert_allclose(x.grad, slope)
    assert_allclose(tb.jvp(f, (X,), (np.ones(4),))[1], slope.sum())
    assert_allclose(tb.jacobian(f, mode="forward")(X), slope)
    assert_allclose(tb.vmap(tb.grad(f))(np.stack([X, X])), [slope, slope])
    assert_allclose(tb.grad(lambda xs: tb.vmap(f)(xs).sum())(np.stack([X, X])), [slope, slope])
    assert_allclose(tb.hessian(f)(X), curvature)
    assert_allclose(tb.hvp(f, (X,), (np.ones(4),)), curvature.sum(0))
    assert_allclose(tb.grad(lambda x: tb.grad(f)(x).sum())(X), curvature.sum(0))
    assert_allclose(tb.grad(tb.checkpoint(f))(X), slope)


@pytest.mark.parametrize("f", [lambda x: np.sqrt(x) ** 2, lambda x: 0 * np.sqrt(x)])
def test_an_ordinary_zero_does_not_hide_an_infinite_slope(f):
    assert np.isnan(tb.grad(f)(0.0))
    assert np.isnan(tb.jvp(f, (0.0,), (1.0,))[1])
    for mode in ("forward", "reverse"):
        assert np.isnan(tb.jacobian(f, mode=mode)(np.array([0.0, 1.0]))[0, 0])


def test_an_element_is_live_if_any_path_uses_it():
    def f(x):
        root = np.sqrt(x)
        return root[2] + root.sum()

    assert_allclose(tb.grad(f)(X), [np.nan, np.inf, 1 / 2, 1 / 8])


def test_a_parameter_shared_with_a_dead_branch():
    assert tb.grad(lambda a: np.where(X > 0, a * np.sqrt(X), 0).sum())(1.0) == 6


def test_a_value_on_a_dead_branch():
    a = tb.Value(-4.0)
    np.where(a > 0, np.sqrt(a), 3 * a).backward()
    assert a.grad == 3
