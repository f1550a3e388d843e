"""Where 0 * NaN can arise, so that the engine's guards against it must stay in a formula."""

import math

import numpy as np

from ...ops.record import Array
from ..layers import ACTIVATIONS
from ..symbols import Expression, Term, is_number, op_name, parts

_FINITE = ACTIVATIONS | {
    "add", "subtract", "multiply", "negative", "positive", "square", "absolute", "sign", "sin", "cos",
    "sech_squared", "keep", "where", "minimum", "heaviside",
    "masked_product", "cast", "stop_gradient",
}  # fmt: skip


class Hazards:
    """Which formulas may give NaN or inf from ordinary numbers. Only those need guarding against 0 * NaN."""

    def __init__(self) -> None:
        self._variables: set[Expression] = set()
        self._definitions: dict[Term, Term] = {}

    def made_by(self, term: Term) -> str | None:
        """The operation that computes a term or a variable."""
        return op_name(self._definitions.get(term, term))

    def note(self, variable: Expression, definition: Term, value: Array) -> None:
        self._definitions[variable] = definition
        if self.within(definition) or not np.isfinite(value).all():
            self._variables.add(variable)

    def within(self, term: Term, besides: Term = None) -> bool:
        return any(self._is_hazard(part) for part in parts(term) if part is not besides)

    def _is_hazard(self, part: Expression) -> bool:
        if part.op is None or part.dtype.kind != "f":
            return part in self._variables
        if not all(math.isfinite(arg) for arg in part.args if is_number(arg)):
            return True
        name = op_name(part)
        if name in ("divide", "power") and is_number(part.args[1]):
            return part.args[1] <= 0 or name == "power" and part.args[1] % 1 != 0
        if name == "exp" and self.made_by(part.args[0]) == "log_softmax":
            return False
        return part.op.kind == "elementwise" and name not in _FINITE
