"""Resuming, being killed and Ctrl-C. Run as a script, this file is the process that gets killed."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.train import pacing, steps

X = np.random.default_rng(0).normal(size=(50, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2
posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


def train(path, epochs=12, start=0, kind=optim.Adam, y=Y, **options):
    """A run with every kind of state: moments, schedule, shuffling, dropout, statistics, best weights."""
    tb.manual_seed(start)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 1))
    optimizer = kind(model.parameters())

    def schedule(epoch, history):
        optimizer.lr *= 0.99

    options = {"batch_size": 16, "validation": 0.2, "patience": 200, "callback": schedule, **options}
    history = tb.fit(model, X, y, "mse", optimizer, epochs, checkpoint=path, **options)
    return (
        model.state_dict(),
        optimizer.state_dict(),
        history.loss,
        history.validation_loss,
        history.best_epoch,
    )


@pytest.mark.parametrize(
    ("kind", "first", "total"),
    [
        (optim.Adam, 98, 104),
        (optim.AdaptiveRate, 2, 5),
        (optim.LBFGS, 1, 2),
        (optim.LevenbergMarquardt, 2, 4),
    ],
)
def test_a_resumed_run_is_bit_identical(tmp_path, kind, first, total):
    train(tmp_path / "run.npz", first, kind=kind, resume=True)
    resumed = train(tmp_path / "run.npz", total, start=99, kind=kind, resume=True)
    assert_equal(resumed, train(None, total, kind=kind))


def test_a_run_that_patience_ended_stays_ended(tmp_path):
    run = partial(train, tmp_path / "run.npz", 300, kind=partial(optim.Adam, lr=0.1), patience=2, resume=True)
    first = run()
    assert len(first[2]) == first[4] + 3
    assert_equal(run(start=99), first)


def test_checkpoints_are_neither_overwritten_nor_mixed_up(tmp_path):
    path = tmp_path / "run.npz"
    train(path, 1)
    contents = path.read_bytes()
    with pytest.raises(FileExistsError, match="resume=True"):
        train(path)
    for change, message in [
        ({"y": Y + 1}, "y was"),
        ({"batch_size": 8}, "batch_size was 16, and is now 8"),
        ({"kind": optim.SGD}, "optimizer was 'Adam'"),
        ({"seed": 3}, "seed was"),
    ]:
        with pytest.raises(ValueError, match=f"(?s)different run.*{message}"):
            train(path, resume=True, **change)
    assert path.read_bytes() == contents
    tb.save({"weight": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        train(path, resume=True)
    with pytest.raises(FileNotFoundError, match="no folder"):
        train(tmp_path / "absent" / "run.npz", callback=pytest.fail)


def test_ctrl_c_in_the_middle_of_an_update_goes_back_to_a_whole_step(tmp_path):
    class Interrupted(optim.Adam):
        fuse = 0

        def step(self):
            Interrupted.fuse -= 1
            if not Interrupted.fuse:
                self.param_groups[0]["params"][0].data += 100  # half of a step
                raise KeyboardInterrupt
            super().step()

    run = partial(train, kind=Interrupted, compile=False, patience=None)
    unbroken = run(None, 6)
    Interrupted.fuse = 11
    weights, _, losses, *_ = run(tmp_path / "run.npz", 6, checkpoint_seconds=1000)
    assert losses == unbroken[2][:3] and np.abs(weights["0.weight"]).max() < 10
    assert tb.load(tmp_path / "run.npz")["epochs"] == 3
    assert_equal(run(tmp_path / "run.npz", 6, resume=True), unbroken)


def child(moment, path):
    """Train until `moment`, say so, and wait there for the parent's signal."""

    def pause_at(owner, name, count):
        original, calls = getattr(owner, name), iter(range(1, 10**9))

        def paused(*args, **kwargs):
            result = original(*args, **kwargs)
            if next(calls) == count:
                print("now", flush=True)
                time.sleep(60)
            return result

        setattr(owner, name, paused)

    if moment == "mid-write":
        pause_at(np.lib.format, "write_array", 150)
    else:
        pacing.STRETCH_SECONDS = 0  # one step at a time, and three to an epoch
        pause_at(steps.Steps, "take", 3 * 5 + 1)
    train(path, checkpoint_seconds=0)


def counting_child(path):
    """One endless epoch after another, in which the two weights both count the steps."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    model = nn.Linear(1, 1).apply(lambda layer: [nn.init.zeros_(p) for p in layer.parameters()])
    announce = lambda epoch, history: print("now", flush=True) if epoch == 0 else None
    loss, ones = lambda out, y: -out.sum(), np.ones(20_000)
    history = tb.fit(model, ones, ones, loss, optim.SGD(model.parameters(), 1), 10**9, 1, callback=announce)
    tb.save([history.interrupted, history.epochs, model.weight.item(), model.bias.item()], path)


def signalled(moment, path, sign, delay=0.0):
    """Start the child, signal it when it is ready, and return its exit status."""
    with subprocess.Popen(
        [sys.executable, __file__, moment, path], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "now\n"
            time.sleep(delay)
            process.send_signal(sign)
            return process.wait(20)
        finally:
            process.kill()


@posix
@pytest.mark.parametrize("moment", ["mid-write", "mid-epoch"])
def test_a_killed_run_resumes_bit_identically(tmp_path, moment):
    path = tmp_path / "run.npz"
    assert signalled(moment, path, signal.SIGKILL) == -signal.SIGKILL
    assert 0 < tb.load(path)["epochs"] < 12
    assert len(list(tmp_path.glob("*.partial"))) == (moment == "mid-write")
    assert_equal(train(path, start=99, resume=True), train(None))


@posix
def test_ctrl_c_stops_the_native_loop_at_a_whole_step(tmp_path):
    assert signalled("counting", tmp_path / "end.npz", signal.SIGINT, delay=0.2) == 0
    interrupted, epochs, weight, bias = tb.load(tmp_path / "end.npz")
    assert interrupted and weight == bias and 1 <= epochs <= weight / 20_000 <= epochs + 1


if __name__ == "__main__":
    counting_child(sys.argv[2]) if sys.argv[1] == "counting" else child(*sys.argv[1:])
