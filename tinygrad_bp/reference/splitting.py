"""Error splitting (Rashid 2016): a teaching picture of backpropagation, and NOT a gradient.

It shares an error among the incoming links in proportion to their weights. Unlike the delta rule it leaves
out the slope of the layer above, and it divides by a sum that may be zero or negative.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, matrix, patterns
from .delta_rule import forward, gradients
from .first_order import follow
from .network import Activation, Gain, Layers, Network, network
from .trajectory import Trajectory


@dataclass(frozen=True)
class ErrorSplitting:
    """Each layer's share of the `errors`, and the `weight_blame` and `bias_blame` that follow from them.

    The blame is used where a gradient would be (s = -lr * blame), but only the last layer's is one.
    """

    errors: list[Array]
    weight_blame: list[Array]
    bias_blame: list[Array]


def split_error(weights: ArrayLike, errors: ArrayLike, *, normalise: bool = True) -> Array:
    """Share a layer's errors among the units below in proportion to the weights: a picture, not a gradient.

    `weights` is out x in. An error of 0.5 over weights 1 and 5 gives 0.0833 and 0.4167; the shares 0.1 and
    0.4 need weights 1 and 4. `normalise=False` does not divide by the sum of a unit's incoming weights.
    """
    W = matrix("weights", weights)
    shares = patterns("errors", errors, width=len(W)) @ _fractions(W, normalise)
    return shares[0] if np.ndim(errors) < 2 and len(shares) == 1 else shares


def error_splitting(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    *,
    normalise: bool = True,
    gain: Gain = 1.0,
) -> ErrorSplitting:
    """Send y - t down a whole net by `split_error`. This is not a gradient, and it often points uphill."""
    return _split(network(weights, biases, x, t, activation, "squared", gain), normalise)


def train_error_splitting(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    *,
    steps: int,
    lr: float,
    normalise: bool = True,
    batch_size: int | None = None,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """`train_descent` with the blame of `error_splitting`, which is not a gradient: s = -lr * blame."""

    def step(batch: Network) -> Array:
        split = _split(batch, normalise)
        return -lr * batch.pack(split.weight_blame, split.bias_blame)

    net = network(weights, biases, x, t, activation, "squared", gain, freeze_biases)
    return follow(net, step, steps, lr, batch_size)


def _split(net: Network, normalise: bool) -> ErrorSplitting:
    _, y = forward(net)
    errors = [y[-1] - net.t]
    for W in reversed(net.weights[1:]):
        errors.insert(0, errors[0] @ _fractions(W, normalise))
    signals = [e * unit.slope(output) for e, unit, output in zip(errors, net.units, y)]
    return ErrorSplitting(errors, *gradients(net.x, y, signals))


def _fractions(W: Array, normalise: bool) -> Array:
    if not normalise:
        return W
    totals = W.sum(axis=1, keepdims=True)
    if np.any(totals == 0):
        raise ValueError(
            f"the weights into unit {np.flatnonzero(totals == 0)[0]} sum to 0, so its error has no "
            "proportional split; pass normalise=False, or use backprop"
        )
    return W / totals
