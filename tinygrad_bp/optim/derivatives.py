"""The Jacobian and the Hessian of a traced closure, as float64 matrices over all the parameters."""

import itertools
import math
import os
from collections.abc import Callable, Sequence

import numpy as np

from ..engine.batching import vmap
from ..engine.forward import jvp
from ..engine.reverse import Tape, grad
from ..ops.mode import changed
from ..ops.record import Array, Shape
from .objective import Point
from .rows import by_rows
from .trace import Trace

_BATCH = 1 << 21  # how many numbers one batch of passes may hold, unless a single pass needs more


def _matrix(what: str, rows: int, columns: int, advice: str) -> np.ndarray:
    """Room for a matrix, unless solving with it (which takes some copies) would exhaust the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**34
    if 8 * rows * columns > memory / 8:
        raise MemoryError(
            f"The {what} would be {rows:,} x {columns:,}, or {8 * rows * columns / 2**30:,.1f} GiB; the "
            f"limit is {memory / 2**33:,.1f} GiB, an eighth of this machine's memory. {advice}"
        )
    return np.zeros((rows, columns))


def jacobian(point: Point) -> np.ndarray:
    """The derivative of each residual (a row) in each parameter (a column)."""
    advice = "Use fewer residuals or parameters, or LBFGS, which forms no matrix."
    J = _matrix("Jacobian", len(point.values), len(point.w), advice)
    with changed(observer=None):
        for start, part in point.trace.parts():
            _fill(J[start : start + math.prod(part.shape)], part, point.params)
    return J


def _fill(J: np.ndarray, trace: Trace, params: list[Array]) -> None:
    """By the cheapest way: a pass for each residual of one example, each parameter, or each residual."""
    rows, columns = J.shape
    if not J.size or (columns > 12 and by_rows(J, trace, params, _BATCH)):
        return
    if columns <= rows:
        passes = _unit_passes(lambda v: [jvp(trace, [params], [v])[1]], trace.param_shapes, trace.size)
        J = J.T
    else:
        pull_back = Tape(trace, [params]).pull_back
        passes = _unit_passes(pull_back, [trace.shape], trace.size)
    for indices, block in passes:
        J[indices] = block


def gradient_and_hessian(point: Point, diagonal: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of the loss, and its Hessian or only the diagonal of that."""
    size, trace = len(point.w), point.trace
    H = np.zeros(size) if diagonal else _matrix("Hessian", size, size, "Use LBFGS, which forms no matrix.")
    with changed(observer=None):
        tape = Tape(grad(lambda params: trace(params).reshape(())), [point.params])
        for indices, block in _unit_passes(tape.pull_back, trace.param_shapes, 3 * trace.size):
            H[indices] = block[:, indices].diagonal() if diagonal else block
    return np.concatenate(tape.values, axis=None, dtype=float), H if diagonal else (H + H.T) / 2


def _unit_passes(linear: Callable[[list[Array]], list[Array]], shapes: Sequence[Shape], cost: int):  # type: ignore[no-untyped-def]
    """Apply a linear map to every unit vector, a batch at a time. Yields (which vectors, a row for each)."""
    edges = [0, *itertools.accumulate(map(math.prod, shapes))]
    batch = max(_BATCH // cost, 1)
    for start in range(0, edges[-1], batch):
        count = min(batch, edges[-1] - start)
        units = np.eye(count, edges[-1], start)
        seeds = [units[:, a:b].reshape(count, *shape) for a, b, shape in zip(edges, edges[1:], shapes)]
        results = vmap(linear)(seeds)
        yield slice(start, start + count), np.concatenate([x.reshape(count, -1) for x in results], axis=1)
