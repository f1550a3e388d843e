"""The runner on a Dask cluster of worker processes on loopback.

The trials are nested functions, which Dask sends whole, because the workers cannot import this module.
"""

import logging
import os
import signal

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.studies import TrialError, sweep

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status routes would take port 8787
            local_directory=str(tmp_path_factory.mktemp("dask")),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def training():
    x = np.linspace(-1, 1, 32)[:, None]

    def trial(seed, lr=0.1, key=None):
        model = tb.nn.Sequential(tb.nn.MLP([1, 4, 4]), tb.nn.Dropout(0.1), tb.nn.Linear(4, 1))
        history = tb.fit(model, x, x * x, "mse", tb.optim.SGD(model.parameters(), lr), 20, 8)
        return {"loss": history.loss[-1], "weights": model.state_dict()}

    return trial


def test_a_sweep(client, training):
    grid = {"lr": [0.01, 0.1], "key": ["also the name of an option of Dask's"]}
    np.testing.assert_equal(
        sweep(training, grid, 3, client.get_executor()).rows, sweep(training, grid, 3).rows
    )


def test_restarts_given_the_client_itself(client, training):
    np.testing.assert_equal(
        sweep(training, None, 6, client).best("loss"), sweep(training, None, 6).best("loss")
    )


def test_a_named_study(client):
    serial, spread_out = tb.studies.run("gain", 2), tb.studies.run("gain", 2, client.get_executor())
    np.testing.assert_equal(spread_out.results.rows, serial.results.rows)
    assert str(spread_out) == str(serial)


def test_a_gradient_check_study(client):
    def trial(seed, factor):
        f, x = lambda x: np.sum(np.tanh(x)), tb.randn(4).numpy()
        report = tb.check.gradcheck(f, x, grad=lambda x: factor * (1 - np.tanh(x) ** 2))
        return {"verdict": report.verdict, "best step": tb.check.step_sweep(f, x).best_step}

    results = sweep(trial, {"factor": [1, 1.001]}, 3, client.get_executor())
    assert results.rows == sweep(trial, {"factor": [1, 1.001]}, 3).rows
    assert list(results.values("verdict")) == ["pass"] * 3 + ["fail"] * 3


def test_every_trial_compiles_though_the_workers_other_threads_draw_random_numbers(client):
    def trial(seed):
        model = tb.nn.MLP([8, 8, 8, 1])
        return tb.compile(lambda x: model(x).detach(), quiet=True).prepare(np.ones((2, 8)))

    assert sweep(trial, seeds=150, executor=client.get_executor()).values("result").all()


def test_a_trials_error_comes_back(client):
    with pytest.raises(TrialError, match="seed=1 failed. ZeroDivisionError"):
        sweep(lambda seed: 1 / (seed - 1), seeds=3, executor=client.get_executor())


def test_a_killed_worker_loses_no_trial(client, training, tmp_path):
    workers, victim = set(client.run(os.getpid).values()), tmp_path / "victim"

    def fatal_once(seed):
        measured = training(seed)
        if seed == 3 and os.getpid() in workers and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return measured

    results = sweep(fatal_once, seeds=12, executor=client.get_executor())
    assert int(victim.read_text()) in workers - set(client.run(os.getpid).values())
    np.testing.assert_equal(results.rows, sweep(training, seeds=12).rows)
