"""What the plots draw, read back from their axes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, reference, teach
from tinygrad_bp.nn import functional as F

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves(ax):
    history = SimpleNamespace(loss=[4, 2, 1], validation_loss=[5, 3, 3])
    assert teach.plot_loss({"_a": history, "$b^$": [tb.Value(2), tb.Tensor(1.0)]}, ax=ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [[4, 2, 1], [5, 3, 3], [2, 1]]
    assert legend(ax) == ["_a", "_a, validation", r"\$b^\$"] and ax.get_yscale() == "log"
    assert teach.plot_loss([1, -1], ax=ax).get_yscale() == "linear"


@pytest.mark.parametrize(
    "model, labels, cut",
    [
        (lambda x: F.sigmoid(9 * (x[:, 0] - 0.25)), [0, 0, 1, 1], "0.5"),
        (lambda x: 9 * (x[:, :1] - 0.25), [0, 0, 1, 1], "0"),
        (lambda x: np.tanh(9 * (x[:, 0] - 0.25)), [-1, -1, 1, 1], "0"),
        (lambda x: np.column_stack([0.5 - x[:, 0], x[:, 0]]), np.eye(2)[[0, 0, 1, 1]], None),
        (lambda x: np.column_stack([0.5 - x[:, 0], x[:, 0]]), ["cat", "cat", "dog", "dog"], None),
    ],
)
def test_the_boundary_is_where_the_class_changes(ax, model, labels, cut):
    teach.plot_decision_boundary(model, XOR, labels, ax=ax)
    lines = [item for item in ax.collections if getattr(item, "filled", True) is False]
    np.testing.assert_allclose(lines[0].get_paths()[0].vertices[:, 0], 0.25, atol=1e-3)
    assert ax.get_legend().get_title().get_text() == ("class" if cut is None else f"class\n(cut at {cut})")


def test_the_boundary_of_a_module_leaves_it_as_it_was(ax):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    before = model.state_dict()
    teach.plot_decision_boundary(model, XOR, [0, 2, 2, 0], ax=ax)
    assert legend(ax) == ["0", "2"] and model.training
    np.testing.assert_equal(model.state_dict(), before)
    with pytest.raises(ValueError, match=r"\(N, 2\)"):
        teach.plot_decision_boundary(model, np.ones((4, 3)), [0, 1, 1, 0], ax=ax)


def test_a_frame_names_the_axes(ax):
    teach.plot_decision_boundary(
        nn.Linear(2, 2), pd.DataFrame(XOR, columns=["a", "$b$"]), [0, 1, 1, 0], ax=ax
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", r"\$b\$")


def test_gradient_sizes_are_those_of_the_hand_derived_deltas(ax):
    model, t = nn.MLP([2, 3, 3, 1], "sigmoid", "sigmoid"), np.ones((4, 1))
    teach.plot_gradient_flow(0.5 * ((model(XOR) - t) ** 2).sum(), ax=ax, label="sigmoid")
    parameters = [p.data for p in model.parameters()]
    deltas = reference.backprop(parameters[::2], parameters[1::2], XOR, t, "sigmoid").deltas
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [np.sqrt(np.mean(d**2)) for d in deltas])
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize(
    "unit, percent", [(F.sigmoid, 50), (F.symmetric_sigmoid, 50), (F.relu, 50), (F.silu, 25), (F.gelu, 25)]
)
def test_saturation(ax, unit, percent):
    z = np.ones((1, 1)) @ tb.Tensor([[-9, -0.1, 0.1, 9]], requires_grad=True)
    assert list(teach.plot_saturation(unit(z).sum(), ax=ax).lines[0].get_ydata()) == [percent]


def test_a_graph_with_no_layer_is_refused(ax):
    with pytest.raises(ValueError, match="no layer"):
        teach.plot_saturation(tb.Value(1) * 2, ax=ax)


def test_an_activation_and_its_derivative(ax):
    *_, values, slopes = teach.plot_activation(nn.Tanh(gain=2), ax=ax, limits=(-1, 1)).lines
    np.testing.assert_allclose(values.get_ydata(), np.tanh(2 * values.get_xdata()))
    np.testing.assert_allclose(slopes.get_ydata(), 2 * (1 - values.get_ydata() ** 2))
    with pytest.raises(ValueError, match="elementwise"):
        teach.plot_activation(np.sum, ax=ax)
