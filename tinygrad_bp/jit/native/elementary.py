"""exp, log, tanh and their kin on whole vectors: a range reduction, then a Taylor polynomial.

A call to the C library would take one lane at a time. Each function is within 4 ulp over the whole range, and
treats NaN, infinities, zeros and subnormal numbers as NumPy does.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .ir import FLOAT32, FLOAT64, INT32, INT64, Vector

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")


def _pieces(number: Fraction, *bits: int) -> list[float]:
    """Floats that add up to `number`. All but the last are short, so their small multiples are exact."""
    pieces = []
    for count in bits:
        fraction, exponent = math.frexp(number)
        pieces.append(math.ldexp(round(math.ldexp(fraction, count)), exponent - count))
        number -= Fraction(pieces[-1])
    return [*pieces, float(number)]


_LN2_PIECES = {FLOAT32: _pieces(_LN2, 12), FLOAT64: _pieces(_LN2, 32)}
_HALF_PI_PIECES = _pieces(_HALF_PI, 33, 33, 33)


def _by_width(x: Vector, single: float, double: float) -> float:
    return single if x.dtype == FLOAT32 else double


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """c0 + c1 x + ..., as even and odd halves in x**2, which halves the chain of dependent operations."""
    square = x * x
    pairs = [
        x.times_plus(coefficients[at + 1], coefficients[at])
        if at + 1 < len(coefficients)
        else x.like(coefficients[at])
        for at in range(0, len(coefficients), 2)
    ]
    total = pairs.pop()
    for pair in reversed(pairs):
        total = total.times_plus(square, pair)
    return total


def _at_most(x: Vector, limit: float) -> Vector:
    return x.compare("gt", limit).select(limit, x)  # NaN stays NaN


def _at_least(x: Vector, limit: float) -> Vector:
    return x.compare("lt", limit).select(limit, x)


def _nearest(x: Vector, factor: float) -> tuple[Vector, Vector]:
    """x * factor rounded, as a float and as an integer: adding 1.5 * 2**mantissa gives both."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.times_plus(factor, shift)
    integers = INT32 if x.dtype == FLOAT32 else INT64
    return shifted - shift, shifted.view(integers) - int(x.dtype.type(shift).view(integers))


def _two_to(exponent: Vector, dtype: np.dtype) -> Vector:
    info = np.finfo(dtype)
    return ((exponent + (info.maxexp - 1)) << info.nmant).view(dtype)


def _reduced_exp(x: Vector) -> tuple[Vector, Vector]:
    """(n, p) with exp(x) = 2**n * (1 + p), from x = n ln 2 + r and p = expm1(r)."""
    whole, exponent = _nearest(x, 1 / math.log(2))
    for piece in _LN2_PIECES[x.dtype]:
        x = whole.times_plus(-piece, x)
    terms = [1 / math.factorial(power) for power in range(2, int(_by_width(x, 8, 14)))]
    return exponent, (x * x).times_plus(_polynomial(x, terms), x)


def _scaled(x: Vector, exponent: Vector) -> Vector:
    half = exponent >> 1  # in two steps, to reach subnormal results and the largest ones
    return x * _two_to(half, x.dtype) * _two_to(exponent - half, x.dtype)


def exp(x: Vector) -> Vector:
    exponent, p = _reduced_exp(_at_least(_at_most(x, _by_width(x, 89, 710)), _by_width(x, -105, -746)))
    return _scaled(p + 1, exponent)


def _moderate_expm1(x: Vector) -> Vector:
    """expm1 for |x| <= 80."""
    exponent, p = _reduced_exp(x)
    scale = _two_to(exponent, x.dtype)
    return scale.times_plus(p, scale - 1)


def expm1(x: Vector) -> Vector:
    result = x.compare("gt", 40).select(exp(x), _moderate_expm1(_at_least(_at_most(x, 40), -40)))
    return result.call("copysign", x)


def tanh(x: Vector) -> Vector:
    t = _moderate_expm1(_at_most(abs(x), 20) * 2)  # through expm1, so no digits are lost near 0
    return (t / (t + 2)).call("copysign", x)


def sech_squared(x: Vector) -> Vector:
    exponent, p = _reduced_exp(_at_most(abs(x), _by_width(x, 54, 375)) * -2)
    e = _scaled(p + 1, exponent)
    return 4 * e / (e + 2).times_plus(e, 1)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def log(x: Vector) -> Vector:
    # x = 2**n * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh(s) with s = (m - 1) / (m + 1).
    info, integers = np.finfo(x.dtype), INT32 if x.dtype == FLOAT32 else INT64
    subnormal = x.compare("lt", float(info.tiny))
    bits = subnormal.select(x * 2.0**60, x).view(integers)
    exponent = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integers))) >> info.nmant
    f = (bits - (exponent << info.nmant)).view(x.dtype) - 1
    n = exponent.to(INT32).to(x.dtype) - subnormal.select(x.like(60), 0)
    s = f / (f + 2)
    z = s * s
    tail = z * _polynomial(z, [2 / power for power in range(3, int(_by_width(x, 11, 23)), 2)])
    high, low = _LN2_PIECES[x.dtype]
    result = n.times_plus(high, f + n.times_plus(low, s * (tail - f)))  # 2 s = f - s f
    special = x.compare("eq", 0).select(-math.inf, x.compare("lt", 0).select(math.nan, x))
    return (x.compare("gt", 0) & x.compare("lt", math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    u = 1 + x
    lost = (x - (u - 1)) / u  # the first-order effect of rounding 1 + x
    result = log(u) + (u.compare("gt", 0) & u.compare("lt", math.inf)).select(lost, 0)
    return x.compare("eq", 0).select(x, result)


def _sine(x: Vector, quarter_turns: int, name: str) -> Vector:
    """sin(x + quarter_turns * pi/2), from x = n pi/2 + r. Huge arguments go to the C library."""
    r = x.to(FLOAT64)
    whole, turns = _nearest(r, 2 / math.pi)
    for piece in _HALF_PI_PIECES:
        r = whole.times_plus(-piece, r)
    r, turns = r.to(x.dtype), turns.to(INT32) + quarter_turns
    z = r * r
    orders = range(1, int(_by_width(x, 6, 9)))
    sine = (r * z).times_plus(_polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in orders]), r)
    cosine = z.times_plus(_polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in orders]), 1)
    result = (turns & 1).to(np.dtype(bool)).select(cosine, sine)
    result = (turns & 2).to(np.dtype(bool)).select(-result, result)
    if not quarter_turns:
        result = x.compare("eq", 0).select(x, result)
    huge = abs(x).compare("gt", 1e6)
    return x.function.when(huge.any(), lambda: huge.select(x.call(name), result), otherwise=result)


def sin(x: Vector) -> Vector:
    return _sine(x, 0, "sin")


def cos(x: Vector) -> Vector:
    return _sine(x, 1, "cos")
