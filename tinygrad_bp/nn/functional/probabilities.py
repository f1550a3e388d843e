"""Softmax and its logarithm.

Adding a constant to every logit changes neither, so each gradient sums to 0 along the axis. Where one class
takes nearly all the probability, the textbook formula for its entry cancels to 0; minus the sum of the other
entries is the same number with all its digits.
"""

import math
from typing import Any

import numpy as np

from ...ops.elementwise import cast, keep
from ...ops.indexing import checked_index
from ...ops.record import Array, Op, declare, shape_of
from ...ops.reductions import max_op
from ...ops.shapes import axes_of, broadcast_op, sum_op
from .._arguments import either_axis, floats, operand


def total(x: Array, axis: int) -> Array:
    return sum_op(x, axis=(axis,), keepdims=True)


def below_top(x: Array, axis: int) -> Array:
    """x less its maximum, so that exp cannot overflow. A row of -inf stays -inf."""
    return x - np.maximum(max_op(x, axis=(axis,), keepdims=True), float(np.finfo(x.dtype).min))


def balanced(gradient: Array, pivot: Array, axis: int) -> Array:
    """The gradient, with the entry at `pivot` (at most one a row) set to minus the sum of the rest."""
    return np.where(pivot, -total(keep(gradient, ~pivot), axis), gradient)


def whole_rows(live: Array, x: Array, axis: int) -> Array:
    return broadcast_op(total(cast(live, dtype=x.dtype), axis) != 0, shape=shape_of(x))


def _softmax(x: Array, axis: int) -> Array:
    powers = np.exp(below_top(x, axis))
    return powers / np.maximum(total(powers, axis), 0.5)  # the sum is at least 1, or 0 in a row of -inf


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = below_top(x, axis)
    top = cast(shifted == 0, dtype=x.dtype)
    excess = total(np.exp(shifted) - top, axis) + (
        total(top, axis) - 1
    )  # sum(exp) - 1, without rounding to 1
    return shifted - np.log1p(np.maximum(excess, -0.5))


softmax_op: Op = declare(
    "softmax",
    _softmax,
    lambda g, out, x, axis: balanced(out * (g - total(g * out, axis)), out > 0.75, axis),
    fused=True,
    reach=whole_rows,
)
log_softmax_op: Op = declare(
    "log_softmax",
    _log_softmax,
    lambda g, out, x, axis: balanced(g - np.exp(out) * total(g, axis), out > math.log(0.75), axis),
    fused=True,
    reach=whole_rows,
)


def _along(op: Op, input: Array, axis: int) -> Array:
    x = floats(input)
    (axis,) = axes_of(x, axis)
    return op(x, axis=axis) if x.shape[axis] else x


def softmax(input: Array, axis: int | None = None, *, dim: int | None = None) -> Array:
    """exp(x) / sum(exp(x)) along an axis, the last by default. A row that is all -inf gives zeros."""
    return _along(softmax_op, input, either_axis(axis, dim, -1))


def log_softmax(input: Array, axis: int | None = None, *, dim: int | None = None) -> Array:
    """The logarithm of `softmax`, accurate however small or close to 1 the probabilities are."""
    return _along(log_softmax_op, input, either_axis(axis, dim, -1))


def one_hot(input: Array, num_classes: int = -1, dtype: Any = np.int64) -> Array:
    """Each label as a 1 among zeros, on a new last axis. By default the largest label is the last class."""
    labels = operand(input)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    labels = checked_index(labels, size=classes, lowest=0, what="label")
    return cast(labels[..., np.newaxis] == np.arange(classes), dtype=np.dtype(dtype))
