"""`explain`: the forward and backward equations of a graph."""

import html
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .chain import Chain, Line
from .code import program
from .equations import Equations
from .graph import FREED, Graph, Vertex, callers_variables
from .naming import Names, printable
from .notation import Latex, Text, latex_name, latex_text, shape_text, value_text
from .page import page
from .paths import Paths, count_paths, paths_from
from .symbols import Expression, is_number

MAX_OPERATIONS = 10_000
_FEW_PATHS = 12
_COLUMN = 60


def explain(output: Any, *, names: Mapping[str, Any] | None = None, simplify: bool = True) -> "Explanation":
    """Derive the equations of backpropagation for the graph behind `output`, leaving every `.grad` alone.

    They come from running the engine's own rules on symbols. Things are called by their `name=`, by their
    name in a module, or by the variable that holds them: `names` maps names to tensors, arrays and modules,
    and defaults to the caller's variables. `simplify=False` shows each rule exactly as the engine has it. An
    output with several elements stands for their sum.
    """
    graph = Graph(output, callers_variables() if names is None else names, MAX_OPERATIONS, "explain")
    return Explanation(graph, simplify)


class Explanation:
    """What `explain` returns. Print it, or use `latex()`, `code()`, `paths()` and `save()`."""

    def __init__(self, graph: Graph, simplify: bool) -> None:
        self._graph = graph
        self._chain = Chain(graph)
        self._equations = Equations(self._chain, simplify)
        self._names = Names(self._equations)
        self._text = Text(self._names.variables)
        self._output = self._names.of[graph.output]
        self._given = [vertex for vertex in graph.vertices if vertex.role != "result"]

    @property
    def forward(self) -> dict[str, str]:
        """The forward equations in order, as {name: formula}."""
        return {self._text(variable): self._text(term) for variable, term in self._equations.forward}

    @property
    def backward(self) -> dict[str, str]:
        """The backward equations in order, as {name: formula}."""
        return {self._text(variable): self._text(term) for variable, term in self._equations.backward}

    @property
    def inputs(self) -> dict[str, Any]:
        """Copies of the leaves and constant arrays, as arguments for the function that `code()` writes."""
        self._need_numbers()
        return {self._names.of[vertex]: np.array(vertex.value)[()] for vertex in self._given}

    @property
    def gradients(self) -> dict[str, Any]:
        """The engine's gradient of each leaf, by name."""
        self._need_numbers()
        found = self._chain.gradients
        return {
            key: np.array(found[leaf].value if leaf in found else np.zeros(leaf.shape, leaf.dtype))[()]
            for leaf, key in self._names.keys.items()
        }

    def paths(self, start: Any, limit: int = 20) -> Paths:
        """The gradient at `start` (a Value, or its name) as a sum over paths, listing at most `limit`."""
        self._need_numbers()
        if not self._is_scalar():
            raise ValueError(
                "paths() needs a graph of scalars, but this one has arrays. Explain "
                "tb.teach.expand(loss).output, which is the same computation in Values."
            )
        origin = getattr(start, "_node", start)
        for vertex, name in self._names.of.items():
            if start in (name, vertex.name) if isinstance(start, str) else vertex.origin is origin:
                return paths_from(vertex, self._equations, self._names, limit)
        leaves = ", ".join(list(self._names.keys.values())[:10])
        raise ValueError(
            f"{start!r} is not part of this graph. Pass one of its Values or names, such as {leaves}."
        )

    def __str__(self) -> str:
        output = f"sum({self._output})" if self._graph.output.shape else self._output
        deltas = f", and delta for d{output}/dz" if self._names.deltas else ""
        forward, backward = self._rows(self._equations.forward), self._rows(self._equations.backward)
        width = max([len(left) for left, _ in forward + backward if len(left) <= _COLUMN], default=0)
        laid_out = lambda rows: [f"{left:{width}}   {note}".rstrip() for left, note in rows]
        sections = {
            "Given": [self._about(vertex) for vertex in self._given],
            "Forward": laid_out(forward),
            f"Backward (dv stands for d{output}/dv{deltas})": laid_out(backward),
            "Numbers": self._small_arrays(),
            "Each gradient as a sum over paths": self._few_paths(),
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join(blocks + [f"Only shapes are shown: {FREED}"] * self._graph.freed)

    __repr__ = __str__

    def latex(self) -> str:
        """The equations as an `aligned` environment (from amsmath), for use in display mathematics."""
        latex = Latex(self._names, self._output)
        renamed = [vertex for vertex in self._given if vertex.name not in (None, self._names.of[vertex])]
        legend = [f"{latex_name(self._names.of[vertex])} &= {latex_text(vertex.name)}" for vertex in renamed]
        blocks = [legend] if legend else []
        for lines in self._equations.forward, self._equations.backward:
            blocks.append([])
            for variable, term in lines:
                meaning = f"{latex.derivative(variable)} = " if variable in self._names.deltas else ""
                blocks[-1].append(f"{meaning}{latex(variable)} &= {latex(term)}")
        body = " \\\\[1em]\n".join(" \\\\\n".join(block) for block in blocks if block)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def code(self) -> str:
        """The source of a NumPy-only `gradients(**e.inputs)`, which returns {leaf name: gradient}."""
        values, gradients, names = self._chain.values, self._chain.gradients, self._names
        summary = [f"The gradients of {self._output}, for arguments of these shapes:", ""]
        for vertex in self._given:
            summary.append(f"{names.of[vertex]}: {shape_text(vertex.shape)}{_caution(vertex)}")
        return program(
            names.variables,
            [values[vertex].term for vertex in self._given],
            summary,
            {"Forward": self._equations.forward, "Backward": self._equations.backward},
            {
                key: gradients[leaf].term if leaf in gradients else leaf.shape
                for leaf, key in names.keys.items()
            },
        )

    def html(self) -> str:
        """The step-through page, as one HTML document that needs no network."""
        return page(self._equations, self._names, str(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page (.html), the equations (.txt or .tex) or the code (.py), by the file's suffix."""
        writers = {
            ".html": self.html,
            ".htm": self.html,
            ".txt": self.__str__,
            ".tex": self.latex,
            ".py": self.code,
        }
        write_by_suffix(path, writers)

    def _repr_html_(self) -> str:
        try:
            document = html.escape(self.html())
        except ValueError as too_large:
            return f"<pre>{html.escape(f'{self}{os.linesep * 2}{too_large}')}</pre>"
        look = 'title="Backpropagation" style="width:100%;height:680px;border:0"'
        return f'<iframe {look} sandbox="allow-scripts" srcdoc="{document}"></iframe>'

    def _need_numbers(self) -> None:
        if self._graph.freed:
            raise RuntimeError(FREED)

    def _is_scalar(self) -> bool:
        return all(not v.shape and (v.op is None or v.op.kind == "elementwise") for v in self._graph.vertices)

    def _about(self, vertex: Vertex) -> str:
        name = self._names.of[vertex]
        about = f"{name}  {self._note(self._chain.values[vertex].term)}{_caution(vertex)}".replace(
            "  =", " ="
        )
        return about if vertex.name in (None, name) else f"{about}  is {printable(vertex.name)}"

    @cached_property
    def _numbers(self) -> dict[Expression, Any]:
        symbols = () if self._graph.freed else (*self._chain.values.values(), *self._chain.gradients.values())
        return {symbol.term: symbol.value for symbol in symbols}

    def _note(self, variable: Expression) -> str:
        if variable.shape or variable not in self._numbers:
            return shape_text(variable.shape)
        return f"= {value_text(self._numbers[variable])}"

    def _small_arrays(self) -> list[str]:
        shown = [self._chain.values[vertex].term for vertex in self._given]
        shown += [variable for variable, _ in self._equations.forward + self._equations.backward]
        arrays = {
            self._text(v): value_text(self._numbers[v], 16) for v in shown if v.shape and v in self._numbers
        }
        small = len(arrays) <= 30 and all(arrays.values())
        return [f"{name} = {numbers}" for name, numbers in arrays.items()] if small else []

    def _few_paths(self) -> list[str]:
        if self._graph.freed or not self._is_scalar() or not self._graph.having("result"):
            return []
        counts, leaves = count_paths(self._equations), self._names.keys
        if sum(counts.get(leaf, 0) for leaf in leaves) > _FEW_PATHS:
            return []
        each = [str(paths_from(leaf, self._equations, self._names, _FEW_PATHS)) for leaf in leaves]
        return "\n".join(each).splitlines()

    def _rows(self, lines: list[Line]) -> list[tuple[str, str]]:
        rows = []
        for variable, term in lines:
            name = self._text(variable)
            note = "" if is_number(term) else self._note(variable)
            if variable in self._names.deltas:
                z = self._names.of[self._names.gradient_of[variable]]
                note += "" if name == f"delta{z[1:]}" and z[0] == "z" else f"  at {z}"
            whole, terms = f"{name} = {self._text(term)}", self._text.terms(term)
            if len(whole) > _COLUMN and len(terms) > 1:  # one line for each path
                rows.append((f"{name} = {terms[0][1]}", note))
                rows += [(f"{' ' * len(name)} {sign} {text}", "") for sign, text in terms[1:]]
            else:
                rows.append((whole, note))
        return rows


def _caution(vertex: Vertex) -> str:
    return ", a fixed mask" if vertex.dtype.kind == "b" else ""


def write_by_suffix(path: str | os.PathLike[str], writers: Mapping[str, Any]) -> None:
    path = Path(path)
    if path.suffix.lower() not in writers:
        raise ValueError(f"Cannot tell what to write to {path.name!r}; end the name in {', '.join(writers)}.")
    content = writers[path.suffix.lower()]()  # first, so that a failure leaves the file as it was
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
