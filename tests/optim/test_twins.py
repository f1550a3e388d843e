"""Each rule follows the trajectory of its hand-derived twin, over Tensors and over Values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import optim, reference
from tinygrad_bp.ops.elementwise import sigmoid

UNITS = {
    "sigmoid": lambda z, gain: sigmoid(z),
    "symmetric": lambda z, gain: sigmoid(z) - 0.5,
    "tanh": lambda z, gain: np.tanh(gain * z),
    "linear": lambda z, gain: z,
}
rates = st.floats(0.01, 0.3)
fractions = st.sampled_from([0.0, 0.5, 0.9])


@st.composite
def nets(draw, depths=(1, 2, 3), widest=3):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = rng.integers(1, widest + 1, draw(st.sampled_from(depths)) + 1)
    count = draw(st.sampled_from([2, 3, 7]))
    return {
        "weights": [rng.normal(size=shape) for shape in zip(sizes[1:], sizes)],
        "biases": [rng.normal(size=size) for size in sizes[1:]],
        "x": rng.normal(size=(count, sizes[0])),
        "t": rng.uniform(size=(count, sizes[-1])),
        "activation": [draw(st.sampled_from(list(UNITS))) for _ in sizes[1:]],
        "gain": draw(st.floats(0.5, 1.5)),
    }


def flat(weights, biases):
    return np.concatenate([np.ravel(part) for pair in zip(weights, biases) for part in pair])


class OfTensors:
    def __init__(self, net):
        self.net = net
        arrays = [part for pair in zip(net["weights"], net["biases"]) for part in pair]
        self.params = [tb.Tensor(array, requires_grad=True) for array in arrays]

    def residuals(self):
        y = self.net["x"]
        for W, b, name in zip(self.params[::2], self.params[1::2], self.net["activation"]):
            y = UNITS[name](y @ W.T + b, self.net["gain"])
        return y - self.net["t"]

    def loss(self):
        return 0.5 * (self.residuals() ** 2).sum()


class OfValues:
    def __init__(self, net):
        self.net = net
        self.params = [tb.Value(w) for w in flat(net["weights"], net["biases"])]

    def residuals(self):
        found = []
        for y, targets in zip(self.net["x"].tolist(), self.net["t"].tolist()):
            params = iter(self.params)
            for W, name in zip(self.net["weights"], self.net["activation"]):
                sums = [sum(next(params) * below for below in y) for _ in W]
                y = [UNITS[name](z + next(params), self.net["gain"]) for z in sums]
            found += [out - target for out, target in zip(y, targets)]
        return found

    def loss(self):
        return 0.5 * sum(r * r for r in self.residuals())


def follow(kind, net, run, make, rtol=1e-9):
    """Step beside `run`, for as long as the twin's decisions rest on more than rounding."""
    model = kind(net)
    optimizer = make(model.params)
    for step in range(1, run.steps + 1):
        before, after = run.loss[step - 1 : step + 1]
        if not 1e-12 < after < 1e6 or (run.accepted[step] and abs(before - after) < 1e-11 * before):
            break
        if optimizer.needs_closure:
            loss = optimizer.step(model.residuals if optimizer.wants_residuals else model.loss)
        else:
            optimizer.zero_grad()
            loss = model.loss()
            loss.backward()
            optimizer.step()
        expected = flat(run.weights[step], run.biases[step])
        found = np.concatenate([np.ravel(p.data) for p in model.params])
        np.testing.assert_allclose(found, expected, rtol=0, atol=rtol * np.abs(expected).max())
        assert loss.item() == pytest.approx(before, rel=1e-5)
        assert optimizer.lr == pytest.approx(run.lr[step])
        assert optimizer.param_groups[0].get("damping", 0) == pytest.approx(run.damping[step], abs=0)
        if np.abs(expected).max() > 10:  # saturated: the textbook slope y * (1 - y) has lost its digits
            break


kinds = st.sampled_from([OfTensors, OfTensors, OfValues])


@given(kinds, nets(), rates, fractions)
def test_momentum(kind, net, lr, momentum):
    run = reference.train_descent(**net, steps=6, lr=lr, momentum=momentum)
    follow(kind, net, run, lambda params: optim.SGD(params, lr, momentum))


@given(kinds, nets(), rates, fractions)
def test_smoothing(kind, net, lr, alpha):
    run = reference.train_smoothing(**net, steps=6, lr=lr, alpha=alpha)
    follow(kind, net, run, lambda params: optim.ExponentialSmoothing(params, lr, alpha))


@given(kinds, nets(), st.floats(0.01, 20), fractions, st.sampled_from([1, 1.04]))
def test_adaptive_rate(kind, net, lr, momentum, max_rise):
    settings = {"lr": lr, "momentum": momentum, "max_rise": max_rise}
    run = reference.train_adaptive_rate(**net, steps=10, **settings)
    follow(kind, net, run, lambda params: optim.AdaptiveRate(params, **settings))


@given(kinds, nets(widest=2), rates)
def test_diagonal_newton_uses_the_exact_diagonal(kind, net, lr):
    run = reference.train_diagonal_newton(**net, steps=2, lr=lr, diagonal="exact")
    follow(kind, net, run, lambda params: optim.DiagonalNewton(params, lr))


@given(nets(depths=(1, 2)), rates)
def test_diagonal_newton_is_becker_and_lecuns_rule_on_two_layers(net, lr):
    run = reference.train_diagonal_newton(**net, steps=3, lr=lr)
    follow(OfTensors, net, run, lambda params: optim.DiagonalNewton(params, lr))


def test_diagonal_newton_parts_from_the_backpropagated_diagonal_below_the_top_two_layers():
    rng = np.random.default_rng(0)
    weights, biases = rng.normal(size=(3, 2, 2)), rng.normal(size=(3, 2))
    x, t = rng.normal(size=(2, 5, 2))
    net = {"weights": [*weights], "biases": [*biases], "x": x, "t": t, "activation": ["tanh"] * 3, "gain": 1}
    model, run = OfTensors(net), reference.train_diagonal_newton(**net, steps=1)
    optim.DiagonalNewton(model.params, lr=1).step(model.loss)
    agrees = [np.allclose(W.data, twin, rtol=1e-10) for W, twin in zip(model.params[::2], run.weights[1])]
    assert agrees == [False, True, True]


@given(kinds, nets(widest=2))
def test_newton(kind, net):
    follow(kind, net, reference.train_newton(**net, steps=3), optim.Newton, rtol=1e-7)


@given(kinds, nets(), st.booleans(), st.sampled_from([3, 10]))
def test_levenberg_marquardt(kind, net, scaled, factor):
    settings = {"scaled": scaled, "factor": factor}
    run = reference.train_levenberg_marquardt(**net, steps=3, **settings)
    follow(kind, net, run, lambda params: optim.LevenbergMarquardt(params, **settings), rtol=1e-7)


def test_the_comparison_can_fail():
    net = {"weights": [np.ones((1, 1))], "biases": [np.ones(1)], "x": np.ones((1, 1)), "t": np.zeros((1, 1))}
    net |= {"activation": ["tanh"], "gain": 1}
    run = reference.train_smoothing(**net, steps=3, lr=0.1, alpha=0.9)
    with pytest.raises(AssertionError):  # dampening leaves the first step whole, so it is not smoothing
        follow(OfTensors, net, run, lambda params: optim.SGD(params, 0.1, 0.9, dampening=0.9))
