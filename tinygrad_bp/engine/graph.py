"""The recorded graph. Nodes point only to their parents, so there are no cycles and a graph frees itself."""

import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from ..ops.record import NUMBERS, Array, Op, Shape

serials = itertools.count(1)  # leaves have serial 0
_serial = attrgetter("serial")
AnyNode = TypeVar("AnyNode", bound=Any)


class Node:
    """One application of an operation, or a leaf (whose `op` is None).

    `inputs` and `out` are the values the rules need; `backward()` frees them and keeps the rest. `parents`
    lines up with `inputs`, with None for a constant; `constant_names` has the names of those that had one.
    `gradient` is where a leaf's gradient goes: a Gradient, or the Value that the leaf stands for.
    `dropped` is set where a checkpoint let go of saved values, which recomputing.py brings back.
    """

    __slots__ = (
        "op", "inputs", "settings", "out", "parents", "shape", "dtype", "serial", "scope", "name",
        "constant_names", "gradient", "dropped", "constants", "finished",
    )  # fmt: skip
    constants: list[Any]  # set by `free` if an input was a constant
    finished: bool  # set once backward() has been called on this node

    def __init__(
        self,
        op: Op | None,
        inputs: Sequence[Array] | None,
        settings: dict[str, Any],
        out: Array,
        parents: Sequence["Node | None"],
        shape: Shape,
        dtype: Any,
        scope: Any = None,
        constant_names: dict[int, str] | None = None,
    ) -> None:
        self.op: Any = op
        self.inputs: Any = inputs
        self.settings = settings
        self.out = out
        self.parents = parents
        self.shape = shape
        self.dtype = dtype
        self.serial = 0 if op is None else next(serials)
        self.scope = scope
        self.name: str | None = None
        self.constant_names = constant_names
        self.gradient: Any = None
        self.dropped: Any = None

    def free(self) -> None:
        """Let go of the arrays. Numbers, shapes and dtypes stay, so that equations can still be written."""
        if None in self.parents:
            self.constants = [
                x if x is None or type(x) in NUMBERS else (x.shape, x.dtype) for x in self.inputs
            ]
        self.inputs = self.out = None

    @property
    def freed(self) -> bool:
        return self.inputs is None

    def holding(self, inputs: Sequence[Array], out: Array, parents: Sequence["Node | None"]) -> "Node":
        """The same operation with other saved values."""
        return Node(self.op, inputs, self.settings, out, parents, self.shape, self.dtype)


def leaf_node(shape: Shape, dtype: Any, gradient: Any = None, name: str | None = None) -> Node:
    node = Node(None, (), {}, None, (), shape, dtype)
    node.gradient = gradient
    node.name = name
    return node


def reverse_order(roots: Iterable[AnyNode]) -> list[AnyNode]:
    """Every Node or Value that the roots depend on, each before its parents.

    A node is made after its parents, so newest first is such an order.
    """
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for node in found:  # the list grows as we go
        for parent in node.parents:
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    found.sort(key=_serial, reverse=True)
    return found
