import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import nn, reference
from tinygrad_bp.check import audit, strategies

rng = np.random.default_rng(0)
X, T = rng.normal(size=(5, 3)), rng.random((5, 2))


@pytest.fixture
def model():
    tb.manual_seed(0)
    return nn.MLP([3, 4, 4, 2], "sigmoid", "sigmoid")


def student(skip_slope_in=None, scale=1.0):
    def backprop(weights, biases, x, t):
        ys = [x]
        for w, b in zip(weights, biases):
            ys.append(1 / (1 + np.exp(-ys[-1] @ w.T - b)))
        error, grads = scale * (ys[-1] - t), []
        for layer in range(len(weights), 0, -1):
            delta = error * (1 if layer == skip_slope_in else ys[layer] * (1 - ys[layer]))
            grads.insert(0, (delta.T @ ys[layer - 1], delta.sum(0)))
            error = delta @ weights[layer - 1]
        return grads

    return backprop


@given(
    strategies.small_nets(activations=["sigmoid", "tanh", "symmetric", "relu", "linear"], weights="wide")
    | strategies.small_nets(),
    st.sampled_from(["squared", "cross_entropy", "binary_cross_entropy"]),
)
def test_the_reference_agrees_on_any_net_even_a_saturated_one(net, loss):
    layers = []
    for weight, bias, activation in zip(net.weights, net.biases, net.activation):
        layers += nn.MLP(weight.shape[::-1], output=activation)
        linear = [layer for layer in layers if isinstance(layer, nn.Linear)][-1]
        linear.weight.data, linear.bias.data = weight, bias
    layers = layers if loss == "squared" else layers[: layers.index(linear) + 1]
    result = audit(nn.Sequential(*layers), net.x, net.t, loss=loss)
    assert result, result
    assert len(result.rows) == 4 * len(net.weights)


def test_custom_modules_gains_missing_biases_and_labels():
    class Net(nn.Module):
        def __init__(self):
            self.a, self.b, self.c = nn.Linear(3, 4, bias=False), nn.Linear(4, 4), nn.Linear(4, 2)
            self.unit = nn.Tanh(gain=1.5)

        def forward(self, x):
            return self.c(self.b(self.unit(self.a(x))).sigmoid())

    net = Net().astype(np.float32)
    state = net.state_dict()
    assert audit(net, X, [0, 1, 1, 0, 1], loss="cross_entropy")
    np.testing.assert_equal(net.state_dict(), state)
    assert all(p.grad is None and p.dtype == np.float32 for p in net.parameters())


@pytest.mark.parametrize("layer", [None, 1, 2, 3])
def test_the_first_layer_to_differ_going_backward_is_marked(model, layer):
    result = audit(model, X, T, student(skip_slope_in=layer))
    assert (result.first_difference, result.ok) == (layer, layer is None)
    assert str(result).count("first to differ") == (0 if layer is None else 2)


@pytest.mark.parametrize(
    "scale, words", [(-1, "t - y for y - t"), (0.4, "2/N"), (0.1, "1/(NK)"), (1.001, "1.001 x")]
)
def test_a_constant_ratio_is_explained(model, scale, words):
    result = audit(model, X, T, student(scale=scale))
    assert result.ratio == pytest.approx(scale)
    assert words in str(result)


def test_an_error_in_a_vanishing_gradient_is_still_seen():
    tb.manual_seed(0)
    deep = nn.MLP([3, *[30] * 20, 2], "sigmoid", "sigmoid")
    assert audit(deep, X, T, student())
    assert audit(deep, X, T, student(skip_slope_in=1)).first_difference == 1


def test_transposed_gradients_and_a_different_forward_pass(model):
    def transposed(*net):
        return [g.T for g in reference.backprop(*net).weight_grads], reference.backprop(*net).bias_grads

    assert "transposed" in str(audit(model, X, T, transposed))
    result = audit(model, X, T, lambda w, b, x, t: reference.backprop(w, b, x, t, "tanh"))
    assert result.first_difference == 1 and "forward passes differ" in str(result)


def test_a_broken_engine_rule_is_seen(model, monkeypatch):
    monkeypatch.setattr(tb.ops.OPERATIONS["sigmoid"], "rules", (lambda g, out, x: g * out,))
    assert audit(model, X, T).first_difference == 3


def test_misuse_is_explained(model):
    for call, message in [
        (lambda: audit(np.tanh, X, T), "nn.Linear"),
        (lambda: audit(model, X, T[:3]), "one target for each"),
        (lambda: audit(model, X.T, T), "one row of 3"),
        (lambda: audit(model, X, T, loss="mse"), "expected one of"),
        (lambda: audit(model, X, T, lambda *net: None), "must return"),
        (lambda: audit(nn.MLP([3, 4, 2], "gelu"), X, T), "reference's activations"),
        (lambda: audit(nn.MLP([3, 2]), X, [0, 1, 2, 0, 1], loss="cross_entropy"), "expected 0 to 1"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
