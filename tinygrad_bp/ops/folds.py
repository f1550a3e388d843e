"""The methods of binary ufuncs: reduce, accumulate, reduceat, outer and at."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import nans, queries, reductions, scans
from .axes import as_lines, declare_along, one_axis, part
from .dispatch import implements
from .elementwise import astype, cast, exp, isfinite, keep, log, stop_gradient, where
from .gathering import store
from .indexing import checked_index, concatenate, getitem, put_add
from .logsumexp import logsumexp
from .record import OPERATIONS, Array, Op, as_array, concrete, dtype_of, shape_of
from .scans import carry_back, delayed, prefixed, recurrence, up_to_last_live
from .shapes import broadcast_to, reshape_op

_LOG_SCALES = {"logaddexp": 1.0, "logaddexp2": math.log(2)}


def _accumulate(x: np.ndarray, axis: int, ufunc: str) -> np.ndarray:
    return getattr(np, ufunc).accumulate(x, axis)


def _rounded_away(out: Array, x: Array, axis: int, scale: float) -> Array:
    """The exact running log-sum less `out`. With a large common offset it is as large as the gaps in x."""
    out, x = stop_gradient(out), stop_gradient(x)
    terms, factors = [exp(scale * where(y == out, 0, y - out)) for y in (x, delayed(out, axis, -math.inf))]
    return log(recurrence(factors, terms, axis=axis)) / scale


def _chain(g: Array, out: Array, x: Array, axis: int, ufunc: str) -> Array:
    """out[i] = f(out[i - 1], x[i]), so f's own two rules give the factors of a linear recurrence."""
    step = part(out, axis, 1, None), part(out, axis, None, -1), part(x, axis, 1, None)
    if ufunc in _LOG_SCALES:  # these rules read only the difference of their inputs
        error = part(_rounded_away(out, x, axis, _LOG_SCALES[ufunc]), axis, None, -1)
        offset = keep(stop_gradient(step[1]), isfinite(error) & isfinite(step[1]))
        step = step[0], step[1] - offset + keep(error, isfinite(error)), step[2] - offset
    ones = np.ones(shape_of(step[0]), dtype_of(out))
    by_earlier, by_new = [rule(ones, *step) for rule in OPERATIONS[ufunc].rules]
    return prefixed(by_new, axis, 1) * carry_back(g, prefixed(by_earlier, axis, 0), axis)


def _share_among_record_holders(g: Array, out: Array, x: Array, axis: int, ufunc: str) -> Array:
    """Each running extreme is shared by the elements up to it that equal it."""
    missing, earlier = out != out, delayed(out, axis, 0)
    holds = (x == out) | ((x != x) & missing)
    stands = cast((out == earlier) | (missing & (earlier != earlier)), dtype=dtype_of(x))
    holders = recurrence(stands, cast(holds, dtype=dtype_of(x)), axis=axis)
    return keep(carry_back(g / holders, stands, axis), holds)


accumulate_op = declare_along(
    "accumulate", _accumulate, _chain, reach=lambda live, x, axis, ufunc: up_to_last_live(live, x, axis=axis)
)
running_extreme = declare_along("running_extreme", _accumulate, _share_among_record_holders, zeros="selects")


def _running(op: Op, ufunc: np.ufunc) -> Callable[..., Array]:
    def running(array: Array, axis: int) -> Array:
        array, axis = one_axis(array, axis)
        return op(array, axis=axis, ufunc=ufunc.__name__) if array.shape[axis] else array.copy()

    return running


def _last_of(running: Callable[..., Array], identity: float | None) -> Callable[..., Array]:
    def last(array: Array, axis: Any, keepdims: bool = False, initial: float | None = identity) -> Array:
        lines, shape = as_lines(array, axis, keepdims)
        if initial is not None:
            lines = prefixed(lines, len(lines.shape) - 1, initial)
        if not lines.shape[-1]:
            raise ValueError(
                f"Cannot reduce the empty axis {axis} of shape {shape_of(array)} with this ufunc."
            )
        return reshape_op(running(lines, -1)[..., -1], shape=shape)

    return last


