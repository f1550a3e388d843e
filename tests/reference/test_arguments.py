import ast
import sys
from pathlib import Path

import numpy as np
import pytest

from tinygrad_bp import reference

NET = {
    "weights": [np.arange(6).reshape(3, 2) / 5, np.arange(6).reshape(2, 3) / 7],
    "biases": [np.zeros(3), np.zeros(2)],
    "x": np.arange(8).reshape(4, 2) / 8,
    "t": np.eye(2)[[0, 1, 1, 0]],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": "tan"}, "unknown activation 'tan'; choose from 'sigmoid'"),
        ({"activation": ["tanh"]}, "1 entries for 2 layers"),
        ({"activation": ["tanh", "softmax"]}, "unknown activation 'softmax'"),
        ({"activation": ["tanh", "sigmoid"], "loss": "cross_entropy"}, "applies its own softmax"),
        ({"loss": "mse"}, "unknown loss 'mse'"),
        ({"gain": np.nan}, "gain is nan"),
        ({"weights": [W.T for W in NET["weights"]]}, "out x in"),
        ({"weights": [np.ones((3, 2)), np.ones((2, 4))]}, r"weights\[1\] has shape \(2, 4\); expected 3"),
        ({"weights": np.ones((2, 2))}, "expected a non-empty matrix"),
        ({"weights": [], "biases": []}, "at least one layer"),
        ({"biases": [np.zeros(3)]}, "2 weight matrices and 1 bias"),
        ({"biases": [np.zeros(3), None]}, "pass zeros"),
        ({"biases": [np.zeros(3), np.zeros(1)]}, r"expected \(2,\)"),
        ({"x": np.ones((2, 4))}, r"x has shape \(2, 4\); expected \(patterns, 2\)"),
        ({"x": [[1, 2], [3]]}, "rectangular"),
        ({"x": NET["x"] * 1j}, "real numbers"),
        ({"x": NET["x"] * np.nan}, "NaN"),
        ({"x": np.ma.masked_less(NET["x"], 0.5)}, "masked"),
        ({"t": [0, 1]}, r"expected \(4, 2\)"),
        ({"t": np.ones((4, 1))}, r"expected \(4, 2\)"),
        ({"t": [0, 1, 2, 0], "loss": "cross_entropy"}, "from 0 to 1"),
        ({"t": [0, 1, -1, 0], "loss": "cross_entropy"}, "from 0 to 1"),
        ({"t": NET["t"] - 0.5, "loss": "binary_cross_entropy"}, "probabilities"),
    ],
)
def test_bad_nets(change, message):
    with pytest.raises(ValueError, match=message):
        reference.backprop(**NET | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reference.train_descent(**NET, steps=-1, lr=1), "steps is -1"),
        (lambda: reference.train_descent(**NET, steps=1.5, lr=1), "steps is 1.5"),
        (lambda: reference.train_descent(**NET, steps=1, lr=-1), "lr is -1"),
        (lambda: reference.train_descent(**NET, steps=1, lr=1, batch_size=0), "batch_size is 0"),
        (lambda: reference.train_smoothing(**NET, steps=1, lr=1, alpha=2), "alpha is 2"),
        (lambda: reference.train_newton(**NET, steps=1, factor=1), "factor is 1"),
        (lambda: reference.train_diagonal_newton(**NET, steps=1, diagonal="full"), "unknown diagonal"),
        (lambda: reference.split_error([[1, -1]], [1]), "sum to 0"),
        (lambda: reference.tanh_neuron_step([1, 2], [1, 2], 0, lr=1), "the bias and then"),
        (lambda: reference.recurrent_backprop([[1]], [[0, 0]], [0], [[1]], [[1]]), "units x units"),
        (lambda: reference.recurrent_backprop([[1]], [[0]], [0], [[1]], [[1]], output_units=[1]), "0 to 0"),
        (lambda: reference.recurrent_backprop([[1]], [[0]], [0], 1, [1, 1], output_units=[0, 0]), "once"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("loss", "own"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")])
def test_a_cross_entropy_supplies_the_output_unit(loss, own):
    names = ["tanh", ["tanh", own], ("tanh", "linear")]
    assert len({reference.backprop(**NET, activation=name, loss=loss).loss for name in names}) == 1


def test_labels_and_vectors_mean_the_same_as_rows():
    loss = lambda **change: reference.backprop(**NET | change).loss
    assert loss(t=[0, 1, 1, 0], loss="cross_entropy") == loss(loss="cross_entropy")
    assert loss(x=[1, 2], t=[0, 1]) == loss(x=[[1, 2]], t=[[0, 1]])
    column = reference.backprop([[[2]]], [[0]], [1, 2, 3], [1, 1, 1], "linear")
    assert column.deltas[0].tolist() == [[1], [3], [5]]


def test_no_patterns_give_no_error_and_no_gradient():
    result = reference.backprop(**NET | {"x": np.empty((0, 2)), "t": np.empty((0, 2))})
    assert result.loss == 0 and not result.weight_grads[0].any()


def test_the_reference_imports_nothing_of_ours():
    imported = set()
    for file in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add("." * node.level + (node.module or "").split(".")[0])
    assert imported - sys.stdlib_module_names == {"numpy"}
