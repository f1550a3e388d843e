"""The Jacobian, the Hessian and its diagonal, by hand.

Parameters are in the order W_1, b_1, W_2, b_2, ..., each row by row, without the biases if they are frozen.
"""

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array
from .delta_rule import Backprop, backward, forward, gradients, propagate
from .network import Activation, Gain, Layers, Network, network


def jacobian(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    *,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> tuple[Array, Array]:
    """The residuals r = y - t, flattened pattern by pattern, and J = dr/dw, residuals x parameters.

    Parameters are in the order W_1, b_1, W_2, b_2, ..., each row by row; frozen biases are left out.
    """
    return residuals_and_jacobian(network(weights, biases, x, t, activation, "squared", gain, freeze_biases))


def hessian(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Array:
    """The exact Hessian of E, with the parameters in the order of `jacobian`."""
    return exact_hessian(network(weights, biases, x, t, activation, loss, gain, freeze_biases))


def hessian_diagonal(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    gauss_newton: bool = False,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Array:
    """Becker and LeCun's backpropagated estimate of the Hessian's diagonal, in the order of `jacobian`.

    It ignores the second derivatives between different units of a layer. It is therefore exact for the top
    two weight layers (the top one under "cross_entropy", whose softmax couples the outputs) and approximate
    below. `gauss_newton=True` drops the terms in f'', which keeps it non-negative.
    """
    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)
    return backpropagated_diagonal(net, gauss_newton)


def residuals_and_jacobian(net: Network) -> tuple[Array, Array]:
    """A row of J is a backward pass for one pattern, with a one-hot row in the place of y - t."""
    _, y = forward(net)
    J = np.empty((*net.t.shape, net.size))
    for p in range(len(net.x)):
        y_p = [layer[[p]] for layer in y]
        for k, one_hot in enumerate(np.eye(net.t.shape[1])):
            deltas = backward(net, y_p, one_hot * net.units[-1].slope(y_p[-1]))
            J[p, k] = net.pack(*gradients(net.x[[p]], y_p, deltas))
    return (y[-1] - net.t).ravel(), J.reshape(net.t.size, net.size)


def exact_hessian(net: Network) -> Array:
    """Row i is the change in the gradient per unit change in parameter i."""
    at = propagate(net)
    H = np.array([_hessian_times(net, at, direction) for direction in np.eye(net.size)])
    return (H + H.T) / 2  # already symmetric but for rounding


def _hessian_times(net: Network, at: Backprop, direction: Array) -> Array:
    """H @ direction, by the product rule on each line of backpropagation (Pearlmutter 1994).

    A name that starts with d is the rate at which that quantity changes as w moves along `direction`.
    """
    W, y, deltas = net.weights, at.outputs, at.deltas
    dW, db = net.unpack(direction)
    below = [net.x, *y]

    dz, d_below = [], [np.zeros_like(net.x)]
    for i, unit in enumerate(net.units):
        dz.append(d_below[i] @ W[i].T + below[i] @ dW[i].T + db[i])  # z = below @ W.T + b
        d_below.append(unit.slope(y[i]) * dz[i])  # y = f(z)

    d_deltas = [np.einsum("pjk,pk->pj", net.loss.curvature(y[-1], net.t), dz[-1])]
    for i in reversed(range(len(W) - 1)):
        unit = net.units[i]
        e = deltas[i + 1] @ W[i + 1]
        de = d_deltas[0] @ W[i + 1] + deltas[i + 1] @ dW[i + 1]
        d_deltas.insert(0, de * unit.slope(y[i]) + e * unit.bend(y[i]) * dz[i])  # delta = e * f'(z)

    d_weight_grads = [d_deltas[i].T @ below[i] + deltas[i].T @ d_below[i] for i in range(len(W))]
    return net.pack(d_weight_grads, [d_delta.sum(axis=0) for d_delta in d_deltas])


def backpropagated_diagonal(net: Network, gauss_newton: bool) -> Array:
    """Send c = d2E/dz2 back through the squared weights, as the deltas go back through the weights."""
    at = propagate(net)
    y = at.outputs
    c = [np.einsum("pkk->pk", net.loss.curvature(y[-1], net.t, gauss_newton))]
    for i in reversed(range(len(y) - 1)):
        unit, W = net.units[i], net.weights[i + 1]
        e = at.deltas[i + 1] @ W  # dE/dy
        h = c[0] @ W**2  # d2E/dy2, without the terms between different units
        c.insert(0, h * unit.slope(y[i]) ** 2 + (0 if gauss_newton else e * unit.bend(y[i])))
    return net.pack(*gradients(net.x**2, [layer**2 for layer in y], c))
