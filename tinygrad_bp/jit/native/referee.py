"""Decides from the clock whether a program does better with the helper threads or without them.

That cannot be known when compiling. Two cores with no cache in common can be slower together than one alone,
and the system moves threads as it likes. The results are the same bit for bit either way.
"""

import math

STINT = 0.005  # seconds of work in one measurement
_FIRST_TRIAL = 8  # stints; a short job is not worth the comparison
_REST = 50  # stints between trials, for each thread, so that trials take under 4% of the time


class Referee:
    """`shares` says how to run the next steps, and `stint` how many of them make a measurement."""

    def __init__(self, threads: int) -> None:
        self.shares = True
        self.stint = 1
        self._period = _REST * threads
        self._stints = self._steps = 0
        self._seconds = 0.0
        # Seconds per step in each way's last two stints. The better counts, as one may have been interrupted.
        self._recent = {True: (math.inf, math.inf), False: (math.inf, math.inf)}

    def note(self, seconds: float, steps: int) -> None:
        self._seconds += seconds
        self._steps += steps
        if self._seconds < STINT:
            return
        cost = self._seconds / self._steps
        self._seconds, self._steps = 0.0, 0
        self._stints += 1
        self.stint = math.ceil(1.2 * STINT / cost)
        self._recent[self.shares] = self._recent[self.shares][1], cost
        together, alone = min(self._recent[True]), min(self._recent[False])
        rests, since = divmod(self._stints - _FIRST_TRIAL, self._period)
        on_trial = since < 2 and (rests > 0 or together < STINT)  # an early trial of long steps is too dear
        self.shares = (together <= alone) != on_trial
