"""Linear systems, inverses and determinants."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from ..dispatch import implements
from ..elementwise import astype, stop_gradient
from ..products import as_column, flipped, matmul_op
from ..record import Array, Op, as_array
from ..shapes import broadcast_op, reshape, reshape_op, transpose
from .stacks import floating, live_matrices, matrices, pack, per_matrix, stacked

SlogdetResult: Any = type(np.linalg.slogdet([[1.0]]))


def _solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    size = a.shape[-1]
    if a.ndim == 2 or a.size != size * size or not b.size:
        return np.linalg.solve(a, b)
    columns = np.moveaxis(b, -2, 0)  # one matrix and a stack of right-hand sides: factorise it once
    solutions = np.linalg.solve(a.reshape(size, size), columns.reshape(size, -1))
    return np.moveaxis(solutions.reshape(columns.shape), 0, -2)


def _solve_rule(g: Array, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    to_b = solve_op(flipped(a), g)
    if len(a.shape) > 2 and math.prod(a.shape[:-2]) == 1:  # sum over the stack within the product
        rows = (math.prod(out.shape[:-2]) * out.shape[-1], a.shape[-1])
        left, right = reshape(flipped(to_b), rows), reshape(flipped(out), rows)
        return reshape(matmul_op(flipped(-left), right), a.shape), to_b
    return matmul_op(-to_b, flipped(out)), to_b


def _solve_reach(live: Array, a: Array, b: Array) -> Array:
    return np.True_ if math.prod(a.shape[:-2]) == 1 else live_matrices(live)


solve_op: Op = stacked("solve", _solve, joint=_solve_rule, reach=_solve_reach)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = matrices(a, "solve", square=True), floating(b)
    if not b.ndim or b.shape[max(b.ndim - 2, 0)] != a.shape[-1]:
        raise ValueError(
            f"np.linalg.solve got shapes {a.shape} and {b.shape}, but b must be (n,) or (..., n, k) with "
            f"n = {a.shape[-1]}. For a stack of vectors, pass b[..., None]."
        )
    if b.ndim == 1:
        x = solve_op(a, reshape_op(b, shape=(*[1] * (a.ndim - 2), *b.shape, 1)))
        return reshape_op(x, shape=x.shape[:-1])
    rank = max(a.ndim, b.ndim)
    return solve_op(*[x if x.ndim == rank else reshape(x, (1,) * (rank - x.ndim) + x.shape) for x in (a, b)])


def _inverse(a: np.ndarray, strict: bool) -> np.ndarray:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        if strict:
            raise
    singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    return np.where(
        singular, np.nan, np.linalg.inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a))
    )


def inverse_rule(g: Array, out: Array, a: Array, **settings: Any) -> Array:
    return -matmul_op(matmul_op(flipped(out), g), flipped(out))


# Unless `strict`, the inverse of a singular matrix is NaN, which spares the rest of its stack.
inverse_op = stacked("inv", _inverse, inverse_rule, reach=live_matrices)


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return inverse_op(matrices(a, "inv", square=True), strict=True)


@implements(np.linalg.tensorinv)
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"tensorinv got ind={ind}; it counts leading axes, so it must be positive.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshape(inv(reshape(a, (math.prod(rows), math.prod(columns)))), columns + rows)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = transpose(a, [*[axis for axis in range(a.ndim) if axis not in axes], *axes])
    return reshape(solve(reshape(a, (b.size, -1)), reshape(b, -1)), a.shape[b.ndim :])


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    matrices(a, "matrix_power", square=True)
    n = operator.index(n)
    if n == 0:
        identity = broadcast_op(np.eye(a.shape[-1], dtype=a.dtype), shape=a.shape)
        return np.where(False, a, identity)  # the same kind of box as a, with gradient 0
    result = base = inv(a) if n < 0 else astype(a, a.dtype)
    for bit in bin(abs(n))[3:]:
        result = matmul_op(result, result)
        if bit == "1":
            result = matmul_op(result, base)
    return result


# Determinants. det is a polynomial, so it is smooth at singular matrices, where det(A) * inv(A).T fails.


@np.errstate(all="ignore")
def _cofactors(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    if directions:
        return _cofactors_by_svd(a, *directions)
    determinant = np.linalg.det(a)[..., None, None]
    result = determinant * _inverse(a, strict=False).mT
    failed = (~np.isfinite(result) | (abs(determinant) < np.finfo(a.dtype).tiny)).any((-2, -1))
    if failed.any():
        result[failed] = _cofactors_by_svd(a[failed])
    return result


def _cofactors_by_svd(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Change bases so that A = diag(s), and differentiate Leibniz's formula there, without dividing.

    Each term replaces as many distinct rows as there are derivatives, and keeps s on the other rows.
    """
    dtype, count = np.result_type(a, *directions), len(directions) + 1
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a = np.where(finite, a, 0).astype(float)
    # Scaling rows and columns by powers of two keeps the small singular values of a graded matrix accurate.
    shift = np.frexp(abs(a).max(-1, keepdims=True, initial=0))[1]
    shift = shift + np.frexp(abs(np.ldexp(a, -shift)).max(-2, keepdims=True, initial=0))[1]
    u, s, vh = np.linalg.svd(np.ldexp(a, -shift))
    sign = np.where(finite, np.sign(np.linalg.det(u @ vh))[..., None, None], np.nan)
    others, logarithm = _products_of_the_rest(s, count)
    turned = [u.mT @ np.ldexp(direction.astype(float), -shift) @ vh.mT for direction in directions]
    total = np.zeros(np.broadcast_shapes(a.shape, *[x.shape for x in turned]))
    labels: Any = [..., *range(count)]
    for order in itertools.permutations(range(count)):
        factors: Any = [x for row in range(1, count) for x in (turned[row - 1], [..., row, order[row]])]
        place: Any = [..., 0, order[0]] if order[0] else [..., 0]
        term = np.einsum(others, labels, *factors, place)
        parity = (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
        total += parity * (term if order[0] else term[..., None] * np.eye(a.shape[-1]))
    exponent = (logarithm + np.trace(shift, 0, -2, -1))[..., None, None] - shift
    return np.ldexp(sign * (u @ total @ vh), exponent).astype(dtype)


def _products_of_the_rest(s: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each `count` distinct indices the product of all other s, as a factor and a power of two."""
    mantissas, exponents = np.frexp(np.where(s == 0, 1, s))
    logarithm = np.log2(mantissas).sum(-1)
    whole = np.floor(logarithm)
    spread = (..., *[None] * count)
    products, zeros_left = np.exp2(logarithm - whole)[spread], (s == 0).sum(-1)[spread]
    indices: Any = np.indices((s.shape[-1],) * count, sparse=True)
    for index in indices:
        products = products / np.where(s == 0, 1, s)[..., index]
        zeros_left = zeros_left - (s == 0)[..., index]
    for first, second in itertools.combinations(indices, 2):
        products = np.where(first == second, 0, products)
    return np.where(zeros_left == 0, products, 0), whole.astype(int) + exponents.sum(-1)


def _cofactors_rule(g: Array, out: Array, a: Array, *directions: Array) -> list[Array]:
    # A derivative is symmetric in its directions, and g is one more of them.
    swapped = [(*directions[:index], g, *directions[index + 1 :]) for index in range(len(directions))]
    return [cofactors(a, *others) for others in [(*directions, g), *swapped]]


# The gradient of det at a, differentiated once along each of the directions.
cofactors: Op = stacked("cofactors", _cofactors, joint=_cofactors_rule)
det_op = stacked(
    "det",
    np.linalg.det,
    lambda g, out, a: per_matrix(g) * cofactors(a),
    reach=lambda live, a: per_matrix(live),
)
slogdet_op = stacked(  # the sign and the logarithm, along the last axis
    "slogdet",
    lambda a: pack(a, *np.linalg.slogdet(a)),
    lambda g, out, a: as_column(g[..., 1:]) * flipped(inverse_op(a, strict=False)),
    reach=lambda live, a: as_column(live[..., 1:]),
)


@implements(np.linalg.det)
def det(a: Array) -> Array:
    return det_op(matrices(a, "det", square=True))


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Any:
    both = slogdet_op(matrices(a, "slogdet", square=True))
    return SlogdetResult(stop_gradient(both)[..., 0], both[..., 1])
