"""Updates as machine code: inside a compiled step, and inside an eager one that has run long enough."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import optim


def test_a_compiled_step_follows_the_rate_and_a_loaded_state(first_order_fit):
    eager, fit = first_order_fit(), first_order_fit()
    step = tb.compile(lambda: fit.optimizer.step(fit.closure_with_backward))
    start = fit.optimizer.state_dict()
    for count in range(8):
        for optimizer in (eager.optimizer, fit.optimizer):
            optimizer.lr *= 0.8
            if count == 5:
                optimizer.load_state_dict(start)
        step()
        assert_allclose(fit.weights(), eager.train(1), rtol=1e-12)
    assert "compiled, 6 steps" in step.report()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_schedule_can_run_inside_a_compiled_step(groups):
    params = [tb.Tensor(0.0, requires_grad=True) for _ in range(groups)]
    optimizer = optim.SGD([{"params": p, "lr": 1 + index} for index, p in enumerate(params)])

    @tb.compile
    def step():
        optimizer.zero_grad()
        sum(params).backward()
        optimizer.step()
        optimizer.lr = optimizer.lr / 2

    for _ in range(6):
        step()
    assert [p.item() for p in params] == [-(2 - 2**-5) * (1 + index) for index in range(groups)]
    assert "compiled" in step.report()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.1, nesterov=True),
        lambda params: optim.SGD(params, 0.1, 0.9, dampening=0.3, maximize=True),
        lambda params: optim.ExponentialSmoothing(params, 0.1),
        lambda params: optim.RMSprop(params, momentum=0.9, centered=True),
        lambda params: optim.Adam(params),
        lambda params: optim.AdamW(params, betas=(0.5, 0.25), amsgrad=True),
    ],
)
@np.errstate(all="ignore")
def test_a_warm_eager_step_gives_the_bits_of_a_cold_one(make, dtype):
    pytest.importorskip("llvmlite")
    rng = np.random.default_rng(0)
    cold = [tb.Tensor(rng.normal(size=shape), True, dtype) for shape in [(37, 9), (), (3,)]]
    warm = copy.deepcopy(cold)
    on_numpy, native = make(cold), make(warm)
    on_numpy._move.patience, native._move.patience = np.inf, 0
    held = warm[0].data
    for count in range(40):
        for p, q in zip(cold[:2], warm):
            p.grad = q.grad = (rng.normal(size=p.shape[::-1]) * 10.0 ** rng.integers(-44, 3, p.shape[::-1])).T
        cold[2].grad = warm[2].grad = None if count < 20 else np.array([np.nan, np.inf, 1])
        for optimizer in (on_numpy, native):
            optimizer.lr *= 0.99
            optimizer.step()
    assert "native" in native._move.compiled.report()
    assert_equal(native.state_dict(), on_numpy.state_dict())
    assert_equal([held, *[q.data for q in warm[1:]]], [p.data for p in cold])


def test_a_warm_optimiser_is_copied_converted_and_compiled_like_a_cold_one(first_order_fit):
    cold, warm = first_order_fit(), first_order_fit()
    cold.optimizer._move.patience, warm.optimizer._move.patience = np.inf, 0
    assert_array_equal(warm.train(5), cold.train(5))
    warm.model, warm.optimizer = pickle.loads(pickle.dumps((warm.model, warm.optimizer)))
    assert_array_equal(warm.train(5), cold.train(5))
    warm.model.astype(np.float32), cold.model.astype(np.float32)
    assert_array_equal(warm.train(5), cold.train(5))


def test_a_warm_step_between_forward_and_backward_leaves_the_graph_alone():
    p = tb.Tensor([1.0, 2.0], requires_grad=True)
    optimizer = optim.SGD([p], lr=0.5)
    optimizer._move.patience = 0
    for _ in range(6):
        before, loss = p.numpy(), (p * p).sum()
        p.grad = np.ones(2)
        optimizer.step()
        optimizer.zero_grad()
        loss.backward()
        assert_array_equal(p.grad, 2 * before)


def test_a_compiled_closure_serves_every_closure_optimiser(closure_fit):
    eager, fit = closure_fit(), closure_fit()
    closure = tb.compile(fit.closure_with_backward)
    for _ in range(4):
        fit.optimizer.step(closure)
    assert_allclose(fit.weights(), eager.train(4), rtol=1e-8)
    if isinstance(fit.optimizer, (optim.LBFGS, optim.AdaptiveRate)):
        assert "): compiled" in closure.report()


def test_compiling_a_closure_optimisers_step_falls_back_to_eager(closure_fit):
    eager, fit = closure_fit(), closure_fit()
    step = tb.compile(lambda: fit.optimizer.step(fit.closure))
    with pytest.warns(RuntimeWarning, match="chooses each step"):
        for _ in range(3):
            step()
    assert_array_equal(fit.weights(), eager.train(3))


@pytest.mark.parametrize("kind", [optim.Adam, optim.LBFGS, optim.Newton])
def test_values_train_alike_compiled_and_eagerly(kind):
    def train(wrap):
        a, b = tb.Value(1.0), tb.Value(2.0)
        optimizer = kind([a, b], lr=0.5)

        def closure():
            optimizer.zero_grad()
            loss = (a * b - 1) ** 2 + a**4 + b * b
            loss.backward()
            return loss

        step = wrap(lambda: optimizer.step(closure))
        for _ in range(5):
            step()
        return a.data, b.data

    assert_allclose(train(lambda f: tb.compile(f, quiet=kind.needs_closure)), train(lambda f: f), rtol=1e-12)
