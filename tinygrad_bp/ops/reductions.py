"""Sums, means and extremes."""

import math
from typing import Any

import numpy as np

from .dispatch import implements
from .elementwise import astype, cast, keep
from .record import Array, Op, Shape, declare, dtype_of, shape_of
from .shapes import axes_of, sum_op, unreduce


def _share_among_ties(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    picked = (x == unreduce(out, x, axis, keepdims)) | (x != x)  # a NaN is always picked
    ties = sum_op(cast(picked, dtype=dtype_of(x)), axis=axis, keepdims=keepdims)
    return keep(unreduce(g / ties, x, axis, keepdims), picked)


def _extreme(name: str, ufunc: np.ufunc) -> Op:
    kernel = lambda x, axis, keepdims: ufunc.reduce(x, axis, keepdims=keepdims)
    return declare(name, kernel, _share_among_ties, zeros="selects")


max_op = _extreme("max", np.maximum)
min_op = _extreme("min", np.minimum)


@implements(np.sum)
def sum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    if dtype is None:
        return sum_op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    return astype(sum(astype(a, dtype), axis, keepdims=keepdims), dtype)


@implements(np.mean)
def mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    axis, shape = axes_of(a, axis), shape_of(a)
    if dtype is None and dtype_of(a).kind != "f":
        dtype = np.float64
    return sum(a, axis, dtype, keepdims=keepdims) / math.prod([shape[index] for index in axis])


@implements(np.max, np.amax)
def max(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max_op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


@implements(np.min, np.amin)
def min(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return min_op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
