"""Rewrites that leave a formula's value alone and bring it to the form that a textbook prints.

None of them knows a derivative. Each is an identity of algebra, such as sigmoid(-x) = 1 - sigmoid(x).
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ..ops import elementwise as ew
from ..ops.products import matmul_op
from ..ops.record import Array, Op, Shape, shape_of
from ..ops.shapes import reshape_op, transpose_op
from .layers import ACTIVATIONS
from .symbols import Expression, Term, express, filled, is_number, look_inside, op_name, parts, rebuilt

# Notation that the engine has no need of
total_op = Op("total", lambda *terms: sum(terms))
mean_op = Op("mean", np.mean)
outer_op = Op("outer", np.outer)

_MAX_OPENED = 5  # a fused operation is written out if that takes no more operations than this
_FINITE = ACTIVATIONS | {
    "add", "subtract", "multiply", "negative", "positive", "square", "absolute", "sign", "sin", "cos",
    "sech_squared", "keep", "where", "minimum", "cast", "stop_gradient",
}  # fmt: skip


class Hazards:
    """Which formulas may give NaN or inf from ordinary numbers. Only those need guarding against 0 * NaN."""

    def __init__(self) -> None:
        self._variables: set[Expression] = set()

    def note(self, variable: Expression, definition: Term, value: Array) -> None:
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
        return part.op.kind == "elementwise" and name not in _FINITE


class Simplifier:
    """Applies the rewrites to a term until none applies."""

    def __init__(self, hazards: Hazards) -> None:
        self.hazards = hazards
        self._done: dict[Term, Term] = {}

    def __call__(self, term: Term) -> Term:
        return rebuilt(rebuilt(term, _plain_softmax), self._rewrite)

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
            new = _keep(e, self.hazards)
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


def _apply(op: Op, *args: Term) -> Expression:
    floats = [arg.dtype for arg in args if _is_float(arg)]
    return express(op, args, {}, np.broadcast_shapes(*map(shape_of, args)), np.result_type(*floats, 1.0))


def _is_float(term: Term) -> bool:
    return not is_number(term) and term.dtype.kind == "f"


def _is(term: Term, number: float) -> bool:
    return is_number(term) and term == number


def _without_casts(terms: list[Term]) -> list[Term]:
    """Beside a float, a mask or an integer needs no conversion."""
    bare = [term.args[0] if op_name(term) == "cast" and _is_float(term) else term for term in terms]
    return bare if any(map(_is_float, bare)) else terms


# Sums and products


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
        elif name in ("multiply", "negative", "divide") and _is_float(term):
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
            or not any(map(_is_float, factors[:2]))
            or self.top < 0
            and not _is_float(factors[0])
        ):
            factors = [self.top, *factors]
        elif self.top < 0:
            factors = [_apply(ew.negative, factors[0]), *factors[1:]]
        term = factors[0]
        for factor in factors[1:]:
            term = _apply(ew.multiply, term, factor)
        for divisor in self.below + ([] if self.bottom == 1 else [self.bottom]):
            term = _apply(ew.divide, term, divisor)
        return term


def negated(term: Term) -> Term | None:
    """The term without its leading minus sign, if it has one."""
    product = _Product(term)
    if not product.top < 0:
        return None
    product.top = -product.top
    return product.written()


def _product(e: Expression) -> Term | None:
    if not _is_float(e):
        return None
    product = _Product(e)
    if len(product.above) == 1 and op_name(summed := product.above[0]) == "sum":
        (x,), axis = summed.args, summed.settings["axis"]
        if product.bottom == math.prod([x.shape[index] for index in axis]) > 1:
            product.above, product.bottom = (
                [express(mean_op, [x], summed.settings, summed.shape, e.dtype)],
                1.0,
            )
    if sum(map(_is_float, product.above)) == 2 == len(product.above) and product.above[0] is product.above[1]:
        if product.above[0].cost:  # (y - t) * (y - t)
            product.above = [_apply(ew.power, product.above[0], 2)]
    return product.written()


def _add_or_subtract(e: Expression) -> Term | None:
    if not _is_float(e):
        return None
    x, y = _without_casts(list(e.args))
    if _is(y, 0) and _is_float(x):
        return x
    if _is(x, 0) and _is_float(y):
        return y if e.op is ew.add else _apply(ew.negative, y)
    if e.op is ew.subtract and (difference := _cross_terms(x, y)) is not None:
        return difference
    if e.op is ew.subtract and (centred := _centred(x, y)) is not None:
        return centred
    if (positive := negated(y)) is not None:
        return _apply(ew.subtract if e.op is ew.add else ew.add, x, positive)
    return express(e.op, [x, y], {}, e.shape, e.dtype)


def _power(e: Expression) -> Term | None:
    return e.args[0] if _is(e.args[1], 1) else None


# The engine's careful forms, and the familiar ones that they equal


def _sigmoid(e: Expression) -> Term | None:
    (x,) = e.args
    return _apply(ew.subtract, 1, _apply(ew.sigmoid, x.args[0])) if op_name(x) == "negative" else None


def _sech_squared(e: Expression) -> Term:
    return _apply(ew.subtract, 1, _apply(ew.power, _apply(ew.tanh, e.args[0]), 2))


def _plain_softmax(e: Expression) -> Term:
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
                return _apply(ew.subtract, row, pivot)
            if op_name(pivot) == "greater":  # and the gradient of log_softmax adds up to 0
                return row
    return e


def _summed_part(term: Term) -> tuple[Term, ...] | None:
    """(x, condition), if the term is sum(keep(x, condition))."""
    return term.args[0].args if op_name(term) == "sum" and op_name(term.args[0]) == "keep" else None


def _one_minus(term: Term) -> Term | None:
    return term.args[1] if op_name(term) == "subtract" and _is(term.args[0], 1) else None


def _cross_terms(x: Term, y: Term) -> Term | None:
    """(1 - t) * y - t * (1 - y) = y - t."""
    if op_name(x) == "multiply" == op_name(y):
        if _one_minus(x.args[0]) is y.args[0] and _one_minus(y.args[1]) is x.args[1]:
            return _apply(ew.subtract, x.args[1], y.args[0])
    return None


def _centred(x: Term, mean: Term) -> Term | None:
    """(a - c) - mean(a - c) = a - mean(a), if c is the same along each line."""
    if op_name(x) != "subtract" or getattr(mean, "op", None) is not mean_op or mean.args[0] is not x:
        return None
    a, shift = x.args
    if (
        shape_of(a) == x.shape
        and shape_of(shift) == mean.shape
        and mean.settings["keepdims"]
        and _is_float(a)
    ):
        return _apply(ew.subtract, a, mean.with_args([a]))
    return None


def _keep(e: Expression, hazards: Hazards) -> Term:
    x, condition = e.args
    if is_number(condition):
        return x if condition else filled(0.0, e.shape, e.dtype)
    if hazards.within(x) or not (condition.dtype.kind == "b" and _is_float(e)):
        return express(ew.where, [condition, x, 0], {}, e.shape, e.dtype)
    return express(ew.multiply, [x, condition], {}, e.shape, e.dtype)


def _cast(e: Expression) -> Term | None:
    return e.args[0] if e.args[0].dtype == e.dtype else None


def _not_equal(e: Expression) -> Term | None:
    """A mask that was turned into numbers and back."""
    x, zero = e.args
    if not _is(zero, 0):
        return None
    if op_name(x) == "multiply" and _is(x.args[0], 1):
        x = x.args[1]
    elif op_name(x) == "cast":
        x = x.args[0]
    return x if x.dtype.kind == "b" else None


# Shapes


def _reshaped(x: Term, shape: Shape) -> Expression:
    return express(reshape_op, [x], {"shape": shape}, shape, x.dtype)


def _transposed(x: Expression, axes: Shape) -> Expression:
    return express(transpose_op, [x], {"axes": axes}, tuple([x.shape[axis] for axis in axes]), x.dtype)


def _uniform(term: Term) -> Term | None:
    """The one value that fills all of `term`, if there is one."""
    term = term.args[0] if op_name(term) == "broadcast" else term
    return None if shape_of(term) else term


def _vector(term: Term) -> Term | None:
    """The vector that `term` is as a single row or column."""
    if op_name(term) == "reshape" and len(term.shape) == 2 and 1 in term.shape:
        return term.args[0] if len(term.args[0].shape) == 1 else None
    return None


def _broadcast(e: Expression) -> Term:
    (x,) = e.args
    return filled(x.args[0] if op_name(x) == "broadcast" else x, e.shape, e.dtype)


def _reshape(e: Expression) -> Term | None:
    (x,) = e.args
    if shape_of(x) == e.shape:
        return x
    if (value := _uniform(x)) is not None:
        return filled(value, e.shape, e.dtype)
    if op_name(x) == "reshape":
        return _reshaped(x.args[0], e.shape)
    if op_name(x) == "matmul":  # the engine multiplies vectors, and stacks of rows, as matrices
        a, b = x.args
        plain_a = a.args[0] if op_name(a) == "reshape" else a
        plain_b = b.args[0] if op_name(b) == "reshape" else b
        for left, right in (plain_a, b), (a, plain_b), (plain_a, plain_b):
            if (
                left.shape[-1:] == a.shape[-1:]
                and right.shape in (b.shape, b.shape[:1])
                and len(b.shape) == 2
            ):
                if e.shape == left.shape[:-1] + right.shape[1:]:
                    return express(matmul_op, [left, right], {}, e.shape, e.dtype)
    return None


def _transpose(e: Expression) -> Term | None:
    (x,), axes = e.args, e.settings["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if (value := _uniform(x)) is not None:
        return filled(value, e.shape, e.dtype)
    if op_name(x) == "transpose":
        return _transposed(x.args[0], tuple([x.settings["axes"][axis] for axis in axes]))
    if _vector(x) is not None:
        return _reshaped(x.args[0], e.shape)
    if x.op is outer_op:
        return express(outer_op, x.args[::-1], {}, e.shape, e.dtype)
    if op_name(x) == "matmul" and all(len(arg.shape) == 2 for arg in x.args):  # (A.T @ B).T = B.T @ A
        if "transpose" in map(op_name, x.args):
            return express(matmul_op, [_transposed(arg, axes) for arg in x.args[::-1]], {}, e.shape, e.dtype)
    return None


def _matmul(e: Expression) -> Term | None:
    column, row = map(_vector, e.args)
    if column is not None and row is not None and e.args[0].shape[1] == 1:
        return express(outer_op, [column, row], {}, e.shape, e.dtype)
    return None


def _sum(e: Expression) -> Term | None:
    (x,), axis = e.args, e.settings["axis"]
    if not axis and (is_number(x) or x.dtype == e.dtype):
        return x
    if is_number(value := _uniform(x)) and value is not None:
        return filled(value * math.prod([x.shape[index] for index in axis]), e.shape, e.dtype)
    return None


_REWRITES: dict[str, Callable[[Any], Term | None]] = {
    "add": _add_or_subtract,
    "subtract": _add_or_subtract,
    "multiply": _product,
    "divide": _product,
    "negative": _product,
    "power": _power,
    "square": lambda e: express(ew.power, [e.args[0], 2], {}, e.shape, e.dtype),
    "one_minus_square": lambda e: _apply(ew.subtract, 1, _apply(ew.power, e.args[0], 2)),
    "sigmoid": _sigmoid,
    "sech_squared": _sech_squared,
    "cast": _cast,
    "stop_gradient": lambda e: e.args[0],
    "to_number": lambda e: e.args[0],
    "not_equal": _not_equal,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "matmul": _matmul,
    "sum": _sum,
}
