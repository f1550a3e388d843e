"""Whole Jacobians and Hessians.

The function runs once, on a tape. One-hot directions are then sent through the tape in batches: forward, one
for each input element, or backward, one for each output element, whichever are fewer.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..ops.batching import moved
from ..ops.elementwise import cast
from ..ops.indexing import concatenate_op
from ..ops.mode import current
from ..ops.record import Array, Box, Shape, shape_of
from ..ops.shapes import reshape_op
from .batching import every_example, over_batch
from .forward import jvp, push_forward
from .graph import Node, reverse_order
from .reverse import Tape, as_result, float_dtype, grad, with_respect_to, without_aux
from .tree import leaf_count, unflatten

Mode = Literal["forward", "reverse"] | None

MAX_BYTES = 2 << 30  # the largest Jacobian that is built unless the caller allows more
CHUNK_BYTES = 8 << 20  # the working memory of one batch of directions
FEW = 4  # so many directions go together without measuring


def _bytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize


def _width(tape: Tape) -> int:
    """The most bytes that one direction needs at once: a node's derivative lives until its last user."""
    alive = {node for node in tape.outputs if node is not None}
    widest = now = sum(map(_bytes, alive))
    for node in reverse_order(alive):
        for parent in node.parents:
            if parent is not None and parent not in alive:
                alive.add(parent)
                now += _bytes(parent)
        widest = max(widest, now)
        if node.op is not None:
            now -= _bytes(node)
    return widest


def _one_hots(shape: Shape, dtype: Any, first: int, count: int) -> np.ndarray | None:
    """`count` directions, of which the first points at element `first`; None if all miss this array."""
    size = math.prod(shape)
    if first >= size or first + count <= 0 or not size:
        return None
    return np.eye(count, size, first, dtype).reshape(count, *shape)


def _sweep(
    walk: Callable[..., list[Array]], seeds: Sequence[np.ndarray | None], careful: bool
) -> list[Array]:
    """A batch of directions through the tape. If `careful`, their zeros stay zero at infinite slopes."""
    present = [seed for seed in seeds if seed is not None]

    def one_direction(*boxes: Array) -> list[Array]:
        rest = iter(boxes)
        given = [None if seed is None else next(rest) for seed in seeds]
        return walk(given, [None if seed is None else next(rest) for seed in seeds] if careful else None)

    values = present + [seed != 0 for seed in present] if careful else present
    return over_batch(one_direction, values, [True] * len(values))


def _has_nan(pieces: Sequence[Array]) -> bool:
    arrays = [every_example(piece, "tb.jacobian") for piece in pieces if piece is not None]
    return any(array.size and math.isnan(array.min()) for array in arrays)


def _joined(pieces: Sequence[Array], last: bool, shape: Shape, dtype: Any) -> Array:
    """One block of the Jacobian, from pieces whose first axis is to become its `last` or first."""
    if not pieces:
        return as_result(np.zeros(shape, dtype))
    axis = len(pieces[0].shape) - 1 if last else 0
    pieces = [moved(piece if piece.dtype == dtype else cast(piece, dtype=dtype), 0, axis) for piece in pieces]
    if shape and not any(isinstance(piece, Box) for piece in pieces):
        return np.concatenate(pieces, axis).reshape(shape)  # fresh already
    whole = pieces[0] if len(pieces) == 1 else concatenate_op(*pieces, axis=axis)
    return as_result(reshape_op(whole, shape=shape))


