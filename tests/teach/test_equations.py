"""The derived equations read as the textbook's do."""

import re

import numpy as np
import pytest
from published import MAZUR

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(4, 2)), RNG.random((4, 1))
DELTA_RULE = {
    "delta2": "(y - t) * y * (1 - y)",
    "dW2": "delta2.T @ h",
    "db2": "sum(delta2, axis=0)",
    "delta1": "(delta2 @ W2) * h * (1 - h)",
    "dW1": "delta1.T @ x",
    "db1": "sum(delta1, axis=0)",
}


def leaf(*shape, name=None):
    return tb.Tensor(RNG.normal(size=shape), requires_grad=True, name=name)


def explain(loss, **options):
    return tb.explain(loss, names={}, **options)


def two_layers():
    h = F.sigmoid(X @ leaf(3, 2).T + leaf(3))
    return 0.5 * np.sum((F.sigmoid(h @ leaf(1, 3).T + leaf(1)) - T) ** 2)


def test_a_hand_written_net_gives_the_delta_rule():
    e = explain(two_layers())
    assert list(e.forward.items()) == [
        ("z1", "x @ W1.T + b1"),
        ("h", "sigmoid(z1)"),
        ("z2", "h @ W2.T + b2"),
        ("y", "sigmoid(z2)"),
        ("L", "0.5 * sum((y - t)**2)"),
    ]
    assert list(e.backward.items()) == list(DELTA_RULE.items())
    assert all(f"{name} = {formula}" in str(e) for name, formula in DELTA_RULE.items())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_so_do_the_layers_and_their_fused_operations(dtype):
    model = nn.MLP([2, 3, 1], "sigmoid", "sigmoid", dtype=dtype)
    e = explain(0.5 * F.mse_loss(model(X), T, reduction="sum"))
    assert e.backward == DELTA_RULE
    assert "W1  (3, 2)  is 0.weight" in str(e)
    assert list(e.gradients) == [name for name, _ in model.named_parameters()]


@pytest.mark.parametrize(
    "activation, loss, top, hidden",
    [
        ("tanh", lambda z: F.mse_loss(z, np.ones((4, 3)), "sum"), "2 * (y - t)", "(1 - h**2)"),
        ("relu", lambda z: F.cross_entropy(z, [0, 1, 2, 0]), "0.25 * (softmax(z2, axis=1) - t)", "(z1 > 0)"),
        (lambda z: np.maximum(z, 0), lambda z: F.l1_loss(z, np.ones((4, 3))), None, "heaviside(z1, 0.5)"),
        (
            "tanh",
            lambda z: F.cross_entropy(z, np.eye(4, 3)),
            "0.25 * (exp(u1) * sum(t, axis=1, keepdims=True) - t)",
            "(1 - h**2)",
        ),
        ("relu", lambda z: F.mse_loss(z, np.ones((4, 3))), "(y - t) / 6", "(z1 > 0)"),
        (
            "sigmoid",
            lambda z: F.binary_cross_entropy_with_logits(z, np.eye(4, 3), reduction="sum"),
            "sigmoid(z2) - t",
            "h * (1 - h)",
        ),
    ],
)
def test_other_units_and_losses(activation, loss, top, hidden):
    model = nn.MLP([2, 3, 3], activation)
    backward = explain(loss(model(X))).backward
    assert backward["delta1"] == f"(delta2 @ W2) * {hidden}"
    assert top is None or backward["delta2"] == top


def test_vectors_give_outer_products():
    y = F.sigmoid(leaf(2, 3) @ np.tanh(leaf(3, 2) @ X[0] + leaf(3)))
    backward = explain(np.sum((y - X[1]) ** 2) * 0.5).backward
    assert backward["delta1"] == "(W2.T @ delta2) * (1 - h**2)"
    assert backward["dW1"] == "outer(delta1, x)"


