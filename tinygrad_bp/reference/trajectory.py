"""The record that every training rule returns."""

from dataclasses import dataclass, field

import numpy as np

from ._checks import Array


@dataclass
class Trajectory:
    """Every state of a training run. Entry 0 of each list is the start, and entry k follows step k.

    `weights[k]` and `biases[k]` have one array per layer. `loss[k]` is E at those weights, on the patterns
    that the next step is shown: all of them, unless there is a `batch_size`. `lr[k]` and `damping[k]` are
    what the next step starts with; a rule without damping has 0, and one without a rate has 1.
    `accepted[k]` is False if step k was undone.

    `stopped` is None if every step was taken. A run ends early with "diverged" (the last loss is not
    finite), "max_damping" (no step lowered E) or "not_settled" (a recurrent net lost its resting state).
    """

    weights: list[list[Array]] = field(default_factory=list, repr=False)
    biases: list[list[Array]] = field(default_factory=list, repr=False)
    loss: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list, repr=False)
    damping: list[float] = field(default_factory=list, repr=False)
    accepted: list[bool] = field(default_factory=list, repr=False)
    stopped: str | None = None

    @property
    def steps(self) -> int:
        """The number of steps taken."""
        return len(self.loss) - 1

    def record(
        self,
        weights: list[Array],
        biases: list[Array],
        loss: float,
        lr: float = 1.0,
        damping: float = 0.0,
        accepted: bool = True,
    ) -> None:
        """Append a copy of one state."""
        self.weights.append([W.copy() for W in weights])
        self.biases.append([b.copy() for b in biases])
        self.loss.append(loss)
        self.lr.append(lr)
        self.damping.append(damping)
        self.accepted.append(accepted)
        if not np.isfinite(loss):
            self.stopped = "diverged"


# For training rules: a step that overflows is undone, or reported in `stopped`, and needs no warning.
may_overflow = np.errstate(over="ignore", invalid="ignore", divide="ignore")
