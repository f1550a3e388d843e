"""How NumPy's calls reach our operations, and what is refused."""

import inspect
import math
import operator

import numpy as np
import pytest
import scipy.special

import tinygrad_bp as tb
from tinygrad_bp.ops import FUNCTIONS


@pytest.fixture
def x():
    return tb.Tensor([[1.0, 2.0], [0.0, 4.0]], requires_grad=True)


def test_an_unsupported_function_is_refused_by_name(x):
    for call, name in [
        (lambda: np.fft.fft(x), "np.fft.fft"),
        (lambda: np.i0(x), "np.i0"),
        (lambda: scipy.special.erf(x), "erf"),
        (lambda: np.power.reduce(x), "np.power.reduce"),
        (lambda: np.quantile(x, 0.5, weights=np.ones((2, 2)), method="inverted_cdf"), "np.quantile.*weights"),
    ]:
        with pytest.raises(TypeError, match=name):
            call()
    assert np.i0(x.detach()).tolist() == np.i0(x.numpy()).tolist()


def test_complex_numbers_are_refused(x):
    for call in (lambda: x * 1j, lambda: x.astype(complex), lambda: np.stack([x, np.ones((2, 2), complex)])):
        with pytest.raises(TypeError, match="complex"):
            call()


def test_no_gradient_is_written_into_an_ndarray(x):
    out = np.zeros((2, 2))
    for call in (
        lambda: np.exp(x, out=out),
        lambda: np.cumsum(x, 0, out=out),
        lambda: np.copyto(out, x),
        lambda: np.put(out, [0], x),
        lambda: np.add.at(out, [0, 1], x),
    ):
        with pytest.raises(TypeError, match="gradient"):
            call()
    assert not out.any()


def test_out_where_and_dtype(x):
    out = np.zeros_like(x)
    assert np.divide(1, x, out=out, where=x != 0) is out
    assert np.clip(out, 0, 0.75, out=out) is out
    np.sum(out, out=None).backward()
    assert out.tolist() == [[0.75, 0.5], [0, 0.25]]
    assert x.grad.tolist() == [[0, -0.25], [0, -0.0625]]
    assert np.exp(x, dtype=np.float32).dtype == np.float32
    with pytest.raises(TypeError, match="float dtype"):
        np.exp(x, out=tb.Tensor([[0, 0], [0, 0]]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, 0, None, None, True, 2.0, x > 1),
        lambda x: np.var(x, 0, None, None, 1),
        lambda x: x.std(1, None, None, 1, True),
        lambda x: x.max(0, None, True),
        lambda x: np.nanmean(x, 0, None, None, True),
        lambda x: np.nansum(x, 0, None, np.zeros_like(x[0])),
        lambda x: np.percentile(x, 30, 0, None, False, "higher", True),
        lambda x: x.take([0, 9], 1, None, "clip"),
        lambda x: np.sort(x, 0, None, None),
        lambda x: np.vstack([x, x], casting="same_kind"),
        lambda x: np.multiply(x, x, casting="unsafe", order="C"),
        lambda x: np.logaddexp.reduce(x, initial=1.0, where=x > 1),
        lambda x: np.hypot.reduce(x, 1, None, None, True, 3.0),
        lambda x: np.subtract.reduce(x, initial=1.0),
        lambda x: x.astype(float, "C", "safe").copy("F").conjugate(),
        lambda x: x.compress([0, 1], 1),
        lambda x: (x > 1).choose([x, -x]),
        lambda x: np.concatenate([[x[1, 1], 5], x[0]]),
        lambda x: np.vstack([x, [x[1, 1], 5]]),
        lambda x: np.dot(x, [[x[0, 1], 1], x[1]]),
        lambda x: np.where(x > 1, [x[0, 0], 7], x),
    ],
)
def test_every_spelling_has_numpys_meaning(call):
    x = np.array([[1.5, 2.0], [0.5, 4.0]])
    value, slope = tb.jvp(call, (x,), (x**2,))
    np.testing.assert_allclose(value, call(x), rtol=1e-14, strict=True)
    np.testing.assert_allclose(slope, (call(x + 1e-6 * x**2) - call(x - 1e-6 * x**2)) / 2e-6, rtol=1e-7)


def test_arguments_come_in_numpys_order():
    def optional(function):
        parameters = inspect.signature(function).parameters.values()
        return [
            (place, p.name)
            for place, p in enumerate(parameters)
            if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not p.empty
        ]

    differs = np.astype, np.reshape  # by keyword only, in some or all releases of NumPy
    compared = [key for key in FUNCTIONS if inspect.isfunction(inspect.unwrap(key)) and key not in differs]
    assert len(compared) > 100
    for key in compared:
        if not isinstance(FUNCTIONS[key], operator.attrgetter):
            names = list(inspect.signature(key).parameters)
            assert all(names[place : place + 1] == [name] for place, name in optional(FUNCTIONS[key])), key


def test_an_array_of_values():
    a, b = tb.Value(0.5), tb.Value(2.0)
    np.sum(b * np.arctan(np.array([a, b])) + np.log1p(np.array([a, a])) / b).backward()
    assert a.grad == pytest.approx(2 / 1.25 + 1 / 1.5)
    assert b.grad == pytest.approx(np.arctan(0.5) + np.arctan(2) + 2 / 5 - np.log(1.5) / 2)


