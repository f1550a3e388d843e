"""The Cholesky and QR factorisations."""

from typing import Any

import numpy as np

from ..dispatch import implements
from ..elementwise import keep, where
from ..indexing import concatenate, unslice
from ..products import as_column, as_row, flipped, matmul_op
from ..record import Array, Op, concrete
from .stacks import (
    SMOOTH,
    folded,
    is_differentiated,
    live_matrices,
    matrices,
    mirrored,
    pack,
    rough,
    stacked,
    standing_in,
    triangle,
    unpack,
)
from .systems import inverse_op, inverse_rule, solve_op

QRResult: Any = type(np.linalg.qr([[1.0]]))


def _upper_inverse(r: np.ndarray) -> np.ndarray:
    """By halves, which leaves most of the work to matrix products: NumPy has no triangular solver."""
    half = r.shape[-1] // 2
    if half < 16:
        return inverse_op(r, strict=False)
    result = np.zeros(r.shape, r.dtype)
    first = result[..., :half, :half] = _upper_inverse(r[..., :half, :half])
    last = result[..., half:, half:] = _upper_inverse(r[..., half:, half:])
    result[..., :half, half:] = -(first @ r[..., :half, half:]) @ last
    return result


upper_inverse = stacked("upper_inverse", _upper_inverse, inverse_rule)


def _upper(x: Array) -> Array:
    return keep(x, triangle(*x.shape[-2:], True))


def _cholesky_rule(g: Array, out: Array, a: Array, upper: bool) -> Array:
    # With A = R' R, the symmetric inv(R') dA inv(R) is the upper triangular dR inv(R) plus its transpose.
    r, g = (out, g) if upper else (flipped(out), flipped(g))
    inverse = upper_inverse(r)
    middle = mirrored(matmul_op(_upper(g), flipped(r)), upper=True)
    return folded(matmul_op(matmul_op(inverse, 0.5 * middle), flipped(inverse)), upper)


cholesky_op = stacked(
    "cholesky", lambda a, upper: np.linalg.cholesky(a, upper=upper), _cholesky_rule, reach=live_matrices
)


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return cholesky_op(matrices(a, "cholesky", square=True), upper=bool(upper))


# QR. As with eigenvectors, LAPACK runs once and each factor is then tied to the matrix.


@np.errstate(all="ignore")
def _dependent(r: np.ndarray, rounding: Any) -> np.ndarray:
    """Which columns are, to within rounding, combinations of earlier ones."""
    sizes = abs(r).max(-2, initial=0)
    lengths = abs(r.diagonal(0, -2, -1))
    dependent = lengths <= rounding * sizes
    if np.count_nonzero(lengths <= rounding**0.5 * sizes):  # large coefficients magnify the rounding
        scaled = np.where(dependent[..., None, :], np.eye(r.shape[-1]), r / sizes[..., None, :])
        dependent |= abs(_upper_inverse(scaled)).sum(-2) * rounding >= 1
    return dependent


def _qr(a: np.ndarray, complete: bool) -> np.ndarray:
    """Q, R, which columns depend on earlier ones, the derivatives each has, and the reflections' signs."""
    q, r = np.linalg.qr(a, "complete" if complete else "reduced")
    rows, size = a.shape[-2], min(a.shape[-2:])
    r = r[..., :size, :]
    dependent = _dependent(r[..., :size], 4 * (np.finfo(a.dtype).eps + rows * np.finfo(float).eps))
    # The last column of a square Q follows from the others, whatever A's column is.
    arbitrary = np.logical_or.accumulate(dependent & (np.arange(size) < rows - 1), -1)
    # LAPACK skips the reflection of a column that is already zero below the diagonal.
    signs = np.where(np.linalg.qr(a, "raw")[1] == 0, -1, 1) if complete else dependent
    return pack(a, q, r, dependent, np.where(arbitrary, 0, SMOOTH), signs)


def _q_rule(g: Array, out: Array, a: Array, q: Array, r: Array, dependent: Array) -> Array:
    # Q' dQ is antisymmetric and dR inv(R) is upper triangular, which splits Q' dA inv(R) between them.
    size, wide = out.shape[-1], a.shape[-1] > out.shape[-1]
    r = r_factor(a, out, r)
    r = where((as_row(dependent) != 0) & np.eye(size, dtype=bool), 1, r[..., :size] if wide else r)
    gradient = matmul_op(g - matmul_op(out, mirrored(matmul_op(flipped(g), out))), flipped(upper_inverse(r)))
    return unslice(gradient, keys=((..., slice(size)),), shape=a.shape) if wide else gradient


qr_op = stacked("qr", _qr)
q_factor: Op = stacked("q_factor", lambda a, q, r, dependent: q, _q_rule, None, None, None)
r_factor: Op = stacked(  # R = Q' A
    "r_factor",
    lambda a, q, r: r,
    lambda g, out, a, q, r: matmul_op(q, _upper(g)),
    lambda g, out, a, q, r: matmul_op(a, flipped(_upper(g))),
    None,
)


def _completion(q: Array) -> Array:
    """The other columns of the product of k Householder reflections whose first k columns are q.

    That product is I - W inv(W[:k])' W' with W = I[:, :k] - q.
    """
    rows, size = q.shape[-2:]
    w = np.eye(rows, size, dtype=q.dtype) - q
    rest = matmul_op(w, solve_op(flipped(w[..., :size, :]), flipped(w[..., size:, :])))
    return np.eye(rows, rows - size, -size, dtype=q.dtype) - rest


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode == "raw" and not is_differentiated(a):
        return np.linalg.qr(concrete(a, "np.linalg.qr(mode='raw')"), "raw")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(
            f"np.linalg.qr has no derivative for mode={mode!r}; use 'reduced', 'complete' or 'r'."
        )
    a = matrices(a, "qr")
    (rows, columns), size = a.shape[-2:], min(a.shape[-2:])
    complete = mode == "complete" and rows > columns
    shapes = (rows, rows if complete else size), (size, columns), (size,), (size,), (size,)
    found, r, dependent, orders, signs = unpack(qr_op(a, complete=complete), *shapes)
    q = q_factor(a, found[..., :size] if complete else found, r, dependent)
    r = rough(r_factor(a, q, r), where(triangle(size, columns, True), as_column(orders), SMOOTH))
    if mode == "r":
        return r
    if not complete:
        return QRResult(rough(q, as_row(orders)), r)
    rest = found[..., size:]
    rest = standing_in(_completion(q * as_row(signs)), rest)
    rest = rough(rest, as_row(orders[..., -1:]) if size else SMOOTH)
    r = unslice(r, keys=((..., slice(size), slice(None)),), shape=a.shape)
    return QRResult(concatenate([rough(q, as_row(orders)), rest], -1), r)
