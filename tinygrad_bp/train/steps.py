"""The training step, and the batches that it is shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..engine.tensor import Tensor
from ..jit.compiled import compile
from ..ops.record import Array, concrete
from ..optim import LBFGS, Optimizer
from .problem import Problem
from .snapshots import trained_by

# A short last batch needs a program of its own, which costs about as much as this many eager steps. The
# switch goes by the epoch's number alone, so that a resumed run rounds exactly as an unbroken one does.
EAGER_SHORT_BATCHES = 100


class Epochs(NamedTuple):
    """Consecutive epochs: the number of the first, and for each the order in which it shows the rows."""

    first: int
    orders: np.ndarray


class Steps:
    """An epoch is `whole` batches of `size` rows and then, if `rest` rows remain, one batch of those."""

    def __init__(
        self,
        problem: Problem,
        optimizer: Optimizer,
        clip_norm: float | None,
        native: bool,
    ) -> None:
        rows = len(problem.x)
        self.size = min(problem.batch_size or rows, rows)
        self.whole, self.rest = divmod(rows, self.size)
        if self.rest == 1 and any(
            isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in problem.intake.modules
        ):
            self.whole, self.rest = self.whole - 1, self.size + 1  # one row has no variance
        self.per_epoch = self.whole + (self.rest > 0)
        self.shares = np.array([self.size] * self.whole + [self.rest] * (self.rest > 0)) / rows
        self.width = rows if self.per_epoch > 1 else 1  # of an order; a full batch needs none
        if optimizer.needs_closure:
            self.eager = _closure_step(problem, optimizer, native)
        else:
            self.eager = _gradient_step(problem, optimizer, clip_norm, batched=self.per_epoch > 1)
        self.compiled: Any = (
            compile(self.eager, quiet=True) if native and not optimizer.needs_closure else None
        )

    def epochs(self, first: int, count: int, rng: np.random.Generator | None) -> Epochs:
        orders = np.tile(np.arange(self.width), (count, 1))
        if rng is not None:
            rng.permuted(orders, axis=1, out=orders)
        return Epochs(first, orders)

    @np.errstate(all="ignore")  # fit itself reports a run that overflows
    def take(self, epochs: Epochs, start: int, stop: int) -> np.ndarray:
        """Take steps `start` to `stop`, counted from the first of these epochs, and return their losses."""
        ready: dict[int, bool] = {}  # by batch size; asked afresh, as a callback may have changed the step

        def run(batches: np.ndarray, native: bool = True) -> np.ndarray:
            size = batches.shape[1]
            if native and size not in ready:
                ready[size] = self.compiled is not None and self.compiled.prepare(batches[0])
            if native and ready[size]:
                losses = concrete(self.compiled.scan(batches), "fit")
            else:
                losses = [concrete(self.eager(rows), "fit") for rows in batches]
            return np.asarray(losses, float).reshape(len(batches))

        if self.per_epoch == 1:
            return run(epochs.orders[start:stop])
        if not self.rest:
            return run(epochs.orders.reshape(-1, self.size)[start:stop])
        pieces = []
        while start < stop:
            epoch, batch = divmod(start, self.per_epoch)
            order = epochs.orders[epoch]
            if batch < self.whole:
                pieces.append(run(order[: -self.rest].reshape(-1, self.size)[batch : batch + stop - start]))
            else:
                pieces.append(run(order[None, -self.rest :], epochs.first + epoch >= EAGER_SHORT_BATCHES))
            start += len(pieces[-1])
        return np.concatenate(pieces)


def _backward_pass(problem: Problem, optimizer: Optimizer, batched: bool) -> Callable[..., Array]:
    """A function that returns the loss on some rows (or all) and leaves its gradient in `.grad`."""
    model, objective, examples = problem.model, problem.objective, [problem.x, *problem.targets]
    parameters = _parameters(problem, optimizer)

    def backward_pass(rows: Array = None) -> Array:
        inputs, *targets = [np.take(part, rows, 0) for part in examples] if batched else examples
        loss = objective(model(inputs), *targets)
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise ValueError(
                "The loss does not depend on any parameter that requires a gradient. Unfreeze some, and "
                "compute the loss from the outputs without .item(), .numpy() or .detach()."
            )
        clear_gradients(parameters)
        loss.backward()
        return loss.detach()

    return backward_pass


def _gradient_step(
    problem: Problem, optimizer: Optimizer, clip_norm: float | None, batched: bool
) -> Callable[[Array], Array]:
    backward_pass, parameters = _backward_pass(problem, optimizer, batched), _parameters(problem, optimizer)
    trained = trained_by(optimizer)

    def step(rows: Array) -> Array:
        loss = backward_pass(rows)
        if clip_norm is not None:
            nn.utils.clip_grad_norm_(trained, clip_norm)
        optimizer.step()
        clear_gradients(parameters)  # so that a compiled step need not store them
        return loss

    return step


def _closure_step(problem: Problem, optimizer: Optimizer, native: bool) -> Callable[[Array], Array]:
    model, x, (y, *weights) = problem.model, problem.x, problem.targets
    if optimizer.wants_residuals:
        residuals = lambda: model(x) - y
        if weights:
            roots = np.sqrt(weights[0]).reshape(-1, *[1] * (y.ndim - 1))
            residuals = lambda: (model(x) - y) * roots
        return lambda rows: optimizer.step(residuals) * 2 / y.size  # it returns half the sum of squares
    # Compiling helps only LBFGS: a step's first evaluation is eager, and Newton's methods need the graph.
    if not native or not isinstance(optimizer, LBFGS):
        loss = lambda: problem.objective(model(x), y, *weights)
        return lambda rows: optimizer.step(loss)
    closure = compile(_backward_pass(problem, optimizer, batched=False), quiet=True)

    def step(rows: Array) -> Array:
        closure.prepare()
        return optimizer.step(closure)

    return step


def _parameters(problem: Problem, optimizer: Optimizer) -> list[Tensor]:
    return list({id(p): p for p in trained_by(optimizer) + problem.model.parameters()}.values())


def clear_gradients(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        tensor.grad = None
