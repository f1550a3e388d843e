"""least_squares. Set NIST_STRD to a folder of NIST's .dat files to hold it to their certified values too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy import exp
from numpy.testing import assert_allclose

from tinygrad_bp.optim import least_squares

pytestmark = pytest.mark.filterwarnings("error")
t = np.linspace(0.2, 4, 20)


def with_known_minimum(model, best, x, noise):
    """Residuals whose minimum is `best`: the noise is made orthogonal to every column of the Jacobian."""
    J = np.array([model(best + 1e-100j * unit, x).imag for unit in np.eye(len(best))]).T
    Q = np.linalg.qr(J / np.linalg.norm(J, axis=0))[0]
    errors = np.random.default_rng(0).normal(0, noise, len(x))
    y = model(np.array(best), x) + errors - Q @ (errors @ Q)
    return lambda b: model(b, x) - y


decay = lambda b, x: b[0] * exp(-b[1] * x) + b[2]
arrhenius = lambda b, x: b[0] * exp(b[1] / (x + b[2]))
peak = lambda b, x: b[0] / b[1] * exp(-(((x - b[2]) / b[1]) ** 2) / 2)
HARD = {  # model, minimum, abscissae, noise, start
    "a plateau beside the start": (lambda b, x: b[0] * (1 - exp(-b[1] * x)), [200, 0.5], 2.5 * t, 15, [1, 1]),
    "a long curved valley": (arrhenius, [0.0056, 6200, 345], 45 + 20 * t, 2, [2, 4e5, 25e3]),
    "a mirrored minimum": (peak, [1.5, 4, 451], 430 + 12 * t, 0.005, [1, 10, 500]),
    "a start of ones": (decay, [2e4, 0.3, 500], t, 10, [1, 1, 1]),
    "a start of zeros": (lambda b, x: b[0] * exp(b[1] * x), [2, -1], t, 0.1, [0, 0]),
    "tiny units": (decay, [3e-30, 2e9, 1e-30], t * 1e-9, 1e-31, [1e-30, 1e9, 5e-30]),
    "large residuals": (lambda b, x: b[0] * np.sin(b[1] * x), [1, 2], t, 1, [2, 1.8]),
}  # fmt: skip


@pytest.mark.parametrize("name", HARD)
def test_hard_fits_reach_nine_digits(name):
    model, best, x, noise, start = HARD[name]
    result = least_squares(with_known_minimum(model, best, x, noise), start)
    assert result.success
    assert_allclose(result.x, best, rtol=1e-9)


@pytest.mark.skipif("NIST_STRD" not in os.environ, reason="needs NIST's files")
def test_nist():
    script = Path(__file__).parents[2] / "benchmarks" / "nist.py"
    report = subprocess.check_output([sys.executable, script, os.environ["NIST_STRD"]], text=True)
    solved, _, runs = report.partition("\ntinygrad_bp: ")[2].split()[:3]
    assert solved == runs


def test_a_line_has_the_textbook_estimates_and_covariance():
    y = 2 * t + np.cos(7 * t)
    result = least_squares(
        lambda p, x: p["slope"] * x + p["offset"] - y, {"slope": 0, "offset": 0}, args=(t,)
    )
    expected, covariance = np.polyfit(t, y, 1, cov=True)
    assert_allclose([result.x["slope"], result.x["offset"]], expected, rtol=1e-12)
    assert_allclose(result.covariance, covariance)
    assert_allclose(result.standard_errors**2, covariance.diagonal())
    assert_allclose(result.jac, np.vander(t, 2))
    assert result.cost == pytest.approx(np.sum((np.polyval(expected, t) - y) ** 2) / 2)


def test_redundant_parameters_fit_but_have_no_standard_errors():
    result = least_squares(lambda b: b[0] * b[1] * t - np.sin(t), [5, 1])
    assert result.success and np.isinf(result.standard_errors).all()
    assert result.x.prod() == pytest.approx(t @ np.sin(t) / (t @ t))


@pytest.mark.parametrize(
    ("residuals", "x0", "expected"),
    [
        (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], (-1.2, 1), [1, 1]),
        (lambda x: x * x - np.arange(1, 5).reshape(2, 2) ** 2, np.ones((2, 2), np.float32), [[1, 2], [3, 4]]),
        (lambda x: np.log(x) + 3, 5, exp(-3)),  # the first full step leaves the domain
        (lambda x: x**2, [3], [0]),  # the Jacobian vanishes at the answer
        (lambda x: 0 * x + 1, [3], [3]),
    ],
)
def test_shapes_and_awkward_functions(residuals, x0, expected):
    result = least_squares(residuals, x0)
    assert result.success and result.x.shape == np.shape(x0)
    assert_allclose(result.x, expected, atol=1e-11)


def test_the_function_may_assign_to_its_argument_and_x0_is_kept():
    def residuals(x):
        x[0] -= 2
        return x

    x0 = np.ones(2)
    assert_allclose(least_squares(residuals, x0).x, [2, 0], atol=1e-12)
    assert (x0 == 1).all()


def test_failures_are_not_called_success():
    short = least_squares(lambda b: decay(b, t) - decay([2e4, 0.3, 500], t), [1, 1, 1], max_nfev=5)
    assert not short.success and short.nfev == 5 and "max_nfev" in short.message
    edge = least_squares(lambda x: np.sqrt(x - 1) + 1, [5])
    assert not edge.success and "undefined" in edge.message
    assert edge.x == pytest.approx(1)


@pytest.mark.parametrize(
    ("residuals", "x0", "message"),
    [
        (lambda x: x - np.array([1, np.nan, 3]), [0], r"1 of 3 residuals .* \[1\]"),
        (lambda x: np.sqrt(x) - 1, [0], "Jacobian"),
        (lambda x: x, [], "no parameters"),
        (lambda x: x[:0], [1], "no residuals"),
        (lambda x: x.numpy() - 2, [1], "does not depend"),
        (lambda x: (x * t)[x * t > 2], [1], "residuals and then"),
    ],
)
def test_bad_problems_are_explained(residuals, x0, message):
    with pytest.raises(ValueError, match=message):
        least_squares(residuals, x0)
