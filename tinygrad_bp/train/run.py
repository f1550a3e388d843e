"""The loop over epochs: validation, patience, the callback, checkpoints, and every way that a run can end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from .checkpoints import Checkpoint
from .history import History
from .pacing import Pacer
from .problem import Problem
from .progress import Progress
from .snapshots import Snapshot, State, Weights
from .steps import Steps

Callback = Callable[[int, History], Any]
_MOST_INDICES = 1 << 18  # in the orders of the epochs that are run together


class Run:
    """One call of `fit`, once its arguments have been checked."""

    def __init__(
        self,
        problem: Problem,
        state: State,
        steps: Steps,
        shuffler: np.random.Generator | None,
        patience: int | None,
        callback: Callback | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.problem, self.state, self.steps, self.shuffler = problem, state, steps, shuffler
        self.patience, self.callback, self.checkpoint = patience, callback, checkpoint
        self.history = History()
        self.best: Weights | None = None

    def train(self, epochs: int, progress: bool | None) -> History:
        history = self.history
        bar = Progress(progress, epochs, history)
        try:
            if self.checkpoint is not None and self.checkpoint.saved is not None:
                self._resume(self.checkpoint.saved)
            pacer = Pacer(self.steps, self.state, bar.show)
            try:
                while history.epochs < epochs and not history.stopped:
                    self._advance(pacer, self._epochs_at_once(pacer, epochs - history.epochs))
            except KeyboardInterrupt:
                self.state.restore(pacer.sound)
                history.stopped = "interrupted"
        finally:
            bar.close()
            if self.checkpoint is not None:
                self.checkpoint.write(history)
        still_improving = history.best_epoch == history.epochs - 1 and not self.problem.validation
        if self.best is not None and not still_improving:
            self.state.restore_weights(self.best)
        return history

    def _epochs_at_once(self, pacer: Pacer, remaining: int) -> int:
        """With nothing to do between them, many small epochs share one native loop."""
        may_stall = self.state.optimizer.needs_closure
        if self.problem.validation or self.patience or self.callback or self.checkpoint or may_stall:
            return 1
        return max(
            1, min(remaining, pacer.stretch // self.steps.per_epoch, _MOST_INDICES // self.steps.width)
        )

    def _advance(self, pacer: Pacer, count: int) -> None:
        history, before = self.history, pacer.sound
        losses: list[np.ndarray] = []
        try:
            try:
                finite = pacer.advance(self.steps.epochs(history.epochs, count, self.shuffler), losses)
            except KeyboardInterrupt:
                self.state.restore(pacer.sound)
                self._record(losses, before, pacer.sound)
                raise
            self._record(losses, before, pacer.sound)
        except Exception:  # bad data fails in the first epoch, and so leaves the model as it was
            self.state.restore(before)
            raise
        if not finite:
            history.stopped = "non-finite"
            return
        # Under dropout the next step meets another loss, and may move again.
        if getattr(self.state.optimizer, "stalled", False) and (before.random == pacer.sound.random).all():
            history.stopped = "stalled"
        self._check_patience()
        if self.callback is not None:
            # Only True stops the run: a callback may end in a call like file.write, which returns a number.
            answer = self.callback(history.epochs - 1, history)
            if (
                isinstance(answer, (bool, np.bool_, Tensor))
                and np.result_type(getattr(answer, "dtype", bool)) == "?"
            ):
                history.stopped = history.stopped or ("callback" if answer else None)
            if not self.problem.model.training:
                self.problem.model.train()
            pacer.sound = self.state.snapshot()
        if self.checkpoint is not None:
            shuffler = None if self.shuffler is None else self.shuffler.bit_generator.state
            self.checkpoint.offer({**pacer.sound._asdict(), "shuffler": shuffler, "best": self.best}, history)

    def _record(self, losses: list[np.ndarray], before: Snapshot, after: Snapshot) -> None:
        """Enter the epochs that these step losses complete."""
        history, per_epoch = self.history, self.steps.per_epoch
        finished = sum(map(len, losses)) // per_epoch
        if not finished:
            return
        by_epoch = np.concatenate(losses)[: finished * per_epoch].reshape(finished, per_epoch)
        new, watched = (by_epoch * self.steps.shares).sum(axis=1).tolist(), history.loss
        if self.problem.validation is not None:
            x, *targets = self.problem.validation
            watched = history.validation_loss
            watched.append(self.problem.loss(self.problem.outputs(x), *targets))
        history.loss += new
        for epoch in range(history.epochs - finished, history.epochs):
            if watched[epoch] < (np.inf if history.best_epoch is None else watched[history.best_epoch]):
                history.best_epoch = epoch
                if self.patience:  # a training loss is taken before each step, and cannot vouch for the last
                    self.best = (after if self.problem.validation else before).model

    def _check_patience(self) -> None:
        best = self.history.best_epoch
        if self.patience and self.history.epochs - 1 - (-1 if best is None else best) >= self.patience:
            self.history.stopped = "patience"

    def _resume(self, saved: dict[str, Any]) -> None:
        self.state.restore(Snapshot(*[saved[name] for name in Snapshot._fields]))
        if self.shuffler is not None:
            self.shuffler.bit_generator.state = saved["shuffler"]
        self.best = saved["best"]
        self.history.loss = saved["loss"].tolist()
        self.history.validation_loss = saved["validation_loss"].tolist()
        self.history.best_epoch = saved["best_epoch"]
        self.history.stopped = "stalled" if saved.get("stalled") else None
        self._check_patience()
