"""The native form of each elementwise operation and reduction, and the dtypes it computes in."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..program import CONSTANT, Step
from . import elementary
from .ir import BOOL, INT64, Vector, element

_LIBRARY_LIMIT = 400  # elements; past it, NumPy's vector loops make up for the return to Python


def _maximum(x: Vector, y: Vector) -> Vector:
    return (x.compare("gt", y) | x.compare("ne", x)).select(x, y)  # NaN wins, as in NumPy


def _minimum(x: Vector, y: Vector) -> Vector:
    return (x.compare("lt", y) | x.compare("ne", x)).select(x, y)


def _sign(x: Vector) -> Vector:
    return x.compare("gt", 0).select(1, x.compare("lt", 0).select(-1, abs(x)))


def _shift(shift: Callable[[Vector, Vector], Vector]) -> Callable[[Vector, Vector], Vector]:
    return lambda x, count: count.compare("lt", 8 * x.dtype.itemsize).select(shift(x, count), 0)


def _accumulate_reached(total: Vector, g: Vector, gradient: Vector) -> Vector:
    return g.view(INT64).compare("eq", -(2**63)).select(total, total + (gradient + 0.0))  # the bits of -0.0


def _carry_on(earlier: Vector, factor: Vector, term: Vector) -> Vector:
    """A step of `recurrence`, in which a zero on either side cuts the line."""
    return (earlier.compare("eq", 0) | factor.compare("eq", 0)).select(0, earlier * factor) + term


def _from_library(name: str) -> Callable[..., Vector]:
    """The C library's function, called for each lane."""

    def form(*operands: Vector) -> Vector:
        result, kind = operands[0], element(operands[0].dtype)
        function = f"{kind} @{name}{'f' * (kind == 'float')}"
        result.function.declare(f"{function}({', '.join([kind] * len(operands))})")
        for lane in range(result.lanes):
            value = result.function.emit(
                f"call {function}({', '.join([f'{kind} {x.lane(lane)}' for x in operands])})"
            )
            result = result.new(f"insertelement {result}, {kind} {value}, i32 {lane}")
        return result

    return form


def _comparison(relation: str) -> Callable[[Vector, Vector], Vector]:
    return lambda x, y: x.compare(relation, y)


def fixed_power(x: Vector, exponent: float) -> Vector:
    if exponent == 0.5:
        return x.call("sqrt")
    if exponent < 0:
        return fixed_power(1 / x, -exponent)
    return math.prod([x] * int(exponent - 1), start=x) if exponent else x.like(1)


_RELATIONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_TRANSCENDENTAL = ("exp", "expm1", "log", "log1p", "tanh", "sech_squared", "sigmoid", "sin", "cos")