def test_ufunc_at_on_a_constant_leaves_the_graphs_that_used_it(x):
    constant = tb.Tensor([1.0, 1.0])
    total = np.sum(x * constant)
    np.maximum.at(constant, [0, 0], [3.0, 2.0])
    total.backward()
    assert constant.tolist() == [3, 1]
    assert x.grad.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    "same",
    [
        np.positive,
        np.copy,
        np.squeeze,
        np.atleast_2d,
        np.real,
        lambda y: np.pad(y, 0, "edge"),
        lambda y: np.clip(y, None, None),
        lambda y: tb.nn.functional.dropout(y, training=False),
        lambda y: tb.nn.functional.pad(y, (0, 0)),
    ],
)
def test_a_result_is_never_its_argument(x, same):
    y = x * 1
    z = same(y)
    z[0] = 9
    assert y.tolist() == x.tolist()


def test_methods_are_numpys_functions(x):
    plain = "sum prod var max min argmax argsort any all cumsum ravel squeeze round diagonal trace conj"
    calls = {"mean": (0,), "std": (1,), "argmin": (0,), "cumprod": (1,), "swapaxes": (0, 1), "repeat": (2,)}
    calls |= {"take": ([1],), "clip": (1, 3), "argpartition": (0,), "astype": (np.float32,)}
    for name, args in (dict.fromkeys(plain.split(), ()) | calls).items():
        expected = getattr(x.numpy(), name)(*args)
        np.testing.assert_allclose(getattr(x, name)(*args).numpy(), expected, rtol=1e-15, strict=True)
    assert x.std(dim=1, keepdim=True).shape == (2, 1)
    assert x.clip(min=1).tolist() == [[1, 2], [1, 4]]
    assert (x.itemsize, x.nbytes, round(x[0, 1] / 3, 2)) == (8, 32, 0.67)
    assert (x.item(1, 1), math.floor(-x[0, 1] / 3), math.ceil(x[0, 1] / 3)) == (4, -1, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, axis=2),
        lambda x: np.max(x[:0]),
        lambda x: np.squeeze(x, 0),
        lambda x: np.split(x, 3),
        lambda x: np.pad(x, -1),
        lambda x: np.pad(x, 1, "mirror"),
        lambda x: np.pad(x, 1, "edge", constant_values=1),
        lambda x: np.pad(x[:0], 1, "edge"),
        lambda x: np.quantile(x, 1.5),
        lambda x: np.percentile(x, [-1]),
        lambda x: np.quantile(x, 0.5, method="best"),
        lambda x: np.average(x, 0, weights=[1, 2, 3]),
        lambda x: np.average(x, 0, weights=[1, -1]),
        lambda x: np.take(x, [4]),
        lambda x: np.take_along_axis(x, np.array([0]), 0),
        lambda x: np.gradient(x, edge_order=2),
        lambda x: np.interp(x, [0, 1], [1]),
        lambda x: np.diag(x[None]),
        lambda x: np.diff(x, -1),
        lambda x: np.block([x, [x]]),
        lambda x: np.tile(x, -1),
        lambda x: np.repeat(x, -1),
        lambda x: np.linspace(x, 1, -1),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(x, call):
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)) as theirs:
        call(x.numpy())
    with pytest.raises(theirs.type):
        call(x)


@pytest.mark.parametrize(
    "f",
    [
        np.sum, np.mean, np.prod, np.var, np.std, np.max, np.median, np.cumsum, np.sort, np.diff, np.square,
        np.nansum, np.nanmean, np.nanmax, np.average, np.tril, np.cov, np.deg2rad, np.fabs, np.sinc,
        lambda x: np.logaddexp(x, x), lambda x: np.pad(x, 1, "mean"), lambda x: np.clip(x, 0, 1),
        lambda x: np.isclose(x, 1), lambda x: np.interp(x, [0, 2], [0, 1]),
    ],
)  # fmt: skip
@pytest.mark.parametrize("dtype", [np.int64, np.uint16, bool])
def test_integer_and_boolean_tensors_follow_numpy(f, dtype):
    x = np.array([[3, 0, 2], [1, 1, 0]], dtype)
    np.testing.assert_allclose(f(tb.Tensor(x)).numpy(), f(x), rtol=1e-3, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "f",
    [
        np.sum, np.mean, np.prod, np.max, np.median, np.cumsum, np.average, np.ravel, np.copy, np.nanmean,
        np.squeeze, np.atleast_2d, np.nanmax, tb.logsumexp,
        lambda v: np.var(v) + v, lambda v: np.polyval([v, 2, -v], 3 * v), lambda v: np.polyval([1, 2, 3], v),
        lambda v: np.interp(v, [0, 1], [1, 5]), lambda v: np.linspace(v, 2 * v, 3),
        lambda v: np.piecewise(v, [v > 0], [np.sin, 0]), lambda v: np.ones_like(v) * v,
        lambda v: np.quantile([1, 2, 7], v), lambda v: np.clip([0, 1], v, 2), lambda v: np.hstack([v, 1]),
    ],
)  # fmt: skip
def test_array_functions_take_values(f):
    v = tb.Value(0.75)
    np.sum(f(v)).backward()
    assert v.grad == pytest.approx(tb.grad(lambda x: np.sum(f(x)))(0.75)) != 0


def test_a_step_function_has_a_gradient_of_zero(x):
    np.sum(np.floor(np.sqrt(x)) + np.sign(x) + np.round(x, 1) + x // 3).backward()
    assert x.grad.tolist() == [[0, 0], [0, 0]]
    assert np.round(x / 3, 2).tolist() == [[0.33, 0.67], [0, 1.33]]
