"""Indexing and item assignment, reduced to fixed slices and to gathers along one axis."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .dispatch import implements
from .elementwise import astype, elementwise, keep, maximum, storable, where
from .record import Array, Op, Shape, as_array, concrete, declare, dtype_of, shape_of
from .shapes import SERIAL_LIMIT, broadcast_to, hollow, reshape, reshape_op, transpose_op

Key = tuple[Any, ...]  # integers, slices and None, with exactly one Ellipsis, so that the result is a view
Use = tuple[Array, Sequence[Array], dict[str, Any]]  # g, inputs and settings of one use of an array
_ENDS = frozenset({int, type(None)})

# Fixed slices


def _unslice(*pieces: Array, keys: tuple[Key, ...], shape: Shape) -> np.ndarray:
    total = np.zeros(shape, np.result_type(*set(map(dtype_of, pieces))))
    total[keys[0]] = pieces[0]
    for piece, key in zip(pieces[1:], keys[1:]):
        part = total[key]
        part += piece
    return total


def _pool_slices(uses: Sequence[Use]) -> Array:
    keys = tuple([settings["key"] for _, _, settings in uses])
    return unslice(*[g for g, _, _ in uses], keys=keys, shape=shape_of(uses[0][1][0]))


def _set_slice(x: Array, value: Array, key: Key) -> np.ndarray:
    result = np.array(x)
    result[key] = value
    return result


slice_op = declare(
    "slice",
    lambda x, key: np.asarray(x)[key],
    lambda g, out, x, key: unslice(g, keys=(key,), shape=shape_of(x)),
    pooled=_pool_slices,
    kind="linear",
    view=True,
    zeros="selects",
)
unslice: Op = declare(  # zeros of `shape`, plus each piece at its key
    "unslice",
    _unslice,
    joint=lambda g, out, *pieces, keys, shape: [slice_op(g, key=key) for key in keys],
    kind="linear",
    zeros="routes",
)
set_slice: Op = declare(  # a copy of x with `value`, which may broadcast, at the key
    "set_slice",
    _set_slice,
    lambda g, out, x, value, key: set_slice(g, 0, key=key),
    lambda g, out, x, value, key: slice_op(g, key=key),
    kind="linear",
    saves=False,
    zeros="selects",
)


def along(axis: int, index: Any) -> Key:
    """The key that applies an integer or a slice to one non-negative axis."""
    return (*[slice(None)] * axis, index, ...)


def _split_gradient(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    edges = [0, *itertools.accumulate([part.shape[axis] for part in parts])]
    return [slice_op(g, key=along(axis, slice(start, stop))) for start, stop in itertools.pairwise(edges)]


concatenate_op = declare(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    joint=_split_gradient,
    kind="linear",
    zeros="routes",
)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = [as_array(part) if dtype is None else astype(part, dtype) for part in arrays]
    if axis is None:
        return concatenate_op(*[reshape(part, -1) for part in parts], axis=0)
    return concatenate_op(*parts, axis=normalize_axis_index(axis, len(parts[0].shape)))


@implements(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0, *, dtype: Any = None) -> Array:
    parts = [as_array(part) if dtype is None else astype(part, dtype) for part in arrays]
    shapes = {part.shape for part in parts}
    if len(shapes) != 1:
        raise ValueError(f"np.stack needs arrays of one shape, but got {sorted(shapes)}; see np.concatenate.")
    shape = shapes.pop()
    axis = normalize_axis_index(axis, len(shape) + 1)
    widened = (*shape[:axis], 1, *shape[axis:])
    return concatenate_op(*[reshape_op(part, shape=widened) for part in parts], axis=axis)


# Gathers. Their indices have been through `checked_index`, so they lie in [0, size).


def _checked_index(index: Array, size: int, lowest: int, what: str) -> Array:
    index = np.asarray(index)
    if index.dtype.kind not in "iu":
        raise IndexError(f"Each {what} must be an integer, but got {index.dtype}. Convert with .astype(int).")
    least, greatest = (index.flat[index.argmin()], index.flat[index.argmax()]) if index.size else (0, -1)
    if index.size and (least < lowest or greatest >= size):
        raise IndexError(
            f"Got {what} {least if least < lowest else greatest}, which is out of range for size {size}: "
            f"each must be from {lowest} to {size - 1}. Correct the data or the size."
        )
    index = index.astype(np.int64)
    return index % size if least < 0 else index


checked_index = elementwise("checked_index", _checked_index)


def _put_add(values: np.ndarray, index: np.ndarray, axis: int, size: int) -> np.ndarray:
    limit = SERIAL_LIMIT.get(values.dtype.char, math.inf)
    if index.size > size + limit and np.bincount(index.ravel()).max() > limit:
        return _put_add(values.astype(np.float64), index, axis, size).astype(values.dtype)
    before, after = values.shape[:axis], values.shape[axis + index.ndim :]
    outer, inner = math.prod(before), math.prod(after)
    total = np.zeros((outer, size, inner), values.dtype)
    if inner >= 512:  # whole rows: 0.7 us each, where ufunc.at takes 2 ns an element
        rows = values.reshape(outer, index.size, inner)
        for row, place in zip(rows.swapaxes(0, 1), index.ravel().tolist()):
            total[:, place] += row
    else:  # ufunc.at has a fast loop only for flat indices
        places = index.reshape(-1, 1)
        if outer != 1:
            places = np.arange(outer)[:, None, None] * size + places
        if inner != 1:
            places = places * inner + np.arange(inner)
        np.add.at(total.reshape(-1), places.reshape(-1), values.reshape(-1))
    return total.reshape(*before, size, *after)


def _pool_takes(uses: Sequence[Use]) -> Array:
    shape = shape_of(uses[0][1][0])
    total = None
    for axis in sorted({settings["axis"] for _, _, settings in uses}):
        pairs = [(g, inputs[1]) for g, inputs, settings in uses if settings["axis"] == axis]
        values, index = pairs[0]
        if len(pairs) > 1:
            flat = [(*shape[:axis], math.prod(shape_of(index)), *shape[axis + 1 :]) for _, index in pairs]
            values = concatenate_op(*[reshape(g, to) for (g, _), to in zip(pairs, flat)], axis=axis)
            index = concatenate([index for _, index in pairs], axis=None)
        part = put_add(values, index, axis=axis, size=shape[axis])
        total = part if total is None else total + part
    return total


take_op = declare(
    "take",
    lambda x, index, axis: np.asarray(x).take(index, axis),
    lambda g, out, x, index, axis: put_add(g, index, axis=axis, size=shape_of(x)[axis]),
    None,
    pooled=_pool_takes,
    kind="linear",
    zeros="selects",
)
put_add: Op = declare(  # the transpose of take: repeated indices add up
    "put_add",
    lambda values, index, axis, size: _put_add(np.asarray(values), np.asarray(index), axis, size),
    lambda g, out, values, index, axis, size: take_op(g, index, axis=axis),
    None,
    kind="linear",
    zeros="routes",
)


def _last_writer(places: np.ndarray, size: int) -> np.ndarray:
    writer = np.full(size, -1)
    np.maximum.at(writer, np.ravel(places), np.arange(np.size(places)))
    return writer


last_writer = declare("last_writer", _last_writer)  # for each place, the last position naming it, or -1


def _along_axis(flags: Array, x: Array, axis: int) -> Array:
    return reshape_op(flags, shape=(*flags.shape, *[1] * (len(x.shape) - axis - 1)))


def _overwrite(x: Array, values: Array, index: Array, writer: Array, axis: int) -> Array:
    if type(x) is type(values) is type(index) is np.ndarray:
        result = x.copy()
        result[along(axis, index)] = values
        return result
    return where(_along_axis(writer >= 0, x, axis), take_op(values, maximum(writer, 0), axis=axis), x)


def _to_last_writers(
    g: Array, out: Array, x: Array, values: Array, index: Array, writer: Array, axis: int
) -> Array:
    wins = take_op(writer, index, axis=0) == np.arange(index.shape[0])
    return keep(take_op(g, index, axis=axis), _along_axis(wins, x, axis))


overwrite = declare(  # a copy of x with `values` at a vector of places, whose `last_writer` is `writer`
    "overwrite",
    _overwrite,
    lambda g, out, x, values, index, writer, axis: keep(g, _along_axis(writer < 0, x, axis)),
    _to_last_writers,
    None,
    None,
    kind="linear",
    fused=True,
    zeros="selects",
)

# NumPy's index expressions


def basic_key(key: Key) -> Key | None:
    """`key` as a fixed slice, or None if it holds an array."""
    parts: list[Any] = []
    for part in key:
        if type(part) is slice:
            if not (type(part.start) in _ENDS and type(part.stop) in _ENDS and type(part.step) in _ENDS):
                ends = part.start, part.stop, part.step
                part = slice(*[end if end is None else operator.index(end) for end in ends])
            parts.append(part)
        elif part is None or part is ... or type(part) is int:
            parts.append(part)
        elif isinstance(part, np.integer):
            parts.append(int(part))
        else:
            return None
    return tuple(parts) if ... in parts else (*parts, ...)


def _index_array(part: Any) -> Array:
    """One entry of a key that holds arrays; beside those, an integer counts as an array too."""
    if part is None or part is ... or type(part) is slice:
        return part
    index = as_array(part)
    if index.dtype.kind == "b":
        return np.asarray(concrete(index, "indexing by a mask, whose shape depends on the data"))
    return index.astype(int) if isinstance(part, (list, tuple)) and not index.size else index


def _axes_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if type(part) is np.ndarray and part.dtype.kind == "b" else 1


class _Gather(NamedTuple):
    """An index expression that holds arrays, as a slice, a transposition and a gather along merged axes."""

    key: Key | None
    order: Shape | None
    merged: Shape
    axis: int
    index: Array

    def source(self, x: Array) -> Array:
        """The array along whose `axis` the `index` picks."""
        x = x if self.key is None else slice_op(x, key=self.key)
        x = x if self.order is None else transpose_op(x, axes=self.order)
        return x if x.shape == self.merged else reshape_op(x, shape=self.merged)

    def put_back(self, x: Array, source: Array) -> Array:
        """x with a new value for its `source`."""
        shape = x.shape if self.key is None else hollow(x.shape)[self.key].shape
        shape = shape if self.order is None else tuple([shape[axis] for axis in self.order])
        source = source if source.shape == shape else reshape_op(source, shape=shape)
        if self.order is not None:
            source = transpose_op(source, axes=tuple(map(self.order.index, range(len(shape)))))
        return source if self.key is None else set_slice(x, source, key=self.key)


def _gather(shape: Shape, key: Key) -> _Gather:
    parts = [_index_array(part) for part in key]
    if len(parts) == 1 and shape and parts[0].dtype.kind != "b":  # rows, the commonest case by far
        return _Gather(None, None, shape, 0, _flat_index(parts, shape))
    spare = len(shape) - sum(map(_axes_used, parts))
    if spare < 0 or sum(part is ... for part in parts) > 1:
        raise IndexError(f"Too many indices for shape {shape}: give at most one per axis, and one `...`.")
    basic: list[Any] = []
    indices: dict[int, Array] = {}  # by axis of the sliced array
    positions, source = [], 0
    for position, part in enumerate(parts):
        used = spare if part is ... else _axes_used(part)
        if part is None or type(part) is slice:
            basic.append(part)
        elif part is ...:
            basic += [slice(None)] * spare
        else:
            positions.append(position)
            for index in _mask_indices(part, shape[source : source + used]) if part.dtype == bool else [part]:
                indices[len(basic)] = index
                basic.append(slice(None) if used else None)
        source += used
    fixed = basic_key(tuple(basic)) if any(part != slice(None) for part in basic) else None
    shape = shape if fixed is None else hollow(shape)[fixed].shape
    axes = list(indices)
    flat = _flat_index(list(indices.values()), [shape[axis] for axis in axes])
    first, order = axes[0], None
    if positions[-1] - positions[0] >= len(positions):  # arrays kept apart by a slice put their axes first
        order = (*axes, *[axis for axis in range(len(shape)) if axis not in indices])
        shape, first = tuple([shape[axis] for axis in order]), 0
    last = first + len(axes)
    return _Gather(fixed, order, (*shape[:first], math.prod(shape[first:last]), *shape[last:]), first, flat)


def _flat_index(indices: list[Array], sizes: Sequence[int]) -> Array:
    """One index into the merged axes, from an index into each."""
    if len(indices) > 1:
        shapes = [index.shape for index in indices]
        try:
            common = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise IndexError(
                f"Index arrays of shapes {shapes} do not broadcast together; see np.ix_."
            ) from None
        if 0 in common:  # nothing is picked, so no element of an array can be out of range
            indices = [broadcast_to(index, common) if index.shape else index for index in indices]
    flat = None
    for index, size in zip(indices, sizes):
        index = checked_index(index, size=size, lowest=-size, what="index")
        flat = index if flat is None else flat * size + index
    return flat


def _mask_indices(mask: np.ndarray, shape: Shape) -> Sequence[np.ndarray]:
    if mask.shape != shape:
        raise IndexError(f"A mask of shape {mask.shape} cannot index axes of shape {shape}; they must match.")
    return np.nonzero(np.atleast_1d(mask))


def getitem(x: Array, key: Any) -> Array:
    """x[key]."""
    key = key if type(key) is tuple else (key,)
    basic = basic_key(key)
    if basic is not None:
        return slice_op(x, key=basic)
    gather = _gather(x.shape, key)
    return take_op(gather.source(x), gather.index, axis=gather.axis)


def setitem(x: Array, key: Any, value: Array) -> Array:
    """A copy of x after `x[key] = value`. Where an index repeats, the last write wins, as in NumPy."""
    key = key if type(key) is tuple else (key,)
    shape, value = shape_of(x), storable(value, x.dtype)
    basic = basic_key(key)
    if basic is not None:
        return set_slice(x, _fitted(value, hollow(shape)[basic].shape), key=basic)
    if len(key) == 1 and not value.shape and dtype_of(key[0]).kind == "b" and shape_of(key[0]) == shape:
        return where(key[0], value, x)  # no shape depends on the data, so this form compiles
    gather = _gather(shape, key)
    axis, places = gather.axis, shape_of(gather.index)
    before, (size, *after) = gather.merged[:axis], gather.merged[axis:]
    value = _fitted(value, (*before, *places, *after))
    if 0 in places:
        return reshape_op(x, shape=shape)
    index = gather.index
    if len(places) != 1:
        value = reshape_op(value, shape=(*before, math.prod(places), *after))
        index = reshape_op(index, shape=(math.prod(places),))
    return gather.put_back(
        x, overwrite(gather.source(x), value, index, last_writer(index, size=size), axis=axis)
    )


def _fitted(value: Array, shape: Shape) -> Array:
    while len(value.shape) > len(shape) and value.shape[0] == 1:
        value = reshape_op(value, shape=value.shape[1:])
    return value if value.shape == shape else broadcast_to(value, shape)