def test_a_skip_connection_and_a_tied_weight_add_their_terms():
    W, x = leaf(2, 2), X
    h = np.tanh(x @ W.T)
    y = h + np.tanh(h @ W.T)
    backward = tb.explain(0.5 * np.sum((y - x) ** 2)).backward
    assert backward["dh"] == "y - x + delta2 @ W"
    assert backward["dW"] == "delta2.T @ h + delta1.T @ x"


def test_the_formula_comes_from_the_rule_even_a_wrong_one():
    cube = tb.primitive("cube", lambda x: x**3, lambda g, out, x: 5 * g * x**2, elementwise=True)
    assert explain(cube(leaf(3, name="w")).sum()).backward == {"dw": "5 * w**2"}


def test_without_simplifying_the_rules_show_as_they_are():
    y = tb.Value(0.5, name="z").sigmoid()
    assert explain(y).backward == {"dz": "y * (1 - y)"}
    assert "sigmoid(-z)" in explain(y, simplify=False).backward["dz"]


def test_the_numbers_are_mazurs():
    model = nn.MLP([2, 2, 2], "sigmoid", "sigmoid")
    model.load_state_dict(
        dict(zip(model.state_dict(), [p for ps in zip(MAZUR.weights, MAZUR.biases) for p in ps]))
    )
    e = explain(0.5 * F.mse_loss(model(MAZUR.x), MAZUR.t, reduction="sum"))
    assert "= 0.2984" in str(e) and "delta2 = [[0.1385, -0.0381]]" in str(e)
    np.testing.assert_allclose(
        MAZUR.weights[0] - 0.5 * e.gradients["0.weight"], MAZUR.weights_after[0], atol=1e-9
    )


def test_numbers_keep_the_engines_accuracy_in_the_tails():
    assert re.search(r"dz = y \* \(1 - y\) += 4.248e-18", str(explain(tb.Value(40, name="z").sigmoid())))


def test_explaining_leaves_gradients_and_the_graph_alone():
    w, v = leaf(2), tb.Value(3.0)
    v.grad = 7.0
    loss = (w * (v * v)).sum()
    expected = tb.explain(loss).gradients
    tb.draw(loss)
    assert w.grad is None and v.grad == 7.0
    loss.backward()
    np.testing.assert_allclose(expected["w"], w.grad)
    assert expected["v"] == pytest.approx(v.grad - 7)


def test_after_backward_the_formulas_stay_and_the_numbers_ask_for_retain_graph():
    loss = two_layers()
    before = explain(loss)
    loss.backward()
    after = explain(loss)
    assert after.backward == DELTA_RULE and after.code() == before.code() and after.latex() == before.latex()
    assert "retain_graph=True" in str(after) and "retain_graph=True" in after.html()
    for numbers in (lambda: after.inputs), (lambda: after.gradients):
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            numbers()


def test_names_come_from_name_then_the_module_then_the_variable():
    encoder, decoder = nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False)
    shift, gain, data = leaf(1, name="offset"), leaf(1), X + 1
    hidden = encoder(data)
    e = tb.explain((gain * decoder(hidden) + shift).sum())
    assert set(e.gradients) == {"encoder.weight", "decoder.weight", "offset", "gain"}
    assert e.forward["hidden"] == "data @ W_encoder.T"


def test_leaves_with_one_name_stay_apart():
    a, b = tb.Value(2, name="w"), tb.Value(3, name="w")
    assert explain(a * b).gradients == {"w": 3, "w_2": 2}


def test_an_array_that_a_layer_reshaped_is_still_one_input():
    x, layer = RNG.normal(size=(2, 3, 2)), nn.Linear(2, 2)
    e = tb.explain((layer(x) * x).sum())
    assert {name: value.shape for name, value in e.inputs.items()} == {"x": (2, 3, 2), "W": (2, 2), "b": (2,)}


def test_latex():
    latex = explain(two_layers()).latex()
    assert r"\delta_{1} &= \left(\delta_{2} \, W_{2}\right) \odot h \odot \left(1 - h\right)" in latex
    assert r"\frac{\partial L}{\partial W_{1}} &= \delta_{1}^\top \, x" in latex


