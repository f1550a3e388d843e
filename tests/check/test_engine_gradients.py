"""gradcheck on the engine's own gradients: tensors, Values, models, other modes and orders, and blame."""

import sys

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.check import gradcheck
from tinygrad_bp.nn import functional as F

rng = np.random.default_rng(0)
X, T, W = rng.normal(size=(5, 3)), rng.normal(size=(5, 2)), rng.normal(size=(3, 3))
bad_cube = tb.primitive("bad_cube", lambda x: x**3, lambda g, out, x: 2 * g * x**2, elementwise=True)


@pytest.fixture(autouse=True)
def seeded():
    tb.manual_seed(0)


def test_trees_of_tensors_values_and_numbers():
    def f(p, scale):
        h = (X @ p["w"]).tanh() * (p["v"][0] * p["v"][1]).exp()
        return h.sum(axis=0), {"twice": 2 * scale}

    tensor, value = tb.Tensor(W, requires_grad=True), tb.Value(0.3)
    report = gradcheck(f, {"w": tensor, "v": [value, tb.Value(-0.7)]}, 2.0)
    assert report and len(report.rows) == 12 * 4
    assert tensor.grad is None and value.grad == 0


def test_f_may_assign_to_its_input_and_take_gradients_itself():
    def f(x):
        x[0] = x[1] ** 2
        return tb.grad(lambda y: np.sum(np.sin(x * y)))(x)

    assert gradcheck(f, X[0])
    with tb.no_grad():
        assert gradcheck(f, X[0], mode="both", order=2)


def test_a_float32_model_is_checked_in_float64_and_left_as_it_was():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2)).astype(np.float32)
    loss = lambda: F.mse_loss(model(X.astype(np.float32)), T.astype(np.float32))
    loss().backward()
    state, grads = model.state_dict(), [p.grad.copy() for p in model.parameters()]
    report = gradcheck(loss, params=model)
    assert report and "float32" not in report.coverage
    assert {row["input"] for row in report.rows} == set(dict(model.named_parameters()))
    assert gradcheck(model, X)  # which writes to the running statistics of a model it was never told of
    np.testing.assert_equal(model.state_dict(), state)
    np.testing.assert_equal([p.grad for p in model.parameters()], grads)
    assert all(p.dtype == np.float32 and p.requires_grad for p in model.parameters())


def test_a_scalar_model():
    model = nn.scalar.MLP(2, [3, 1])
    before = [(p.data, p.grad) for p in model.parameters()]
    assert gradcheck(lambda: (model([0.5, -1.0]) - 1) ** 2, params=model)
    assert gradcheck(lambda: bad_cube(model([0.5, -1.0]) + 1), params=model).culprit == "bad_cube"
    assert [(p.data, p.grad) for p in model.parameters()] == before


def test_dropout_is_inconclusive_and_the_generator_is_put_back():
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5))
    tb.manual_seed(1)
    assert gradcheck(lambda: model(X).sum(), params=model).reason == "randomness"
    drawn = tb.rand(3).numpy()
    tb.manual_seed(1)
    assert np.array_equal(drawn, tb.rand(3).numpy())


def test_a_loss_that_ignores_the_parameters_cannot_pass():
    model, other, value = nn.Linear(3, 2), nn.Linear(3, 2), tb.Value(1.0)
    loss, square = model(X).sum(), value * value
    for f, params in ((lambda: loss, model), (lambda: square, [value])):
        with pytest.raises(ValueError, match="before the check"):
            gradcheck(f, params=params)
    with pytest.raises(ValueError, match="does not use"):
        gradcheck(lambda: other(X).sum(), params=model)


def test_a_net_of_100_000_parameters():
    model = nn.MLP([784, 128, 10], "relu")
    x, labels = rng.random((2, 784)), np.arange(2)
    report = gradcheck(lambda: F.cross_entropy(model(x), labels), params=model)
    assert report and report.evaluations < 2000
    assert report.coverage.startswith("101,770 elements")
    report = gradcheck(lambda: F.cross_entropy(bad_cube(model(x)), labels), params=model)
    assert report.culprit == "bad_cube" and report.worst["index"] is not None


