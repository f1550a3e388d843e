"""One call of a closure, kept as a pure function of the parameters.

A closure may branch, log, draw dropout masks and call `backward()`, none of which can happen inside a
transform. So it runs once as it is, and the operations that led from the parameters to its result are run
again, inside whatever transform is wanted. At that point they have the closure's derivatives of every order.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..engine.graph import Node
from ..engine.tensor import Tensor
from ..engine.value import Value
from ..ops.indexing import concatenate_op
from ..ops.record import Array, Op, Shape, dtype_of, shape_of
from ..ops.shapes import reshape_op


class Listener:
    """An observer that keeps each operation's inputs and output, which `backward()` would free."""

    def __init__(self, outer: Any, orders: int) -> None:
        self.outer = outer
        self.extra_orders = orders - 1  # fixed_point records only the orders that it is told are wanted
        self.saved: dict[Node, tuple[Sequence[Array], Array]] = {}

    def forward(self, op: Op, inputs: Sequence[Array], settings: Any, out: Array, node: Any) -> None:
        if type(node) is Node:
            self.saved[node] = inputs, out
        if self.outer is not None:
            self.outer.forward(op, inputs, settings, out, node)

    def backward(self, *event: Any) -> None:
        if self.outer is not None:
            self.outer.backward(*event)


class Step(NamedTuple):
    """An operation as it was applied. `sources` numbers the result that each input was, or None."""

    op: Op
    sources: tuple[int | None, ...]
    inputs: Sequence[Array]
    settings: dict[str, Any]
    out: Array

    @property
    def shape(self) -> Shape:
        return shape_of(self.out)


class Trace:
    """The steps from some parameters to an output. Results are numbered: the parameters, then the steps."""

    def __init__(self, params: list[Array], steps: list[Step], output: int) -> None:
        self.params = params
        self.steps = steps
        self.output = output
        self.shape = shape_of(params[output]) if output < len(params) else steps[output - len(params)].shape

    def __call__(self, w: Array) -> Array:
        """The output, given the parameters end to end."""
        results, start = [], 0
        for p in self.params:
            shape, dtype = shape_of(p), dtype_of(p)
            piece = w[start : start + math.prod(shape)].reshape(shape) if shape else w[start]
            results.append(piece if dtype == w.dtype else piece.astype(dtype))
            start += math.prod(shape)
        for op, sources, inputs, settings, _ in self.steps:
            args = [given if source is None else results[source] for source, given in zip(sources, inputs)]
            results.append(op(*args, **settings))
        return results[self.output]

    def parts(self) -> Iterator[tuple[int, "Trace"]]:
        """The arrays that were flattened and joined to make the output, in order, each with its offset."""
        first = len(self.params)
        pending = [(0, self.output)]
        while pending:
            offset, number = pending.pop()
            if number < first or not _keeps_order(step := self.steps[number - first]):
                yield offset, self if number == self.output else self._leading_to(number)
                continue
            offsets = itertools.accumulate([math.prod(shape_of(x)) for x in step.inputs], initial=offset)
            pending += [(at, source) for at, source in zip(offsets, step.sources) if source is not None][::-1]

    def _leading_to(self, output: int) -> "Trace":
        first = len(self.params)
        needed: set[Any] = {output, *range(first)}
        for number in range(output, first - 1, -1):
            if number in needed:
                needed.update(self.steps[number - first].sources)
        kept = sorted(needed - {None})
        renumbered: dict[Any, int] = {number: index for index, number in enumerate(kept)}
        steps = [self.steps[number - first] for number in kept[first:]]
        steps = [step._replace(sources=tuple(map(renumbered.get, step.sources))) for step in steps]
        return Trace(self.params, steps, renumbered[output])


def _keeps_order(step: Step) -> bool:
    """Whether a step only reshapes, or joins a few arrays. Many would be quicker to differentiate as one."""
    joins = step.op is concatenate_op and step.settings["axis"] == 0 and len(step.inputs) <= 8
    return joins or step.op is reshape_op


def traced(result: Tensor, params: dict[Any, Array], listener: Listener) -> Trace | None:
    """How `result` came from `params` (leaves, with what they held), or None if they do not affect it."""
    numbers = {leaf: at for at, leaf in enumerate(params)}
    steps: list[Step] = []
    for vertex in _ancestors(result._node):
        sources = tuple([numbers.get(_vertex(parent)) for parent in vertex.parents])
        if sources.count(None) == len(sources):
            continue
        if isinstance(vertex, Value):
            steps.append(Step(vertex.op, sources, vertex.saved[1:], {}, vertex.saved[0]))
        elif vertex in listener.saved:
            inputs, out = listener.saved[vertex]
            steps.append(Step(vertex.op, sources, inputs, vertex.settings, out))
        else:
            raise RuntimeError(
                f"The closure uses a {vertex.op.name} of the parameters that was computed outside it, or in "
                "another thread. It must evaluate the model afresh on every call."
            )
        numbers[vertex] = len(numbers)
    output = numbers.get(_vertex(result._node))
    return None if output is None else Trace([*params.values()], steps, output)


def _vertex(parent: Any) -> Any:
    """A node as it is, except that the leaf which stands for a Value is that Value."""
    return parent.gradient if type(parent) is Node and isinstance(parent.gradient, Value) else parent


def _ancestors(root: Node | None) -> list[Any]:
    """The Nodes and Values that `root` depends on, oldest first."""
    found = [] if root is None else [_vertex(root)]
    seen = {None, *found}
    for vertex in found:  # the list grows as we go
        for parent in map(_vertex, vertex.parents):
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    return sorted(found, key=lambda vertex: vertex.serial)
