"""What PyTorch cannot vouch for: our own layers, the inputs that we accept, and our errors."""

import random

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

rng = np.random.default_rng(0)
ones = lambda *shape: np.ones(shape)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: nn.Linear(3, 2)(ones(5, 4)), r"takes 3 features.*\(5, 4\)"),
        (lambda: nn.Linear(1, 2)(ones(5)), r"reshape\(-1, 1\)"),
        (lambda: nn.Linear(6, 2)(ones(5, 2, 3)), "nn.Flatten"),
        (lambda: nn.Linear(2, 2)([["a", "b"]]), "Expected numbers"),
        (lambda: nn.Linear(2.5, 2), "in_features must be an integer"),
        (lambda: F.linear(ones(2, 2), ones(3, 2), ones(1)), r"bias must have shape \(3,\)"),
        (lambda: nn.MLP(2, [4, 1]), "nn.scalar.MLP"),
        (lambda: nn.MLP([2, 1], "tahn"), "'tanh'.*'tahn'"),
        (lambda: F.mse_loss(ones(4, 2), ones(4)), r"\(4, 2\) and targets of shape \(4,\)"),
        (lambda: F.mse_loss(ones(4), ones(1)), "never broadcast"),
        (lambda: F.mse_loss(ones(4), ones(4), "avg"), "'mean', 'sum', 'none'"),
        (lambda: F.cross_entropy(ones(2, 3), [1, 3]), "label 3.*from 0 to 2"),
        (lambda: F.cross_entropy(ones(2, 3), [1, -1]), "label -1"),
        (lambda: F.cross_entropy(ones(2, 1), [[0], [1]]), "label 1"),
        (lambda: F.cross_entropy(ones(2, 3), [1.5, 0]), r"astype\(int\)"),
        (lambda: F.cross_entropy(ones(2, 4, 3), ones(2, 4).astype(int)), "axis=-1"),
        (lambda: F.cross_entropy(ones(2, 3), [0, 1], [1, 2]), "each of 3 classes"),
        (lambda: F.binary_cross_entropy_with_logits(ones(2), [1, -1]), "from 0 to 1, but got -1"),
        (lambda: F.binary_cross_entropy_with_logits(ones(2), tb.Tensor([1, 3])), "from 0 to 1, but got 3"),
        (lambda: F.binary_cross_entropy(2 * ones(2), [1, 0]), "with_logits"),
        (lambda: nn.Embedding(3, 2)([-1]), "embedding index -1"),
        (lambda: nn.Conv2d(3, 2, 2)(ones(1, 5, 5, 3)), "moveaxis"),
        (lambda: nn.Conv2d(1, 2, 2)(ones(8, 5, 5)), r"x\[:, None\]"),
        (lambda: nn.Conv2d(1, 2, 3)(ones(1, 2, 5)), "does not fit"),
        (lambda: nn.Conv2d(3, 2, 3, groups=2), "must divide"),
        (lambda: nn.MaxPool2d(2)(ones(4, 4)), "batch, channels, height, width"),
        (lambda: nn.BatchNorm1d(3)(ones(1, 3)), "model.eval"),
        (lambda: nn.BatchNorm1d(3)(ones(4, 1)), r"\(batch, 3\)"),
        (lambda: nn.LayerNorm(3)(ones(3, 1)), "must end in it"),
        (lambda: nn.GRU(2, 3)(ones(5, 4, 2), ones(1, 1, 3)), r"state of shape \(1, 4, 3\)"),
        (lambda: nn.LSTM(2, 3)(ones(5, 4, 2), ones(1, 4, 3)), "pair"),
        (lambda: nn.RNN(1, 3)(ones(5, 4)), r"time, batch, 1"),
        (lambda: F.scaled_dot_product_attention(*ones(3, 2, 2), np.eye(2, dtype=int)), r"astype\(bool\)"),
        (lambda: nn.MultiheadAttention(2, 1)(*ones(3, 4, 5, 2), ones(4, 5) > 0), r"shape \(5, 4\)"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Standardize(2)(ones(3, 2)), "no statistics"),
        (lambda: nn.Standardize([[1, 2], [3, np.nan]]), r"Columns \[1\]"),
        (lambda: nn.scalar.Neuron(2)([1, 2, 3]), "2 weights, but got 3"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError), match=message):
        mistake()


