"""The base of the optimisers that evaluate the model themselves, and the grow/shrink rate."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..ops.mode import current
from ..ops.record import Shape
from .groups import Group
from .objective import Objective
from .optimizer import Optimizer, require_fit

State = dict[str, Any]


class _Kept:
    """What a rule remembers between steps, and which parameters were being trained then."""

    def __init__(self) -> None:
        self.memory: State = {}
        self.trained: list[bool] = []

    def guarded(self) -> list[Any]:
        """Nothing: a compiled closure that calls `optimizer.zero_grad()` does not depend on this."""
        return []


class ClosureOptimizer(Optimizer):
    """The base class of optimisers whose `step` takes a function that evaluates the model.

    They treat the parameters as one vector, so they take one group. `stalled` is True if the last step found
    no way to lower the loss: more steps on the same closure will not move.
    """

    needs_closure = True

    def __init__(self, params: Any, **defaults: Any) -> None:
        super().__init__(params, **defaults)
        self.stalled = False
        self._kept = _Kept()

    def _admit(self, group: Group) -> None:
        if self.param_groups:
            raise ValueError(
                f"{type(self).__name__} moves all its parameters as one vector, so it takes one group. Pass "
                "them in one list."
            )

    def _advance(self, objective: Objective, state: State) -> tuple[float, np.ndarray | None]:
        """The loss at the start, and the new weights (None if stalled).

        `state` holds the settings and the memory. Its entries may be replaced, but not written into.
        """
        raise NotImplementedError

    def _fresh_memory(self, size: int, saved: Mapping[str, Any]) -> State:
        """The memory before the first step; or, given a saved one, arrays of the shapes it should have."""
        return {}

    def _recalled(self) -> State:
        """The memory, which starts afresh when parameters have been frozen or unfrozen."""
        if self._kept.trained == self._trainable():
            return self._kept.memory
        return self._fresh_memory(self._size(), {})

    def _size(self) -> int:
        return sum(math.prod(p.shape) for p in self.param_groups[0].arrays if p.requires_grad)

    def _trainable(self) -> list[bool]:
        return [p.requires_grad for p in self.param_groups[0].arrays]

    def step(self, closure: Callable[[], Any] | None = None) -> Tensor:
        """Take one step, calling `closure` as often as needed, and return the loss from before it.

        If the closure raises, the parameters and the optimiser are left as they were.
        """
        if not callable(closure):
            wanted = "model(x) - y" if self.wants_residuals else "F.mse_loss(model(x), y)"
            raise TypeError(
                f"{type(self).__name__}.step needs a function that evaluates the model, but got "
                f"{type(closure).__name__}. Call it as optimizer.step(lambda: {wanted})."
            )
        recorder = current.mode.recorder
        if recorder is not None:
            recorder.give_up(f"{type(self).__name__} chooses each step from the values of the loss")
        group, memory = self.param_groups[0], self._recalled()
        state = {"lr": group["lr"], **group.settings, **memory}
        with Objective(group.arrays, closure, self.wants_residuals) as objective, np.errstate(all="ignore"):
            loss, w = self._advance(objective, state)
            objective.move(objective.start if w is None else w)
        group.update({name: state[name] for name in self.defaults if state[name] != group[name]})
        self._kept.memory = {name: state[name] for name in memory}
        self._kept.trained = self._trainable()
        self.stalled = w is None
        return Tensor(loss)

    def _state(self) -> State:
        return {name: np.array(value) for name, value in self._recalled().items()}

    def _loader(self, state: Mapping[str, Any], settings: list[State]) -> Callable[[], None]:
        fresh = self._fresh_memory(self._size(), state if isinstance(state, Mapping) else {})
        shapes: dict[str, Shape] = {name: np.shape(value) for name, value in fresh.items()}
        require_fit({"state": state}, {"state": shapes})
        memory = {name: np.array(state[name], float)[()] for name in shapes}

        def load() -> None:
            self._kept.memory, self._kept.trained, self.stalled = memory, self._trainable(), False

        return load


def usable(loss: float, *arrays: np.ndarray) -> bool:
    """Whether a loss and its derivatives are all finite."""
    return math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays)


class AdaptiveRate(ClosureOptimizer):
    """Batch descent whose rate grows while the loss falls and shrinks when it jumps (Vogl and others, 1988).

    Each step tries s <- momentum * s - lr * g. If the loss rises by more than the factor `max_rise`, the step
    is undone, s is cleared and `lr` is multiplied by `shrink`; if it falls, `lr` is multiplied by `grow`.
    `max_rise=1` is the strict "bold driver".
    """

    def __init__(
        self,
        params: Any,
        lr: float = 0.01,
        momentum: float = 0.0,
        grow: float = 1.05,
        shrink: float = 0.7,
        max_rise: float = 1.04,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, grow=grow, shrink=shrink, max_rise=max_rise)

    def _fresh_memory(self, size: int, saved: Mapping[str, Any]) -> State:
        return {"last_step": np.zeros(size)}

    def _advance(self, objective: Objective, state: State) -> tuple[float, np.ndarray | None]:
        loss, g = objective.loss_and_gradient(objective.start)
        if not usable(loss, g):
            return loss, None
        s = state["momentum"] * state["last_step"] - state["lr"] * g
        w = objective.start + s
        new_loss = objective.loss(w)
        ceiling = loss * state["max_rise"] if loss >= 0 else loss / state["max_rise"]
        if not (usable(new_loss, w) and new_loss <= ceiling):
            state.update(lr=state["lr"] * state["shrink"], last_step=np.zeros_like(s))
            return loss, objective.start
        if new_loss < loss:
            state["lr"] = min(state["lr"] * state["grow"], 1e300)
        state["last_step"] = s
        return loss, w
