"""Matrix products, and the contraction of two arrays over named axes."""

import functools
import math
from typing import Any

import numpy as np

from .dispatch import implements
from .mode import current
from .record import Array, Op, Shape, as_array, declare
from .shapes import reshape_op, transpose_op


def flipped(x: Array) -> Array:
    """x with its last two axes exchanged."""
    if type(x) is np.ndarray:
        return x.mT
    rank = len(x.shape)
    return transpose_op(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def as_row(x: Array) -> Array:
    return reshape_op(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshape_op(x, shape=(*x.shape, 1))


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.dot(b) if a.ndim == 2 == b.ndim and a.size < 8192 > b.size else a @ b  # dot starts faster


matmul_op: Op = declare(  # both operands have at least two axes
    "matmul",
    _matmul,
    lambda g, out, a, b: matmul_op(g, flipped(b)),
    lambda g, out, a, b: matmul_op(flipped(a), g),
    kind="bilinear",
)


def _as_matrices(a: Array, b: Array) -> Array:
    """a @ b where one is a vector, which becomes a row or a column."""
    left, right = a.shape, b.shape
    if len(right) == 1:
        return reshape_op(matmul(a, as_column(b)), shape=left[:-1])
    return reshape_op(matmul_op(as_row(a), b), shape=(*right[:-2], right[-1]))


# Inside a transform every operation passes through several levels, so a product of a vector and a matrix is
# one node there and not three. A graph that can be drawn or explained keeps to `matmul`.
_OF_VECTORS: dict[str, Any] = {"kind": "bilinear", "fused": True}


def _with_vector(a: Array, b: Array) -> Array:
    return a @ b if type(a) is type(b) is np.ndarray else _as_matrices(a, b)


vecmat_op: Op = declare(
    "vecmat",
    _with_vector,
    lambda g, out, v, m: matvec_op(m, g),
    lambda g, out, v, m: column_by_row(v, g),
    **_OF_VECTORS,
)
matvec_op: Op = declare(
    "matvec",
    _with_vector,
    lambda g, out, m, v: column_by_row(g, v),
    lambda g, out, m, v: vecmat_op(g, m),
    **_OF_VECTORS,
)
column_by_row: Op = declare(
    "column_by_row",
    lambda u, v: as_column(u) * v,
    lambda g, out, u, v: matvec_op(g, v),
    lambda g, out, u, v: vecmat_op(u, g),
    **_OF_VECTORS,
)


@implements(np.matmul)
def matmul(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            f"Cannot multiply shapes {left} @ {right}: the last axis on the left must match the rows on the "
            "right. Check the sizes or transpose one operand; use * for a scalar."
        )
    if len(left) == 1 or len(right) == 1:
        if len(left) + len(right) == 3 and current.mode.transforms:
            return (vecmat_op if len(left) == 1 else matvec_op)(a, b)
        return _as_matrices(a, b)
    if len(left) > 2 == len(right):  # one tall product, so that b's gradient is never held per matrix
        rows = reshape_op(a, shape=(math.prod(left[:-1]), left[-1]))
        return reshape_op(matmul_op(rows, b), shape=(*left[:-1], right[-1]))
    return matmul_op(a, b)


Labels = tuple[Shape, Shape, Shape]


def _layout(
    own: Shape, shape: Shape, strides: Shape, batch: list[int], rows: list[int], columns: list[int]
) -> tuple[Shape, Shape, bool]:
    """How to turn an array into a stack of matrices: an order of axes, a shape, and whether to flip then.

    If that takes a copy, its speed is set by the innermost loop, so the group of axes that ends in the
    longer, denser run goes last. For sliding windows that is a row of the image and not of the window.
    """
    size, stride = dict(zip(own, shape)), dict(zip(own, strides))

    def merit(group: list[int]) -> float:
        axes = [label for label in reversed(group) if size[label] != 1]
        run = 1
        for label in axes:
            if stride[label] != run * stride[axes[0]]:
                break
            run *= size[label]
        return min(run, 64) / max(min(abs(stride[axes[0]]), 128), 8) if axes else 0

    flip = merit(rows) > merit(columns)
    groups = (batch, columns, rows) if flip else (batch, rows, columns)
    axes = tuple([own.index(label) for group in groups for label in group])
    sizes = [math.prod([size[label] for label in group]) for group in groups]
    return axes, tuple(sizes if batch else sizes[1:]), flip


@functools.lru_cache(maxsize=1024)
def _contraction(labels: Labels, shapes: tuple[Shape, Shape], strides: tuple[Shape, Shape]) -> Any:
    """The kernel of `contract` for operands that are laid out like these."""
    left, right, result = labels
    sizes = dict(zip(left + right, shapes[0] + shapes[1]))
    # Within a group, axes follow the memory order of the larger operand, which then often needs no copy.
    operands = sorted(zip(labels, shapes, strides), key=lambda operand: math.prod(operand[1]))
    steps = {label: abs(step) for own, _, own_steps in operands for label, step in zip(own, own_steps)}
    ordered = sorted(sizes, key=lambda label: -steps[label])
    batch = [label for label in ordered if label in left and label in right and label in result]
    summed = [label for label in ordered if label not in result]
    rows = [label for label in ordered if label not in right]
    columns = [label for label in ordered if label not in left]
    height, width, depth = (math.prod([sizes[label] for label in group]) for group in (rows, columns, summed))
    if not left or not right:
        axes = [(left + right).index(label) for label in result]
        return lambda a, b: (a * b).transpose(axes)
    # BLAS gains nothing on outer products or on many short dot products. It rounds less on long ones.
    if depth == 1 or (height == 1 == width and batch and depth <= 256):
        small = [[ordered.index(label) for label in own] for own in labels]
        return lambda a, b: np.einsum(a, small[0], b, small[1], small[2])
    # Plain matrices come out in the order asked for. Otherwise the longer side goes last in memory, so that
    # whatever reads the result next gets long runs.
    plain = len(rows) == 1 == len(columns)
    swap = result.index(rows[0]) > result.index(columns[0]) if plain else height > width
    if swap:
        rows, columns = columns, rows
    first, second = (1, 0) if swap else (0, 1)
    axes_a, shape_a, flip_a = _layout(labels[first], shapes[first], strides[first], batch, rows, summed)
    axes_b, shape_b, flip_b = _layout(labels[second], shapes[second], strides[second], batch, summed, columns)
    order = batch + rows + columns
    shape, axes = [sizes[label] for label in order], [order.index(label) for label in result]

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = (b, a) if swap else (a, b)
        a, b = (
            _for_blas(a.transpose(axes_a).reshape(shape_a)),
            _for_blas(b.transpose(axes_b).reshape(shape_b)),
        )
        return _matmul(a.mT if flip_a else a, b.mT if flip_b else b).reshape(shape).transpose(axes)

    return kernel


def _for_blas(x: np.ndarray) -> np.ndarray:
    """Rows that overlap, run backwards or have gaps would send NumPy to a loop that is many times slower."""
    between, within = x.strides[-2:]
    return x if within == x.itemsize and between >= within * x.shape[-1] else np.ascontiguousarray(x)


def _contract(a: np.ndarray, b: np.ndarray, labels: Labels) -> np.ndarray:
    a, b = np.asarray(a), np.asarray(b)
    return _contraction(labels, (a.shape, b.shape), (a.strides, b.strides))(a, b)


# `labels` names the axes of a, b and the result with integers, as in einsum. No label repeats within one
# array, each is in at least two of the three, and nothing broadcasts.
contract: Op = declare(
    "contract",
    _contract,
    lambda g, out, a, b, labels: contract(g, b, labels=(labels[2], labels[1], labels[0])),
    lambda g, out, a, b, labels: contract(a, g, labels=(labels[0], labels[2], labels[1])),
    kind="bilinear",
)
