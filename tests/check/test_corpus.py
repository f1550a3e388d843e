"""The checker on the benchmark's corpus and random functions, and the corpus's labels themselves."""

import runpy
from collections import Counter
from pathlib import Path

import mpmath
import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.check import gradcheck

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
hard_cases = runpy.run_path(str(BENCHMARKS / "gradcheck_cases.py"))["cases"]


def tally(cases):
    return Counter((c.correct, gradcheck(c.f, *c.inputs, grad=c.grad).verdict) for c in cases)


def test_hard_cases_get_no_wrong_verdict():
    counts = tally(case for seed in range(3) for case in hard_cases(seed))
    assert counts[True, "fail"] == counts[False, "pass"] == 0
    assert counts[True, "inconclusive"] + counts[False, "inconclusive"] <= 0.05 * counts.total()


def test_a_thousand_random_functions(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    counts = tally(runpy.run_path(str(BENCHMARKS / "gradcheck_random.py"))["cases"](seed=7))
    assert counts.total() == 2000
    assert counts[False, "pass"] == 0
    assert counts[True, "fail"] <= 3
    assert max(counts[True, "inconclusive"], counts[False, "inconclusive"]) <= 80


@pytest.mark.parametrize("case", list(hard_cases(0)), ids=lambda case: case.name)
def test_labels_agree_with_the_engine(case):
    inputs = [x.astype(float) for x in case.inputs]
    truths, claims = tb.grad(case.f, range(len(inputs)))(*inputs), case.grad(*inputs)
    claims = claims if isinstance(claims, tuple) else [claims]
    zero = 1e-12 * ("attention" in case.name or "at_the_maximum" in case.name)  # these have exact zeros
    agree = [np.abs(a - b).max() <= 1e-6 * np.abs(b).max() + zero for a, b in zip(claims, truths)]
    assert all(agree) == case.correct


def test_error_bars_hold_the_true_slope():
    pairs = [
        (lambda x: np.exp(np.sin(3 * x)) + 1e4, lambda x: mpmath.exp(mpmath.sin(3 * x))),
        (lambda x: np.log(1 + x * x) / x, lambda x: mpmath.log(1 + x * x) / x),
        (lambda x: np.tan(x) ** 3, lambda x: mpmath.tan(x) ** 3),
    ]
    misses = []
    with mpmath.workdps(40):
        for f, exact in pairs:
            for x in np.random.default_rng(0).uniform(-3, 3, 60):
                row = gradcheck(f, x, grad=np.zeros_like).worst  # a wrong claim, which can be of no help
                misses.append(abs(row["measured"] - mpmath.diff(exact, x)) / row["error_bar"])
    assert max(misses) < 2
    assert np.median(misses) > 0.005  # and they are not so wide as to say nothing
