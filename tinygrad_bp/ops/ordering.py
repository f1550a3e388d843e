"""Sorting and order statistics. Equal elements could have come in any order, so they share the gradient."""

import math
from typing import Any

import numpy as np

from .axes import as_float, as_lines, declare_along, one_axis, part, with_shape
from .dispatch import implements
from .elementwise import (
    astype,
    cast,
    elementwise,
    floor,
    is_differentiated,
    isnan,
    keep,
    maximum,
    minimum,
    stop_gradient,
    where,
)
from .gathering import flat_places, take_along_axis
from .indexing import put_add, take_op
from .queries import argsort_op
from .rearranging import moveaxis, ravel
from .record import NUMBERS, Array, Box, Op, as_array, concrete, declare, dtype_of, shape_of
from .shapes import broadcast_op, reshape_op, sum_op
from .ufuncs import ceil, rint


def _tie_mean(g: np.ndarray, ordered: np.ndarray, axis: int) -> np.ndarray:
    """g, averaged over each run of equal elements."""
    ordered = ordered.swapaxes(axis, -1)
    starts = np.ones(ordered.shape, bool)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    if starts.all():
        return g
    edges = np.flatnonzero(starts)
    lengths = np.diff(edges, append=starts.size)
    means = np.add.reduceat(g.swapaxes(axis, -1).ravel(), edges) / lengths.astype(g.dtype)
    return means.repeat(lengths).reshape(starts.shape).swapaxes(axis, -1)


tie_mean: Op = declare_along(
    "tie_mean",
    _tie_mean,
    lambda g, out, values, ordered, axis: tie_mean(g, ordered, axis=axis),
    None,
    kind="linear",
    zeros="routes",
)


def _unsort(g: Array, out: Array, x: Array, axis: int) -> Array:
    shape = shape_of(x)
    places = flat_places(shape, argsort_op(x, axis=axis, kind=None), axis)
    return reshape_op(
        put_add(tie_mean(g, out, axis=axis), places, axis=0, size=math.prod(shape)), shape=shape
    )


def _unpartition(g: Array, out: Array, x: Array, axis: int, kth: tuple[int, ...]) -> Array:
    order = argsort_op(out, axis=axis, kind=None)
    return _unsort(take_along_axis(g, order, axis), take_along_axis(out, order, axis), x, axis)


sort_op = declare_along("sort", lambda x, axis: np.sort(x, axis), _unsort, zeros="selects")
partition_op = declare_along(
    "partition", lambda x, axis, kth: np.partition(x, kth, axis), _unpartition, zeros="selects"
)


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    a, axis = one_axis(a, axis)
    return sort_op(a, axis=axis)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    a, axis = one_axis(a, axis)
    return partition_op(a, axis=axis, kth=tuple(np.ravel(concrete(kth, "np.partition")).tolist()))


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    values = concrete(ar, "np.unique, whose shape depends on the data")
    distinct, index, inverse, counts = np.unique(values, True, True, True, axis, **options)
    if ar.differentiated:
        lines, axis = one_axis(ar, axis)
        groups = np.argsort(inverse.ravel(), kind="stable")
        labels = np.expand_dims(inverse.ravel()[groups], [a for a in range(len(lines.shape)) if a != axis])
        means = tie_mean(take_op(lines, groups, axis=axis), np.broadcast_to(labels, lines.shape), axis=axis)
        distinct = _valued(distinct, take_op(means, counts.cumsum() - counts, axis=axis))
    extras = [
        x
        for x, wanted in ((index, return_index), (inverse, return_inverse), (counts, return_counts))
        if wanted
    ]
    return (distinct, *extras) if extras else distinct


_valued = declare(  # the first argument, with the derivatives of the second
    "valued",
    lambda value, x: value,
    None,
    lambda g, out, value, x: g,
    kind="elementwise",
    zeros="routes",
    fused=True,
)


@implements(np.histogram)
def histogram(a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    """The counts have no gradient, but edges that are fitted to the data follow its extremes."""
    fitted = is_differentiated(a) and range is None and not np.ndim(bins) and 0 not in shape_of(a)
    values = concrete(a, "np.histogram")
    # Converting the other arguments raises if that would lose a gradient.
    bins, range, weights = [np.asarray(x)[()] if isinstance(x, Box) else x for x in (bins, range, weights)]
    counts, edges = np.histogram(values, bins, range, density and not fitted, weights)
    if fitted:
        edges = _valued(edges, np.linspace(np.min(a), np.max(a), len(edges)))
    return counts / np.diff(edges) / counts.sum() if density and fitted else counts, edges


# Quantiles


def _share_among_equals(g: Array, out: Array, lines: Array, values: Array) -> Array:
    last = len(shape_of(lines)) - 1
    lines, values = lines[..., None, :], values[..., None]
    equal = (lines == values) | (isnan(lines) & isnan(values))
    count = sum_op(cast(equal, dtype=dtype_of(lines)), axis=(last + 1,), keepdims=True)
    return sum_op(keep(g[..., None] / count, equal), axis=(last,), keepdims=False)


# `values` are elements of `lines`, found without a gradient. Comparing is cheaper than undoing a sort.
found_in = declare(
    "found_in", lambda lines, values: values, _share_among_equals, None, fused=True, zeros="selects"
)


@np.errstate(invalid="ignore")
def _between(low: Array, high: Array, weight: Array) -> Array:
    return where((low == high) | isnan(high), high, (1 - weight) * low + weight * high)


def _share_between(g: Array, out: Array, lines: Array, pair: Array, weight: float) -> Array:
    return _share_among_equals(g[..., None] * np.array([1 - weight, weight], dtype_of(out)), out, lines, pair)


found_between = declare(  # the same for a weighted mean of a pair of them
    "found_between",
    lambda lines, pair, weight: _between(pair[..., 0], pair[..., 1], weight),
    _share_between,
    None,
    fused=True,
    zeros="selects",
)
_FEW = 4  # quantiles per line, above which undoing the sort is cheaper

# Hyndman and Fan's (1996) continuous estimators, by their alpha and beta.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_POSITIONS = {  # where quantile q lies among n sorted elements, counting from 0
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q) + floor(n * q) - 1) / 2,
    "closest_observation": lambda n, q: rint(n * q) - 1,
    **{
        name: lambda n, q, alpha=alpha, beta=beta: n * q + (alpha + q * (1 - alpha - beta)) - 1
        for name, (alpha, beta) in _PLOTTING_POSITIONS.items()
    },
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _checked_fractions(q: Array) -> Array:
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError(
            f"Quantiles must be from 0 to 1, and percentiles from 0 to 100, but got the fractions {q}."
        )
    return q


