"""Each rule's trajectory against its definition, step by step."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from published import MAZUR, SYMMETRY, arguments
from reference.oracle import assert_close, at, flat, nets, path, without_loss

from tinygrad_bp import reference

mild = nets(scales=(0.5,), depths=(1, 2, 3))
squared = nets(["squared"], scales=(0.5, 2), depths=(1, 2, 3))
PARABOLA = [[[1.0]]], [[0.0]], [[1.0]], [[0.0]], "linear"  # with the bias frozen, E = w^2 / 2

RULES = [
    (reference.train_descent, {"lr": 0.5, "momentum": 0.9}),
    (reference.train_smoothing, {"lr": 0.5, "alpha": 0.9}),
    (reference.train_adaptive_rate, {}),
    (reference.train_diagonal_newton, {}),
    (reference.train_newton, {}),
    (reference.train_levenberg_marquardt, {}),
    (reference.train_error_splitting, {"lr": 0.5}),
]


def gradient(net):
    result = reference.backprop(**net)
    return flat(result.weight_grads, result.bias_grads)


@pytest.mark.parametrize(("train", "settings"), RULES)
@pytest.mark.parametrize("frozen", [False, True])
def test_every_rule_records_its_whole_run(train, settings, frozen):
    run = train(*arguments(MAZUR), steps=3, freeze_biases=frozen, **settings)
    assert run.steps == 3 and run.stopped is None
    assert {len(part) for part in (run.weights, run.biases, run.lr, run.damping, run.accepted)} == {4}
    assert np.array_equal(run.weights[0], MAZUR.weights)
    assert np.array_equal(run.biases[-1], MAZUR.biases) == frozen
    assert run.loss == [
        reference.backprop(*state, MAZUR.x, MAZUR.t).loss for state in zip(run.weights, run.biases)
    ]
    assert run.loss[-1] < run.loss[0]
    assert train(*arguments(MAZUR), steps=0, **settings).loss == run.loss[:1]


@given(mild, st.floats(0, 1), st.sampled_from([None, 1, 2, 3, 9]))
def test_momentum_over_batches(net, momentum, batch_size):
    run = reference.train_descent(**net, steps=6, lr=0.02, momentum=momentum, batch_size=batch_size)
    size = batch_size or len(net["x"])
    starts = list(range(0, len(net["x"]), size)) * 6
    previous = 0
    for k, s in enumerate(np.diff(path(run), axis=0)):
        batch = at(net, run, k) | {name: net[name][starts[k] :][:size] for name in "xt"}
        assert_close(s, momentum * previous - 0.02 * gradient(batch))
        assert run.loss[k] == reference.backprop(**batch).loss
        previous = s


@given(mild, st.floats(0, 1), st.sampled_from([None, 1]))
def test_smoothing_is_momentum_at_a_lower_rate(net, alpha, batch_size):
    net = net | {"steps": 6, "batch_size": batch_size}
    smoothed = reference.train_smoothing(**net, lr=0.05, alpha=alpha)
    assert_close(path(smoothed), path(reference.train_descent(**net, lr=0.05 * (1 - alpha), momentum=alpha)))


def test_divergence_ends_the_run():
    run = reference.train_descent(*PARABOLA, steps=1000, lr=1e10)
    assert run.stopped == "diverged"
    assert np.isfinite(run.loss[:-1]).all() and np.isinf(run.loss[-1])


@pytest.mark.parametrize(
    ("settings", "w", "factor", "accepted"),
    [
        ({"lr": 0.5}, 0.5, 1.05, True),  # E falls
        ({"lr": 2.0}, -1.0, 1.0, True),  # E stays
        ({"lr": 2.01}, -1.01, 1.0, True),  # E rises by 2%
        ({"lr": 2.01, "max_rise": 1, "shrink": 0.5}, 1.0, 0.5, False),
        ({"lr": 2.03}, 1.0, 0.7, False),  # E rises by 6%
        ({"lr": 1e200}, 1.0, 0.7, False),  # E overflows
    ],
)
def test_adaptive_rate_cases(settings, w, factor, accepted):
    run = reference.train_adaptive_rate(*PARABOLA, steps=1, freeze_biases=True, **settings)
    assert run.weights[1][0].item() == pytest.approx(w)
    assert run.lr == [settings["lr"], settings["lr"] * factor]
    assert run.accepted[1] == accepted


def test_an_undone_step_clears_the_momentum():
    run = reference.train_adaptive_rate(*PARABOLA, steps=3, lr=1, momentum=0.5, freeze_biases=True)
    assert run.accepted == [True, True, False, True]
    assert path(run)[:, 0].tolist() == [1, 0, 0, 0]


@given(mild, st.sampled_from(["backpropagated", "gauss_newton", "exact"]))
def test_diagonal_newton(net, diagonal):
    run = reference.train_diagonal_newton(**net, steps=3, lr=0.1, damping=0.5, diagonal=diagonal)
    for k, s in enumerate(np.diff(path(run), axis=0)):
        now = at(net, run, k)
        h = reference.hessian_diagonal(**now, gauss_newton=diagonal == "gauss_newton")
        if diagonal == "exact":
            h = np.diag(reference.hessian(**now))
        assert_close(s, -0.1 * gradient(now) / (abs(h) + 0.5))


def assert_damped_steps(net, run, system):
    """Every step lowers E and solves (A + mu D) s = -g, with mu raised only by whole factors of 10."""
    assert all(after < before for before, after in pairwise(run.loss))
    assert run.steps > 0 or np.abs(gradient(net)).max() < 1e-6
    for k, s in enumerate(np.diff(path(run), axis=0)):
        A, D = system(at(net, run, k))
        mu = run.damping[k + 1] * 10
        raises = np.log10(mu / run.damping[k])
        assert round(raises) >= 0 and raises == pytest.approx(round(raises))
        # s is read back from rounded weights, and mu, which can reach 1e10, magnifies that rounding.
        rounding = np.abs(A + mu * D) @ np.spacing(np.abs(path(run)[k : k + 2]).max(axis=0))
        assert np.all(np.abs((A + mu * D) @ s + gradient(at(net, run, k))) <= 1e-10 + rounding)
        eigenvalues = np.linalg.eigvalsh(A + mu * D)  # accurate only relative to the largest
        assert eigenvalues.min() >= -1e-14 * eigenvalues.max()


@given(mild)
def test_newton(net):
    def system(now):
        H = reference.hessian(**now)
        return H, np.eye(len(H))

    assert_damped_steps(net, reference.train_newton(**net, steps=3), system)


@pytest.mark.parametrize("scaled", [False, True])
@given(net=nets(["squared"], scales=(0.5,), depths=(1, 2, 3)))
def test_levenberg_marquardt(net, scaled):
    def system(now):
        _, J = reference.jacobian(**without_loss(now))
        return J.T @ J, np.diag(np.diag(J.T @ J)) if scaled else np.eye(J.shape[1])

    run = reference.train_levenberg_marquardt(**without_loss(net), steps=3, scaled=scaled)
    assert_damped_steps(net, run, system)


@pytest.mark.parametrize("train", [reference.train_newton, reference.train_levenberg_marquardt])
def test_without_damping_one_step_solves_a_linear_fit(train):
    x, t = np.random.default_rng(0).normal(size=(2, 9, 2))
    run = train([np.zeros((2, 2))], [np.zeros(2)], x, t, "linear", steps=50, damping=0)
    best = np.linalg.lstsq(reference.with_bias_neuron(x), t)[0]
    assert_close(path(run)[1], flat([best[1:].T], [best[0]]))
    assert run.stopped == "max_damping" and run.steps < 50


def test_newton_raises_the_damping_just_past_negative_curvature():
    net = [[[2.0]]], [[0.0]], [[1.0]], [[0.0]], "tanh"
    assert -1 < reference.hessian(*net, freeze_biases=True).item() < -0.1
    assert reference.train_newton(*net, steps=1, freeze_biases=True).damping == pytest.approx([1e-3, 1 / 10])


def test_levenberg_marquardt_sharpens_the_symmetry_net():
    run = reference.train_levenberg_marquardt(*arguments(SYMMETRY), steps=20)
    assert run.loss[-1] < 1e-4 * run.loss[0]


@given(squared)
def test_error_splitting_keeps_the_total_and_is_right_only_at_the_top(net):
    split, true = reference.error_splitting(**without_loss(net)), reference.backprop(**net)
    for errors in split.errors:
        assert_close(errors.sum(axis=1), (true.outputs[-1] - net["t"]).sum(axis=1), 1e-8)
    assert_close(split.weight_blame[-1], true.weight_grads[-1])
    assert_close(split.bias_blame[-1], true.bias_grads[-1])


def test_error_splitting_can_point_straight_uphill():
    net = [[[0.3], [0.6]], [[-1, -2]]], [[0, 0], [0]], [[1]], [[1]], ["sigmoid", "linear"]
    true = reference.backprop(*net).weight_grads[0]
    assert_close(reference.error_splitting(*net).weight_blame[0], -true / 3)
    assert_close(reference.error_splitting(*net, normalise=False).weight_blame[0], true)
