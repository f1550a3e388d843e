"""A layered net with its patterns, checked once, and its parameters as one vector w."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, matrix, numbers, one_of, patterns, shaped
from .losses import BinaryCrossEntropy, CrossEntropy, Loss, Squared
from .units import Unit, unit

Layers = Sequence[ArrayLike]
Activation = str | Sequence[str]
Gain = float | Sequence[float]

_OWN_OUTPUT = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}


@dataclass(frozen=True)
class Network:
    """Weights (out x in), biases and units for each layer, the loss, and the patterns x with targets t."""

    weights: list[Array]
    biases: list[Array]
    units: list[Unit]
    loss: Loss
    x: Array
    t: Array
    freeze_biases: bool

    def pack(self, weights: list[Array], biases: list[Array]) -> Array:
        """One vector in the order W_1, b_1, W_2, b_2, ..., row by row. Frozen biases are left out."""
        parts = weights if self.freeze_biases else [part for pair in zip(weights, biases) for part in pair]
        return np.concatenate([part.ravel() for part in parts])

    def unpack(self, vector: Array) -> tuple[list[Array], list[Array]]:
        """The inverse of `pack`, with zeros in the place of frozen biases."""
        weights, biases = [], []
        for W, b in zip(self.weights, self.biases):
            weights.append(vector[: W.size].reshape(W.shape))
            vector = vector[W.size :]
            if self.freeze_biases:
                biases.append(np.zeros_like(b))
            else:
                biases.append(vector[: b.size])
                vector = vector[b.size :]
        return weights, biases

    @property
    def size(self) -> int:
        """The number of parameters that are trained."""
        return self.pack(self.weights, self.biases).size

    def moved(self, step: Array) -> "Network":
        """A new net at w + step."""
        weight_steps, bias_steps = self.unpack(step)
        return replace(
            self,
            weights=[W + s for W, s in zip(self.weights, weight_steps)],
            biases=[b + s for b, s in zip(self.biases, bias_steps)],
        )

    def shown(self, rows: slice) -> "Network":
        """The same net with only these patterns."""
        return replace(self, x=self.x[rows], t=self.t[rows])


def network(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation,
    loss: str,
    gain: Gain,
    freeze_biases: bool = False,
) -> Network:
    """Check and copy the arguments that every rule shares."""
    one_of("loss", loss, ["squared", *_OWN_OUTPUT])
    matrices, vectors = _layers(weights, biases)
    units = _units(activation, gain, loss, len(matrices))
    inputs = patterns("x", x, width=matrices[0].shape[1])
    targets = _targets(t, loss, count=len(inputs), width=len(matrices[-1]))
    losses: dict[str, Loss] = {
        "squared": Squared(units[-1]),
        "cross_entropy": CrossEntropy(),
        "binary_cross_entropy": BinaryCrossEntropy(),
    }
    return Network(matrices, vectors, units, losses[loss], inputs, targets, freeze_biases)


def _layers(weights: Layers, biases: Layers) -> tuple[list[Array], list[Array]]:
    if biases is None or any(b is None for b in biases):
        raise ValueError("a bias is None; pass zeros (and freeze_biases=True, to train without biases)")
    if len(weights) == 0 or len(weights) != len(biases):
        raise ValueError(
            f"got {len(weights)} weight matrices and {len(biases)} bias vectors; "
            "expected two lists with one entry per layer, and at least one layer"
        )
    matrices = [matrix(f"weights[{i}]", W) for i, W in enumerate(weights)]
    for i in range(1, len(matrices)):
        if matrices[i].shape[1] != len(matrices[i - 1]):
            raise ValueError(
                f"weights[{i}] has shape {matrices[i].shape}; expected {len(matrices[i - 1])} columns, "
                f"one per row of weights[{i - 1}]. Weight matrices are out x in"
            )
    vectors = [
        shaped(f"biases[{i}]", b, (len(W),), f"one per row of weights[{i}], which is out x in")
        for i, (W, b) in enumerate(zip(matrices, biases))
    ]
    return matrices, vectors


def _per_layer(name: str, given: Any, depth: int) -> list[Any]:
    if np.ndim(given) == 0:
        return [given] * depth
    if len(given) != depth:
        raise ValueError(f"{name} has {len(given)} entries for {depth} layers; give one, or one per layer")
    return list(given)


def _units(activation: Activation, gain: Gain, loss: str, depth: int) -> list[Unit]:
    names = _per_layer("activation", activation, depth)
    if loss in _OWN_OUTPUT:
        if isinstance(activation, str):
            unit(activation)  # a misspelt name is refused even when there is no hidden layer
        elif names[-1] not in ("linear", _OWN_OUTPUT[loss]):
            raise ValueError(
                f"the last activation is {names[-1]!r}, but loss={loss!r} applies its own "
                f"{_OWN_OUTPUT[loss]} to the last net input; write {_OWN_OUTPUT[loss]!r} or 'linear'"
            )
        names[-1] = "linear"
    return [unit(name, g) for name, g in zip(names, _per_layer("gain", gain, depth))]


def _targets(t: ArrayLike, loss: str, count: int, width: int) -> Array:
    targets = numbers("t", t)
    if loss == "cross_entropy" and targets.shape == (count,):
        if not np.isin(targets, np.arange(width)).all():
            raise ValueError(
                f"t holds class labels from {targets.min():g} to {targets.max():g}; "
                f"expected whole numbers from 0 to {width - 1}"
            )
        return (targets[:, None] == np.arange(width)).astype(np.float64)
    targets = patterns("t", targets, width, count)
    if loss != "squared" and np.any((targets < 0) | (targets > 1)):
        raise ValueError(
            f"t runs from {targets.min():g} to {targets.max():g}; loss={loss!r} needs probabilities in [0, 1]"
        )
    return targets