@pytest.mark.parametrize("x", [X, tb.Value(0.4)])
def test_blame_names_the_operation_line_and_argument(x):
    scale = tb.primitive(
        "scale", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: -g * a, elementwise=True
    )

    def f(x):
        h = np.tanh(x) + 1
        h = scale(np.sin(x), h)
        return np.exp(h) + h

    report = gradcheck(f, x)
    assert (report.culprit, report.argument, report.mistake) == ("scale", 1, "sign")
    assert (report.source.file, report.source.line) == (__file__, f.__code__.co_firstlineno + 2)
    assert "h = scale(np.sin(x), h)" in str(report)


@pytest.mark.parametrize(
    "kernel, rule, x, mistake",
    [
        (lambda x: x @ W, lambda g, out, x: g @ W, X, "transpose"),
        (lambda x: x + X, lambda g, out, x: g[-1], W[0], "missing sum"),
        (lambda x: x[[0, 1, 1]], lambda g, out, x: np.array([g[0], g[2], 0]), W[0], "overwrite"),
        (lambda x: x @ W[:, :2], lambda g, out, x: g @ W[:, :2], X, None),  # the rule raises
    ],
)
def test_mistakes_are_recognised_inside_a_larger_function(kernel, rule, x, mistake):
    mine = tb.primitive("mine", kernel, rule)
    report = gradcheck(lambda x: np.sum(np.sin(mine(np.tanh(x))) ** 2), x)
    assert (report.verdict, report.culprit, report.mistake) == ("fail", "mine", mistake)


def test_a_rule_wrong_on_one_branch_is_found_late_in_a_loop():
    leaky = tb.primitive("leaky", np.abs, lambda g, out, x: g, elementwise=True)
    report = gradcheck(lambda x: sum(leaky(x + k) for k in range(30, -2, -1)), tb.Value(0.5))
    assert report.culprit == "leaky"


def test_a_masked_branch_is_neither_blamed_nor_overlooked():
    root = tb.primitive("root", np.sqrt, lambda g, out, x: g / out, elementwise=True)
    assert gradcheck(lambda x: np.where(x > 0, np.sqrt(x), 0), X)
    assert gradcheck(lambda x: np.where(x > 0, root(x), 0), X).culprit == "root"


def test_a_value_that_leaves_the_graph_has_no_culprit():
    report = gradcheck(lambda x: np.sum(x * x.detach()), X)
    assert (report.verdict, report.culprit) == ("fail", None)
    assert "leaves the graph" in str(report)


def test_a_gradient_that_is_not_finite_is_traced():
    report = gradcheck(lambda x: np.sqrt(np.sum(x * x)) + x, np.zeros(2))
    assert (report.verdict, report.reason, report.culprit) == ("fail", "not finite", "sqrt")


def test_forward_mode_and_second_order_find_what_first_order_cannot():
    frozen = tb.primitive(
        "frozen",
        np.sin,
        lambda g, out, x: g * np.cos(tb.Tensor(x.numpy()) if isinstance(x, tb.Tensor) else x),
    )
    f = lambda x: np.exp(frozen(x)).sum()
    assert gradcheck(f, X)
    report = gradcheck(f, X, order=2)
    assert (report.verdict, report.culprit) == ("fail", "frozen")
    assert "order 2" in report.message
    inner = lambda x: bad_cube(tb.grad(lambda y: np.sum(np.sin(y)))(x))  # blame hears a backward pass too
    assert gradcheck(inner, X).culprit == "bad_cube"

    # Forward mode reuses an elementwise rule, which is right here only for the reverse direction.
    flip = tb.primitive("flip", lambda x: np.roll(x, 1), lambda g, out, x: np.roll(g, -1), elementwise=True)
    assert gradcheck(lambda x: flip(x) ** 2, W[0])
    assert gradcheck(lambda x: flip(x) ** 2, W[0], mode="forward").culprit == "flip"


def test_source_lines_are_looked_up_only_for_blame(monkeypatch):
    frames, getframe = [], sys._getframe
    monkeypatch.setattr(sys, "_getframe", lambda depth=0: frames.append(1) or getframe(depth + 1))
    assert gradcheck(np.tanh, X) and not frames
    assert not gradcheck(bad_cube, X) and frames
