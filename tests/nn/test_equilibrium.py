"""nn.Equilibrium, held to the hand-derived Pineda-Almeida rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import nn, reference


@st.composite
def problems(draw):
    """A layer whose feedback is a contraction, its data, and the same as arguments of the reference."""
    inputs, units, patterns = (draw(st.integers(1, 4)) for _ in range(3))
    name = draw(st.sampled_from(["sigmoid", "tanh", "symmetric", "relu", "linear"]))
    gain = draw(st.sampled_from([1.0, 0.5]))
    outputs = draw(st.none() | st.lists(st.integers(0, units - 1), min_size=1, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weight, feedback, bias = (rng.normal(size=shape) for shape in [(units, inputs), (units, units), units])
    feedback *= draw(st.floats(0, 0.6)) / np.linalg.norm(feedback, 2)
    x, t = rng.normal(size=(patterns, inputs)), rng.uniform(size=(patterns, len(outputs or bias)))
    layer = nn.Equilibrium(
        inputs, units, nn.Tanh(gain) if name == "tanh" else name, output_units=outputs, tol=1e-13
    )
    layer.load_state_dict({"weight": weight, "feedback": feedback, "bias": bias})
    return layer, x, t, (weight, feedback, bias, x, t, name), {"gain": gain, "output_units": outputs}


def half_squared(y, t):
    return nn.functional.mse_loss(y, t, "sum") / 2


def close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)


@given(problems())
def test_gradients_are_the_hand_derived_ones(problem):
    layer, x, t, arguments, options = problem
    expected = reference.recurrent_backprop(*arguments, **options)
    x = tb.Tensor(x, requires_grad=True)
    loss = half_squared(layer(x), t)
    loss.backward()
    close([loss.item(), x.grad], [expected.loss, expected.deltas @ layer.weight.data])
    close(
        [p.grad for p in layer.parameters()],
        [expected.weight_grad, expected.feedback_grad, expected.bias_grad],
    )


@given(problems(), st.sampled_from([0.0, 0.5]))
def test_training_follows_the_hand_derived_trajectory(problem, momentum):
    layer, x, t, arguments, options = problem
    run = reference.train_recurrent(*arguments, steps=3, lr=2e-4, momentum=momentum, **options)
    assert run.steps == 3
    optimizer = tb.optim.SGD(layer.parameters(), lr=2e-4, momentum=momentum)
    for weights, biases in zip(run.weights, run.biases):
        close([p.data for p in layer.parameters()], [*weights, *biases])
        optimizer.zero_grad()
        half_squared(layer(x), t).backward()
        optimizer.step()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_learns_xor_through_fit(dtype):
    tb.manual_seed(0)
    model = nn.Sequential(nn.Equilibrium(2, 5), nn.Linear(5, 1)).astype(dtype)
    x, t = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    tb.fit(model, x, t, optimizer=tb.optim.Adam(model.parameters(), lr=0.05), epochs=100, batch_size=None)
    assert tb.predict(model, x).dtype == dtype
    np.testing.assert_allclose(tb.predict(model, x)[:, 0], t, atol=0.2)


def test_a_net_that_oscillates_says_so():
    layer = nn.Equilibrium(1, 1, "tanh", max_iter=50)
    layer.load_state_dict({"weight": [[1]], "feedback": [[-5]], "bias": [0]})
    with pytest.raises(tb.ConvergenceError, match="did not settle in 50"):
        layer([[1]])
    layer.step = 0.2
    rest = layer([[1]]).item()
    assert rest == pytest.approx(np.tanh(1 - 5 * rest))
