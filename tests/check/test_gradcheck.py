"""Verdicts and reports on hand-written gradients."""

import math
import pickle
import random

import numpy as np
import pytest

from tinygrad_bp.check import assert_gradients, gradcheck

X = np.array([0.3, -1.2, 0.8, 1.7])
W = np.random.default_rng(0).normal(size=(3, 3))
sum_sin = lambda x: np.sum(np.sin(x))


def verdicts(f, grad, *inputs):
    """For the gradient as it is, and 0.1% too large."""
    return [gradcheck(f, *inputs, grad=lambda *x, k=k: k * grad(*x)).verdict for k in (1, 1.001)]


@pytest.mark.parametrize("inner", [1e-100, 1e-9, 1, 1e9, 1e100])
@pytest.mark.parametrize("outer", [1e-150, 1, 1e150])
def test_the_verdict_does_not_depend_on_scale(inner, outer):
    f, grad = lambda x: outer * sum_sin(x / inner), lambda x: outer / inner * np.cos(x / inner)
    assert verdicts(f, grad, np.append(X, 0) * inner) == ["pass", "fail"]


@pytest.mark.parametrize(
    "f, grad, x",
    [
        (lambda x: np.sum(np.exp(x)), np.exp, X * 1e-200),
        (lambda x: sum_sin(x / 1e12 + 1), lambda x: np.cos(x / 1e12 + 1) / 1e12, 0 * X),
        (lambda x: 1e9 + sum_sin(x), np.cos, X),
        (lambda x: sum_sin(x + 1e8), lambda x: np.cos(x + 1e8), X),
        (lambda x: np.sum((x * x + 1e8) - 1e8) + sum_sin(x), lambda x: 2 * x + np.cos(x), X),
        (lambda x: sum_sin(2048 * np.pi * x), lambda x: 2048 * np.pi * np.cos(2048 * np.pi * x), X.round()),
        (lambda x: sum(map(math.log, x)), np.reciprocal, np.array([2, 1e-12, 1e-40])),
        (lambda x: float(sum_sin(np.float32(x))), lambda x: np.cos(np.float32(x)).astype(float), X),
    ],
    ids=["tiny x", "x is 0", "offset", "inner offset", "staircase", "aliasing", "raises outside", "float32"],
)
def test_hard_functions_are_decided(f, grad, x):
    assert verdicts(f, grad, x) == ["pass", "fail"]


@pytest.mark.parametrize(
    "f, grad, x, reason",
    [
        (np.abs, np.sign, 0.0, "kink"),
        (np.floor, np.zeros_like, 2.0, "kink"),
        (lambda x: 1e17 + x * x, lambda x: 2 * x + 1e-3, 1e-3, "rounding"),
        (lambda x: np.log(1 + np.exp(x)), np.exp, -50.0, "rounding"),
        (lambda x: 1e13 + x + np.sin(30 * x) / 100, lambda x: 1 + 0.3 * np.cos(30 * x), 1.05, "rounding"),
        (lambda x: x**1.5, lambda x: 1.5 * x**0.5, 0.0, "domain edge"),
        (lambda x: x * np.random.rand(), np.ones_like, 1.0, "randomness"),
        (np.log, np.reciprocal, -1.0, "not finite"),
        (np.tanh, np.zeros_like, np.inf, "not finite"),
    ],
)
def test_it_says_why_it_cannot_tell(f, grad, x, reason):
    report = gradcheck(f, x, grad=grad)
    assert (report.verdict, report.reason, bool(report)) == ("inconclusive", reason, False)


def test_a_kink_in_one_element_does_not_hide_a_bug_in_another():
    report = gradcheck(lambda x: np.sum(np.abs(x)), [0.0, 2.0], grad=lambda x: 3 * np.sign(x))
    assert [row["status"] for row in report.rows] == ["unresolved", "wrong"]
    assert report.verdict == "fail"


def test_a_jump_does_not_make_a_zero_claim_right():
    assert not gradcheck(lambda x: x + (x >= 2), 2.0, grad=np.zeros_like)
    assert gradcheck(np.floor, 2.4, grad=np.zeros_like)
    assert gradcheck(np.floor, 2.4, grad=lambda x: 1e-3).verdict == "fail"


