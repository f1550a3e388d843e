"""Matrix products, and the contraction of two arrays over named axes."""

import math
from collections.abc import Sequence

import numpy as np

from .dispatch import implements
from .record import Array, Op, Shape, as_array, declare
from .shapes import reshape_op, transpose_op


def flipped(x: Array) -> Array:
    """x with its last two axes exchanged."""
    if type(x) is np.ndarray:
        return x.mT
    rank = len(x.shape)
    return transpose_op(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.dot(b) if a.ndim == 2 == b.ndim and a.size < 8192 > b.size else a @ b  # dot starts faster


matmul_op: Op = declare(  # both operands have at least two axes
    "matmul",
    _matmul,
    lambda g, out, a, b: matmul_op(g, flipped(b)),
    lambda g, out, a, b: matmul_op(flipped(a), g),
    kind="bilinear",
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
    if len(right) == 1:
        return reshape_op(matmul(a, reshape_op(b, shape=(*right, 1))), shape=left[:-1])
    if len(left) == 1:
        return reshape_op(matmul_op(reshape_op(a, shape=(1, *left)), b), shape=(*right[:-2], right[-1]))
    if len(left) > 2 == len(right):  # one tall product, so that b's gradient is never held per matrix
        rows = reshape_op(a, shape=(math.prod(left[:-1]), left[-1]))
        return reshape_op(matmul_op(rows, b), shape=(*left[:-1], right[-1]))
    return matmul_op(a, b)


def _contract(a: np.ndarray, b: np.ndarray, labels: tuple[Shape, Shape, Shape]) -> np.ndarray:
    left, right, result = labels
    sizes = dict(zip(left + right, a.shape + b.shape))
    batch = [label for label in left if label in right and label in result]
    summed = [label for label in left if label not in result]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]

    def grouped(x: np.ndarray, own: Shape, *groups: Sequence[int]) -> np.ndarray:
        x = x.transpose([own.index(label) for group in groups for label in group])
        return x.reshape([math.prod([sizes[label] for label in group]) for group in groups])

    product = grouped(a, left, batch, rows, summed) @ grouped(b, right, batch, summed, columns)
    order = batch + rows + columns
    return product.reshape([sizes[label] for label in order]).transpose(
        [order.index(label) for label in result]
    )


# `labels` names the axes of a, b and the result with integers, as in einsum. No label repeats within one
# array, each is in at least two of the three, and nothing broadcasts.
contract: Op = declare(
    "contract",
    _contract,
    lambda g, out, a, b, labels: contract(g, b, labels=(labels[2], labels[1], labels[0])),
    lambda g, out, a, b, labels: contract(a, g, labels=(labels[0], labels[2], labels[1])),
    kind="bilinear",
)
