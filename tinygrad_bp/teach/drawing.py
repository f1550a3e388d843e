"""`draw`: a picture of the graph with its values and gradients, laid out by Graphviz."""

import html
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._extras import require
from ..ops.record import OPERATIONS
from .explanation import write_by_suffix
from .folding import Box, boxes_at, comfortable_depth, foldable_calls
from .graph import Call, Graph, Vertex, callers_variables
from .naming import printable
from .notation import OPERATORS, function_name, number_text, shape_text, value_text

MAX_OPERATIONS = 50_000
MAX_BOXES = 400
MAX_LENGTH = 4_000  # of all arrows together, in columns; this is what Graphviz's time depends on
_COMFORTABLE = 30
_VALUE, _GRADIENT, _FAINT = "#1558b0", "#b3480a", "#5d6675"


def draw(output: Any, *, depth: int | None = None, names: Mapping[str, Any] | None = None) -> "Drawing":
    """A picture of the graph behind `output`, with each value and gradient. It leaves every `.grad` alone.

    `depth` is how many levels of modules are shown open; by default, as many as fit. `names` is as in
    `explain`. A graph that is too large even when folded is refused.
    """
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ValueError(f"depth counts levels of modules, so it must be 0, 1, 2, ..., but got {depth!r}.")
    graph = Graph(output, callers_variables() if names is None else names, MAX_OPERATIONS, "draw")
    return Drawing(_Dot(graph, depth).source())


