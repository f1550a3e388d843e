"""What a closure may do, and what happens when it goes wrong."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import optim


def test_a_closure_may_call_backward_log_and_run_under_no_grad(closure_fit):
    plain, fit = closure_fit(), closure_fit()
    log = []

    def closure():
        result = fit.closure_with_backward()
        log.append(result.sum().item())
        return result

    for _ in range(3):
        before = fit.loss().item()
        with tb.no_grad():
            assert float(fit.optimizer.step(closure)) == pytest.approx(before)
    assert len(log) >= 6
    assert_array_equal(fit.weights(), plain.train(3))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_leaves_everything_as_it_was(closure_fit, error):
    fit = closure_fit()
    weights, state, calls = fit.train(2), fit.optimizer.state_dict(), itertools.count()

    def closure():
        if next(calls) == (3 if isinstance(fit.optimizer, optim.LBFGS) else 1):
            raise error
        return fit.closure()

    with pytest.raises(error):
        fit.optimizer.step(closure)
    assert_array_equal(fit.weights(), weights)
    assert_equal(fit.optimizer.state_dict(), state)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        lambda params: optim.AdaptiveRate(params, lr=100),
        lambda params: optim.DiagonalNewton(params, lr=1, damping=0),
        optim.Newton,
        optim.LevenbergMarquardt,
        lambda params: optim.LBFGS(params, lr=100),
        lambda params: optim.LBFGS(params, line_search_fn=None),
    ],
)
def test_steps_out_of_the_domain_are_rejected(make):
    w = tb.Tensor([8.0], requires_grad=True)
    optimizer, visited = make([w]), []

    def closure():
        visited.append(w.item())
        return np.log(w) if optimizer.wants_residuals else (w - np.log(w)).sum()

    for _ in range(60):
        optimizer.step(closure)
        assert w.item() > 0
    assert min(visited) < 0
    assert w.item() == pytest.approx(1, abs=0.3 if isinstance(optimizer, optim.AdaptiveRate) else 1e-4)


def test_a_loss_that_is_not_finite_at_the_start_moves_nothing(closure_fit):
    fit = closure_fit()
    before, fit.y[0] = fit.weights(), np.nan
    assert np.isnan(fit.optimizer.step(fit.closure).item())
    assert fit.optimizer.stalled
    assert_array_equal(fit.weights(), before)


@pytest.mark.parametrize("kind", [optim.Newton, optim.LevenbergMarquardt, optim.LBFGS])
def test_a_stalled_optimiser_starts_again_on_new_data(kind):
    w = tb.Tensor([0.0, 5.0], requires_grad=True)
    optimizer = kind([w])
    for target in (1, 2):
        for _ in range(12):
            optimizer.step(lambda t=target: w - t if kind.wants_residuals else ((w - t) ** 2).sum())
        assert optimizer.stalled
        assert np.sum((w.data - target) ** 2) < 1e-9  # LBFGS's tolerance_change


def test_every_evaluation_in_a_step_draws_the_same_numbers(closure_fit):
    fit, draws = closure_fit(), [set(), set()]
    for drawn in draws:
        fit.optimizer.step(lambda drawn=drawn: drawn.add(tb.rand().item()) or fit.closure())
    assert len(draws[0]) == len(draws[1]) == 1 and draws[0] != draws[1]


def test_rejected_trials_leave_no_trace_in_running_statistics():
    tb.manual_seed(0)
    model = tb.nn.Sequential(tb.nn.Linear(2, 3), tb.nn.BatchNorm1d(3), tb.nn.Linear(3, 1))
    x = np.random.default_rng(0).normal(size=(8, 2))
    optimizer = optim.AdaptiveRate(model.parameters(), lr=1e300)
    optimizer.step(lambda: (model(x) ** 2).sum())
    assert all(np.isfinite(array).all() for array in model.state_dict().values())
    assert model.state_dict()["1.num_batches_tracked"] == 1


def test_closures_that_cannot_work_are_explained(closure_fit):
    fit = closure_fit()
    with pytest.raises(TypeError, match=r"optimizer.step\(lambda"):
        fit.optimizer.step()
    with pytest.raises(TypeError, match="returned None"):
        fit.optimizer.step(lambda: None)
    for unconnected in (lambda: fit.closure().numpy(), closure_fit().closure):
        with pytest.raises(ValueError, match="does not depend on any parameter"):
            fit.optimizer.step(unconnected)
    stale = fit.closure()
    with pytest.raises(RuntimeError, match="outside it"):
        fit.optimizer.step(lambda: stale)
    if fit.optimizer.wants_residuals:
        with pytest.raises(ValueError, match="residuals"):
            fit.optimizer.step(fit.loss)
    else:
        with pytest.raises(ValueError, match="one number"):
            fit.optimizer.step(fit.residuals)


def test_lbfgs_takes_the_gradient_that_a_closure_leaves():
    w = tb.Tensor([0.0], requires_grad=True)

    def closure():
        w.grad = 2 * (w.data - 3)
        return (w.item() - 3) ** 2

    optim.LBFGS([w]).step(closure)
    assert w.item() == pytest.approx(3)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("kind", [optim.Newton, optim.LBFGS])
def test_rosenbrock_over_a_value_and_a_tensor(kind, backward):
    a, b = tb.Value(-1.2), tb.Tensor(1.0, requires_grad=True)

    def closure():
        loss = 100 * (b - a * a) ** 2 + (1 - a) ** 2
        if backward:
            loss.backward()
        return loss

    optimizer = kind([a, b])
    for _ in range(30):
        optimizer.step(closure)
    assert (a.data, b.item()) == pytest.approx((1, 1), abs=1e-4)


def test_undamped_newton_finishes_a_quadratic_in_one_step():
    A, w = np.array([[3.0, 1], [1, 2]]), tb.Tensor([5.0, -7.0], requires_grad=True)
    optim.Newton([w], damping=0).step(lambda: w @ A @ w / 2 - w.sum())
    assert_allclose(w.data, np.linalg.solve(A, [1, 1]), rtol=1e-13)


def test_the_adaptive_rate_tolerates_a_small_rise_in_a_negative_loss():
    w = tb.Tensor(1.0, requires_grad=True)
    optim.AdaptiveRate([w], lr=1.25).step(lambda: w * w - 100)
    assert w.item() == -1.5


def test_scipy_minimize_takes_our_gradients_and_hessian_vector_products():
    optimize = pytest.importorskip("scipy.optimize")
    f = lambda w: np.sum(100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2)
    hessp = lambda w, v: tb.hvp(f, (w,), (v,))
    start = np.array([1.3, 0.7, 0.8, 1.9])
    assert_allclose(hessp(start, start), optimize.rosen_hess_prod(start, start))
    result = optimize.minimize(tb.value_and_grad(f), start, jac=True, hessp=hessp, method="trust-ncg")
    assert result.success
    assert_allclose(result.x, 1, rtol=1e-4)
