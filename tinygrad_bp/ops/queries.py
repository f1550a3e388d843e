"""NumPy's functions that have no gradient. They take tensors that are being differentiated too."""

from typing import Any

import numpy as np

from .axes import declare_along, one_axis
from .dispatch import implements, unboxed
from .record import Array, Box, as_array, declare, dtype_of, shape_of
from .reductions import sum
from .shapes import reshape_op

# Those whose shape is fixed are operations, so they compile and batch.


def _place_of(function: Any) -> Any:
    op = declare_along(function.__name__, lambda x, axis, keepdims: function(x, axis, keepdims=keepdims))

    def place(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        lines, index = one_axis(a, axis)
        found = op(lines, axis=index, keepdims=bool(keepdims))
        return reshape_op(found, shape=(1,) * len(shape_of(a))) if keepdims and lines is not a else found

    return implements(function)(place)


argmax, argmin, nanargmax, nanargmin = map(_place_of, (np.argmax, np.argmin, np.nanargmax, np.nanargmin))
argsort_op = declare_along("argsort", lambda x, axis, kind: np.argsort(x, axis, kind))
argpartition_op = declare_along("argpartition", lambda x, axis, kth: np.argpartition(x, kth, axis))
searchsorted_op = declare("searchsorted", lambda a, v, side: np.searchsorted(a, v, side))
digitize_op = declare("digitize", lambda x, bins, right: np.digitize(x, bins, right))
isin_op = declare("isin", lambda x, among, invert: np.isin(x, among, invert=invert))


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    a, axis = one_axis(a, axis)
    return argsort_op(a, axis=axis, kind="stable" if stable else kind)


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    a, axis = one_axis(a, axis)
    return argpartition_op(a, axis=axis, kth=tuple(np.ravel(kth).tolist()))


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    return searchsorted_op(as_array(a) if sorter is None else np.take(a, sorter), as_array(v), side=side)


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    return digitize_op(as_array(x), as_array(bins), right=bool(right))


@implements(np.isin)
def isin(element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False) -> Array:
    return isin_op(as_array(element), as_array(test_elements), invert=bool(invert))


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(a != 0, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Array, axis: Any = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return sum(np.not_equal(a, 0), axis, keepdims=keepdims, where=where) != 0


@implements(np.all)
def all(a: Array, axis: Any = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return sum(np.equal(a, 0), axis, keepdims=keepdims, where=where) == 0


# The rest are left to NumPy, which is shown the values, or only the shapes and dtypes.


def _on_values(function: Any) -> Any:
    def value(box: Box) -> Any:
        return box.concrete(f"np.{function.__name__}")

    return lambda *args, **kwargs: function(*unboxed(args, value), **unboxed(kwargs, value))


def _on_layout(function: Any) -> Any:
    def layout(box: Box) -> np.ndarray:
        return np.broadcast_to(np.zeros((), dtype_of(box)), shape_of(box))

    return lambda *args, **kwargs: function(*unboxed(args, layout), **unboxed(kwargs, layout))


_function: Any
for _function in (
    np.nonzero, np.flatnonzero, np.argwhere, np.allclose, np.array_equal, np.array_equiv, np.lexsort,
    np.unravel_index, np.ravel_multi_index, np.array2string, np.array_str, np.array_repr, np.shares_memory,
    np.may_share_memory, np.min_scalar_type,
):  # fmt: skip
    implements(_function)(_on_values(_function))
for _function in (
    np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.iscomplex,
    np.isreal, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
):  # fmt: skip
    implements(_function)(_on_layout(_function))
