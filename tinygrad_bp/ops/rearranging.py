"""NumPy's functions that move, add, drop or repeat axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .axes import one_axis, part
from .dispatch import implements
from .elementwise import cast
from .indexing import concatenate_op, slice_op, take_op
from .record import Array, Shape, as_array, concrete, dtype_of, shape_of
from .shapes import (
    as_shape,
    axes_of,
    broadcast_op,
    hollow,
    reshape,
    reshape_op,
    swapaxes,
    transpose_op,
    windows,
)


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return cast(a, dtype=dtype_of(a))


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, math.prod(shape_of(a)), order)


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return reshape_op(a, shape=np.expand_dims(hollow(shape_of(a)), axis).shape)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return reshape_op(a, shape=hollow(shape_of(a)).squeeze(axis).shape)


def _at_least(function: Any) -> Any:
    def at_least(*arrays: Array) -> Array:
        results = tuple([reshape_op(a, shape=function(hollow(shape_of(a))).shape) for a in arrays])
        return results[0] if len(results) == 1 else results

    return implements(function)(at_least)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


def _new_order(function: Any, a: Array, *args: Any) -> Shape:
    """The order in which a NumPy function leaves the axes: each is marked by its length."""
    return function(hollow(tuple(range(len(shape_of(a))))), *args).shape


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return transpose_op(a, axes=_new_order(np.moveaxis, a, source, destination))


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return transpose_op(a, axes=_new_order(np.rollaxis, a, axis, start))


@implements(np.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(m, axis)
    steps = [slice(None, None, -1 if index in axes else None) for index in range(len(shape_of(m)))]
    return slice_op(m, key=(*steps, ...))


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, len(shape_of(m)))
    turned = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshape_op(roll(ravel(a), shift, 0), shape=shape_of(a))
    shifts = concrete(shift, "the shift of np.roll")
    axes = normalize_axis_tuple(axis, len(shape_of(a)), allow_duplicate=True)
    for by, index in np.broadcast(shifts, axes):
        index = int(index)
        cut = -int(by) % (shape_of(a)[index] or 1)
        a = concatenate_op(part(a, index, cut, None), part(a, index, None, cut), axis=index)
    return a


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(shape_of, args))
    return tuple([broadcast_op(as_array(a), shape=shape) for a in args])


@implements(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    frames = np.meshgrid(*[hollow(shape_of(x)) for x in xi], copy=False, sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [reshape_op(x, shape=frame.shape) for x, frame in zip(xi, frames)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


def _stretched(a: Array, pairs: list[tuple[int, int]], shape: Shape) -> Array:
    """Give `a` the first length of each pair, broadcast it to the second, and merge axes into `shape`."""
    before, after = zip(*pairs) if pairs else ((), ())
    return reshape_op(broadcast_op(reshape_op(a, shape=before), shape=after), shape=shape)


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    shape, reps = shape_of(A), as_shape(reps)
    shape, reps = (1,) * (len(reps) - len(shape)) + shape, (1,) * (len(shape) - len(reps)) + reps
    pairs = [pair for size, count in zip(shape, reps) for pair in ((1, count), (size, size))]
    return _stretched(A, pairs, tuple([size * count for size, count in zip(shape, reps)]))


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = one_axis(a, axis)
    repeats = concrete(repeats, "the counts of np.repeat, on which its shape depends")
    if np.ndim(repeats):
        return take_op(a, np.arange(a.shape[axis]).repeat(repeats), axis=axis)
    pairs = [(size, size) for size in a.shape]
    pairs.insert(axis + 1, (1, int(repeats)))
    return _stretched(a, pairs, hollow(shape_of(a)).repeat(repeats, axis).shape)


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    size = math.prod(shape_of(a))
    if not size:
        return np.zeros_like(a, shape=new_shape)
    return take_op(ravel(a), np.resize(np.arange(size), new_shape), axis=0)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(0, shape_of(x)), window_shape, axis)  # checks
    rank = len(shape_of(x))
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    for size, index in zip(as_shape(window_shape), axes):
        x = moveaxis(windows(moveaxis(x, index, -1), size=(size,), step=(1,)), -2, index)
    return x
