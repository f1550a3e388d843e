import io
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinygrad_bp.studies import sweep
from tinygrad_bp.studies.summary import spread


def measured(**columns):
    seeds = len(next(iter(columns.values())))
    return sweep(lambda seed: {name: values[seed] for name, values in columns.items()}, seeds=seeds)


def cells(results):
    return [[cell.strip() for cell in line[2:-2].split(" | ")] for line in results.table().splitlines()]


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


@given(st.lists(st.floats(-1e6, 1e6), min_size=1))
def test_spread_is_numpys_on_finite_numbers(values):
    assert spread(values) == tuple(np.quantile(values, [0.5, 0.25, 0.75]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4, inf], (3, 2, 4)),
        ([1, 3, inf], (3, 2, inf)),
        ([1, inf], (inf, inf, inf)),
        ([-inf, 1, 3], (1, -inf, 2)),
        ([nan, 1, 3], (2, 1.5, 2.5)),
    ],
)
def test_runs_that_never_finish_count_in_the_spread(values, expected):
    assert spread(values) == expected


def test_table():
    results = measured(
        steps=[1000, 2000, 4000],
        loss=[0.5, nan, 0.5],
        solved=[True, False, np.True_],
        verdict=["pass", "a|b\nc", "pass"],
        rare=[None, None, 2],
        curve=[[1, 2]] * 3,
    )
    header, _, line = cells(results)
    assert header == ["seeds", "steps", "loss", "solved", "verdict", "rare"]
    assert line == ["3", "2,000 (1,500 to 3,000)", "0.5, 1 NaN", "2/3", r"2 pass, 1 a\|b c", "2 in 1"]


def test_a_diverged_run_is_never_the_best():
    results = measured(loss=[nan, 3, 1, 2])
    assert results.best("loss")["seed"] == 2 and results.best("loss", maximize=True)["seed"] == 1
    with pytest.raises(ValueError, match="NaN in all"):
        measured(loss=[nan]).best("loss")
    losses = {1: [nan, nan, 0.0], 0.1: [2, 2, 2], 0.01: [1, 3, 3]}
    rates = sweep(lambda seed, lr: losses[lr][seed], {"lr": list(losses)}, seeds=3)
    assert rates.best_settings() == {"lr": 0.1} and rates.best_settings(maximize=True) == {"lr": 0.01}


def test_settings_of_any_kind():
    grid = {"f": [np.sin, np.cos], "x": [np.zeros(2), np.ones(3)], "sizes": [[1, 2], [3]]}
    results = sweep(lambda seed, f, x, sizes: f(x).sum() * len(sizes), grid, seeds=1)
    assert results.where(f=np.cos, x=np.zeros(2), sizes=[1, 2]).values("result").tolist() == [4]
    assert cells(results)[2][:3] == ["sin", "[0. 0.]", "[1, 2]"]


def test_wrong_names_list_the_right_ones():
    results = sweep(lambda seed, lr: {"loss": lr, "curve": [1, 2]}, {"lr": [1, 2]}, seeds=1)
    for call, message in [
        (lambda: results.where(rate=1), r"\['lr'\]"),
        (lambda: results.where(lr=3), "lr: 1, 2"),
        (lambda: results.best(), r"\['loss', 'curve'\]"),
        (lambda: results.spread("curve"), "one number in each trial"),
        (lambda: results.plot("error"), r"\['loss', 'curve'\]"),
        (lambda: results.plot("loss", "rate"), r"\['lr'\]"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_plot_against_a_setting_shows_medians_and_infinity(ax):
    trial = lambda seed, lr, name: inf if lr == 100 else lr * (1 + seed)
    sweep(trial, {"lr": [10, 1, 100], "name": ["_a", r"$\b$"]}, seeds=3).plot(ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 2], [10, 20], [100, inf]]
    ((x, height),) = ax.lines[-1].get_xydata()
    assert x == 100 and 25 < height < ax.get_ylim()[1] and ax.get_xscale() == "log"
    assert len(ax.get_legend().texts) == 2
    ax.figure.savefig(io.BytesIO())  # a label is text, though it looks like broken mathematics


def test_plot_of_curves_holds_a_finished_run_at_its_last_value(ax):
    measured(curve=[[4, 2], [8, 6, 4, 0]]).plot(ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 6], [1, 4], [2, 3], [3, 1]]


def test_plot_of_truths_shows_their_share(ax):
    sweep(lambda seed, kind: seed < len(kind), {"kind": ["a", "bcd"]}, seeds=4).plot(ax=ax)
    assert ax.lines[0].get_ydata().tolist() == [0.25, 0.75]


def test_plot_of_restarts_shows_each_seed(ax):
    measured(loss=[3, 1]).plot(ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 3], [1, 1]]
