"""The singular value decomposition, and the rank, pseudo-inverse and least squares that rest on it.

Singular vectors are differentiated as eigenvectors of A A' and A' A, without forming either.
"""

from typing import Any, NamedTuple

import numpy as np

from ..dispatch import implements
from ..elementwise import absolute, cast, stop_gradient, where
from ..indexing import concatenate
from ..products import as_column, as_row, flipped, matmul, matmul_op
from ..record import Array, Op, as_array
from ..reductions import sum as total
from .spectra import groups_and_orders, shared_among_ties, ties, value_orders, vectors_rule
from .stacks import (
    SMOOTH,
    floating,
    is_differentiated,
    live_matrices,
    matrices,
    mirrored,
    nan_where,
    pack,
    rough,
    stacked,
    standing_in,
    summed,
    unpack,
)
from .triangular import qr

SVDResult: Any = type(np.linalg.svd([[1.0]]))


def _svd(a: np.ndarray, full: bool, hermitian: bool) -> np.ndarray:
    wide = a.astype(float) if a.dtype == np.float32 else a  # as NumPy does, but we need the unrounded results
    u, s, vh = np.linalg.svd(wide, full, hermitian=hermitian)
    size = s.shape[-1]
    tied = ties(wide, u[..., :size], s, vh[..., :size, :].mT, a.dtype)
    groups, orders = groups_and_orders(tied)
    tied[..., -1:] = False  # a lone zero has a well-defined vector on a side with no others to complete
    return pack(a, u, vh.mT, s, groups, orders, groups_and_orders(tied)[1])


def _vectors_rule(
    g: Array, out: Array, a: Array, u: Array, v: Array, s: Array, groups: Array, source: Any
) -> Array:
    if is_differentiated(a):
        unit = where(s[..., :1] > 0, s[..., :1], 1)  # s is squared in A A', and must not overflow
        return vectors_rule(g, out, a / as_column(unit), out, (s / unit) ** 2, groups, source) / as_column(
            unit
        )
    # No derivative in A follows, so A = U S V' may be put in. That is quicker, and accurate for small s.
    own, other = (u, v) if source == "left" else (v, u)
    along, rows, columns = matmul_op(flipped(own), g), as_column(s), as_row(s)
    apart = as_column(groups) != as_row(groups)
    turn = (along - flipped(along)) / where(apart, columns - rows, np.inf)
    change = matmul_op(own, turn * (columns / where(apart, columns + rows, np.inf)))
    if own.shape[-2] > own.shape[-1]:
        change = change + (g - matmul_op(own, along)) / as_row(where(groups == 0, np.inf, s))
    return matmul_op(change, flipped(other)) if source == "left" else matmul_op(other, flipped(change))


def _values_rule(g: Array, out: Array, a: Array, u: Array, v: Array, s: Array, groups: Array) -> Array:
    u, v = (singular_vectors(a, u, v, s, groups, source=source) for source in ("left", "right"))
    weights = shared_among_ties(g, groups) * as_row(groups != 0)  # like abs, a zero value has gradient 0
    return matmul_op(u * weights, flipped(v))


svd_op = stacked("svd", _svd)
svdvals_op = stacked("svdvals", lambda a: np.linalg.svd(a, compute_uv=False))  # for constants
singular_vectors: Op = stacked(
    "singular_vectors",
    lambda a, u, v, s, groups, source: u if source == "left" else v,
    _vectors_rule,
    *[None] * 4,
)
# What is differentiated as zero is returned as zero. Otherwise log(s) would get a finite, wrong gradient.
singular_values = stacked(
    "singular_values", lambda a, u, v, s, groups: s * (groups != 0), _values_rule, *[None] * 4
)


class _Found(NamedTuple):
    """What LAPACK found, as constants. `orders` counts a zero as a tie, and `lone_orders` does not."""

    u: Array
    v: Array
    s: Array
    groups: Array
    orders: Array
    lone_orders: Array


