"""The record of a training run."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .._extras import require


@dataclass(frozen=True)
class Diagnosis:
    """A fault that `fit` recognised: its `kind`, the `layer` where it shows, and what to try.

    `layer` is a name from `model.named_modules()`. `str()` gives the whole finding.
    """

    kind: Literal["paralysis", "divergence", "stall"]
    layer: str
    evidence: str
    advice: str

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}: {self.evidence}. {self.advice}"


@dataclass(repr=False)
class History:
    """What happened in `fit`. Lists have one entry per finished epoch, and epochs count from 0.

    `loss` is the mean of an epoch's batch losses, weighted by their rows and each taken before its step.
    `validation_loss` is taken after the epoch. `best_epoch` has the lowest validation loss, or without
    validation the lowest loss. `stopped` is None if every epoch ran, or else "patience", "callback",
    "stalled" (the optimiser could lower the loss no further), "non-finite" or "interrupted". `diagnoses` is
    empty after a healthy run.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    stopped: str | None = None

    @property
    def epochs(self) -> int:
        """How many epochs were finished."""
        return len(self.loss)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C ended the run."""
        return self.stopped == "interrupted"

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses against the epoch, on new matplotlib axes or on `ax`, and return the axes."""
        if ax is None:
            _, ax = require("matplotlib.pyplot", "viz").subplots(layout="constrained")
        marker = "." if self.epochs < 20 else None
        ax.plot(self.loss, marker=marker, label="training")
        if self.validation_loss:
            (line,) = ax.plot(self.validation_loss, marker=marker, label="validation")
            if self.best_epoch is not None:
                ax.axvline(
                    self.best_epoch, color=line.get_color(), ls=":", label=f"best epoch, {self.best_epoch}"
                )
            ax.legend()
        losses = np.array(self.loss + self.validation_loss)
        if losses.size and 0 < losses.min() < losses.max() / 10:
            ax.set_yscale("log")
        ax.set(xlabel="epoch", ylabel="loss", title=", ".join(found.kind for found in self.diagnoses))
        ax.xaxis.get_major_locator().set_params(integer=True)
        return ax

    def __repr__(self) -> str:
        parts = [f"epochs={self.epochs}"]
        if self.loss:
            parts.append(f"loss={self.loss[0]:.4g} -> {self.loss[-1]:.4g}")
        if self.validation_loss and self.best_epoch is not None:
            parts.append(
                f"validation_loss={self.validation_loss[self.best_epoch]:.4g} at epoch {self.best_epoch}"
            )
        if self.stopped:
            parts.append(f"stopped={self.stopped!r}")
        return "\n".join([f"History({', '.join(parts)})", *map(str, self.diagnoses)])
