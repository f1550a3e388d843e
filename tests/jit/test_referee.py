"""The choice between sharing a program's kernels and running them alone."""

import itertools

import numpy as np
import pytest

import tinygrad_bp as tb

pytest.importorskip("llvmlite")
from tinygrad_bp.jit.native import machine, referee


def seconds_taken(judge, steps, together, alone):
    """The time that some steps would take, on a made-up clock, if they ran as the referee says."""
    total = 0
    for _ in range(steps):
        seconds = together if judge.shares else alone
        judge.note(seconds, 1)
        total += seconds
    return total


@pytest.mark.parametrize("threads", [2, 8])
def test_it_follows_the_faster_way_as_that_changes(threads):
    judge = referee.Referee(threads)
    for together, alone in [(1e-4, threads * 1e-4), (2e-4, 1e-4), (0.7e-4, 1e-4)]:
        steps = 200_000 * threads // 2
        assert seconds_taken(judge, steps, together, alone) < 1.04 * steps * min(together, alone)


def test_one_interrupted_stint_changes_nothing():
    judge = referee.Referee(2)
    seconds_taken(judge, 1000, 1e-4, 2e-4)
    judge.note(1.0, 1)
    assert judge.shares


def test_long_steps_are_tried_alone_only_in_a_long_run():
    assert seconds_taken(referee.Referee(8), 100, 0.25, 2.0) == 25
    assert seconds_taken(referee.Referee(8), 2000, 0.25, 2.0) < 1.04 * 500
    assert seconds_taken(referee.Referee(2), 2000, 0.5, 0.25) < 1.1 * 500


@pytest.mark.skipif(machine.host().threads < 2, reason="needs two cores")
def test_a_scan_gives_the_same_bits_however_it_is_cut_up_and_shared(monkeypatch):
    xs = np.random.default_rng(0).normal(size=(23, 52, 344))

    def trained(choices):
        def note(self, seconds, steps):
            self.shares, self.stint = next(choices)

        monkeypatch.setattr(referee.Referee, "note", note)
        tb.manual_seed(0)
        model = tb.nn.MLP([344, 135, 3])
        optimizer = tb.optim.Adam(model.parameters())

        @tb.compile
        def step(x):
            optimizer.zero_grad()
            loss = np.sum(np.sort(model(x), 1) * [1.0, 2, 3])  # sorting returns to NumPy in mid-step
            loss.backward()
            optimizer.step()
            return loss

        losses = step.scan(xs)
        assert "threads" in step.report()
        return [losses.numpy(), *model.state_dict().values()]

    together = trained(itertools.repeat((True, 100)))
    mixed = trained(itertools.cycle([(False, 3), (True, 2), (False, 1)]))
    for ours, theirs in zip(mixed, together, strict=True):
        np.testing.assert_array_equal(ours, theirs)