class Drawing:
    """What `draw` returns. Notebooks show it; `dot` is its Graphviz source."""

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def svg(self) -> str:
        """The picture as an SVG document."""
        return self._rendered("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png, .pdf or .dot file. Only the last works without the `viz` extra."""
        rendered = {f".{kind}": lambda kind=kind: self._rendered(kind) for kind in ("svg", "png", "pdf")}
        write_by_suffix(path, {**rendered, ".dot": self.__str__, ".gv": self.__str__})

    def _rendered(self, kind: str) -> bytes:
        return require("pygraphviz", "viz").AGraph(string=self.dot).draw(format=kind, prog="dot")

    def _repr_svg_(self) -> str:
        return self.svg()

    def __str__(self) -> str:
        return self.dot


class _Dot:
    def __init__(self, graph: Graph, depth: int | None) -> None:
        self.graph, self.calls = graph, foldable_calls(graph)
        self.depth = comfortable_depth(self.calls, _COMFORTABLE, MAX_BOXES) if depth is None else depth
        self.box_of = boxes_at(self.calls, self.depth)
        self.members: dict[Box, list[Vertex]] = {}
        for vertex, box in self.box_of.items():
            self.members.setdefault(box, []).append(vertex)
        self.arrows = Counter(
            (self.box_of[arg], self.box_of[vertex])
            for vertex in graph.vertices
            for arg in vertex.args
            if isinstance(arg, Vertex) and self.box_of[arg] is not self.box_of[vertex]
        )
        self._check_size()
        self.gradients = _kept_gradients(graph) if graph.freed else graph.gradients()

    def _check_size(self) -> None:
        column: dict[Box, int] = {}
        for start, end in self.arrows:
            column[end] = max(column.get(end, 0), column.get(start, 0) + 1)
        first_use: dict[Box, int] = {}
        for start, end in self.arrows:
            first_use[start] = min(first_use.get(start, column[end]), column[end])
        length = sum(column[end] - column.get(start, first_use[start] - 1) for start, end in self.arrows)
        if len(self.members) > MAX_BOXES or length > MAX_LENGTH:
            raise ValueError(
                f"This graph has {len(self.graph.having('result')):,} operations, which need "
                f"{len(self.members):,} boxes and arrows {length:,} columns long in all; draw takes at most "
                f"{MAX_BOXES} and {MAX_LENGTH:,}. Put parts of the model in nn.Modules, which fold, lower "
                "depth=, or draw a smaller piece."
            )

    def source(self) -> str:
        ids = {box: f"n{index}" for index, box in enumerate(self.members)}
        lines = [
            "digraph backpropagation {",
            "rankdir=LR; nodesep=0.25; ranksep=0.35; pad=0.15;",
            'fontname="Helvetica"; fontsize=11; nslimit=20;',
            'node [shape=box, fontname="Helvetica", fontsize=12, color="#8993a4", margin="0.12,0.06"];',
            'edge [color="#8993a4", arrowsize=0.7];',
        ]
        if self.graph.freed:
            lines.append('label="backward() freed the other numbers; pass retain_graph=True to see them.";')
        clusters: dict[Call, int] = {}
        for box, members in self.members.items():
            node = f"{ids[box]} [{self._call(box) if isinstance(box, Call) else self._vertex(box)}];"
            for call in reversed(self.calls[members[0]][: self.depth]):
                look = (
                    f'label=<{_escaped(call.label)}>; style="rounded,dashed"; color="#8993a4"; labeljust=l;'
                )
                node = f"subgraph cluster{clusters.setdefault(call, len(clusters))} {{ {look} {node} }}"
            lines.append(node)
        for (start, end), uses in self.arrows.items():  # x * x gets two
            lines += [f"{ids[start]} -> {ids[end]};"] * (min(uses, 2) if isinstance(end, Vertex) else 1)
        return "\n  ".join(lines) + "\n}\n"

    def _vertex(self, vertex: Vertex) -> str:
        parts = [vertex.name, None if vertex.op is None else _operation(vertex)]
        title = " = ".join(map(str, filter(None, parts))) or ("leaf" if vertex.role == "leaf" else "constant")
        style = {
            "leaf": 'style=filled, fillcolor="#fff3d6"',
            "input": 'style=filled, fillcolor="#eef0f4"',
            "result": "style=rounded",
        }
        return f"label=<{_table(title, self._numbers(vertex))}>, {style[vertex.role]}"

    def _call(self, call: Call) -> str:
        results = [vertex for vertex in self.members[call] if vertex.role == "result"]
        rows = [(f"{len(results):,} operations", _FAINT), *self._numbers(results[-1])]
        return f'label=<{_table(call.label, rows)}>, shape=box3d, style=filled, fillcolor="#e8f0fd"'

    def _numbers(self, vertex: Vertex) -> list[tuple[str, str]]:
        rows = [(shape_text(vertex.shape), _FAINT)] if vertex.shape else []
        for what, value, colour in (
            ("value", vertex.value, _VALUE),
            ("grad", self.gradients.get(vertex), _GRADIENT),
        ):
            if value is not None and np.size(value):
                rows.append((f"{what} {_summary(value)}", colour))
        return rows


@np.errstate(all="ignore")
def _summary(value: Any) -> str:
    """A small array's numbers, with a line for each row; for a larger one, their root mean square."""
    if np.ndim(value) == 2 and min(np.shape(value)) > 1 and max(np.shape(value)) <= 4:
        return "<br/>" + "<br/>".join(map(value_text, value))
    if np.size(value) <= 4:
        return value_text(np.ravel(value) if np.ndim(value) else value)
    return f"rms {number_text(np.sqrt(np.mean(np.square(value, dtype=float))))}"


def _kept_gradients(graph: Graph) -> dict[Vertex, Any]:
    """What an earlier backward() left in `.grad`."""
    found = {}
    for vertex in graph.vertices:
        holder = getattr(vertex.origin, "gradient", None)
        found[vertex] = getattr(vertex.origin, "grad", None) if holder is None else holder.read()
    return found


def _operation(vertex: Vertex) -> str:
    """The operation's name, or its sign beside any number that it takes: `… × 2`."""
    sign = {"multiply": "×", "power": "^"}.get(vertex.op.name) or OPERATORS.get(vertex.op.name, ("",))[0]
    numbers = ["…" if isinstance(arg, Vertex) else number_text(arg) for arg in vertex.args]
    if sign and set(numbers) != {"…"}:
        return f" {sign} ".join(numbers)
    return function_name(vertex.op) if vertex.op.name in OPERATIONS else vertex.op.name


def _escaped(text: str) -> str:
    text = printable(text)
    return html.escape(text if len(text) <= 80 else text[:79] + "…").replace("\\", "\\\\")


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    cells = [f"<b>{_escaped(title)}</b>", *[f'<font color="{colour}">{text}</font>' for text, colour in rows]]
    body = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)
    return f'<table border="0" cellspacing="0" cellpadding="1">{body}</table>'
