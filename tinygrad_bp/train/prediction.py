"""Running a model on data: its inputs, its mode, and its outputs a block of rows at a time."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import nn
from ..engine.tensor import Tensor, as_tensor
from ..ops.mode import no_grad
from .data import check_columns, numbers

_MOST_ROWS, _MOST_ELEMENTS = 1024, 1 << 17  # in one block of inputs


class Intake:
    """What a model takes: its float type, whether it wants indices, and its width where that is plain."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"Expected an nn.Module as the model, but got {model!r:.60}. Build one with nn.MLP, wrap "
                "functions in nn.Sequential, or subclass nn.Module."
            )
        self.model = model
        self.modules = model.modules()
        members = (member for module in self.modules for member in vars(module).values())
        first: Any = next((m for m in members if isinstance(m, nn.Parameter) and m.dtype.kind == "f"), None)
        if first is None:  # the full search takes longer than predicting one row
            first = next((t for t in model.parameters() + model.buffers() if t.dtype.kind == "f"), None)
        self.dtype = np.dtype(float) if first is None else first.dtype
        self.declared = getattr(model, "input_dtype", None)
        self.first = next(_leading_layers(model), None)
        self.width: int | None = self.first.in_features if type(self.first) is nn.Linear else None

    def rows(self, x: Any, name: str) -> np.ndarray:
        """`x` checked, with one row per example, and still in its own dtype."""
        check_columns(x, name, getattr(self.model, "feature_names_in_", None))
        array = numbers(x, name, self.dtype)
        if array.ndim == 1 and self.width == 1:
            array = array[:, None]
        if self.width is not None and array.shape[-1] != self.width:
            raise ValueError(
                f"{name} has shape {array.shape}, but the model's first layer takes {self.width} inputs: "
                f"expected (rows, {self.width}). Put one example in each row, or change the layer's size."
            )
        if array.dtype.kind == "f" and self.dtype_for(array).kind in "iu" and (array % 1).any():
            raise ValueError(
                f"The model takes indices, but {name} holds {array[array % 1 != 0][0]}. Pass whole numbers."
            )
        return array

    def dtype_for(self, array: np.ndarray) -> np.dtype:
        """The dtype in which the model is shown `array`."""
        if self.declared is not None:
            return np.dtype(self.declared)
        embeds = array.dtype.kind in "iu" and any(isinstance(module, nn.Embedding) for module in self.modules)
        return np.dtype(np.int64) if embeds or isinstance(self.first, nn.Embedding) else self.dtype


def _leading_layers(module: Any) -> Iterator[nn.Module]:
    """The layers in running order, as far as that is known, less those that keep the input's shape."""
    if type(module).forward is nn.Sequential.forward:
        for layer in module:
            yield from _leading_layers(layer)
    elif type(module) not in (nn.Dropout, nn.Identity, nn.Standardize):
        yield module


def sets_own_mode(modules: list[nn.Module]) -> bool:
    """Whether any of them overrides `train`, so that setting `training` is not enough."""
    return any(type(module).train is not nn.Module.train for module in modules)


# Threads may share a model: the first in notes each module's mode, and the last out restores it.
_evaluations: dict[int, list[Any]] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def evaluating(modules: list[nn.Module]) -> Iterator[None]:
    """Put the modules in eval mode, and record no graph, for the length of a block."""
    with _lock:
        for module in modules:
            _evaluations.setdefault(id(module), [0, module.training])[0] += 1
            module.training = False
    try:
        if sets_own_mode(modules):
            modules[0].eval()
        with no_grad():
            yield
    finally:
        with _lock:
            for module in modules:
                entry = _evaluations[id(module)]
                entry[0] -= 1
                if not entry[0]:
                    module.training = _evaluations.pop(id(module))[1]


def outputs(intake: Intake, x: np.ndarray, batch_size: int | None = None) -> np.ndarray:
    """The model's outputs in eval mode, for rows that `intake` has checked."""
    step = batch_size or max(1, min(_MOST_ROWS, _MOST_ELEMENTS * len(x) // max(x.size, 1)))
    dtype = intake.dtype_for(x)
    with evaluating(intake.modules):
        for start in range(0, max(len(x), 1), step):
            block = np.array(x[start : start + step], dtype, order="C")
            out = intake.model(as_tensor(block))
            if not isinstance(out, (Tensor, np.ndarray)) or out.shape[:1] != block.shape[:1]:
                got = f"shape {out.shape}" if hasattr(out, "shape") else f"a {type(out).__name__}"
                raise ValueError(
                    f"The model must return one array with a row for each of its {len(block)} input rows, "
                    f"but returned {got}. Wrap it in a module that picks out the prediction."
                )
            if not start:
                result = np.empty((len(x), *out.shape[1:]), out.dtype)
            result[start : start + step] = out.read() if isinstance(out, Tensor) else out
    return result


def predict(model: nn.Module, x: Any, batch_size: int | None = None) -> np.ndarray:
    """The model's outputs for the rows of `x`, as an ndarray, computed in eval mode and without a graph.

    `x` is anything that `fit` takes; a vector as wide as the first layer is one example, and gives one
    output vector. Rows go through `batch_size` at a time (by default up to 1,024), so memory stays bounded.
    The model is left in the mode it was in.
    """
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 1)
    intake = Intake(model)
    rows = intake.rows(x, "x")
    if rows.ndim == 1 and intake.width is not None:
        return outputs(intake, rows[None])[0]
    return outputs(intake, rows, batch_size)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}.")
    return int(value)
