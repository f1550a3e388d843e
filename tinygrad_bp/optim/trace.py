"""One call of a closure, kept as a pure function of the parameters.

A closure may branch, log, draw dropout masks and call `backward()`, none of which can happen inside a
transform. So it runs once as it is, and the operations that led from the parameters to its result are run
again, inside whatever transform is wanted. At that point they have the closure's derivatives of every order.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..engine.graph import Node
from ..engine.tensor import Tensor
from ..engine.value import Value
from ..ops.indexing import concatenate_op
from ..ops.record import Array, Op, Shape, shape_of
from ..ops.shapes import reshape_op


class Listener:
    """An observer that keeps each operation's inputs, which `backward()` would free."""

    def __init__(self, outer: Any) -> None:
        self.outer = outer
        self.inputs: dict[Node, Sequence[Array]] = {}

    def forward(self, op: Op, inputs: Sequence[Array], settings: Any, out: Array, node: Any) -> None:
        if type(node) is Node:
            self.inputs[node] = inputs
        if self.outer is not None:
            self.outer.forward(op, inputs, settings, out, node)

    def backward(self, *event: Any) -> None:
        if self.outer is not None:
            self.outer.backward(*event)


class Step(NamedTuple):
    """An operation whose arguments come from earlier results (`sources`) or, where None, `inputs`."""

    op: Op
    sources: tuple[int | None, ...]
    inputs: Sequence[Array]
    settings: dict[str, Any]
    shape: Shape


class Trace:
    """The steps from some parameters to an output. Results are numbered: the parameters, then the steps."""

    def __init__(self, param_shapes: list[Shape], steps: list[Step], output: int) -> None:
        self.param_shapes = param_shapes
        self.steps = steps
        self.output = output
        self.shapes = param_shapes + [step.shape for step in steps]
        self.shape = self.shapes[output]
        self.size = max(sum(map(math.prod, self.shapes)), 1)  # how many numbers one run holds

    def __call__(self, params: Sequence[Array]) -> Array:
        return run(self.steps, params)[self.output]

    def parts(self) -> Iterator[tuple[int, "Trace"]]:
        """The arrays that were flattened and joined to make the output, each with its offset in it."""
        first = len(self.param_shapes)
        pending = [(0, self.output)]
        while pending:
            offset, number = pending.pop()
            step = self.steps[number - first] if number >= first else None
            joins = (
                step and step.op is concatenate_op and step.settings["axis"] == 0 and len(step.inputs) <= 8
            )
            if step and (joins or step.op is reshape_op):
                for source, given in zip(step.sources, step.inputs):
                    if source is not None:
                        pending.append((offset, source))
                    offset += math.prod(shape_of(given))
            else:
                yield offset, self._leading_to(number)

    def _leading_to(self, output: int) -> "Trace":
        first = len(self.param_shapes)
        needed: set[int | None] = {output}
        for number in range(output, first - 1, -1):
            if number in needed:
                needed.update(self.steps[number - first].sources)
        kept = [
            number
            for number in range(output + 1 if output >= first else first)
            if number < first or number in needed
        ]
        new: dict[Any, int] = {number: index for index, number in enumerate(kept)}
        steps = [self.steps[number - first] for number in kept[first:]]
        steps = [step._replace(sources=tuple(map(new.get, step.sources))) for step in steps]
        return Trace(self.param_shapes, steps, new[output])


def traced(result: Tensor, params: Sequence[Tensor | Value], listener: Listener) -> Trace | None:
    """How `result` came from `params`, or None if they do not affect it."""
    numbers: dict[Any, int] = {p._node if isinstance(p, Tensor) else p: at for at, p in enumerate(params)}
    steps: list[Step] = []
    for vertex in _ancestors(result._node):
        sources = tuple([numbers.get(_vertex(parent)) for parent in vertex.parents])
        if sources.count(None) < len(sources):
            if isinstance(vertex, Value):
                inputs, settings = vertex.saved[1:], {}
            else:
                inputs, settings = listener.inputs.get(vertex, vertex.inputs), vertex.settings
            if inputs is None:
                raise RuntimeError(
                    f"The closure uses a {vertex.op.name} of the parameters that was computed outside it. It "
                    "must evaluate the model afresh on every call."
                )
            numbers[vertex] = len(numbers)
            steps.append(Step(vertex.op, sources, inputs, settings, vertex.shape))
    output = numbers.get(_vertex(result._node))
    return None if output is None else Trace([p.shape for p in params], steps, output)


def run(steps: Sequence[Step], params: Sequence[Array]) -> list[Array]:
    """The parameters, and the result of each step."""
    results = list(params)
    for op, sources, inputs, settings, _ in steps:
        args = [given if source is None else results[source] for source, given in zip(sources, inputs)]
        results.append(op(*args, **settings))
    return results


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
