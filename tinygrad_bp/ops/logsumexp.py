"""log(sum(exp(x))), without overflow, and without cancellation in its first two derivatives."""

from typing import Any

import numpy as np

from .axes import as_float, reduced_lines
from .elementwise import cast, exp, isfinite, keep, log1p, stop_gradient, where
from .record import Array, Op, Shape, declare, dtype_of, shape_of
from .reductions import max_op
from .shapes import axes_of, broadcast_op, reshape_op, sum_op, unreduce


def _total(x: Array, axis: Shape) -> Array:
    return sum_op(x, axis=axis, keepdims=True)


def below_peak(x: Array, axis: Shape) -> tuple[Array, Array]:
    """x less the greatest element of its line, and that element. An infinite peak lies 0 below itself."""
    peak = max_op(stop_gradient(x), axis=axis, keepdims=True)
    if type(peak) is np.ndarray and np.isfinite(peak).all():
        return x - peak, peak
    with np.errstate(invalid="ignore"):
        return keep(x - peak, isfinite(peak) | (x != peak)), peak


def _logsumexp(x: Array, axis: Shape, keepdims: bool) -> Array:
    below, peak = below_peak(x, axis)
    at_peak = cast(below == 0, dtype=dtype_of(x))
    # The peak's own 1 is left out of the sum, so that logsumexp([0, -40]) is 4e-18 and not 0.
    out = peak + log1p(_total(exp(below) - at_peak, axis) + (_total(at_peak, axis) - 1))
    return out if keepdims else reshape_op(out, shape=_without(shape_of(x), axis))


def _without(shape: Shape, axis: Shape) -> Shape:
    return tuple([size for index, size in enumerate(shape) if index not in axis])


def _exp_shares(x: Array, axis: Shape) -> Array:
    below, peak = below_peak(x, axis)
    terms = exp(below)
    return terms * keep(1 / _total(terms, axis), peak != -np.inf)  # a line that is all masked has no shares


def _exp_shares_rule(g: Array, out: Array, x: Array, axis: Shape) -> Array:
    # p * (g - sum(p * g)) ignores a constant added to g. Taking off the g of a dominant share, which may
    # have been rounded to 1, leaves nothing to cancel.
    g = g - _total(keep(g, out > 0.75), axis)
    return out * (g - _total(out * g, axis))


exp_shares: Op = declare(  # the softmax
    "exp_shares",
    _exp_shares,
    _exp_shares_rule,
    fused=True,
    reach=lambda live, x, axis: broadcast_op(_total(live, axis) != 0, shape=shape_of(x)),
)
logsumexp_op = declare(
    "logsumexp",
    _logsumexp,
    lambda g, out, x, axis, keepdims: unreduce(g, x, axis, keepdims) * exp_shares(x, axis=axis),
    fused=True,
    reach=reduced_lines,
)


def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over `axis`, accurate for any x.

    Entries of -inf are masked: they add nothing and get no gradient, and a line of them gives -inf.
    """
    x = as_float(x)
    axis = axes_of(x, axis)
    if 0 in [x.shape[index] for index in axis]:
        nothing = sum_op(x, axis=axis, keepdims=bool(keepdims))
        return where(True, -np.inf, nothing)
    return logsumexp_op(x, axis=axis, keepdims=bool(keepdims))
