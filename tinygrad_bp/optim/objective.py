"""A closure as a function of one float64 vector, which holds every parameter that is being trained."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..engine.graph import serials
from ..engine.random import random_state
from ..engine.storage import Storage
from ..engine.tensor import Tensor, as_tensor
from ..engine.value import Value
from ..ops.mode import VALUE_LEVEL, changed, current
from ..ops.record import Box
from .groups import Values
from .trace import Listener, Trace, traced
from .writes import WriteLog


class Point:
    """The closure's result at the weights `w`. For residuals, `loss` is half the sum of their squares."""

    def __init__(self, w: np.ndarray, result: Tensor, squared: bool, params: Any, listener: Listener) -> None:
        self.w = w
        self.values = np.asarray(result.read(), float).ravel()
        self.shape, self.dtype = result.shape, result.dtype
        self.loss = 0.5 * float(self.values @ self.values) if squared else float(self.values[0])
        held = dict([(p._node, p.read()) if isinstance(p, Tensor) else (p, p.data) for p in params])
        self._recorded = result, held, listener

    @cached_property
    def trace(self) -> Trace:
        trace = traced(*self._recorded)
        if trace is None:
            raise _unconnected()
        return trace


class Objective:
    """Evaluates a closure at trial weights.

    Every evaluation starts from the same random state and buffers, and only the first one's changes to those
    are kept. As a context manager, it puts everything back if the block raises.
    """

    def __init__(self, arrays: list[Any], closure: Callable[[], Any], squared: bool = False) -> None:
        self.arrays = [p for p in arrays if p.requires_grad]
        if not self.arrays:
            raise ValueError("No parameter has requires_grad=True, so there is nothing to train.")
        self.closure = closure
        self.squared = squared
        self.params = [each for p in self.arrays for each in (p.values if isinstance(p, Values) else [p])]
        self.start = self._at = self._joined([p.read() for p in self.arrays])
        self._before: dict[Storage, Any] = {random_state(): random_state().read()}
        self._after: dict[Storage, Any] = {}
        self.evaluations = 0
        self._count = 0  # of residuals

    def __enter__(self) -> "Objective":
        return self

    def __exit__(self, kind: Any, *error: object) -> None:
        if kind is not None:
            self._at = None
            self.move(self.start)
        _restore(self._after if kind is None else self._before)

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
        _restore(self._before)
        self.evaluations += 1
        recorder, serial = current.mode.recorder, next(serials)
        log = WriteLog(self.arrays) if self.evaluations == 1 and recorder is None else None
        try:
            with changed(lowest_level=VALUE_LEVEL, observer=observer, recorder=log or recorder):
                returned = self.closure()
                node = returned._node if isinstance(returned, Tensor) else returned
                result = _as_tensor(returned)
        finally:
            if log is not None:
                self._before.update(log.before)
        if self.evaluations == 1:
            self._after = {tensor: tensor.read() for tensor in self._before}
        if 0 < getattr(node, "serial", 0) < serial:
            raise RuntimeError(
                "The closure returned a result that was computed outside it. It must evaluate the model "
                "afresh on every call."
            )
        if result.size != 1 and not self.squared:
            raise ValueError(
                f"The closure must return the loss, one number, but returned shape {result.shape}. Reduce it "
                "with .sum() or .mean(), or give residuals to LevenbergMarquardt."
            )
        return returned, result

    def at(self, w: np.ndarray, orders: int = 1) -> Point:
        """Evaluate the closure, keeping what is needed for derivatives up to that order."""
        listener = Listener(current.mode.observer, orders)
        point = Point(w, self._call(w, listener)[1], self.squared, self.params, listener)
        self._count = self._count or len(point.values)
        if len(point.values) != self._count:
            raise ValueError(
                f"The function returned {self._count} residuals and then {len(point.values)}, so their costs "
                "cannot be compared. Return the same ones every time, with 0 for any that do not apply."
            )
        return point

    def loss(self, w: np.ndarray) -> float:
        return float(self._call(w, current.mode.observer)[1].item())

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


def _restore(held: dict[Storage, Any]) -> None:
    for tensor, value in held.items():
        tensor.write(value)


def _as_tensor(result: Any) -> Tensor:
    if isinstance(result, (list, tuple)) and result:
        parts: Any = [_as_tensor(part).reshape(-1) for part in result]
        return np.concatenate(parts)  # type: ignore[return-value]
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
