"""The losses that `fit` knows by name: the targets that each takes, and its best constant output."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..nn import functional as F
from ..ops.record import Array, Shape, shape_of


class Objective:
    """A user's loss function, whose targets are passed on as they are: floats in the model's dtype."""

    name = "a function"
    takes_logits = False

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def __call__(self, out: Array, y: Array, weights: Array = None) -> Array:
        """The loss of a batch, with or without a weight for each row."""
        loss = self.function(out, y) if weights is None else self.weighted(out, y, weights)
        if loss is None or shape_of(loss) not in ((), (1,)):
            got = "None" if loss is None else f"shape {shape_of(loss)}"
            raise ValueError(
                f"The loss function must return one number, but returned {got}. End it with .mean()."
            )
        return loss

    def weighted(self, out: Array, y: Array, weights: Array) -> Array:
        try:
            return self.function(out, y, sample_weight=weights)
        except TypeError as error:
            error.add_note("With sample_weight, fit calls loss(outputs, targets, sample_weight=weights).")
            raise

    def targets(self, y: np.ndarray, name: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
        """`y` as the function takes it, where the model's outputs have this shape."""
        return np.array(y, np.int64 if y.dtype.kind in "iu" else dtype, order="C")

    def constant(self, out: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The best output for a model that ignores its inputs, or a fair guess at it."""
        return y.mean(axis=0) if y.shape == out.shape else out.mean(axis=0)


class NamedObjective(Objective):
    """One of our own losses, which can give each element's part."""

    def weighted(self, out: Array, y: Array, weights: Array) -> Array:
        parts = self.function(out, y, reduction="none")
        return (parts.reshape(len(weights), -1) * weights[:, None]).mean()


class SquaredError(NamedObjective):
    name = "mse"

    def targets(self, y: np.ndarray, name: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
        if y.shape not in (shape, (*shape, 1)) and (*y.shape, 1) != shape:
            raise ValueError(
                f"{name} has shape {y.shape}, but the model's outputs have shape {shape}, and "
                f"loss={self.name!r} needs one target for each. Change the size of the last layer or, if "
                f'{name} holds class labels, pass loss="cross_entropy".'
            )
        return np.array(y.reshape(shape), dtype, order="C")


class BinaryCrossEntropy(SquaredError):
    name = "binary_cross_entropy"
    takes_logits = True

    def targets(self, y: np.ndarray, name: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
        y = super().targets(y, name, shape, dtype)
        _require(y, (0 <= y) & (y <= 1), name, f"loss={self.name!r} takes targets from 0 to 1. Recode them")
        return y

    def constant(self, out: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _log(y.mean(axis=0)) - _log(1 - y.mean(axis=0))


class CrossEntropy(NamedObjective):
    name = "cross_entropy"
    takes_logits = True

    def targets(self, y: np.ndarray, name: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
        if len(shape) < 2 or shape[1] < 2:
            raise ValueError(
                f"loss={self.name!r} needs an output for each of two or more classes, but the outputs "
                f'have shape {shape}. With one output, pass loss="binary_cross_entropy".'
            )
        classes, labels = shape[1], (shape[0], *shape[2:])
        if y.shape == shape:
            y = np.array(y, dtype, order="C")
            total = y.sum(axis=1, dtype=float)
            expected = "class probabilities are at least 0 and sum to 1. Normalise them, or pass labels"
            _require(y, y >= 0, name, expected)
            _require(total, np.abs(total - 1) < 0.01, f"The sum of {name}", expected)
            return y
        if y.shape not in (labels, (*labels, 1)):
            raise ValueError(
                f"{name} has shape {y.shape}, but for outputs of shape {shape}, loss={self.name!r} takes "
                f"labels of shape {labels} or probabilities of shape {shape}. Classes lie along axis 1."
            )
        expected = (
            f"the model has {classes} outputs, so a label is a whole number from 0 to {classes - 1}. "
            "Renumber the classes with np.unique(y, return_inverse=True), or add outputs"
        )
        _require(y, (0 <= y) & (y < classes) & (y % 1 == 0), name, expected)
        return np.array(y.reshape(labels), np.int64, order="C")

    def constant(self, out: np.ndarray, y: np.ndarray) -> np.ndarray:
        if y.shape == out.shape:
            return _log(y.mean(axis=0))
        shares = np.bincount(y.ravel(), minlength=out.shape[1]) / y.size
        return _log(shares).reshape(-1, *[1] * (out.ndim - 2))


def _log(share: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(share, 1e-12))


def _require(values: np.ndarray, valid: np.ndarray, name: str, expected: str) -> None:
    if not valid.all():
        place = np.unravel_index(valid.argmin(), valid.shape)
        raise ValueError(f"{name} has {values[place]:g} in row {place[0]}, but {expected}.")


_NAMED = [
    SquaredError(F.mse_loss),
    CrossEntropy(partial(F.cross_entropy, ignore_index=None)),
    BinaryCrossEntropy(F.binary_cross_entropy_with_logits),
]


def objective_for(loss: Any) -> Objective:
    for known in _NAMED:
        if loss is getattr(known.function, "func", known.function) or (
            isinstance(loss, str) and loss == known.name
        ):
            return known
    if not callable(loss) or isinstance(loss, type):
        names = ", ".join(repr(known.name) for known in _NAMED)
        raise ValueError(f"loss must be {names} or a function of (outputs, targets), but got {loss!r}.")
    return Objective(loss)
