"""The places where layers and losses usually go wrong: tails, kinks, offsets, masks and ties."""

import math

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F
from tinygrad_bp.nn.functional.gaussian import normal_cdf

mp = pytest.importorskip("mpmath")
pytestmark = pytest.mark.filterwarnings("error")
inf, nan = math.inf, math.nan


def compiled(f):
    def run(*args):
        fast = tb.compile(f)
        return [fast(*args) for _ in range(3)][-1]

    return run


@pytest.fixture(params=[lambda f: f, compiled], ids=["eager", "compiled"])
def run(request):
    return request.param


def close(actual, expected, rtol=1e-12):
    actual = actual.numpy() if isinstance(actual, tb.Tensor) else actual
    np.testing.assert_allclose(actual, np.asarray(expected, float), rtol=rtol, atol=1e-300, equal_nan=False)


def exact_sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bce(t, **options):
    return lambda x: F.binary_cross_entropy_with_logits(x, np.full(x.shape, t), reduction="none", **options)


SMOOTH = {
    "sigmoid": (F.sigmoid, exact_sigmoid),
    "symmetric_sigmoid": (F.symmetric_sigmoid, lambda x: exact_sigmoid(x) - 0.5),
    "softplus": (F.softplus, lambda x: mp.log1p(mp.exp(x))),
    "logsigmoid": (F.logsigmoid, lambda x: -mp.log1p(mp.exp(-x))),
    "silu": (F.silu, lambda x: x * exact_sigmoid(x)),
    "mish": (F.mish, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
    "gelu": (F.gelu, lambda x: x * mp.ncdf(x)),
    "bce 1": (bce(1.0), lambda x: mp.log1p(mp.exp(-x))),
    "bce 0": (bce(0.0), lambda x: mp.log1p(mp.exp(x))),
    "bce weighted": (bce(1.0, pos_weight=0.25), lambda x: mp.log1p(mp.exp(-x)) / 4),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions_at_zero_and_in_the_tails(name, run):
    f, exact = SMOOTH[name]
    x = np.array([-18.0, -7.0, 0.0, 7.0, 18.0]) * (1 if name == "gelu" else 3)
    slope = tb.grad(lambda x: f(x).sum())
    results = run(lambda x: [f(x), slope(x), tb.grad(lambda x: slope(x).sum())(x)])(x)
    with mp.workdps(120):
        for order, result in enumerate(results):
            close(result, [mp.chop(mp.diff(exact, point, order), 1e-100) for point in x])


@pytest.mark.parametrize("dtype, far", [(np.float64, 1e300), (np.float32, 1e37)])
@pytest.mark.parametrize("f", [F.softplus, F.silu, F.mish, F.gelu, nn.GELU("tanh"), bce(0)])
def test_ramps_are_relu_far_out(f, dtype, far):
    x = tb.Tensor([-far, -1000, 1000, far], requires_grad=True, dtype=dtype)
    y = f(x)
    y.backward(np.ones(4))
    close(y, np.maximum(x.data, 0))
    close(x.grad, [0, 0, 1, 1])


@pytest.mark.parametrize("dtype, lowest", [(np.float64, -37), (np.float32, -12)])
def test_normal_cdf_is_as_accurate_as_its_argument_allows(dtype, lowest):
    x = np.linspace(lowest, 8, 400).astype(dtype)
    with mp.workdps(30):
        errors = [abs(mp.mpf(float(y)) / mp.ncdf(float(point)) - 1) for point, y in zip(x, normal_cdf(x))]
    assert (np.array(errors, float) <= np.finfo(dtype).eps * (4 + np.minimum(x, 0) ** 2 / 2)).all()
    np.testing.assert_array_equal(normal_cdf(np.tile(x, (99, 1)).T)[:, -1], normal_cdf(x))  # in blocks


@pytest.mark.parametrize(
    "f, slope",
    [(F.relu, 0), (nn.LeakyReLU(0.2), 0.2), (nn.LeakyReLU(-1), 0), (nn.LeakyReLU(3), 1), (nn.ELU(), 1)]
    + [(nn.ELU(0.5), 0.5), (nn.Hardtanh(0, 1), 0), (lambda x: F.l1_loss(x, 0.0), 0)],
)
def test_kinks_take_the_least_slope(f, slope):
    value = tb.Value(0.0)
    f(value).backward()
    assert tb.grad(f)(0.0) == tb.jvp(f, (0.0,), (1.0,))[1] == value.grad == slope


def test_huber_is_smooth_where_its_pieces_join():
    slope = tb.grad(lambda x: F.huber_loss(x, 0.0))
    assert [slope(x) for x in (-1.0, 0.0, 1.0, 1e300)] == [-1, 0, 1, 1]
    assert tb.grad(slope)(0.0) == 1


CLASS_LOSSES = {
    "labels": lambda x, label: F.cross_entropy(x[None], [label]),
    "unreduced": lambda x, label: F.cross_entropy(x[None], [label], reduction="none")[0],
    "weighted": lambda x, label: F.cross_entropy(x[None], [label], [2, 3, 4]),
    "probabilities": lambda x, label: F.cross_entropy(x, np.eye(3)[label]),
    "nll": lambda x, label: F.nll_loss(F.log_softmax(x), label),
}


@pytest.mark.parametrize("label", [0, 2], ids=["wrong", "right"])
@pytest.mark.parametrize("form", CLASS_LOSSES)
def test_confident_and_offset_logits_keep_their_digits(form, label, run):
    loss = lambda x: CLASS_LOSSES[form](x, label)
    logits = [0, 3, 60]
    value, gradient, hessian = run(lambda x: [*tb.value_and_grad(loss)(x), tb.hessian(loss)(x)])(
        1e15 + np.array(logits, float)
    )
    with mp.workdps(80):
        p = np.array([mp.exp(x) / sum(map(mp.exp, logits)) for x in logits])
        close(value, -mp.log(p[label]))
        close(gradient, p - np.eye(3)[label])
        close(hessian, np.diag(p) - np.outer(p, p))


@pytest.mark.parametrize("gap", [0, 1, 16, 17, 800])
def test_the_eager_shortcut_agrees_with_the_compiled_loss(gap):
    both = tb.value_and_grad(lambda x: F.cross_entropy(x, [0, 1]))
    x = np.array([[0, gap, 0.5], [0, 2, -gap]])
    for eager, plain in zip(both(x), compiled(both)(x)):
        close(eager, plain, rtol=1e-14)


@pytest.mark.parametrize("form", CLASS_LOSSES)
def test_a_masked_class_counts_for_nothing(form, run):
    value, gradient = run(tb.value_and_grad(lambda x: CLASS_LOSSES[form](x, 0)))(np.array([0, -inf, 0]))
    close(value, math.log(2))
    close(gradient, [-0.5, 0, 0.5])


def test_an_impossible_label_has_infinite_loss(run):
    x = np.array([[-inf, 0], [-inf, -inf]])
    close(run(lambda x: [F.cross_entropy(row, 0) for row in x])(x), [inf, inf])
    close(run(F.softmax)(x), [[0, 1], [0, 0]])
    close(run(F.log_softmax)(x), [[-inf, 0], [-inf, -inf]])


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"weight": [1, 2]}, {"reduction": "none"}])
def test_ignored_rows_may_hold_anything(options, run):
    both = run(tb.value_and_grad(lambda x, y: F.cross_entropy(x, y, **options).sum()))
    x = np.array([[1, 2], [nan, 0], [-inf, -inf]])
    value, gradient = both(x, np.array([1, -100, -100]))
    expected_value, expected_gradient = both(x[:1], np.array([1]))
    close(value, expected_value)
    close(gradient, [*expected_gradient, [0, 0], [0, 0]])
    value, gradient = both(x, np.full(3, -100))
    assert value == 0 and not gradient.any()


