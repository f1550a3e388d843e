"""Operations that rearrange elements, and the sum, which is the transpose of broadcasting."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from .dispatch import implements
from .record import Array, Op, Shape, as_array, declare, shape_of

_MOVES: dict[str, Any] = {"kind": "linear", "zeros": "routes"}
_NOTHING = np.dtype([])
# How many float32 or float16 terms may be added one by one. Longer sums are taken in float64: a million equal
# float32 terms would come out 1% wrong, and float16 ones stop counting at 2048.
SERIAL_LIMIT = {"f": 4096, "e": 16}


def kept_shape(shape: Shape, axis: Shape) -> Shape:
    """The shape of a reduction over `axis` with keepdims=True."""
    return tuple([1 if index in axis else size for index, size in enumerate(shape)])


def unreduce(reduced: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    """A reduction of x, shaped to broadcast against x."""
    if keepdims or not axis or axis[-1] == len(axis) - 1:  # leading axes come back by broadcasting
        return reduced
    return reshape_op(reduced, shape=kept_shape(shape_of(x), axis))


def _broadcast(x: Array, shape: Shape) -> Array:
    if math.prod(shape) > 4096:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, np.result_type(x))  # 0.5 us, where making the view takes 2
    filled[...] = x
    return filled


def _sum(x: Array, axis: Shape, keepdims: Any) -> Array:
    if getattr(x, "size", 0) > 1024 and len(axis) < x.ndim and x.dtype.char in SERIAL_LIMIT:
        # NumPy adds in pairs only along the run of summed axes that is contiguous in memory.
        run = serial = 1
        for stride, length in sorted([(x.strides[index], x.shape[index]) for index in axis]):
            run, serial = (run * length, serial) if stride == run * x.itemsize else (run, serial * length)
        if serial > SERIAL_LIMIT[x.dtype.char]:
            return np.add.reduce(x, axis, np.float64, keepdims=keepdims).astype(x.dtype)
    return np.add.reduce(x, axis, keepdims=keepdims)


reshape_op: Op = declare(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, out, x, shape: reshape_op(g, shape=shape_of(x)),
    view=True,
    **_MOVES,
)
transpose_op: Op = declare(
    "transpose",
    lambda x, axes: np.asarray(x).transpose(axes),
    lambda g, out, x, axes: transpose_op(g, axes=tuple(map(axes.index, range(len(axes))))),
    view=True,
    **_MOVES,
)
broadcast_op = declare(
    "broadcast", _broadcast, lambda g, out, x, shape: unbroadcast(g, shape_of(x)), view=True, **_MOVES
)
sum_op = declare(
    "sum",
    _sum,
    lambda g, out, x, axis, keepdims: broadcast_op(unreduce(g, x, axis, keepdims), shape=shape_of(x)),
    **_MOVES,
)


@functools.lru_cache(maxsize=64)
def ones(length: int, dtype: np.dtype) -> np.ndarray:
    """A product with these sums a small matrix along one axis several times sooner than np.sum does."""
    return np.ones(length, dtype)


def unbroadcast(g: Array, shape: Shape) -> Array:
    """Sum g over the axes along which an array of `shape` was broadcast."""
    given = shape_of(g)
    if type(g) is np.ndarray and len(given) == 2 and given[1:] == shape and given[0] <= 1024:
        if g.dtype.char in "fd":
            return ones(given[0], g.dtype).dot(g)
    if given == shape:
        return g
    added = len(given) - len(shape)
    stretched = [axis for axis, size in enumerate(shape, added) if size == 1 and given[axis] != 1]
    total = sum_op(g, axis=(*range(added), *stretched), keepdims=not added)
    return reshape_op(total, shape=shape) if added and stretched else total


def hollow(shape: Shape) -> np.ndarray:
    """An array that holds no bytes, on which NumPy checks arguments and works out shapes."""
    return np.empty(shape, _NOTHING)


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, (int, np.integer)):
        return (int(shape),)
    return tuple(map(operator.index, shape))


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    shape = as_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(a), shape[::-1]))
    if order != "C":
        raise ValueError(f"reshape got order={order!r}; tensors have no memory order, so use 'C' or 'F'.")
    if -1 in shape:  # settle it now: under vmap the kernel sees another size
        shape = hollow(shape_of(a)).reshape(shape).shape
    return reshape_op(a, shape=shape)


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    rank = len(shape_of(a))
    return transpose_op(
        a, axes=tuple(range(rank))[::-1] if axes is None else normalize_axis_tuple(axes, rank)
    )


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(len(shape_of(a))))
    axis1, axis2 = normalize_axis_tuple((axis1, axis2), len(axes), allow_duplicate=True)
    axes[axis1], axes[axis2] = axis2, axis1
    return transpose_op(a, axes=tuple(axes))


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    shape = as_shape(shape)
    if np.broadcast_shapes(shape_of(array), shape) != shape:
        raise ValueError(
            f"Cannot broadcast shape {shape_of(array)} to {shape}; only axes of length 1 stretch."
        )
    return broadcast_op(array, shape=shape)


# Sliding windows, from which convolution and pooling are built. Windows slide along the last len(size)
# axes: (..., height, width) becomes (..., rows, columns, window height, window width).


def _windows(x: Array, size: Shape, step: Shape) -> Array:
    every: Array = sliding_window_view(x, size, axis=tuple(range(-len(size), 0)))
    return every[(..., *[slice(None, None, stride) for stride in step], *[slice(None)] * len(size))]


def _overlap_add(pieces: Array, shape: Shape, size: Shape, step: Shape) -> Array:
    total: Array = np.zeros(shape, pieces.dtype)
    counts = pieces.shape[-2 * len(size) : -len(size)]
    for corner in np.ndindex(size):
        places = [slice(at, at + count * stride, stride) for at, count, stride in zip(corner, counts, step)]
        total[(..., *places)] += pieces[(..., *corner)]
    return total


windows = declare(
    "windows",
    _windows,
    lambda g, out, x, size, step: overlap_add(g, shape=shape_of(x), size=size, step=step),
    kind="linear",
    view=True,
    zeros="selects",
)
overlap_add: Op = declare(
    "overlap_add",
    _overlap_add,
    lambda g, out, pieces, shape, size, step: windows(g, size=size, step=step),
    **_MOVES,
)


@implements(np.shape)
def _shape(a: Array) -> Shape:
    return a.shape


@implements(np.ndim)
def _ndim(a: Array) -> int:
    return len(a.shape)


def axes_of(a: Array, axis: Any) -> Shape:
    """A reduction's `axis` argument as a sorted tuple of non-negative axes."""
    rank = len(shape_of(as_array(a)))
    if axis is None or not rank and axis in (0, -1):  # NumPy reduces a scalar along these too
        return tuple(range(rank))
    if type(axis) is int and -rank <= axis < rank:
        return (axis % rank,)
    return tuple(sorted(normalize_axis_tuple(axis, rank)))
