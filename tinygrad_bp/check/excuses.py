"""How a right gradient can disagree with narrow error bars. Each way is ruled out before a "fail"."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from .differences import EPS, RATIO, Ladder, Line, Subject, Windows, noise_level


@dataclass
class Suspect:
    """One slope that seems wrong. The ladder and the windows are its own, from coarse to fine."""

    subject: Subject
    line: Line
    output: int
    claim: float
    slack: float
    noise: float
    ladder: Ladder
    windows: Windows
    chosen: int

    def __post_init__(self) -> None:
        self.outputs = slice(self.output, self.output + 1)
        self.measured = self.windows.slope[self.chosen]
        self.distance = abs(self.measured - self.claim)
        self.miss = np.abs(self.windows.slope - self.claim) - self.slack

    def rise(self, step: float) -> float:
        return self.subject.change(self.line.at(self.subject.x, step))[self.output]

    def claim_change(self, point: np.ndarray) -> np.ndarray:
        return self.subject.claim(point, [self.line], self.outputs)[0] - self.claim

    def claim_at(self, step: float) -> float:
        return self.claim + self.claim_change(self.line.at(self.subject.x, step))[0]

    def claim_jumps(self) -> bool:
        """Whether the claim gives way to the measured slope as soon as x moves at all, either way."""
        steps = self.line.finest, -self.line.finest
        return all(abs(self.claim_at(step) - self.measured) < self.distance / 10 for step in steps)

    def is_wrong_only_here(self) -> bool:
        """Whether the whole claimed gradient tends to one limit, from every side of x.

        Then f is smooth, and the claim has a false kink, as softplus has at 0 if written with max and abs.
        Otherwise f has a true kink that no single line shows, as the median has where three elements tie.
        """
        x, rng = self.subject.x, np.random.default_rng(0)
        across = Line(np.arange(x.size), rng.uniform(1, 2, x.size), 1.0, 1.0, 0.0)
        nudge = np.maximum(64 * EPS * np.abs(x), self.line.finest)
        claims = [
            self.subject.claim(x + nudge * rng.normal(size=x.size), [across], self.outputs) for _ in range(12)
        ]
        return bool(np.ptp(claims) < self.distance / 100)

    def is_within_solver_error(self) -> bool:
        """Whether a slight disagreement is made up for by a slight jump in f nearby.

        A solver that stops at a tolerance errs by a sawtooth, which jumps where the number of iterations
        changes. The claim is the slope of the exact solution, and each tooth has a slope of its own.
        """
        scale = abs(self.claim) * self.line.size
        if self.distance > 1e-3 * abs(self.claim):
            return False
        rise, claim = functools.cache(self.rise), functools.cache(self.claim_at)

        def unexplained(cell: tuple[float, float]) -> float:
            a, b = cell  # Simpson's rule says how far the claim would have f rise
            expected = (claim(a) + 4 * claim((a + b) / 2) + claim(b)) * (b - a) / 6
            return float(np.nan_to_num(abs(rise(b) - rise(a) - expected), posinf=0))

        for width in (0.02, 0.1, 0.5):
            edges = np.linspace(-width, width, 17) * self.line.size
            a, b = max(itertools.pairwise(edges), key=unexplained)
            for _ in range(16):
                a, b = max([(a, (a + b) / 2), ((a + b) / 2, b)], key=unexplained)
            least = max(self.distance * abs(a) / 10, 20 * self.noise, 1e3 * self.distance * (b - a))
            if least < unexplained((a, b)) < min(1e-3 * scale, 100 * self.distance * self.line.size):
                return abs(claim(b) - claim(a)) * (b - a) < unexplained((a, b)) / 10  # and not a kink
        return False

    def is_between_jumps(self) -> bool:
        """Whether what passed for noise is a quantiser, like round(x, 3), whose pieces fit the claim."""
        near, far = 1e-9 * self.line.size, 4e-7 * self.line.size
        if self.noise < 16 * self.subject.least_noise[self.output] or self.windows.step[self.chosen] < far:
            return False
        chords = [
            (self.rise(side * far) - self.rise(side * near)) / (side * (far - near)) for side in (1, -1)
        ]
        return any(abs(chord - self.claim) < 1e-4 * self.distance for chord in chords)

    def is_on_a_stair(self) -> bool:
        """Whether coarser windows side with the claim, as they do when f rounds a term into steps.

        They do so too when the claim overlooks a real ripple, but on the way down from those windows the
        bars of a smooth function shrink like h^4.
        """
        bar = self.windows.bar[: self.chosen + 1]
        siding = np.flatnonzero((self.miss[: self.chosen + 1] <= bar) & (bar < self.distance / 10))
        if not len(siding):
            return False
        order = np.log(bar[siding[-1] : -1] / bar[siding[-1] + 1 :]) / np.log(RATIO)
        smooth = (order > 2.8) & (order < 5.2)
        return not np.any(smooth[1:] & smooth[:-1])

    def stair_height(self) -> float:
        """The height of the nearest step, found by bisection; 0 if f proves continuous there after all."""
        step, up, down = (part[: self.chosen] for part in self.ladder)
        offsets = np.array([up - self.measured * step, down + self.measured * step])
        strayed = np.flatnonzero(np.abs(offsets).max(0) > self.distance * step / 4)
        if not len(strayed):
            return 0.0
        side = int(np.abs(offsets[:, strayed[-1]]).argmax())
        whole = offsets[side, strayed[-1]]
        near, far = (0.0, 0.0), (step[strayed[-1]] * (1 - 2 * side), whole)
        for _ in range(20):
            t = (near[0] + far[0]) / 2
            middle = t, self.rise(t) - self.measured * t
            near, far = (
                (near, middle) if abs(middle[1] - near[1]) > abs(far[1] - middle[1]) else (middle, far)
            )
        height = abs(far[1] - near[1])
        return float(height) if height > abs(whole) / 16 else 0.0

    def hides_in_flat(self) -> bool:
        """Whether f is constant near x only because it moves in steps too tall to show the claimed slope."""
        step, up, down = self.ladder
        level = (up == 0) & (down == 0)
        moving = np.flatnonzero(~level & (np.abs(up - down) < np.inf))
        if self.measured != 0 or not level.any() or (len(moving) and moving[-1] > np.flatnonzero(level)[-1]):
            return False
        if not len(moving):  # no step in sight: allow for those that a hidden 1 + tiny would make
            return bool(abs(self.claim) * step[level].max() < 100 * EPS)
        # Close in on where f first moves. Past a kink it creeps away; a staircase jumps.
        first = moving[-1]
        inside, outside = 0.0, step[first] * (1 if up[first] else -1)
        for _ in range(20):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if self.rise(middle) == 0 else (inside, middle)
        height = abs(self.rise(outside))
        # Rounding makes a step only where the claimed slope climbs that far across the flat.
        slope = np.fmax(abs(self.claim), abs(self.claim_at(outside)))
        width = 2 * RATIO * min(step[(up == 0) | (down == 0)].max(), max(self.line.reach, step[first]))
        climb = abs(self.claim) * step[first] / RATIO
        return bool(climb < 4 * height and (height < 8 * slope * width or climb < 100 * EPS))

    def is_too_fine(self) -> bool:
        """Whether the claim bends within even the finest window that refutes it.

        A window sees only the mean slope across it, so such a claim describes detail too fine to measure.
        """
        finest = self.windows.step[np.flatnonzero(self.miss > 3 * self.windows.bar)[-1]]
        x, at = self.subject.x, self.line.at
        return any(
            abs(self.claim_change(at(x, h))[0] + self.claim_change(at(x, -h))[0]) > self.distance
            for h in (finest, 0.61 * finest, 0.29 * finest)
        )

    def has_rounded_claim(self) -> bool:
        """Whether cancellation, as in 1 - tanh(x)^2, makes a staircase of the claim while f curves on."""
        curves = abs(self.ladder.up[self.chosen] + self.ladder.down[self.chosen]) > 20 * self.noise
        if not curves or self.distance > 0.1 * abs(self.claim):
            return False
        x = self.subject.x
        direction = self.line.vector(x) * self.line.size
        noise = noise_level(self.claim_change, x, direction, self.subject.claim_eps, exact=False, widest=2e-3)
        return bool(self.miss[self.chosen] <= 3 * self.windows.bar[self.chosen] + 6 * noise[0])
