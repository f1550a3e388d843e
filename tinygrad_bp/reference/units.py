"""The neurons: y = f(z), with f' and f'' written in terms of the output y, as the textbooks do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, one_of, within


def sigmoid(z: ArrayLike) -> Array:
    """The logistic function 1 / (1 + exp(-z)), without overflow for any z."""
    z = np.asarray(z, dtype=np.float64)
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1.0, small) / (1 + small)


def symmetric_sigmoid(z: ArrayLike) -> Array:
    """The logistic function less 1/2, so that outputs lie in (-1/2, 1/2)."""
    return np.tanh(np.asarray(z, dtype=np.float64) / 2) / 2  # the same function, keeping its digits near 0


def log_softmax(z: ArrayLike) -> Array:
    """The logarithm of exp(z) / sum(exp(z)) along each row, without overflow."""
    z = np.asarray(z, dtype=np.float64)
    z = z - z.max(axis=-1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=-1, keepdims=True))


class Unit(NamedTuple):
    """An activation: `f(z)` is the output y, `slope(y)` is f' and `bend(y)` is f''."""

    f: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    bend: Callable[[Array], Array]


def unit(activation: str, gain: float = 1.0) -> Unit:
    """The activation "sigmoid", "tanh", "symmetric", "relu" or "linear", with its two derivatives.

    `gain` makes "tanh" tanh(gain * z) and has no effect on the others. The slope of "relu" at 0 is 0.
    """
    within("gain", gain, low=-np.inf)
    units = {
        "sigmoid": Unit(
            f=sigmoid,
            slope=lambda y: y * (1 - y),
            bend=lambda y: y * (1 - y) * (1 - 2 * y),
        ),
        "tanh": Unit(
            f=lambda z: np.tanh(gain * z),
            slope=lambda y: gain * (1 - y**2),
            bend=lambda y: -2 * gain**2 * y * (1 - y**2),
        ),
        "symmetric": Unit(
            f=symmetric_sigmoid,
            slope=lambda y: 1 / 4 - y**2,
            bend=lambda y: -2 * y * (1 / 4 - y**2),
        ),
        "relu": Unit(f=lambda z: np.maximum(z, 0), slope=lambda y: np.heaviside(y, 0), bend=np.zeros_like),
        "linear": Unit(f=np.copy, slope=np.ones_like, bend=np.zeros_like),
    }
    one_of("activation", activation, units)
    return units[activation]
