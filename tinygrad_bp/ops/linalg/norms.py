"""Norms of vectors and matrices, and condition numbers."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..axes import reduced_lines
from ..dispatch import implements
from ..elementwise import absolute, cast, elementwise, keep, sign, sqrt, stop_gradient, where
from ..record import Array, Box, Op, Shape, declare
from ..reductions import max_op, min_op
from ..roots import with_square
from ..shapes import axes_of, kept_shape, reshape_op, sum_op, transpose_op, unreduce
from .singular import svdvals
from .stacks import SMOOTH, floating, matrices, rough
from .systems import inverse_op


@np.errstate(divide="ignore")
def _magnitude_power(x: Array, p: float, odd: bool) -> Array:
    return keep(sign(x), x != 0) * where(x == 0, 1, absolute(x)) ** p if odd else absolute(x) ** p


# |x|**p, times the sign of x if `odd`. Built from abs, its higher derivatives would all be 0 at x = 0.
magnitude_power: Op = elementwise(
    "magnitude_power",
    _magnitude_power,
    lambda g, out, x, p, odd: g * p * magnitude_power(x, p=p - 1, odd=not odd) if p else keep(g, False),
    fused=True,
)


def _sum_of_squares(x: np.ndarray, axis: Shape, keepdims: bool) -> Any:
    if len(axis) == x.ndim and not keepdims:
        flat = x.ravel("K")
        return flat.dot(flat)
    if axis == (x.ndim - 1,) and x.shape[-1] <= 256:  # einsum is quick, but rounds more on long rows
        return np.einsum("...i,...i", x, x)[(..., None) if keepdims else ...]
    return sum_op(x * x, axis=axis, keepdims=keepdims)


def _moderate(x: Array) -> bool:
    """Whether x is a plain array that is far from underflow and finite, so that no scaling is needed."""
    if isinstance(x, Box) or not x.size or x.dtype.char not in "fd":
        return False
    least, greatest = (x.min(), x.max()) if x.ndim else (x, x)
    return bool((1e-25 if x.itemsize == 4 else 1e-280) < least and greatest < math.inf)


def _scaled(x: Array, axis: Shape, keepdims: bool, p: float) -> tuple[Array, Array, Array]:
    """A unit that makes the largest term 1, x in that unit, and the sum of its powers."""
    unit = 1
    if not 0 < p < 1:  # such powers cannot leave the range of floats, but the quotients could
        unit = (max_op if p > 0 else min_op)(absolute(stop_gradient(x)), axis=axis, keepdims=keepdims)
        unit = where((unit > 0) & (unit < math.inf), unit, 1)
        x = x / unreduce(unit, x, axis, keepdims)
    terms = x * x if p == 2 else magnitude_power(x, p=p, odd=False)
    return unit, x, sum_op(terms, axis=axis, keepdims=keepdims)


@np.errstate(all="ignore")
def _p_norm(x: Array, axis: Shape, keepdims: bool, p: float) -> Array:
    if p == 2 and type(x) is np.ndarray and _moderate(squares := _sum_of_squares(x, axis, keepdims)):
        return np.sqrt(squares)
    unit, _, total = _scaled(x, axis, keepdims, p)
    return unit * (sqrt(total) if p == 2 else total ** (1 / p))


def _p_norm_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool, p: float) -> Array:
    spread = lambda reduced: unreduce(reduced, x, axis, keepdims)
    if p == 2 and _moderate(out):
        return spread(g) * (x / spread(out))
    _, scaled, total = _scaled(x, axis, keepdims, p)
    if p == 2:
        slope = scaled / spread(sqrt(total))
    else:
        slope = magnitude_power(scaled, p=p - 1, odd=True) * spread(total ** (1 / p - 1))
    return spread(g) * keep(slope, spread(out != 0))  # like abs, a zero norm has gradient 0


p_norm = declare("p_norm", _p_norm, _p_norm_rule, fused=True, reach=reduced_lines)


def _vector_norm(x: Array, order: Any, axis: Shape, keepdims: bool) -> Array:
    if isinstance(order, str):
        raise ValueError(
            f"ord={order!r} is not a norm of vectors. Give a number, or two axes for a matrix norm."
        )
    p = 2.0 if order is None else float(order)
    if p == 0:
        return sum_op(where(False, x, cast(x != 0, dtype=x.dtype)), axis=axis, keepdims=keepdims)
    if p == 1 or (p > 0 and not x.size):
        return sum_op(absolute(x), axis=axis, keepdims=keepdims)
    if math.isinf(p):
        return (max_op if p > 0 else min_op)(absolute(x), axis=axis, keepdims=keepdims)
    norm = p_norm(x, axis=axis, keepdims=keepdims, p=p)
    return with_square(norm, lambda x: sum_op(x * x, axis=axis, keepdims=keepdims), x) if p == 2 else norm


def _matrix_norm(x: Array, order: Any, rows: int, columns: int, keepdims: bool) -> Array:
    both = (min(rows, columns), max(rows, columns))
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, both, keepdims)
    if order not in ("nuc", 2, -2, 1, -1, math.inf, -math.inf):
        raise ValueError(f"ord={order!r} is not a norm of matrices; use 'fro', 'nuc', or ±1, ±2 or ±np.inf.")
    axes = (*[axis for axis in range(x.ndim) if axis not in both], rows, columns)
    stack = x if axes == tuple(range(x.ndim)) else transpose_op(x, axes=axes)
    if order in ("nuc", 2, -2):
        parts = svdvals(stack)
    else:
        parts = _vector_norm(stack, 1, (x.ndim - 2 if abs(order) == 1 else x.ndim - 1,), False)
    if order == "nuc" or (order > 0 and not x.size):
        result = sum_op(parts, axis=(x.ndim - 2,), keepdims=False)
    else:
        result = (max_op if order > 0 else min_op)(parts, axis=(x.ndim - 2,), keepdims=False)
    return reshape_op(result, shape=kept_shape(x.shape, both)) if keepdims else result


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = floating(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, ord, axes, bool(keepdims))
    if len(axes) != 2:
        raise ValueError(
            f"np.linalg.norm got {len(axes)} axes of shape {x.shape}, but needs one for a vector norm or two "
            "for a matrix norm. Pass `axis`, or use np.linalg.vector_norm."
        )
    return _matrix_norm(x, ord, axes[0], axes[1], bool(keepdims))


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    return _vector_norm(floating(x), ord, axes_of(x, axis), bool(keepdims))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(matrices(x, "matrix_norm"), ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
@np.errstate(all="ignore")
def cond(x: Array, p: Any = None) -> Array:
    a = matrices(x, "cond", square=p not in (None, 2, -2))
    if not math.prod(a.shape[-2:]):
        raise np.linalg.LinAlgError(
            f"np.linalg.cond got shape {a.shape}; an empty matrix has no condition number."
        )
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse_op(a, strict=False), ord=p)
    # A singular matrix has condition number infinity, and no gradient.
    singular = (ratio != ratio) & (sum_op(a != a, axis=(a.ndim - 2, a.ndim - 1), keepdims=False) == 0)
    return where(singular, math.inf + rough(matrix_norm(a), where(singular, 0, SMOOTH)), ratio)
