"""From one line per operation to the few equations that a person would write."""

import itertools
from collections import Counter
from collections.abc import Callable

from .chain import Chain, Line
from .layers import is_activation, net_inputs, unit_after
from .rewriting import Simplifier, negated
from .symbols import Expression, Term, is_number, op_name, parts, rebuilt

_LONG = 7  # operations; a longer formula gets a line of its own
_DEEP = 16


class Equations:
    """The lines of a chain, with those that are not worth a name written into the lines that use them."""

    def __init__(self, chain: Chain, simplify: bool) -> None:
        self.chain = chain
        self.layers = net_inputs(chain.graph)
        self.simplified: Callable[[Term], Term] = Simplifier(chain.hazards) if simplify else lambda term: term
        self._known: dict[Term, Expression] = {}
        self._written_out: dict[Term, Term] = {}
        graph, values, gradients = chain.graph, chain.values, chain.gradients
        self.results = [gradients[leaf].term for leaf in graph.having("leaf") if leaf in gradients]
        needed = _needed(chain.backward, self.results)
        self._uses = _uses(chain.forward + [(name, self.simplified(term)) for name, term in needed])

        units = [unit for unit in map(unit_after, self.layers) if unit]
        inner = {vertex for unit in units for vertex in unit[:-1]}
        activations = [vertex for vertex in graph.vertices if is_activation(vertex)]
        self.activities = {unit[-1] for unit in units} | set(activations) - inner  # each layer's h
        notable = [vertex for vertex in graph.having("result") if vertex.name]
        notable += [*activations, *self.activities, *self.layers]
        self._always = {values[vertex].term for vertex in (*notable, graph.output)} | set(self.results)
        self._always |= {
            gradients[vertex].term for vertex in gradients if len(chain.arrivals.get(vertex, ())) > 1
        }
        self._deltas = {gradients[vertex].term for vertex in self.layers if vertex in gradients}
        while True:  # a gradient that has a line needs one for what it is the gradient of
            self._known, self._written_out = {}, {}
            self.forward = self._condensed(chain.forward, forward=True)
            backward = _needed(self._condensed(needed, forward=False), self.results)
            shown = {variable for variable, _ in backward}
            unnamed = {values[v].term for v in gradients if gradients[v].term in shown} & set(
                self._written_out
            )
            if not unnamed:
                break
            self._always |= unnamed
        self.backward = shared_once(_leaves_in_order(backward, self.results))
        self._local = {term: name for name, term in chain.forward if op_name(term) in ("tanh", "sigmoid")}

    def tidy(self, term: Term) -> Term:
        """A term of the chain, simplified but still in the chain's own variables."""
        return self._tidy(term, self._local)

    def as_shown(self, term: Term) -> Term:
        """A term of the chain, in the variables that have lines."""
        return self._tidy(self._expanded(term), self._known)

    def _expanded(self, term: Term) -> Term:
        return rebuilt(term, lambda part: self._written_out.get(part, part))

    def _tidy(self, term: Term, known: dict[Term, Expression]) -> Term:
        return rebuilt(self.simplified(term), lambda part: known.get(part, part))

    def _condensed(self, lines: list[Line], forward: bool) -> list[Line]:
        kept = []
        for variable, term in lines:
            term = self._tidy(self._expanded(term), {} if forward else self._known)
            if self._deserves_line(variable, term):
                kept.append((variable, term))
                if forward and not is_number(term) and term.cost:
                    self._known.setdefault(term, variable)
            else:
                self._written_out[variable] = term
        return kept

    def _deserves_line(self, variable: Expression, term: Term) -> bool:
        if variable in self._always:
            return True
        if is_number(term) or not any(part.op is None for part in parts(term)):
            return False
        if variable in self._deltas or term.cost > _LONG or term.depth > _DEEP:
            return True
        return self._uses[variable] > 1 and not _is_short(term)


def _is_short(term: Expression) -> bool:
    """Whether it reads better repeated than named: W.T, y - t, z > 0, or a multiple of -t."""
    if op_name(term) == "divide" and is_number(term.args[1]):
        term = term.args[0]
    plain = op_name(term) in ("subtract", "greater") or negated(term) is not None
    return term.cost == 0 or term.cost == 1 and plain


def _uses(lines: list[Line]) -> Counter[Expression]:
    """How often each expression is an argument, or the whole of a line."""
    terms = [term for _, term in lines]
    used = [arg for part in parts(*terms) for arg in part.args] + terms
    return Counter(term for term in used if not is_number(term))


def _needed(lines: list[Line], results: list[Expression]) -> list[Line]:
    """The lines that the results depend on."""
    wanted, kept = set(results), []
    for variable, term in reversed(lines):
        if variable in wanted:
            wanted.update(parts(term))
            kept.append((variable, term))
    return kept[::-1]


def _leaves_in_order(lines: list[Line], results: list[Expression]) -> list[Line]:
    """The same lines, with each run of leaves' gradients in the order of the forward pass: dW, then db."""
    place = {result: index for index, result in enumerate(results)}
    runs = itertools.groupby(lines, key=lambda line: line[0] in place)
    return [line for _, run in runs for line in sorted(run, key=lambda line: place.get(line[0], 0))]


def shared_once(lines: list[Line], least_cost: int = 3, longest: int = 12) -> list[Line]:
    """The same lines, with a variable for each expression that occurs more than once or is too long."""
    uses = _uses(lines)
    new: dict[Term, Term] = {}
    result: list[Line] = []
    for variable, term in lines:
        for part in parts(term):
            if part not in new:
                new[part] = short = part.with_args([arg if is_number(arg) else new[arg] for arg in part.args])
                is_long_mask = part.dtype.kind == "b" and short.depth > 2  # views make it long at no cost
                shared = uses[part] > 1 and (short.cost >= least_cost or is_long_mask)
                if part is not term and (shared or short.cost >= longest):
                    new[part] = Expression(part.shape, part.dtype)
                    result.append((new[part], short))
        result.append((variable, term if is_number(term) else new[term]))
        if not is_number(term) and new[term].cost >= least_cost:
            new[term] = variable
    return result
