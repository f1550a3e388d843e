"""A model with its loss and its data, checked against one another before anything is trained."""

from typing import Any

import numpy as np

from ..engine.tensor import as_tensor
from ..ops.mode import no_grad
from ..ops.record import concrete, shape_of
from .data import check_paired, column_labels, numbers
from .objectives import Objective
from .prediction import Intake, outputs


class Problem:
    """`x` and `y` are the training rows, as constant tensors; `validation` is a pair of arrays, or None."""

    def __init__(
        self,
        intake: Intake,
        objective: Objective,
        x: Any,
        y: Any,
        validation: Any,
        batch_size: int | None,
        rng: np.random.Generator | None,
    ) -> None:
        self.model, self.intake, self.objective, self.batch_size = intake.model, intake, objective, batch_size
        inputs, targets = self._examples(x, y, ("x", "y"))
        self.validation = None
        if isinstance(validation, (tuple, list)) and len(validation) == 2:
            ours, theirs = column_labels(x), column_labels(validation[0])
            if ours is not None and theirs is not None and ours != theirs:
                raise ValueError(
                    f"The validation x has columns {theirs}, but x has {ours}. Pass the same, in order."
                )
            names = "The validation x", "The validation y"
            self.validation = self._examples(validation[0], validation[1], names)
        elif validation is not None:
            kept, held = _split(len(inputs), validation, rng)
            self.validation = inputs[held], targets[held]
            inputs, targets = inputs[kept], targets[kept]
        self.x, self.y = as_tensor(inputs), as_tensor(targets)

    def _examples(self, x: Any, y: Any, names: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
        """Private copies of the inputs and targets, as the model and the loss take them."""
        inputs, targets = self.intake.rows(x, names[0]), numbers(y, names[1], self.intake.dtype)
        if len(inputs) != len(targets) or not len(inputs) or (inputs.ndim == 1 and self.intake.width):
            raise ValueError(
                f"{names[0]} has shape {inputs.shape} and {names[1]} has shape {targets.shape}. Both need "
                "one row for each example, and at least one."
            )
        check_paired(x, y, names)
        inputs = np.array(inputs, self.intake.dtype_for(inputs), order="C")
        shape = (len(inputs), *self.outputs(inputs[: self.batch_size]).shape[1:])
        return inputs, self.objective.targets(targets, names[1], shape, self.intake.dtype)

    @np.errstate(all="ignore")
    def outputs(self, x: np.ndarray) -> np.ndarray:
        """A full batch is never split: the model may relate its rows to one another, as a graph net does."""
        return outputs(self.intake, x, len(x) if self.batch_size is None else None)

    @np.errstate(all="ignore")
    def loss(self, out: np.ndarray, y: np.ndarray) -> float:
        with no_grad():
            loss = one_number(self.objective.function(as_tensor(out), as_tensor(y)))
        return np.asarray(concrete(loss, "fit"), float).item()


def one_number(loss: Any) -> Any:
    if loss is None or shape_of(loss) not in ((), (1,)):
        got = "None" if loss is None else f"shape {shape_of(loss)}"
        raise ValueError(
            f"The loss function must return one number, but returned {got}. End it with .mean()."
        )
    return loss


def _split(count: int, fraction: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and the rows to hold out: drawn at random, or without a generator the last."""
    if not isinstance(fraction, (float, np.floating)) or not 0 < fraction < 1:
        raise ValueError(
            f"validation must be (x, y) or a fraction between 0 and 1, but got {fraction!r:.60}."
        )
    kept = count - max(1, round(count * float(fraction)))
    if kept < 1:
        raise ValueError(
            f"validation={fraction} leaves none of the {count} rows to train on. Hold out fewer."
        )
    order = np.arange(count) if rng is None else rng.permutation(count)
    return np.sort(order[:kept]), np.sort(order[kept:])
