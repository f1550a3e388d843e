"""Copies of everything that a training step changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..engine.random import manual_seed, random_state
from ..engine.tensor import Tensor
from ..optim import Optimizer

Weights = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    model: Weights
    optimizer: dict[str, Any]
    random: np.ndarray


def trained_by(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"]]


class State:
    """The model's tensors, any others that the optimiser trains, its memory and the random generator."""

    def __init__(self, model: nn.Module, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.tensors: dict[str, Tensor] = dict(model.named_parameters() + model.named_buffers())
        ours = set(map(id, self.tensors.values()))
        trained = trained_by(optimizer)
        if not any(id(p) in ours for p in trained):
            raise ValueError(
                "The optimiser holds none of this model's parameters, so the model would not learn. Build it "
                "from model.parameters(), after any copying of the model."
            )
        self.tensors |= {f"optimizer:{index}": p for index, p in enumerate(trained) if id(p) not in ours}
        # A buffer may be infinite on purpose, as an attention mask is.
        self.watched = [name for name, tensor in self.tensors.items() if np.isfinite(tensor.read()).all()]
        broken = [name for name, t in self.tensors.items() if t.requires_grad and name not in self.watched]
        if broken:
            raise ValueError(
                f"The model holds NaN or infinite values before training, in {', '.join(broken)}. Build it "
                "afresh, or load earlier weights."
            )

    def snapshot(self) -> Snapshot:
        weights = {name: tensor.numpy() for name, tensor in self.tensors.items()}
        return Snapshot(weights, self.optimizer.state_dict(), random_state().numpy())

    def is_finite(self, snapshot: Snapshot) -> bool:
        return all(np.isfinite(snapshot.model[name]).all() for name in self.watched)

    def restore(self, snapshot: Snapshot) -> None:
        self.optimizer.load_state_dict(snapshot.optimizer)
        self.restore_weights(snapshot.model)
        random_state().data = snapshot.random

    def restore_weights(self, weights: Weights) -> None:
        for name, tensor in self.tensors.items():
            tensor.data = weights[name]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within the block the generator follows `seed`; after it, the caller's sequence goes on undisturbed."""
    before = random_state().numpy()
    try:
        manual_seed(seed)
        yield
    finally:
        random_state().data = before
