"""Whole kinds of fault, across the operations: ties, tails, zeros, and NaN in what was not selected."""

import itertools
import math
import warnings

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.ops import elementwise as ew
from tinygrad_bp.ops import roots

F = tb.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
nan, inf = math.nan, math.inf


def by_reverse(f):
    def jacobian(x):
        y = f(x)
        rows = [tb.grad(lambda x, i=i: np.reshape(f(x), -1)[i])(x) for i in range(np.size(y))]
        return np.reshape(np.stack(rows), np.shape(y) + np.shape(x))

    return jacobian


def by_forward(f):
    def jacobian(x):
        units = np.eye(np.size(x)).reshape(-1, *np.shape(x))
        columns = [tb.jvp(f, (x,), (unit,))[1] for unit in units]
        return np.reshape(np.stack(columns, -1), np.shape(columns[0]) + np.shape(x))

    return jacobian


MODES = by_reverse, by_forward


def assert_derivatives(f, x, first, second=None, rtol=1e-12, atol=0, compiled=True):
    """In both modes and compiled, and at second order in all four pairings of the modes."""
    x = np.array(x, float)
    if compiled:
        native = tb.compile(by_reverse(f), quiet=True)
        np.testing.assert_allclose([native(x) for _ in range(3)][-1], first, rtol, atol, equal_nan=False)
    for inner in MODES:
        np.testing.assert_allclose(inner(f)(x), first, rtol, atol, equal_nan=False, err_msg=inner.__name__)
        for outer in MODES if second is not None else ():
            label = f"{outer.__name__} of {inner.__name__}"
            np.testing.assert_allclose(outer(inner(f))(x), second, rtol, atol, equal_nan=False, err_msg=label)


# The fast paths that large arrays take

