"""A model with its loss and its data, checked against one another before anything is trained."""

from typing import Any

import numpy as np

from ..engine.tensor import as_tensor
from ..ops.mode import no_grad
from ..ops.record import concrete
from .data import check_paired, column_labels, numbers
from .objectives import Objective
from .prediction import Intake, outputs


class Problem:
    """`x` and `targets`, which is [y] or [y, weights], are the training rows, as constant tensors.

    `validation` is None, or a list of arrays: its x, then its targets.
    """

    def __init__(
        self,
        intake: Intake,
        objective: Objective,
        x: Any,
        y: Any,
        sample_weight: Any,
        validation: Any,
        batch_size: int | None,
        rng: np.random.Generator | None,
    ) -> None:
        self.model, self.intake, self.objective, self.batch_size = intake.model, intake, objective, batch_size
        training, held_out = self._examples(("x", "y", "sample_weight"), x, y, sample_weight), None
        if isinstance(validation, (tuple, list)) and len(validation) in (2, 3):
            ours, theirs = column_labels(x), column_labels(validation[0])
            if ours is not None and theirs is not None and ours != theirs:
                raise ValueError(
                    f"The validation x has columns {theirs}, but x has {ours}. Pass the same, in order."
                )
            names = "The validation x", "The validation y", "The validation sample_weight"
            held_out = self._examples(names, *validation)
        elif validation is not None:
            parts = _split(len(training[0]), validation, rng)
            training, held_out = ([array[rows] for array in training] for rows in parts)
        self.validation = None if held_out is None else self._normalised(held_out, "validation")
        self.x, *self.targets = map(as_tensor, self._normalised(training, "training"))

    def _examples(self, names: tuple[str, str, str], x: Any, y: Any, weights: Any = None) -> list[np.ndarray]:
        """Private copies of the inputs and targets, as the model and the loss take them, and any weights."""
        inputs, targets = self.intake.rows(x, names[0]), numbers(y, names[1], self.intake.dtype)
        if len(inputs) != len(targets) or not len(inputs) or (inputs.ndim == 1 and self.intake.width):
            raise ValueError(
                f"{names[0]} has shape {inputs.shape} and {names[1]} has shape {targets.shape}. Both need "
                "one row for each example, and at least one."
            )
        check_paired(x, y, names[:2])
        inputs = np.array(inputs, self.intake.dtype_for(inputs), order="C")
        shape = (len(inputs), *self.outputs(inputs[: self.batch_size]).shape[1:])
        examples = [inputs, self.objective.targets(targets, names[1], shape, self.intake.dtype)]
        if weights is not None:
            check_paired(x, weights, (names[0], names[2]))
            examples.append(_weights(weights, names[2], len(inputs)))
        return examples

    def _normalised(self, examples: list[np.ndarray], part: str) -> list[np.ndarray]:
        """With weights whose mean is 1, a batch's mean is an unbiased estimate of the weighted mean."""
        if len(examples) == 2:
            return examples
        x, y, weights = examples
        if not weights.any():
            raise ValueError(f"sample_weight is zero for all the {part} rows. Give some a positive weight.")
        weights = weights / weights.max()  # so that their sum cannot overflow
        return [x, y, (weights / weights.mean()).astype(self.intake.dtype)]

    @np.errstate(all="ignore")
    def outputs(self, x: np.ndarray) -> np.ndarray:
        """A full batch is never split: the model may relate its rows to one another, as a graph net does."""
        return outputs(self.intake, x, len(x) if self.batch_size is None else None)

    @np.errstate(all="ignore")
    def loss(self, out: np.ndarray, *targets: np.ndarray) -> float:
        with no_grad():
            loss = self.objective(as_tensor(out), *map(as_tensor, targets))
        return np.asarray(concrete(loss, "fit"), float).item()


def _weights(given: Any, name: str, count: int) -> np.ndarray:
    weights = numbers(given, name, float).astype(float)
    if weights.shape != (count,):
        raise ValueError(f"{name} has shape {weights.shape}. It needs one number for each row: ({count},).")
    if weights.min() < 0:
        raise ValueError(f"{name} has {weights.min():g} in row {weights.argmin()}. Use weights of 0 or more.")
    return weights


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
