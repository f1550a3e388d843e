"""Derivatives of a fixed point y = f(y, p), by Pineda and Almeida's recurrent backpropagation.

With J = df/dy at the fixed point, dy = (I - J)^-1 df/dp dp. The inverse is itself found by iteration, as the
fixed point of u = r + J u in forward mode and of v = g + J^T v in reverse. No iteration is recorded.

What is recorded is a Newton step, y + (I - J)^-1 (f(y, p) - y), with J held constant. It leaves the value of
y alone and gives it the right first derivative, in p and in whatever else f captures. Each further step makes
one more order right, so one is taken for each level of differentiation in progress.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..ops.batching import all_batched
from ..ops.elementwise import cast, keep, stop_gradient, where
from ..ops.indexing import concatenate
from ..ops.mode import current, no_grad
from ..ops.record import NUMBERS, Array, Box, Op, dtype_of, shape_of
from ..ops.shapes import reshape_op
from .batching import every_example, over_batch
from .forward import Dual, push_forward
from .graph import Node, reverse_order
from .recomputing import saved_values
from .reverse import Tape, as_input, as_result
from .storage import snapshot
from .tensor import as_tensor, layers, unboxed
from .tree import flatten, flatten_like, unflatten


class ConvergenceError(RuntimeError):
    """An iteration of `fixed_point`, for the value or for a derivative, did not settle."""


def _constant(x: Array) -> Array:
    return unboxed(stop_gradient(x))


def _largest(x: Array) -> float:
    return np.max(every_example(x, "tb.fixed_point's test for convergence"), initial=0)


def _settle(
    step: Callable[[Array], Array], y: Array, tol: float | None, max_iter: int, floor: float, what: str
) -> Array:
    """Iterate until no element changes by more than `tol` times the largest element, or times `floor`.

    A state that starts smaller than `floor` is held to its own size, for as long as that gains anything.
    """
    eps = float(np.finfo(y.dtype).eps)
    tol = max(1e-10, 32 * eps) if tol is None else max(tol, 8 * eps)  # rounding never settles further
    if not y.size:
        return step(y)
    own_floor, earlier = np.clip(np.abs(y).max(), float(np.finfo(y.dtype).tiny), floor), math.inf
    for count in range(1, max_iter + 1):
        with np.errstate(all="ignore"):
            y, before = step(y), y
            change, size = np.abs(y - before).max(), np.abs(y).max()
            worst = _largest(change / np.maximum(size, floor))
            if worst <= tol and (
                worst >= earlier or count == max_iter or _largest(change / np.maximum(size, own_floor)) <= tol
            ):
                return y
        earlier = worst
        if not np.isfinite(worst):
            raise ConvergenceError(
                f"{what} turned NaN or infinite at iteration {count}. f must be a contraction with finite "
                "slopes: use smaller weights, or damp it as (y + f(y)) / 2."
            )
    raise ConvergenceError(
        f"{what} did not settle in {max_iter} iterations: it still changed by {worst:.3g} of its size, and "
        f"tol is {tol:.3g}. Raise max_iter or tol, use smaller weights, or damp f as (y + f(y)) / 2."
    )


class _Layout:
    """The leaves of a state, packed into one array."""

    def __init__(self, state: Any) -> None:
        leaves, self.structure = flatten(state)
        self.shapes = [shape_of(leaf) for leaf in leaves]
        self.dtypes = [as_input(leaf).dtype for leaf in leaves]

    def pack(self, state: Any) -> Array:
        leaves = [as_input(leaf) for leaf in flatten_like(self.structure, state, "The result of f")]
        shapes = [leaf.shape for leaf in leaves]
        if shapes != self.shapes:
            raise ValueError(f"f turned a state of shapes {self.shapes} into {shapes}; it must keep them.")
        return leaves[0] if len(leaves) == 1 else concatenate(leaves, axis=None)

    def unpack(self, y: Array) -> list[Array]:
        if len(self.shapes) == 1:
            return [y]
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        parts = [reshape_op(y[start:stop], shape=shape) for (start, stop), shape in zip(edges, self.shapes)]
        return [cast(part, dtype=dtype) for part, dtype in zip(parts, self.dtypes)]


def _inverse(tape: Tape, tol: float | None, max_iter: int) -> Callable[[Array], Array]:
    """r -> (I - J)^-1 r, where J is the tape's Jacobian, as a linear operation.

    The values that the tape saved are arguments of the operation, so that vmap can unbox them.
    """
    roots = [node for node in (*tape.outputs, *tape.inputs) if node is not None]
    steps = list(saved_values(reverse_order(roots)[::-1], {}))
    boxes = [_constant(x) for _, inputs, out in steps for x in (*inputs, out) if isinstance(x, Box)]

    def tape_with(values: Iterator[Array]) -> Tape:
        twins: dict[Node | None, Any] = {None: None}
        for node, inputs, out in steps:
            *inputs, out = [next(values) if isinstance(x, Box) else x for x in (*inputs, out)]
            twins[node] = node.holding(inputs, out, [twins[parent] for parent in node.parents])
        twin = copy.copy(tape)
        twin.inputs, twin.outputs = [twins[tape.inputs[0]]], [twins[tape.outputs[0]]]
        return twin

    def solve(transposed: bool, r: Array, *saved: Array) -> Array:
        plain = tape_with(iter(saved))
        walk = plain.pull_back if transposed else functools.partial(push_forward, plain)
        finite = np.isfinite(r).all()  # a NaN that comes from elsewhere is passed on, as any operation would
        r = keep(r, finite)
        step = lambda u: r if (product := walk([u])[0]) is None else r + product
        what = f"The {'gradient' if transposed else 'tangent'} of the fixed point"
        return where(finite, _settle(step, r, tol, max_iter, float(np.finfo(r.dtype).tiny), what), math.nan)

    saved = (None,) * len(boxes)
    return lambda r: _solving(saved)(r, *boxes, solve=solve, transposed=False, batches=())


def _solve_batches(*args: Array, solve: Any, transposed: bool, batches: tuple[Sequence[bool], ...]) -> Array:
    if not batches:
        return solve(transposed, *args)
    inner = functools.partial(_solve_batches, solve=solve, transposed=transposed, batches=batches[1:])
    return over_batch(inner, args, batches[0])


@functools.cache
def _solving(no_rules: tuple[None, ...]) -> Op:
    """The operation behind `_inverse`. `batches` says which arguments each enclosing vmap maps over."""

    def transpose(g: Array, out: Array, r: Array, *saved: Array, transposed: bool, **settings: Any) -> Array:
        return op(g, *saved, transposed=not transposed, **settings)

    def batch(args: Sequence[Array], batched: Sequence[bool], batches: Any, **settings: Any) -> Array:
        r = all_batched(args, batched)[0]
        return op(r, *args[1:], batches=((True, *batched[1:]), *batches), **settings)

    op = Op("fixed_point", _solve_batches, transpose, *no_rules, kind="linear", batch=batch)
    return op


def _orders(x: Array) -> int:
    """How many levels of differentiation x takes part in."""
    return len({layer.level for layer in layers(x) if layer._node is not None or type(layer) is Dual})


def fixed_point(
    f: Callable[..., Any], y0: Any, *args: Any, tol: float | None = None, max_iter: int = 1000
) -> Any:
    """The y with `y = f(y, *args)`, found by iterating from `y0` and differentiated implicitly.

    Derivatives of any order flow to `args` and to the tensors that `f` captures, in memory that does not
    grow with the number of iterations. Iteration stops when no element changes by more than `tol` times the
    largest one, or times the first iterate's (at most 1) if that is more; the default is 1e-10, or 4e-6 in
    float32. If the value or a derivative takes more than `max_iter` iterations, ConvergenceError is raised.
    """
    if max_iter < 1 or not (tol is None or tol >= 0):
        raise ValueError(f"fixed_point needs max_iter >= 1 and tol >= 0, but got {max_iter} and {tol}.")
    leaves, structure = flatten(y0)
    with no_grad():
        start = unflatten(structure, [as_tensor(_constant(_start(leaf, args))) for leaf in leaves])
        first = f(start, *args)  # it fixes the shapes and dtypes, so that y0 may be a plain 0
        layout = _Layout(unflatten(structure, flatten_like(structure, first, "The result of f")))

    def step(y: Array) -> Array:
        state = [as_tensor(snapshot(leaf)) for leaf in layout.unpack(y)]  # f may assign to its argument
        return layout.pack(f(unflatten(structure, state), *args))

    with no_grad():
        y = _constant(layout.pack(first))
        y = _settle(lambda y: _constant(step(y)), y, tol, max_iter, 1.0, "The fixed point")
    image = step(y)
    if orders := _orders(image):
        orders += getattr(current.mode.observer, "extra_orders", 0)  # it may differentiate what it hears
        with no_grad():
            inverse = _inverse(Tape(step, [y]), tol, max_iter)
        for order in range(orders):
            residual = (step(y) if order else image) - y
            y = y + inverse(residual - stop_gradient(residual))
    return unflatten(structure, map(as_result, layout.unpack(y)))


def _start(leaf: Any, args: Sequence[Any]) -> Array:
    """A leaf of y0 as a float array. A Python number takes the dtype of `args`, which keeps float32."""
    arrays = [x for x in flatten(args)[0] if isinstance(x, (Box, np.ndarray, np.generic))]
    dtypes = [dtype_of(x) for x in arrays if dtype_of(x).kind == "f"]
    return np.array(leaf, np.result_type(*dtypes)) if dtypes and type(leaf) in NUMBERS else as_input(leaf)
