"""Sums and products: numbers gathered at the front, signs tidied, and factors of 1 dropped."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ...ops import elementwise as ew
from ...ops.record import Op, shape_of
from ..symbols import Expression, Term, express, is_number, op_name

# Notation that the engine has no need of
total_op = Op("total", lambda *terms: sum(terms))
mean_op = Op("mean", np.mean)


def applied(op: Op, *args: Term) -> Expression:
    floats = [arg.dtype for arg in args if is_float(arg)]
    return express(op, args, {}, np.broadcast_shapes(*map(shape_of, args)), np.result_type(*floats, 1.0))


def is_float(term: Term) -> bool:
    return not is_number(term) and term.dtype.kind == "f"


def equals(term: Term, number: float) -> bool:
    return is_number(term) and term == number


def _without_casts(terms: list[Term]) -> list[Term]:
    """Beside a float, a mask or an integer needs no conversion."""
    bare = [term.args[0] if op_name(term) == "cast" and is_float(term) else term for term in terms]
    return bare if any(map(is_float, bare)) else terms


class _Product:
    """top * above[0] * above[1] * ... / below[0] / ... / bottom, where top and bottom are numbers."""

    def __init__(self, term: Term) -> None:
        self.top, self.bottom = 1.0, 1.0
        self.above: list[Term] = []
        self.below: list[Term] = []
        self._gather(term)
        if self.bottom != 1 and (self.top / self.bottom).is_integer():
            self.top, self.bottom = self.top / self.bottom, 1.0
        elif len(repr(self.top)) > 15 and math.isfinite(self.top):  # 2 / 3 reads better than 0.666667
            ratio = Fraction(self.top).limit_denominator(100_000)
            if abs(ratio.numerator) < 100 and math.isclose(ratio, self.top, rel_tol=1e-15):
                self.top, self.bottom = float(ratio.numerator), self.bottom * ratio.denominator

    def _gather(self, term: Term) -> None:
        name = op_name(term)
        if is_number(term):
            self.top *= term
        elif name in ("multiply", "negative", "divide") and is_float(term):
            self.top *= -1 if name == "negative" else 1
            for factor in term.args[:1] if name == "divide" else term.args:
                self._gather(factor)
            if name == "divide" and is_number(term.args[1]) and 0 < term.args[1] < math.inf:
                self.bottom *= term.args[1]
            elif name == "divide":
                self.below.append(term.args[1])
        else:
            self.above.append(term)

    def written(self) -> Term:
        factors = _without_casts(self.above)
        if (
            abs(self.top) != 1
            or not any(map(is_float, factors[:2]))
            or self.top < 0
            and not is_float(factors[0])
        ):
            factors = [self.top, *factors]
        elif self.top < 0:
            factors = [applied(ew.negative, factors[0]), *factors[1:]]
        term = factors[0]
        for factor in factors[1:]:
            term = applied(ew.multiply, term, factor)
        for divisor in self.below + ([] if self.bottom == 1 else [self.bottom]):
            term = applied(ew.divide, term, divisor)
        return term


def negated(term: Term) -> Term | None:
    """The term without its leading minus sign, if it has one."""
    product = _Product(term)
    if not product.top < 0:
        return None
    product.top = -product.top
    return product.written()


def _product(e: Expression) -> Term | None:
    if not is_float(e):
        return None
    product = _Product(e)
    if len(product.above) == 1 and op_name(summed := product.above[0]) == "sum":
        (x,), axis = summed.args, summed.settings["axis"]
        if product.bottom == math.prod([x.shape[index] for index in axis]) > 1:
            product.above, product.bottom = (
                [express(mean_op, [x], summed.settings, summed.shape, e.dtype)],
                1.0,
            )
    if sum(map(is_float, product.above)) == 2 == len(product.above) and product.above[0] is product.above[1]:
        if product.above[0].cost:  # (y - t) * (y - t)
            product.above = [applied(ew.power, product.above[0], 2)]
    return product.written()


def _add_or_subtract(e: Expression) -> Term | None:
    if not is_float(e):
        return None
    x, y = _without_casts(list(e.args))
    if equals(y, 0) and is_float(x):
        return x
    if equals(x, 0) and is_float(y):
        return y if e.op is ew.add else applied(ew.negative, y)
    for identity in (_cross_terms, _centred, _common_factor) if e.op is ew.subtract else ():
        if (difference := identity(x, y)) is not None:
            return difference
    if (positive := negated(y)) is not None:
        return applied(ew.subtract if e.op is ew.add else ew.add, x, positive)
    return express(e.op, [x, y], {}, e.shape, e.dtype)


def _power(e: Expression) -> Term | None:
    return e.args[0] if equals(e.args[1], 1) else None


def _one_minus(term: Term) -> Term | None:
    return term.args[1] if op_name(term) == "subtract" and equals(term.args[0], 1) else None


def _cross_terms(x: Term, y: Term) -> Term | None:
    """(1 - t) * y - t * (1 - y) = y - t."""
    if op_name(x) == "multiply" == op_name(y):
        if _one_minus(x.args[0]) is y.args[0] and _one_minus(y.args[1]) is x.args[1]:
            return applied(ew.subtract, x.args[1], y.args[0])
    return None


def _common_factor(x: Term, y: Term) -> Term | None:
    """-c * t - p * sum(-c * t) = c * (p * sum(t) - t)."""
    if op_name(y) != "multiply" or op_name(summed := y.args[1]) != "sum" or summed.args[0] is not x:
        return None
    product = _Product(x)
    if product.top >= 0 or len(product.above) != 1 or product.below or not is_float(y.args[0]):
        return None
    (t,) = product.above
    product.top = -product.top
    product.above = [applied(ew.subtract, applied(ew.multiply, y.args[0], summed.with_args([t])), t)]
    return product.written()


def _centred(x: Term, mean: Term) -> Term | None:
    """(a - c) - mean(a - c) = a - mean(a), if c is the same along each line."""
    if op_name(x) != "subtract" or getattr(mean, "op", None) is not mean_op or mean.args[0] is not x:
        return None
    a, shift = x.args
    if shape_of(a) == x.shape and shape_of(shift) == mean.shape and mean.settings["keepdims"] and is_float(a):
        return applied(ew.subtract, a, mean.with_args([a]))
    return None


REWRITES: dict[str, Callable[[Expression], Term | None]] = {
    "add": _add_or_subtract,
    "subtract": _add_or_subtract,
    "multiply": _product,
    "divide": _product,
    "negative": _product,
    "power": _power,
    "square": lambda e: express(ew.power, [e.args[0], 2], {}, e.shape, e.dtype),
}
