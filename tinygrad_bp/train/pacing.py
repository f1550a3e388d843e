"""Steps taken in short stretches with a snapshot after each, so there is always a sound state to go back to.

The stretches follow the clock, but nothing that is computed depends on where they fall.
"""

import time
from collections.abc import Callable

import numpy as np

from .snapshots import Snapshot, State
from .steps import Epochs, Steps

STRETCH_SECONDS = 0.2  # about the most work that Ctrl-C undoes


class Pacer:
    """`sound` is the latest whole step with finite weights; `stretch` is how many steps to take at once."""

    def __init__(self, steps: Steps, state: State, report: Callable[[float], None]) -> None:
        self.steps, self.state, self.report = steps, state, report
        self.sound = state.snapshot()
        self.stretch = 1
        self._latest: tuple[Snapshot, Epochs, int, int] | None = None  # the stretch that led to `sound`

    def advance(self, epochs: Epochs, losses: list[np.ndarray]) -> bool:
        """Train for these epochs, adding to `losses` on the way. False if the run turned non-finite."""
        done, total = 0, len(epochs.orders) * self.steps.per_epoch
        failed_by = 0  # a fault lies before this step, and halving the stretch finds it
        while done < total:
            stop = min(total, done + self.stretch)
            began = time.perf_counter()
            new = self.steps.take(epochs, done, stop)
            elapsed = time.perf_counter() - began
            after = self.state.snapshot()
            finite_losses = np.isfinite(new).all()
            if finite_losses and self.state.is_finite(after):
                self._latest, self.sound = (self.sound, epochs, done, stop), after
                losses.append(new)
                if stop >= failed_by:
                    fitting = int((stop - done) * STRETCH_SECONDS / max(elapsed, 1e-6))
                    self.stretch = max(1, min(fitting, 16 * self.stretch))
                done = stop
                self.report(epochs.first + done / self.steps.per_epoch)
                continue
            self.state.restore(self.sound)
            if stop - done == 1:
                if not finite_losses:
                    self._undo_one_step()
                return False
            self.stretch, failed_by = (stop - done) // 2, stop
        return True

    def _undo_one_step(self) -> None:
        """The weights are finite, but so large that the loss is not: the ones before are of more use."""
        if self._latest is not None:
            before, epochs, start, stop = self._latest
            self.state.restore(before)
            if stop - start > 1:
                self.steps.take(epochs, start, stop - 1)
            self.sound = self.state.snapshot()
