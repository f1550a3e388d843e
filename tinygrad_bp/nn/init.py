"""Initial weights, by PyTorch's names. Each function fills a tensor in place and returns it.

The draws come from the generator that `tb.manual_seed` seeds.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from ..engine import random
from ..engine.tensor import Tensor
from ..ops.record import Array, Shape
from ._arguments import choice, fraction
from .module import Parameter, float_dtype

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def _fill(tensor: Any, values: Array) -> Any:
    if isinstance(tensor, Tensor):
        tensor.data = values
    else:  # the array that .data lends
        tensor[...] = values
    return tensor


def uniform_parameter(shape: Shape, fan_in: int, dtype: Any) -> Parameter:
    """PyTorch's default for most layers: uniform within 1 / sqrt(fan_in) of 0."""
    bound = 1 / math.sqrt(fan_in)
    return uniform_(Parameter(np.zeros(shape, float_dtype(dtype))), -bound, bound)


def constant_(tensor: Tensor, val: float) -> Any:
    """Fill with one number."""
    return _fill(tensor, val)


def zeros_(tensor: Tensor) -> Any:
    """Fill with 0."""
    return _fill(tensor, 0)


def ones_(tensor: Tensor) -> Any:
    """Fill with 1."""
    return _fill(tensor, 1)


def eye_(tensor: Tensor) -> Any:
    """Fill a matrix with the identity."""
    return _fill(tensor, np.eye(*_matrix_shape(tensor, "eye_")))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Any:
    """Draw uniformly from [a, b)."""
    if not a <= b:
        raise ValueError(f"uniform_ needs a <= b, but got a={a} and b={b}.")
    return _fill(tensor, a + (b - a) * random.uniform(tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Any:
    """Draw from a normal distribution."""
    if not std >= 0:
        raise ValueError(f"normal_ needs std >= 0, but got {std}.")
    return _fill(tensor, mean + std * random.normal(tensor.shape))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Any:
    """Draw from a normal distribution restricted to [a, b]."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, but got a={a}, b={b} and std={std}.")
    step = -std if a > mean else std  # work in the lower tail, where probabilities keep their digits
    first, last = (math.erfc((mean - end) / step / math.sqrt(2)) / 2 for end in (a, b))
    levels = np.clip(first + (last - first) * random.uniform(tensor.shape), 1e-320, 1 - 2**-53)
    draws = np.vectorize(NormalDist().inv_cdf, otypes=[float])(levels)
    return _fill(tensor, np.clip(mean + step * draws, a, b))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's scale through an activation; `param` is leaky_relu's slope."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(["linear", "conv1d", "conv2d", "conv3d", "sigmoid"], 1.0)
    gains.update(tanh=5 / 3, relu=math.sqrt(2), leaky_relu=math.sqrt(2 / (1 + slope**2)), selu=0.75)
    return gains[choice(nonlinearity, "nonlinearity", *gains)]


def _fans(tensor: Tensor) -> tuple[int, int]:
    if len(tensor.shape) < 2:
        raise ValueError(
            f"This initialiser needs a weight with at least two axes, but the shape is {tensor.shape}. For a "
            "bias use zeros_ or uniform_."
        )
    outputs, inputs, *window = tensor.shape
    return max(inputs * math.prod(window), 1), max(outputs * math.prod(window), 1)


def _matrix_shape(tensor: Tensor, name: str) -> tuple[int, int]:
    if len(tensor.shape) != 2:
        raise ValueError(f"{name} needs a matrix, but the shape is {tensor.shape}.")
    return tensor.shape[0], tensor.shape[1]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor)))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fan = _fans(tensor)[choice(mode, "mode", "fan_in", "fan_out") == "fan_out"]
    return calculate_gain(nonlinearity, a) / math.sqrt(fan)


def _uniform_with_std(tensor: Tensor, std: float) -> Any:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Any:
    """Glorot and Bengio's uniform draws, of variance 2 gain**2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Any:
    """Glorot and Bengio's normal draws, of variance 2 gain**2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """He's uniform draws, of variance gain**2 / fan; `a` is leaky_relu's slope."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """He's normal draws, of variance gain**2 / fan; `a` is leaky_relu's slope."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Any:
    """A random matrix with orthonormal rows or columns, times `gain`. Trailing axes are flattened."""
    rows, columns = tensor.shape[0], _fans(tensor)[0]
    q, r = np.linalg.qr(random.normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diagonal(r))  # without this, QR's sign convention biases the draw
    return _fill(tensor, gain * (q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01) -> Any:
    """Normal draws, with the fraction `sparsity` of each column set to 0."""
    shape = _matrix_shape(tensor, "sparse_")
    kept = random.uniform(shape).argsort(axis=0) >= math.ceil(fraction(sparsity, "sparsity") * shape[0])
    return _fill(tensor, std * random.normal(shape) * kept)
