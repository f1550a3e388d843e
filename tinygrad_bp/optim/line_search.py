"""A line search for the strong Wolfe conditions (Nocedal and Wright, Numerical Optimization, section 3.5)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

DECREASE, CURVATURE = 1e-4, 0.9


class Probe(NamedTuple):
    """The loss, its slope along the line and its gradient at t. The loss is inf if any is not finite."""

    t: float
    loss: float
    slope: float
    gradient: np.ndarray


def strong_wolfe(probe: Callable[[float], Probe], start: Probe, t: float, shortest: float) -> Probe:
    """A point where the loss has fallen enough and the slope has flattened, or else the lowest one found.

    The search tries `t` first, and gives up on an interval narrower than `shortest`.
    """
    low, high = start, None  # the best point so far, and the far end of an interval that holds a minimum
    crowded = False
    for _ in range(25):
        new = probe(t)
        previous = low
        if new.loss > start.loss + DECREASE * t * start.slope or new.loss >= low.loss:
            high = new
        elif abs(new.slope) <= -CURVATURE * start.slope:
            return new
        else:
            if new.slope * (1 if high is None else high.t - low.t) >= 0:
                high = low
            low = new
        if high is None:
            t = _cubic_minimum(previous, new, t + 0.01 * (t - previous.t), 10 * t)
            continue
        left, right = sorted([low.t, high.t])
        if high.loss == math.inf:
            t = low.t + 0.1 * (high.t - low.t)
            continue
        if right - left < shortest:
            break
        # A trial may fall close to an end of the interval once, but twice running would be slow progress.
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        inside = min(max(t, left + margin), right - margin)
        crowded = t != inside and not crowded and left < t < right
        t = t if crowded else inside
    return low


def _cubic_minimum(a: Probe, b: Probe, left: float, right: float) -> float:
    """Where, within [left, right], the cubic through two points' losses and slopes has its minimum."""
    a, b = (a, b) if a.t < b.t else (b, a)
    d1 = a.slope + b.slope - 3 * np.float64(a.loss - b.loss) / (a.t - b.t)
    d2 = np.sqrt(d1 * d1 - a.slope * b.slope)
    t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return (left + right) / 2 if math.isnan(t) else float(min(max(t, left), right))
