"""A name for every variable. Each is a Python identifier, so text, LaTeX and code can share them."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from .equations import Equations
from .graph import Vertex
from .layers import is_product, operands
from .symbols import Expression


def identifier(text: object, fallback: str) -> str:
    """The letters and digits of `text`, as a name that Python accepts."""
    text = unicodedata.normalize("NFKC", str(text))
    name = re.sub("_+", "_", "".join(char if f"_{char}".isidentifier() else "_" for char in text)).strip("_")
    name = unicodedata.normalize("NFKC", name[:40] if name.isidentifier() else fallback + name[:40])
    return f"{name}_" if keyword.iskeyword(name) or name == "np" else name


def printable(text: object) -> str:
    """Any name on one line, with control characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


class Pool:
    """Hands out names, none twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: Counter[str] = Counter()

    def take(self, name: str) -> str:
        """`name` itself if it is free, or else with a suffix."""
        if name in self.taken:
            return self.numbered(f"{name}_", first=2)
        self.taken.add(name)
        return name

    def numbered(self, stem: str, first: int = 1) -> str:
        while (name := f"{stem}{first + self._counts[stem]}") in self.taken:
            self._counts[stem] += 1
        return self.take(name)


class Names:
    """The user's names where there are any, or else the textbook's: x, W1, z1, h, y, t, L and delta1."""

    def __init__(self, equations: Equations) -> None:
        chain, self._layers = equations.chain, equations.layers
        self._graph = graph = chain.graph
        self._pool, self._activities = Pool(), equations.activities
        self.of: dict[Vertex, str] = {}
        self._number = {z: str(index + 1) * (len(self._layers) > 1) for index, z in enumerate(self._layers)}
        lines = {variable for variable, _ in equations.forward}
        self.shown = {vertex for vertex in graph.vertices if chain.values[vertex].term in lines}
        for vertex in sorted(graph.vertices, key=lambda vertex: vertex.role != "leaf"):
            if vertex.name and not vertex.parameter:
                self.of[vertex] = self._pool.take(identifier(vertex.name, "v"))
        self._name_layers()
        self._name_rest()

        self.variables = {chain.values[vertex].term: name for vertex, name in self.of.items()}
        self.gradient_of: dict[Expression, Vertex] = {}
        self.deltas = {chain.gradients[z].term for z in self._layers if z in chain.gradients}
        for vertex in reversed(chain.gradients):
            term = chain.gradients[vertex].term
            name = (
                f"delta{self._number[vertex]}"
                if term in self.deltas
                else identifier(f"d{self.of[vertex]}", "")
            )
            self.variables[term], self.gradient_of[term] = self._pool.take(name), vertex
        for variable, _ in equations.backward + chain.backward:
            if variable not in self.variables:
                self.variables[variable] = self._pool.numbered("live" if variable.dtype.kind == "b" else "v")

        keys = Pool()  # what each leaf is called outside the equations
        leaves = sorted(graph.having("leaf"), key=lambda leaf: not leaf.name)
        self.keys = {leaf: keys.take(str(leaf.name or self.of[leaf])) for leaf in leaves}

    def _offer(self, vertex: Vertex, name: str) -> None:
        if vertex not in self.of and name not in self._pool.taken:
            self.of[vertex] = self._pool.take(name)

    def _name_layers(self) -> None:
        graph, units = self._graph, self._activities
        last = next((v for v in reversed(graph.vertices) if v in self._number or v in units), None)
        if last is not None and all(
            not _weighs(user) if last in units else user.op.name in _COMPARES for user in last.users
        ):
            self._offer(last, "y")
        self._offer(graph.output, "y" if graph.output.shape else "L")
        hidden = len([unit for unit in units if unit is not last])
        layer = ""
        waiting: list[tuple[Vertex, str]] = []  # the weights and biases of the sum in progress
        for vertex in graph.having("result"):
            weighted = is_product(vertex) or vertex.op.name == "add" and bool(waiting)
            for operand in operands(vertex) if weighted else ():
                if operand.role == "leaf":
                    is_weight = is_product(vertex) and operand not in vertex.args[2:]
                    waiting.append((operand, "W" if is_weight else "b"))
            if vertex in self._number:
                layer = self._number[vertex]
                self._offer(vertex, f"z{layer}")
                for leaf, stem in waiting:
                    self._offer(leaf, _from_module(leaf) or stem + layer)
                waiting = []
            elif vertex in units:
                self._offer(vertex, f"h{layer}" if hidden > 1 else "h")
                self._offer(vertex, f"h{layer}")

    def _name_rest(self) -> None:
        vertices = self._graph.vertices
        position = {vertex: index for index, vertex in enumerate(vertices)}
        last_layer = position[self._layers[-1]] if self._layers else len(vertices)
        stems, data = {}, next(iter(self._graph.having("input")), None)
        for vertex in sorted(vertices, key=lambda vertex: vertex not in self.shown):
            if vertex.role == "leaf":
                if name := _from_module(vertex):
                    self._offer(vertex, name)
                is_bias = vertex.parameter and str(vertex.name).endswith("bias")
                stem = "b" if is_bias else "W" if len(vertex.shape) > 1 else "w"
            elif vertex.role == "input":
                feeds = vertex is data or any(map(is_product, vertex.users))
                stem = "t" if position[vertex] > last_layer else "x" if feeds else "c"
            else:
                stem = "h" if vertex in self._activities else "u"
            if vertex not in self.of:
                stems[vertex] = stem
        counts = Counter(stems.values())
        for vertex, stem in stems.items():
            alone = counts[stem] == 1 and stem not in self._pool.taken
            self.of[vertex] = self._pool.take(stem) if alone else self._pool.numbered(stem)


_COMPARES = ("subtract", "squared_error")


def _weighs(vertex: Vertex) -> bool:
    return vertex.op.name == "multiply" and any(operand.role == "leaf" for operand in operands(vertex))


def _from_module(leaf: Vertex) -> str | None:
    """W_query for "attention.query.weight". A layer that has only a number gets none."""
    if not leaf.parameter:
        return None
    *path, last = str(leaf.name).split(".")
    if last not in ("weight", "bias"):
        return identifier(last, "w")
    if not path or path[-1].isdigit():
        return None
    return identifier(f"{'b' if last == 'bias' else 'W' if len(leaf.shape) > 1 else 'w'}_{path[-1]}", "w")
