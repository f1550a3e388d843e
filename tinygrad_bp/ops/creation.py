"""NumPy's functions that make a new array from a tensor's shape or from its values."""

import operator
from typing import Any

import numpy as np

from .axes import as_float, lined_up
from .dispatch import implements
from .elementwise import astype, floor, sign, stop_gradient, storable, where
from .indexing import slice_op
from .rearranging import moveaxis
from .record import NUMBERS, Array, as_array, dtype_of, shape_of
from .shapes import broadcast_to, sum_op


def _zero_beside(a: Array) -> Array:
    """A constant 0 in the same kind of box as `a`, so that what is made from it can be assigned to."""
    nothing = slice_op(stop_gradient(a), key=(None, ...))
    return sum_op(
        slice_op(nothing, key=(slice(0, 0), ...)), axis=tuple(range(len(nothing.shape))), keepdims=False
    )


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    dtype = dtype_of(a) if dtype is None else dtype
    fill = where(_zero_beside(a) == 0, storable(fill_value, dtype), np.zeros((), dtype))
    return broadcast_to(fill, shape_of(a) if shape is None else shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Array, *args: Any, **kwargs: Any) -> Array:
    return full_like(a, 0, *args, **kwargs)


@implements(np.ones_like)
def ones_like(a: Array, *args: Any, **kwargs: Any) -> Array:
    return full_like(a, 1, *args, **kwargs)


implements(np.imag)(lambda val: zeros_like(val))


def _ends(*ends: Array) -> list[Array]:
    return [end if type(end) in NUMBERS else as_float(end) for end in ends]


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"np.linspace got num={num}; it must be 0 or more.")
    start, stop = _ends(start, stop)
    span = stop - start
    steps = num - 1 if endpoint else num
    counts = lined_up(np.arange(num, dtype=dtype_of(span)), 0, len(shape_of(span)) + 1)
    points = start + counts / max(steps, 1) * span
    if endpoint and num > 1:
        points = where(counts == steps, stop, points)
    points = moveaxis(points, 0, axis)
    if dtype is not None:
        points = astype(floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)
    return (points, span / steps if steps > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if shape_of(base):
        start = broadcast_to(start, np.broadcast_shapes(shape_of(start), shape_of(base)))
    points = moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return points if dtype is None else astype(points, dtype)


@implements(np.geomspace)
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop = [astype(as_array(end), np.float64) for end in (start, stop)]
    side = sign(start)
    points = side * logspace(np.log10(side * start), np.log10(side * stop), num, endpoint)
    counts = lined_up(np.arange(num), 0, len(shape_of(points)))
    points = where(counts == 0, start, where(endpoint & (counts == num - 1), stop, points))  # exact ends
    points = moveaxis(points, 0, axis)
    return points if dtype is None else astype(points, dtype)


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if len(shape_of(x)) != 1:
        raise ValueError(f"np.vander needs a vector, but got shape {shape_of(x)}.")
    exponents = np.arange(shape_of(x)[0] if N is None else N)[:: 1 if increasing else -1]
    return np.power(x[:, None], exponents)