def _blocks(tape: Tape, outputs: int, mode: Mode, max_bytes: float) -> list[list[Array]]:
    """The Jacobian of each of the first `outputs` output leaves with respect to each input leaf."""
    ins = [(node.shape, node.dtype) for node in tape.inputs]
    outs = [(shape_of(value), float_dtype(value)) for value in tape.values[:outputs]]
    tape.outputs = tape.outputs[:outputs]
    rows, columns = (sum(math.prod(shape) for shape, _ in side) for side in (outs, ins))
    _check_size(rows, columns, rows * sum(map(_bytes, tape.inputs)), max_bytes)
    if rows == 1 == outputs and mode != "forward":  # a gradient
        gradients = tape.pull_back([np.ones(*outs[0])])
        return [[as_result(reshape_op(g, shape=outs[0][0] + shape_of(g))) for g in gradients]]

    forward = columns < rows if mode is None else mode == "forward"
    walk = functools.partial(push_forward, tape) if forward else tape.pull_back
    sources, targets, total = (ins, outs, columns) if forward else (outs, ins, rows)
    edges = list(itertools.accumulate([math.prod(shape) for shape, _ in sources], initial=0))
    # Masks cost as much again, so they are used only after a NaN, or where one could not be seen now.
    careful = current.mode.recorder is not None or any(
        isinstance(value, Box) and value.differentiated for value in tape.values[:outputs]
    )
    chunk = FEW if total <= FEW else max(1, CHUNK_BYTES // max(1, _width(tape)))
    pieces: list[list[list[Array]]] = [[[] for _ in targets] for _ in sources]
    for start in range(0, total, chunk):
        count = min(chunk, total - start)
        seeds = [_one_hots(*source, start - edge, count) for source, edge in zip(sources, edges)]
        found = _sweep(walk, seeds, careful)
        if not careful and _has_nan(found):
            found = _sweep(walk, seeds, careful := True)
        for index, seed in enumerate(seeds):
            if seed is not None:
                low, high = max(edges[index] - start, 0), min(edges[index + 1] - start, count)
                for block, piece, (shape, dtype) in zip(pieces[index], found, targets):
                    if piece is None:
                        piece = np.broadcast_to(dtype.type(0), (count, *shape))
                    block.append(piece if high - low == count else piece[low:high])
    return [
        [
            _joined(pieces[j][i] if forward else pieces[i][j], forward, out_shape + shape, dtype)
            for j, (shape, dtype) in enumerate(ins)
        ]
        for i, (out_shape, _) in enumerate(outs)
    ]


def _check_size(rows: int, columns: int, needed: int, max_bytes: float) -> None:
    if needed > max_bytes:
        raise MemoryError(
            f"A matrix of {rows:,} x {columns:,} derivatives needs {needed / 2**30:.3g} GiB, over the limit "
            f"of {max_bytes / 2**30:.3g} GiB. Use tb.jvp, tb.vjp or tb.hvp for products with it, or raise "
            "max_bytes."
        )


def jacobian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    mode: Mode = None,
    max_bytes: float = MAX_BYTES,
) -> Callable[..., Any]:
    """The Jacobian of `f` as a function of its arguments: the result's axes first, then the argument's.

    For trees, each leaf of the result holds a tree like the argument. The cheaper mode is used unless `mode`
    is "forward" or "reverse". A Jacobian of more than `max_bytes` (2 GiB) raises MemoryError before it is
    allocated. With `has_aux`, `f` returns (value, extra) and the result is (Jacobian, extra).
    """
    if mode not in (None, "forward", "reverse"):
        raise ValueError(f"mode must be 'forward', 'reverse' or None for the cheaper, but got {mode!r}.")

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        tape = Tape(*with_respect_to(f, argnums, args, kwargs))
        structure = without_aux(tape.output_structure) if has_aux else tape.output_structure
        outputs = leaf_count(structure)
        rows = [unflatten(tape.input_structure, row) for row in _blocks(tape, outputs, mode, max_bytes)]
        leaves = [row if isinstance(argnums, Sequence) else row[0] for row in rows]
        return unflatten(tape.output_structure, [*leaves, *map(as_result, tape.values[outputs:])])

    return evaluate


def hessian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    max_bytes: float = MAX_BYTES,
) -> Callable[..., Any]:
    """The second derivatives of `f` as a function of its arguments: the Jacobian of its Jacobian."""
    slopes = jacobian(f, argnums, has_aux, max_bytes=max_bytes)
    return jacobian(slopes, argnums, has_aux, max_bytes=max_bytes)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of `f` at `primals` times `tangents`, for the cost of a few gradients.

    Both are tuples with an entry for each argument. The result is like the argument, or a tuple for several.
    """

    def gradient(*args: Any) -> Any:
        return grad(f, 0 if len(args) == 1 else range(len(args)))(*args)

    return jvp(gradient, primals, tangents)[1]
