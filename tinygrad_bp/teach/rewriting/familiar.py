"""The engine's careful forms, and the familiar ones that they equal."""

from collections.abc import Callable
from typing import Any

from ...ops import elementwise as ew
from ...ops.ufuncs import heaviside
from ..symbols import Expression, Term, express, filled, is_number, op_name, rebuilt
from .arithmetic import applied, equals, is_float
from .hazards import Hazards


def _sigmoid(e: Expression) -> Term | None:
    (x,) = e.args
    return applied(ew.subtract, 1, applied(ew.sigmoid, x.args[0])) if op_name(x) == "negative" else None


def _sech_squared(e: Expression) -> Term:
    return applied(ew.subtract, 1, applied(ew.power, applied(ew.tanh, e.args[0]), 2))


def plain_softmax(e: Expression) -> Term:
    """Undo what the softmax rules do to keep the digits of a class that takes nearly all the probability.

    They are recognised before anything inside them is rewritten, by their `keep`, which users never write.
    """
    if op_name(e) == "subtract" and (kept := _summed_part(e.args[1])) is not None:
        g, dominant = kept  # adding a constant to the gradient of a softmax changes nothing
        if g is e.args[0] and op_name(dominant) == "greater" and dominant.args[1] == 0.75:
            return g
    if op_name(e) == "where" and op_name(e.args[1]) == "negative":
        # One entry of a row is set to minus the sum of the others, which takes the row's sum off it.
        pivot, replacement, row = e.args
        if (kept := _summed_part(replacement.args[0])) is not None and kept[0] is row:
            if op_name(row) == "exp_shares":  # probabilities add up to 1
                return applied(ew.subtract, row, pivot)
            if op_name(pivot) == "greater":  # and the gradient of log_softmax adds up to 0
                return row
    return e


def plain_scale(e: Expression) -> Term:
    """s / sqrt(mean((x s)^2) + eps s^2) is the same for every s > 0, so the normalising rules' s may be 1.

    They choose s = 1 / maximum(max |x|, 1) to keep the squares from overflowing.
    """
    match e.args if op_name(e) == "divide" else ():
        case s, root if _chain(s, "divide", 1, "maximum", 0, "max", 0, "absolute", 0, "stop_gradient"):
            square = _chain(root, "sqrt", 0, "add", 0, "divide", 0, "sum", 0, "multiply")
            if square and all(op_name(side) == "multiply" and side.args[1] is s for side in square.args):
                return rebuilt(e, lambda part: 1.0 if part is s else part)
    return e


def _chain(term: Term, *path: Any) -> Expression | None:
    """The end of a path down a term, given as operations' names with the argument to follow between them."""
    for name, position in zip(path[::2], path[1::2]):
        if op_name(term) != name:
            return None
        term = term.args[position]
    return term if op_name(term) == path[-1] else None


def _summed_part(term: Term) -> tuple[Term, ...] | None:
    """(x, condition), if the term is sum(keep(x, condition))."""
    return term.args[0].args if op_name(term) == "sum" and op_name(term.args[0]) == "keep" else None


def plain_keep(e: Expression, hazards: Hazards) -> Term:
    x, condition = e.args
    if is_number(condition):
        return x if condition else filled(0.0, e.shape, e.dtype)
    if (step := _picked(e, hazards)) is not None:
        return step
    if hazards.within(x) or not (condition.dtype.kind == "b" and is_float(e)):
        return express(ew.where, [condition, x, 0], {}, e.shape, e.dtype)
    return express(ew.multiply, [x, condition], {}, e.shape, e.dtype)


def _picked(e: Expression, hazards: Hazards) -> Term | None:
    """The share of a maximum's or minimum's gradient, as a step that is 1/2 at a tie."""
    share, condition = e.args
    if op_name(share) != "where" or op_name(share.args[0]) != "equal":
        return None
    (x, other), g, chosen = share.args[0].args, share.args[2], condition
    if op_name(chosen) != "equal" or chosen.args[0] is not x or hazards.within(e):
        return None
    order = {"maximum": (x, other), "minimum": (other, x)}.get(hazards.made_by(chosen.args[1]) or "")
    return order and applied(ew.multiply, g, applied(heaviside, applied(ew.subtract, *order), 0.5))


def plain_choice(e: Expression, hazards: Hazards) -> Term | None:
    """A maximum also picks every NaN, as in `(x == largest) | (x != x)`. Most formulas can make none."""
    picked, other = e.args
    is_nan = op_name(other) == "not_equal" and other.args[0] is other.args[1]
    return picked if is_nan and op_name(picked) == "equal" and not hazards.within(other) else None


def _cast(e: Expression) -> Term | None:
    return e.args[0] if e.args[0].dtype == e.dtype else None


def _not_equal(e: Expression) -> Term | None:
    """A mask that was turned into numbers and back."""
    x, zero = e.args
    if not equals(zero, 0):
        return None
    if op_name(x) == "multiply" and equals(x.args[0], 1):
        x = x.args[1]
    elif op_name(x) == "cast":
        x = x.args[0]
    return x if x.dtype.kind == "b" else None


REWRITES: dict[str, Callable[[Expression], Term | None]] = {
    "one_minus_square": lambda e: applied(ew.subtract, 1, applied(ew.power, e.args[0], 2)),
    "sigmoid": _sigmoid,
    "sech_squared": _sech_squared,
    "cast": _cast,
    "stop_gradient": lambda e: e.args[0],
    "to_number": lambda e: e.args[0],
    "not_equal": _not_equal,
}
