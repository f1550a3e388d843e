"""Rows for the functions that work element by element."""

import numpy as np
from hypothesis import strategies as st
from operation_inputs import with_nans
from operation_table import Row

from tinygrad_bp.check.strategies import Domain, broadcastable_shapes, operands
from tinygrad_bp.ops import elementwise as ew
from tinygrad_bp.ops import ufuncs

FAMILY = "Elementwise"


def floats(*domains):
    return operands(*domains, shapes=broadcastable_shapes(len(domains), max_dims=2, min_side=0))


def whole(count):
    return floats(*[(0, 9)] * count).map(lambda arrays: tuple(array.astype(int) for array in arrays))


def last_as(convert, inputs):
    return inputs.map(lambda arrays: (*arrays[:-1], np.asarray(convert(arrays[-1]))))


def with_gaps(array):
    return np.select([array > 2, array < -2, array == 1], [np.inf, -np.inf, np.nan], array)


DOMAINS = {
    ("real",): "negative positive square exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh absolute fabs",
    ("nonzero",): "reciprocal cbrt",
    ("positive",): "log log2 log10 log1p sqrt",
    ("unit",): "tan arcsin arccos arctanh",
    ("above_one",): "arccosh",
    ("real", "real"): "add subtract multiply maximum minimum fmax fmin hypot logaddexp logaddexp2 heaviside",
    ("real", "nonzero"): "divide copysign",
    ("nonzero", "real"): "arctan2",
    ("positive", "real"): "power float_power",
}
WITHOUT_GRADIENT = {
    floats("real"): "signbit spacing logical_not",
    last_as(with_gaps, floats("real")): "isnan isinf isfinite isposinf isneginf",
    floats(
        "real", "real"
    ): "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor",
    whole(1): "invert bitwise_count",
    whole(2): "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm",
}
REAL, MASKED = floats("real"), last_as(lambda x: x >= 0, floats("real", "real"))

ROWS = [
    *[
        Row(getattr(np, name), floats(*domains))
        for domains, names in DOMAINS.items()
        for name in names.split()
    ],
    *[
        Row(getattr(np, name), inputs, gradient=False, scalar=True)
        for inputs, names in WITHOUT_GRADIENT.items()
        for name in names.split()
    ],
    Row(np.power, REAL, {"n": st.integers(0, 4)}, lambda x, n: np.power(x, n), label="whole", scalar=True),
    Row(np.power, last_as(np.int8, floats("real", (0, 4))), label="whole array"),
    Row(np.deg2rad, REAL, aliases=(np.radians,)),
    Row(np.rad2deg, REAL, aliases=(np.degrees,)),
    Row(np.conjugate, REAL, aliases=(np.real,)),
    Row(np.real_if_close, REAL, scalar=True),
    Row(np.sinc, REAL, scalar=True),
    *[Row(f, REAL, jumps=True) for f in (np.sign, np.floor, np.ceil, np.trunc, np.rint, np.modf)],
    *[
        Row(f, floats("real", "nonzero"), jumps=True)
        for f in (np.floor_divide, np.remainder, np.fmod, np.divmod)
    ],
    Row(np.frexp, floats("nonzero"), jumps=True),
    Row(np.ldexp, last_as(np.int32, floats("real", "real"))),
    Row(np.nextafter, floats("real", "real")),
    Row(np.round, REAL, {"decimals": st.integers(-1, 0)}, aliases=(np.around,), jumps=True, scalar=True),
    Row(np.fix, REAL, jumps=True, scalar=True),
    Row(
        np.isclose, floats("real", "real"), {"atol": st.sampled_from([0, 1.001])}, gradient=False, scalar=True
    ),
    Row(np.clip, floats("real", "real", "real"), scalar=True),
    Row(
        np.clip,
        REAL,
        {"a_min": st.sampled_from([-1, None]), "a_max": st.just(1.5)},
        label="numbers",
        scalar=True,
    ),
    Row(np.nan_to_num, REAL, scalar=True),
    Row(
        np.nan_to_num,
        REAL,
        call=lambda x: np.nan_to_num(np.where(x > 1.5, np.inf, with_nans(x)), posinf=2),
        label="gaps",
    ),
    Row(
        np.where,
        last_as(lambda x: x >= 0, floats("real", "real", "real")),
        call=lambda x, y, c: np.where(c, x, y),
        scalar=True,
    ),
    Row(np.astype, REAL, call=lambda x: np.astype(x, np.float64)),
    Row(np.astype, REAL, call=lambda x: np.astype(x, np.int32), label="int", gradient=False),
    Row(ew.keep, MASKED, reference=lambda x, mask: np.where(mask, x, 0)),
    Row(ew.relu, REAL, reference=lambda x: np.maximum(x, 0)),
    Row(ew.sigmoid, REAL, reference=lambda x: (1 + np.tanh(x / 2)) / 2),
    Row(ew.sech_squared, REAL, reference=lambda x: 1 - np.tanh(x) ** 2),
    Row(ew.stop_gradient, REAL, reference=lambda x: x, gradient=False),
    Row(
        ew.to_number,
        operands("real", shapes=[()]),
        reference=float,
        gradient=False,
        float32=False,
        static=False,
    ),
    Row(ufuncs.lorentzian, REAL, reference=lambda x: np.cos(np.arctan(x)) ** 2),
    Row(ufuncs.one_minus_square, REAL, reference=lambda x: 1 - x * x),
    Row(
        ufuncs.direction, floats("real", Domain(-3, 3, avoid=(0,))), reference=lambda x, y: x / np.hypot(x, y)
    ),
]