def _decomposed(a: Array, full: bool = False, hermitian: bool = False) -> _Found:
    size = min(a.shape[-2:])
    sides = [(length, length if full else size) for length in a.shape[-2:]]
    return _Found(*unpack(svd_op(a, full=full, hermitian=hermitian), *sides, *[(size,)] * 4))


def _reduced(found: _Found) -> list[Array]:
    size = found.s.shape[-1]
    return [*[z if z.shape[-1] == size else z[..., :size] for z in found[:2]], found.s, found.groups]


def _values(a: Array, found: _Found) -> Array:
    return rough(singular_values(a, *_reduced(found)), value_orders(found.orders))


def _vectors(a: Array, found: _Found, source: str) -> Array:
    z, size = found.u if source == "left" else found.v, found.s.shape[-1]
    if not size or not is_differentiated(a):  # all of z, in the same kind of box as a
        return singular_vectors(stop_gradient(a), *found[:4], source=source)
    orders = found.lone_orders if z.shape[-2] == size else found.orders
    vectors = rough(singular_vectors(a, *_reduced(found), source=source), as_row(orders))
    if z.shape[-1] == size:
        return vectors
    deficient = as_row(found.groups[..., -1:] == 0)
    return concatenate(
        [vectors, _null_space(a if source == "left" else flipped(a), z[..., size:], deficient)], -1
    )


def _null_space(a: Array, basis: Array, deficient: Array) -> Array:
    """LAPACK's `basis` of what the columns of a tall A do not span, tied to A.

    It moves with the basis that QR finds, and is that very basis unless A is nearly square.
    """
    rows, size = a.shape[-2:]
    a = standing_in(a, where(deficient, np.eye(rows, size, dtype=a.dtype), a))  # QR needs full rank
    ours = qr(a, "complete").Q[..., size:]
    turn = matmul_op(flipped(stop_gradient(ours)), basis)
    basis = standing_in(matmul_op(ours, turn), basis)
    if rows > size + 1:
        distance = _magnitude(turn - np.eye(rows - size, dtype=a.dtype))
        basis = span_only(basis, distance > float(np.finfo(a.dtype).eps) ** 0.5 * (rows - size))
    return rough(basis, where(deficient, 0, SMOOTH))


def _magnitude(x: Array) -> Array:
    return summed(summed(absolute(x), -1), -2)


def _span_only_rule(g: Array, out: Array, basis: Array, unknown: Array) -> Array:
    if not is_differentiated(g):  # one plain gradient, so we can see whether turning the basis matters
        turn = matmul_op(flipped(basis), g)
        noise = 8 * g.shape[-2] * float(np.finfo(g.dtype).eps) * _magnitude(g)
        unknown = unknown & (_magnitude(turn - flipped(turn)) > noise)
    return g * nan_where(unknown, g)


# An orthonormal basis. Where it is `unknown` how that turns within its span, only the span has a derivative.
span_only = stacked(
    "span_only", lambda basis, unknown: basis, _span_only_rule, None, reach=lambda live, *_: live
)


def _argument(a: Array, name: str, hermitian: bool) -> Array:
    a = matrices(a, name, square=bool(hermitian))
    return mirrored(a) if hermitian else a


