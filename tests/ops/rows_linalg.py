"""Rows for the products and for np.linalg."""

import numpy as np
from hypothesis import strategies as st
from operation_inputs import ANY, FILLED, REDUCE, fixed, one_of, shaped
from operation_table import Row

import tinygrad_bp as tb
from tinygrad_bp.check.strategies import operands
from tinygrad_bp.ops import products
from tinygrad_bp.ops.elementwise import stop_gradient
from tinygrad_bp.ops.linalg.norms import magnitude_power
from tinygrad_bp.ops.linalg.spectra import resolvent
from tinygrad_bp.ops.linalg.stacks import SMOOTH, rough_op, rough_slope
from tinygrad_bp.ops.linalg.systems import cofactors
from tinygrad_bp.ops.linalg.triangular import upper_inverse

FAMILY = "Products and linear algebra"
la = np.linalg


def any_of(*choices):
    """Operands with one of these lists of shapes."""
    return st.one_of([fixed(*shapes) for shapes in choices])


def near(*choices):
    """As `any_of`, with entries from -1 to 1."""
    return st.one_of([operands(*[(-1, 1)] * len(shapes), shapes=shapes) for shapes in choices])


def regular(x):
    """A well-conditioned matrix with distinct values, whose vectors LAPACK signs alike nearby."""
    rows, columns = x.shape[-2:]
    base = np.eye(rows, columns) * np.arange(3, 3 + 2 * columns, 2) + np.cos(np.arange(rows)[:, None] + 0.3)
    return base.astype(x.dtype) + 0.02 * x


def on_regular(function, inputs, settings=None, **options):
    call = lambda a, *others, **settings: function(regular(a), *others, **settings)
    return Row(function, inputs, settings, call=call, tolerance=1e-11, **options)


def einsum_row(subscripts, *shapes):
    call = lambda *arrays: np.einsum(subscripts, *arrays)
    return Row(np.einsum, fixed(*shapes), call=call, label=subscripts)


def held(x):
    return x.detach() if isinstance(x, tb.Tensor) else x


def resolved(a, g):
    a = regular(a)
    w, z = la.eigh(a)
    return resolvent(a, z, g, stop_gradient(w), np.arange(1, 4), source="L")


def resolved_by_pinv(a, g):
    a = np.tril(regular(a)) + np.tril(regular(a), -1).T
    shifted = la.eigvalsh(a)[:, None, None] * np.eye(3, dtype=a.dtype) - a
    return np.einsum("kij,jk->ik", la.pinv(shifted, 1e-4), g)


def cofactors_of_three(a):
    return np.cross(a[[1, 2, 0]], a[[2, 0, 1]])


