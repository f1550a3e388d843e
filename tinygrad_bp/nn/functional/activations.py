"""Elementwise activations. Each takes a Value or a number as well as an array."""

import math

import numpy as np

from ...ops import elementwise as ew
from ...ops.elementwise import keep, where
from ...ops.record import NUMBERS, Array
from .._arguments import choice, floats
from .gaussian import normal_cdf


def _input(x: Array) -> Array:
    return x if type(x) in NUMBERS else floats(x)


def sigmoid(input: Array) -> Array:
    """The logistic function 1 / (1 + exp(-x))."""
    return ew.sigmoid(_input(input))


def tanh(input: Array, gain: float = 1) -> Array:
    """tanh(gain * x)."""
    x = _input(input)
    gain = float(gain) if isinstance(gain, np.generic) else gain  # NumPy's scalars would widen float32
    return ew.tanh(x if type(gain) in NUMBERS and gain == 1 else gain * x)


def symmetric_sigmoid(input: Array) -> Array:
    """The logistic function less 1/2, computed as tanh(x / 2) / 2 to keep its digits near 0."""
    return 0.5 * ew.tanh(0.5 * _input(input))


def relu(input: Array, inplace: bool = False) -> Array:
    """max(x, 0), with slope 0 at 0. The result is always a new array, whatever `inplace` says."""
    return ew.relu(_input(input))


def _by_side(x: Array, above: Array, below: Array, slope: float) -> Array:
    """The gradient at a kink at 0, whose slopes are 1 above and `slope` below. At 0 it takes the least."""
    if slope < 0:
        return where(x > 0, above, keep(below, x != 0))
    return where(x > 0 if slope <= 1 else x >= 0, above, below)


leaky_relu_op = ew.elementwise(
    "leaky_relu",
    lambda x, slope: (np.maximum if slope <= 1 else np.minimum)(x, slope * x),
    lambda g, out, x, slope: _by_side(x, g, slope * g, slope),
    None,
    fused=True,
)
elu_op = ew.elementwise(
    "elu",
    lambda x, alpha: ew.relu(x) + alpha * ew.expm1(ew.minimum(x, 0.0)),
    lambda g, out, x, alpha: _by_side(x, g, alpha * g * ew.exp(keep(x, x <= 0)), alpha),
    None,
    fused=True,
)
hardtanh_op = ew.elementwise(
    "hardtanh",
    lambda x, low, high: ew.minimum(ew.maximum(x, low), high),
    lambda g, out, x, low, high: keep(g, (x > low) & (x < high)),
    None,
    None,
    fused=True,
    zeros="selects",
)


def leaky_relu(input: Array, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    """x above 0, and `negative_slope * x` below. At 0 the slope is the least between the two."""
    return leaky_relu_op(_input(input), float(negative_slope)) if negative_slope else relu(input)


def elu(input: Array, alpha: float = 1.0, inplace: bool = False) -> Array:
    """x above 0, and `alpha * (exp(x) - 1)` below."""
    return elu_op(_input(input), float(alpha))


def selu(input: Array, inplace: bool = False) -> Array:
    """The scaled `elu` of Klambauer et al. (2017), which keeps a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def hardtanh(input: Array, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Array:
    """x clipped to [min_val, max_val], with slope 0 at both corners."""
    if not min_val <= max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, but got {min_val} and {max_val}.")
    return hardtanh_op(_input(input), float(min_val), float(max_val))


softplus_op = ew.elementwise(
    "softplus",
    lambda x: ew.relu(x) + ew.log1p(ew.exp(-abs(x))),
    lambda g, out, x: g * ew.sigmoid(x),  # the kernel's own pieces would put a false kink at 0
    fused=True,
)


def softplus(input: Array, beta: float = 1.0, threshold: float = math.inf) -> Array:
    """log(1 + exp(beta * x)) / beta, without overflow. It is x itself where beta * x exceeds `threshold`."""
    x, beta = _input(input), float(beta)
    if beta == 0:
        raise ValueError("softplus divides by beta, so beta cannot be 0.")
    smooth = softplus_op(x) if beta == 1 else softplus_op(beta * x) / beta
    return smooth if threshold == math.inf else where(beta * x > threshold, x, smooth)


def logsigmoid(input: Array) -> Array:
    """log(sigmoid(x)), accurate in both tails."""
    return -softplus_op(-_input(input))


def silu(input: Array, inplace: bool = False) -> Array:
    """x * sigmoid(x), also called swish."""
    x = _input(input)
    return x * ew.sigmoid(x)


def mish(input: Array, inplace: bool = False) -> Array:
    """x * tanh(softplus(x))."""
    x = _input(input)
    return x * ew.tanh(softplus_op(x))


def gelu(input: Array, approximate: str = "none") -> Array:
    """x times the normal distribution function of x. `approximate="tanh"` gives the usual approximation."""
    x = _input(input)
    if choice(approximate, "approximate", "none", "tanh") == "none":
        return x * normal_cdf(x)
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel in the lower tail. Beyond 30 it is 0 or 1.
    z = hardtanh(x, -30, 30)
    return x * ew.sigmoid(math.sqrt(8 / math.pi) * z * (1 + 0.044715 * z * z))
