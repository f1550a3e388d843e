"""The rest of NumPy's elementwise functions, with rules that stay accurate in the tails at second order."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import elementwise as ew
from .dispatch import implements
from .elementwise import elementwise, keep, sigmoid, sqrt, step_function, where
from .record import NUMBERS, Array, Box, Op, Rule, as_array, dtype_of
from .roots import SQUARES, with_square

LN2, LN10 = math.log(2), math.log(10)


def compiled_as(ufunc: Any, formula: Callable[..., Array], *rules: Rule | None, **options: Any) -> Op:
    """Declare a ufunc that the compiler, which has no native form of it, computes by `formula`."""

    def kernel(*args: Array) -> Array:
        for arg in args:
            if isinstance(arg, Box):
                return formula(*args)
        return ufunc(*args)

    return implements(ufunc)(elementwise(ufunc.__name__, kernel, *rules, fused=True, **options))


def floating(x: Array) -> Array:
    """x in the dtype that a floating-point ufunc would give it."""
    if type(x) in NUMBERS or dtype_of(x).kind == "f":
        return x
    return ew.cast(x, dtype=np.result_type(dtype_of(x), np.float16))


# Powers and logarithms

positive = compiled_as(
    np.positive, lambda x: x.snapshot(), lambda g, out, x: g, scalar=operator.pos, zeros="routes"
)
square = compiled_as(
    np.square,
    lambda x: x * (x if x.dtype != bool else np.int8(1)),
    lambda g, out, x: g * 2 * x,
    scalar=lambda x: x * x,
)
implements(np.square)(lambda x: ew.raised(x, 2) if id(x) in SQUARES else square(x))
reciprocal = elementwise(
    "reciprocal", np.reciprocal, lambda g, out, x: -g * out * out, scalar=lambda x: 1 / x
)
cbrt = elementwise("cbrt", np.cbrt, lambda g, out, x: g / (3 * out * out), scalar=math.cbrt)
exp2 = elementwise("exp2", np.exp2, lambda g, out, x: g * LN2 * out, scalar=math.exp2)
log2 = elementwise("log2", np.log2, lambda g, out, x: g / LN2 / x, scalar=math.log2)
log10 = elementwise("log10", np.log10, lambda g, out, x: g / LN10 / x, scalar=math.log10)
ldexp: Op = elementwise(
    "ldexp", np.ldexp, lambda g, out, x, n: ldexp(g, n), None, scalar=lambda x, n: math.ldexp(x, int(n))
)


@implements(np.float_power)
def float_power(x: Array, y: Array) -> Array:
    x, y = [v if type(v) is float or dtype_of(v) == np.float64 else ew.astype(v, np.float64) for v in (x, y)]
    return ew.raised(x, y)


def _gap(x: Array, y: Array) -> Array:
    """x - y, except that inf - inf is 0, a tie, and -inf - -inf is -inf, so that neither side counts."""
    gap = x - y
    if type(gap) is np.ndarray and not np.isnan(gap).any():
        return gap
    return where((x != y) | ew.isfinite(x), gap, ew.minimum(x, 0))


@np.errstate(invalid="ignore")
def _logaddexp(x: Array, y: Array) -> Array:
    if type(x) is np.ndarray and x.size < 512 and not isinstance(y, Box):
        return np.logaddexp(x, y)  # starts faster, but is not vectorised: five times slower on large arrays
    x, y = floating(x), floating(y)
    return ew.maximum(x, y) + ew.log1p(ew.exp(-abs(_gap(x, y))))


def _log_sum_rules(scale: float) -> tuple[Rule, Rule]:
    def rule(g: Array, out: Array, x: Array, y: Array) -> Array:
        return g * sigmoid(_gap(x, y) if scale == 1 else _gap(x, y) * scale)

    return rule, lambda g, out, x, y: rule(g, out, y, x)


logaddexp = implements(np.logaddexp)(elementwise("logaddexp", _logaddexp, *_log_sum_rules(1), fused=True))
logaddexp2 = elementwise("logaddexp2", np.logaddexp2, *_log_sum_rules(LN2))

# Angles

one_minus_square = elementwise(  # the product is accurate near 1, and the rule near 0
    "one_minus_square", lambda x: (1 - x) * (1 + x), lambda g, out, x: g * -2 * x, fused=True
)
lorentzian = elementwise(  # its slope by the quotient rule would underflow long before it has to
    "lorentzian", lambda x: 1 / (1 + x * x), lambda g, out, x: g * -2 * (x * out) * out, fused=True
)
tan = elementwise("tan", np.tan, lambda g, out, x: g * (1 + out * out), scalar=math.tan)
arcsin = elementwise("arcsin", np.arcsin, lambda g, out, x: g / sqrt(one_minus_square(x)), scalar=math.asin)
arccos = elementwise("arccos", np.arccos, lambda g, out, x: -g / sqrt(one_minus_square(x)), scalar=math.acos)
arctan = elementwise("arctan", np.arctan, lambda g, out, x: g * lorentzian(x), scalar=math.atan)
sinh: Op = elementwise("sinh", np.sinh, lambda g, out, x: g * cosh(x), scalar=math.sinh)
cosh: Op = elementwise("cosh", np.cosh, lambda g, out, x: g * sinh(x), scalar=math.cosh)
arcsinh = elementwise("arcsinh", np.arcsinh, lambda g, out, x: g / hypot(x, 1.0), scalar=math.asinh)
arccosh = elementwise(
    "arccosh", np.arccosh, lambda g, out, x: g / (sqrt(x - 1) * sqrt(x + 1)), scalar=math.acosh
)
arctanh = elementwise("arctanh", np.arctanh, lambda g, out, x: g / one_minus_square(x), scalar=math.atanh)
implements(np.deg2rad, np.radians)(lambda x: floating(x) * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: floating(x) * (180 / math.pi))


@np.errstate(all="ignore")
def _hypot(x: Array, y: Array) -> Array:
    if type(x) is np.ndarray and x.size > 512 and x.dtype.char in "fd" and np.result_type(x, y) == x.dtype:
        squares = x * x + np.square(y, dtype=x.dtype)  # five times faster, where the squares are in range
        if squares.size and 1e-30 < squares.min() and squares.max() < 1e30:
            return np.sqrt(squares)
    return np.hypot(x, y)


@np.errstate(invalid="ignore")
def _direction(x: Array, y: Array) -> Array:
    length = _hypot(x, y)
    cosine = x / length
    if np.isnan(cosine).any():  # at the origin, or infinitely far from it
        cosine = np.where((length == 0) | np.isinf(x), np.sign(x), cosine).astype(cosine.dtype)
    return cosine


def _per_length(g: Array, x: Array, y: Array) -> Array:
    """g / hypot(x, y), and 0 at the origin, which has no direction."""
    length = hypot(x, y)
    return keep(g / length, length != 0)


direction: Op = elementwise(  # x / hypot(x, y), whose slope by the quotient rule would cancel for large x
    "direction",
    _direction,
    lambda g, out, x, y: _per_length(g * square(direction(y, x)), x, y),
    lambda g, out, x, y: _per_length(-g * out * direction(y, x), x, y),
)
hypot: Op = elementwise(
    "hypot",
    _hypot,
    lambda g, out, x, y: keep(g * direction(x, y), out != 0),
    lambda g, out, x, y: keep(g * direction(y, x), out != 0),
    scalar=math.hypot,
)


@implements(np.hypot)
def _length(x: Array, y: Array) -> Array:
    length = hypot(x, y)
    dtype = dtype_of(length)
    return with_square(length, lambda *sides: ew.add(*[square(ew.cast(v, dtype=dtype)) for v in sides]), x, y)


arctan2 = elementwise(
    "arctan2",
    np.arctan2,
    lambda g, out, y, x: _per_length(g * direction(x, y), x, y),
    lambda g, out, y, x: _per_length(-g * direction(y, x), x, y),
    scalar=math.atan2,
)


@np.errstate(all="ignore")
def _sinc_derivative(x: Array, order: float) -> Array:
    """The derivative of sin(t) / t at t = pi x: by Taylor's series near 0, where Leibniz's rule cancels."""
    n, t = int(order), math.pi * np.asarray(x)
    if n == 0:
        return np.sinc(x)
    sine, cosine = np.sin(t), np.cos(t)
    far = sine / t
    for k in range(1, n + 1):  # t f = sin t, differentiated k times
        far = ((sine, cosine, -sine, -cosine)[k % 4] - k * far) / t
    near: Array = 0
    for k in range(n % 2 + 24, -1, -2):
        near = near * t * t + (-1) ** ((n + k) // 2) / ((n + k + 1) * math.factorial(k))
    return math.pi**n * np.where(abs(t) < 2, near * t if n % 2 else near, far)


sinc_derivative: Op = elementwise(
    "sinc_derivative", _sinc_derivative, lambda g, out, x, order: g * sinc_derivative(x, order + 1), None
)
implements(np.sinc)(lambda x: sinc_derivative(x, 0))

# Steps, whose slope is 0, and what is left after them

ceil = step_function("ceil", np.ceil)
trunc = step_function("trunc", np.trunc)
rint = step_function("rint", np.rint)
floor_divide = step_function("floor_divide", np.floor_divide, 2, scalar=operator.floordiv)
rounded = step_function("round", lambda x, decimals: np.round(x, int(decimals)), 2)
_REMAINDER_RULES = lambda g, out, x, y: g, lambda g, out, x, y: -g * rint((x - out) / y)
remainder = elementwise("remainder", np.remainder, *_REMAINDER_RULES, scalar=operator.mod)
fmod = elementwise("fmod", np.fmod, *_REMAINDER_RULES)
binary_exponent = elementwise("binary_exponent", lambda x: np.frexp(x)[1])
implements(np.round, np.around)(lambda a, decimals=0: rounded(a, operator.index(decimals)))
implements(np.fix)(lambda x: trunc(x))
implements(np.divmod)(lambda x, y: (floor_divide(x, y), remainder(x, y)))


@implements(np.modf)
def modf(x: Array) -> tuple[Array, Array]:
    x = floating(x)
    whole = trunc(x)
    return where(ew.isinf(x), 0, x - keep(whole, ew.isfinite(x))), whole


@implements(np.frexp)
def frexp(x: Array) -> tuple[Array, Array]:
    exponent = binary_exponent(x)
    return ldexp(x, -exponent), exponent


# Selections and signs

fmax = elementwise("fmax", np.fmax, *ew.PICK_RULES, zeros="selects")
fmin = elementwise("fmin", np.fmin, *ew.PICK_RULES, zeros="selects")
copysign = elementwise(
    "copysign", np.copysign, lambda g, out, x, y: keep(g * ew.sign(x) * ew.sign(out), x != 0), None
)
heaviside = elementwise(
    "heaviside",
    np.heaviside,
    lambda g, out, x, y: keep(g, False),
    lambda g, out, x, y: keep(g, x == 0),
    zeros="selects",
)
nextafter = elementwise("nextafter", np.nextafter, lambda g, out, x, y: g, None, zeros="routes")
implements(np.fabs)(lambda x: ew.magnitude(floating(x)))
implements(np.conjugate, np.real)(lambda val: positive(val))
implements(np.angle)(lambda z, deg=False: arctan2(0.0, ew.stop_gradient(z)) * (180 / math.pi if deg else 1))
implements(np.real_if_close)(lambda a, tol=100: positive(a))


clip_between = elementwise(  # for constant bounds, low < high
    "clip_between",
    lambda x, low, high: ew.minimum(ew.maximum(x, low), high),
    lambda g, out, x, low, high: ew.share(g, (x == out) | (x != x), (x == low) | (x == high)),
    None,
    None,
    fused=True,
    zeros="selects",
)


@implements(np.clip)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    """On a bound, the element and the bound share the gradient, as in np.maximum."""
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if low is None or high is None:
        return positive(a) if low is high else ew.maximum(a, low) if high is None else ew.minimum(a, high)
    if type(low) in NUMBERS and type(high) in NUMBERS and low < high:
        return clip_between(a, low, high)
    clipped = ew.minimum(ew.maximum(a, low), high)
    # Between equal bounds, `a` has no say even where it ties with them.
    return where(ew.logical_and(ew.equal(low, high), ew.equal(a, high)), high, clipped)


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    if dtype_of(x).kind != "f":
        return x.copy()
    limit = float(np.finfo(dtype_of(x)).max)
    y = where(x == math.inf, limit if posinf is None else posinf, x)
    y = where(ew.isnan(x), nan, where(x == -math.inf, -limit if neginf is None else neginf, y))
    y = y if dtype_of(y) == dtype_of(x) else ew.cast(y, dtype=dtype_of(x))
    if copy:
        return y
    x[...] = y
    return x


# Tests and whole numbers

for _ufunc in (np.signbit, np.spacing, np.logical_xor, np.gcd, np.lcm, np.bitwise_count):
    elementwise(_ufunc.__name__, _ufunc)
implements(np.isposinf)(lambda x: x == math.inf)
implements(np.isneginf)(lambda x: x == -math.inf)


@implements(np.isclose)
@np.errstate(invalid="ignore")
def isclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    a, b = [ew.stop_gradient(x if type(x) in NUMBERS else as_array(x)) for x in (a, b)]
    b = b * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & ew.isfinite(b) | (a == b)
    return close | ew.isnan(a) & ew.isnan(b) if equal_nan else close
