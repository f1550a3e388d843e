"""Clipping gradients, and parameters as one vector. Each function takes tensors or Values, or a module."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor, as_tensor
from ..engine.value import Value
from ..ops.elementwise import to_number, where
from ..ops.record import NUMBERS, Array, concrete
from ._arguments import operand

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def _listed(parameters: Any) -> list[Any]:
    if isinstance(parameters, (Tensor, Value)):
        return [parameters]
    given = parameters.parameters() if hasattr(parameters, "parameters") else parameters
    unique = list({id(parameter): parameter for parameter in given}.values())
    for parameter in unique:
        if not isinstance(parameter, (Tensor, Value)):
            raise TypeError(
                f"Expected tensors or Values, but got {type(parameter).__name__}. Pass the model."
            )
    return unique


def _gradient(parameter: Any) -> Array | None:
    if isinstance(parameter, Value):
        return np.float64(parameter.grad)
    return None if parameter.gradient is None else parameter.gradient.read()


def _map_gradients(parameters: list[Any], function: Callable[[Array], Array]) -> None:
    for parameter in parameters:
        gradient = _gradient(parameter)
        if isinstance(parameter, Value):
            parameter.grad = float(function(gradient))
        elif gradient is not None:
            parameter.gradient.write(function(gradient))


def _bound(value: Array, name: str) -> Array:
    if (type(value) in NUMBERS or isinstance(value, np.generic)) and not value >= 0:
        raise ValueError(f"{name} must be 0 or more, but got {value}.")
    return to_number(value.read() if isinstance(value, Tensor) else value)


def _norm(gradients: list[Array], order: float) -> Array:
    if not gradients:
        return np.float64(0)
    sizes = [abs(gradient) for gradient in gradients]
    largest = functools.reduce(np.maximum, [size.max() for size in sizes])
    if order == math.inf:
        return largest
    # Gradients that need clipping are the ones whose squares overflow, so measure in units of the largest.
    unit = where((largest > 0) & (largest < math.inf), largest, 1)
    total = functools.reduce(np.add, [((size / unit) ** order).sum() for size in sizes])
    return unit * (np.sqrt(total) if order == 2 else total ** (1 / order))


@np.errstate(invalid="ignore", over="ignore")
def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale all the gradients down together so that their joint norm is at most `max_norm`.

    Returns the norm before clipping. As in PyTorch, the factor is max_norm / (norm + 1e-6).
    """
    parameters, max_norm, order = _listed(parameters), _bound(max_norm, "max_norm"), float(norm_type)
    if not order > 0:
        raise ValueError(f"norm_type must be positive or inf, but got {norm_type}.")
    norm = _norm([g for g in map(_gradient, parameters) if g is not None and g.size], order)
    if error_if_nonfinite and not np.isfinite(norm):
        raise RuntimeError(
            f"The gradients' norm is {norm}, so they cannot be clipped. See tb.detect_anomaly."
        )
    factor = to_number(np.minimum(max_norm / (norm + 1e-6), 1))
    _map_gradients(parameters, lambda gradient: gradient * factor)
    return as_tensor(norm)


def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    """Limit every element of every gradient to [-clip_value, clip_value]."""
    limit = _bound(clip_value, "clip_value")
    _map_gradients(_listed(parameters), lambda gradient: np.minimum(np.maximum(gradient, -limit), limit))


def parameters_to_vector(parameters: Any) -> Tensor:
    """All the parameters' elements in one flat tensor, through which gradients flow back."""
    return np.concatenate([np.reshape(parameter, -1) for parameter in _listed(parameters)])  # type: ignore[return-value]


def vector_to_parameters(vec: Array, parameters: Any) -> None:
    """Copy a flat vector into the parameters, in the order of `parameters_to_vector`."""
    vector, parameters = operand(vec), _listed(parameters)
    total = sum(parameter.size for parameter in parameters)
    if vector.shape != (total,):
        raise ValueError(f"These parameters need a vector of shape ({total},), but got {vector.shape}.")
    start = 0
    for parameter in parameters:
        piece = vector[start : start + parameter.size].reshape(parameter.shape)
        parameter.data = float(concrete(piece, "a Value")) if isinstance(parameter, Value) else piece
        start += parameter.size
