"""Differences, integrals and interpolation of sampled functions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .axes import as_float, declare_along, lined_up, part
from .dispatch import implements
from .elementwise import astype, isfinite, keep, maximum, where
from .indexing import concatenate, concatenate_op, take_op
from .queries import argsort, searchsorted
from .rearranging import ravel
from .record import NUMBERS, Array, as_array, concrete, dtype_of, shape_of
from .reductions import sum
from .shapes import broadcast_to


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff got n={n}; the order must be 0 or more.")
    a = as_array(a)
    axis = normalize_axis_index(axis, len(a.shape))
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [x if shape_of(x) else broadcast_to(x, edge) for x in (prepend, a, append) if x is not None]
        a = concatenate(parts, axis)
    for _ in range(n):
        later, earlier = part(a, axis, 1, None), part(a, axis, None, -1)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = diff(ravel(ary))
    return concatenate([x for x in (to_begin, steps, to_end) if x is not None], None, dtype=steps.dtype)


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    """The slope at each sample of the parabola through it and its neighbours."""
    size = f.shape[axis]
    if size <= edge_order:
        raise ValueError(
            f"np.gradient needs {edge_order + 1} samples along axis {axis}, but there are {size}."
        )
    if shape_of(spacing) not in ((), (size,)):
        raise ValueError(
            f"np.gradient got a spacing of shape {shape_of(spacing)}; give a number or {size} positions."
        )
    if shape_of(spacing):
        widths = diff(as_float(spacing))
        before = lined_up(widths[:-1] / (widths[:-1] + widths[1:]), axis, len(f.shape))
        chords = diff(f, axis=axis) / lined_up(widths, axis, len(f.shape))
        inner = (1 - before) * part(chords, axis, None, -1) + before * part(chords, axis, 1, None)
        first, last = part(chords, axis, None, 1), part(chords, axis, -1, None)
    else:
        inner = (part(f, axis, 2, None) - part(f, axis, None, -2)) / (2 * spacing)
        first, last = [diff(part(f, axis, *ends), axis=axis) / spacing for ends in ((None, 2), (-2, None))]
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - part(inner, axis, None, 1), 2 * last - part(inner, axis, -1, None)
    slopes = concatenate_op(first, inner, last, axis=axis)
    return slopes if slopes.dtype == f.dtype else astype(slopes, f.dtype)


@implements(np.gradient)
def gradient(f: Array, *spacings: Array, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_float(f)
    axes = range(len(f.shape)) if axis is None else normalize_axis_tuple(axis, len(f.shape))
    if not spacings or len(spacings) == 1 and not shape_of(spacings[0]):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError(
            f"np.gradient got {len(spacings)} spacings for {len(axes)} axes, and edge_order={edge_order}. "
            "Give one number or one spacing per axis, and an order of 1 or 2."
        )
    slopes = [_slopes(f, spacing, index, edge_order) for spacing, index in zip(spacings, axes)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    index = normalize_axis_index(axis, len(y.shape))
    if x is not None:
        dx = lined_up(diff(x), index, len(y.shape)) if len(shape_of(x)) == 1 else diff(x, axis=axis)
    return sum(dx * (part(y, index, 1, None) + part(y, index, None, -1)) / 2.0, axis)


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    """At a knot the two segments share the gradient; beyond the ends the slope is 0."""
    x, xp, fp = [
        v if dtype_of(v) == np.float64 else astype(v, np.float64) for v in map(as_array, (x, xp, fp))
    ]
    if len(xp.shape) != 1 or xp.shape != fp.shape or not xp.shape[0]:
        raise ValueError(
            f"np.interp needs xp and fp to be vectors of one length, but got {xp.shape} and {fp.shape}."
        )
    if period is not None:
        if type(period) in NUMBERS and period == 0:
            raise ValueError("np.interp got period=0; give a length, or None.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = argsort(xp)
        xp, fp = take_op(xp, order, axis=0), take_op(fp, order, axis=0)
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    widths, flat = diff(xp), np.zeros(1)
    slopes = concatenate([flat, keep(diff(fp) / where(widths == 0, 1, widths), widths != 0), flat])
    at_knots = (slopes[:-1] + slopes[1:]) / 2
    at_knots = keep(at_knots, isfinite(at_knots))
    knot = maximum(searchsorted(xp, x, "right") - 1, 0)
    below, above = x < xp[0], x > xp[-1]
    offset = keep(x - take_op(xp, knot, axis=0), np.logical_not(below | above))
    slope = where(offset == 0, take_op(at_knots, knot, axis=0), take_op(slopes[1:], knot, axis=0))
    y = take_op(fp, knot, axis=0) + slope * offset
    y = y if left is None else where(below, left, y)
    return y if right is None else where(above, right, y)


unwrap_op = declare_along(
    "unwrap",
    lambda p, axis, discont, period: np.unwrap(p, discont, axis, period=period),
    lambda g, out, p, axis, discont, period: g,
    zeros="routes",
)


@implements(np.unwrap)
def unwrap(p: Array, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi) -> Array:
    axis = normalize_axis_index(axis, len(shape_of(p)))
    return unwrap_op(p, axis=axis, discont=concrete(discont, "np.unwrap"), period=float(period))
