"""What the functions of np.linalg share: they work on the last two axes of a stack of matrices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..axes import as_float
from ..elementwise import cast, elementwise, keep, stop_gradient, where
from ..products import flipped
from ..record import Array, Box, Op, Rule, Shape, as_array, declare, dtype_of, shape_of
from ..shapes import reshape_op, sum_op


def stacked(name: str, kernel: Callable[..., Array], *rules: Rule | None, **options: Any) -> Op:
    """Declare an operation whose arguments have equally many stack axes, which its kernel broadcasts."""

    def batch(args: Sequence[Array], batched: Sequence[bool], **settings: Any) -> Array:
        lined_up = [x if own else reshape_op(x, shape=(1, *shape_of(x))) for x, own in zip(args, batched)]
        return op(*lined_up, **settings)

    op = declare(name, kernel, *rules, batch=batch, **options)
    return op


def floating(x: Array) -> Array:
    x = as_array(x)
    if x.dtype.kind == "c":
        raise TypeError(f"Got an array of {x.dtype}, but only real numbers are supported. Use a float dtype.")
    return as_float(x)


def matrices(a: Array, name: str, square: bool = False) -> Array:
    """The argument of np.linalg.`name` as a stack of floating-point matrices."""
    a = floating(a)
    shape = a.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise np.linalg.LinAlgError(
            f"np.linalg.{name} got shape {shape}, but needs {'(..., n, n)' if square else '(..., m, n)'}: "
            f"a{' square' * square} matrix or a stack of them."
        )
    return a


def is_differentiated(x: Array) -> bool:
    return isinstance(x, Box) and x.differentiated


def per_matrix(x: Array) -> Array:
    """One number for each matrix, shaped to broadcast against the stack."""
    return reshape_op(x, shape=(*shape_of(x), 1, 1))


def summed(x: Array, axis: int) -> Array:
    return sum_op(x, axis=(len(x.shape) + axis,), keepdims=True)


def live_matrices(live: Array, *inputs: Array, **settings: Any) -> Array:
    """The `reach` of a function from matrices to matrices: all of each one with any live output."""
    return summed(summed(cast(live, dtype=np.dtype(float)), -1), -2) != 0


@functools.lru_cache(maxsize=16)
def triangle(rows: int, columns: int, upper: bool = False) -> np.ndarray:
    """A mask of the lower or upper triangle, with the diagonal."""
    mask = ~np.tri(rows, columns, -1, bool) if upper else np.tri(rows, columns, 0, bool)
    mask.flags.writeable = False
    return mask


def mirrored(a: Array, upper: bool = False) -> Array:
    """The symmetric matrix that one triangle of `a` stands for."""
    return where(triangle(*a.shape[-2:], upper), a, flipped(a))


def folded(g: Array, upper: bool) -> Array:
    """The transpose of `mirrored`: the triangle that was read takes the other one's gradient too."""
    size = g.shape[-1]
    return keep(where(triangle(size, size, not upper), g, g + flipped(g)), triangle(size, size, upper))


def standing_in(formula: Array, value: Array) -> Array:
    """Exactly `value`, with the derivatives of a `formula` that stands for it."""
    return stop_gradient(value) + (formula - stop_gradient(formula))


def pack(a: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    """Several results for each matrix of `a` as one array, since an operation returns only one."""
    stack = a.shape[:-2]
    rows = [part.reshape(*stack, math.prod(part.shape[len(stack) :])) for part in parts]
    return np.concatenate(rows, -1, dtype=a.dtype)


def unpack(packed: Array, *shapes: Shape) -> list[Array]:
    """The vectors and matrices in a packed constant, as plain arrays where no transform needs more."""
    packed = packed.snapshot() if isinstance(packed, Box) else packed
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        part = packed[..., start:stop]
        parts.append(part if len(shape) == 1 else reshape_op(part, shape=(*packed.shape[:-1], *shape)))
        start = stop
    return parts


# Derivatives that do not exist

SMOOTH = 2  # as an order of `rough`: every derivative exists


def nan_where(condition: Array, like: Array) -> Array:
    """A factor that is NaN where the condition holds, and 1 elsewhere."""
    number = dtype_of(like).type
    return where(condition, number(np.nan), number(1))


# x itself, with only `order` derivatives (0, 1 or SMOOTH); the next is NaN. Being elementwise, it spares the
# elements that indexing or `where` left out, but not those whose gradient merely happens to be 0.
rough_op: Op = elementwise(
    "rough", lambda x, order: x, lambda g, out, x, order: g * rough_slope(x, order), None
)
rough_slope: Op = elementwise(
    "rough_slope",
    lambda x, order: np.broadcast_to(nan_where(order == 0, x), x.shape),
    lambda g, out, x, order: keep(g * np.nan, order < SMOOTH),
    None,
)


def rough(x: Array, order: Array) -> Array:
    """`rough_op`, left out when it plainly has nothing to mark."""
    return x if type(order) is np.ndarray and not np.count_nonzero(order != SMOOTH) else rough_op(x, order)