LARGE = {
    "where": lambda x: np.where(x > 0, x, np.where(x < -1, 2.0, x[:, :1])),
    "clip": lambda x: np.clip(np.round(x) + x * (x > 0), -1, 1),
    "hypot": lambda x: np.hypot(x, 1.5) + np.arctan2(x, x[:, ::-1]) + np.hypot(x * 1e20, 1) * 1e-20,
    "logaddexp": lambda x: np.logaddexp(x, np.where(x > 1, -inf, x[:, ::-1])),
    "cumprod": lambda x: np.cumprod(x * (x < 1), 1) + np.cumprod(x, 1),
    "accumulate": lambda x: np.logaddexp.accumulate(x, 1) + np.maximum.accumulate(x, 1),
    "take": lambda x: x.T[[0, 3, 3, -1, 0]].T,
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_array_gives_what_its_parts_give(name, dtype):
    def both(x):
        y, pull = tb.vjp(LARGE[name], x)
        return np.stack([y, pull(np.cos(x))[0]])

    x = np.random.default_rng(0).normal(size=(1000, 5)).astype(dtype)
    parts = np.concatenate([both(part) for part in np.split(x, 20)], axis=1)
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(both(x), parts, tolerance, tolerance, equal_nan=False, strict=True)


# Empty and size-one axes

ALONG_AN_AXIS = [
    *[
        getattr(np, prefix + name)
        for prefix in ("", "nan")
        for name in "sum mean prod var std max median".split()
    ],
    *[
        np.ptp,
        np.average,
        np.cumsum,
        np.cumprod,
        np.sort,
        np.diff,
        np.trapezoid,
        np.flip,
        np.unwrap,
        tb.logsumexp,
    ],
    *[np.maximum.accumulate, np.logaddexp.accumulate, np.hypot.reduce],
    lambda x, axis: np.quantile(x, [0.2, 1], axis),
    lambda x, axis: np.nanquantile(x, 0.3, axis),
    lambda x, axis: np.quantile(x, np.linspace(0, 1, 6), axis),
    lambda x, axis: np.partition(x, 0, axis),
    lambda x, axis: np.take_along_axis(x, np.argsort(x, axis), axis),
    lambda x, axis: np.roll(x, 2, axis),
]


def has_a_value(f, shape):
    try:
        with warnings.catch_warnings(action="ignore"):
            return f(np.ones(shape), axis=-1) is not None
    except (ValueError, IndexError, ZeroDivisionError):
        return False


THIN = itertools.product(ALONG_AN_AXIS, [(0, 3), (2, 0), (0, 0), (1, 1), (2, 1)])


@pytest.mark.parametrize("f, shape", [case for case in THIN if has_a_value(*case)])
def test_empty_and_size_one_axes(f, shape):
    x = np.ones(shape, np.float32)
    along = lambda x: f(x, axis=-1)
    y, pull = tb.vjp(along, x)
    assert y.shape == along(x).shape
    np.testing.assert_allclose(y, along(x), rtol=1e-6)
    gradient, tangent = pull(np.ones_like(y))[0], tb.jvp(along, (x,), (x,))[1]
    assert (gradient.shape, gradient.dtype, tangent.shape) == (shape, np.float32, y.shape)
    if x.size:
        slope = (along(x.astype(float) + 1e-6) - along(x.astype(float))).sum() / 1e-6
        assert gradient.sum() == pytest.approx(slope, abs=1e-5) == tangent.sum()


# Ties

PICKERS = {
    "max": np.max,
    "min": np.min,
    "ptp": np.ptp,
    "sort": np.sort,
    "median": np.median,
    "nanmedian": np.nanmedian,
    "nanmax": np.nanmax,
    "nanmin": np.nanmin,
    "quantile": lambda x: np.quantile(x, [0.3, 1.0]),
    "many quantiles": lambda x: np.quantile(x, np.linspace(0, 1, 6)),
    "percentile": lambda x: np.percentile(x, 40, method="higher"),
    "partition": lambda x: np.partition(x, 1)[1],
    "maximum.accumulate": np.maximum.accumulate,
    "fmin.accumulate": np.fmin.accumulate,
    "maximum.reduceat": lambda x: np.maximum.reduceat(x, [0, 1]),
    "maximum": lambda x: np.maximum(x[0], x[1:]),
    "minimum": lambda x: np.minimum(x[0], x[1:]),
    "fmax": lambda x: np.fmax(x[0], x[1:]),
    "fmin": lambda x: np.fmin(x[0], x[1:]),
    "clip": lambda x: np.clip(x[1:], x[0], 9),
    "pad": lambda x: np.pad(x, 1, "maximum") + np.pad(x, 1, "median"),
}


@pytest.mark.parametrize("name", PICKERS)
@given(st.lists(st.sampled_from([0.0, 1.0, 2.0]), min_size=2, max_size=4))
def test_ties_get_the_mean_over_every_way_of_breaking_them(name, values):
    f, x = PICKERS[name], np.array(values)
    steps = np.eye(len(x)) / 1024
    broken = [x + np.array(order) / 16 for order in itertools.permutations(range(len(x)))]
    slopes = [np.stack([(f(near + step) - f(near)) * 1024 for step in steps], -1) for near in broken]
    assert_derivatives(f, x, np.mean(slopes, axis=0), atol=1e-11, compiled=values == [0, 0])


def test_ties_elsewhere():
    assert_derivatives(lambda x: np.clip(x, 0, 1), [0, 1, 0.5, 2], np.diag([0.5, 0.5, 1, 0]))
    assert_derivatives(lambda x: np.clip(x, 1, 1), [0, 1, 2], np.zeros((3, 3)))
    assert_derivatives(lambda x: np.clip(x, x, x), 1, 1)
    assert_derivatives(np.unique, [2, 1, 2], [[0, 1, 0], [0.5, 0, 0.5]])
    assert_derivatives(lambda x: np.max(x, initial=1), [1, 1, 1], [0.25] * 3)
    assert_derivatives(np.max, [inf, 1, inf], [0.5, 0, 0.5])
    assert_derivatives(tb.logsumexp, [inf, 1, inf], [0.5, 0, 0.5])
    assert_derivatives(lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]), [0, 1, 2], np.diag([0.5, 2, 1.5]))
    assert_derivatives(lambda q: np.quantile([1.0, 3.0, 5.0], q), [0, 0.5, 1], 4 * np.eye(3))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(abs(x - 0.1)),
        lambda x: np.sum(np.fabs(x - 0.1)),
        lambda x: np.sum(np.copysign(x - 0.1, -1)),
        lambda x: np.sum(ew.relu(x - 0.1)),
        lambda x: np.hypot(x[0] - 0.1, x[1] - 0.1),
        lambda x: np.arctan2(x[0] - 0.1, x[1] - 0.1),
        np.std,
        np.nanstd,
        np.ptp,
    ],
)
def test_a_kink_at_a_minimum_has_no_slope_and_no_curvature(f):
    assert_derivatives(f, [0.1] * 3, np.zeros(3), np.zeros((3, 3)))  # the mean of these rounds away from 0.1