LIBRARY = {
    **{name: name for name in ("tan", "sinh", "cosh", "cbrt", "exp2", "log2", "log10", "hypot", "fmod")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "power": "pow",
}

# name: (the kinds of dtype it computes in, its form, its rough cost in cycles per vector)
FORMS: dict[str, tuple[str, Callable[..., Vector], float]] = {
    "add": ("fiu", operator.add, 0.5),
    "subtract": ("fiu", operator.sub, 0.5),
    "multiply": ("fiu", operator.mul, 0.5),
    "divide": ("f", operator.truediv, 5),
    "negative": ("fiu", operator.neg, 0.5),
    "absolute": ("fiu", abs, 0.5),
    "sign": ("fi", _sign, 2),
    "sqrt": ("f", lambda x: x.call("sqrt"), 9),
    "floor": ("f", lambda x: x.call("floor"), 1),
    "ceil": ("f", lambda x: x.call("ceil"), 1),
    "trunc": ("f", lambda x: x.call("trunc"), 1),
    "rint": ("f", lambda x: x.call("rint"), 1),
    "copysign": ("f", lambda x, y: x.call("copysign", y), 1),
    "reciprocal": ("f", lambda x: 1 / x, 5),
    "fmax": ("fiub", lambda x, y: (x.compare("ge", y) | y.compare("ne", y)).select(x, y), 1),
    "fmin": ("fiub", lambda x, y: (x.compare("le", y) | y.compare("ne", y)).select(x, y), 1),
    "carry_on": ("f", _carry_on, 2),
    "logical_xor": ("b", operator.xor, 0.5),
    "accumulate_reached": ("f", _accumulate_reached, 2),
    **{name: ("f", _from_library(in_c), 20) for name, in_c in LIBRARY.items()},
    "relu": ("fiu", lambda x: x.compare("le", 0).select(0, x), 1),
    "maximum": ("fiub", _maximum, 1),
    "minimum": ("fiub", _minimum, 1),
    "keep": ("fiu", lambda x, condition: condition.select(x, 0), 0.5),
    "where": ("fiub", lambda condition, x, y: condition.select(x, y), 0.5),
    "cast": ("fiub", lambda x: x, 0.5),
    "to_number": ("f", lambda x: x, 0),
    "isnan": ("f", lambda x: x.compare("ne", x), 0.5),
    "isinf": ("f", lambda x: abs(x).compare("eq", math.inf), 1),
    "isfinite": ("f", lambda x: abs(x).compare("lt", math.inf), 1),
    "logical_not": ("b", operator.invert, 0.5),
    "logical_and": ("b", operator.and_, 0.5),
    "logical_or": ("b", operator.or_, 0.5),
    "invert": ("iub", operator.invert, 0.5),
    "bitwise_and": ("iub", operator.and_, 0.5),
    "bitwise_or": ("iub", operator.or_, 0.5),
    "bitwise_xor": ("iub", operator.xor, 0.5),
    "left_shift": ("u", _shift(operator.lshift), 1),
    "right_shift": ("u", _shift(operator.rshift), 1),
    **{name: ("fiub", _comparison(relation), 0.5) for name, relation in _RELATIONS.items()},
    **{name: ("f", getattr(elementary, name), 12) for name in _TRANSCENDENTAL},
}

REDUCTIONS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": operator.add,
    "max": _maximum,
    "min": _minimum,
}


def neutral(reduction: str, dtype: np.dtype) -> Any:
    """The value that leaves a reduction unchanged."""
    if reduction == "sum":
        return 0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    return lowest if reduction == "max" else highest


def is_supported(dtype: np.dtype) -> bool:
    return dtype.kind in "iub" or dtype.char in "fd"


def small_exponent(step: Step, args: Sequence[Step]) -> float | None:
    """The exponent of a power that multiplication, division or a square root can compute."""
    if step.op.name != "power" or args[1].op is not CONSTANT or args[1].shape:
        return None
    exponent = float(args[1].settings["value"])
    return exponent if exponent in (-2, -1, 0, 0.5, 1, 2, 3, 4) else None


def operand_dtypes(step: Step, args: Sequence[Step]) -> tuple[np.dtype, ...] | None:
    """What an elementwise step's operands are converted to, or None if it has no native form."""
    name, dtype = step.op.name, step.dtype
    if name == "checked_index":
        return (INT64,) if np.can_cast(args[0].dtype, INT64) else None
    if name not in FORMS:
        return None
    if name in _RELATIONS:
        dtype = np.result_type(*[arg.dtype.type(0).item() if arg.weak else arg.dtype for arg in args])
        if all(arg.dtype.kind != "f" for arg in args) and any(arg.dtype != dtype for arg in args):
            if any(arg.dtype == np.uint64 for arg in args):
                return None
            dtype = INT64  # NumPy compares integers exactly, whatever their types
    elif name.startswith("is"):
        dtype = args[0].dtype
    elif name == "cast" and dtype == np.uint64 and args[0].dtype.kind == "f":
        return None
    elif name in LIBRARY and step.size > _LIBRARY_LIMIT and small_exponent(step, args) is None:
        return None
    if dtype.kind not in FORMS[name][0]:
        return None
    return {"where": (BOOL, dtype, dtype), "keep": (dtype, BOOL)}.get(name, (dtype,) * len(args))