@pytest.mark.parametrize("max_elements", [0, 500])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "f, x",
    [
        (np.modf, 1.0),
        (lambda x: x % 0.1, 0.3),
        (lambda x: x % 0.25, 2.75),
        (lambda x: np.abs(np.sin(300 * x)) + x, 0.0),
    ]
    + [(lambda x, k=k: np.round(x, k) + x**2, 1.002737) for k in (2, 4, 6)],
)
def test_jumps_and_quantisers_raise_no_false_alarm(f, x, seed, max_elements):
    assert gradcheck(f, x, seed=seed, max_elements=max_elements).verdict != "fail"


def test_an_erratic_claim_about_a_constant_cannot_pass():
    assert not gradcheck(lambda x: 2.0, 0.3, grad=lambda x: 1.0 * (x == 0.3))
    assert gradcheck(lambda x: np.sum(x / x), X, grad=lambda x: 1 / x - x / x**2)


def test_a_ripple_is_not_mistaken_for_rounding():
    f = lambda x: np.sum(x * x + 1e-9 * np.sin(1e7 * x))
    assert gradcheck(f, X, grad=lambda x: 2 * x).verdict == "fail"
    assert gradcheck(f, X, grad=lambda x: 2 * x + 1e-2 * np.cos(1e7 * x))


@pytest.mark.parametrize("f", [lambda x: 3.0, lambda x: np.sum(x**2), lambda x: np.sum(np.maximum(x - 1, 0))])
def test_zero_gradients_can_pass_and_fail(f):
    assert gradcheck(f, np.zeros(2), grad=np.zeros_like)
    assert gradcheck(f, np.zeros(2), grad=lambda x: x + 1e-3).verdict == "fail"


def test_a_failure_names_the_element_and_both_values():
    report = gradcheck(lambda a, b: a * np.sum(b**2), 1.0, X, grad=lambda a, b: (np.sum(b**2), a * b))
    assert str(report).startswith("fail: input 1[3]: yours 1.7, measured 3.4 +- ")
    assert "every wrong element is 0.5 x measured" in str(report)
    assert report.ratio == pytest.approx(0.5)
    assert (report.worst["input"], report.worst["index"], len(report.rows)) == ("input 1", (3,), 5)
    assert pickle.loads(pickle.dumps(report)).rows == report.rows


def overwriting(g, x):
    out = np.zeros(3)
    out[[0, 2, 0]] = g
    return out


@pytest.mark.parametrize(
    "f, vjp, x, mistake",
    [
        (np.cos, lambda g, x: g * np.sin(x), X, "sign"),
        (np.mean, lambda g, x: g + 0 * x, X, "constant factor"),
        (lambda x: W @ x, lambda g, x: W @ g, X[:3], "transpose"),
        (lambda x: np.sum(W * x), lambda g, x: g * W.T, W, "transpose"),
        (lambda x: 2 * x, lambda g, x: 2 * g.T, W[:2], "transpose"),
        (lambda x: W + x, lambda g, x: g, X[:3], "missing sum"),
        (lambda x: W + x, lambda g, x: g[0], X[:3], "missing sum"),
        (lambda x: x[[0, 2, 0]], overwriting, X[:3], "overwrite"),
        (np.sin, lambda g, x: np.cos(x), X, "ignores g"),
        (sum_sin, lambda g, x: np.cos(x), X, "ignores g"),
        (np.sin, lambda g, x: np.abs(g) * np.cos(x), X, "ignores g"),
        (sum_sin, lambda g, x: 0 * x, X, "missing term"),
        (sum_sin, lambda g, x: g * (np.cos(x) + 1), X, "constant offset"),
        (sum_sin, lambda g, x: g * (np.cos(x) + 1e-4 * x), X, "weight decay"),
        (sum_sin, lambda g, x: g * np.exp(x), X, None),
        (np.sin, lambda g, x: g * np.exp(x), 0.7, None),
    ],
)
def test_likely_mistakes(f, vjp, x, mistake):
    report = gradcheck(f, x, vjp=vjp)
    assert (report.verdict, report.mistake) == ("fail", mistake)


