"""What all optimisers share: arguments, groups, saving, copying and changes of dtype."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import optim


def leaf(*shape, dtype=float):
    return tb.Tensor(np.ones(shape, dtype), requires_grad=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_loss_falls_and_the_dtype_stays(any_fit, dtype):
    fit = any_fit(dtype)
    before = fit.loss().item()
    assert fit.train(8).dtype == dtype
    assert fit.loss().item() < 0.95 * before


@pytest.mark.parametrize("steps", [0, 3])
def test_resuming_from_a_file_gives_the_same_bits(any_fit, steps, tmp_path):
    first, second = any_fit(np.float32), any_fit(np.float32)
    first.optimizer.lr *= 0.7
    first.train(steps)
    tb.save(
        {"model": first.model.state_dict(), "optimizer": first.optimizer.state_dict()}, tmp_path / "a.npz"
    )
    second.train(1)
    saved = tb.load(tmp_path / "a.npz")
    second.model.load_state_dict(saved["model"])
    second.optimizer.load_state_dict(saved["optimizer"])
    assert_array_equal(second.train(4), first.train(4))


def test_a_state_dict_shares_nothing_with_the_optimiser(any_fit):
    fit = any_fit()
    fit.train(2)
    state = fit.optimizer.state_dict()
    before = copy.deepcopy(state)
    fit.optimizer.load_state_dict(state)
    fit.train(2)
    assert_equal(state, before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_made_with_its_model_trains_that_copy(any_fit, clone):
    first, second = any_fit(), any_fit()
    before = first.train(2)
    second.model, second.optimizer = clone((first.model, first.optimizer))
    after = second.train(3)
    assert_array_equal(first.weights(), before)
    assert_array_equal(first.train(3), after)


def test_training_goes_on_after_astype(any_fit):
    narrowed, wide = any_fit(), any_fit()
    narrowed.train(2)
    narrowed.model.astype(np.float32)
    weights = narrowed.train(2)
    assert weights.dtype == np.float32
    assert_allclose(weights, wide.train(4), atol=1e-3)


def test_frozen_parameters_stay_until_they_are_released(any_fit):
    fit = any_fit()
    frozen = fit.model.parameters()[0]
    fit.train(1)
    frozen.requires_grad, before = False, frozen.numpy()
    fit.train(2)
    assert_array_equal(frozen.data, before)
    frozen.requires_grad = True
    fit.train(2)
    assert (frozen.data != before).all()


def test_missed_steps_are_saved():
    def run(optimizer, params, pattern):
        for has_gradient in pattern:
            params[0].grad, params[1].grad = np.ones(2), np.arange(2.0) if has_gradient else None
            optimizer.step()

    first = [leaf(2), leaf(2)]
    original = optim.Adam(first)
    run(original, first, [False, True, False])
    second = copy.deepcopy(first)
    resumed = optim.Adam(second)
    resumed.load_state_dict(original.state_dict())
    assert [entry["step"] for entry in resumed.state_dict()["state"].values()] == [3, 1]
    run(original, first, [True, True])
    run(resumed, second, [True, True])
    assert_array_equal(second[1].data, first[1].data)


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (
            optim.Adam([leaf(3)]),
            optim.Adam([leaf(2)], lr=5),
            r"state.0.exp_avg: expected shape \(3,\), got \(2,\)",
        ),
        (optim.Adam([leaf(3)]), optim.Adam([leaf(3), leaf(1)], lr=5), "state.1: unexpected"),
        (optim.Adam([leaf(3)]), optim.AdamW([leaf(3)], lr=5), "AdamW: unexpected"),
        (optim.SGD([leaf(3), leaf(1)]), optim.SGD([leaf(3)], lr=5), "state.1: missing"),
        (optim.LBFGS([leaf(3)]), optim.LBFGS([leaf(2)], lr=5), r"last_step: expected shape \(3,\)"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(ours, theirs, message):
    before = ours.state_dict()
    with pytest.raises(ValueError, match=message):
        ours.load_state_dict(theirs.state_dict())
    assert_equal(ours.state_dict(), before)


def test_a_state_with_a_bad_setting_changes_nothing():
    optimizer = optim.Adam([leaf(3)])
    state = optimizer.state_dict()
    state["param_groups"]["Adam"]["0"].update(lr=0.5, eps=np.nan)
    with pytest.raises(ValueError, match="eps must be"):
        optimizer.load_state_dict(state)
    assert optimizer.lr == 1e-3


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: optim.SGD(p), TypeError, "one Tensor"),
        (lambda p: optim.SGD({p}), TypeError, "ordered"),
        (lambda p: optim.SGD(tb.nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda p: optim.SGD(iter([])), ValueError, "no parameters"),
        (lambda p: optim.SGD([p.numpy()]), TypeError, "ndarray"),
        (lambda p: optim.SGD([p * 2]), ValueError, "result of an operation"),
        (lambda p: optim.SGD([p, p]), ValueError, "twice"),
        (lambda p: optim.SGD([{"params": [p]}, {"params": p}]), ValueError, "twice"),
        (lambda p: optim.SGD([{"params": [p], "rate": 1}]), ValueError, "no setting.*rate"),
        (lambda p: optim.SGD([p], lr=-1), ValueError, "lr must be at least 0"),
        (lambda p: optim.SGD([p], lr=np.nan), ValueError, "finite"),
        (lambda p: optim.SGD([p], lr="0.1"), TypeError, "must be a number"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "positive momentum"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), ValueError, "below 1"),
        (lambda p: optim.Adam([p], betas=0.9), ValueError, "pair"),
        (lambda p: optim.LBFGS([p], history_size=0), ValueError, "whole number"),
        (lambda p: optim.LBFGS([p], line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda p: optim.Newton([p], factor=1), ValueError, "factor"),
        (lambda p: optim.Newton([p], damping=1e11), ValueError, "max_damping"),
        (lambda p: optim.Newton([{"params": p}, {"params": leaf(1)}]), ValueError, "one group"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(leaf(2))


def test_numpy_settings_do_not_widen_float32():
    p = leaf(2, dtype=np.float32)
    optimizer = optim.Adam([p], lr=np.float64(0.1), betas=np.array([0.9, 0.99]), eps=np.array(1e-8))
    p.grad = np.ones(2)
    optimizer.step()
    assert p.dtype == np.float32


def test_half_precision_survives_a_zero_gradient():
    p = leaf(2, dtype=np.float16)
    optimizer = optim.Adam([p], lr=0.25)
    p.grad = np.array([0, 1e-4])
    optimizer.step()
    assert p.dtype == np.float16
    assert_array_equal(p.data, [1, 0.75])


def test_setting_the_rate_keeps_the_groups_in_proportion_even_through_zero():
    optimizer = optim.SGD([{"params": [leaf(1)]}, {"params": [leaf(1)], "lr": 0.25}], lr=1)
    optimizer.lr = 0
    optimizer.lr = 2
    assert [group["lr"] for group in optimizer.param_groups] == [2, 0.5]


def test_momentum_can_be_switched_on_later():
    p = leaf()
    optimizer = optim.SGD([p], lr=1)
    p.grad = 1.0
    optimizer.step()
    optimizer.param_groups[0]["momentum"] = 0.5
    optimizer.step()
    optimizer.step()
    assert p.item() == 1 - 1 - 1 - 1.5


def test_zero_grad():
    p, unused, v = leaf(2), leaf(2), tb.Value(3.0)
    optimizer = optim.SGD([p, unused, v])
    (p * v).sum().backward()
    optimizer.zero_grad(set_to_none=False)
    assert (p.grad.tolist(), unused.grad, v.grad) == ([0, 0], None, 0)
    optimizer.zero_grad()
    assert p.grad is None


def test_reprs():
    assert (
        repr(optim.DiagonalNewton([leaf(40, 50)])) == "DiagonalNewton(2,000 parameters, lr=0.05, damping=0.1)"
    )
    grouped = optim.SGD([{"params": leaf(1)}, {"params": leaf(2), "lr": 0.5}])
    assert "group 1: 2 parameters, lr=0.5, momentum=0.0" in repr(grouped)
