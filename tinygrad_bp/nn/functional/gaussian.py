"""The standard normal distribution function, from arithmetic and exp alone, so that it compiles.

For z >= 0 the tail is exp(-z**2 / 2) * P(t) / (z + 5) with t = (z - 5) / (z + 5). P is nearly constant, so a
short polynomial gives small relative errors all the way to underflow. The coefficients, highest power first,
are mpmath's `chebyfit` of P at 50 digits, for z up to 39 (error 4e-17) and up to 15 (error 4e-8).
"""

import math

import numpy as np

from ...ops.elementwise import cast, elementwise, exp
from ...ops.record import Array, as_array

_DOUBLE = (
    2.224938767716443e-09, 7.630410417873182e-09, -1.0618274174239376e-08, -6.667529339227571e-08,
    4.375841598285575e-08, 4.3443907263764586e-07, -3.374965203524632e-07, -2.7703209441469523e-06,
    3.981182741532577e-06, 1.668170360977268e-05, -4.9762853165030135e-05, -5.937586616736071e-05,
    0.000544899062695852, -0.0007978693748911934, -0.002993376769094473, 0.020795066797569855,
    -0.06911863870647982, 0.1650203661705007, -0.3135331566712971, 0.49530561596997413, -0.6653825028900567,
    0.769193049750063,
)  # fmt: skip
_SINGLE = (
    0.0003950648572, -0.0009888279504, -0.002960996177, 0.02088904463, -0.06911326651, 0.1650039256,
    -0.3135345257, 0.4953066195, -0.6653824588, 0.7691930396,
)  # fmt: skip
_BLOCK = 1 << 14  # elements; the fifty passes over a block this size stay in the cache


def _cdf(x: Array) -> Array:
    limit, coefficients = (39, _DOUBLE) if x.dtype.itemsize > 4 else (15, _SINGLE)
    z = np.minimum(abs(x), limit)
    shifted = z + 5
    t = (z - 5) / shifted
    polynomial = coefficients[0] * t + coefficients[1]
    for coefficient in coefficients[2:]:
        polynomial = polynomial * t + coefficient
    tail = np.exp(-0.5 * z * z) * polynomial / shifted
    return abs(cast(x > 0, dtype=x.dtype) - tail)


def _blockwise_cdf(x: Array) -> Array:
    x = as_array(x)
    if x.dtype.kind != "f":
        x = cast(x, dtype=np.dtype(float))
    if type(x) is not np.ndarray or x.size <= _BLOCK:
        return _cdf(x)
    blocks = np.array_split(x.reshape(-1), math.ceil(x.size / _BLOCK))
    return np.concatenate([_cdf(block) for block in blocks]).reshape(x.shape)


normal_cdf = elementwise(
    "normal_cdf",
    _blockwise_cdf,
    lambda g, out, x: g * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
    scalar=lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    fused=True,
)