SQUARE = near([(3, 3)], [(2, 2, 2)], [(1, 1)], [(0, 2, 2)])
MATRIX = near([(4, 2)], [(2, 3)], [(2, 3, 2)], [(3, 3)], [(1, 3)])
PAIRS = any_of([(2, 3), (3, 3)], [(3,), (3,)], [(2, 2, 3), (3,)], [(3,), (2, 3, 3)], [(), (2,)], [(0,), (0,)])
SIGNALS = any_of([(5,), (2,)], [(2,), (5,)], [(4,), (3,)], [(3,), (4,)], [(2,), (2,)], [(), (3,)])
MODES = {"mode": one_of("full", "same", "valid")}
ORDERS = one_of(2, 1, 3, 1.5, 0.5, 0, -1, -2, np.inf, -np.inf)
MATRIX_ORDERS = one_of("fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf)
TRIANGLES = {"UPLO": one_of("L", "U")}
STACK = shaped(min_dims=2)

ROWS = [
    Row(
        np.matmul,
        any_of([(2, 3), (3, 2)], [(3,), (2, 3, 2)], [(2, 1, 2, 2), (2, 2, 1)], [(2, 0), (0,)]),
        aliases=(la.matmul,),
    ),
    Row(products.vecmat_op, fixed((2,), (2, 3)), reference=np.matmul),
    Row(products.matvec_op, fixed((2, 3), (3,)), reference=np.matmul),
    Row(products.column_by_row, fixed((2,), (3,)), reference=np.outer),
    Row(np.dot, PAIRS),
    Row(np.inner, PAIRS),
    Row(np.vdot, any_of([(2, 3), (3, 2)], [(), (1,)])),
    Row(np.outer, PAIRS),
    Row(la.outer, fixed((2,), (3,))),
    Row(np.kron, any_of([(2, 2), (2, 3)], [(3,), (2, 1, 2)], [(2, 1), (2,)], [(), (2,)])),
    Row(np.cross, fixed((3, 3), (3, 1)), {"axisa": one_of(0, 1), "axisb": one_of(0), "axisc": one_of(0, -1)}),
    Row(la.cross, any_of([(2, 3), (3,)], [(3,), (3,)])),
    Row(
        np.tensordot,
        fixed((2, 2, 2), (2, 2)),
        {"axes": one_of(2, 1, 0, ([0, -1], [1, 0]), (1, -1))},
        aliases=(la.tensordot,),
    ),
    Row(
        np.vecdot, any_of([(2, 2), (2,)], [(2, 1, 2), (2, 2)]), {"axis": one_of(0, -1)}, aliases=(la.vecdot,)
    ),
    einsum_row("ij,jk,k", (2, 3), (3, 2), (2,)),
    einsum_row("iji,j...->...i", (2, 3, 2), (3, 2)),
    einsum_row("...ij,...j,k->...i", (2, 1, 2, 2), (3, 1), (2,)),
    einsum_row("iii->i", (2, 2, 2)),
    Row(np.convolve, SIGNALS, MODES),
    Row(np.correlate, fixed((4,), (2,)), label="valid"),
    Row(np.correlate, any_of([(5,), (2,)], [(2,), (5,)], [(3,), (4,)], [(2,), (2,)]), MODES),
    Row(
        la.multi_dot,
        any_of([(2,), (2, 3), (3, 1), (1, 2)], [(3, 1), (1, 2), (2,)], [(2,), (2,)]),
        call=lambda *arrays: la.multi_dot(arrays),
    ),
    Row(la.diagonal, STACK, {"offset": st.integers(-1, 1)}),
    Row(la.trace, STACK, {"offset": st.integers(-1, 1)}),
    Row(la.matrix_transpose, STACK),
    Row(la.norm, ANY, {"keepdims": st.booleans()}),
    Row(
        la.norm, fixed((2, 3)), {"ord": ORDERS, "axis": one_of(0, -1), "keepdims": st.booleans()}, label="ord"
    ),
    Row(la.vector_norm, FILLED, lambda x: {"ord": ORDERS, **REDUCE(x)}),
    on_regular(la.matrix_norm, MATRIX, {"ord": MATRIX_ORDERS, "keepdims": st.booleans()}),
    on_regular(la.cond, near([(3, 3)], [(2, 2, 2)]), {"p": st.none() | MATRIX_ORDERS}),
    on_regular(
        la.solve,
        near(
            [(3, 3), (3,)],
            [(2, 2, 2), (2,)],
            [(2, 2), (2, 2, 3)],
            [(2, 1, 2, 2), (2, 2, 1)],
            [(2, 2), (2, 0)],
        ),
    ),
    on_regular(la.inv, SQUARE),
    Row(la.tensorinv, near([(4, 4)]), call=lambda a: la.tensorinv(regular(a).reshape(4, 2, 2), 1)),
    Row(
        la.tensorsolve,
        near([(4, 4), (4,)]),
        {"axes": one_of(None, (1,))},
        call=lambda a, b, axes: la.tensorsolve(regular(a).reshape(4, 2, 2), b, axes),
    ),
    on_regular(la.matrix_power, SQUARE, {"n": st.integers(-3, 6)}),
    Row(la.det, SQUARE),
    on_regular(la.slogdet, SQUARE),
    on_regular(la.cholesky, SQUARE, {"upper": st.booleans()}),
    on_regular(la.eigh, SQUARE, TRIANGLES),
    on_regular(la.eigvalsh, SQUARE, TRIANGLES),
    on_regular(la.svd, MATRIX, {"full_matrices": st.booleans()}),
    on_regular(la.svd, SQUARE, {"hermitian": one_of(True), "compute_uv": st.booleans()}, label="hermitian"),
    on_regular(la.svd, near([(5, 2)], [(2, 5)]), label="null space"),
    on_regular(la.svdvals, MATRIX),
    Row(la.svdvals, MATRIX, call=lambda a: la.svdvals(held(a)), gradient=False, label="constant"),
    Row(la.eigvalsh, SQUARE, call=lambda a: la.eigvalsh(held(a)), gradient=False, label="constant"),
    on_regular(la.qr, MATRIX, {"mode": one_of("reduced", "complete", "r")}),
    on_regular(la.pinv, MATRIX, {"rcond": one_of(None, 0.7)}),
    on_regular(la.lstsq, near([(4, 2), (4,)], [(2, 3), (2, 2)], [(3, 2), (3, 2)])),
    on_regular(la.lstsq, near([(3, 3), (3,)], [(2, 3), (2, 2)]), {"rcond": one_of(0.7, -1)}, label="rcond"),
    Row(la.matrix_rank, shaped(min_dims=1), {"tol": one_of(None, 0.73)}, gradient=False),
    *[
        Row(f, near([(1, 1)]), call=lambda a, f=f: f(held(a)), gradient=False, static=False)
        for f in (la.eig, la.eigvals)
    ],
    # Operations that only rules apply
    Row(cofactors, near([(3, 3)]), reference=cofactors_of_three),
    Row(resolvent, near([(3, 3), (3, 3)]), call=resolved, reference=resolved_by_pinv, tolerance=1e-11),
    Row(
        upper_inverse,
        SQUARE,
        call=lambda a: upper_inverse(np.triu(regular(a))),
        reference=lambda a: la.inv(np.triu(regular(a))),
    ),
    Row(
        magnitude_power,
        FILLED,
        {"p": one_of(2.0, 2.5), "odd": st.booleans()},
        reference=lambda x, p, odd: abs(x) ** p * np.sign(x) ** odd,
    ),
    Row(rough_op, FILLED, call=lambda x: rough_op(x, SMOOTH), reference=np.positive),
    Row(rough_slope, FILLED, call=lambda x: rough_slope(x, SMOOTH), reference=np.ones_like),
]
if hasattr(np, "matvec"):
    ROWS += [Row(np.matvec, fixed((2, 2, 3), (3,))), Row(np.vecmat, fixed((2, 3), (3, 2)))]
