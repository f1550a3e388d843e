"""Sums, means and extremes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .axes import as_lines
from .dispatch import implements
from .elementwise import astype, cast, keep, storable
from .indexing import concatenate_op
from .record import Array, Op, Shape, as_array, declare, dtype_of, shape_of
from .shapes import axes_of, broadcast_to, reshape_op, sum_op, unreduce


def _share_among_ties(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    picked = (x == unreduce(out, x, axis, keepdims)) | (x != x)  # a NaN is always picked
    ties = sum_op(cast(picked, dtype=dtype_of(x)), axis=axis, keepdims=keepdims)
    return keep(unreduce(g / ties, x, axis, keepdims), picked)


def _extreme(name: str, ufunc: np.ufunc) -> Op:
    kernel = lambda x, axis, keepdims: ufunc.reduce(x, axis, keepdims=keepdims)
    return declare(name, kernel, _share_among_ties, zeros="selects")


max_op = _extreme("max", np.maximum)
min_op = _extreme("min", np.minimum)


def _chosen(a: Array, where: Array) -> Array:
    """A reduction's `where` argument in the array's shape."""
    return broadcast_to(as_array(where), shape_of(a))


def count_where(a: Array, axis: Shape, keepdims: bool, where: Array) -> Array:
    """How many elements each line of a reduction has: a Python number, or floats of a's dtype."""
    if where is True:
        return math.prod([shape_of(a)[index] for index in axis])
    return cast(sum_op(_chosen(a, where), axis=axis, keepdims=bool(keepdims)), dtype=dtype_of(a))


@implements(np.sum)
def sum(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    if dtype is not None:
        return astype(sum(astype(a, dtype), axis, keepdims=keepdims, initial=initial, where=where), dtype)
    if where is not True:
        a = keep(a, _chosen(a, where))
    total = sum_op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    return total if initial is None else total + initial


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True
) -> Array:
    given = dtype_of(a)
    if dtype is None and given.char == "e":  # a sum of float16 soon overflows
        return cast(mean(a, axis, np.float32, keepdims=keepdims, where=where), dtype=given)
    if dtype is not None or given.kind != "f":
        a = astype(a, np.float64 if dtype is None else dtype)
    return sum(a, axis, keepdims=keepdims, where=where) / count_where(a, axes_of(a, axis), keepdims, where)


def _reduce_to_extreme(op: Op) -> Callable[..., Array]:
    def extreme(
        a: Array, axis: Any = None, *, keepdims: bool = False, initial: Array = None, where: Array = True
    ) -> Array:
        axis = axes_of(a, axis)
        if initial is None:
            if where is not True:
                raise ValueError(
                    f"np.{op.name} with where= needs initial=, the result when nothing is chosen."
                )
            return op(a, axis=axis, keepdims=bool(keepdims))
        initial = storable(initial, dtype_of(a))
        if where is not True:  # what is left out must not tie with `initial`
            far = (-np.inf if op is max_op else np.inf) if dtype_of(a).kind == "f" else initial
            a = np.where(_chosen(a, where), a, far)
        lines, shape = as_lines(a, axis, keepdims)
        last = len(lines.shape) - 1
        lines = concatenate_op(lines, broadcast_to(initial, (*lines.shape[:-1], 1)), axis=last)
        return reshape_op(op(lines, axis=(last,), keepdims=False), shape=shape)

    return extreme


max = implements(np.max, np.amax)(_reduce_to_extreme(max_op))
min = implements(np.min, np.amin)(_reduce_to_extreme(min_op))
