"""Rows for grids, sampled functions and polynomials, and for the functions that only look."""

import numpy as np
from hypothesis import strategies as st
from operation_inputs import ANY, AXIS, LINES, VECTOR, fixed, one_of
from operation_table import Row

from tinygrad_bp.check.strategies import operands

FAMILY = "Grids, calculus and polynomials"
GRID = {"num": st.integers(0, 4), "endpoint": st.booleans(), "axis": one_of(0, -1)}
SAMPLES = operands("real", "positive", shapes=[(3, 4), (4,)])
KNOTS = operands((-1, 6), "positive", "real", shapes=[(2, 2), (3,), (3,)])
SQUARE, TWO = fixed((3, 3)), fixed((3,), (3,))


def looking(function, inputs=LINES, call=None, static=False):
    return Row(function, inputs, call=call, gradient=False, static=static, float32=False)


def describing(function, *args):
    """A function whose answer is no array: compared as text."""
    return looking(function, call=lambda x: np.frombuffer(str(function(x, *args)).encode(), np.uint8))


ROWS = [
    Row(np.linspace, fixed((), ()) | fixed((2,), (3, 1)), GRID),
    Row(np.linspace, fixed(()), call=lambda x: np.linspace(x, 2, 4, retstep=True), label="step"),
    Row(np.logspace, fixed((2,), ()), {**GRID, "base": one_of(2.0, 10.0)}),
    Row(np.geomspace, operands("positive", "positive", shapes=[(2,), ()]), GRID),
    Row(np.full_like, fixed((2, 3), (3,)), {"shape": one_of(None, (4, 3))}),
    Row(np.vander, VECTOR, {"N": one_of(None, 3), "increasing": st.booleans()}),
    Row(np.diff, LINES, lambda x: {"n": st.integers(0, 2), **AXIS(x)}),
    Row(
        np.diff, fixed((2, 3), (2, 1), ()), call=lambda x, a, b: np.diff(x, prepend=a, append=b), label="ends"
    ),
    Row(np.ediff1d, fixed((2, 2), (2,)), call=lambda x, end: np.ediff1d(x, end, 1.0)),
    Row(np.gradient, fixed((3, 4)), {"axis": one_of(None, 0, -1), "edge_order": one_of(1, 2)}),
    Row(
        np.gradient,
        SAMPLES,
        {"edge_order": one_of(2, 1)},
        lambda y, steps, edge_order: np.gradient(y, steps[0], np.cumsum(steps), edge_order=edge_order),
        label="spacing",
    ),
    Row(np.trapezoid, LINES, lambda x: {"dx": one_of(1.0, 0.3), **AXIS(x)}),
    Row(np.trapezoid, SAMPLES, label="x"),
    Row(
        np.interp,
        KNOTS,
        {"left": one_of(None, 7.0), "period": one_of(None, None, 2.7183)},
        lambda x, steps, fp, **settings: np.interp(x, np.cumsum(steps), fp, **settings),
    ),
    Row(np.unwrap, LINES, lambda x: {"period": one_of(2 * np.pi, 1.4142), **AXIS(x)}),
    Row(np.polyval, fixed((3,), (2, 2)) | fixed((1,), (2,))),
    *[Row(function, fixed((2,), (3,))) for function in (np.polyadd, np.polysub)],
    Row(np.polymul, operands("nonzero", "nonzero", shapes=[(2,), (3,)])),
    *[Row(function, VECTOR, {"m": one_of(1, 2)}) for function in (np.polyder, np.polyint)],
    Row(
        np.polyfit,
        operands((0.5, 1), "real", "positive", shapes=[(4,), (4,), (4,)]),
        call=lambda steps, y, w: np.polyfit(np.cumsum(steps), y, 2, w=w),
        float32=False,
        tolerance=1e-10,
    ),
    Row(np.zeros_like, ANY, {"dtype": one_of(None, int, bool)}, aliases=(np.empty_like,), gradient=False),
    Row(np.ones_like, ANY, {"shape": one_of(None, (2, 1))}, gradient=False),
    Row(np.imag, ANY, gradient=False),
    Row(np.angle, ANY, {"deg": st.booleans()}, gradient=False, scalar=True),
    *[looking(function) for function in (np.nonzero, np.flatnonzero, np.argwhere)],
    *[looking(function, TWO) for function in (np.allclose, np.array_equal, np.array_equiv)],
    *[looking(function, TWO) for function in (np.shares_memory, np.may_share_memory)],
    looking(np.lexsort, TWO, lambda x, y: np.lexsort((x, y))),
    looking(np.unravel_index, SQUARE, lambda x: np.unravel_index(np.argmax(x), x.shape)),
    looking(np.ravel_multi_index, TWO, lambda x, y: np.ravel_multi_index((x.argsort(), y.argsort()), (3, 3))),
    *[looking(f, static=True) for f in (np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj)],
    *[looking(f, static=True) for f in (np.iscomplex, np.isreal)],
    *[
        looking(f, SQUARE, static=True)
        for f in (np.tril_indices_from, np.triu_indices_from, np.diag_indices_from)
    ],
    looking(np.can_cast, call=lambda x: np.can_cast(x, np.float32), static=True),
    looking(np.result_type, call=lambda x: np.result_type(x, np.int8).itemsize, static=True),
    looking(np.common_type, call=lambda x: np.common_type(x) is np.float64, static=True),
    *map(describing, (np.array2string, np.array_str, np.array_repr, np.min_scalar_type)),
]
