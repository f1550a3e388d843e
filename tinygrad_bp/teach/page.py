"""The step-through page: the numbers and formulas of each step, in one HTML file with its viewer."""

import json
import re
from importlib import resources
from typing import Any

import numpy as np

from .chain import Message
from .equations import Equations
from .folding import comfortable_depth, foldable_calls
from .graph import FREED, Vertex
from .naming import Names, printable
from .notation import Text, number_text, shape_text
from .symbols import Term, is_number, op_name, parts

MAX_OPERATIONS = 2_000
_COMFORTABLE = 30  # boxes
_SIDE = 16  # a heat map shows at most this many rows and columns


def page(equations: Equations, names: Names, derivation: str) -> str:
    count = len(equations.chain.graph.having("result"))
    if count > MAX_OPERATIONS:
        raise ValueError(
            f"This graph has {count:,} operations, and the page steps through at most {MAX_OPERATIONS:,}. "
            "Use a smaller model or a shorter sequence."
        )
    data = json.dumps({**_Steps(equations, names).data(), "derivation": derivation}, separators=(",", ":"))
    read = lambda name: resources.files(__package__).joinpath("viewer", name).read_text("utf-8")
    pieces = {
        "STYLE": read("page.css"),
        "DATA": data.replace("<", "\\u003c"),  # so that no name can end the script element
        "SCRIPT": "\n".join(map(read, ("layout.js", "graph.js", "panel.js", "page.js"))),
    }
    return re.sub("@(STYLE|DATA|SCRIPT)@", lambda found: pieces[found[1]], read("page.html"))


class _Steps:
    def __init__(self, equations: Equations, names: Names) -> None:
        self.equations, self.names, self.chain = equations, names, equations.chain
        self.graph = self.chain.graph
        self.calls = foldable_calls(self.graph)
        self.text = Text(names.variables)
        self.ids = {vertex: index for index, vertex in enumerate(self.graph.vertices)}
        self.definitions = dict(self.chain.forward)
        self.vertex_of = {symbol.term: vertex for vertex, symbol in self.chain.values.items()}

    def data(self) -> dict[str, Any]:
        calls = self.calls
        call_ids = {
            call: n for n, call in enumerate(dict.fromkeys(c for around in calls.values() for c in around))
        }
        depth = comfortable_depth(calls, _COMFORTABLE, 200)
        totals: dict[Vertex, Any] = {}
        return {
            "output": self.ids[self.graph.output],
            "note": f"Only shapes are shown: {FREED}" if self.graph.freed else "",
            "calls": [printable(call.label) for call in call_ids],
            "folded": sorted({call_ids[call] for around in calls.values() for call in around[depth:]}),
            "nodes": [{**self._node(v), "calls": [call_ids[call] for call in calls[v]]} for v in self.ids],
            "messages": [self._message(message, totals) for message in self.chain.messages],
        }

    def _node(self, vertex: Vertex) -> dict[str, Any]:
        symbol, gradient = self.chain.values[vertex], self.chain.gradients.get(vertex)
        name = self.names.of[vertex]
        alone = vertex.role == "result" and vertex.calls and vertex.calls[-1] not in self.calls[vertex]
        module = printable(vertex.calls[-1].label) if alone else ""  # one that is just this operation
        return {
            "name": name,
            "about": module if vertex.name in (None, name) else printable(vertex.name),
            "role": vertex.role,
            "formula": self.text(self.equations.simplified(self.definitions[symbol.term]))
            if vertex.role == "result"
            else "",
            "args": [self.ids[arg] for arg in vertex.args if isinstance(arg, Vertex)],
            "value": self._tile(symbol.value),
            "gradient": None if gradient is None else self._tile(gradient.value),
            "gradientName": None if gradient is None else self.text(gradient.term),
        }

    def _message(self, message: Message, totals: dict[Vertex, Any]) -> dict[str, Any]:
        sent, target, slope = message.sent, message.target, self.chain.slope(message)
        with np.errstate(all="ignore"):
            totals[target] = totals[target] + sent.value if target in totals else sent.value
        term = self.equations.tidy(sent.term)
        return {
            "source": self.ids[message.source],
            "target": self.ids[target],
            "formula": self.text(term),
            "reads": [self.ids[self.vertex_of[part]] for part in parts(term) if part in self.vertex_of],
            "slope": None
            if slope is None
            else {"formula": self._slope(slope.term), **self._tile(slope.value)},
            "sent": self._tile(sent.value),
            "total": self._tile(totals[target]) if len(self.chain.arrivals[target]) > 1 else None,
        }

    def _slope(self, term: Term) -> str:
        """A slope in the variables beside it. One of all ones reads as 1."""
        term = self.equations.tidy(term)
        return self.text(term.args[0] if op_name(term) == "broadcast" and is_number(term.args[0]) else term)

    def _tile(self, value: Any) -> dict[str, Any]:
        """An array's corner as rows of text. Leading axes are stacked as rows."""
        array = np.asarray(value)
        tile: dict[str, Any] = {"shape": shape_text(array.shape) if array.shape else "", "cells": None}
        if array.size and not self.graph.freed:
            rows = array.reshape(-1, array.shape[-1] if array.shape else 1)
            tile["cells"] = [[number_text(cell) for cell in row] for row in rows[:_SIDE, :_SIDE].tolist()]
            tile["cropped"] = max(rows.shape) > _SIDE
        return tile