@pytest.mark.parametrize("loss, wrong", [(F.cross_entropy, 3), (F.binary_cross_entropy_with_logits, -1)])
def test_a_compiled_loss_checks_its_labels(loss, wrong):
    x = ones(2, 3) if loss is F.cross_entropy else ones(2)
    step = tb.compile(loss)
    for _ in range(3):
        step(x, np.array([0, 1]))
    with pytest.raises(IndexError, match=f"{wrong}, which is out of range"):
        step(x, np.array([0, wrong]))


def test_targets_as_users_hold_them():
    x = rng.normal(size=(3, 2)).astype(np.float32)
    expected = F.cross_entropy(x, np.array([1, 0, 1]))
    for labels in ([[1], [0], [1]], [True, False, True], np.uint8([1, 0, 1]), [[0, 1], [1, 0], [0, 1]]):
        for given in (labels, tb.Tensor(labels)):
            np.testing.assert_allclose(F.cross_entropy(x, given), expected, rtol=1e-6, strict=True)
    assert F.mse_loss(x[:, :1], [1, 2, 3]) == F.mse_loss(x[:, 0], [[1.0], [2.0], [3.0]])
    assert F.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_lists_of_tensors_and_values_stay_in_the_graph():
    layer, row, value = nn.Linear(2, 1), tb.Tensor([1.0, 2.0], requires_grad=True), tb.Value(1.0)
    layer([row, [value, 3.0]]).sum().backward()
    np.testing.assert_array_equal(row.grad, layer.weight.data[0])
    assert value.grad == layer.weight.data[0, 0]


@pytest.mark.parametrize(
    "layer, shape",
    [(nn.Linear(2, 3), (2,)), (nn.Conv2d(2, 3, 2), (2, 4, 4)), (nn.MaxPool2d(2), (2, 4, 4))]
    + [(nn.LayerNorm(2), (2,)), (nn.Softmax(), (2,)), (nn.Flatten(), (2, 2))],
)
def test_an_empty_batch(layer, shape):
    x = tb.Tensor(ones(0, *shape), requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert y.shape == (0, *layer(ones(1, *shape)).shape[1:]) and x.grad.shape == x.shape
    assert not any(p.grad.any() for p in layer.parameters())


def test_mlp_activations():
    model = nn.MLP([2, 3, 3, 1], nn.Tanh(gain=nn.Parameter(2.0)), "symmetric")
    assert len(model.parameters()) == 8  # each layer has a gain of its own
    h = x = rng.normal(size=(4, 2))
    for layer in model[:4:2]:
        h = np.tanh(2 * layer(h).data)
    np.testing.assert_allclose(model(x).data, 1 / (1 + np.exp(-model[4](h).data)) - 0.5)
    assert [type(layer) for layer in nn.MLP([2, 2, 1], nn.ReLU, "linear")] == [nn.Linear, nn.ReLU, nn.Linear]


def test_dropout():
    x = tb.Tensor(ones(100, 20, 2, 2), requires_grad=True, dtype=np.float32)
    y = nn.Dropout(0.75)(x)
    y.sum().backward()
    assert set(np.unique(y.data)) == {0, 4} and y.data.mean() == pytest.approx(1, abs=0.12)
    np.testing.assert_array_equal(x.grad, y.data, strict=True)
    assert np.array_equal(nn.Dropout().eval()(x), x) and not nn.Dropout(1)(x).any()
    assert set(np.unique(nn.Dropout2d()(x).data.sum(axis=(2, 3)))) == {0, 8}
    rnn, sequence = nn.GRU(2, 3, 2, dropout=0.5), ones(4, 5, 2)
    assert (rnn(sequence)[0] != rnn(sequence)[0]).any()
    assert (rnn.eval()(sequence)[0] == rnn(sequence)[0]).all()


def test_a_compiled_step_with_dropout_batch_norm_and_clipping_follows_the_eager_one():
    x, y = rng.normal(size=(8, 1, 5, 5)), rng.integers(3, size=8)

    def train(wrap):
        tb.manual_seed(0)
        layers = nn.Conv2d(1, 2, 2, bias=False), nn.BatchNorm2d(2), nn.GELU(), nn.Dropout(), nn.Flatten()
        model = nn.Sequential(nn.Standardize(x, axis=1), *layers, nn.Linear(32, 3))
        optimizer = tb.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x, y):
            model.zero_grad()
            F.cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(model, 0.5)
            nn.utils.clip_grad_value_(model, 0.1)
            optimizer.step()

        for _ in range(6):
            step(x, y)
        return model.state_dict(), step

    (eager, _), (compiled, step) = train(lambda f: f), train(tb.compile)
    assert "compiled, 4 steps" in step.report()
    for name in eager:
        np.testing.assert_allclose(compiled[name], eager[name], rtol=1e-9)