checked_fractions = elementwise("checked_fractions", _checked_fractions, lambda g, out, q: g, zeros="routes")


def _elements(ordered: Array, index: Array) -> Array:
    """Some elements of each sorted line. NaN sorts last, and makes every quantile NaN."""
    last = len(ordered.shape) - 1
    greatest = part(ordered, last, -1, None)
    return where(isnan(greatest), greatest, take_op(ordered, index, axis=last))


order_statistics = declare(
    "order_statistics",
    lambda lines, places: _elements(sort_op(lines, axis=len(lines.shape) - 1), np.array(places)),
    fused=True,
)


def _one_quantile(lines: Array, q: float, method: str) -> Array:
    """The commonest case, in one node: the places are plain numbers, and small arrays take half the time."""
    count = lines.shape[-1]
    position = min(max(_POSITIONS[method](count, float(_checked_fractions(q))), 0), count - 1)
    lower, upper = math.floor(position), math.ceil(position)
    pair = order_statistics(stop_gradient(lines), places=(lower, upper))
    return found_between(lines, pair, weight=float(position - lower))


def _quantile(a: Array, q: Array, axis: Any, method: str, keepdims: bool, skip_nan: bool) -> Array:
    if method not in _POSITIONS:
        raise ValueError(f"Got method={method!r}; expected one of {', '.join(_POSITIONS)}.")
    lines, shape = as_lines(a if method in _PICKING else as_float(a), axis, keepdims)
    dtype = (
        lines.dtype if type(q) in NUMBERS or method in _PICKING else np.result_type(lines.dtype, dtype_of(q))
    )
    if type(q) in NUMBERS and not skip_nan and method not in _PICKING and lines.shape[-1]:
        return with_shape(_one_quantile(lines, q, method), shape)
    q = as_array(q)
    last = len(lines.shape) - 1
    if not lines.shape[-1]:
        return broadcast_op(reshape_op(np.mean(lines, -1), shape=shape), shape=q.shape + shape)
    few = math.prod(q.shape) <= _FEW
    ordered = sort_op(stop_gradient(lines) if few else lines, axis=last)

    def at(position: Array) -> Array:
        index = cast(position, dtype=np.dtype(int))
        values = take_along_axis(ordered, index, last) if skip_nan else _elements(ordered, index)
        return found_in(lines, values) if few else values

    count = sum_op(ordered == ordered, axis=(last,), keepdims=True) if skip_nan else lines.shape[-1]
    top = maximum(count - 1, 0)
    position = _POSITIONS[method](count, checked_fractions(ravel(astype(q, np.float64))))
    position = where(position < 0, 0, where(position > top, top, position))
    lower, upper = floor(stop_gradient(position)), ceil(stop_gradient(position))
    if is_differentiated(position):  # the slope in q needs two neighbours
        upper = minimum(lower + 1, top)
        lower = maximum(upper - 1, 0)
    if method in _PICKING or type(position) is np.ndarray and (lower == upper).all():
        result = at(position)
        result = result if result.dtype == dtype else cast(result, dtype=dtype)
    else:
        result = _between(at(lower), at(upper), cast(position - lower, dtype=dtype))
    return reshape_op(moveaxis(result, -1, 0) if q.shape else result, shape=q.shape + shape)


def _declare_quantiles(quantile: Any, percentile: Any, median: Any, skip_nan: bool) -> None:
    @implements(quantile)
    def of_fraction(
        a: Array,
        q: Array,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        return _quantile(a, q, axis, method, keepdims, skip_nan)

    @implements(percentile)
    def of_percentage(a: Array, q: Array, axis: Any = None, **options: Any) -> Array:
        return of_fraction(a, (q if type(q) in NUMBERS else as_array(q)) / 100, axis, **options)

    @implements(median)
    def of_half(
        a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return of_fraction(a, 0.5, axis, keepdims=keepdims)


_declare_quantiles(np.quantile, np.percentile, np.median, skip_nan=False)
_declare_quantiles(np.nanquantile, np.nanpercentile, np.nanmedian, skip_nan=True)
