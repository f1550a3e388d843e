"""One read-only picture of a recorded graph, whether it is made of Values, Tensors or both."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..engine.backward import backpropagate
from ..engine.graph import Node, leaf_node
from ..engine.storage import same_bits
from ..engine.tensor import Tensor
from ..engine.value import Constant, Value
from ..nn import Module
from ..ops.mode import TENSOR_LEVEL, current
from ..ops.record import NUMBERS, Array, Shape
from ..ops.shapes import reshape_op

FREED = (
    "backward() freed this graph's numbers. Call backward(retain_graph=True), or look at the graph before "
    "calling backward()."
)


@dataclass(eq=False)
class Call:
    """One call of a module."""

    kind: str
    path: str = ""

    @property
    def label(self) -> str:
        return f"{self.path} ({self.kind})" if self.path else self.kind


@dataclass(eq=False)
class Vertex:
    """A leaf (which gets a gradient), an input (a constant array) or the result of an operation."""

    role: Literal["leaf", "input", "result"]
    shape: Shape
    dtype: np.dtype
    value: Array = None  # None once freed
    name: str | None = None  # what the user calls it
    origin: Any = None  # the Node or Value, which a constant lacks
    op: Any = None
    settings: dict[str, Any] = field(default_factory=dict)
    args: list[Any] = field(default_factory=list)  # vertices and plain numbers
    users: list["Vertex"] = field(default_factory=list)  # once for each use
    calls: tuple[Call, ...] = ()  # the modules it lies in, outermost first
    parameter: bool = False  # whether `name` is a module's name for it

    @property
    def parents(self) -> list["Vertex | None"]:
        """The arguments that a gradient flows to, with None for the others."""
        rules = self.op.rules if self.op is not None and self.op.joint is None else [True] * len(self.args)
        return [
            arg if rule and isinstance(arg, Vertex) and arg.origin is not None else None
            for arg, rule in zip(self.args, rules)
        ]


def callers_variables() -> dict[str, Any]:
    """The variables of whoever called the function that calls this one, locals first."""
    frame = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    assert frame is not None
    return {**frame.f_locals, **frame.f_globals, **frame.f_locals}


class Graph:
    """Everything that `output` depends on, as `vertices` in the order it was computed."""

    def __init__(self, output: Any, names: Mapping[str, Any], limit: int, purpose: str) -> None:
        records = _records(_start(output, purpose), limit, purpose)
        self.freed = any(isinstance(record, Node) and record.freed for record in records)
        self.vertices: list[Vertex] = []
        self._by_record: dict[Any, Vertex] = {}
        self._inputs: dict[Any, Vertex] = {}
        self._calls: dict[int, tuple[Call, Any]] = {}
        for record in records:
            self._add_result(record)
        self.output = self._vertex(_start(output, purpose))
        if self.output.value is None:
            self.output.value = output.concrete(purpose)
        if not self.freed:
            self._recompute()
        self._name_parameters([item for item in names.items() if isinstance(item[1], Module)])
        self._name_variables(names)
        self._place_in_modules()

    def having(self, role: str) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.role == role]

    def gradients(self) -> dict[Vertex, Array]:
        """The engine's gradient of the sum of the output at every vertex, leaving each `.grad` alone."""
        if self.freed:
            raise RuntimeError(FREED)
        twins = self.as_nodes(lambda vertex: vertex.value)
        seed = np.ones(self.output.shape, self.output.dtype)
        found = backpropagate({twins[self.output]: seed})
        return {vertex: found[twin] for vertex, twin in twins.items() if twin in found}

    def as_nodes(self, stand_in: Any) -> dict[Vertex, Node]:
        """A copy of the graph that the engine can walk, holding `stand_in(vertex)` for each value."""
        twins: dict[Any, Node] = {}
        for vertex in self.vertices:
            if vertex.role == "leaf":
                twins[vertex] = leaf_node(vertex.shape, vertex.dtype)
            elif vertex.origin is not None:
                inputs = [stand_in(arg) if isinstance(arg, Vertex) else arg for arg in vertex.args]
                parents = [twins.get(parent) for parent in vertex.parents]
                out = stand_in(vertex)
                twins[vertex] = Node(
                    vertex.op, inputs, vertex.settings, out, parents, vertex.shape, vertex.dtype
                )
                twins[vertex].gradient = True  # asks the walk to report it
        return twins

    # Reading the records

    def _vertex(self, record: Any) -> Vertex:
        if record not in self._by_record:
            role: Any = "leaf" if record.op is None else "result"
            vertex = Vertex(role, record.shape, record.dtype, name=record.name, origin=record, op=record.op)
            self._by_record[record] = vertex
            self.vertices.append(vertex)
        return self._by_record[record]

    def _add_result(self, record: Any) -> None:
        if isinstance(record, Value):
            out, *inputs = map(np.float64, record.saved)
        else:
            out, inputs = record.out, record.inputs
        args = [self._argument(record, index, inputs) for index in range(len(record.parents))]
        vertex = self._vertex(record)
        vertex.value, vertex.args = out, args
        if isinstance(record, Node):
            vertex.settings, vertex.calls = record.settings, self._calls_of(record.scope)
        for arg in args:
            if isinstance(arg, Vertex):
                arg.users.append(vertex)

    def _argument(self, record: Any, index: int, inputs: Any) -> Any:
        parent = record.parents[index]
        value: Any = None if inputs is None else inputs[index]
        if type(parent) is Constant:
            return float(value)
        if parent is None:
            return self._constant(record, index, record.constants[index] if inputs is None else value)
        vertex = self._vertex(_resolved(parent))
        if vertex.value is None:
            vertex.value = np.float64(value) if type(value) is float else value
        elif vertex.role == "leaf" and value is not None and value is not vertex.value:
            if not same_bits(np.asarray(value), np.asarray(vertex.value)):
                raise ValueError(
                    f"The leaf {vertex.name or f'of shape {vertex.shape}'} was changed between two of its "
                    "uses, so no one symbol stands for it. Run the forward pass again without changing it."
                )
        return vertex

    def _constant(self, node: Node, index: int, value: Any) -> Any:
        """Constants are known by name and contents: the engine keeps a copy for each use."""
        name = (node.constant_names or {}).get(index)
        if type(value) in NUMBERS:
            return value
        if value is None:  # what an assignment overwrote
            key, shape, dtype = object(), node.shape, node.dtype
        elif type(value) is tuple:  # freed: only a name shows that two uses are of one array
            (shape, dtype), value = value, None
            key = (name, shape, dtype) if name else object()
        elif not value.shape and name is None:
            return value.item()
        else:
            key, shape, dtype = _contents(name, value), value.shape, value.dtype
        if key not in self._inputs:
            self._inputs[key] = Vertex("input", shape, dtype, value, name)
            self.vertices.append(self._inputs[key])
        return self._inputs[key]

    def _calls_of(self, scope: Any) -> tuple[Call, ...]:
        calls = []
        while scope is not None:
            if id(scope) not in self._calls:
                module = scope[0]()
                self._calls[id(scope)] = Call("module" if module is None else type(module).__name__), module
            calls.append(self._calls[id(scope)][0])
            scope = scope[1]
        return tuple(reversed(calls))

    def _recompute(self) -> None:
        """Bring back what a checkpoint dropped, and what `y[i] = v` never saved."""
        missing = [vertex for vertex in self.having("result") if vertex.value is None]
        for vertex in reversed(self.having("result")):
            if not vertex.op.saves and vertex.args[0].value is None:
                vertex.args[0].value = vertex.value  # it differs only where it was overwritten unread
        for vertex in missing:
            values = [arg.value if isinstance(arg, Vertex) else arg for arg in vertex.args]
            with np.errstate(all="ignore"):
                vertex.value = vertex.op(*values, **vertex.settings)

    def _place_in_modules(self) -> None:
        """A parameter or a nameless constant lies in the calls that all its users lie in."""
        first = next(iter(self.having("input")), None)  # the data, which comes from outside
        for vertex in self.vertices:
            if vertex.parameter or vertex.role == "input" and not vertex.name and vertex is not first:
                vertex.calls = _shared_calls(vertex)

    # Names: `name=` comes first, then a parameter's name in its module, then the caller's variable.

    def _name_parameters(self, variables: list[tuple[str, Module]]) -> None:
        called = [(call.kind, module) for call, module in self._calls.values() if module is not None]
        modules = {id(module): (label, module) for label, module in reversed(variables + called)}
        owners, taken = [], set()
        for label, module in sorted(modules.values(), key=lambda item: -len(list(item[1].modules()))):
            own = {
                self._by_record[tensor._node]: name
                for name, tensor in module.named_parameters()
                if tensor._node in self._by_record and tensor._node not in taken
            }
            taken |= {vertex.origin for vertex in own}
            if own:
                owners.append((label, module, own))
        paths: dict[int, str] = {}
        for label, module, own in owners:
            prefix = f"{label}." if len(owners) > 1 else ""
            for vertex, name in own.items():
                vertex.name, vertex.parameter = vertex.name or prefix + name, True
            for path, inner in module.named_modules():
                paths.setdefault(id(inner), (prefix + path).rstrip("."))
        for call, module in self._calls.values():
            call.path = paths.get(id(module), "")

    def _name_variables(self, variables: Mapping[str, Any]) -> None:
        arrays = []
        for name, thing in variables.items():
            if not name.startswith("_"):
                if isinstance(thing, Tensor) and thing.level == TENSOR_LEVEL:
                    name, thing = thing.name or name, thing._value if thing._node is None else thing._node
                if isinstance(thing, (Node, Value)) and thing in self._by_record:
                    self._by_record[thing].name = self._by_record[thing].name or name
                elif type(thing) is np.ndarray:
                    arrays.append((name, thing))
        sources = {
            vertex: self._name_input(vertex, arrays) for vertex in self.having("input") if not vertex.name
        }
        ordered = [each for vertex in self.vertices for each in (sources.get(vertex) or vertex, vertex)]
        self.vertices = list(dict.fromkeys(ordered))

    def _name_input(self, vertex: Vertex, arrays: list[tuple[str, np.ndarray]]) -> Vertex | None:
        """If a layer reshaped the constant before the graph saw it, returns the array that the user has."""
        alike = [(name, array) for name, array in arrays if _same_elements(array, vertex.value)]
        name, array = min(alike, key=lambda pair: pair[1].shape != vertex.shape, default=(None, None))
        if array is not None and array.shape == vertex.shape:
            vertex.name = name
            return None
        if any(user.origin is None for user in vertex.users):  # it is itself such an array
            return None
        if _was_vector(vertex):
            shape: Shape = (math.prod(vertex.shape),)
        elif array is not None and (array != array.flat[0]).any():  # or else the likeness may be chance
            shape = array.shape
        else:
            return None
        value = None if vertex.value is None else vertex.value.reshape(shape)
        key = object() if value is None else _contents(None, value)
        source = self._inputs.setdefault(key, Vertex("input", shape, vertex.dtype, value, name))
        if source.role != "input":
            return None
        source.users.append(vertex)
        vertex.role, vertex.op, vertex.args = "result", reshape_op, [source]
        vertex.settings, vertex.calls = {"shape": vertex.shape}, _shared_calls(vertex)
        return source


