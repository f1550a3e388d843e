"""Eigenvalues and eigenvectors of symmetric matrices. Singular vectors are a case of them.

One operation without a derivative runs LAPACK. Values and vectors are then tied to the matrix by separate
operations, whose kernels only hand back what LAPACK found, so a result that goes unused costs no gradient.

Values that are equal to within rounding form a group. They share their gradient, and `rough` marks what
cannot be had by the chain rule: their second derivatives, and any derivative of their vectors.
"""

from typing import Any, Literal

import numpy as np

from ..dispatch import implements
from ..elementwise import cast, where
from ..products import as_column, as_row, flipped, matmul_op
from ..record import Array, Op, concrete
from .stacks import (
    SMOOTH,
    folded,
    is_differentiated,
    matrices,
    mirrored,
    pack,
    rough,
    stacked,
    summed,
    unpack,
)

EighResult: Any = type(np.linalg.eigh([[1.0]]))

# The symmetric matrix H that a matrix A stands for: one triangle mirrored, A A' ("left") or A' A ("right").
Source = Literal["L", "U", "left", "right"]


@np.errstate(all="ignore")
def ties(a: np.ndarray, u: np.ndarray, values: np.ndarray, v: np.ndarray, dtype: Any) -> np.ndarray:
    """Whether each sorted value of A V = U diag(values) equals the next, given that A was rounded to `dtype`.

    The last one is compared with zero, to the precision that LAPACK works in: double, whatever the dtype.
    """
    gaps = values.copy()
    gaps[..., :-1] -= values[..., 1:]
    gaps, largest = abs(gaps), np.maximum(abs(values[..., :1]), abs(values[..., -1:]))
    rounding = 4 * float(np.finfo(dtype).eps)
    close = gaps <= rounding * (2 + max(a.shape[-2:])) * largest
    if not np.count_nonzero(close):
        return close
    # Judge each value by its own error, or the small, exact ones of diag(1, 1e-20, 1e-30) would be ties.
    sizes = np.minimum((abs(u) * (abs(a) @ abs(v))).sum(-2), largest)
    residuals = 2 * abs((u * (a @ v)).sum(-2) - values)
    errors = rounding * sizes + residuals
    errors[..., :-1] += errors[..., 1:]
    errors[..., -1] = 4 * np.finfo(float).eps * sizes[..., -1] + residuals[..., -1]
    return close & (gaps <= errors)


