"""NumPy's many products, each written as a matrix product, a contraction or a broadcast multiplication."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..dispatch import FUNCTIONS, implements
from ..elementwise import multiply
from ..indexing import concatenate, concatenate_op
from ..products import contract, matmul
from ..record import Array, Op, as_array, declare
from ..shapes import reshape, reshape_op, transpose_op
from .einsum import einsum

FUNCTIONS[np.linalg.matmul] = matmul


def _moved(x: Array, source: int, destination: int) -> Array:
    if source == -1 == destination and x.ndim:
        return x
    axes = list(range(x.ndim))
    moved = axes.pop(normalize_axis_index(source, x.ndim))
    axes.insert(normalize_axis_index(destination, x.ndim), moved)
    return x if axes == sorted(axes) else transpose_op(x, axes=tuple(axes))


def _flat(x: Array) -> Array:
    x = as_array(x)
    return x if x.ndim == 1 else reshape_op(x, shape=(x.size,))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError(
            f"Cannot sum axes {left} of shape {a.shape} against axes {right} of shape {b.shape}: "
            "their lengths must match. Check the sizes or transpose one operand."
        )
    shared = dict(zip(right, left))
    first = tuple(range(a.ndim))
    second = tuple([shared.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    return contract(a, b, labels=(first, second, tuple([n for n in first + second if n not in left])))


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return multiply(a, b)
    if a.ndim == 1 and a.shape == b.shape:
        return contract(a, b, labels=((0,), (0,), ()))
    if b.ndim == 2 <= a.ndim:
        return matmul(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return tensordot(_flat(a), _flat(b), 1)


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    a = as_array(a)
    return multiply(reshape_op(a, shape=(a.size, 1)), _flat(b))


@implements(np.linalg.outer)
def _outer_of_vectors(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"np.linalg.outer needs two vectors, but got {a.shape} and {b.shape}; see np.outer.")
    return outer(a, b)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    sizes = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    a = reshape(a, [size for left, _ in sizes for size in (left, 1)])
    b = reshape(b, [size for _, right in sizes for size in (1, right)])
    return reshape(multiply(a, b), [left * right for left, right in sizes])


def _over_shared_axis(name: str, subscripts: str, a: Array, b: Array, axis_of_b: int) -> Array:
    """einsum, except that the summed axis (a's last) does not broadcast."""
    a, b = as_array(a), as_array(b)
    if not a.ndim or b.ndim < -axis_of_b or a.shape[-1] != b.shape[axis_of_b]:
        raise ValueError(f"np.{name} got shapes {a.shape} and {b.shape}, but they must fit {subscripts!r}.")
    return einsum(subscripts, a, b)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Array, b: Array, *, axis: int = -1, keepdims: bool = False) -> Array:
    a, b = _moved(as_array(a), axis, -1), _moved(as_array(b), axis, -1)
    result = _over_shared_axis("vecdot", "...i,...i->...", a, b, -1)
    return _moved(reshape(result, (*result.shape, 1)), -1, axis) if keepdims else result


if hasattr(np, "matvec"):  # new in NumPy 2.2
    FUNCTIONS[np.matvec] = lambda a, b: _over_shared_axis("matvec", "...ij,...j->...i", a, b, -1)
    FUNCTIONS[np.vecmat] = lambda a, b: _over_shared_axis("vecmat", "...i,...ij->...j", a, b, -2)


def _cross(a: Array, b: Array) -> Array:
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return concatenate_op(*[part[..., None] for part in parts], axis=len(parts[0].shape))


cross_op: Op = declare(
    "cross",
    _cross,
    lambda g, out, a, b: cross_op(b, g),
    lambda g, out, a, b: cross_op(g, a),
    kind="bilinear",
    fused=True,
)


@implements(np.cross)
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _moved(as_array(a), axisa, -1), _moved(as_array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(
            f"np.cross needs vectors of length 2 or 3, but got {a.shape[-1]} and {b.shape[-1]}; check `axis`."
        )
    if a.shape[-1] == 2 == b.shape[-1]:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (
        x if x.shape[-1] == 3 else concatenate([x, np.zeros((*x.shape[:-1], 1), x.dtype)], -1) for x in (a, b)
    )
    return _moved(cross_op(a, b), -1, axisc)


@implements(np.linalg.cross)
def _cross_in_space(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = as_array(a), as_array(b)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"np.linalg.cross needs length 3 on axis {axis}, but got {a.shape} and {b.shape}.")
    return cross(a, b, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array]) -> Array:
    chain = [as_array(x) for x in arrays]
    if len(chain) == 2:
        return dot(*chain)
    if (
        len(chain) < 2
        or {x.ndim for x in chain[1:-1]} != {2}
        or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}
    ):
        raise np.linalg.LinAlgError(
            f"multi_dot got shapes {[x.shape for x in chain]}. It needs two or more matrices, of which the "
            "first and the last may be vectors."
        )
    sizes = [(1, *chain[0].shape)[-2], *[x.shape[0] for x in chain[1:]], (*chain[-1].shape, 1)[1]]
    # The classic dynamic programme: best[i, j] is the least cost of chain[i:j], and where to split it.
    best = {(i, i + 1): (0, 0) for i in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for i, j in enumerate(range(length, len(chain) + 1)):
            costs = [
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            ]
            best[i, j] = min(costs)
    spans = [(0, len(chain))]
    for i, j in spans:  # the list grows as we go, each span ahead of its halves
        if j > i + 1:
            spans += [(i, best[i, j][1]), (best[i, j][1], j)]
    done: dict[tuple[int, int], Array] = {}
    for i, j in reversed(spans):
        split = best[i, j][1]
        done[i, j] = chain[i] if j == i + 1 else dot(done.pop((i, split)), done.pop((split, j)))
    return done[spans[0]]


# The array API's names for functions of the last two axes


@implements(np.linalg.diagonal)
def _diagonal(x: Array, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _trace(x: Array, *, offset: int = 0, dtype: Any = None) -> Array:
    return np.sum(_diagonal(x, offset=offset), -1, dtype)


FUNCTIONS[np.linalg.matrix_transpose] = operator.attrgetter("mT")
