"""The Jacobian of a model that treats each example alone, in one backward pass for each of its outputs.

Residuals of N examples with K outputs and P parameters take N K backward passes, or P forward ones. But if
the examples do not interact, the trace can be cut down to one example and mapped over all of them, and K
passes do. Which axes count examples is guessed from their length, so every result is checked.
"""

import math
from typing import Any

import numpy as np

from ..engine.batching import vmap
from ..engine.reverse import Tape
from ..ops.record import Array, shape_of
from .linearised import column_lengths
from .trace import Trace, run


def by_rows(J: np.ndarray, trace: Trace, params: list[Array], batch: int) -> bool:
    """Fill in J and return True, if the examples are independent. It holds about `batch` numbers."""
    count = max(trace.shape, default=0)
    outputs = len(J) // max(count, 1)
    if count < 2 or outputs >= J.shape[1]:
        return False
    data = {
        (number, index): np.moveaxis(
            np.expand_dims(x, shape_of(x).index(count) + 1), shape_of(x).index(count), 0
        )
        for number, step in enumerate(trace.steps)
        for index, (source, x) in enumerate(zip(step.sources, step.inputs))
        if source is None and count in shape_of(x)
    }
    axis = trace.shape.index(count)
    units = np.eye(outputs).reshape(outputs, *trace.shape[:axis], 1, *trace.shape[axis + 1 :])

    def of_one_example(example: dict[tuple[int, int], Array]) -> list[list[Array]]:
        steps = [
            step._replace(
                inputs=[example.get((number, index), x) for index, x in enumerate(step.inputs)],
                settings=_for_one(step.settings, count),
            )
            for number, step in enumerate(trace.steps)
        ]
        tape = Tape(lambda params: run(steps, params)[trace.output].reshape(units.shape[1:]), [params])
        return [tape.pull_back([unit]) for unit in units]

    blocks = J.reshape(math.prod(trace.shape[:axis]), count, -1, J.shape[1])
    chunk = max(batch // (outputs * J.shape[1] + trace.size // count), 1)
    try:
        for start in range(0, count, chunk):
            chosen = slice(start, start + chunk)
            found = vmap(of_one_example)({place: x[chosen] for place, x in data.items()})
            for output, gradients in enumerate(found):
                before, after = divmod(output, blocks.shape[2])
                columns = [g.reshape(len(g), -1) for g in gradients]
                np.concatenate(columns, axis=1, out=blocks[before, chosen, after])
    except (ValueError, IndexError):  # the shapes do not work out for one example
        return False
    return _agrees(J, trace, params)


def _for_one(settings: dict[str, Any], count: int) -> dict[str, Any]:
    shape = settings.get("shape", ())
    if count not in shape:
        return settings
    axis = shape.index(count)
    return {**settings, "shape": (*shape[:axis], 1, *shape[axis + 1 :])}


def _agrees(J: np.ndarray, trace: Trace, params: list[Array]) -> bool:
    """Whether u^T J matches a backward pass through the whole trace, to rounding, for a random u.

    An error E in a column of J shows as u . E, which is about as large as E is long.
    """
    u = np.random.default_rng(0).standard_normal(len(J))
    tape = Tape(trace, [params])
    exact = np.concatenate(tape.pull_back([u.reshape(trace.shape)]), axis=None)
    rounding = max(np.finfo(x.dtype).eps for x in [*params, *tape.values]) ** 0.75
    return bool((np.abs(u @ J - exact) <= rounding * 10 * column_lengths(J)).all())
