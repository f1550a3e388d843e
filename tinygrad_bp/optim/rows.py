"""The Jacobian of a model that treats each example alone, in one backward pass for each of its outputs.

Residuals of N examples with K outputs and P parameters take N K backward passes, or P forward ones. But if
the examples do not interact, one pass for each output finds every example's deltas at once. Only the last
stage, from the deltas to the parameters that the examples share, would sum over them, and that is run under
vmap. Which axes count examples is guessed from their length, so every result is checked.
"""

import functools
import math
from collections.abc import Container
from typing import Any

import numpy as np

from ..engine.backward import backpropagate
from ..engine.batching import over_batch
from ..engine.graph import Node, leaf_node
from ..ops.record import Array, dtype_of, shape_of
from .linearised import column_lengths
from .trace import Step, Trace

_CHUNK = 1 << 16  # entries made at a time: larger temporaries come fresh from the system, at 2x the time


def by_rows(J: np.ndarray, trace: Trace) -> bool:
    """Fill in J, which is best stored by columns, and return True if the examples are independent."""
    count = max(trace.shape, default=0)
    if count < 2 or len(J) // count > J.shape[1]:
        return False
    own = _examples_own(trace, count)
    if trace.output not in own:
        return False
    whole, upper = _graph(trace, range(trace.output + 1)), _graph(trace, own)
    meeting = {number: step for number, step in own.items() if not {None, *own} >= set(step.sources)}
    for number in meeting:
        upper[number].gradient = True  # so that the walk reports it
    axis = trace.shape.index(count)
    blocks = J.reshape(math.prod(trace.shape[:axis]), count, -1, J.shape[1])
    chunk = max(_CHUNK // J.shape[1], 64)
    try:
        for before, after in np.ndindex(blocks.shape[::2]):
            seed = np.zeros(blocks.shape[:3], upper[trace.output].dtype)
            seed[before, :, after] = 1
            found = backpropagate({upper[trace.output]: seed.reshape(trace.shape)})
            deltas = {number: found[upper[number]] for number in meeting if upper[number] in found}
            for start in range(0, count, chunk):
                rows = slice(start, start + chunk)
                _last_stage(blocks[before, rows, after], rows, count, deltas, own, whole, len(trace.params))
    except (ValueError, IndexError):  # the shapes do not work out for a single example
        return False
    return _agrees(J, trace, whole)


def _examples_own(trace: Trace, count: int) -> dict[int, Step]:
    """The steps whose results differ from one example to the next; none if some step mixes the examples."""
    own: dict[int, Step] = {}
    for number, step in enumerate(trace.steps, len(trace.params)):
        if not own.keys().isdisjoint(step.sources):
            if count not in step.shape:
                return {}
            own[number] = step
        elif count in step.shape:
            bearers = [source for source, x in zip(step.sources, step.inputs) if count in shape_of(x)]
            if None in bearers or not bearers:  # and not just a layer that happens to be as wide
                own[number] = step
    return own


def _graph(trace: Trace, kept: Container[int]) -> dict[Any, Node]:
    """Nodes for the results that are `kept`; the others are constants."""
    nodes = {at: leaf_node(shape_of(p), dtype_of(p)) for at, p in enumerate(trace.params) if at in kept}
    for number, (op, sources, inputs, settings, out) in enumerate(trace.steps, len(trace.params)):
        if number in kept:
            parents = [nodes.get(source) for source in sources]  # type: ignore[arg-type]
            nodes[number] = Node(op, inputs, settings, out, parents, shape_of(out), dtype_of(out))
    return nodes


def _last_stage(
    J: np.ndarray,
    rows: slice,
    count: int,
    deltas: dict[int, Array],
    own: dict[int, Step],
    whole: dict[Any, Node],
    params: int,
) -> None:
    """Send each example's deltas on to the parameters, without summing."""
    values, batched = [], []
    for number, delta in deltas.items():
        step = own[number]
        for source, x in [(None, delta), (None, step.out), *zip(step.sources, step.inputs)]:
            batched.append((source is None or source in own) and count in shape_of(x))
            values.append(_split(x, x.shape.index(count), rows) if batched[-1] else x)

    def of_one_example(*arrays: Array) -> list[Array]:
        rest, seeds = iter(arrays), {}
        for number in deltas:
            op, sources, _, settings, _ = own[number]
            delta, out, *inputs = [next(rest) for _ in range(2 + len(sources))]
            parents = [None if source in own else whole.get(source) for source in sources]
            seeds[Node(op, inputs, settings, out, parents, out.shape, out.dtype)] = delta
        found = backpropagate(seeds)
        return [found.get(whole[at]) for at in range(params)]

    start = 0
    for at, gradients in enumerate(over_batch(of_one_example, values, batched)):
        size = math.prod(whole[at].shape)
        J[:, start : start + size] = 0 if gradients is None else gradients.reshape(len(J), size)
        start += size


def _split(x: np.ndarray, axis: int, rows: slice) -> np.ndarray:
    """Some examples, as a batch of arrays that hold one each, laid out so that inner loops run along it."""
    x = x[(slice(None),) * axis + (rows, None)]
    others = [other for other in range(x.ndim) if other != axis]
    return np.ascontiguousarray(x.transpose(*others, axis)).transpose(-1, *range(len(others)))


def _agrees(J: np.ndarray, trace: Trace, whole: dict[Any, Node]) -> bool:
    """Whether u^T J matches one backward pass through the whole graph, to rounding, for an arbitrary u.

    An error E in a column of J shows as u . E, which is about as large as E is long.
    """
    output, leaves = whole[trace.output], [whole[at] for at in range(len(trace.params))]
    u = _noise(len(J)).astype(output.dtype)
    found = backpropagate({output: u.reshape(trace.shape)})
    exact = np.concatenate([found[leaf] if leaf in found else np.zeros(leaf.shape) for leaf in leaves], None)
    eps = max(np.finfo(dtype).eps for dtype in {node.dtype for node in whole.values()})
    return bool((np.abs(u @ J - exact) <= 10 * eps**0.75 * column_lengths(J)).all())


@functools.lru_cache(maxsize=4)
def _noise(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size)
