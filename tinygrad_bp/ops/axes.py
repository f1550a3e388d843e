"""What the functions that work along an axis have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from .elementwise import cast
from .indexing import along, slice_op
from .record import OPERATIONS, Array, Op, Rule, Shape, as_array, declare, dtype_of, shape_of
from .shapes import axes_of, broadcast_op, kept_shape, reshape, reshape_op, transpose_op, unreduce


def declare_along(name: str, kernel: Callable[..., Array], *rules: Rule | None, **options: Any) -> Op:
    """Declare an operation that treats each line along its non-negative `axis` apart, so it batches."""

    def batch(args: Sequence[Array], batched: Sequence[bool], axis: int, **settings: Any) -> Array:
        size = next(shape_of(arg)[0] for arg, has in zip(args, batched) if has)
        args = [
            arg if has else broadcast_op(arg, shape=(size, *shape_of(arg))) for arg, has in zip(args, batched)
        ]
        return OPERATIONS[name](*args, axis=axis + 1, **settings)

    return declare(name, kernel, *rules, batch=batch, **options)


def reduced_lines(live: Array, x: Array, axis: Shape, keepdims: bool, **settings: Any) -> Array:
    """The `reach` of a reduction: each element feeds only the result of its own line."""
    return broadcast_op(unreduce(live, x, axis, keepdims), shape=shape_of(x))


def as_float(a: Array) -> Array:
    """Integers and booleans as float64; floats as they are."""
    a = as_array(a)
    return a if dtype_of(a).kind == "f" else cast(a, dtype=dtype_of(0.0))


def one_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    """The array and a non-negative axis; as in NumPy, None means the flattened array."""
    a = as_array(a)
    if axis is None or not a.shape:
        return reshape(a, -1), normalize_axis_index(axis or 0, 1)
    return a, normalize_axis_index(axis, len(a.shape))


def as_lines(a: Array, axis: Any, keepdims: bool = False) -> tuple[Array, Shape]:
    """The array with the axes to be reduced merged into one last axis, and the shape of the reduction."""
    a = as_array(a)
    axis, shape = axes_of(a, axis), a.shape
    others = [index for index in range(len(shape)) if index not in axis]
    if others != list(range(len(others))):
        a = transpose_op(a, axes=(*others, *axis))
    rest = tuple([shape[index] for index in others])
    lines = with_shape(a, (*rest, math.prod([shape[index] for index in axis])))
    return lines, kept_shape(shape, axis) if keepdims else rest


def with_shape(a: Array, shape: Shape) -> Array:
    """A reshape that records nothing if the shape is right already; not for results handed to the user."""
    return a if shape_of(a) == shape else reshape_op(a, shape=shape)


def lined_up(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis of an array with `rank` axes."""
    return with_shape(vector, (shape_of(vector)[0], *[1] * (rank - axis - 1)))


def part(a: Array, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Array:
    """a[start:stop:step] along one non-negative axis."""
    return slice_op(a, key=along(axis, slice(start, stop, step)))
