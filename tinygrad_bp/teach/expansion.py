"""Scalars and tensors as two views: a tensor computation, redone one `Value` at a time."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.value import Value
from ..ops.arraylike import ArrayLike
from ..ops.mode import TENSOR_LEVEL
from ..ops.record import Array, Op, Shape
from .chain import Chain
from .equations import Equations
from .explanation import MAX_OPERATIONS
from .graph import FREED, Graph, Vertex, callers_variables
from .naming import Names

MAX_VALUES = 100_000


@dataclass(frozen=True)
class Expansion:
    """What `expand` returns: `output` is a Value; `leaves` maps each leaf's name to an array of Values."""

    output: Value
    leaves: dict[str, np.ndarray]

    def gradients(self) -> dict[str, np.ndarray]:
        """Backpropagate through the Values afresh, and gather each leaf's `.grad`s into an array."""
        for leaf in self.leaves.values():
            for value in leaf.flat:
                value.grad = 0.0
        self.output.backward()
        return {
            name: np.array([value.grad for value in leaf.flat]).reshape(leaf.shape)
            for name, leaf in self.leaves.items()
        }


def expand(output: Any, *, names: Mapping[str, Any] | None = None) -> Expansion:
    """The computation behind a small tensor as a graph of Values, which has the same gradients.

    An element of the leaf W is named like W[0,1], and `names` is as in `explain`. An output with several
    elements stands for their sum. The arithmetic is float64.
    """
    graph = Graph(output, callers_variables() if names is None else names, MAX_OPERATIONS, "expand")
    if graph.freed:
        raise RuntimeError(FREED)
    if (count := sum(map(_work, graph.vertices))) > MAX_VALUES:
        raise ValueError(
            f"Expanding this graph takes about {count:,} Values, and expand makes at most {MAX_VALUES:,}. "
            "Use fewer units or fewer patterns."
        )
    called = Names(Equations(Chain(graph), simplify=True))
    arrays: dict[Vertex, Any] = {}
    for vertex in graph.vertices:
        if vertex.role == "input":
            arrays[vertex] = vertex.value
            continue
        if vertex.role == "leaf":
            items = _each(Value, np.asarray(vertex.value, float))
        else:
            args = [arrays[arg] if isinstance(arg, Vertex) else arg for arg in vertex.args]
            items = _checked(vertex, args)
        if vertex.role == "leaf" or vertex in called.shown:
            for index, item in np.ndenumerate(items):
                if isinstance(item, Value) and item.name is None:
                    item.name = called.of[vertex] + (str(list(index)).replace(" ", "") if index else "")
        arrays[vertex] = _Scalars(items, vertex.dtype)
    total = arrays[graph.output].items.sum()
    leaves = {key: arrays[leaf].items for leaf, key in called.keys.items()}
    return Expansion(total if isinstance(total, Value) else Value(total), leaves)


def _checked(vertex: Vertex, args: list[Any]) -> np.ndarray:
    """An operation on Values. Its kernel was written for floats, so what it gives is compared with those."""
    try:
        with np.errstate(all="ignore"):
            items = _objects(vertex.op(*args, **vertex.settings))
        numbers = _numbers(_Scalars(items, vertex.dtype))
    except Exception as error:
        raise ValueError(_no_scalar_form(vertex.op)) from error
    scale = np.abs(np.nan_to_num(numbers, posinf=0, neginf=0)).max(initial=1)
    tolerance = 100 * float(np.finfo(vertex.dtype).eps) ** 0.75 * scale
    if numbers.shape != vertex.shape or not np.allclose(numbers, vertex.value, 0, tolerance, equal_nan=True):
        raise ValueError(_no_scalar_form(vertex.op))
    return items


def _no_scalar_form(op: Op) -> str:
    return (
        f"expand has no scalar form for {op.name!r}. Write that step with arithmetic, @, sums and indexing."
    )


def _work(vertex: Vertex) -> int:
    """About how many Values an operation makes."""
    op, args, size = vertex.op, vertex.args, math.prod(vertex.shape)
    if op is not None and op.name in ("matmul", "linear"):
        return 2 * size * args[0].shape[-1]
    if op is not None and op.name == "contract":
        return 2 * math.isqrt(size * math.prod(args[0].shape) * math.prod(args[1].shape))
    return max([size, *[math.prod(getattr(arg, "shape", ())) for arg in args]])


class _Scalars(ArrayLike):
    """An array of Values and numbers, as a box, so that kernels made of operations run on it."""

    __slots__ = ("items", "_dtype")
    level = TENSOR_LEVEL
    differentiated = True

    def __init__(self, items: np.ndarray, dtype: np.dtype) -> None:
        self.items, self._dtype = items, dtype

    @property
    def shape(self) -> Shape:
        return self.items.shape

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        if not op.differentiable or op.name == "cast" and settings["dtype"].kind != "f":
            return op(*map(_numbers, args), **settings)
        if op.name == "cast":
            return _Scalars(self.items, settings["dtype"])
        if op.kind == "elementwise":
            result = _each(_with_settings(op, settings), *map(_objects, args))
        elif op.fused:
            return op.kernel(*args, **settings)
        elif op.name in ("max", "min"):
            result = _extreme(self.items, op.kernel(_numbers(self), settings["axis"], True), **settings)
        else:  # NumPy itself adds, multiplies and moves objects
            rules = op.rules or [True] * len(args)
            operands = [_objects(arg) if rule else _numbers(arg) for arg, rule in zip(args, rules)]
            result = _objects(op.kernel(*operands, **settings))
        return _Scalars(result, self.dtype)


def _each(function: Any, *arrays: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(*[array.shape for array in arrays]), object)
    for index, items in enumerate(np.broadcast(*arrays)):
        result[np.unravel_index(index, result.shape)] = function(*items)
    return result


def _objects(x: Any) -> np.ndarray:
    return x.items if isinstance(x, _Scalars) else np.asarray(x, object)


def _numbers(x: Any) -> Any:
    if not isinstance(x, _Scalars):
        return x
    return _each(lambda item: item.data if isinstance(item, Value) else item, x.items).astype(float)


def _with_settings(op: Op, settings: dict[str, Any]) -> Op:
    """A Value records no settings, so build them into the operation."""
    if not settings:
        return op
    bound = lambda function: function and functools.partial(function, **settings)
    return Op(op.name, bound(op.kernel), *map(bound, op.rules), kind="elementwise", zeros=op.zeros)


def _extreme(items: np.ndarray, best: np.ndarray, axis: Shape, keepdims: bool) -> np.ndarray:
    """The mean of the elements that tie for the extreme, which gives each an equal share of the gradient."""
    result = np.empty(best.shape, object)
    for index, number in np.ndenumerate(best):
        line = items[(*[slice(None) if at in axis else place for at, place in enumerate(index)], ...)].flat
        tied = [item for item in line if item == number or item != item]
        result[index] = tied[0] if len(tied) == 1 else sum(tied[1:], tied[0]) / len(tied)
    return result if keepdims else result.squeeze(axis)