def test_names_stay_text_in_latex():
    latex = explain(tb.Value(1e-7, name="\\input{a}$%#&_^~\n") * 3e-9).latex()
    assert r"\texttt{\textbackslash{}input\{a\}\$\%\#\&\_\textasciicircum{}\textasciitilde{}" in latex
    assert r"\input" not in latex and r"{3 \times 10^{-9}}" in latex


def test_a_gradient_is_its_sum_over_paths():
    x = tb.Value(0.5, name="x")
    e = explain(x * x.sin() + x)
    paths = e.paths(x)
    assert paths.count == 3 == len(paths.rows) and paths.rows == e.paths("x").rows
    assert sorted(row["product"] for row in paths.rows) == pytest.approx([0.5 * np.cos(0.5), np.sin(0.5), 1])
    assert sum(row["product"] for row in paths.rows) == pytest.approx(paths.total)
    assert "x -> u1 -> L:  cos(x) * x = 0.8776 * 0.5 = 0.4388" in str(e)


def test_paths_are_counted_without_being_listed():
    y = x = tb.Value(1.0)
    for _ in range(200):
        y = y + y
    paths = explain(y).paths(x, limit=3)
    assert paths.count == 2**200 == paths.total and len(paths.rows) == 3 and "other paths" in str(paths)


def test_a_path_through_a_branch_not_taken_adds_nothing():
    x = tb.Value(-1.0, name="x")
    paths = explain(np.where(x > 0, x.sqrt(), 2 * x)).paths(x)
    assert sorted(row["product"] for row in paths.rows) == [0, 2] and paths.total == 2


def test_what_cannot_be_explained_says_why():
    w = leaf(2)
    with pytest.raises(TypeError, match="Value or a Tensor"):
        tb.explain(1.5)
    with pytest.raises(ValueError, match="requires_grad=True"):
        tb.explain(w.detach() * 2)
    with pytest.raises(RuntimeError, match="inside a transform"):
        tb.grad(lambda x: tb.explain(x * x))(1.0)
    with pytest.raises(ValueError, match="expand"):
        tb.explain(w.sum()).paths(w)
    with pytest.raises(ValueError, match="not part of this graph"):
        tb.explain(tb.Value(1) * 2).paths("q")
    with pytest.raises(ValueError, match="10,001 operations"):
        tb.explain(sum([tb.Value(1.0)] * 10_001))
    first = w * w
    w.data += 1
    with pytest.raises(ValueError, match="changed between two of its uses"):
        tb.explain((first * w).sum())


def test_saving_goes_by_the_suffix_and_a_refusal_keeps_the_file(tmp_path):
    e = explain(tb.Value(1.0, name="θ").exp())
    for suffix, expected in {"txt": str(e), "tex": e.latex(), "py": e.code(), "html": e.html()}.items():
        e.save(tmp_path / f"e.{suffix}")
        assert (tmp_path / f"e.{suffix}").read_text("utf-8") == expected
    with pytest.raises(ValueError, match=r"\.html"):
        e.save(tmp_path / "e.docx")
    large = explain(sum([tb.Value(1.0)] * 2_001))
    with pytest.raises(ValueError, match="2,001 operations"):
        large.save(tmp_path / "e.html")
    assert (tmp_path / "e.html").read_text("utf-8") == e.html()
    assert large._repr_html_().startswith("<pre>")


def test_convolutions_are_layers():
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(2, 1, 2))
    e = explain(np.sum(model(RNG.normal(size=(1, 1, 5, 5))) ** 2))
    assert {"delta1", "dW1", "db1", "delta2", "dW2", "db2"} <= set(e.backward) and "h" in e.forward
    assert "!=" not in str(e) and str(e).count("==") == 1


def test_normalising_shows_no_guard_against_overflow():
    loss = np.sum(F.layer_norm(leaf(4, 2, name="a"), 2) * X)
    assert "abs(" in str(explain(loss, simplify=False)) and "abs(" not in str(explain(loss))
