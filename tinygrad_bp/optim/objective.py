"""A closure as a function of one float64 vector, which holds every parameter that is being trained."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..engine.random import random_state
from ..engine.tensor import Tensor, as_tensor
from ..engine.value import Value
from ..ops.mode import VALUE_LEVEL, changed, current
from ..ops.record import Box
from .groups import Values
from .trace import Listener, Trace, traced


class Point:
    """The closure's result at the weights `w`. For residuals, `loss` is half the sum of their squares."""

    def __init__(self, w: np.ndarray, result: Tensor, squared: bool, params: Any, listener: Listener) -> None:
        self.w = w
        self.values = np.asarray(result.read(), float).ravel()
        self.dtype = result.dtype
        self.loss = 0.5 * float(self.values @ self.values) if squared else float(self.values[0])
        self._recorded = result, params, listener
        self.params = [p.read() if isinstance(p, Tensor) else np.float64(p.data) for p in params]

    @cached_property
    def trace(self) -> Trace:
        trace = traced(*self._recorded)
        if trace is None:
            raise _unconnected()
        return trace


class Objective:
    """Evaluates a closure at trial weights. Every evaluation draws the same dropout masks.

    As a context manager, it puts the weights and the random generator back if the block raises.
    """

    def __init__(self, arrays: list[Any], closure: Callable[[], Any], squared: bool = False) -> None:
        self.arrays = [p for p in arrays if p.requires_grad]
        if not self.arrays:
            raise ValueError("No parameter has requires_grad=True, so there is nothing to train.")
        self.closure = closure
        self.squared = squared
        self.params = [each for p in self.arrays for each in (p.values if isinstance(p, Values) else [p])]
        self.start = self._at = self._joined([p.read() for p in self.arrays])
        self._randomness = random_state().read()
        self.evaluations = 0
        self._count = 0  # of residuals

    def __enter__(self) -> "Objective":
        return self

    def __exit__(self, kind: Any, *error: object) -> None:
        if kind is not None:
            self._at = None
            self.move(self.start)
            random_state().write(self._randomness)

    def _joined(self, arrays: list[Any]) -> Any:
        return np.concatenate(arrays, axis=None, dtype=float)

    def move(self, w: np.ndarray) -> None:
        """Set the parameters."""
        if w is not self._at:
            self._at, start = w, 0
            for p in self.arrays:
                size = math.prod(p.shape)
                p.write(w[start : start + size].reshape(p.shape).astype(p.dtype))
                start += size

    def _call(self, w: np.ndarray, observer: Any) -> tuple[Any, Tensor]:
        """What the closure returns at `w`, and the same as a tensor."""
        self.move(w)
        for p in self.arrays:
            p.gradient.replace(None)
        random_state().write(self._randomness)
        self.evaluations += 1
        with changed(lowest_level=VALUE_LEVEL, observer=observer):
            returned = self.closure()
            result = _as_tensor(returned)
        if result.size != 1 and not self.squared:
            raise ValueError(
                f"The closure must return the loss, one number, but returned shape {result.shape}. Reduce it "
                "with .sum() or .mean(), or give residuals to LevenbergMarquardt."
            )
        return returned, result

    def at(self, w: np.ndarray) -> Point:
        """Evaluate the closure, keeping what is needed to differentiate it there."""
        listener = Listener(current.mode.observer)
        point = Point(w, self._call(w, listener)[1], self.squared, self.params, listener)
        self._count = self._count or len(point.values)
        if len(point.values) != self._count:
            raise ValueError(
                f"The function returned {self._count} residuals and then {len(point.values)}, so their costs "
                "cannot be compared. Return the same ones every time, with 0 for any that do not apply."
            )
        return point

    def loss_and_gradient(self, w: np.ndarray) -> tuple[float, np.ndarray]:
        """If the closure calls `backward()`, the gradient is whatever it leaves in `.grad`."""
        returned, result = self._call(w, current.mode.observer)
        gradients = [p.gradient.read() for p in self.arrays]
        done = isinstance(returned, Value) and hasattr(returned, "_finished")
        if not done and not self._any(gradients):
            if not result.requires_grad:
                raise _unconnected()
            if not result._node.freed:  # type: ignore[union-attr]
                result.backward()
                gradients = [p.gradient.read() for p in self.arrays]
        if all(g is None for g in gradients):
            raise _unconnected()
        filled = [np.zeros(p.shape) if g is None else g for p, g in zip(self.arrays, gradients)]
        return float(result.item()), self._joined(filled)

    def _any(self, gradients: list[Any]) -> bool:
        """Whether a backward pass has reached the parameters. A Value's gradient is 0.0 until then."""
        return any(
            g.any() if isinstance(p, Values) else g is not None for p, g in zip(self.arrays, gradients)
        )


def _as_tensor(result: Any) -> Tensor:
    if isinstance(result, (list, tuple)) and result:
        parts = [_as_tensor(part) for part in result]
        return parts[0] if len(parts) == 1 else np.concatenate([part.reshape(-1) for part in parts])  # type: ignore[return-value]
    if isinstance(result, Value):
        return result.as_tensor()
    if isinstance(result, np.ndarray) and result.dtype == object:
        return _as_tensor(list(result.flat))
    if result is None:
        raise TypeError("The closure returned None. End it with `return loss`, or return the residuals.")
    return as_tensor(result) if isinstance(result, Box) else Tensor(result)


def _unconnected() -> ValueError:
    return ValueError(
        "The closure's result does not depend on any parameter that is being trained. Return the Tensor or "
        "Value itself, without .item(), .detach() or no_grad, and check that the parameters are the model's."
    )
