"""The Jacobian and the Hessian of a traced closure, as float64 matrices over all the parameters."""

import math

import numpy as np

from ..engine import jacobians
from ..engine.batching import vmap
from ..engine.reverse import Tape, grad
from ..ops.mode import changed
from .objective import Point
from .rows import by_rows


def _require_room(what: str, rows: int, columns: int) -> None:
    if 8 * rows * columns > jacobians.MAX_BYTES:
        raise MemoryError(
            f"The {what} would be {rows:,} x {columns:,}, or {8 * rows * columns / 2**30:,.1f} GiB, and the "
            f"limit is {jacobians.MAX_BYTES / 2**30:g} GiB. Make the problem smaller, or use LBFGS, which "
            "forms no matrix."
        )


@changed(observer=None)
def jacobian(point: Point) -> np.ndarray:
    """The derivative of each residual (a row) in each parameter (a column)."""
    _require_room("Jacobian", len(point.values), len(point.w))
    J = np.empty((len(point.values), len(point.w)), order="F")
    filled = 0
    for start, part in point.trace.parts():
        J[filled:start] = 0  # residuals that are constants
        filled = start + math.prod(part.shape)
        rows = J[start:filled]
        if rows.size and not by_rows(rows, part):
            rows[...] = np.reshape(jacobians.jacobian(part)(point.w), rows.shape)
    J[filled:] = 0
    return J


@changed(observer=None)
def gradient_and_hessian(point: Point) -> tuple[np.ndarray, np.ndarray]:
    _require_room("Hessian", len(point.w), len(point.w))
    gradient = grad(lambda w: point.trace(w).reshape(()))
    H, g = jacobians.jacobian(lambda w: (gradient(w),) * 2, has_aux=True, mode="reverse")(point.w)
    return g, (H + H.T) / 2


@changed(observer=None)
def gradient_and_diagonal(point: Point) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the Hessian's diagonal from a few of its rows at a time."""
    trace, size = point.trace, len(point.w)
    tape = Tape(grad(lambda w: trace(w).reshape(())), [point.w])
    rows_of = vmap(lambda unit: tape.pull_back([unit])[0])
    chunk = max(jacobians.CHUNK_BYTES // (8 * (size + sum(math.prod(step.shape) for step in trace.steps))), 1)
    pieces = [
        rows_of(np.eye(min(chunk, size - at), size, at)).diagonal(at).copy() for at in range(0, size, chunk)
    ]
    return tape.values[0], np.concatenate(pieces)
