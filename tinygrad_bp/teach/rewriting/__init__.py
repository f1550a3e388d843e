"""Rewrites that leave a formula's value alone and bring it to the form that a textbook prints.

None of them knows a derivative. Each is an identity of algebra, such as sigmoid(-x) = 1 - sigmoid(x).
"""

import numpy as np

from ...ops.elementwise import multiply
from ...ops.record import shape_of
from ..layers import ACTIVATIONS
from ..symbols import Expression, Term, express, filled, is_number, look_inside, op_name, rebuilt
from . import arithmetic, familiar, shapes
from .arithmetic import mean_op, negated, total_op
from .familiar import plain_choice, plain_keep, plain_scale, plain_softmax
from .hazards import Hazards

__all__ = ["Hazards", "Simplifier", "mean_op", "negated", "total_op"]

_REWRITES = arithmetic.REWRITES | familiar.REWRITES | shapes.REWRITES
_MAX_OPENED = 5  # a fused operation is written out if that takes no more operations than this


class Simplifier:
    """Applies the rewrites to a term until none applies."""

    def __init__(self, hazards: Hazards) -> None:
        self.hazards = hazards
        self._done: dict[Term, Term] = {}

    def __call__(self, term: Term) -> Term:
        return rebuilt(rebuilt(term, lambda e: plain_scale(plain_softmax(e))), self._rewrite)

    def _rewrite(self, e: Expression) -> Term:
        if e not in self._done:
            self._done[e] = self._rewritten(e) if e.args else e
        return self._done[e]

    def _rewritten(self, e: Expression) -> Term:
        name = op_name(e)
        if name is None:
            return e
        if e.op.kind == "elementwise":
            if all(map(is_number, e.args)):
                return np.asarray(e.op(*e.args, **e.settings)).item()
            if any(op_name(arg) == "broadcast" for arg in e.args):  # stretch last, if still need be
                args = [arg.args[0] if op_name(arg) == "broadcast" else arg for arg in e.args]
                shape = np.broadcast_shapes(*map(shape_of, args))
                return self(filled(express(e.op, args, e.settings, shape, e.dtype), e.shape, e.dtype))
        if name == "keep":
            new = plain_keep(e, self.hazards)
        elif name == "bitwise_or":
            new = plain_choice(e, self.hazards)
        elif name == "masked_product":  # the same as a product, unless it is 0 * inf
            new = (
                None
                if any(map(self.hazards.within, e.args))
                else express(multiply, e.args, {}, e.shape, e.dtype)
            )
        elif name in _REWRITES:
            new = _REWRITES[name](e)
        else:
            new = self._opened(e) if e.op.fused and name not in ACTIVATIONS else None
        return e if new is None or new is e else self(new)

    def _opened(self, e: Expression) -> Term | None:
        blanks = [arg if is_number(arg) else Expression(arg.shape, arg.dtype) for arg in e.args]
        inside = look_inside(express(e.op, blanks, e.settings, e.shape, e.dtype))
        if inside is None or getattr(self(inside), "cost", 0) > _MAX_OPENED:
            return None
        given = dict(zip(blanks, e.args))
        return rebuilt(inside, lambda part: given.get(part, part))