def test_standardize_is_saved_with_the_model(tmp_path):
    x = rng.normal(size=(50, 3)) * [1e200, 2, 0] + [0, 1e9, 0.1]
    layer = nn.Standardize(x)
    np.testing.assert_allclose(layer(x).data.mean(axis=0), 0, atol=1e-7)
    np.testing.assert_allclose(layer(x).data.std(axis=0), [1, 1, 0])
    np.testing.assert_allclose(layer.inverse(layer(x)).data, x)
    tb.save(layer.state_dict(), tmp_path / "layer.npz")
    restored = nn.Standardize(3)
    restored.load_state_dict(tb.load(tmp_path / "layer.npz"))
    np.testing.assert_array_equal(restored(x).data, layer(x).data)
    assert not layer.parameters()


def test_standardize_names_the_columns_of_a_frame():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"mass": pd.array([1, 3], "Int64"), "male": [True, False]})
    assert nn.Standardize(frame).mean.tolist() == [2, 0.5]
    assert nn.Standardize(frame)(frame).tolist() == [[-1, 1], [1, -1]]
    with pytest.raises(ValueError, match="'bill'"):
        nn.Standardize(frame.assign(bill=pd.array([1, None], "Int64")))
    with pytest.raises(TypeError, match="'island'"):
        nn.Standardize(frame.assign(island=["a", "b"]))


def test_parameters_as_a_vector():
    model, scalar = nn.Linear(2, 2), nn.scalar.Neuron(5)
    for target in (model, scalar):
        nn.utils.vector_to_parameters(np.arange(6), target)
        vector = nn.utils.parameters_to_vector(target)
        (vector**2).sum().backward()
        assert vector.tolist() == list(range(6))
        assert nn.utils.clip_grad_norm_(target, 1).item() == pytest.approx(2 * 55**0.5)
    np.testing.assert_allclose(
        [p.grad for p in scalar.parameters()], [*model.weight.grad.flat, *model.bias.grad]
    )


def test_the_scalar_net_is_micrograds():
    theirs = pytest.importorskip("micrograd.nn")
    results = []
    for library in (nn.scalar, theirs):
        random.seed(3)
        net = library.MLP(2, [4, 3, 1])
        for _ in range(2):
            net.zero_grad()
            loss = sum((net(x) - 1) ** 2 for x in ([1.0, -2.0], [0.5, 3.0]))
            loss.backward()
        results.append((repr(net), [loss.data, *[p.grad for p in net.parameters()]]))
    assert results[0][0] == results[1][0]
    np.testing.assert_allclose(results[0][1], results[1][1], rtol=1e-12)


def test_circular_padding_wraps_what_cropping_leaves():
    assert F.pad(np.array([[1.0, 2, 3, 4]]), (2, -1), "circular").tolist() == [[2, 3, 1, 2, 3]]
