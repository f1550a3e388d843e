import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.studies import TrialError, sweep

X = np.linspace(-1, 1, 32)[:, None]


def training(seed, lr=0.1):
    model = tb.nn.Sequential(tb.nn.Linear(1, 4), tb.nn.Dropout(0.2), tb.nn.Linear(4, 1))
    return {"loss": tb.fit(model, X, X, "mse", tb.optim.SGD(model.parameters(), lr), 5, 8).loss[-1]}


def test_every_combination_gets_every_seed_in_order():
    results = sweep(lambda seed, a, b: f"{a}{b}{seed}", {"a": "x y".split(), "b": iter([1, 2])}, seeds=[7, 3])
    assert list(results.values("result")) == "x17 x13 x27 x23 y17 y13 y27 y23".split()
    assert results.rows[0] == {"a": "x", "b": 1, "seed": 7, "result": "x17"}
    listed = sweep(lambda seed, a=0, b=0: a + b, [{"a": 1}, {"b": 2}], seeds=1)
    assert listed.values("result").tolist() == [1, 2] and listed.settings == ["a", "b"]


def test_threads_give_the_serial_results():
    serial = sweep(training, {"lr": [0.01, 0.1]}, seeds=4)
    with ThreadPoolExecutor(4) as pool:
        assert sweep(training, {"lr": [0.01, 0.1]}, 4, pool).rows == serial.rows
    assert len(set(serial.values("loss"))) == 8


def test_a_row_can_be_repeated_by_hand_and_the_callers_generator_is_left_alone():
    tb.manual_seed(3)
    by_hand = training(3)["loss"]
    tb.manual_seed(1)
    expected = tb.rand().item()
    tb.manual_seed(1)
    with tb.no_grad():
        assert sweep(training, seeds=[3]).rows[0]["loss"] == by_hand
    assert tb.rand().item() == expected


def test_a_trial_cannot_change_the_next_ones_settings():
    def spoil(seed, weights):
        weights += 1
        return weights.sum()

    start = np.zeros(2)
    assert sweep(spoil, {"weights": [start]}, seeds=3).values("result").tolist() == [2, 2, 2]
    assert not start.any()


def test_graphs_become_numbers_even_under_no_grad():
    def trial(seed):
        w = tb.Tensor([1.0, 2.0], requires_grad=True)
        loss = np.sum(w * w)
        loss.backward()
        return {"loss": loss, "value": tb.Value(2.0) * 3, "twice": 2 * w, "big": w.grad[1] > 3}

    with tb.no_grad():
        (row,) = sweep(trial, seeds=1).rows
    assert [type(value) for value in row.values()] == [int, float, float, np.ndarray, bool]
    assert (row["loss"], row["value"], row["big"]) == (5, 6, True)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_failure_names_its_trial_and_keeps_the_finished_ones(threaded):
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(TrialError, match="k=0, seed=0 .*ZeroDivision") as caught,
    ):
        sweep(lambda seed, k: 1 / k, {"k": [2, 4, 0]}, 2, pool if threaded else None)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.results.values("result").tolist() == [0.5, 0.5, 0.25, 0.25]
    assert "Only 4 of 6" in str(caught.value.results)


def test_a_failure_cancels_the_waiting_trials():
    started, over = [], threading.Event()

    def trial(seed):
        started.append(seed)
        return over.wait(30) if seed else 1 / 0

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(TrialError):
            sweep(trial, seeds=50, executor=pool)
        over.set()
    assert len(started) <= 2


def test_ctrl_c_inside_fit_ends_the_sweep_and_drops_the_unfinished_trial():
    def trial(seed):
        interrupt = lambda epoch, history: seed == 2 and signal.raise_signal(signal.SIGINT)
        return tb.fit(tb.nn.Linear(1, 1), X, X, epochs=3, callback=interrupt, compile=False).epochs

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.warns(RuntimeWarning, match="after 2 of 5"):
            results = sweep(trial, seeds=5)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert results.values("result").tolist() == [3, 3] and not results.complete


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trial": 3}, "trial must be a function"),
        ({"grid": {"lr": 0.1}}, "Put a single value in a list"),
        ({"grid": {"unit": "tanh"}}, "Put a single value in a list"),
        ({"grid": {"lr": []}}, "at least one value"),
        ({"grid": 20}, "restarts as seeds="),
        ({"grid": [0.1, 1]}, "list of dicts"),
        ({"grid": {"seed": [1]}}, "as seeds="),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"executor": ThreadPoolExecutor}, "running executor"),
        ({"executor": 4}, "running executor"),
        ({"trial": lambda seed: None}, "returned None"),
        ({"trial": lambda seed, lr: {"lr": 2}, "grid": {"lr": [1]}}, "returned 'lr'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError, TrialError), match=message):
        sweep(**{"trial": lambda seed, **settings: 0, **arguments})
