"""Running sums and products. Their rules need no division, so zeros are right at any order."""

from contextlib import suppress
from typing import Any

import numpy as np

from .axes import as_lines, declare_along, one_axis, part
from .dispatch import implements
from .elementwise import astype
from .indexing import along, concatenate_op
from .record import Array, Op, as_array, dtype_of, shape_of
from .shapes import broadcast_op, reshape_op


def backwards(x: Array, axis: int) -> Array:
    return part(x, axis, None, None, -1)


def prefixed(x: Array, axis: int, first: float) -> Array:
    """x with `first` put before each line."""
    shape = shape_of(x)
    return concatenate_op(np.full((*shape[:axis], 1, *shape[axis + 1 :]), first, dtype_of(x)), x, axis=axis)


def delayed(x: Array, axis: int, first: float) -> Array:
    """Each line moved on by one place, starting with `first`."""
    return part(prefixed(x, axis, first), axis, None, -1)


def _sum_from_the_end(g: Array, axis: int) -> Array:
    return backwards(cumsum_op(backwards(g, axis), axis=axis), axis)


cumsum_op: Op = declare_along(
    "cumsum",
    lambda x, axis: np.asarray(x).cumsum(axis),
    lambda g, out, x, axis: _sum_from_the_end(g, axis),
    kind="linear",
    zeros="routes",
)


def _carried(factor: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """The product, except that a zero on either side cuts the line, whatever lies on the other."""
    product = factor * amount
    if np.isnan(product).any():
        product[(factor == 0) | (amount == 0)] = 0
    return product


@np.errstate(all="ignore")
def _recurrence(factors: np.ndarray, terms: np.ndarray, axis: int) -> np.ndarray:
    """y[i] = factors[i] * y[i - 1] + terms[i], by doubling the stretch that each element has summed."""
    dtype = np.result_type(factors, terms)
    if terms.size >= 64 * terms.shape[axis]:  # with many lines, one step at a time is three times faster
        y, steps = [np.array(np.moveaxis(x, axis, 0), dtype, order="C") for x in (terms, factors)]
        for factor, earlier, now in zip(steps[1:], y, y[1:]):
            now += factor * earlier
        if not np.isnan(y).any():
            return np.moveaxis(y, 0, axis)
    factors, y = np.array(factors, dtype), np.array(terms, dtype)
    stretch = 1
    while stretch < y.shape[axis]:
        early, late = along(axis, slice(None, -stretch)), along(axis, slice(stretch, None))
        y[late] += _carried(factors[late], y[early])
        factors[late] = _carried(factors[late], factors[early])
        stretch *= 2
    return y


def carry_back(g: Array, factors: Array, axis: int) -> Array:
    """The transposed recurrence: r[i] = g[i] + factors[i + 1] * r[i + 1]."""
    return backwards(
        recurrence(delayed(backwards(factors, axis), axis, 0), backwards(g, axis), axis=axis), axis
    )


def _recurrence_rule(g: Array, out: Array, factors: Array, terms: Array, axis: int) -> list[Array]:
    carried = carry_back(g, factors, axis)
    return [carried * delayed(out, axis, 0), carried]


def up_to_last_live(live: Array, x: Array, *others: Array, axis: int) -> Array:
    """The `reach` of a scan: each element feeds the outputs from its own place on."""
    return _sum_from_the_end(broadcast_op(live, shape=shape_of(x)), axis) != 0


def _divisible(products: Array) -> bool:
    """Whether these are plain numbers far from 0 and infinity, so that a factor can be divided out."""
    if type(products) is not np.ndarray or products.dtype.char not in "fd" or not products.size:
        return False
    sizes, limit = np.abs(products), 1e15 if products.dtype.char == "f" else 1e150
    return bool(1 / limit < sizes.min() and sizes.max() < limit)


def _cumprod_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    if type(g) is np.ndarray and _divisible(out):
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            return _sum_from_the_end(g * out, axis) / x
    return delayed(out, axis, 1) * carry_back(g, x, axis)


recurrence: Op = declare_along("recurrence", _recurrence, joint=_recurrence_rule, reach=up_to_last_live)
cumprod_op: Op = declare_along(
    "cumprod",
    lambda x, axis: np.asarray(x).cumprod(axis),
    _cumprod_rule,
    reach=up_to_last_live,
)


def _product_of_the_rest(out: Array, x: Array, axis: int) -> Array:
    if _divisible(out):
        return out / x
    before = delayed(cumprod_op(x, axis=axis), axis, 1)
    after = backwards(delayed(cumprod_op(backwards(x, axis), axis=axis), axis, 1), axis)
    return before * after


prod_op = declare_along(  # keeps the axis, with length 1
    "prod",
    lambda x, axis: np.multiply.reduce(x, axis, keepdims=True),
    lambda g, out, x, axis: g * _product_of_the_rest(out, x, axis),
    reach=lambda live, x, axis: broadcast_op(live, shape=shape_of(x)),
)


def _scan(op: Op, a: Array, axis: int | None, dtype: Any) -> Array:
    a, axis = one_axis(a, axis)
    return op(a, axis=axis) if dtype is None else astype(op(astype(a, dtype), axis=axis), dtype)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return _scan(cumsum_op, a, axis, dtype)


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return _scan(cumprod_op, a, axis, dtype)


def _cumulative(op: Op, identity: float) -> Any:
    def cumulative(x: Array, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Array:
        if axis is None and len(shape_of(x)) > 1:
            raise ValueError(f"An array of shape {shape_of(x)} has several axes; say which with axis=.")
        result, axis = one_axis(_scan(op, x, axis, dtype), axis)
        return prefixed(result, axis, identity) if include_initial else result

    return cumulative


if hasattr(np, "cumulative_sum"):  # NumPy 2.1
    implements(np.cumulative_sum)(_cumulative(cumsum_op, 0))
    implements(np.cumulative_prod)(_cumulative(cumprod_op, 1))


@implements(np.prod)
def prod(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a = as_array(a) if dtype is None else astype(a, dtype)
    lines, shape = as_lines(a if where is True else np.where(where, a, 1), axis, keepdims)
    result = reshape_op(prod_op(lines, axis=len(lines.shape) - 1), shape=shape)
    result = result if initial is None else result * initial
    return result if dtype is None else astype(result, dtype)