@pytest.mark.parametrize(
    "grad, reason",
    [
        (lambda a, b: (b, a * np.nan), "not finite"),
        (lambda a, b: (b, a[:, None]), "malformed"),
        (lambda a, b: b, "malformed"),
        (lambda a, b: (b, None), "mismatch"),
    ],
)
def test_broken_gradients_fail(grad, reason):
    report = gradcheck(np.dot, X, 2 * X, grad=grad)
    assert (report.verdict, report.reason) == ("fail", reason)


def test_an_array_result_takes_a_jacobian_or_the_gradient_of_its_sum():
    assert verdicts(np.sin, np.cos, X) == ["pass", "fail"]
    assert verdicts(lambda x: W[:2] @ x, lambda x: W[:2], X[:3]) == ["pass", "fail"]


def test_trees_of_inputs_and_outputs():
    f = lambda p: {"y": p["w"] @ p["v"][0], "s": p["v"][1] ** 2}
    vjp = lambda g, p, k: {"v": (p["w"].T @ g["y"], k * g["s"] * p["v"][1]), "w": np.outer(g["y"], p["v"][0])}
    p = {"w": W, "v": (X[:3], 1.5)}
    assert gradcheck(f, p, vjp=lambda g, p: vjp(g, p, 2))
    assert "input 0['v'][1] -> output['s']" in str(gradcheck(f, p, vjp=lambda g, p: vjp(g, p, 3)))


@pytest.mark.parametrize("x", [3, [1, 2], np.array([[1], [2]], np.uint8), np.float32([0.1, 2]), W.T[::2]])
def test_inputs_as_users_hold_them(x):
    assert verdicts(lambda x: np.sum(x**3), lambda x: 3 * x**2, x) == ["pass", "fail"]


def test_integers_are_held_constant_only_if_f_needs_them():
    report = gradcheck(
        lambda x, i: x[i].sum(), X, np.array([1, 1]), grad=lambda x, i: np.bincount(i, None, 4)
    )
    assert report and "input 1 held constant" in report.coverage
    assert gradcheck(lambda x, n: x * n, 2.0, 3, grad=lambda x, n: (n, 0)).verdict == "fail"
    assert gradcheck(lambda x, n: x**n, 2.0, 3, grad=lambda x, n: n * x ** (n - 1))


def test_nothing_is_changed():
    def f(x):
        x *= 2
        return np.sum(x * x) + 0 * np.random.rand() * random.random()

    x = X.copy()
    np.random.seed(0), random.seed(0)
    assert gradcheck(f, x, grad=lambda x: 8 * x)
    assert (np.random.rand(), random.random()) == (np.random.RandomState(0).rand(), random.Random(0).random())
    assert np.array_equal(x, X)


def test_a_large_input_is_cheap_and_its_one_wrong_element_is_found():
    x = np.random.default_rng(0).normal(size=(200, 100))
    report = gradcheck(sum_sin, x, grad=np.cos)
    assert report and report.evaluations < 1000
    assert "20,000 elements, along" in report.coverage

    error = np.zeros_like(x)
    error[123, 45] = 1e-3
    report = gradcheck(sum_sin, x, grad=lambda x: np.cos(x) + error)
    assert (report.verdict, report.worst["index"]) == ("fail", (123, 45))
    assert report.evaluations < 3000


def test_small_elements_and_outputs_are_not_drowned_by_large_ones():
    x = np.random.default_rng(0).uniform(0, 1, 1000)
    scale = np.where(np.arange(1000) < 500, 1e-8, 1)
    assert gradcheck(lambda x: scale @ np.sin(x), x, grad=lambda x: scale**2 * np.cos(x)).verdict == "fail"
    scale = scale**3
    assert gradcheck(lambda x: scale * np.sin(x), x, vjp=lambda g, x: g * scale * np.cos(x))
    assert (
        gradcheck(lambda x: scale * np.sin(x), x, vjp=lambda g, x: g * scale**2 * np.cos(x)).verdict == "fail"
    )


