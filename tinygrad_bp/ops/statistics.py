"""Spreads, weighted means and covariances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .axes import as_float, reduced_lines
from .dispatch import implements
from .elementwise import astype, keep, maximum, minimum, sqrt, stop_gradient, where
from .indexing import concatenate, slice_op
from .record import Array, Shape, as_array, declare, dtype_of, shape_of
from .reductions import count_where, max, mean, min, sum
from .roots import with_square
from .shapes import axes_of, broadcast_to, reshape, sum_op, transpose, unreduce


def centred(x: Array, axis: Shape) -> Array:
    """x less its mean. Taking off the first element first makes equal elements cancel exactly."""
    shape = shape_of(x)
    first = (*[slice(0, 1) if index in axis else slice(None) for index in range(len(shape))], ...)
    x = x - slice_op(stop_gradient(x), key=first)
    return x - sum_op(x, axis=axis, keepdims=True) / (math.prod([shape[index] for index in axis]) or 1)


def _squared_deviations(x: Array, axis: Shape, keepdims: bool) -> Array:
    deviations = centred(x, axis)
    return sum_op(deviations * deviations, axis=axis, keepdims=keepdims)


squared_deviations = declare(
    "squared_deviations",
    _squared_deviations,
    lambda g, out, x, axis, keepdims: unreduce(2 * g, x, axis, keepdims) * centred(x, axis),
    fused=True,
    reach=reduced_lines,
)


def _deviation_norm(x: Array, axis: Shape, keepdims: bool) -> Array:
    """The root of the squared deviations, rescaled where squaring might overflow or underflow."""
    deviations = centred(x, axis)
    if type(deviations) is np.ndarray:
        with np.errstate(over="ignore"):
            squares = sum_op(deviations * deviations, axis=axis, keepdims=keepdims)
        if ((squares > 1e-30) & (squares < 1e30)).all():
            return np.sqrt(squares)
    if 0 in shape_of(x):
        return sum_op(deviations, axis=axis, keepdims=keepdims)
    scale = max(abs(deviations), axis, keepdims=keepdims)
    scaled = deviations / unreduce(where(scale == 0, 1, scale), x, axis, keepdims)
    return scale * sqrt(sum_op(scaled * scaled, axis=axis, keepdims=keepdims))


def _deviation_norm_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    g, out = unreduce(g, x, axis, keepdims), unreduce(out, x, axis, keepdims)
    return keep(g, out != 0) * (centred(x, axis) / where(out == 0, 1, out))  # g / out could overflow


deviation_norm = declare(
    "deviation_norm", _deviation_norm, _deviation_norm_rule, fused=True, reach=reduced_lines
)


def _spread(rooted: bool) -> Callable[..., Array]:
    def spread(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Array = True,
        mean: Array = None,
        correction: float | None = None,
    ) -> Array:
        a = as_float(a) if dtype is None else astype(a, dtype)
        axis, ddof = axes_of(a, axis), ddof if correction is None else correction
        freedom = maximum(count_where(a, axis, keepdims, where) - float(ddof), 0)
        root: Callable[..., Array]
        squares: Callable[..., Array]
        if where is True and mean is None:
            root, squares = deviation_norm, squared_deviations
        else:
            a = keep(a, where)
            if mean is None:  # as in `centred`, but the first element may be left out
                a = a - max(stop_gradient(a), axis, keepdims=True, where=where, initial=-np.inf)
                mean = np.mean(a, axis, keepdims=True, where=where)
            a = keep(a - mean, where)
            root, squares = np.linalg.vector_norm, lambda x, **how: sum(np.square(x), **how)
        variance = lambda a: squares(a, axis=axis, keepdims=bool(keepdims)) / freedom
        if not rooted:
            return variance(a)
        return with_square(root(a, axis=axis, keepdims=bool(keepdims)) / sqrt(freedom), variance, a)

    return spread


var = implements(np.var)(_spread(rooted=False))
std = implements(np.std)(_spread(rooted=True))


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def fit_weights(weights: Array, shape: Shape, axis: Any) -> Array:
    """Weights given for every element, or for the axes in `axis` in that order, broadcast to `shape`."""
    weights = as_array(weights)
    if weights.shape == shape:
        return weights
    axes = () if axis is None else normalize_axis_tuple(axis, len(shape))
    if axis is None or weights.shape != tuple([shape[index] for index in axes]):
        raise ValueError(
            f"Weights of shape {weights.shape} fit neither the array's shape {shape} nor axis={axis} of it."
        )
    weights = transpose(weights, np.argsort(axes).tolist())
    return broadcast_to(reshape(weights, [n if index in axes else 1 for index, n in enumerate(shape)]), shape)


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    a = as_float(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = np.full(result.shape, count_where(a, axes_of(a, axis), keepdims, True), result.dtype)
    else:
        weights = fit_weights(weights, a.shape, axis)
        weighted = a * weights
        total = sum(weights, axis, dtype_of(weighted), keepdims=keepdims)
        if isinstance(total, (np.ndarray, np.generic)) and (total == 0).any():
            raise ZeroDivisionError("The weights of np.average sum to zero, so they cannot be normalised.")
        result = sum(weighted, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


@implements(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Any = None,
) -> Array:
    def variables(data: Array) -> Array:
        data = astype(as_array(data), np.float64 if dtype is None else dtype)
        if len(data.shape) > 2:
            raise ValueError(f"np.cov takes vectors or matrices, but got shape {data.shape}.")
        return np.atleast_2d(data if rowvar else transpose(data))

    x = variables(m) if y is None else concatenate([variables(m), variables(y)])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        x = weighted = centred(x, (1,))
        freedom = x.shape[1] - ddof
    else:
        frequency, importance = [
            1 if w is None else astype(as_array(w), x.dtype) for w in (fweights, aweights)
        ]
        weights = frequency * importance
        x = x - average(x, 1, weights, keepdims=True)
        weighted = x * weights
        freedom = sum(weights) - ddof * sum(weights * importance) / sum(weights)
    return np.squeeze(weighted @ transpose(x) / maximum(freedom, 0))


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.shape:
        return covariance / covariance
    spread = sqrt(np.diagonal(covariance))
    correlation = covariance / spread[:, None] / spread
    # Rounding may pass 1. That is no kink, so only the value is clipped.
    value = stop_gradient(correlation)
    return correlation + (minimum(maximum(value, -1), 1) - value)
