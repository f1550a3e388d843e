"""A scalar gradient as a sum over paths: the chain rule before backpropagation shares its work."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .chain import Message
from .equations import Equations
from .graph import Vertex
from .naming import Names
from .notation import POWER, Text, number_text


@dataclass(frozen=True)
class Paths:
    """The routes from one Value to the output. The gradient is the sum of their products of slopes.

    `count` is how many there are and `total` is the gradient. `rows` lists the first of them, each a dict of
    the names on its "route", its local derivatives other than 1 as "formulas" and "slopes", and their
    "product".
    """

    gradient: str
    count: int
    total: float
    rows: list[dict[str, Any]]

    def __str__(self) -> str:
        many = f"{self.count:,}" if self.count < 10**15 else f"about 10^{math.log10(self.count):.0f}"
        lines = [f"{self.gradient} = {number_text(self.total)}, over {many} path{'s' * (self.count != 1)}"]
        for row in self.rows:
            slopes = [
                f"({number_text(slope)})" if slope < 0 else number_text(slope) for slope in row["slopes"]
            ]
            steps = [" * ".join(row["formulas"]), " * ".join(slopes), number_text(row["product"])]
            lines.append(f"  {' -> '.join(row['route'])}:  {' = '.join(dict.fromkeys(filter(None, steps)))}")
        if self.count > len(self.rows):
            rest = self.total - sum(row["product"] for row in self.rows)
            lines.append(f"  and the other paths, which add {number_text(rest)}")
        return "\n".join(lines)

    __repr__ = __str__


def count_paths(equations: Equations) -> dict[Vertex, int]:
    chain = equations.chain
    counts = {chain.graph.output: 1}
    for message in chain.messages:  # all that reach a vertex come before any that it sends
        counts[message.target] = counts.get(message.target, 0) + counts[message.source]
    return counts


def paths_from(start: Vertex, equations: Equations, names: Names, limit: int) -> Paths:
    chain, text = equations.chain, Text(names.variables)
    written = lambda term: text.within(equations.as_shown(term), POWER)
    rows = []
    for route in itertools.islice(_routes(start, equations), limit):
        slopes: list[Any] = [chain.slope(message) for message in route]
        numbers = [float(slope.value) for slope in slopes]
        factors = [(written(slope.term), number) for slope, number in zip(slopes, numbers)]
        factors = [factor for factor in factors if factor[0] != "1"] or [("1", 1.0)]
        stops = [start, *[message.source for message in route if message.source in names.shown]]
        rows.append({
            "route": [names.of[vertex] for vertex in stops],
            "formulas": [formula for formula, _ in factors],
            "slopes": [number for _, number in factors],
            "product": 0.0 if _is_cut(route, numbers) else math.prod(numbers),
        })  # fmt: skip
    total = float(chain.gradients[start].value) if start in chain.gradients else 0.0
    title = f"d{names.of[chain.graph.output]}/d{names.of[start]}"
    return Paths(title, count_paths(equations).get(start, 0), total, rows)


def _is_cut(route: list[Message], slopes: list[float]) -> bool:
    """Whether the route runs through a branch that was not taken, which may hold NaN."""
    return any(message.source.op.zeros == "selects" and not slope for message, slope in zip(route, slopes))


def _routes(start: Vertex, equations: Equations) -> Iterator[list[Message]]:
    chain = equations.chain
    unfinished: list[tuple[Vertex, Any]] = [(start, None)]  # each with its route so far, as a linked list
    while unfinished:
        vertex, trail = unfinished.pop()
        unfinished += [(message.source, (message, trail)) for message in chain.arrivals.get(vertex, ())]
        if vertex is chain.graph.output:
            route = []
            while trail is not None:
                message, trail = trail
                route.append(message)
            yield route[::-1]
