import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.oracle import assert_close, generators

from tinygrad_bp import reference

ANALYTIC = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": lambda z: np.tanh(1.5 * z),
    "symmetric": lambda z: 1 / (1 + np.exp(-z)) - 0.5,
    "relu": lambda z: z * (z.real > 0),
    "linear": lambda z: z,
}


def stable_net(rng):
    R = rng.normal(size=(3, 3))
    R *= 0.4 / np.linalg.norm(R, 2)
    return [rng.normal(size=(3, 2)), R, rng.normal(size=3)], rng.normal(size=(4, 2)), rng.normal(size=(4, 2))


@given(generators, st.sampled_from(list(ANALYTIC)))
def test_gradients_against_the_complex_step(rng, name):
    parameters, x, t = stable_net(rng)

    def error(W, R, b):
        y = np.zeros((4, 3))
        for _ in range(80):
            y = ANALYTIC[name](y @ R.T + x @ W.T + b)
        return np.sum((y[:, [2, 0]] - t) ** 2) / 2

    result = reference.recurrent_backprop(*parameters, x, t, name, gain=1.5, output_units=[2, 0])
    assert_close(result.loss, error(*parameters))
    for i, grad in enumerate([result.weight_grad, result.feedback_grad, result.bias_grad]):
        for index in np.ndindex(grad.shape):
            nudged = [p.astype(complex) for p in parameters]
            nudged[i][index] += 1e-30j
            assert_close(grad[index], error(*nudged).imag / 1e-30)


@given(generators, st.booleans())
def test_training_follows_the_gradient(rng, frozen):
    parameters, x, t = stable_net(rng)
    run = reference.train_recurrent(
        *parameters, x, t, steps=3, lr=0.1, momentum=0.5, output_units=[0, 1], freeze_biases=frozen
    )
    assert run.steps == 3
    steps = [0, 0, 0]
    for k in range(4):
        for recorded, expected in zip(run.weights[k] + run.biases[k], parameters):
            assert_close(recorded, expected)
        result = reference.recurrent_backprop(*parameters, x, t, output_units=[0, 1])
        assert_close(run.loss[k], result.loss)
        grads = result.weight_grad, result.feedback_grad, result.bias_grad * (not frozen)
        steps = [0.5 * s - 0.1 * g for s, g in zip(steps, grads)]
        parameters = [p + s for p, s in zip(parameters, steps)]


def test_a_tiny_gradient_is_relaxed_as_far_as_a_large_one():
    result = reference.recurrent_backprop([[1]], [[0.5]], [0], [[1e-20]], [[0]], "linear")
    assert result.bias_grad.item() == pytest.approx(4e-20, rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("feedback", "x", "activation", "which"),
    [(-3, 1, "tanh", "forward"), (1e3, 1, "linear", "forward"), (3, 0, "tanh", "backward")],
)
def test_a_net_that_does_not_settle_says_so(feedback, x, activation, which):
    with pytest.raises(reference.NotSettledError, match=f"the {which} pass"):
        reference.train_recurrent([[1]], [[feedback]], [0], [[x]], [[1]], activation, steps=1, lr=0.1)


@pytest.mark.parametrize(("lr", "reason"), [(1, "not_settled"), (1e308, "diverged")])
def test_training_that_destroys_stability_keeps_its_history(lr, reason):
    run = reference.train_recurrent([[1]], [[0.5]], [0], [[1]], [[9]], "linear", steps=5, lr=lr)
    assert run.stopped == reason and run.loss[0] == pytest.approx(24.5)
