"""The activations as modules. Each calls the function of the same name in `nn.functional`."""

import math
from typing import Any

from ..ops.record import Array
from . import functional as F
from ._arguments import choice, either_axis
from .containers import Lambda
from .module import Module


class Identity(Module):
    """Returns its input. It takes and ignores any arguments, so it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


class Sigmoid(Module):
    """The logistic function 1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return F.sigmoid(x)


class Tanh(Module):
    """tanh(gain * x). The gain is learned if it is a `Parameter`."""

    def __init__(self, gain: Any = 1) -> None:
        self.gain = gain

    def forward(self, x: Array) -> Array:
        return F.tanh(x, self.gain)

    def extra_repr(self) -> str:
        return "" if isinstance(self.gain, (int, float)) and self.gain == 1 else f"gain={self.gain}"


class SymmetricSigmoid(Module):
    """The logistic function less 1/2, so that outputs lie in (-1/2, 1/2)."""

    def forward(self, x: Array) -> Array:
        return F.symmetric_sigmoid(x)


class _TakesInplace(Module):
    """PyTorch's `inplace` only saves memory, so it is accepted and has no effect."""

    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(_TakesInplace):
    """max(x, 0), with slope 0 at 0."""

    def forward(self, x: Array) -> Array:
        return F.relu(x)


class SELU(_TakesInplace):
    """The scaled ELU, which keeps a mean of 0 and a variance of 1."""

    def forward(self, x: Array) -> Array:
        return F.selu(x)


class SiLU(_TakesInplace):
    """x * sigmoid(x)."""

    def forward(self, x: Array) -> Array:
        return F.silu(x)


class Mish(_TakesInplace):
    """x * tanh(softplus(x))."""

    def forward(self, x: Array) -> Array:
        return F.mish(x)


class LeakyReLU(Module):
    """x above 0, and `negative_slope * x` below."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Array) -> Array:
        return F.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Array) -> Array:
        return F.elu(x, self.alpha)


class Hardtanh(Module):
    """x clipped to [min_val, max_val]."""

    _shown = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, x: Array) -> Array:
        return F.hardtanh(x, self.min_val, self.max_val)


class GELU(Module):
    """x times the normal distribution function of x; `approximate="tanh"` gives the usual approximation."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = choice(approximate, "approximate", "none", "tanh")

    def forward(self, x: Array) -> Array:
        return F.gelu(x, self.approximate)


class Softplus(Module):
    """log(1 + exp(beta * x)) / beta."""

    _shown = ("beta",)

    def __init__(self, beta: float = 1.0, threshold: float = math.inf) -> None:
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: Array) -> Array:
        return F.softplus(x, self.beta, self.threshold)


class LogSigmoid(Module):
    """log(sigmoid(x))."""

    def forward(self, x: Array) -> Array:
        return F.logsigmoid(x)


class _AlongAxis(Module):
    _shown = ("axis",)

    def __init__(self, axis: int | None = None, *, dim: int | None = None) -> None:
        self.axis = either_axis(axis, dim, -1)


class Softmax(_AlongAxis):
    """exp(x) / sum(exp(x)) along an axis, the last by default."""

    def forward(self, x: Array) -> Array:
        return F.softmax(x, self.axis)


class LogSoftmax(_AlongAxis):
    """The logarithm of the softmax along an axis, the last by default."""

    def forward(self, x: Array) -> Array:
        return F.log_softmax(x, self.axis)


_BY_NAME: dict[str, type[Module]] = {
    "tanh": Tanh, "sigmoid": Sigmoid, "symmetric": SymmetricSigmoid, "symmetric_sigmoid": SymmetricSigmoid,
    "relu": ReLU, "leaky_relu": LeakyReLU, "elu": ELU, "selu": SELU, "gelu": GELU, "silu": SiLU, "mish": Mish,
    "softplus": Softplus, "softmax": Softmax, "log_softmax": LogSoftmax, "linear": Identity,
    "identity": Identity,
}  # fmt: skip


def activation_module(activation: Any) -> Module:
    """The module for a name, a module class, a module, a function or None."""
    if activation is None:
        return Identity()
    if isinstance(activation, Module):
        return activation
    if not callable(activation):
        return _BY_NAME[choice(activation, "An activation's name", *_BY_NAME)]()
    return activation() if isinstance(activation, type) else Lambda(activation)
