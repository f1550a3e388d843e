"""Slopes with honest error bars, from values of the function alone.

No single step suits every function, so each slope is measured on a ladder of shrinking steps. Three rungs
make a window, whose error bar adds what truncation, a kink and rounding noise could each have done.
Arrays here are indexed [rung or window, line, output], so that all slopes are worked out together.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

EPS = float(np.finfo(np.float64).eps)
RATIO = 2.718  # between rungs; with 2, a periodic function can alias on every rung at once
FIRST_STEP = 1e-3  # relative to |x|: it suits most smooth functions
AGREEMENT = 1e-7  # relative: a claim confirmed this closely needs no further look

# Uneven, so as not to fall in step with a rounding staircase; one-sided, so that a kink at x is not noise.
_OFFSETS = [3, 13, 26, 36, 45, 56, 63, 73, 87]
_OFF_CUBIC = np.linalg.svd(np.vander(np.divide(_OFFSETS, 43) - 1, 4))[0][:, 4:].T  # what no cubic can explain

Change = Callable[[np.ndarray], np.ndarray]  # a point -> f(point) - f(x), NaN where f is undefined


class Line(NamedTuple):
    """A straight line through x: along one element, or along a unit vector within one input."""

    where: int | np.ndarray  # positions in the flat x
    direction: float | np.ndarray
    size: float  # of x along the line, which steps are relative to
    reach: float  # the size of the input's typical element, if that is larger
    finest: float  # the smallest step worth taking

    @property
    def is_element(self) -> bool:
        return not isinstance(self.where, np.ndarray)

    def exact(self, x: np.ndarray, step: float) -> float:
        """The step nearest to `step` that an element can take either way without rounding."""
        if not self.is_element:
            return step
        size = abs(x.item(self.where))
        return (size + step) - size

    def vector(self, x: np.ndarray) -> np.ndarray:
        return self.at(np.zeros_like(x), 1.0)

    def at(self, x: np.ndarray, step: float) -> np.ndarray:
        point = x.copy()
        point[self.where] += step * self.direction
        return point


# (point, lines, which outputs) -> the slopes that the code under test gives there, [line, output]
Claim = Callable[[np.ndarray, Sequence[Line], slice], np.ndarray]


class Subject(NamedTuple):
    """A function and a claim about its slopes, near one point."""

    x: np.ndarray
    change: Change
    claim: Claim
    noise: np.ndarray  # of each output, when every element moves
    least_noise: np.ndarray  # half an ulp of each output
    claim_eps: float
    low_precision: bool  # f or the claim is worked out in less than float64


class Ladder(NamedTuple):
    """The changes in f a step up and a step down each line. NaN marks a rung not taken."""

    step: np.ndarray
    up: np.ndarray
    down: np.ndarray


class Windows(NamedTuple):
    """What three neighbouring rungs say about a slope."""

    slope: np.ndarray
    bar: np.ndarray  # inf where a rung is missing
    kink: np.ndarray  # the part of the bar that is a jump in slope
    rounding: np.ndarray  # the part of the bar that is noise
    step: np.ndarray  # the smallest of the three


def scatter(values: np.ndarray) -> np.ndarray:
    """The RMS distance of nine samples from the best cubic through them."""
    residual = _OFF_CUBIC @ (values - values[4])
    largest = np.abs(residual).max(0)  # squaring directly would overflow or underflow for extreme f
    return largest * np.sqrt(np.mean((residual / np.where(largest > 0, largest, 1)) ** 2, 0))


def sample(change: Change, x: np.ndarray, stride: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scatter of f within 87 strides of x, and whether it moved enough for that to be its noise.

    With `exact`, strides are whole ulps, so that rounding the points adds no noise of its own.
    """
    if exact:
        grid = np.spacing(np.abs(x) + 87 * np.abs(stride))
        stride = np.round(stride / grid) * grid
    values = np.array([change(x + offset * stride) for offset in _OFFSETS])
    ordered = np.sort(values, 0)
    noise = scatter(values)
    return noise, ((ordered[1:] != ordered[:-1]).sum(0) >= 7) & np.isfinite(noise)


def noise_level(
    change: Change, x: np.ndarray, direction: np.ndarray, eps: float, exact: bool, widest: float = 1e-4
) -> np.ndarray:
    """The rounding noise of each output near x, sampled on the finest grid on which it moves."""
    spacing = 8 * eps
    noise, settled = sample(change, x, spacing * direction, exact)
    while not settled.all() and (spacing := spacing * 30) <= widest:
        if np.any(change(x + 87 * spacing * direction)[~settled]):
            wider, moved = sample(change, x, spacing * direction, exact)
            noise = np.where(settled | ~np.isfinite(wider), noise, wider)
            settled |= moved
    return np.where(np.isfinite(noise), noise, 0)


def rung(change: Change, x: np.ndarray, lines: Sequence[Line], steps: np.ndarray, outputs: int) -> Ladder:
    """Take one step each way along every line whose step is positive."""
    taken = np.full((len(lines), 1), np.nan)
    up, down = np.full((2, len(lines), outputs), np.nan)
    for k, step in enumerate(steps.tolist()):
        if step > 0:
            line = lines[k]
            taken[k] = step = line.exact(x, step)
            up[k], down[k] = change(line.at(x, step)), change(line.at(x, -step))
    return Ladder(taken, up, down)


