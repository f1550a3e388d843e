"""Each study at a few seeds, held to what theory or a wide margin makes certain."""

import functools
import sys

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import cli, reference
from tinygrad_bp.studies import STUDIES, nets

SEEDS = {"local-minima": 4, "symmetric-sigmoid": 3}


@functools.cache
def outcome(name):
    return tb.studies.run(name, SEEDS.get(name, 1))


def median(name, measure, **settings):
    return outcome(name).results.where(**settings).spread(measure).median


@pytest.mark.filterwarnings("error")  # such as a step that stays eager, or a layout that collapses
@pytest.mark.parametrize("name", STUDIES)
def test_report_and_plot(name, tmp_path):
    text = str(outcome(name))
    assert all(part in text for part in ("Claim: ", "Method: ", "| seeds |", "Measured: "))
    assert "nan" not in outcome(name).finding
    pytest.importorskip("matplotlib")
    outcome(name).save(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 10_000


@pytest.mark.parametrize("loss", ["squared", "binary_cross_entropy"])
def test_the_shared_training_loop_follows_the_hand_derived_rule(loss):
    tb.manual_seed(0)
    task, logits = nets.TASKS["symmetry"], loss != "squared"
    assert task.t.sum() == 8  # the palindromes of six bits
    model = nets.network(task.sizes, linear=logits)
    start = [p.numpy() for p in model.parameters()]
    by_hand = reference.train_descent(
        start[::2], start[1::2], task.x, task.t, loss=loss, steps=510, lr=0.01, momentum=0.9
    )
    optimizer = tb.optim.SGD(model.parameters(), 0.01, 0.9)
    run = nets.train(model, optimizer, task, 510, until_solved=False, cross_entropy=logits)
    y = reference.backprop(by_hand.weights[509], by_hand.biases[509], task.x, task.t).outputs[-1]
    np.testing.assert_allclose(
        [run.errors[509], run.misses[509]], [np.sum((y - task.t) ** 2) / 2, abs(y - task.t).max()]
    )


def test_smoothing_is_momentum_at_a_lower_rate():
    sweeps = lambda rule: median("momentum", "sweeps", task="encoder", alpha=0.9, rule=rule)
    assert sweeps("scaled smoothing") == sweeps("momentum") < sweeps("smoothing") / 3


def test_symmetric_units_help_on_one_task_and_hinder_on_another():
    sweeps = lambda task, rate, unit: median("symmetric-sigmoid", "sweeps", task=task, rate=rate, unit=unit)
    assert sweeps("encoder", 0.25, "symmetric") < sweeps("encoder", 0.25, "sigmoid")
    assert sweeps("symmetry", 0.05, "symmetric") > sweeps("symmetry", 0.05, "sigmoid")


def test_gain_only_rescales_the_weights_and_the_rate():
    results = outcome("gain").results
    (sweeps,) = set(results.where(setup="compensated").values("sweeps"))
    assert sweeps == median("gain", "sweeps", setup="as it is", gain=1) < np.inf
    assert all(row["peak slope"] == row["gain"] and row["distance"] < 1e-13 for row in results.rows)


def test_the_adaptive_rate_recovers_from_a_small_start():
    error = lambda rule: median("step-size", "error", rule=rule, rate=0.01)
    assert error("adaptive") < 1 < 3 < error("fixed")


def test_paralysis():
    healthy, paralysed = (outcome("paralysis").results.where(rate=r, scale=0.3).rows[0] for r in (0.1, 2))
    assert healthy["solved"] and not healthy["stuck"] and not paralysed["solved"]
    assert paralysed["error"] == pytest.approx(paralysed["stuck"] / 2, abs=0.01)
    assert paralysed["gradient"] < healthy["gradient"] / 10


def test_local_minima_give_two_or_three_patterns_one_output():
    results = outcome("local-minima").results
    errors = [row["error"] for row in results.rows if "error" in row]
    assert errors and all(min(abs(error - 1 / 4), abs(error - 1 / 3)) < 0.005 for error in errors)
    assert results.where(hidden=8).values("solved").all()


@pytest.mark.parametrize("updates", ["online", "batch"])
def test_only_rehearsal_prevents_forgetting(updates):
    alone, both = outcome("forgetting").results.where(updates=updates).rows
    assert (alone["A before"], alone["B after"], both["A after"], both["B after"]) == (8, 8, 8, 8)
    assert alone["A after"] <= 2


def test_cross_entropy_leaves_saturation():
    sweeps = lambda loss, rate: median("cross-entropy", "sweeps", loss=loss, rate=rate, bias=12)
    assert 5 * sweeps("cross-entropy", 0.25) < sweeps("squared error", 1)


def test_curvature_saves_steps():
    steps = [median("second-order", "steps", method=m) for m in ("Levenberg-Marquardt", "L-BFGS", "momentum")]
    assert steps[0] < steps[1] < steps[2]


def test_splitting_points_uphill_only_where_weights_can_sum_below_zero():
    uphill = lambda weights: median("error-splitting", "uphill", weights=weights, rule="splitting")
    assert 0.3 < uphill("either sign") < 0.7 and uphill("positive") < 0.05


def test_width_lowers_the_error():
    error = lambda hidden: median(
        "width", "error", target="smooth", method="Levenberg-Marquardt", hidden=hidden
    )
    assert error(16) < error(1) / 100


def test_the_command_on_two_processes_prints_the_serial_report(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert cli.main(["study", "gain", "--seeds", "1", "--jobs", "2", "--output", str(tmp_path)]) == 0
    assert capsys.readouterr().out.startswith(str(outcome("gain")))
    assert [path.name for path in tmp_path.iterdir()] == ["gain.png"]


def test_the_command_without_matplotlib(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert cli.main(["study", "forgetting", "--seeds", "1", "--output", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert "Measured: " in printed.out and 'pip install ".[viz]"' in printed.err


def test_the_command_lists_the_studies(capsys):
    assert cli.main(["study"]) == 0
    listing = capsys.readouterr().out
    assert len(STUDIES) == 11 and all(name in listing for name in STUDIES)


@pytest.mark.parametrize(
    "arguments", [["gian"], ["gain", "--seeds", "0"], ["gain", "--output", "no/such/folder"]]
)
def test_the_command_refuses_before_it_runs(arguments, capsys):
    with pytest.raises(SystemExit):
        cli.main(["study", *arguments])
    printed = capsys.readouterr()
    assert repr(arguments[-1]) in printed.err and not printed.out


def test_an_unknown_study():
    with pytest.raises(ValueError, match="'gian'.*gain"):
        tb.studies.run("gian")
