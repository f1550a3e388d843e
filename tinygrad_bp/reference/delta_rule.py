"""Backpropagation as it is derived on paper: the output delta, the hidden deltas, the weight gradients."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, numbers, shaped, within
from .network import Activation, Gain, Layers, Network, network


@dataclass(frozen=True)
class Backprop:
    """One forward and one backward pass. Every list has one entry per layer, first hidden layer first.

    `net_inputs` are z, `outputs` are y = f(z) and `deltas` are dE/dz, each patterns x units.
    `weight_grads` and `bias_grads` have the shapes of the weights and biases.
    """

    loss: float
    outputs: list[Array]
    deltas: list[Array]
    weight_grads: list[Array]
    bias_grads: list[Array]
    net_inputs: list[Array]


def backprop(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    gain: Gain = 1.0,
) -> Backprop:
    """The error of a layered net, with its outputs, deltas and gradients by the hand-derived delta rules.

    Rows of `x` are patterns, weights are out x in, and everything is computed in float64. `activation` is
    "sigmoid", "tanh", "symmetric", "relu" or "linear", and `gain` makes "tanh" tanh(gain * z); each is one
    value or one per layer. Every loss is summed over patterns and outputs:

    - "squared" is half the sum of squares.
    - "cross_entropy" has softmax outputs. `t` is rows of probabilities, or a vector of class labels.
    - "binary_cross_entropy" has logistic outputs.

    The two cross-entropies supply the output unit themselves: the last net input is the logit, and
    `outputs[-1]` holds probabilities. A single `activation` then names the hidden layers only, and a list
    ends in "linear" or in the loss's own unit ("softmax" or "sigmoid"), which mean the same.
    """
    return propagate(network(weights, biases, x, t, activation, loss, gain))


def propagate(net: Network) -> Backprop:
    """The forward pass, then the backward pass."""
    z, y = forward(net)
    deltas = backward(net, y, net.loss.delta(y[-1], net.t))
    weight_grads, bias_grads = gradients(net.x, y, deltas)
    return Backprop(net.loss.error(z[-1], y[-1], net.t), y, deltas, weight_grads, bias_grads, z)


def forward(net: Network) -> tuple[list[Array], list[Array]]:
    """Each layer's net input z and output y."""
    functions = [unit.f for unit in net.units[:-1]] + [net.loss.output]
    z, y = [], [net.x]
    for W, b, f in zip(net.weights, net.biases, functions):
        z.append(y[-1] @ W.T + b)
        y.append(f(z[-1]))
    return z, y[1:]


def backward(net: Network, y: list[Array], output_delta: Array) -> list[Array]:
    """The hidden delta rule: gather the deltas above through the weights, and multiply by the slope."""
    deltas = [output_delta]
    for layer in reversed(range(len(y) - 1)):
        deltas.insert(0, (deltas[0] @ net.weights[layer + 1]) * net.units[layer].slope(y[layer]))
    return deltas


def gradients(x: Array, y: list[Array], deltas: list[Array]) -> tuple[list[Array], list[Array]]:
    """A weight's gradient is the delta at its head times the signal at its tail, summed over patterns."""
    weight_grads = [delta.T @ below for delta, below in zip(deltas, [x, *y])]
    bias_grads = [delta.sum(axis=0) for delta in deltas]  # the signal from the bias neuron is always 1
    return weight_grads, bias_grads


def error(net: Network) -> float:
    """E, from a forward pass alone."""
    z, y = forward(net)
    return net.loss.error(z[-1], y[-1], net.t)


def gradient(net: Network) -> Array:
    """g = dE/dw, as one vector."""
    result = propagate(net)
    return net.pack(result.weight_grads, result.bias_grads)


def with_bias_neuron(x: ArrayLike) -> Array:
    """The patterns with x_0 = 1 put in front, which turns a bias into an ordinary weight w_0."""
    return np.insert(np.atleast_1d(numbers("x", x)), 0, 1.0, axis=-1)


def tanh_neuron_step(w: ArrayLike, x: ArrayLike, t: float, *, lr: float, gain: float = 1.0) -> Array:
    """The change in the weights of one neuron y = tanh(gain * (w_0 + w_1 x_1 + ...)) for one pattern.

    `w[0]` is the bias. The change is lr * gain * (t - y) * (1 - y^2) * x_i, with x_0 = 1.
    """
    within("lr", lr)
    within("gain", gain, low=-np.inf)
    signals = with_bias_neuron(x)
    if signals.ndim != 1:
        raise ValueError(f"x has shape {np.shape(x)}; expected one pattern, as a vector")
    w = shaped("w", w, signals.shape, "the bias and then one weight per input")
    target = shaped("t", t, (), "one number")
    y = np.tanh(gain * (w @ signals))
    return lr * gain * (target - y) * (1 - y**2) * signals
