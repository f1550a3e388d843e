"""Generated code, and so each simplification in it, is held to the engine and to the hand-derived rules."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import nn, reference
from tinygrad_bp.check.strategies import arrays, numbers, small_nets
from tinygrad_bp.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)


def generated(e):
    namespace = {}
    exec(e.code(), namespace)
    return namespace["gradients"]


def assert_code_is_right(loss, leaves, tolerance=1e-10):
    """Simplified or not, the code gives what backward() then gives."""
    explanations = [tb.explain(loss, names=leaves, simplify=simplify) for simplify in (True, False)]
    loss.backward()
    for e in explanations:
        found = generated(e)(**e.inputs)
        assert found
        for name, gradient in found.items():
            expected = leaves[name].grad
            assert np.shape(gradient) == np.shape(expected)
            np.testing.assert_allclose(gradient, expected, rtol=tolerance, atol=tolerance, err_msg=e.code())


def leaves_of(**values):
    return {name: tb.Tensor(value, requires_grad=True) for name, value in values.items()}


@given(small_nets(activations=("sigmoid", "tanh", "relu", "symmetric")), st.booleans())
def test_code_gives_the_hand_derived_gradients_at_new_weights(net, fused):
    units = {"sigmoid": F.sigmoid, "tanh": np.tanh, "relu": F.relu, "symmetric": F.symmetric_sigmoid}
    given_ = {f"{kind}{n}": p for kind, ps in zip("Wb", net) for n, p in enumerate(ps)}
    leaves = leaves_of(**{name: np.ones_like(p) for name, p in given_.items()})
    y = tb.Tensor(np.ones_like(net.x), name="x")
    for n, activation in enumerate(net.activation):
        W, b = leaves[f"W{n}"], leaves[f"b{n}"]
        y = units[activation](F.linear(y, W, b) if fused else y @ W.T + b)
    e = tb.explain(0.5 * np.sum((y - tb.Tensor(np.ones_like(net.t), name="t")) ** 2), names=leaves)
    found, expected = generated(e)(x=net.x, t=net.t, **given_), reference.backprop(*net)
    for n in range(len(net.weights)):
        np.testing.assert_allclose(found[f"W{n}"], expected.weight_grads[n], atol=1e-10)
        np.testing.assert_allclose(found[f"b{n}"], expected.bias_grads[n], atol=1e-10)


SCALAR_STEPS = [
    lambda a, b, k: a + b, lambda a, b, k: a - b, lambda a, b, k: k - a, lambda a, b, k: a * b,
    lambda a, b, k: -a * k, lambda a, b, k: a / (2 + np.sin(b)), lambda a, b, k: a / 3, lambda a, b, k: a**2,
    lambda a, b, k: a**1 - -b, lambda a, b, k: (2 + np.cos(a)) ** np.tanh(b), lambda a, b, k: F.sigmoid(-a),
    lambda a, b, k: a.relu() * b, lambda a, b, k: np.tanh(k * a), lambda a, b, k: np.maximum(a, b),
    lambda a, b, k: abs(a) + a**0, lambda a, b, k: np.where(a > 0, np.sqrt(a) * b, k * a),
    lambda a, b, k: (1 - a) * b - a * (1 - b), lambda a, b, k: np.arcsin(0.5 * np.tanh(a)),
    lambda a, b, k: np.sqrt((a * 2).relu()) / -4, lambda a, b, k: (a - b) * (a - b),
    lambda a, b, k: 0 - a + 0, lambda a, b, k: np.minimum(a, 0.4) * np.maximum(0.2, b) + np.minimum(a, a),
]  # fmt: skip
ARRAY_STEPS = [
    lambda a, b, k: a @ b, lambda a, b, k: (a @ b.T).T, lambda a, b, k: a.T, lambda a, b, k: a * b[0],
    lambda a, b, k: (a @ b[1]) * b, lambda a, b, k: a - b[0] @ a, lambda a, b, k: a * b.mean(),
    lambda a, b, k: a + b.sum(axis=1, keepdims=True), lambda a, b, k: a * b.max(axis=0),
    lambda a, b, k: np.broadcast_to(b[0, 1], (2, 2)) * k, lambda a, b, k: F.softmax(9 * a),
    lambda a, b, k: F.log_softmax(9 * a, axis=0), lambda a, b, k: a * F.cross_entropy(4 * b, [1, 0]),
    lambda a, b, k: (np.stack([a, b]) @ a).sum(axis=0), lambda a, b, k: a[[1, 1]] * b.var(),
    lambda a, b, k: a.reshape(4, 1).T.reshape(2, 2), lambda a, b, k: a[0].reshape(2, 1) @ b[1].reshape(1, 2),
    lambda a, b, k: (a.reshape(4) @ b.reshape(4)) * a, lambda a, b, k: F.layer_norm(a, (2,), eps=0.1),
    lambda a, b, k: a * F.binary_cross_entropy_with_logits(b, np.eye(2) * 0.7),
    lambda a, b, k: a * F.cross_entropy(b, np.eye(2) * 0.7), lambda a, b, k: -a - b * np.sum(-a, axis=0),
    lambda a, b, k: F.cross_entropy(a, np.eye(2) / 3) + b,
    lambda a, b, k: F.nll_loss(F.log_softmax(a), [1, 0]) + b,
]  # fmt: skip


def programs(steps):
    picks = st.integers(0, 9)
    return st.lists(st.tuples(st.sampled_from(steps), picks, picks, numbers()), min_size=1, max_size=6)


def run(program, values):
    values = list(values)
    for step, a, b, k in program:
        values.append(step(values[~a % len(values)], values[~b % len(values)], k))
    return values[-1] + np.sin(values[-2])


@given(programs(SCALAR_STEPS), numbers(), numbers())
def test_random_scalar_programs(program, a, b):
    leaves = {"a": tb.Value(a), "b": tb.Value(b)}
    assert_code_is_right(run(program, leaves.values()), leaves, 1e-8)


@given(programs(ARRAY_STEPS + SCALAR_STEPS), arrays((2, 2)), arrays((2, 2)))
def test_random_array_programs(program, a, b):
    leaves = leaves_of(a=a, b=b)
    assert_code_is_right(run(program, leaves.values()).sum(), leaves, 1e-8)


@pytest.mark.parametrize("index", range(len(SCALAR_STEPS + ARRAY_STEPS)))
def test_each_step_and_so_each_rewrite(index):
    leaves = leaves_of(a=[[0.7, -1.2], [-0.3, 0.4]], b=[[1.5, 0.2], [-0.6, 0.9]])
    result = (SCALAR_STEPS + ARRAY_STEPS)[index](*leaves.values(), 1.7)
    assert_code_is_right((result * np.array([[1, -2], [0.5, 3]])).sum(), leaves)


class Pick(nn.Module):
    def __init__(self, layer):
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.TransformerEncoderLayer(4, 2, 6, dropout=0.2, batch_first=True), (2, 3, 4)),
        (
            lambda: nn.Sequential(nn.Conv2d(1, 2, 2, padding=1), nn.MaxPool2d(2), nn.AvgPool2d(2)),
            (2, 1, 4, 4),
        ),
        (lambda: nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.GELU(), nn.LeakyReLU()), (4, 3)),
        (lambda: Pick(nn.LSTM(2, 2)), (3, 2, 2)),
        (lambda: Pick(nn.GRU(2, 2)), (3, 2, 2)),
        (lambda: Pick(nn.RNN(2, 2)), (7, 2, 2)),
    ],
    ids=["transformer", "convolution", "batch norm", "LSTM", "GRU", "RNN"],
)
def test_layers(make, shape):
    tb.manual_seed(0)
    model = make()
    out = model(RNG.normal(size=shape))
    assert_code_is_right((out * RNG.normal(size=out.shape)).sum(), dict(model.named_parameters()))


def test_checkpoints_assignments_and_values_among_tensors():
    leaves = {**leaves_of(w=[0.5, -1.0, 2.0]), "v": tb.Value(0.3)}
    w, v = leaves.values()
    y = tb.Tensor([1.0, 2.0, 3.0, 4.0])
    y[0] = w[1] * y[0]
    y[1] = w[0]
    y[2:] = y[0] * w[1:] * y[3]
    z = tb.checkpoint(lambda y: np.tanh(np.sin(y) * y) * 2)(y)
    assert_code_is_right((z * v.exp()).sum() * v, leaves)


def test_a_branch_not_taken_stays_harmless_at_new_inputs():
    w = tb.Tensor([1.0, 4.0], requires_grad=True)
    e = tb.explain(np.sqrt(w.relu()).sum())
    assert generated(e)(w=np.array([-1.0, 4.0]))["w"].tolist() == [0, 0.25]


def test_the_code_runs_without_the_package(tmp_path):
    model = nn.MLP([2, 3, 2], "gelu")
    e = tb.explain(F.cross_entropy(model(np.eye(2)), [0, 1]))
    np.savez(tmp_path / "inputs.npz", **e.inputs)
    script = f"import sys; sys.modules['tinygrad_bp'] = None\n{e.code()}"
    script += "np.savez('found.npz', **gradients(**np.load('inputs.npz')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "found.npz") as found:
        for name, expected in e.gradients.items():
            np.testing.assert_allclose(found[name], expected, atol=1e-12)


def _in_place(x, floor=-0.25):
    x[x < floor] = floor
    return x


def doubled(function):
    return functools.wraps(function)(lambda x: 2 * function(x))


PRIMITIVES = {
    "operators": (lambda x: x**3, lambda g, out, x: 3 * g * x**2),
    "a ufunc": (np.sinh, lambda g, out, x: g * np.cosh(x)),
    "math": (lambda x: np.vectorize(math.erf)(x), lambda g, out, x: g * np.exp(-x * x) * 2 / math.pi**0.5),
    "writes to its input": (_in_place, lambda g, out, x: g * (out == x)),
    "a rule that branches": (lambda x: x * x, lambda g, out, x: g * 2 * x if np.any(x) else g * 0),
    "a decorated kernel": (doubled(np.sin), lambda g, out, x: 2 * g * np.cos(x)),
    '"); import os #\n': (lambda x: x * np.arange(3), lambda g, out, x: g * np.arange(3)),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitives(name):
    leaves = leaves_of(w=[0.5, -1.0, 2.0])
    u = leaves["w"] * 1.5
    y = tb.primitive(name, *PRIMITIVES[name])(u)
    assert_code_is_right((np.sin(y) * u).sum(), leaves)


def test_a_primitive_with_settings_and_the_name_of_a_built_in():
    leaves = leaves_of(w=[0.5, -1.0])
    fake = tb.primitive("add", lambda x, y, k: k * x * y, *[lambda g, out, x, y, k: g * k * x] * 2)
    assert_code_is_right(fake(leaves["w"], leaves["w"], k=3).sum(), leaves)


def test_what_is_not_numpy_is_explained_but_not_turned_into_code():
    special = pytest.importorskip("scipy.special")
    log_gamma = tb.primitive("log_gamma", special.gammaln, lambda g, out, x: g * special.digamma(x))
    w = tb.Tensor([1.5, 3.0], requires_grad=True)
    e = tb.explain(log_gamma(w).sum())
    assert e.backward["dw"].startswith("log_gamma_rule(")
    np.testing.assert_allclose(e.gradients["w"], special.digamma(w.data))
    with pytest.raises(ValueError, match="cannot write 'log_gamma' in standalone NumPy: it uses gammaln"):
        e.code()


def test_a_fixed_point_is_explained_but_not_turned_into_code():
    w = tb.Tensor([0.3, -0.2], requires_grad=True)
    loss = tb.fixed_point(lambda y, w: np.tanh(w * y + 1), np.zeros(2), w).sum()
    e = tb.explain(loss)
    loss.backward()
    np.testing.assert_allclose(e.gradients["w"], w.grad)
    with pytest.raises(ValueError, match="cannot write 'fixed_point'"):
        e.code()


@given(st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=2, unique=True))
@example(["np", "lambda"])
@example(["sigmoid", "gradients"])
@example(['"""', "a\nraise SystemExit"])
@example(["ﬁ", "fi"])
@example(["x", "dx"])
@example(["__debug__", "slice"])
def test_any_name_stays_text(names):
    a, b = [tb.Tensor([value, 1.0], requires_grad=True, name=name) for value, name in zip((0.5, 2.0), names)]
    loss = (F.sigmoid(a * b) * a)[:1].sum()
    e = tb.explain(loss)
    assert e.latex().count("\n") < 20
    assert_code_is_right(loss, dict(zip(names, (a, b))))