def squared_norm(x):
    return np.linalg.norm(x) ** 2


CENTRING = np.eye(3) - 1 / 3


@pytest.mark.parametrize(
    "f, hessian",
    [
        (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(3)),
        (lambda x: np.square(np.linalg.norm(x[None], "fro")), 2 * np.eye(3)),
        (lambda x: tb.vmap(squared_norm)(x[None])[0], 2 * np.eye(3)),
        (lambda x: np.hypot.reduce(x) ** 2, 2 * np.eye(3)),
        (lambda x: np.sum(abs(x) ** 2 + np.power(np.fabs(x), 2.0)), 4 * np.eye(3)),
        (lambda x: np.sum(np.hypot(x, 0) ** 2), 2 * np.eye(3)),
        (lambda x: np.std(x) ** 2, 2 / 3 * CENTRING),
        (lambda x: np.nanstd(x, ddof=1) ** 2, CENTRING),
    ],
)
def test_the_square_of_a_norm_is_smooth_at_zero(f, hessian):
    assert_derivatives(f, np.zeros(3), np.zeros(3), hessian)
    compiled = tb.compile(tb.hessian(f))
    np.testing.assert_allclose([compiled(np.full(3, x)) for x in (2.0, 1.0, 0.0)][-1], hessian, atol=1e-15)


def test_higher_even_powers_of_a_norm():
    f = lambda x: abs(x) ** 4
    for expected in (0, 0, 0, 24):
        f = tb.grad(f)
        assert f(0.0) == expected
    assert tb.grad(lambda x: abs(x) ** 3 + abs(x) ** -2)(-1.0) == -1


def test_the_square_of_a_norm_follows_assignments():
    def root_changed(x):
        size = abs(x)
        size += 1
        return size**2

    def arguments_changed(x):
        side, other = x * 1, np.array(4.0)
        size = np.hypot(side, other)
        side *= 5
        other *= 5
        return size**2

    assert tb.value_and_grad(root_changed)(3.0) == (16, 8)
    assert tb.value_and_grad(arguments_changed)(3.0) == (25, 6)
    assert not roots.SQUARES


def test_reductions_of_a_single_element():
    assert_derivatives(np.hypot.reduce, [-3], [-1])
    assert_derivatives(lambda x: np.sum(x, axis=0) * np.max(x, axis=-1), 3, 6, 2)


def test_smooth_functions_have_no_false_kink():
    pair = np.array([[1, -1], [-1, 1]])
    for f in (lambda x: np.logaddexp(x[0], x[1]), tb.logsumexp, lambda x: np.logaddexp.accumulate(x)[1]):
        assert_derivatives(f, [3, 3], [0.5, 0.5], pair / 4)
    assert_derivatives(lambda x: np.logaddexp2(x[0], x[1]), [3, 3], [0.5, 0.5], pair * math.log(2) / 4)
    assert_derivatives(np.var, [3, 3], [0, 0], pair / 2)
    assert_derivatives(np.nanvar, [3, 3], [0, 0], pair / 2)
    assert_derivatives(np.hypot.reduce, [0, 0, 2], [0, 0, 1], np.diag([0.5, 0.5, 0]))
    assert_derivatives(np.sinc, 0, 0, -(math.pi**2) / 3)
    assert_derivatives(lambda x: np.corrcoef(x, [1, 2, 4])[0, 1], [1, 2, 4], np.zeros(3), atol=1e-15)


# Tails and cancellation, against derivatives taken with 400 digits

