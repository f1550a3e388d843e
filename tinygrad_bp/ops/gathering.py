"""NumPy's functions that pick elements by index or by condition, and those that store by them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .axes import one_axis
from .dispatch import implements
from .elementwise import astype, logical_not, where
from .indexing import checked_index, getitem, stack, take_op
from .rearranging import broadcast_arrays, ravel, resize
from .record import Array, Box, Shape, as_array, concrete, dtype_of, shape_of
from .shapes import broadcast_to, kept_shape, reshape, reshape_op


def _in_range(indices: Any, size: int, mode: str = "raise") -> Array:
    index = as_array(indices)
    if index.dtype.kind == "b" or isinstance(indices, (list, tuple)) and not index.size:
        index = astype(index, int)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"Got mode={mode!r}; expected 'raise', 'wrap' or 'clip'.")
    if mode != "raise" and size:
        index = index % size if mode == "wrap" else np.clip(index, 0, size - 1)
    return checked_index(index, size=size, lowest=-size, what="index")


@implements(np.take)
def take(a: Array, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = one_axis(a, axis)
    return take_op(a, _in_range(indices, a.shape[axis], mode), axis=axis)


def flat_places(shape: Shape, indices: Array, axis: int) -> Array:
    """Where the elements that `indices` (in range) name along `axis` lie in the flattened array."""
    stride = math.prod(shape[axis + 1 :])
    blocks = np.arange(math.prod(shape[:axis])) * (shape[axis] * stride)
    starts = blocks if stride == 1 else blocks[:, None] + np.arange(stride)
    starts = starts.reshape(kept_shape(shape, (axis,)))
    return (indices if stride == 1 else indices * stride) + starts


def _places_along(shape: Shape, indices: Array, axis: int) -> Array:
    indices = as_array(indices)
    if len(indices.shape) != len(shape):
        raise ValueError(
            f"Indices of shape {indices.shape} must have as many axes as the array, of shape {shape}. Add "
            "one with [..., None], or use keepdims=True."
        )
    return flat_places(
        shape, checked_index(indices, size=shape[axis], lowest=-shape[axis], what="index"), axis
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = one_axis(arr, axis)
    return take_op(ravel(arr), _places_along(arr.shape, indices, axis), axis=0)


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    if len(shape_of(condition)) != 1:
        raise ValueError(f"np.compress needs a vector as condition, but got shape {shape_of(condition)}.")
    return take(a, np.flatnonzero(concrete(condition, "np.compress, whose shape depends on the data")), axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(ravel(condition), arr)


@implements(np.choose)
def choose(a: Array, choices: Sequence[Array], *, mode: str = "raise") -> Array:
    index, *options = broadcast_arrays(a, *choices)
    if mode == "raise" and index.dtype.kind != "b":
        index = checked_index(index, size=len(options), lowest=0, what="choice")
    index = _in_range(index, len(options), mode)
    return take_along_axis(stack(options), getitem(index, None), 0)[0]


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"np.select got {len(condlist)} conditions and {len(choicelist)} choices; pair them up."
        )
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        default = where(condition, as_array(choice) if isinstance(choice, (list, tuple)) else choice, default)
    return default


@implements(np.piecewise)
def piecewise(x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Array:
    """As in NumPy, each function sees only its own elements, so the shapes depend on the data."""
    x = reshape_op(x, shape=shape_of(x))
    if not isinstance(condlist, (list, tuple)) and len(shape_of(condlist)) <= len(x.shape):
        condlist = [condlist]
    masks = [np.asarray(concrete(mask, "np.piecewise (np.select compiles)"), bool) for mask in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(logical_not(np.any(masks, axis=0)))
    if len(funclist) != len(masks):
        raise ValueError(f"np.piecewise got {len(masks)} conditions and {len(funclist)} functions.")
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if mask.any():
            result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result


@implements(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb") -> Array:
    values = concrete(filt, "np.trim_zeros, whose shape depends on the data")
    start = len(values) - len(np.trim_zeros(values, "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(values, trim))]  # type: ignore[arg-type]


# Stores. Each is an item assignment, so it is differentiated when the target is a tensor.


def store(target: Array, key: Any, values: Array) -> None:
    """target[key] = values, where an ndarray takes only values that have no derivative to lose."""
    if not isinstance(target, Box):
        key = (
            tuple([concrete(index, "storing into an ndarray") for index in key])
            if type(key) is tuple
            else key
        )
    target[key] = values


def _store_flat(target: Array, places: Array, values: Array) -> None:
    flat = ravel(target).copy()
    store(flat, (places,), values)
    store(target, ..., reshape_op(flat, shape=shape_of(target)))


@implements(np.put)
def put(a: Array, ind: Any, v: Array, mode: str = "raise") -> None:
    places = ravel(_in_range(ind, math.prod(shape_of(a)), mode))
    if math.prod(shape_of(v)):
        _store_flat(a, places, resize(as_array(v), shape_of(places)))


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    lines, axis = one_axis(arr, axis)
    _store_flat(arr, _places_along(lines.shape, indices, axis), values)


@implements(np.place)
def place(arr: Array, mask: Array, vals: Array) -> None:
    put(arr, np.flatnonzero(concrete(reshape(mask, shape_of(arr)), "np.place")), vals)


@implements(np.putmask)
def putmask(a: Array, mask: Array, values: Array) -> None:
    store(a, ..., where(reshape(mask, shape_of(a)), resize(as_array(values), shape_of(a)), a))


@implements(np.copyto)
def copyto(dst: Array, src: Array, casting: Any = "same_kind", where: Array = True) -> None:
    if not np.can_cast(dtype_of(src), dtype_of(dst), casting):
        raise TypeError(f"np.copyto cannot cast {dtype_of(src)} to {dtype_of(dst)} under {casting!r}.")
    store(dst, ..., src if where is True else np.where(broadcast_to(where, shape_of(dst)), src, dst))
