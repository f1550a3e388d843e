"""`detect_anomaly`: stop at the operation that first makes a NaN or an infinity."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.graph import serials
from ..ops.mode import changed, current
from ..ops.record import Box, Op
from .source import Source, calling_line


class AnomalyError(FloatingPointError, RuntimeError):
    """`.operation` made a NaN or infinity, in the `.phase` "forward" or "backward", at `.source`."""

    def __init__(
        self, message: str, operation: str = "", phase: str = "", source: Source | None = None
    ) -> None:
        super().__init__(message)
        self.operation, self.phase, self.source = operation, phase, source


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Within this block, raise `AnomalyError` at the operation that first makes a NaN or an infinity.

    The error names the operation, the element and the line of your code, which for the backward pass is the
    line that ran the forward operation. An infinity of your own, such as a mask of -inf, may pass through.
    """
    with changed(observer=_Watcher(current.mode.observer)):
        yield


def _plain(value: Any) -> np.ndarray | None:
    """The numbers in `value`; None under vmap, whose operations are seen again on the whole batch."""
    try:
        return np.asarray(value.concrete("detect_anomaly") if isinstance(value, Box) else value)
    except (TypeError, ValueError, RuntimeError):
        return None


def _is_finite(value: np.ndarray | None) -> bool:
    return value is None or value.dtype.kind != "f" or bool(np.isfinite(value).all())


def _first_fault(op: Op, result: np.ndarray, sources: Sequence[Any]) -> tuple[tuple[int, ...], bool] | None:
    """The index of the first bad element, and whether it was made here and not merely handed on."""
    arrays = [a for a in map(_plain, sources) if a is not None and a.dtype.kind == "f"]
    had_nan = had_inf = np.zeros(result.shape, bool)
    for a in arrays:
        lines_up = op.kind == "elementwise" and np.broadcast_shapes(a.shape, result.shape) == result.shape
        had_nan = had_nan | (np.isnan(a) if lines_up else np.isnan(a).any())
        had_inf = had_inf | (np.isinf(a) if lines_up else np.isinf(a).any())
    made = ~had_nan & (np.isnan(result) | (np.isinf(result) & ~had_inf))
    for bad, is_new in ((made, True), (np.isnan(result), False)):
        if bad.any():
            return tuple(map(int, np.argwhere(bad)[0])), is_new
    return None


def _operands(op: Op, inputs: Sequence[Any], shape: tuple[int, ...], index: tuple[int, ...]) -> str:
    """The numbers that met in the bad element or, if elements mix, the range of each input."""
    parts = []
    for value in map(_plain, inputs):
        if value is None or value.dtype.kind not in "fiub" or not value.size:
            parts.append("...")
        elif value.size == 1 or (
            op.kind == "elementwise" and np.broadcast_shapes(value.shape, shape) == shape
        ):
            parts.append(f"{value.item() if value.size == 1 else np.broadcast_to(value, shape)[index]:.6g}")
        else:
            parts.append(f"shape {value.shape} from {value.min():.3g} to {value.max():.3g}")
    return f"{op.name}({', '.join(parts)})"


class _Watcher:
    def __init__(self, outer: Any) -> None:
        self.outer = outer
        # Four bytes per operation, indexed by its serial number, so that no graph is kept alive.
        self.first_serial = next(serials)
        self.line_of = array("I")
        self.lines: dict[Source | None, int] = {None: 0}

    def forward(self, op: Op, inputs: Sequence[Any], settings: dict[str, Any], out: Any, node: Any) -> None:
        if self.outer is not None:
            self.outer.forward(op, inputs, settings, out, node)
        if node is not None:
            position = node.serial - self.first_serial
            self.line_of.extend([0] * (position + 1 - len(self.line_of)))
            self.line_of[position] = self.lines.setdefault(calling_line(), len(self.lines))
        result = _plain(out)
        if result is None or _is_finite(result):
            return
        fault = _first_fault(op, result, [*inputs, *(s for s in settings.values() if isinstance(s, float))])
        if fault is None:
            return
        index, is_new = fault
        call = _operands(op, inputs, result.shape, index)
        what = f"{call} gave {result[index]}{_at(index)} in the forward pass"
        if not is_new:
            what += (
                ". It was handed a NaN that no watched operation made: look at the data and the parameters"
            )
        source = calling_line()
        raise AnomalyError(f"{what}.\n  at {source}", op.name, "forward", source)

    def backward(self, node: Any, argument: int, g: Any, gradient: Any) -> None:
        if self.outer is not None:
            self.outer.backward(node, argument, g, gradient)
        result = _plain(gradient)
        if result is None or _is_finite(result):
            return
        op = node.op
        index, is_new = _first_fault(op, result, [g]) or (
            tuple(np.argwhere(np.isinf(result))[0].tolist()),
            False,
        )
        inputs = node.saved[1:] if hasattr(node, "saved") else node.inputs
        what = (
            f"The rule of {_operands(op, inputs, result.shape, index)} gave argument {argument} a gradient "
            f"of {result[index]}{_at(index)} in the backward pass"
        )
        if not is_new:
            what += (
                ". Its incoming gradient was already not finite, from the seed or from a sum that overflowed"
            )
        position = node.serial - self.first_serial
        source = list(self.lines)[self.line_of[position]] if 0 <= position < len(self.line_of) else None
        where = (
            f"at {source}" if source else "Run the forward pass inside detect_anomaly too, to see its line."
        )
        raise AnomalyError(f"{what}.\n  {where}", op.name, "backward", source)


def _at(index: tuple[int, ...]) -> str:
    return f" at {list(index)}" if index else ""