TINY, NEAR_ONE = [1e-30, -1e-9, 1e-3], [1 - 2**-40, -1 + 2**-50]
TAILS = {
    np.tanh: (mpmath.tanh, [*TINY, 20, -45, 300]),
    ew.sigmoid: (lambda x: 1 / (1 + mpmath.exp(-x)), [40, -40, 700, -700]),
    np.expm1: (mpmath.expm1, [*TINY, -40, -700]),
    np.log1p: (mpmath.log1p, [*TINY, NEAR_ONE[1], 1e50]),
    np.log: (mpmath.log, [1e-150, 1e50]),
    np.log2: (lambda x: mpmath.log(x, 2), [1e-150, 1e50]),
    np.log10: (mpmath.log10, [1e-150, 1e50]),
    np.exp2: (lambda x: 2**x, [-1000, 1000]),
    np.sqrt: (mpmath.sqrt, [1e-150, 1e50]),
    np.cbrt: (mpmath.cbrt, [1e-150, 1e50]),
    np.reciprocal: (lambda x: 1 / x, [1e-100, 1e50]),
    np.sin: (mpmath.sin, [*TINY, math.pi / 2, 1e15]),
    np.cos: (mpmath.cos, [*TINY, math.pi / 2, 1e15]),
    np.tan: (mpmath.tan, [*TINY, math.pi / 2]),
    np.sinh: (mpmath.sinh, [*TINY, 700]),
    np.cosh: (mpmath.cosh, [*TINY, -700]),
    np.arcsin: (mpmath.asin, TINY + NEAR_ONE),
    np.arccos: (mpmath.acos, TINY + NEAR_ONE),
    np.arctanh: (mpmath.atanh, TINY + NEAR_ONE),
    np.arctan: (mpmath.atan, [*TINY, 1e10, -1e90]),
    np.arcsinh: (mpmath.asinh, [*TINY, 1e10, -1e150, 1e200]),
    np.arccosh: (mpmath.acosh, [1 + 2**-50, 1e150, 1e200]),
    np.sinc: (mpmath.sincpi, [*TINY, 0.1, 0.63, 0.64, 30.25]),
}


@pytest.mark.parametrize("f", TAILS, ids=lambda f: getattr(f, "name", None) or f.__name__)
def test_tails_of_one_argument(f):
    exact, points = TAILS[f]
    for x in points:
        with mpmath.workdps(400):
            step = abs(mpmath.mpf(x)) / 10**40
            first, second = [float(mpmath.diff(exact, mpmath.mpf(x), n, h=step)) for n in (1, 2)]
        assert_derivatives(f, x, first, second)
        value = tb.Value(x)
        f(value).backward()
        assert value.grad == pytest.approx(first, rel=1e-12, abs=0)


def log_sum(x, y):
    return mpmath.log(mpmath.exp(x) + mpmath.exp(y))


FAR_APART = [(0, -40), (300, 1), (1e15, 1e15 + 2)]
LOPSIDED = [(1e10, 1), (1e-100, 3e-100), (-1e100, 2e99), (1e-9, -1)]


@pytest.mark.parametrize(
    "f, exact, points",
    [
        (lambda v: np.logaddexp(v[0], v[1]), log_sum, FAR_APART),
        (tb.logsumexp, log_sum, FAR_APART),
        (np.logaddexp.reduce, log_sum, FAR_APART),
        (lambda v: np.logaddexp.accumulate(v)[1], log_sum, FAR_APART),
        (lambda v: np.logaddexp2(v[0], v[1]), lambda x, y: mpmath.log(2**x + 2**y, 2), FAR_APART),
        (lambda v: np.hypot(v[0], v[1]), mpmath.hypot, [*LOPSIDED, (3e200, 4e200), (3e-200, 4e-200)]),
        (lambda v: np.arctan2(v[0], v[1]), mpmath.atan2, LOPSIDED),
        (np.var, lambda x, y: (x - y) ** 2 / 4, [(1e15, 1e15 + 0.125)]),
    ],
)
def test_tails_of_two_arguments(f, exact, points):
    for point in points:
        with mpmath.workdps(400):
            at = tuple(map(mpmath.mpf, point))
            partial = lambda *orders, at=at: float(mpmath.diff(exact, at, orders, h=abs(at[1]) / 10**60))
            first, value = [partial(1, 0), partial(0, 1)], float(exact(*at))
            second = [[partial(2, 0), partial(1, 1)], [partial(1, 1), partial(0, 2)]]
        assert f(tb.Tensor(point, dtype=float)).item() == pytest.approx(value, rel=1e-14, abs=0)
        assert_derivatives(f, point, first, second)


