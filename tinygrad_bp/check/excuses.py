"""How a right gradient can disagree with narrow error bars. Each way is ruled out before a "fail"."""

from __future__ import annotations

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
        self.measured = self.windows.slope[self.chosen]
        self.distance = abs(self.measured - self.claim)
        self.miss = np.abs(self.windows.slope - self.claim) - self.slack

    def rise(self, step: float) -> float:
        return self.subject.change(self.line.at(self.subject.x, step))[self.output]

    def claim_change(self, point: np.ndarray) -> np.ndarray:
        return self.subject.claim(point, [self.line], slice(self.output, self.output + 1))[0] - self.claim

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
        slope = np.fmax(
            abs(self.claim), abs(self.claim + self.claim_change(self.line.at(self.subject.x, outside))[0])
        )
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
