"""Hold claimed slopes to measured ones: each agrees, is wrong, or cannot be resolved, for a stated reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import differences
from .differences import AGREEMENT, EPS, FIRST_STEP, Ladder, Line, Subject, Windows
from .excuses import Suspect

AGREES, WRONG, ROUNDING, INEXACT, KINK, EDGE = range(6)  # the last four are the ways of being unresolved
REASONS = {ROUNDING: "rounding", INEXACT: "inexact", KINK: "kink", EDGE: "domain edge"}

RESOLUTION = 2e-4  # agreeing counts only with a relative bar this narrow, so that a 0.1% error cannot pass
# float32 rarely reaches that for every slope. Once one slope has, this will do for the others.
LOW_RESOLUTION = 5e-3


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
        if subject.low_precision:
            self.slack += subject.claim_eps * _largest_by(inputs, self.magnitude)
        self.least_slack = self.slack
        self.jitter = np.zeros(self.claim.shape)
        self.noise = self.jitter + subject.noise
        self.status = np.full(self.claim.shape, AGREES)
        self.ladders: dict[int, tuple[Ladder, Windows, np.ndarray, int]] = {}

    def run(self) -> Findings:
        self.glance()
        if not self.settled.all():
            self.step, self.steepness, self.smoothed_kink = (np.zeros(self.claim.shape) for _ in range(3))
            self.cause = np.full(self.claim.shape, ROUNDING)
            # Where the glance refutes many slopes outright, proving the worst of them settles the verdict.
            distance = np.abs(self.measured - self.claim)
            waiting = (
                ~self.settled
                & (self.bar <= 1e-6 * np.abs(self.measured))
                & (distance > 30 * (self.bar + self.slack))
            )
            waiting[np.where(waiting, distance, 0).max(1).argmax()] = False
            self.settled |= waiting
            self.investigate()
            if (self.status == WRONG).any():
                self.status[waiting & (distance - self.slack > 3 * self.bar)] = WRONG
            elif waiting.any():
                self.settled &= ~waiting
                self.investigate()
        return Findings(self.lines, self.claim, self.measured, self.bar, self.slack, self.status)

    def glance(self) -> None:
        """Settle the easy slopes with one window each, or two where the first was only too noisy."""
        subject, target = self.subject, AGREEMENT * self.magnitude
        size, reach = np.array([(line.size, line.reach) for line in self.lines]).T
        first = differences.single_window(
            subject.change, subject.x, self.lines, FIRST_STEP * size, self.noise
        )
        self.measured, self.bar = first.slope, first.bar
        agrees = np.abs(first.slope - self.claim) <= first.bar + self.slack
        negligible = np.where(self.magnitude == 0, 1e-9 * self.magnitude.max(0), 0)
        self.settled = agrees & (first.bar <= target + negligible)
        if self.settled.all():
            return
        noisy = agrees & ~self.settled & (first.bar <= 4 * first.rounding) & (target > 0)
        growth = np.where(noisy, 6 * first.rounding / target, 0).max(1)
        steps = np.minimum(FIRST_STEP * size * growth, 0.05 * reach)
        if steps.any():
            second = differences.single_window(subject.change, subject.x, self.lines, steps, self.noise)
            confirmed = (
                noisy
                & (second.bar <= target)
                & (np.abs(second.slope - self.claim) <= second.bar + self.slack)
            )
            self.measured[confirmed], self.bar[confirmed] = second.slope[confirmed], second.bar[confirmed]
            self.settled |= confirmed

    def investigate(self) -> None:
        self.descend(np.flatnonzero(~self.settled.all(1)))
        self.decide()
        if (self.status != AGREES).any() and not self.has_false_kink():
            self.look_closer()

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
        line, output = np.arange(len(which))[:, None], np.arange(chosen.shape[1])
        self.measured[which] = np.where(settled, self.measured[which], windows.slope[chosen, line, output])
        self.bar[which] = np.where(settled, self.bar[which], windows.bar[chosen, line, output])
        self.step[which] = windows.step[chosen, line, 0]
        reach = np.array([line.reach for line in lines])
        self.steepness[which] = _steepness(ladder, reach, self.noise[which])
        kinks = np.where(differences.lasting_kinks(windows), windows.kink, 0)
        self.cause[which] = _cause(ladder, windows, kinks, chosen, reach)
        finer = np.arange(len(kinks))[:, None, None] > chosen
        self.smoothed_kink[which] = np.where(finer, kinks, 0).max(0)
        self.ladders.update({k: (ladder, windows, chosen, i) for i, k in enumerate(which.tolist())})

    def decide(self) -> None:
        distance = np.abs(self.measured - self.claim)
        doubt = self.bar + self.slack
        known = np.where(np.abs(self.measured) > 3 * self.bar, np.abs(self.measured), 0)
        in_input, overall = _largest_by(self.inputs, known), known.max(0)

        resolution = RESOLUTION
        if self.subject.low_precision and np.any(doubt < RESOLUTION * 1.5 * self.magnitude):
            resolution = LOW_RESOLUTION
        resolved = doubt <= resolution * np.maximum(self.magnitude, in_input if self.by_input else 0)
        # No relative bar can confirm a zero, so it is held to the other slopes, or to how f curves.
        zero = self.magnitude <= np.maximum(10 * self.jitter, EPS * in_input)
        share = resolution if self.subject.low_precision else 1e-9
        resolved |= zero & (doubt <= np.maximum(1e-6 * in_input, share * np.maximum(overall, self.steepness)))

        self.status = np.where(self.settled | (resolved & (distance <= doubt + self.bar)), AGREES, self.cause)
        self.status[~self.settled & (distance - self.slack > 3 * self.bar)] = WRONG
        # A coarse window can smooth over a kink or a jump at x that finer ones saw plainly.
        self.status[(self.status == WRONG) & (3 * self.smoothed_kink > distance)] = KINK

    def look_closer(self) -> None:
        """Before blaming the claim or giving up, rule out everything else."""
        self.jitter = self.wobble([2.5] * 3)  # a claim cannot be held closer than its own rounding
        self.slack = self.least_slack + 4 * self.jitter
        self.decide()
        doubtful = np.flatnonzero(((self.status == WRONG) | (self.status == ROUNDING)).any(1))
        changed = [k for k in doubtful.tolist() if self.measure_noise(k)]
        if changed:
            self.descend(np.array(changed))
            self.decide()
        if (self.status > WRONG).any() and not (self.status == WRONG).any():
            # A claim that a slightly wider wobble upsets altogether is a zero with rounding left over.
            wider = [4.0] * 6 if self.subject.low_precision else [5.0**k for k in range(1, 8)]
            self.jitter = np.maximum(self.jitter, self.wobble(wider))
            self.decide()

        for _ in range(3):
            if not (noisier := self.hear_excuses()):
                return
            self.descend(np.unique(noisier))
            self.decide()
        self.hear_excuses()

    def suspect(self, k: int, output: int) -> Suspect:
        ladder, windows, chosen, i = self.ladders[k]
        return Suspect(
            self.subject,
            self.lines[k],
            output,
            self.claim[k, output],
            self.slack[k, output],
            self.noise[k, output],
            Ladder(*(part[:, i, output % part.shape[2]] for part in ladder)),
            Windows(*(part[:, i, output % part.shape[2]] for part in windows)),
            chosen[i, output],
        )

    def has_false_kink(self) -> bool:
        """Whether the worst slope is wrong at x alone. Its jump would otherwise pass for its rounding."""
        miss = np.where(self.status == WRONG, np.abs(self.measured - self.claim), 0)
        k, output = map(int, np.unravel_index(miss.argmax(), miss.shape))
        if not miss.any():
            return False
        suspect = self.suspect(k, output)
        return suspect.claim_jumps() and suspect.is_wrong_only_here()

    def hear_excuses(self) -> list[int]:
        """Pardon wrong slopes until one has no excuse. Returns the lines that turned out noisier."""
        noisier = []
        excess = (np.abs(self.measured - self.claim) / (self.bar + self.slack))[self.status == WRONG]
        for k, output in np.argwhere(self.status == WRONG)[np.argsort(-excess)].tolist():
            suspect = self.suspect(k, output)
            if suspect.is_between_jumps():
                self.status[k, output] = KINK
                continue
            if suspect.claim_jumps():
                if suspect.is_wrong_only_here():
                    return []
                self.status[k, output] = KINK
                continue
            if suspect.is_on_a_stair():
                if (height := suspect.stair_height()) > 4 * self.noise[k, output]:
                    self.noise[k, output] = height / 2
                    noisier.append(k)
            elif not (suspect.hides_in_flat() or suspect.is_too_fine() or suspect.has_rounded_claim()):
                if not suspect.is_within_solver_error():
                    return []  # one proven error settles the verdict
                self.status[k, output] = INEXACT
                continue
            self.status[k, output] = ROUNDING
        return noisier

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
        subject, doubtful = self.subject, (self.status[k] == WRONG) | (self.status[k] == ROUNDING)
        step = np.fmin.reduce(self.step[k, doubtful])
        stride = self.lines[k].vector(subject.x) * (step / 120)
        noise, moved = differences.sample(subject.change, subject.x, stride, self.lines[k].is_element)
        noise = np.fmax(noise, subject.least_noise)
        higher = doubtful & (noise > 2 * self.noise[k]) & (noise < np.inf)
        if higher.any():  # at a wide step, f's own fourth power passes for noise, but it shrinks 3^4 times
            closer, _ = differences.sample(subject.change, subject.x, stride / 3, self.lines[k].is_element)
            higher &= np.abs(noise - 81 * closer) > 10 * closer
        lower = moved & (self.status[k] == ROUNDING) & (noise < self.noise[k] / 3)
        self.noise[k] = np.where(higher | lower, noise, self.noise[k])
        return bool(np.any(higher | lower))


def _steepness(ladder: Ladder, reach: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The slope of a modest chord from x, or of the first one beyond a flat stretch."""
    chord = np.maximum(np.abs(ladder.up), np.abs(ladder.down)) / ladder.step
    flat, moving = chord == 0, (chord > 0) & (chord < np.inf)
    modest = moving & (ladder.step <= 0.1 * reach[:, None])
    picked = modest & (np.cumsum(modest, 0) == 1)
    picked[:-1] |= moving[:-1] & flat[1:] & (np.cumsum(moving[::-1], 0)[::-1][:-1] == 1)
    if_constant = (noise / EPS + 1) / reach[:, None]  # with no chord to go by, the size of f stands in
    return np.where(moving.any(0), np.where(picked, chord, 0).max(0), if_constant)


def _cause(
    ladder: Ladder, windows: Windows, kinks: np.ndarray, chosen: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """What kept each bar from being narrower: something close to x, in the chosen window or just above it."""
    level = np.arange(len(windows.bar))[:, None, None]
    close = (windows.step < 1e-5 * reach[:, None]) & (level >= chosen - 4)
    undefined = ((ladder.step > 0) & ~np.isfinite(ladder.up + ladder.down))[:-2]
    at_edge = (undefined & close).any(0) | (windows.bar == np.inf).all(0)
    at_kink = ((kinks > 0) & close).any(0)
    return np.where(at_edge, EDGE, np.where(at_kink, KINK, ROUNDING))