def test_extreme_scales_neither_overflow_nor_underflow():
    assert_derivatives(lambda v: v[0] / v[1], [1e200, 1e200], [1e-200, -1e-200])
    assert_derivatives(lambda v: np.arctan2(v[0], v[1]), [1e-200, 1e-200], [5e199, -5e199])
    assert_derivatives(np.prod, [1e-200, 1e-200, 1e100], [1e-100, 1e-100, 0])
    assert_derivatives(lambda x: np.cumprod(x)[-1], [1e-200, 1e-200, 1e100], [1e-100, 1e-100, 0])
    assert_derivatives(np.std, 1e15 + np.array([0, 0.125, 0.125]), np.array([-2, 1, 1]) / 18**0.5)
    for std, scale in itertools.product((np.std, np.nanstd), (1e-200, 1e200)):
        curvature = np.outer([1, -2, 1], [1, -2, 1]) / 6**1.5 / scale
        slope = np.array([-1, 0, 1]) / 6**0.5
        assert_derivatives(std, np.array([0, 1, 2]) * scale, slope)
        np.testing.assert_allclose(tb.hessian(std)(np.array([0, 1, 2]) * scale), curvature, rtol=1e-12)
    assert_derivatives(lambda x: np.log(np.std(x)), [0, 2e-200], [-5e199, 5e199])
    assert_derivatives(lambda x: np.cumprod(x)[-1] * 1e200, [1e70, 1e70], [1e270, 1e270])
    assert_derivatives(lambda x: np.cumprod(x)[-1] * 1e-250, [1e-140, 1], [1e-250, 0])
    assert_derivatives(lambda x: F.rms_norm(x, 2)[0], [1e200, 1e200], [5e-201, -5e-201])
    assert_derivatives(lambda v: np.hypot(v[0], v[1]), [-inf, 1], [-1, 0])


@pytest.mark.parametrize("ufunc, base", [(np.logaddexp, math.e), (np.logaddexp2, 2.0)])
def test_a_running_log_sum_ignores_a_common_offset(ufunc, base):
    gaps = np.array([0, 2, 1, -inf, 3])
    shares = np.tril(np.ones((5, 5)) * base**gaps)
    assert_derivatives(ufunc.accumulate, 1e15 + gaps, shares / shares.sum(1, keepdims=True))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32])
def test_a_narrow_constant_costs_a_power_no_digits(dtype):
    assert_derivatives(lambda y: np.array(200, dtype) ** y, 1, 200 * math.log(200), 200 * math.log(200) ** 2)
    y = np.array(1e-3).astype(dtype)
    assert_derivatives(lambda x: x**y, 1e20, float(y) * 1e20 ** float(y) / 1e20)


