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
from ...ops.logsumexp import below_peak, exp_shares
from ...ops.record import Array, declare, shape_of
from ...ops.shapes import axes_of, broadcast_op, sum_op
from .._arguments import either_axis, floats, operand


def total(x: Array, axis: int) -> Array:
    return sum_op(x, axis=(axis,), keepdims=True)


def balanced(gradient: Array, pivot: Array, axis: int) -> Array:
    """The gradient, with the entry at `pivot` (at most one a row) set to minus the sum of the rest."""
    return np.where(pivot, -total(keep(gradient, ~pivot), axis), gradient)


def _log_softmax(x: Array, axis: int) -> Array:
    shifted, peak = below_peak(x, (axis,))
    top = cast(shifted == 0, dtype=x.dtype)
    excess = total(np.exp(shifted) - top, axis) + (total(top, axis) - 1)  # sum(exp) - 1, not rounded to 0
    return shifted - np.where(peak == -math.inf, math.inf, np.log1p(excess))


log_softmax_op = declare(
    "log_softmax",
    _log_softmax,
    lambda g, out, x, axis: balanced(g - np.exp(out) * total(g, axis), out > math.log(0.75), axis),
    fused=True,
    reach=lambda live, x, axis: broadcast_op(total(live, axis) != 0, shape=shape_of(x)),
)


def softmax(input: Array, axis: int | None = None, *, dim: int | None = None) -> Array:
    """exp(x) / sum(exp(x)) along an axis, the last by default. A row that is all -inf gives zeros."""
    x = floats(input)
    return exp_shares(x, axis=axes_of(x, either_axis(axis, dim, -1))) if x.size else x


def log_softmax(input: Array, axis: int | None = None, *, dim: int | None = None) -> Array:
    """The logarithm of `softmax`, accurate however small or close to 1 the probabilities are."""
    x = floats(input)
    (axis,) = axes_of(x, either_axis(axis, dim, -1))
    return log_softmax_op(x, axis=axis) if x.size else x


def one_hot(input: Array, num_classes: int = -1, dtype: Any = np.int64) -> Array:
    """Each label as a 1 among zeros, on a new last axis. By default the largest label is the last class."""
    labels = operand(input)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    labels = checked_index(labels, size=classes, lowest=0, what="label")
    return cast(labels[..., np.newaxis] == np.arange(classes), dtype=np.dtype(dtype))
