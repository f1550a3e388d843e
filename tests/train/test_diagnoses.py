from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

import tinygrad_bp as tb
from tinygrad_bp import nn, optim, reference
from tinygrad_bp.nn import functional as F

rng = np.random.default_rng(0)
LINE = rng.uniform(-3, 3, (320, 1))
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
RARE = rng.normal(size=(3200, 1))
DIABETES = [(a - a.mean(axis=0)) / a.std(axis=0) for a in datasets.load_diabetes(return_X_y=True)]


def sgd(lr, momentum=0.0):
    return partial(optim.SGD, lr=lr, momentum=momentum)


def adam(lr):
    return partial(optim.Adam, lr=lr)


def found(history):
    return [(diagnosis.kind, diagnosis.layer) for diagnosis in history.diagnoses]


@pytest.fixture(autouse=True)
def seed():
    tb.manual_seed(0)


@pytest.mark.parametrize(
    ("net", "data", "loss", "optimizer", "epochs"),
    [
        (([1, 8, 1],), (LINE, np.sin(LINE)), "mse", adam(0.01), 100),
        (([1, 8, 1],), (LINE, np.sin(LINE)), F.huber_loss, adam(0.01), 100),
        (([1, 8, 1],), (LINE, np.sin(LINE)), "mse", None, 2),  # short
        (([1, 8, 1],), (LINE, np.sin(LINE) + rng.normal(0, 0.7, LINE.shape)), "mse", adam(0.01), 200),
        (([1, 8, 1],), (LINE, np.ones(320)), "mse", adam(0.01), 200),
        (([1, 8, 1],), (RARE, RARE > 3), "binary_cross_entropy", adam(0.03), 80),
        (
            ([1, 8, 1], "tanh", "sigmoid"),
            (50 * LINE, LINE > 0),
            "mse",
            adam(0.1),
            200,
        ),  # saturated, and right
        (([10, 8, 1],), DIABETES, "mse", sgd(0.01), 90),  # half of its variance is noise
        (([4, 8, 3], "relu"), datasets.load_iris(return_X_y=True), "cross_entropy", adam(0.01), 90),
    ],
)
def test_healthy_runs_are_silent(net, data, loss, optimizer, epochs, recwarn):
    for _ in range(3):
        assert found(tb.fit(nn.MLP(*net), *data, loss, optimizer, epochs)) == []
    assert not recwarn


def test_unscaled_inputs_paralyse_the_first_layer():
    x, y = datasets.load_wine(return_X_y=True)
    history = tb.fit(nn.MLP([13, 16, 3]), x, y, "cross_entropy", sgd(0.1), 30)
    assert found(history) == [("paralysis", "0")] and "Standardize" in repr(history)
    cured = tb.fit(nn.MLP([13, 16, 3]), (x - x.mean(0)) / x.std(0), y, "cross_entropy", sgd(0.1), 30)
    assert found(cured) == []


def test_the_encoder_at_too_high_a_rate_has_outputs_stuck_at_zero():
    model = nn.MLP([8, 3, 8], "sigmoid", "sigmoid")
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -0.3, 0.3)
    history = tb.fit(model, np.eye(8), np.eye(8), "mse", sgd(0.5 * 32, 0.9), 3000)
    assert found(history) == [("paralysis", "2")] and "cross-entropy" in history.diagnoses[0].advice
    assert tb.predict(model, np.eye(8)).diagonal().min() < 0.01


def test_dead_units_in_a_custom_module_are_traced_to_their_layer():
    class Net(nn.Module):
        def __init__(self):
            self.first, self.second, self.last = nn.Linear(1, 8), nn.Linear(8, 8), nn.Linear(8, 1)

        def forward(self, x):
            return self.last(F.relu(self.second(np.tanh(self.first(x)))))

    model = Net()
    model.second.bias.data = -10.0
    history = tb.fit(model, LINE, np.sin(LINE), epochs=20)
    assert found(history) == [("paralysis", "second")] and "dead" in history.diagnoses[0].evidence


def test_xor_stalls_exactly_when_it_is_not_solved():
    histories = [
        tb.fit(nn.MLP([2, 2, 1], "tanh", "sigmoid"), *XOR, "mse", sgd(2, 0.9), 3000) for _ in range(8)
    ]
    stuck = [history.loss[-1] > 0.1 for history in histories]
    assert [bool(history.diagnoses) for history in histories] == stuck and 0 < sum(stuck) < 8
    assert "local minimum" in str(histories[stuck.index(True)].diagnoses[0])


def test_vanishing_gradients_stall_an_early_layer():
    history = tb.fit(nn.MLP([1, *[4] * 6, 1], "sigmoid"), LINE, np.sin(LINE), "mse", sgd(0.01), 30)
    assert found(history) in ([("stall", "0")], [("stall", "2")])  # of layers 0, 2, ..., 12
    assert "Raise the learning rate" in str(history.diagnoses[0])


def test_a_missed_pattern_is_a_stall():
    history = tb.fit(nn.Linear(1, 1), LINE, np.sin(LINE), "mse", sgd(0.01), 30)
    assert found(history) == [("stall", "")] and history.loss[-1] < 0.5 * np.sin(LINE).var()


def test_a_rising_loss_is_divergence_before_it_overflows():
    model = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1))
    history = tb.fit(model, LINE, LINE, "mse", sgd(1.5), 5, None)
    assert found(history) == [("divergence", "1")] and history.stopped is None


@pytest.mark.parametrize("batch_size", [None, 32, 96])
def test_overflow_stops_at_the_last_weights_with_a_finite_loss(batch_size):
    model = nn.Linear(1, 1)
    start = [model.weight.numpy()], [model.bias.numpy()]
    by_hand = reference.train_descent(*start, LINE, LINE, "linear", steps=999, lr=0.1, batch_size=batch_size)
    assert by_hand.stopped == "diverged"
    half_sum = lambda out, y: F.mse_loss(out, y, reduction="sum") / 2
    with pytest.warns(RuntimeWarning, match="NaN or infinite in epoch.*Lower the learning rate") as caught:
        history = tb.fit(model, LINE, LINE, half_sum, sgd(0.1), 999, batch_size, shuffle=False)
    assert len(caught) == 1 and history.stopped == "non-finite" and found(history) == [("divergence", "")]
    assert np.isfinite(history.loss).all()
    assert_allclose(model.weight.data, by_hand.weights[-2][0], rtol=1e-9)


def test_a_nan_gradient_under_a_finite_loss_never_reaches_the_weights():
    model = nn.Linear(1, 1)
    before = model.weight.item()
    with pytest.warns(RuntimeWarning, match="detect_anomaly"):
        history = tb.fit(model, LINE, LINE, lambda out, y: np.sqrt((0 * out).sum()))
    assert history.loss == [] and model.weight.item() == before


def test_weights_that_are_already_nan_are_refused_but_an_infinite_buffer_is_not():
    model = nn.MLP([1, 8, 1])
    model.register_buffer("mask", [-np.inf])
    assert tb.fit(model, LINE, LINE, epochs=2).stopped is None
    model[2].bias.data = np.nan
    with pytest.raises(ValueError, match="2.bias"):
        tb.fit(model, LINE, LINE)