@implements(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    a = matrices(x, "svdvals")
    return _values(a, _decomposed(a)) if is_differentiated(a) else svdvals_op(a)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = _argument(a, "svd", hermitian)
    if not compute_uv:
        return svdvals(a)
    found = _decomposed(a, bool(full_matrices), bool(hermitian))
    if a.shape[-1] == a.shape[-2]:
        # A lone zero is a kink only because a vector flips its sign there. With the vectors at hand it must
        # follow their branch, like any simple value, or U S V' would lose the direction u v'.
        found = found._replace(
            groups=found.groups + (found.lone_orders[..., -1:] == SMOOTH), orders=found.lone_orders
        )
    return SVDResult(_vectors(a, found, "left"), _values(a, found), flipped(_vectors(a, found, "right")))


def _above(s: Array, relative: Array) -> Array:
    """Which singular values exceed that fraction of the largest."""
    return s > s[..., :1] * as_column(as_array(relative))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank got both `tol` and `rtol`; give one of them.")
    a = stop_gradient(floating(A))
    if a.ndim < 2:
        return cast(total(a != 0) > 0, dtype=np.dtype(int))
    s = svdvals_op(_argument(a, "matrix_rank", hermitian))
    if tol is not None:
        return total(s > as_column(as_array(tol)), -1)
    return total(_above(s, max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol), -1)


def _pinv(a: np.ndarray, u: np.ndarray, v: np.ndarray, s: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return (v / np.where(kept, s, np.inf)[..., None, :]) @ u.mT


def _pinv_rule(g: Array, x: Array, a: Array, *found: Array) -> Array:
    # At constant rank (Golub and Pereyra): dX = -X dA X + X X' dA' (I - A X) + (I - X A) dA' X' X.
    # For a tall A, no product here is larger than A.
    if a.shape[-2] < a.shape[-1]:
        return flipped(_pinv_rule(flipped(g), flipped(x), flipped(a)))
    square = matmul_op(x, flipped(g))
    residual = flipped(g) - matmul_op(a, square)  # (I - A X) G'
    unit = stop_gradient(_magnitude(x))  # X X' alone could overflow
    unit = where(unit > 0, unit, 1)
    beyond_range = matmul_op(residual * unit, matmul_op(x / unit, flipped(x)))
    beyond_rows = square - matmul_op(square, matmul_op(x, a))  # X G' (I - X A)
    return beyond_range + matmul_op(flipped(x), beyond_rows - flipped(square))


pinv_op = stacked("pinv", _pinv, _pinv_rule, *[None] * 4, reach=live_matrices)


def _pseudo_inverse(a: Array, found: _Found, kept: Array, chosen_cutoff: bool) -> Array:
    if chosen_cutoff and kept.shape[-1] and is_differentiated(a):
        # What a chosen cutoff drops need not be negligible: we invert A V V', over the kept vectors V.
        v = singular_vectors(a, *_reduced(found), source="right")
        drops = as_row(~kept[..., -1:])
        v = rough(v, where(as_row(kept & (found.orders == 0)) & drops, 1, SMOOTH))
        v = where(as_row(kept) & drops, v, 0)
        a = where(drops, matmul_op(matmul_op(a, v), flipped(v)), a)
    return pinv_op(a, found.u, found.v, found.s, kept)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    if rcond is not None and rtol is not ...:
        raise ValueError("pinv got both `rcond` and `rtol`, which mean the same; give one of them.")
    a = _argument(a, "pinv", hermitian)
    cutoff = rcond if rtol is ... else rtol
    default = 1e-15 if rtol is ... else max(a.shape[-2:]) * np.finfo(a.dtype).eps
    found = _decomposed(a)
    return _pseudo_inverse(
        a, found, _above(found.s, default if cutoff is None else cutoff), cutoff is not None
    )


def _in(dtype: np.dtype, x: Array) -> Array:
    return x if x.dtype == dtype else cast(x, dtype=dtype)


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """As in NumPy, except that a tall matrix has residuals whatever its rank: no shape depends on data."""
    a, b = floating(a), floating(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise np.linalg.LinAlgError(
            f"np.linalg.lstsq got shapes {a.shape} and {b.shape}, but needs (m, n) and (m,) or (m, k). "
            "For a stack, use np.linalg.pinv(a) @ b or tb.vmap."
        )
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = _in(np.dtype(float), a), _in(np.dtype(float), b)  # as NumPy does
    (rows, columns), eps = a.shape, np.finfo(float).eps
    cutoff = eps * max(rows, columns) if rcond is None else where((rcond > 0) & (rcond < 1), rcond, eps / 2)
    found = _decomposed(a)
    kept = _above(found.s, cutoff)
    x = matmul(_pseudo_inverse(a, found, kept, rcond is not None), b)
    errors = (matmul(a, x) - b).reshape(rows, (*b.shape, 1)[1])
    residuals = total(errors * errors, 0)[: None if rows > columns else 0]
    x, residuals, s = (_in(dtype, part) for part in (x, residuals, _values(a, found)))
    return x, residuals, total(kept, dtype=np.int32), s