def test_certain_logits_and_probabilities():
    x = tb.Tensor([inf, -inf, inf], requires_grad=True)
    losses = F.binary_cross_entropy_with_logits(x, [1, 0, 0], reduction="none")
    losses.backward(np.ones(3))
    close(losses, [0, 0, inf])
    close(x.grad, [0, 0, 1])
    p = tb.Tensor([1, 0, 1, 0], requires_grad=True)
    losses = F.binary_cross_entropy(p, [1, 0, 0, 1], reduction="none")
    losses.backward(np.ones(4))
    close(losses, [0, 0, 100, 100])
    close(p.grad, [-1, 1, 0, 0])


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_that_may_look_nowhere(additive, run):
    q, k, v = np.random.default_rng(0).normal(size=(3, 3, 2))
    mask = np.array([[True, False, True], [False] * 3, [True] * 3])
    mask = np.where(mask, 0, -inf) if additive else mask
    loss = lambda rows: lambda q, k: np.sum(np.sin(F.scaled_dot_product_attention(q[rows], k, v, mask[rows])))
    derivatives = lambda f: lambda q, k: [*tb.grad(f, (0, 1))(q, k), tb.hessian(f, 1)(q, k)]
    for ours, expected in zip(run(derivatives(loss([0, 1, 2])))(q, k), derivatives(loss([0, 2]))(q, k)):
        np.testing.assert_allclose(ours, expected, atol=1e-14, equal_nan=False)


