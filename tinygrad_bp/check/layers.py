"""A layered model as the delta rules see it: each layer's weights, output and delta, read from the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn, reference
from ..engine.backward import backpropagate
from ..engine.substitution import substituted
from ..engine.tensor import Tensor
from ..nn import functional as F
from ..ops.mode import VALUE_LEVEL, changed
from .function import numbers_in, state_preserved

LOSSES = ("squared", "cross_entropy", "binary_cross_entropy")
_UNITS = {"Tanh": "tanh", "Sigmoid": "sigmoid", "SymmetricSigmoid": "symmetric", "ReLU": "relu"}


@dataclass
class Layer:
    name: str
    weight: np.ndarray
    bias: np.ndarray | None
    activation: str | None  # None if it is none of the reference's
    gain: float
    below: np.ndarray  # the layer's input
    found: dict[str, np.ndarray]  # "output", "delta", "weights" and "bias", as the graph has them
    error: np.ndarray  # dE/dy, which the slope turns into the delta


def as_patterns(what: str, values: Any, width: int) -> np.ndarray:
    """Rows of `width` numbers; a vector is one pattern or, if the width is 1, one number for each."""
    array = numbers_in(values).astype(float)
    if array.ndim < 2:
        array = array.reshape((-1, 1) if width == 1 else (1, -1))
    if array.ndim != 2 or array.shape[1] != width or not len(array):
        raise ValueError(
            f"{what} has shape {np.shape(values)}; expected one row of {width} for each pattern."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{what} holds NaN or inf; remove or fill those patterns.")
    return array


def read_layers(model: Any, x: Any, t: Any, loss: str) -> tuple[list[Layer], np.ndarray]:
    """Run the model forward and backward in float64, leaving it as it was. Also gives the targets as rows."""
    if loss not in LOSSES:
        raise ValueError(f"Got loss={loss!r}; expected one of {LOSSES}.")
    names = {id(m): name for name, m in model.named_modules()} if isinstance(model, nn.Module) else {}
    linears = [m for m in model.modules() if isinstance(m, nn.Linear)] if names else []
    if not linears:
        raise TypeError(
            f"audit needs a module made of nn.Linear layers, such as nn.MLP, but got {type(model).__name__}. "
            "For other models use gradcheck(lambda: ..., params=model)."
        )
    params = [p for linear in linears for p in (linear.weight, linear.bias) if p is not None]
    stand_ins = {id(p): Tensor(p.numpy(), requires_grad=True, dtype=float) for p in params}
    calls: list[tuple[Any, Any, Any]] = []  # (module, input, output)
    hooks = [
        m.register_forward_hook(lambda m, args, out: calls.append((m, args and args[0], out)))
        for m in model.modules()
    ]
    try:
        with state_preserved(params) as watch, changed(lowest_level=VALUE_LEVEL):
            unique = list({id(p): p for p in params}.values())
            with substituted(unique, list(stand_ins.values())), watch():
                inputs = numbers_in(x).astype(float)
                out = model(
                    Tensor(as_patterns("x", x, linears[0].in_features) if inputs.ndim < 3 else inputs)
                )
            dense = [call for call in calls if isinstance(call[0], nn.Linear)]
            if len(stand_ins) != len(params) or len(dense) != len({id(call[0]) for call in dense}):
                raise ValueError(
                    "The model shares weights between layers, which the delta rules do not cover."
                )
            net_inputs = [z for _, _, z in dense]
            outputs = [*(below for _, below, _ in dense[1:]), out]
            total, targets, outputs[-1] = _loss(loss, net_inputs[-1], out, t)
            for tensor in net_inputs + outputs:
                tensor.retain_grad()
            found = backpropagate({total._node: np.float64(1)})  # type: ignore[dict-item]
    finally:
        for hook in hooks:
            hook.remove()

    gradient = lambda tensor: numbers_in(found.get(tensor._node, np.zeros(tensor.shape)))
    layers = []
    for (linear, below, z), y in zip(dense, outputs):
        weight, bias = (p if p is None else stand_ins[id(p)] for p in (linear.weight, linear.bias))
        quantities = {"output": y.numpy(), "delta": gradient(z), "weights": gradient(weight)}
        quantities |= {} if bias is None else {"bias": gradient(bias)}
        by_loss = y is outputs[-1] and loss != "squared"
        unit = ("linear", 1.0) if by_loss else _unit(z, y, [m for m, a, b in calls if a is z and b is y])
        layers.append(
            Layer(
                names[id(linear)],
                numbers_in(weight),
                None if bias is None else bias.numpy(),
                *unit,
                numbers_in(below),
                quantities,
                gradient(z if by_loss else y),
            )
        )
    return layers, targets


def _loss(loss: str, logits: Tensor, out: Tensor, t: Any) -> tuple[Tensor, np.ndarray, Tensor]:
    """The summed loss, the targets as rows, and the last layer's output as the reference defines it."""
    count, width = out.shape
    labels = numbers_in(t)
    if loss == "cross_entropy" and labels.shape == (count,):
        if not np.isin(labels, np.arange(width)).all():
            raise ValueError(
                f"t holds labels from {labels.min()} to {labels.max()}; expected 0 to {width - 1}."
            )
        labels = np.eye(width)[labels.astype(int)]
    targets = as_patterns("t", labels, width)
    if len(targets) != count:
        raise ValueError(f"x has {count} patterns but t has {len(targets)}; give one target for each.")
    if loss == "squared":
        return 0.5 * ((out - targets) ** 2).sum(), targets, out
    if loss == "cross_entropy":
        total, y = F.cross_entropy(logits, targets, reduction="sum"), F.softmax(logits, -1)
    else:
        total, y = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum"), F.sigmoid(logits)
    if out is not logits and not np.allclose(out.numpy(), y.numpy()):
        raise ValueError(
            f"loss={loss!r} needs a model that ends in logits or in that loss's own output unit."
        )
    return total, targets, y


def _unit(z: Tensor, y: Tensor, modules: list[Any]) -> tuple[str | None, float]:
    """The activation and gain that made y of z: a module's or, for a plain function, whichever fits."""
    if y is z:
        return "linear", 1.0
    for module in modules:
        if type(module).__name__ in _UNITS and type(module).__module__ == nn.Tanh.__module__:
            return _UNITS[type(module).__name__], numbers_in(getattr(module, "gain", 1.0)).item()
    for name in _UNITS.values():
        if y.shape == z.shape and np.allclose(reference.unit(name).f(z.numpy()), y.numpy(), 1e-12, 1e-15):
            return name, 1.0
    return None, 1.0
