"""Hold claimed slopes to measured ones: each agrees, is wrong, or cannot be resolved, for a stated reason."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import _differences as differences
from ._differences import AGREEMENT, EPS, RATIO, Change, Ladder, Line, Windows

AGREES, WRONG, ROUNDING, KINK, EDGE = range(5)  # the last three are the ways of being unresolved
REASONS = {ROUNDING: "rounding", KINK: "kink", EDGE: "domain edge"}

RESOLUTION = 2e-4  # agreeing counts only with a relative bar this narrow, so that a 0.1% error cannot pass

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


@dataclass
class Findings:
    """One entry for each line and output."""

    lines: Sequence[Line]
    claim: np.ndarray
    measured: np.ndarray
    bar: np.ndarray
    slack: np.ndarray  # how far rounding could have moved the claim itself
    status: np.ndarray

    @property
    def excess(self) -> np.ndarray:
        """The disagreement, in units of what could be excused."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.abs(self.claim - self.measured) / (self.bar + self.slack))


def judge(
    subject: Subject,
    lines: Sequence[Line],
    inputs: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> Findings:
    """Measure the slope along each line and judge the claim.

    `inputs` numbers the input that each line lies in. Random directions that share a number in `groups`
    are drawn alike, and are judged by their joint size, as any one of them may be level by chance.
    """
    return _Trial(subject, lines, inputs, groups, rng).run()


def _largest_by(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the column-wise maximum over the rows with the same label."""
    largest = np.zeros((labels.max() + 1, values.shape[1]))
    np.fmax.at(largest, labels, values)
    return largest[labels]


class _Trial:
    def __init__(
        self,
        subject: Subject,
        lines: Sequence[Line],
        inputs: np.ndarray,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        self.subject, self.lines, self.inputs, self.rng = subject, lines, inputs, rng
        self.claim = subject.claim(subject.x, lines, slice(None))
        self.magnitude = np.abs(self.claim) if groups is None else _largest_by(groups, np.abs(self.claim))
        # Small elements of a float32 gradient have few digits, and a direction speaks for a whole input.
        self.by_input = subject.low_precision or groups is not None
        self.slack = max(AGREEMENT, 100 * subject.claim_eps) * self.magnitude
        self.jitter = np.zeros(self.claim.shape)
        self.noise = self.jitter + subject.noise
        self.status = np.full(self.claim.shape, AGREES)
        self.ladders: dict[int, tuple[Ladder, Windows, np.ndarray, int]] = {}

    def run(self) -> Findings:
        subject = self.subject
        quick = differences.quick_window(subject.change, subject.x, self.lines, self.noise)
        self.measured, self.bar = quick.slope, quick.bar
        negligible = np.where(self.magnitude == 0, 1e-9 * self.magnitude.max(0), 0)
        self.settled = (quick.bar <= AGREEMENT * self.magnitude + negligible) & (
            np.abs(quick.slope - self.claim) <= quick.bar + self.slack
        )
        if not self.settled.all():
            self.step, self.steepness = np.zeros((2, *self.claim.shape))
            self.cause = np.full(self.claim.shape, ROUNDING)
            unsettled = np.flatnonzero(~self.settled.all(1))
            self.descend(unsettled)
            self.decide()
            if (self.status != AGREES).any():
                self.look_closer()
        return Findings(self.lines, self.claim, self.measured, self.bar, self.slack, self.status)

    def descend(self, which: np.ndarray) -> None:
        """Measure the chosen lines on full ladders, and keep each slope's most trusted window."""
        subject, lines, settled = self.subject, [self.lines[k] for k in which], self.settled[which]
        ladder, windows = differences.descend(
            subject.change,
            subject.x,
            lines,
            self.noise[which],
            self.claim[which],
            self.magnitude[which],
            settled,
        )
        chosen = differences.most_trusted(windows)
        line, output = np.indices(chosen.shape, sparse=True)
        self.measured[which] = np.where(settled, self.measured[which], windows.slope[chosen, line, output])
        self.bar[which] = np.where(settled, self.bar[which], windows.bar[chosen, line, output])
        self.step[which] = windows.step[chosen, line, 0]
        reach = np.array([line.reach for line in lines])
        self.steepness[which] = _steepness(ladder, reach)
        self.cause[which] = _cause(ladder, windows, chosen, reach)
        self.ladders.update({k: (ladder, windows, chosen, i) for i, k in enumerate(which.tolist())})

    def decide(self) -> None:
        distance = np.abs(self.measured - self.claim)
        doubt = self.bar + self.slack
        known = np.where(np.abs(self.measured) > 3 * self.bar, np.abs(self.measured), 0)
        in_input, overall = _largest_by(self.inputs, known), known.max(0)

        resolved = doubt <= RESOLUTION * (
            np.maximum(self.magnitude, in_input) if self.by_input else self.magnitude
        )
        # No relative bar can confirm a zero, so it is held to the other slopes, or to how f curves.
        zero = self.magnitude <= np.maximum(10 * self.jitter, EPS * in_input)
        share = RESOLUTION if self.subject.low_precision else 1e-9
        resolved |= zero & (doubt <= np.maximum(1e-6 * in_input, share * np.maximum(overall, self.steepness)))

        self.status = np.where(self.settled | (resolved & (distance <= doubt + self.bar)), AGREES, self.cause)
        self.status[~self.settled & (distance > 3 * self.bar + self.slack)] = WRONG

    def look_closer(self) -> None:
        """Before blaming the claim or giving up, rule out everything else."""
        self.jitter = self.wobble([2.5] * 3)  # a claim cannot be held closer than its own rounding
        self.slack = self.slack + 4 * self.jitter
        self.decide()
        doubtful = np.flatnonzero((self.status != AGREES).any(1))
        changed = [k for k in doubtful.tolist() if self.measure_noise(k)]
        if changed:
            self.descend(np.array(changed))
            self.decide()
        if (self.status > WRONG).any() and not (self.status == WRONG).any():
            # A claim that a slightly wider wobble upsets altogether is a zero with rounding left over.
            wider = [4.0] * 6 if self.subject.low_precision else [5.0**k for k in range(1, 8)]
            self.jitter = np.maximum(self.jitter, self.wobble(wider))
            self.decide()

        wrong = np.argwhere(self.status == WRONG)
        excess = (np.abs(self.measured - self.claim) / (self.bar + self.slack))[self.status == WRONG]
        for k, output in wrong[np.argsort(-excess)].tolist():
            if not self.has_excuse(k, output):
                break  # one proven error settles the verdict
            self.status[k, output] = ROUNDING

    def wobble(self, ulps: Sequence[float]) -> np.ndarray:
        """How far the claim moves when x moves at random, by up to each of these numbers of ulps."""
        x, largest = self.subject.x, np.zeros(self.claim.shape)
        for count in ulps:
            nearby = x * (1 + count * self.subject.claim_eps * self.rng.uniform(-1, 1, x.shape))
            moved = np.abs(self.subject.claim(nearby, self.lines, slice(None)) - self.claim)
            largest = np.fmax(largest, np.where(moved < np.inf, moved, 0))
        return largest

    def measure_noise(self, k: int) -> bool:
        """Measure the noise again, along line k alone and at the scale of its window. True if it differs."""
        subject, doubtful = self.subject, self.status[k] != AGREES
        step = np.fmin.reduce(self.step[k, doubtful])
        stride = self.lines[k].vector(subject.x) * (step / 100)
        noise, moved = differences.sample(subject.change, subject.x, stride, self.lines[k].is_element)
        noise = np.fmax(noise, subject.least_noise)
        higher = doubtful & (noise > 2 * self.noise[k]) & (noise < np.inf)
        lower = moved & (self.status[k] == ROUNDING) & (noise < self.noise[k] / 3)
        self.noise[k] = np.where(higher | lower, noise, self.noise[k])
        return bool(np.any(higher | lower))

    def has_excuse(self, k: int, output: int) -> bool:
        """Whether rounding, in f or in the claim, could explain a disagreement that the bars do not."""
        subject, line = self.subject, self.lines[k]
        ladder, windows, choices, i = self.ladders[k]
        slope, bar, step = windows.slope[:, i, output], windows.bar[:, i, output], windows.step[:, i, 0]
        chosen, claim, slack = choices[i, output], self.claim[k, output], self.slack[k, output]
        distance = abs(slope[chosen] - claim)

        if _is_staircase(np.abs(slope - claim)[: chosen + 1] - slack, bar[: chosen + 1], distance):
            return True
        if slope[chosen] == 0:
            rungs = Ladder(ladder.step[:, i, 0], ladder.up[:, i, output], ladder.down[:, i, output])
            if _hides_in_flat(lambda h: subject.change(line.at(subject.x, h))[output], rungs, claim):
                return True

        def claim_change(point: np.ndarray) -> np.ndarray:
            return subject.claim(point, [line], slice(output, output + 1))[0] - claim

        # A window sees the mean slope across it. If the claim bends within even the finest window that
        # refutes it, then it describes detail too fine to measure, and may be right.
        refuting = np.flatnonzero(np.abs(slope - claim) > 3 * bar + slack)
        h = step[refuting[-1]]
        bend = claim_change(line.at(subject.x, h)) + claim_change(line.at(subject.x, -h))
        if abs(bend[0]) > distance and np.sign(bend[0]) == np.sign(slope[chosen] - claim):
            return True

        # Cancellation in the claim, as in 1 - tanh(x)^2, makes it a staircase while f curves on.
        curves = (
            abs(ladder.up[chosen, i, output] + ladder.down[chosen, i, output]) > 20 * self.noise[k, output]
        )
        if curves and distance < 0.01 * abs(claim):
            direction = line.vector(subject.x) * line.size
            noise = differences.noise_level(claim_change, subject.x, direction, subject.claim_eps, False)
            return bool(distance <= 3 * bar[chosen] + slack + 6 * noise[0])
        return False


def _is_staircase(miss: np.ndarray, bar: np.ndarray, distance: float) -> bool:
    """Whether coarser windows side with the claim, as they do when f rounds a term into steps.

    They do so too when the claim overlooks a real ripple, but on the way down from those windows the
    bars of a smooth function shrink like h^4.
    """
    siding = np.flatnonzero((miss <= bar) & (bar < distance / 10))
    if not len(siding):
        return False
    order = np.log(bar[siding[-1] : -1] / bar[siding[-1] + 1 :]) / np.log(RATIO)
    smooth = (order > 2.8) & (order < 5.2)
    return not np.any(smooth[1:] & smooth[:-1])


def _hides_in_flat(along: Callable[[float], float], ladder: Ladder, claim: float) -> bool:
    """Whether f is constant near x only because it moves in steps too tall to show the claimed slope."""
    level = (ladder.up == 0) & (ladder.down == 0)
    moving = np.flatnonzero(~level & (np.abs(ladder.up - ladder.down) < np.inf))
    if not level.any() or (len(moving) and moving[-1] > np.flatnonzero(level)[-1]):
        return False
    if not len(moving):  # no step in sight: allow for those that a hidden 1 + tiny would make
        return bool(abs(claim) * ladder.step[level].max() < 100 * EPS)
    # Close in on where f first moves. Past a kink it creeps away; a staircase jumps.
    first = moving[-1]
    side = 1 if ladder.up[first] else -1
    inside, outside = 0.0, ladder.step[first]
    for _ in range(12):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if along(side * middle) == 0 else (inside, middle)
    return bool(abs(claim) * ladder.step[first] / RATIO < 4 * abs(along(side * outside)))


def _steepness(ladder: Ladder, reach: np.ndarray) -> np.ndarray:
    """The steepest chord near x, or the first one beyond a flat stretch; inf if f never moves."""
    chord = np.nan_to_num(np.maximum(np.abs(ladder.up), np.abs(ladder.down)) / ladder.step, posinf=0)
    moving = chord > 0
    finest_moving = moving & (np.cumsum(moving[::-1], 0)[::-1] == 1)
    near = np.where((ladder.step <= 0.1 * reach[:, None]) | finest_moving, chord, 0).max(0)
    return np.where(moving.any(0), near, np.inf)


def _cause(ladder: Ladder, windows: Windows, chosen: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """What kept each bar from being narrower: something close to x, in the chosen window or just above it."""
    level = np.arange(len(windows.bar))[:, None, None]
    close = (windows.step < 1e-5 * reach[:, None]) & (level >= chosen - 4)
    undefined = ((ladder.step > 0) & ~np.isfinite(ladder.up + ladder.down))[:-2]
    at_edge = (undefined & close).any(0) | (windows.bar == np.inf).all(0)
    # A kink shows the same jump in slope at every step that crosses it, and a break in f a growing one.
    # The jump that smooth curvature fakes falls fast with the step.
    clear = windows.kink > 3 * windows.rounding
    lasting = clear[1:] & clear[:-1] & (windows.kink[1:] > 0.7 * windows.kink[:-1])
    at_kink = (lasting[1:] & lasting[:-1] & close[2:]).any(0)
    return np.where(at_edge, EDGE, np.where(at_kink, KINK, ROUNDING))