def _contents(name: str | None, value: np.ndarray) -> Any:
    return name, value.shape, value.dtype, value.tobytes()


def _shared_calls(vertex: Vertex) -> tuple[Call, ...]:
    """The calls that all its users lie in."""
    levels = zip(*[user.calls for user in vertex.users])
    return tuple(calls[0] for calls in levels if len(set(calls)) == 1)


def _same_elements(a: Any, b: Any) -> bool:
    return a is not None and b is not None and a.size == b.size > 0 and same_bits(a.ravel(), b.ravel())


def _was_vector(vertex: Vertex) -> bool:
    """Whether `@` made this constant into a row or a column."""
    after = [[(then.op.name, len(then.shape)) for then in user.users] for user in vertex.users]
    products = all(user.op.name == "matmul" for user in vertex.users)
    return (
        len(vertex.shape) == 2
        and 1 in vertex.shape
        and products
        and all(each == [("reshape", 1)] for each in after)
    )


def _resolved(record: Any) -> Any:
    """A Value that met an array is a leaf of the tensor graph; carry on into its own graph."""
    return record.gradient if isinstance(record, Node) and isinstance(record.gradient, Value) else record


def _start(output: Any, purpose: str) -> Any:
    if not isinstance(output, (Value, Tensor)):
        raise TypeError(
            f"{purpose} needs a Value or a Tensor, such as a loss, but got {type(output).__name__}. "
            "Pass the result of the forward pass."
        )
    if output.level > TENSOR_LEVEL or current.mode.recorder is not None:
        raise RuntimeError(f"{purpose} cannot be used inside a transform or tb.compile; call it outside.")
    if isinstance(output, Tensor) and output._node is None:
        raise ValueError(
            f"{purpose} got a tensor with no graph: it depends on nothing with requires_grad=True, or was "
            "computed under no_grad or by a compiled function. Run the forward pass eagerly."
        )
    return output if isinstance(output, Value) else _resolved(output._node)


def _records(start: Any, limit: int, purpose: str) -> list[Any]:
    """The Nodes and Values of the operations behind `start`, oldest first."""
    found, seen = [start], {None, start}
    for record in found:  # the list grows as we go
        for parent in map(_resolved, record.parents):
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    operations = [record for record in found if record.op is not None]
    if len(operations) > limit:
        raise ValueError(
            f"This graph has {len(operations):,} operations, and {purpose} takes at most {limit:,}. Use a "
            "smaller model or a shorter sequence, or tensors in place of Values."
        )
    return sorted(operations, key=lambda record: record.serial)
