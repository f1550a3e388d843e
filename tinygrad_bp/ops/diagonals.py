"""Diagonals and triangles."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .axes import part
from .dispatch import implements
from .elementwise import keep, where
from .indexing import unslice
from .rearranging import moveaxis, ravel
from .record import Array, dtype_of, shape_of
from .reductions import sum
from .shapes import reshape_op


def _stride(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in the flattened matrix."""
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = (offset if offset >= 0 else -offset * columns) if length else 0
    return slice(start, start + length * (columns + 1), columns + 1)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    rank = len(shape_of(a))
    axes = normalize_axis_tuple((axis1, axis2), rank)
    if axes != (rank - 2, rank - 1):
        a = moveaxis(a, axes, (-2, -1))
    *batch, rows, columns = shape_of(a)
    places = _stride(rows, columns, int(offset))
    return part(
        reshape_op(a, shape=(*batch, rows * columns)), rank - 2, places.start, places.stop, places.step
    )


def from_diagonal(v: Array, offset: int = 0) -> Array:
    """Square matrices that are zero but for v's last axis on one diagonal."""
    *batch, length = shape_of(v)
    size = length + abs(int(offset))
    flat = unslice(v, keys=((..., _stride(size, size, int(offset))),), shape=(*batch, size * size))
    return reshape_op(flat, shape=(*batch, size, size))


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if len(shape_of(v)) not in (1, 2):
        raise ValueError(f"np.diag takes a vector or a matrix, but got shape {shape_of(v)}; see np.diagonal.")
    return from_diagonal(v, k) if len(shape_of(v)) == 1 else diagonal(v, k)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    return from_diagonal(ravel(v), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    marks = np.zeros(shape_of(a), bool)
    np.fill_diagonal(marks, True, wrap)
    np.place(a, marks, val)


def _triangle(m: Array, k: int, lower: bool) -> Array:
    sides = shape_of(m)[-2:]
    rows, columns = np.arange(k, k + sides[0], dtype=np.int32)[:, None], np.arange(sides[-1], dtype=np.int32)
    mask = rows >= columns if lower else rows < columns
    return where(mask, m, False) if dtype_of(m).kind == "b" else keep(m, mask)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return _triangle(m, k, lower=True)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return _triangle(m, k - 1, lower=False)
