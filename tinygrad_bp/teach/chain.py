"""The backward walk on symbols: each of the engine's own rules writes down its line of the chain rule."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.backward import apply_rules, fitted
from ..engine.graph import Node
from ..engine.masks import Masks
from ..ops.record import Array, Op
from .graph import Graph, Vertex
from .rewriting import Hazards, total_op
from .symbols import Expression, Symbol, Term, as_symbol, express, filled, placeholder, unguarded

Line = tuple[Expression, Term]  # a variable and its definition


@dataclass
class Message:
    """What one result sends back to one of its arguments."""

    source: Vertex
    index: int
    target: Vertex
    sent: Symbol


class Chain:
    """Both passes as lines of one operation or one rule each, before anything is tidied."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values = {vertex: _variable(vertex) for vertex in graph.vertices}
        self.gradients: dict[Vertex, Symbol] = {}
        self.messages: list[Message] = []
        self.arrivals: dict[Vertex, list[Message]] = {}
        self.forward: list[Line] = []
        self.backward: list[Line] = []
        self.hazards = Hazards()
        self._nodes = graph.as_nodes(self.values.__getitem__)
        with np.errstate(all="ignore"):
            for vertex in graph.vertices:
                self._write_forward(vertex)
            self._walk_back()

    def slope(self, message: Message) -> Symbol | None:
        """The local derivative of an elementwise operation: its rule, given a gradient of 1."""
        if message.source.op.kind != "elementwise":
            return None
        with np.errstate(all="ignore"):
            return as_symbol(
                self._apply_rules(self._nodes[message.source], _ones(message.source))[message.index]
            )

    def _write_forward(self, vertex: Vertex) -> None:
        symbol = self.values[vertex]
        if vertex.role == "result":
            args = [self.values[arg].term if isinstance(arg, Vertex) else arg for arg in vertex.args]
            term = express(vertex.op, args, vertex.settings, vertex.shape, vertex.dtype)
            self.forward.append((symbol.term, term))
            self.hazards.note(symbol.term, term, symbol.value)
        else:
            self.hazards.note(symbol.term, 0, symbol.value)

    def _walk_back(self) -> None:
        masks = Masks(list(self._nodes.values())[::-1], {})
        for vertex in reversed(self._nodes):
            arrived = [message.sent for message in self.arrivals.get(vertex, ())]
            if vertex is self.graph.output:
                arrived = [_ones(vertex)]
            if arrived:
                self.gradients[vertex] = self._define(_total(arrived))
                if vertex.role == "result":
                    self._send(vertex, masks)

    def _send(self, vertex: Vertex, masks: Masks) -> None:
        node, g = self._nodes[vertex], self.gradients[vertex]
        gradients = cleared = self._apply_rules(node, g)
        mask, live = masks.live.pop(node, None), None
        if mask is not None or node.op.zeros == "selects":
            mask = None if mask is None else self._define(as_symbol(mask))
            cleared, live = masks.through(node, mask, gradients, self._apply_rules)
        for index, (target, parent) in enumerate(zip(vertex.parents, node.parents)):
            if target is None or parent is None or gradients[index] is None:
                continue
            sent = as_symbol(gradients[index])
            if self.hazards.within(sent.term, besides=g.term):  # elsewhere, clearing changes nothing
                sent = as_symbol(cleared[index])
            masks.meet(parent, live and live[index], first=target not in self.arrivals)
            self.messages.append(Message(vertex, index, target, _fitted(sent, parent, node.op.name)))
            self.arrivals.setdefault(target, []).append(self.messages[-1])
            if parent in masks.live:
                masks.live[parent] = self._define(as_symbol(masks.live[parent]))

    def _define(self, symbol: Symbol) -> Symbol:
        variable = Expression(symbol.shape, symbol.dtype)
        self.backward.append((variable, symbol.term))
        self.hazards.note(variable, symbol.term, symbol.value)
        return Symbol(variable, symbol.value)

    def _apply_rules(self, node: Node, g: Array) -> Sequence[Array | None]:
        try:
            return [None if gradient is None else as_symbol(gradient) for gradient in apply_rules(node, g)]
        except Exception:  # a user's rule may need real numbers; one that is broken fails again below
            args = [as_symbol(arg) for arg in (g, node.out, *node.inputs)]
            return [parent and self._opaque(node, index, args) for index, parent in enumerate(node.parents)]

    def _opaque(self, node: Node, index: int, args: list[Symbol]) -> Symbol | None:
        """A rule that has no formula, as a call of a function."""
        rule = _rule_as_operation(node.op, index)
        if self.graph.freed:
            like: Any = node if node.op.kind == "elementwise" else node.parents[index]
            value = placeholder(like.shape, like.dtype)
        else:
            value = rule.kernel(*[arg.value for arg in args], **node.settings)
        if value is None:
            return None
        value = np.asarray(value)
        return Symbol(
            express(rule, [arg.term for arg in args], node.settings, value.shape, value.dtype), value
        )


def _fitted(sent: Symbol, parent: Node, name: str) -> Symbol:
    """The gradient in its parent's shape. Rounding it to the parent's dtype is left out of the formula."""
    symbol = as_symbol(fitted(sent, parent, name))
    rounded = sent.dtype.kind == "f" and sent.dtype != parent.dtype
    return Symbol(symbol.term.args[0], symbol.value) if rounded else symbol


def _rule_as_operation(op: Op, index: int) -> Op:
    name = f"{op.name}_rule{index + 1 if len(op.rules) != 1 else ''}"
    if op.joint is None:
        return Op(name, unguarded(op.rules[index]))
    joint = op.joint
    return Op(name, lambda *args, **settings: joint(*args, **settings)[index])


def _variable(vertex: Vertex) -> Symbol:
    value = placeholder(vertex.shape, vertex.dtype) if vertex.value is None else vertex.value
    return Symbol(Expression(vertex.shape, vertex.dtype), value)


def _ones(vertex: Vertex) -> Symbol:
    return Symbol(filled(1.0, vertex.shape, vertex.dtype), np.ones(vertex.shape, vertex.dtype))


def _total(symbols: list[Symbol]) -> Symbol:
    """Where paths meet, their gradients add up."""
    first = symbols[0]
    if len(symbols) == 1:
        return first
    term = express(total_op, [symbol.term for symbol in symbols], {}, first.shape, first.dtype)
    return Symbol(term, functools.reduce(np.add, [symbol.value for symbol in symbols]))