def groups_and_orders(tied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A label for each value's group, which is 0 for zeros, and how many derivatives its vector has."""
    groups = (~tied)[..., ::-1].cumsum(-1)[..., ::-1]
    shared = tied.copy()
    shared[..., 1:] |= tied[..., :-1]
    return groups, np.where(shared, 0, SMOOTH)


def value_orders(vector_orders: Array) -> Array:
    return where(vector_orders == 0, 1, SMOOTH)


def shared_among_ties(g: Array, groups: Array) -> Array:
    """g as a row, averaged over each group."""
    if type(groups) is np.ndarray and not np.count_nonzero(groups[..., 1:] == groups[..., :-1]):
        return as_row(g)
    together = cast(as_column(groups) == as_row(groups), dtype=g.dtype)
    return matmul_op(as_row(g), together) / summed(together, -2)


def _to_matrix(a: Array, y: Array, x: Array, source: Source) -> Array:
    """The gradient of A, when that of H is Y X'."""
    if source == "left":
        return matmul_op(y, matmul_op(flipped(x), a)) + matmul_op(x, matmul_op(flipped(y), a))
    if source == "right":
        return matmul_op(matmul_op(a, y), flipped(x)) + matmul_op(matmul_op(a, x), flipped(y))
    return folded(matmul_op(y, flipped(x)), source == "U")


@np.errstate(all="ignore")
def _resolvent(
    a: Any, z: np.ndarray, g: np.ndarray, w: np.ndarray, groups: np.ndarray, source: Source
) -> Any:
    apart = groups[..., :, None] != groups[..., None, :]
    along = z.mT @ g
    within = along / np.where(apart, w[..., None, :] - w[..., :, None], np.inf)
    if z.shape[-1] == z.shape[-2]:
        return z @ within
    nonzero = np.where(groups == 0, np.inf, w)[..., None, :]  # outside the span of z, H is 0
    return z @ (within - along / nonzero) + g / nonzero


def _resolvent_rule(
    h: Array, x: Array, a: Array, z: Array, g: Array, w: Array, groups: Array, source: Source
) -> list[Array]:
    # With R = (w - H)^+ for a simple pair (w, z): dR = R (dH - dw) R - z dz' R - R dz z', and dw = z' dH z.
    # Only H and that pair appear, so ties among the other eigenvalues do no harm at any order.
    y = resolvent(a, z, h, w, groups, source=source)
    to_a = _to_matrix(a, y, x, source) - _to_matrix(a, z * summed(x * y, -2), z, source)
    return [to_a, -x * summed(z * h, -2) - y * summed(z * g, -2), y, None, None]


# Column k of the result is (w[k] - H)^+ times column k of g, where H has eigenvalues w and eigenvectors z.
resolvent: Op = stacked("resolvent", _resolvent, joint=_resolvent_rule)


def vectors_rule(g: Array, out: Array, a: Array, z: Array, w: Array, groups: Array, source: Source) -> Array:
    """dz = (w - H)^+ dH z, where w holds the eigenvalues of H."""
    return _to_matrix(a, resolvent(a, out, g, w, groups, source=source), out, source)


def _values_rule(g: Array, out: Array, a: Array, z: Array, w: Array, groups: Array, source: Source) -> Array:
    z = eigenvectors(a, z, w, groups, source=source)
    return _to_matrix(a, z * shared_among_ties(g, groups), z, source)


eigenvectors = stacked("eigenvectors", lambda a, z, w, groups, source: z, vectors_rule, None, None, None)
eigenvalues = stacked("eigenvalues", lambda a, z, w, groups, source: w, _values_rule, None, None, None)


def _eigh(a: np.ndarray, source: Any) -> np.ndarray:
    w, z = np.linalg.eigh(a, source)
    tied = ties(mirrored(a, source == "U"), z, w, z, a.dtype)
    tied[..., -1:] = False  # zero is an eigenvalue like any other
    return pack(a, z, w, *groups_and_orders(tied))


eigh_op = stacked("eigh", _eigh)
eigvalsh_op = stacked("eigvalsh", lambda a, source: np.linalg.eigvalsh(a, source))  # for constants


def _triangle_read(UPLO: str) -> str:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"Got UPLO={UPLO!r}; use 'L' or 'U', for the lower or the upper triangle.")
    return UPLO.upper()


def _decomposed(a: Array, source: str) -> list[Array]:
    size = a.shape[-1]
    return unpack(eigh_op(a, source=source), (size, size), (size,), (size,), (size,))


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    a, source = matrices(a, "eigh", square=True), _triangle_read(UPLO)
    *found, orders = _decomposed(a, source)
    return EighResult(
        rough(eigenvalues(a, *found, source=source), value_orders(orders)),
        rough(eigenvectors(a, *found, source=source), as_row(orders)),
    )


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    a, source = matrices(a, "eigvalsh", square=True), _triangle_read(UPLO)
    if not is_differentiated(a):
        return eigvalsh_op(a, source=source)
    *found, orders = _decomposed(a, source)
    return rough(eigenvalues(a, *found, source=source), value_orders(orders))


def _refuse_complex(function: Any, symmetric: str) -> None:
    name = f"np.linalg.{function.__name__}"

    @implements(function)
    def refuse(a: Array) -> Any:
        if is_differentiated(a):
            raise TypeError(
                f"{name} can return complex numbers, and only real ones are differentiated. Use "
                f"np.linalg.{symmetric} for a symmetric matrix, np.linalg.svd, or call it on t.detach()."
            )
        return function(concrete(a, name))


_refuse_complex(np.linalg.eig, "eigh")
_refuse_complex(np.linalg.eigvals, "eigvalsh")
