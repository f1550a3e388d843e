"""The matrices behind the second-order rules, for models that treat examples alone and ones that do not."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.optim import derivatives, rows
from tinygrad_bp.optim.linearised import Linearised
from tinygrad_bp.optim.objective import Objective

rng = np.random.default_rng(0)
X, LONG, IMAGES = rng.normal(size=(7, 3)), rng.normal(size=(150, 3)), rng.normal(size=(7, 1, 4, 4))


def slope(model):
    return tb.grad(lambda x: model(x).sum())(X)


def mlp(*sizes):
    return lambda: nn.MLP([3, *sizes])


# name: (model, residuals, whether the examples are seen to be independent, or None if either will do)
CASES = {
    "one output": (mlp(4, 1), lambda m: m(X)[:, 0] - 1, True),
    "several chunks": (mlp(4, 2), lambda m: m(LONG), True),
    "flattened": (mlp(4, 2), lambda m: (m(X) - 1).ravel(), True),
    "examples in columns": (mlp(2), lambda m: np.tanh(m.parameters()[0] @ X.T), True),
    "as wide as the batch": (mlp(7, 2), lambda m: m(X), True),
    "shared twice": (mlp(3), lambda m: m(np.tanh(m(X))), True),
    "softmax": (mlp(4, 3), lambda m: nn.functional.softmax(m(X), -1), True),
    "derivative inside": (mlp(4, 1), slope, True),
    "masked branch": (mlp(2), lambda m: np.where(m(X) > 0, np.sqrt(m(X)), 0), True),
    "embedding": (lambda: nn.Embedding(4, 2), lambda m: m(np.arange(7) % 4) ** 2, True),
    "joined": (mlp(4, 2), lambda m: [m(X), np.ones(2), m(X[:4]), m.parameters()[0], 3.0], None),
    "checkpointed": (mlp(4, 2), lambda m: tb.checkpoint(m)(X), True),
    "convolution": (lambda: nn.Conv2d(1, 2, 3), lambda m: np.tanh(m(IMAGES)), None),
    "recurrent": (lambda: nn.GRU(4, 2), lambda m: m(IMAGES[:, 0])[0], None),
    "equilibrium": (lambda: nn.Equilibrium(3, 2), lambda m: m(X), None),
    "centred": (mlp(4, 2), lambda m: m(X) - m(X).mean(axis=0), False),
    "reversed": (mlp(4, 2), lambda m: m(X)[::-1], False),
    "running sum": (mlp(4, 2), lambda m: np.cumsum(m(X), axis=0), False),
    "one faint link": (mlp(4, 2), lambda m: (np.eye(7) + 1e-7 * np.eye(7, k=6)) @ m(X), False),
    "attention": (mlp(4, 2), lambda m: m(X) @ m(X).T, False),
    "batch norm": (
        lambda: nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.BatchNorm1d(2)),
        lambda m: m(X),
        False,
    ),
}


def objective_of(case, squared=True):
    tb.manual_seed(0)
    make, residuals, _ = CASES[case]
    model = make()
    closure = (lambda: residuals(model)) if squared else lambda: np.sin(residuals(model)).sum()
    return Objective(model.parameters(), closure, squared)


@pytest.mark.parametrize("case", CASES)
@np.errstate(invalid="ignore")
def test_the_jacobian_matches_differences(case, monkeypatch):
    monkeypatch.setattr(rows, "_CHUNK", 1)
    objective = objective_of(case)
    point, h = objective.at(objective.start), 1e-5
    J = derivatives.jacobian(point)
    moved = [[objective.at(point.w + s * e).values for e in np.eye(len(point.w))] for s in (h, -h)]
    assert_allclose(J.T, np.subtract(*moved) / (2 * h), rtol=1e-5, atol=1e-5)
    with np.errstate(all="ignore"):
        assert_allclose(J, tb.jacobian(point.trace)(point.w).reshape(J.shape), rtol=1e-9, atol=1e-10)
    if CASES[case][2] is not None:
        ((_, part),) = point.trace.parts()
        assert rows.by_rows(J, part) == CASES[case][2]


@pytest.mark.parametrize(
    "case", ["softmax", "derivative inside", "checkpointed", "equilibrium", "batch norm"]
)
def test_the_hessian_and_its_diagonal_match_differences(case, monkeypatch):
    monkeypatch.setattr(derivatives.jacobians, "CHUNK_BYTES", 20_000)
    objective = objective_of(case, squared=False)
    point, h = objective.at(objective.start, orders=2), 1e-5
    g, H = derivatives.gradient_and_hessian(point)
    moved = [[objective.loss_and_gradient(point.w + s * e)[1] for e in np.eye(len(g))] for s in (h, -h)]
    assert_allclose(g, objective.loss_and_gradient(point.w)[1], atol=1e-10)
    assert_allclose(H, np.subtract(*moved) / (2 * h), rtol=1e-5, atol=1e-5)
    assert_allclose(derivatives.gradient_and_diagonal(point), [g, H.diagonal()], atol=1e-10)


@pytest.mark.parametrize(
    "solve",
    [
        lambda w: optim.LevenbergMarquardt([w]).step(lambda: w - 1),
        lambda w: optim.Newton([w]).step(lambda: (w * w).sum()),
        lambda w: optim.least_squares(lambda x: x - 1, w.data),
    ],
)
def test_a_matrix_too_large_is_refused_before_it_is_allocated(solve):
    w = tb.Tensor(np.zeros(100_000), requires_grad=True)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match="100,000 x 100,000, or 74.5 GiB"):
            solve(w)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(60, 10), (12, 10), (10, 60)])
@pytest.mark.parametrize("mu", [1.0, 1e-6, 1e-18])
def test_damped_steps_keep_their_digits_when_ill_conditioned(shape, mu):
    rng = np.random.default_rng(1)
    U, V = (np.linalg.qr(rng.normal(size=(size, 10)))[0] for size in shape)
    sigma, r = np.logspace(0, -9, 10), rng.normal(size=10)
    exact = -V @ (sigma * r / (sigma**2 + mu))
    found = Linearised(U * sigma @ V.T, U @ r).damped_step(mu)
    assert np.linalg.norm(found - exact) < 1e-6 * np.linalg.norm(exact)
