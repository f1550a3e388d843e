"""NumPy's polynomials, whose coefficients run from the highest power down."""

from typing import Any

import numpy as np

from .axes import as_float
from .dispatch import implements
from .elementwise import stop_gradient
from .indexing import concatenate
from .rearranging import atleast_1d
from .record import NUMBERS, Array, as_array
from .shapes import broadcast_to


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    p, x = p if isinstance(p, (list, tuple)) else as_array(p), x if type(x) in NUMBERS else as_array(x)
    if not len(p):
        return np.zeros_like(x)
    y = p[0] + np.zeros_like(x) if len(p) == 1 else p[0]
    for index in range(1, len(p)):
        y = y * x + p[index]
    return y


def _same_length(a1: Array, a2: Array) -> list[Array]:
    pair = atleast_1d(a1, a2)
    return [np.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


implements(np.polyadd)(lambda a1, a2: np.add(*_same_length(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_same_length(a1, a2)))
implements(np.polymul)(lambda a1, a2: np.convolve(*atleast_1d(a1, a2)))  # keeps leading zeros: they may vary


@implements(np.polyder)
def polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"np.polyder got m={m}; the order must be 0 or more. See np.polyint.")
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Array, m: int = 1, k: Array = None) -> Array:
    if m < 0:
        raise ValueError(f"np.polyint got m={m}; the order must be 0 or more. See np.polyder.")
    constants = atleast_1d(0.0 if k is None else k)
    constants = broadcast_to(constants[:m] if len(constants) > 1 else constants, m)
    for index in range(m):
        p = concatenate([p / np.arange(len(p), 0, -1), constants[index : index + 1]])
    return p


@implements(np.polyfit)
def polyfit(x: Array, y: Array, deg: int, *, w: Any = None) -> Array:
    x, y = as_float(x), as_float(y)
    if len(x.shape) != 1 or y.shape[:1] != x.shape or not 0 <= deg < len(x):
        raise ValueError(
            f"np.polyfit got x of shape {x.shape}, y of shape {y.shape} and degree {deg}. It needs a "
            "vector x, a row of y for each element, and more points than the degree."
        )
    powers, targets = np.vander(x, deg + 1), y.reshape(len(x), -1)
    if w is not None:
        powers, targets = powers * as_array(w)[:, None], targets * as_array(w)[:, None]
    scale = np.linalg.norm(stop_gradient(powers), axis=0)  # the fit does not depend on it, but rounding does
    coefficients = np.linalg.pinv(powers / scale) @ targets / scale[:, None]
    return coefficients.reshape(deg + 1, *y.shape[1:])