def window(coarse: Ladder, middle: Ladder, fine: Ladder, noise: np.ndarray) -> Windows:
    """Extrapolate three rungs to a step of zero."""
    h = fine.step
    t0, t1 = coarse.step / h, middle.step / h
    s0, s1 = t0 * t0, t1 * t1

    # Central differences err by a series in h^2. Richardson's rule removes one term, then the next.
    d0, d1, d2 = ((r.up - r.down) / (2 * r.step) for r in (coarse, middle, fine))
    rough = d1 + (d1 - d0) * (s1 / (s0 - s1))
    better = d2 + (d2 - d1) / (s1 - 1)
    slope = better + (better - rough) / (s0 - 1)

    # Forward minus backward slope is J + b h + c h^3, and J is 0 unless f has a kink within reach.
    # After dividing by h, these weights cancel b and c.
    w0, w1, w2 = s1 - 1, 1 - s0, s0 - s1
    gaps = (coarse.up + coarse.down) * (w0 / s0) + (middle.up + middle.down) * (w1 / s1)
    kink = np.abs((gaps + (fine.up + fine.down) * w2) / (h * (w0 / t0 + w1 / t1 + w2)))

    rounding = 4 * (noise + EPS * np.abs(fine.up)) / h
    bar = np.abs(better - rough) + kink + rounding
    return Windows(slope, np.where(bar < np.inf, bar, np.inf), kink, rounding, h)


def single_window(
    change: Change, x: np.ndarray, lines: Sequence[Line], steps: np.ndarray, noise: np.ndarray
) -> Windows:
    """One window on each line, from these steps down: six evaluations per line."""
    coarse, middle, fine = (rung(change, x, lines, steps / RATIO**r, noise.shape[-1]) for r in range(3))
    return window(coarse, middle, fine, noise)


def descend(
    change: Change,
    x: np.ndarray,
    lines: Sequence[Line],
    noise: np.ndarray,
    claim: np.ndarray,
    magnitude: np.ndarray,
    settled: np.ndarray,
) -> tuple[Ladder, Windows]:
    """Step down each line until nothing finer could change what is known of its unsettled slopes.

    The claim decides only where to start and stop. It never enters an estimate or a bar.
    """
    size, reach, finest = np.array([(line.size, line.reach, line.finest) for line in lines]).T
    # Start high enough to lift the claimed slope out of the noise, within reason.
    wanted = np.where(settled, 0, np.nan_to_num(300 * noise / (AGREEMENT * magnitude), nan=np.inf)).max(1)
    headroom = np.where(finest < EPS * size, 1e8, 40)  # an element that is 0 gives no hint of its scale
    ceiling = np.maximum(reach, 1) * np.where(np.any((magnitude > 0) & ~settled, 1), headroom, 2)
    steps = np.minimum(np.clip(wanted, 2 * reach, ceiling), 1e300)
    small_enough = (FIRST_STEP * size)[:, None]

    rungs: list[Ladder] = []
    windows: list[Windows] = []
    done = settled.copy()
    best_bar, best_distance = np.full((2, *claim.shape), np.inf)
    target = AGREEMENT * magnitude
    while len(rungs) < 3 or np.any(steps > 0):
        rungs.append(rung(change, x, lines, steps, claim.shape[1]))
        steps = steps / RATIO
        if len(rungs) == 40:  # an element far smaller than the first step: skip ahead to its own scale
            steps = np.minimum(steps, size * RATIO**20)
        if len(rungs) < 3:
            continue
        w = window(rungs[-3], rungs[-2], rungs[-1], noise)
        windows.append(w)
        distance = np.abs(w.slope - claim)
        best_distance = np.where(w.bar < best_bar, distance, best_distance)
        best_bar = np.minimum(w.bar, best_bar)
        confirmed = (w.bar <= target) & (distance <= w.bar + target) & (w.step <= small_enough / RATIO**2)
        in_noise = (w.bar <= 4 * w.rounding) & (w.step <= small_enough)
        nothing_left = w.rounding >= 4 * np.maximum(np.maximum(3 * best_bar, best_distance), target)
        done |= confirmed | (in_noise & nothing_left)
        steps[done.all(1) | (steps < finest)] = np.nan
    return Ladder(*map(np.array, zip(*rungs))), Windows(*map(np.array, zip(*windows)))


def lasting_kinks(windows: Windows) -> np.ndarray:
    """The windows that are the third running to show a real kink.

    A kink gives the same jump in slope at every step that crosses it, and a break in f a growing one. The
    jump that smooth curvature fakes falls fast with the step.
    """
    clear = windows.kink > 3 * windows.rounding
    held = clear[1:] & clear[:-1] & (windows.kink[1:] > 0.7 * windows.kink[:-1])
    return np.concatenate([np.zeros_like(clear[:2]), held[1:] & held[:-1]])


def most_trusted(windows: Windows) -> np.ndarray:
    """The index of the narrowest window that no finer one contradicts.

    A coarse window can be narrow and wrong, having stepped over a ripple; a fine one is merely noisy.
    """
    slope, bar = windows.slope[::-1], windows.bar[::-1]
    low = np.fmax.accumulate(slope - 2 * bar)
    high = np.fmin.accumulate(slope + 2 * bar)
    return len(bar) - 1 - np.where(low > high, np.inf, bar).argmin(0)