@pytest.mark.parametrize("layer", [nn.LayerNorm(3), nn.BatchNorm1d(1), nn.GroupNorm(1, 1)])
@pytest.mark.parametrize("values", [[0.0, 1.0, 3.0], [0.125] * 3])
def test_normalisation_ignores_a_huge_offset(layer, values):
    both = tb.value_and_grad(lambda x: np.sum(layer(x) * np.array([1, 2, 5])))
    x = np.array([[values]])
    for shifted, plain in zip(both(x + 1e15), both(x)):
        close(shifted, plain.numpy())


@pytest.mark.parametrize("dtype, size", [(np.float32, 1e25), (np.float64, 1e200)])
@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
def test_normalisation_of_values_whose_squares_overflow(norm, dtype, size, run):
    both = run(tb.value_and_grad(lambda x: norm(x, 3, eps=1e-20)[0]))
    x = np.array([4, -2, 1], dtype)
    (value, gradient), (expected_value, expected_gradient) = both(x * size), both(x)
    close(value, expected_value, rtol=1e-5)
    np.testing.assert_allclose(gradient * size, expected_gradient, atol=1e-6)


@pytest.mark.parametrize("size", [2, 6], ids=["tap by tap", "as a reduction"])
def test_tied_maxima_share_the_gradient(size, run):
    x = np.zeros((1, size, 2 * size))
    x[0, 0, 0] = -1
    gradient = run(tb.grad(lambda x: F.max_pool2d(x, size).sum()))(x)
    close(gradient, (x == 0) / np.repeat([size**2 - 1, size**2], size))


@pytest.mark.parametrize(
    "geometry, expected",
    [
        ({"kernel_size": 3, "padding": 1}, [0.5, 0.5, 0, 1, 0]),
        ({"kernel_size": 2, "ceil_mode": True}, [0.5, 0.5, 0, 1, 1]),
        ({"kernel_size": 2, "padding": 1, "dilation": 2}, [0, 1, 0, 2, 0]),
    ],
)
def test_padding_takes_no_share_of_a_maximum(geometry, expected, run):
    x = np.array([[-inf, -inf, 1, 2, -inf]])
    total = lambda x: F.max_pool1d(x, **geometry).sum()
    close(run(tb.grad(total))(x), [expected])
    close(run(lambda x: tb.jvp(total, (x,), (np.ones((1, 5)),))[1])(x), sum(expected))
    assert F.max_pool1d(x.astype(np.float32), **geometry).dtype == np.float32


def test_pooling_passes_nan_on_and_drops_what_it_did_not_pick(run):
    value, gradient = run(tb.value_and_grad(lambda x: F.max_pool1d(x, 2).sum()))(np.array([[nan, 1, 2, 3]]))
    assert math.isnan(value)
    close(gradient, [[1, 0, 0, 1]])
    close(run(tb.grad(lambda x: F.max_pool1d(np.sqrt(x), 2).sum()))(np.array([[0.0, 4.0]])), [[0, 0.25]])


@pytest.mark.parametrize("dtype, size", [(np.float32, 1e30), (np.float64, 1e200)])
def test_clipping_gradients_whose_squares_overflow(dtype, size):
    p = nn.Parameter([0, 0], dtype=dtype)
    p.grad = np.array([3, -4]) * size
    close(nn.utils.clip_grad_norm_(p, 1.0), 5 * size, rtol=1e-6)
    close(p.grad, [0.6, -0.8], rtol=1e-6)
    assert p.grad.dtype == dtype