def test_wrapped_pytorch_in_float32():
    torch = pytest.importorskip("torch")
    weight = torch.tensor(W, dtype=torch.float32)  # so a float64 input raises

    def f(x):
        return torch.tanh(weight @ torch.from_numpy(x)).sum().item()

    def grad(x):
        return torch.func.grad(lambda x: torch.tanh(weight @ x).sum())(torch.from_numpy(x)).numpy()

    assert verdicts(f, grad, np.float32(X[:3])) == ["pass", "fail"]


def test_assert_gradients_accepts_only_a_pass():
    assert assert_gradients(sum_sin, X, grad=np.cos).ok
    with pytest.raises(AssertionError, match="^fail"):
        assert_gradients(sum_sin, X, grad=np.sin)
    with pytest.raises(AssertionError, match="kink"):
        assert_gradients(np.abs, 0.0)


@pytest.mark.parametrize(
    "f, inputs, options, message",
    [
        (1.5, [X], {}, "must be a function"),
        (sum_sin, [X], {"grad": X}, "must be a function"),
        (sum_sin, [X], {"grad": np.cos, "vjp": np.cos}, "both"),
        (sum_sin, [X], {"grad": np.cos, "order": 2}, "concern the engine"),
        (sum_sin, [X], {"mode": "backward"}, "expected 'reverse'"),
        (sum_sin, [], {}, "nothing to differentiate"),
        (sum_sin, [X * 1j], {}, "complex"),
        (lambda x: None, [X], {}, "returned nothing"),
        (lambda: 0, [], {"params": [X]}, "plain arrays as arguments"),
    ],
)
def test_misuse_is_explained(f, inputs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gradcheck(f, *inputs, **options)


@pytest.mark.parametrize(
    "f, grad, x",
    [
        (lambda x: np.sum(np.logaddexp(0, x)), lambda x: (x > 0) - np.sign(x) / (1 + np.exp(abs(x))), [0, 1]),
        (np.prod, lambda x: np.prod(x) / np.where(x == 0, 1, x), [0, 2, 3]),
        (
            lambda x: np.sum(np.where(x < 1, x * x, 2 * x - 1)),
            lambda x: 2 * x * (x < 1) + 2 * (x > 1),
            [1, 0.5],
        ),
    ],
    ids=["softplus", "product", "huber"],
)
def test_a_false_kink_fails(f, grad, x):
    assert gradcheck(f, np.array(x, float), grad=grad).verdict == "fail"


@pytest.mark.parametrize("size", [3, 41])
@pytest.mark.parametrize("at", [0.0, 1.0])
def test_a_kink_that_no_single_element_shows_is_no_failure(size, at):
    assert gradcheck(np.median, np.full(size, at)).verdict == "inconclusive"


def test_a_solver_that_stops_early_is_no_failure():
    def solve(p, tolerance):
        y = 0.0
        for _ in range(200):
            y, before = p[1] * np.cos(p[0] * y), y
            if abs(y - before) < tolerance:
                break
        return y

    def check(tolerance, factor):
        def grad(p):
            y = solve(p, tolerance)
            pull = p[1] * np.sin(p[0] * y)
            return factor * np.array([-pull * y, np.cos(p[0] * y)]) / (1 + pull * p[0])

        return gradcheck(lambda p: solve(p, tolerance), np.array([0.7, 0.8]), grad=grad)

    assert check(1e-6, 1).reason == "inexact"
    assert check(1e-13, 1).ok
    assert check(1e-6, 1.002).verdict == check(1e-10, 1.0001).verdict == "fail"


def test_a_quartic_is_not_taken_for_noise():
    f = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2)
    x = np.random.default_rng(0).normal(size=2000)

    def grad(x):
        pull = 200 * (x[1:] - x[:-1] ** 2)
        slopes = np.append(0, pull) - 2 * x * np.append(pull, 0)
        return slopes * np.where(np.arange(2000) == 1234, 1.1, 1)

    report = gradcheck(f, x, grad=grad)
    assert (report.verdict, report.worst["index"]) == ("fail", (1234,))
