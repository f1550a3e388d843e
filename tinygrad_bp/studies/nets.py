"""The small problems of the early literature, and the training that the studies share."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..engine.tensor import Tensor
from ..jit.compiled import compile
from ..ops.record import Array
from ..optim import Optimizer

TOLERANCE = 0.4  # a problem is solved when every output is this close to its target
_CHUNK = 500  # sweeps between looks at whether to stop


class Task(NamedTuple):
    """Patterns `x`, their targets `t`, and the width of the classic net's hidden layer."""

    x: np.ndarray
    t: np.ndarray
    hidden: int

    @property
    def sizes(self) -> list[int]:
        return [self.x.shape[1], self.hidden, self.t.shape[1]]


def _boolean(inputs: int, rule: Callable[[tuple[int, ...]], bool]) -> Task:
    patterns = list(itertools.product([0, 1], repeat=inputs))
    return Task(np.array(patterns, float), np.array([[rule(bits)] for bits in patterns], float), hidden=2)


# From Rumelhart, Hinton and Williams (1986).
TASKS = {
    "xor": _boolean(2, lambda bits: bits[0] != bits[1]),
    "encoder": Task(np.eye(8), np.eye(8), hidden=3),
    "symmetry": _boolean(6, lambda bits: bits == bits[::-1]),
}


def network(sizes: Sequence[int], unit: Any = "sigmoid", scale: float = 0.3, linear: bool = False) -> nn.MLP:
    """A net of one kind of unit, or with a `linear` output, whose weights start uniform within `scale`."""
    model = nn.MLP(sizes, unit, None if linear else unit)
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -scale, scale)
    return model


def squared_error(y: Array, t: Array) -> Array:
    return np.sum((y - t) ** 2) / 2


def descend(optimizer: Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Run(NamedTuple):
    """After 0, 1, 2, ... sweeps: the squared error, and the largest distance of an output from its target."""

    errors: np.ndarray
    misses: np.ndarray

    def score(self) -> dict[str, Any]:
        sweeps = first(self.misses < TOLERANCE)
        return {"solved": sweeps < math.inf, "sweeps": sweeps}


def first(happened: np.ndarray) -> float:
    """The index of the first true entry, or infinity."""
    return float(np.argmax(happened)) if happened.any() else math.inf


def train(
    model: nn.Module,
    optimizer: Optimizer,
    task: Task,
    sweeps: int,
    *,
    until_solved: bool = True,
    cross_entropy: bool = False,
) -> Run:
    """Batch training in machine code. Under `cross_entropy` the model gives the logits of logistic units."""
    x, t = task.x, task.t

    @compile
    def sweep(_: Array) -> tuple[Array, Array]:
        y = model(x)
        if cross_entropy:
            descend(optimizer, nn.functional.binary_cross_entropy_with_logits(y, t, reduction="sum"))
            y = nn.functional.sigmoid(y)
        else:
            descend(optimizer, squared_error(y, t))
        y = y.detach()
        return squared_error(y, t), np.abs(y - t).max()

    chunks = []
    with np.errstate(all="ignore"):  # some studies set out to diverge
        for start in range(0, sweeps, _CHUNK):
            chunks.append([part.numpy() for part in sweep.scan(np.zeros(min(_CHUNK, sweeps - start)))])
            if until_solved and chunks[-1][1].min() < TOLERANCE:
                break
    return Run(*np.concatenate(chunks, axis=1))