@pytest.mark.parametrize("dtype, rows", [(np.float32, 200_000), (np.float16, 4096)])
@pytest.mark.parametrize(
    "spread",
    [
        lambda b, rows: b + np.zeros((rows, 2), b.dtype),
        lambda b, rows: b[:, None] + np.zeros((rows, 2), b.dtype).T,
        lambda b, rows: b[:, None] + np.zeros((2, rows // 8, 8), b.dtype).transpose(2, 0, 1),
        lambda b, rows: b[:, None] + np.zeros((rows // 8, 2, 8), b.dtype),
        lambda b, rows: np.tile(b, rows),
        lambda b, rows: b[np.arange(2 * rows) % 2],
    ],
)
def test_a_gradient_summed_over_many_rows_keeps_its_digits(spread, dtype, rows):
    gradient = tb.grad(lambda b: np.mean(spread(b, rows)) * 0.3)(np.zeros(2, dtype))
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient.astype(float), 0.15, rtol=4 * np.finfo(dtype).eps)


def test_masked_entries_of_a_log_sum():
    for f in (tb.logsumexp, lambda x: np.logaddexp(x[0], x[1]), lambda x: np.logaddexp.accumulate(x)[1]):
        assert_derivatives(f, [-inf, 2], [0, 1], np.zeros((2, 2)))
        assert_derivatives(f, [-inf, -inf], [0, 0], np.zeros((2, 2)))
        assert f(tb.Tensor([-inf, -inf])).item() == -inf


# Zeros


@pytest.mark.parametrize(
    "f",
    [
        np.prod,
        np.nanprod,
        np.multiply.reduce,
        lambda x: np.cumprod(x)[-1],
        lambda x: np.multiply.accumulate(x)[-1],
        lambda x: np.prod(x.reshape(2, 2), axis=(-1, 0)),
    ],
)
@pytest.mark.parametrize("x", [[0, 2, 3, 5], [2, 0, 3, 0], [0, 0, 0, 5], [0, 0, 0, 0]])
def test_products_with_zeros(f, x):
    def derivative(*places):
        return math.prod(np.delete(x, places).tolist()) * (len(set(places)) == len(places))

    first, second, third = [np.fromfunction(np.vectorize(derivative), (4,) * n, dtype=int) for n in (1, 2, 3)]
    assert_derivatives(f, x, first, second)
    np.testing.assert_array_equal(tb.jacobian(tb.hessian(f))(np.array(x, float)), third)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 7 * x**0 + 5 * x**1 + 3 * x**2 + 2 * x**3,
        lambda x: 7 * x**0.0 + 5 * np.float_power(x, 1) + 3 * np.square(x) + 2 * x ** np.float64(3),
        lambda x: np.sum([7, 5, 3, 2] * x ** np.arange(4)),
        lambda x: np.sum([7, 5, 3, 2] * x ** np.arange(4, dtype=np.uint8)),
        lambda x: np.sum([7, 5, 3, 2] * x ** tb.Tensor(np.arange(4.0))),
        lambda x: np.polyval([2, 3, 5, 7], x),
        lambda x: np.sum(np.vander(np.reshape(x, 1), 4) * [2, 3, 5, 7]),
    ],
)
@pytest.mark.parametrize("x", [0.0, 5e-324])
def test_polynomials_at_zero_to_any_order(f, x):
    for expected in (5, 6, 12, 0, 0):
        f = tb.grad(f)
        assert f(x) == pytest.approx(expected, abs=1e-300)


def test_powers_with_a_zero_base_or_exponent():
    power = lambda v: v[0] ** v[1]
    assert_derivatives(power, [0, 2], [0, 0], [[2, 0], [0, 0]])
    assert_derivatives(power, [0, 0], [0, 0])
    assert_derivatives(power, [2, 0], [0, math.log(2)], [[0, 0.5], [0.5, math.log(2) ** 2]])
    assert_derivatives(lambda y: 0.0**y, 1.5, 0, 0)
    assert_derivatives(lambda x: x ** np.array([2, 3]), -2, [-4, 12], [2, -12])


def test_an_infinite_slope_is_never_reported_as_a_finite_wrong_one():
    for f, slope in [(lambda x: np.sqrt(x) ** 2, 1), (lambda p: np.logaddexp(np.log(p), 0), 1)]:
        for mode in MODES:
            found = mode(f)(np.array(0.0))
            assert np.isnan(found) or found == slope


# NaN in what was not selected

LINEWISE = {
    **{
        f.__name__: lambda x, f=f: f(x, axis=1)
        for f in (np.sum, np.mean, np.prod, np.var, np.std, np.max, np.ptp)
    },
    **{f.__name__: lambda x, f=f: f(x, axis=1) for f in (np.median, np.cumsum, np.cumprod, np.sort, np.diff)},
    **{f.__name__: lambda x, f=f: f(x, axis=1) for f in (np.nanstd, np.nanmean, np.nanprod, np.nanmedian)},
    **{f.__name__: lambda x, f=f: f(x, axis=1) for f in (tb.logsumexp, np.gradient, np.trapezoid, np.unwrap)},
    **{f.__name__: f for f in (np.exp, np.arctan, np.sinc, np.square, np.tril, np.fliplr, np.diagonal)},
    **{f.__name__: lambda x, f=f: f(x, x[:, ::-1]) for f in (np.hypot, np.arctan2, np.logaddexp, np.power)},
    **{f"{f.__name__}.accumulate": lambda x, f=f: f.accumulate(x, 1) for f in (np.logaddexp, np.maximum)},
    "average": lambda x: np.average(x, 1, weights=x),
    "quantile": lambda x: np.quantile(x, np.linspace(0, 1, 5), 1).T,
    "partition": lambda x: np.partition(x, 1),
    "pad": lambda x: np.pad(x, ((0, 0), (2, 1)), "mean"),
    "interp": lambda x: np.interp(x, [0, 1.2, 4], [1, 5, 2]),
    "tile": lambda x: np.tile(x, 2) * np.repeat(x, 2, axis=1),
}


@pytest.mark.parametrize("name", LINEWISE)
def test_an_unselected_row_of_nan_spoils_nothing(name):
    f = lambda x: np.sum(LINEWISE[name](np.sqrt(x))[0] ** 2)
    x = np.array([[1.0, 5.0, 3.0], [2.0, 7.0, 6.0]])
    first, second = tb.grad(f)(x), tb.hessian(f)(x)
    x[1] = [-1, 0, 4]
    assert_derivatives(f, x, first, second, atol=1e-12)


def assigned(y):
    y[:2] = 0
    return y


def assigned_by_mask(y):
    y[~(y > 0)] = 0
    return y


@pytest.mark.parametrize(
    "select",
    [
        lambda y: np.where(y > 0, y, 0),
        lambda y: np.select([y > 0], [y]),
        lambda y: np.choose([0, 0, 1], [0, y]),
        lambda y: y[y > 0],
        lambda y: y[[2]],
        lambda y: np.take_along_axis(y, np.array([2]), 0),
        lambda y: np.delete(y, [0, 1]),
        lambda y: np.compress([0, 0, 1], y),
        lambda y: np.split(y, 3)[2],
        lambda y: np.triu(y[None], 2),
        lambda y: np.roll(y, 1)[0],
        lambda y: np.sum(y, where=y > 0),
        lambda y: np.mean(y, where=y > 0),
        lambda y: np.prod(y, where=y > 0),
        lambda y: np.max(y, where=y > 0, initial=0),
        lambda y: np.multiply(y, 1, out=np.zeros_like(y), where=y > 0),
        lambda y: np.fmax(y, 1) - [1, 1, 0],
        lambda y: np.nan_to_num(y[::2]),
        lambda y: np.nansum(y[::2]),
        lambda y: np.nanmean(y[::2]),
        lambda y: np.nanmedian(y[::2]),
        lambda y: np.nanprod(y[::2]),
        lambda y: np.nanstd(np.append(y[::2], 0) * 2),
        np.nanmax,
        lambda y: np.sort(y)[1],
        lambda y: np.median(np.append(y[1:], 9)),
        lambda y: np.cumsum(y[::-1])[0],
        lambda y: np.clip(y[1:], 1, 9),
        lambda y: np.interp(0.5, [0, 1, 2], np.append(2 * y[2], np.append(0, y[0]))),
        assigned,
        assigned_by_mask,
    ],
)
def test_every_selection_absorbs_nan_and_infinite_slopes(select):
    f = lambda x: np.sum(select(np.sqrt(x)))
    assert_derivatives(f, [-1, 0, 4], [0, 0, 1 / 4], np.diag([0, 0, -1 / 32]), atol=1e-15)


@pytest.mark.parametrize("scan", [np.cumprod, np.logaddexp.accumulate, np.maximum.accumulate])
def test_a_scan_is_not_spoilt_by_what_comes_later(scan):
    assert_derivatives(lambda x: scan(np.sqrt(x))[0], [4, 0, -1], [1 / 4, 0, 0])


def test_nan_that_is_selected_shows():
    for f in (np.max, np.median, np.ptp, np.std, np.prod, tb.logsumexp, lambda x: np.quantile(x, 0.1)):
        value, gradient = tb.value_and_grad(lambda x, f=f: f(np.sqrt(x)))(np.array([4.0, -1.0, 9.0]))
        assert np.isnan(value) and np.isnan(gradient[1])


@pytest.mark.parametrize("bad", [inf, np.nan])
@pytest.mark.parametrize("at", range(3))
def test_a_convolution_keeps_a_non_finite_weight_out_of_the_ends_that_it_misses(bad, at):
    a, v = np.arange(1.0, 7), np.array([2.0, 3, 5])
    v[at] = bad
    compiled = tb.compile(lambda a, v: np.convolve(a, v))
    assert compiled.prepare(a, v)
    for result in compiled(a, v), tb.vmap(np.convolve)(a[None], v[None])[0]:
        np.testing.assert_array_equal(result, np.convolve(a, v))
