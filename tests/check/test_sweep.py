import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.check import audit, gradcheck, step_sweep, taylor_test

X = np.array([0.3, -1.2, 0.8, 1.7])
f = lambda x: np.sum(np.exp(np.sin(x)))
grad = lambda x: np.exp(np.sin(x)) * np.cos(x)


@pytest.mark.parametrize("scheme, order", [("forward", 1), ("central", 2), ("richardson", 4), ("complex", 2)])
def test_truncation_error_has_the_textbook_order(scheme, order):
    small, large = step_sweep(f, X, steps=[0.02, 0.04], scheme=scheme, dtype=np.float64).rows
    assert np.log2(large["error"] / small["error"]) == pytest.approx(order, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"grad": grad}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_best_step_is_where_theory_puts_it(dtype, options):
    sweep, eps = step_sweep(f, X, dtype=dtype, **options), np.finfo(dtype).eps
    assert 0.1 < sweep.best_step / eps ** (1 / 3) < 10
    assert 0.1 < sweep.best("forward")["step"] / eps ** (1 / 2) < 10
    assert (
        max(row["error"] for row in sweep.rows if row["scheme"] == "complex" and row["step"] < 1e-9)
        < 10 * eps
    )


def test_a_wrong_gradient_is_a_floor():
    sweep = step_sweep(
        f, X, grad=lambda x: 1.001 * grad(x), scheme="central", steps=[1e-8, 1e-6, 1e-4], dtype=float
    )
    assert [row["error"] for row in sweep.rows] == pytest.approx([1e-3] * 3, rel=0.01)


@pytest.mark.parametrize("function", [lambda x: np.sum(np.abs(x) * x), lambda x: x.relu().sum()])
def test_the_complex_step_is_left_out_where_it_is_invalid(function):
    sweep = step_sweep(function, X)
    assert {row["scheme"] for row in sweep.rows} == {"forward", "central", "richardson"}
    assert "No complex step" in str(sweep)
    with pytest.raises(ValueError, match="complex step"):
        step_sweep(function, X, scheme="complex")


def test_models_and_domain_edges():
    tb.manual_seed(0)
    model = tb.nn.MLP([4, 8, 2])
    sweep = step_sweep(lambda: model(X), params=model, scheme="central")
    assert sweep.best()["error"] < 1e-9 and 1e-7 < sweep.best(dtype=np.float32)["error"] < 1e-3
    assert taylor_test(lambda: model(X), params=model)
    assert step_sweep(np.log, [1e-4, 1, 2]).best()["error"] < 1e-8


@pytest.mark.parametrize(
    "function, gradient, verdict, order",
    [
        (f, grad, "pass", 2),
        (f, lambda x: 1.001 * grad(x), "fail", 1),
        (lambda x: np.sum((x - X) ** 3), lambda x: 3 * (x - X) ** 2, "pass", 3),
        (np.sum, np.ones_like, "pass", np.inf),
        (np.sum, lambda x: np.ones(4) * 1.001, "fail", 1),
        (lambda x: 1e15 + f(x), grad, "inconclusive", np.nan),
    ],
)
def test_taylor_orders(function, gradient, verdict, order):
    test = taylor_test(function, X, grad=gradient)
    assert (test.verdict, test.order) == (verdict, pytest.approx(order, abs=0.1, nan_ok=True))
    assert str(test).startswith(verdict)


@pytest.mark.parametrize("options", [{"steps": [0]}, {"steps": []}, {"scheme": "upwind"}, {"dtype": int}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="expected"):
        step_sweep(f, X, **options)


def test_every_result_has_rows_and_a_plot():
    pandas, figure = pytest.importorskip("pandas"), pytest.importorskip("matplotlib.figure").Figure()
    results = [
        gradcheck(lambda p: f(p["$\\oops$"]) + p["b"], {"$\\oops$": X, "b": 1.0}),
        gradcheck(np.abs, 0.0),
        step_sweep(f, X),
        taylor_test(f, X),
        audit(tb.nn.MLP([4, 2]), X, [0, 1]),
    ]
    for result, ax in zip(results, figure.subplots(len(results))):
        assert len(pandas.DataFrame(result.rows)) == len(result.rows) > 0
        assert result.plot(ax) is ax and ax.has_data()
    figure.draw_without_rendering()  # a user's name is text, not a formula to parse