def _with_options(ufunc: np.ufunc, total: Callable[..., Array]) -> Callable[..., Array]:
    """Add `initial` and `where` to the reduction of a ufunc that has an identity."""

    def reduce(
        array: Array, axis: Any, keepdims: bool = False, initial: Array = None, where: Array = True
    ) -> Array:
        result = total(array if where is True else np.where(where, array, ufunc.identity), axis, keepdims)
        return result if initial is None else ufunc(initial, result)

    return reduce


def _declare_folds(
    ufunc: np.ufunc, running: Callable[..., Array], total: Callable[..., Array] | None
) -> None:
    def typed(function: Callable[..., Array]) -> Callable[..., Array]:
        def method(array: Array, axis: Any = 0, dtype: Any = None, **options: Any) -> Array:
            if dtype is None:
                return function(array, axis, **options)
            return astype(function(astype(array, dtype), axis, **options), dtype)

        return method

    def reduceat(array: Array, indices: Any, axis: int = 0) -> Array:
        array, axis = one_axis(array, axis)
        size = array.shape[axis]
        starts = checked_index(concrete(indices, "reduceat"), size=size, lowest=0, what="index").tolist()
        pieces = [
            part(array, axis, start, max(stop, start + 1)) for start, stop in zip(starts, [*starts[1:], size])
        ]
        fold = total or _last_of(running, None)  # unlike reduce, this does not start from the identity
        return concatenate([fold(piece, axis, keepdims=True) for piece in pieces], axis)

    reduce = total or _last_of(running, ufunc.identity)
    if ufunc is np.hypot:  # a partial result of 0 would be a kink that the whole does not have
        reduce = lambda array, axis, keepdims: np.linalg.vector_norm(array, axis=axis, keepdims=keepdims)
    if ufunc in (np.logaddexp, np.logaddexp2, np.hypot):
        reduce = _with_options(ufunc, reduce)
    implements((ufunc, "reduce"))(typed(reduce))
    implements((ufunc, "accumulate"))(typed(running))
    implements((ufunc, "reduceat"))(reduceat)


_declare_folds(np.add, scans.cumsum, reductions.sum)
_declare_folds(np.multiply, scans.cumprod, scans.prod)
_declare_folds(np.logaddexp, _running(accumulate_op, np.logaddexp), logsumexp)
_ufunc: np.ufunc
for _ufunc in (np.subtract, np.divide, np.hypot, np.logaddexp2):
    _declare_folds(_ufunc, _running(accumulate_op, _ufunc), None)
for _ufunc, _total in (
    (np.maximum, reductions.max),
    (np.minimum, reductions.min),
    (np.fmax, nans.nanmax),
    (np.fmin, nans.nanmin),
):
    _declare_folds(_ufunc, _running(running_extreme, _ufunc), _total)
implements((np.logical_or, "reduce"))(lambda array, axis=0, **options: queries.any(array, axis, **options))
implements((np.logical_and, "reduce"))(lambda array, axis=0, **options: queries.all(array, axis, **options))


def _scatter(ufunc: np.ufunc) -> Callable[..., None]:
    def at(a: Array, indices: Any, b: Array) -> None:
        shape = shape_of(a)
        places = getitem(np.arange(math.prod(shape)).reshape(shape), indices)
        sums = put_add(broadcast_to(as_array(b), shape_of(places)), places, axis=0, size=math.prod(shape))
        store(a, ..., ufunc(a, reshape_op(sums, shape=shape)))

    return at


implements((np.add, "at"))(_scatter(np.add))
implements((np.subtract, "at"))(_scatter(np.subtract))


@implements(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    x = np.asarray(concrete(x, "np.bincount, whose length depends on the data"))
    counts = np.bincount(x, minlength=minlength)
    if weights is None:
        return counts
    if shape_of(weights) != x.shape:
        raise ValueError(
            f"np.bincount got weights of shape {shape_of(weights)} for {len(x)} values; give one each."
        )
    return put_add(astype(weights, np.float64), x.astype(int), axis=0, size=len(counts))
