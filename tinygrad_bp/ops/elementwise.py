"""The elementwise operations that networks are made of. Rules ignore broadcasting: the engine undoes it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .dispatch import FUNCTIONS, implements
from .mode import silent
from .record import NUMBERS, Array, Box, Op, Rule, as_array, declare, dtype_of
from .roots import SQUARES, smooth_square, with_square


def elementwise(name: str, kernel: Callable[..., Array], *rules: Rule | None, **options: Any) -> Op:
    """Declare an elementwise operation. If its kernel is a ufunc, that ufunc now works on boxes."""
    op = declare(name, kernel, *rules, kind="elementwise", **options)
    if isinstance(kernel, np.ufunc):
        FUNCTIONS[kernel] = op
    return op


def is_differentiated(x: Array) -> bool:
    return isinstance(x, Box) and x.differentiated


# Arithmetic

add = elementwise(
    "add", np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, scalar=operator.add, zeros="routes"
)
subtract = elementwise(
    "subtract",
    np.subtract,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    scalar=operator.sub,
    zeros="routes",
)
negative = elementwise("negative", np.negative, lambda g, out, x: -g, scalar=operator.neg, zeros="routes")
multiply = elementwise(
    "multiply", np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, scalar=operator.mul
)
divide = elementwise(
    "divide",
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * out / y,
    scalar=operator.truediv,
)


def _like(x: Array, out: Array) -> Array:
    """An operand as it was promoted. On its own, the logarithm of an int8 would be taken in float16."""
    return x if type(x) in NUMBERS or dtype_of(x) == dtype_of(out) else cast(x, dtype=dtype_of(out))


def _power_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    # y * x**(y - 1), except that x**0 is flat even at x = 0, where the formula gives 0 * inf.
    if type(y) not in NUMBERS:
        flat = (x == 0) & (y == 0) if is_differentiated(y) else y == 0  # a varying y needs 1 / x
        return g * y * power(where(flat, 1, x), _like(y, out) - 1.0)
    if y == 0:
        return keep(g, False)
    return g * 2 * x if y == 2 else g * y * power(x, y - 1)


def _power_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * out * log(where(x == 0, 1, _like(x, out)))  # 0**y is flat in y


def _power(x: Array, y: Array) -> Array:
    return x * x if type(y) in NUMBERS and y == 2 and dtype_of(x).kind == "f" else np.power(x, y)


power = elementwise("power", _power, _power_base, _power_exponent, scalar=operator.pow)


@implements(np.power)
def raised(x: Array, y: Array) -> Array:
    """x**y. An even power of a norm is taken from the sum of squares: see roots.py."""
    if id(x) in SQUARES and isinstance(y, (int, float)) and y > 0 == y % 2:
        if (square := smooth_square(x)) is not None:
            return square if type(y) in NUMBERS and y == 2 else power(square, y / 2)
    return power(x, y)


exp = elementwise("exp", np.exp, lambda g, out, x: g * out, scalar=math.exp)
expm1 = elementwise("expm1", np.expm1, lambda g, out, x: g * exp(x), scalar=math.expm1)
log = elementwise("log", np.log, lambda g, out, x: g / x, scalar=math.log)
log1p = elementwise("log1p", np.log1p, lambda g, out, x: g / (1 + x), scalar=math.log1p)
sqrt = elementwise("sqrt", np.sqrt, lambda g, out, x: g / (2 * out), scalar=math.sqrt)
sin = elementwise("sin", np.sin, lambda g, out, x: g * cos(x), scalar=math.sin)
cos: Op = elementwise("cos", np.cos, lambda g, out, x: -g * sin(x), scalar=math.cos)

# Activations. The textbook slopes 1 - y**2 and y * (1 - y) cancel to 0 in the tails; these forms do not.


@silent
def _sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-x if x.dtype.kind == "f" else -1.0 * x))


@silent
def _sech_squared(x: Array) -> Array:
    sech = np.reciprocal(np.cosh(x))
    return sech * sech


sigmoid: Op = elementwise(
    "sigmoid", _sigmoid, lambda g, out, x: g * out * sigmoid(-x), scalar=lambda x: 1 / (1 + math.exp(-x))
)
tanh = elementwise("tanh", np.tanh, lambda g, out, x: g * sech_squared(x), scalar=math.tanh)
sech_squared: Op = elementwise(
    "sech_squared",
    _sech_squared,
    lambda g, out, x: g * -2 * tanh(x) * out,
    scalar=lambda x: math.cosh(x) ** -2,
)

# Selections and kinks. At a kink the gradient is the subgradient of least norm, and ties share it.


def _keep(x: Array, condition: Array) -> Array:
    # np.where branches on each element; multiplying the bit patterns is five times faster on large arrays.
    if type(x) is np.ndarray and x.size > 256 and x.dtype.char in "fd" and dtype_of(condition).kind == "b":
        return (x.view(f"i{x.itemsize}") * condition).view(x.dtype)
    return np.where(condition, x, 0)


def _select(condition: Array, x: Array, y: Array) -> Array:
    if type(condition) is np.ndarray and condition.size > 4096 and condition.dtype.kind == "b":
        dtype = np.result_type(x, y)
        if dtype.char in "fd":  # as in _keep; integers wrap around, so the bits come back exactly
            x, y = [np.asarray(branch, dtype).view(f"i{dtype.itemsize}") for branch in (x, y)]
            bits = np.subtract(x, y) * condition
            bits += y
            return bits.view(dtype)
    return np.where(condition, x, y)


def _relu(x: Array) -> Array:
    if type(x) is np.ndarray and x.size > 8192 and x.dtype.char in "fd":
        zeros = np.zeros_like(x)  # NumPy's maximum is quicker with a second array than with a number
        return np.maximum(x, zeros, out=zeros)
    return np.maximum(x, 0)


keep: Op = elementwise(  # x where the condition holds, and 0 elsewhere even if x is NaN there
    "keep",
    _keep,
    lambda g, out, x, condition: keep(g, condition),
    None,
    scalar=lambda x, condition: x if condition else type(x)(0),
    zeros="selects",
)
where = elementwise(
    "where",
    _select,
    None,
    lambda g, out, condition, x, y: keep(g, condition),
    lambda g, out, condition, x, y: keep(g, logical_not(condition)),
    scalar=lambda condition, x, y: x if condition else y,
    zeros="selects",
)
relu = elementwise(
    "relu",
    _relu,
    lambda g, out, x: keep(g, x > 0),
    scalar=lambda x: 0.0 if x <= 0 else x,
    zeros="selects",
)


def step_function(name: str, kernel: Callable[..., Array], arguments: int = 1, **options: Any) -> Op:
    """Declare a function whose slope is 0 wherever it has one."""
    flat = lambda g, out, *inputs: keep(g, False)
    return elementwise(name, kernel, *[flat] * arguments, zeros="selects", **options)


sign, floor = step_function("sign", np.sign), step_function("floor", np.floor)
absolute = elementwise("absolute", np.absolute, lambda g, out, x: keep(g * sign(x), x != 0), scalar=abs)


@implements(np.absolute)
def magnitude(x: Array) -> Array:
    return with_square(absolute(x), lambda x: x * x, x)


def share(g: Array, picked: Array, tied: Array) -> Array:
    """All of g where picked, half of it in a tie between two, and nothing elsewhere."""
    if type(tied) is not np.ndarray or tied.any():  # ties are rare, and halving takes most of the time
        g = where(tied, 0.5 * g, g)
    return keep(g, picked)


def share_if_picked(g: Array, out: Array, x: Array, other: Array) -> Array:
    """The gradient of x where `out` is one of x and `other`."""
    return share(g, (x == out) | (out != out), x == other)


PICK_RULES = share_if_picked, lambda g, out, x, y: share_if_picked(g, out, y, x)
maximum = elementwise("maximum", np.maximum, *PICK_RULES, zeros="selects")
minimum = elementwise("minimum", np.minimum, *PICK_RULES, zeros="selects")


@implements(np.where)
def _where(condition: Array, *branches: Array) -> Array:
    if not branches:
        return np.nonzero(condition.concrete("np.where(condition), whose shape depends on the data"))
    return where(condition, *[as_array(x) if type(x) in (list, tuple) else x for x in branches])


# Conversions

cast = elementwise(
    "cast", lambda x, dtype: np.asarray(x).astype(dtype), lambda g, out, x, dtype: g, zeros="routes"
)
stop_gradient = elementwise("stop_gradient", lambda x: x, scalar=lambda x: x)
to_number = elementwise("to_number", float, scalar=float)  # a Python float, which does not widen float32


@implements(np.astype)
def astype(x: Array, dtype: Any, copy: bool = True) -> Array:
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise TypeError(f"Cannot convert to {dtype}: only real numbers are supported. Use a float dtype.")
    return cast(x, dtype=dtype)


def storable(value: Array, dtype: Any) -> Array:
    """`value` in the dtype of the array that is to hold it, unless that would drop its gradient."""
    value = as_array(value)
    if value.dtype == dtype:
        return value
    if np.dtype(dtype).kind != "f" and is_differentiated(value):
        raise TypeError(f"Storing into an array of {dtype} would lose the gradient; give it a float dtype.")
    return astype(value, dtype)


# Comparisons, logic and bits, which have no derivative

less = elementwise("less", np.less, scalar=operator.lt)
less_equal = elementwise("less_equal", np.less_equal, scalar=operator.le)
greater = elementwise("greater", np.greater, scalar=operator.gt)
greater_equal = elementwise("greater_equal", np.greater_equal, scalar=operator.ge)
equal = elementwise("equal", np.equal, scalar=operator.eq)
not_equal = elementwise("not_equal", np.not_equal, scalar=operator.ne)
isnan = elementwise("isnan", np.isnan, scalar=math.isnan)
isinf = elementwise("isinf", np.isinf, scalar=math.isinf)
isfinite = elementwise("isfinite", np.isfinite, scalar=math.isfinite)
logical_not: Op = elementwise("logical_not", np.logical_not, scalar=operator.not_)
logical_and = elementwise("logical_and", np.logical_and)
logical_or = elementwise("logical_or", np.logical_or)
invert = elementwise("invert", np.invert)
bitwise_and = elementwise("bitwise_and", np.bitwise_and, scalar=operator.and_)
bitwise_or = elementwise("bitwise_or", np.bitwise_or, scalar=operator.or_)
bitwise_xor = elementwise("bitwise_xor", np.bitwise_xor, scalar=operator.xor)
left_shift = elementwise("left_shift", np.left_shift)
right_shift = elementwise("right_shift", np.right_shift)
