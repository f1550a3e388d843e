"""NumPy's functions that join and split arrays."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .axes import one_axis, part, with_shape
from .dispatch import implements
from .elementwise import storable
from .indexing import along, concatenate, slice_op, stack, take_op
from .rearranging import atleast_1d, atleast_2d, atleast_3d, moveaxis
from .record import Array, as_array, concrete, shape_of
from .shapes import broadcast_to, reshape


@implements(np.hstack)
def hstack(tup: Sequence[Array], *, dtype: Any = None) -> Array:
    parts = [atleast_1d(as_array(a)) for a in tup]
    return concatenate(parts, 0 if len(parts[0].shape) == 1 else 1, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Sequence[Array], *, dtype: Any = None) -> Array:
    return concatenate([atleast_2d(as_array(a)) for a in tup], 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: Sequence[Array]) -> Array:
    return concatenate([atleast_3d(as_array(a)) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    return concatenate([a if a.ndim > 1 else reshape(a, (-1, 1)) for a in map(as_array, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("np.block got a tuple; only lists may arrange the blocks.")
        if not isinstance(item, list):
            return 0
        depths = set(map(depth, item))
        if len(depths) != 1:
            raise ValueError("np.block got lists that are empty or unevenly nested; nest every block alike.")
        return depths.pop() + 1

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else len(shape_of(item))

    def joined(item: Any, levels: int) -> Array:
        if levels:
            return concatenate([joined(inner, levels - 1) for inner in item], -levels)
        return reshape(item, (1,) * (result_rank - rank(item)) + shape_of(item))

    result_rank = max(depth(arrays), rank(arrays))
    return joined(arrays, depth(arrays))


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = one_axis(arr, axis)
    kept = np.delete(np.arange(arr.shape[axis]), concrete(obj, "the places of np.delete"))
    return take_op(arr, kept, axis=axis)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    arr, axis = one_axis(arr, axis)
    obj, size = concrete(obj, "the places of np.insert"), arr.shape[axis]
    values = storable(values, arr.dtype)
    values = with_shape(values, (1,) * (len(arr.shape) - len(values.shape)) + values.shape)
    count = len(np.insert(np.arange(size), obj, 0)) - size
    if count == 1:  # any number of values may go in at one place
        if not isinstance(obj, slice) and not np.ndim(obj):
            values = moveaxis(values, 0, axis)
        count = values.shape[axis]
    values = broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(size), obj, np.arange(size, size + count))
    return take_op(concatenate([arr, values], axis), order, axis=axis)


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, len(shape_of(ary)))
    cuts = concrete(indices_or_sections, "the places of np.split, on which its shapes depend")
    if not np.ndim(cuts):
        if cuts < 1:
            raise ValueError(f"Cannot split into {cuts} sections; ask for at least one.")
        length, longer = divmod(shape_of(ary)[axis], int(cuts))
        cuts = [index * length + min(index, longer) for index in range(1, int(cuts))]
    return [part(ary, axis, *ends) for ends in itertools.pairwise([None, *map(int, cuts), None])]


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not shape_of(indices_or_sections) and shape_of(parts[0]) != shape_of(parts[-1]):
        raise ValueError(
            f"Cannot split a length of {shape_of(ary)[axis]} into {len(parts)} equal sections; see "
            "np.array_split."
        )
    return parts


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(ary.ndim - 1, 1)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, len(shape_of(x)))
    return tuple([slice_op(x, key=along(axis, index)) for index in range(shape_of(x)[axis])])


if hasattr(np, "unstack"):  # NumPy 2.1
    implements(np.unstack)(unstack)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis = normalize_axis_index(axis, len(shape_of(arr)))
    lines = moveaxis(arr, axis, -1)
    results = stack([func1d(lines[index], *args, **kwargs) for index in np.ndindex(lines.shape[:-1])])
    added = len(results.shape) - 1
    results = reshape(results, lines.shape[:-1] + results.shape[1:])
    return moveaxis(results, range(-added, 0), range(axis, axis + added))


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Array, axes: Any) -> Array:
    rank = len(shape_of(a))
    for axis in normalize_axis_tuple(axes, rank, allow_duplicate=True):
        a = func(a, axis)
        a = a if len(shape_of(a)) == rank else np.expand_dims(a, axis)
    return a
