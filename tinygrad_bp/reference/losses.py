"""The three errors, each with its first and second derivative in the last layer's net input z."""

import numpy as np

from ._checks import Array
from .units import Unit, log_softmax, sigmoid


class Squared:
    """E = 1/2 sum (y - t)^2, over outputs y = f(z)."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit

    def output(self, z: Array) -> Array:
        return self.unit.f(z)

    def error(self, z: Array, y: Array, t: Array) -> float:
        return float(np.sum((y - t) ** 2) / 2)

    def delta(self, y: Array, t: Array) -> Array:
        return (y - t) * self.unit.slope(y)

    def curvature(self, y: Array, t: Array, gauss_newton: bool = False) -> Array:
        """d2E/dz2 for each pattern: patterns x outputs x outputs. Gauss-Newton leaves out f''."""
        bend = 0 if gauss_newton else (y - t) * self.unit.bend(y)
        return _diagonals(self.unit.slope(y) ** 2 + bend)


class BinaryCrossEntropy:
    """E = -sum (t log y + (1 - t) log(1 - y)), over logistic outputs."""

    def output(self, z: Array) -> Array:
        return sigmoid(z)

    def error(self, z: Array, y: Array, t: Array) -> float:
        # -log y = log(1 + exp(-z)) and -log(1 - y) = log(1 + exp(z)) stay finite where y rounds to 0 or 1.
        return float(np.sum(t * np.logaddexp(0, -z) + (1 - t) * np.logaddexp(0, z)))

    def delta(self, y: Array, t: Array) -> Array:
        return y - t  # f' cancels, so a saturated wrong output still learns

    def curvature(self, y: Array, t: Array, gauss_newton: bool = False) -> Array:
        return _diagonals(y * (1 - y))


class CrossEntropy:
    """E = -sum t log y, over softmax outputs."""

    def output(self, z: Array) -> Array:
        return np.exp(log_softmax(z))

    def error(self, z: Array, y: Array, t: Array) -> float:
        return float(np.sum(t * -log_softmax(z)))

    def delta(self, y: Array, t: Array) -> Array:
        return y * t.sum(axis=1, keepdims=True) - t  # y - t, when each row of t sums to 1

    def curvature(self, y: Array, t: Array, gauss_newton: bool = False) -> Array:
        return t.sum(axis=1)[:, None, None] * (_diagonals(y) - y[:, :, None] * y[:, None, :])


Loss = Squared | BinaryCrossEntropy | CrossEntropy


def _diagonals(rows: Array) -> Array:
    """One diagonal matrix per row."""
    return rows[:, :, None] * np.eye(rows.shape[1])
