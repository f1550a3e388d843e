"""np.pad, in every mode."""

from typing import Any

import numpy as np

from .axes import lined_up, part
from .dispatch import implements
from .elementwise import astype, storable
from .indexing import concatenate_op, take_op, unslice
from .record import Array, as_array, concrete, shape_of
from .shapes import broadcast_to

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(["edge", "wrap", "empty"]),
}


def _pairs(value: Any, rank: int) -> list[Any]:
    """One (before, after) for each axis, from any of the forms that np.pad takes."""
    if type(value) is int:
        return [(value, value)] * rank
    if isinstance(value, dict):
        pairs = [(0, 0)] * rank
        for axis, width in value.items():
            pairs[axis] = _pairs(width, 1)[0]
        return pairs
    return [tuple(pair) for pair in broadcast_to(_joined(value), (rank, 2))]


def _joined(value: Any) -> Array:
    return (
        np.stack([_joined(item) for item in value]) if isinstance(value, (list, tuple)) else as_array(value)
    )


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    a = as_array(array)
    rank = len(a.shape)
    widths = _pairs(concrete(pad_width, "the widths of np.pad"), rank)
    if any(not isinstance(width, (int, np.integer)) or width < 0 for pair in widths for width in pair):
        raise ValueError(f"np.pad got the widths {pad_width}; each must be an integer, 0 or more.")
    if callable(mode):
        raise TypeError("np.pad cannot follow a function that writes in place; use np.concatenate.")
    if mode not in _OPTIONS or not options.keys() <= {_OPTIONS[mode]}:
        raise ValueError(
            f"np.pad got mode={mode!r} with the options {list(options)}. The modes, each with the option it "
            f"takes, are {_OPTIONS}."
        )
    widths = [(int(before), int(after)) for before, after in widths]
    value = options.get("constant_values", 0)
    if mode == "empty" or mode == "constant" and type(value) in (int, float) and value == 0:
        key = (*[slice(before, before + size) for size, (before, _) in zip(a.shape, widths)], ...)
        return unslice(a, keys=(key,), shape=tuple([size + sum(pair) for size, pair in zip(a.shape, widths)]))
    for axis, pair in enumerate(widths):
        if not a.shape[axis] and any(pair) and mode != "constant":
            raise ValueError(f"np.pad cannot extend the empty axis {axis} in mode {mode!r}; use 'constant'.")
        if any(pair):
            a = _pad_axis(a, axis, pair, mode, options)
    return a if a is not array else astype(a, a.dtype)


def _pad_axis(a: Array, axis: int, widths: tuple[int, int], mode: str, options: dict[str, Any]) -> Array:
    size, rank = a.shape[axis], len(a.shape)
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        if options.get("reflect_type") == "odd" and size > 1:
            return _mirror_odd(a, axis, widths, skip=int(mode == "reflect"))
        return take_op(a, np.pad(np.arange(size), widths, mode), axis=axis)  # type: ignore[call-overload]
    sides = []
    for side, width in enumerate(widths):
        if mode == "constant":
            fill = _pairs(options.get("constant_values", 0), rank)[axis][side]
        elif mode == "linear_ramp":
            end = _pairs(options.get("end_values", 0), rank)[axis][side]
            edge = part(a, axis, -1, None) if side else part(a, axis, None, 1)
            ramp = np.arange(width)[:: -1 if side else 1]
            fill = end + lined_up(ramp, axis, rank) * ((edge - end) / max(width, 1))
            fill = np.floor(fill) if a.dtype.kind in "iu" else fill
        else:
            length = _pairs(options.get("stat_length"), rank)[axis][side]
            length = size if length is None else min(int(length), size)
            near = part(a, axis, size - length, None) if side else part(a, axis, None, length)
            fill = _STATISTICS[mode](near, axis=axis, keepdims=True)  # type: ignore[operator]
            fill = np.round(fill) if a.dtype.kind in "iu" else fill
        sides.append(broadcast_to(storable(fill, a.dtype), (*a.shape[:axis], width, *a.shape[axis + 1 :])))
    return concatenate_op(sides[0], a, sides[1], axis=axis)


def _mirror_odd(a: Array, axis: int, widths: tuple[int, int], skip: int) -> Array:
    """Reflect through each end point, one copy of the original length at a time."""
    before, after = widths
    period = shape_of(a)[axis] - skip
    while before or after:
        size = shape_of(a)[axis]
        reach = (size - skip) // period * period
        left, right = min(before, reach), min(after, reach)
        head = 2 * part(a, axis, None, 1) - np.flip(part(a, axis, skip, skip + left), axis)
        tail = 2 * part(a, axis, -1, None) - np.flip(part(a, axis, size - skip - right, size - skip), axis)
        a = concatenate_op(head, a, tail, axis=axis)
        before, after = before - left, after - right
    return a
