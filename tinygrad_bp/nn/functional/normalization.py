"""Normalisation over a layer, a batch or groups of channels."""

import math
from typing import Any

import numpy as np

from ...engine.tensor import Tensor, unboxed
from ...ops.elementwise import cast, stop_gradient
from ...ops.record import Array, Shape, declare, shape_of
from ...ops.reductions import max_op
from ...ops.shapes import as_shape, broadcast_op, reshape_op, sum_op
from ...ops.statistics import centred
from .._arguments import count, either_axis, floats


def _mean(x: Array, axis: Shape) -> Array:
    shape = shape_of(x)
    return sum_op(x, axis=axis, keepdims=True) / max(math.prod([shape[index] for index in axis]), 1)


def _inverse_rms(x: Array, axis: Shape, eps: float) -> Array:
    """1 / sqrt(mean(x**2) + eps), also where the squares overflow."""
    if type(x) is np.ndarray or not x.size:
        with np.errstate(over="ignore"):
            mean_square = _mean(x * x, axis)
        if not x.size or np.isfinite(mean_square).all():
            return 1 / np.sqrt(mean_square + eps)
    shrink = 1 / np.maximum(max_op(abs(stop_gradient(x)), axis=axis, keepdims=True), 1)
    small = x * shrink
    return shrink / np.sqrt(_mean(small * small, axis) + eps * shrink * shrink)


def _standardize(x: Array, axis: Shape, eps: float) -> Array:
    deviations = centred(x, axis)
    return deviations * _inverse_rms(deviations, axis, eps)


def _standardize_gradient(g: Array, out: Array, x: Array, axis: Shape, eps: float) -> Array:
    return (g - _mean(g, axis) - out * _mean(g * out, axis)) * _inverse_rms(centred(x, axis), axis, eps)


def _whole_groups(live: Array, x: Array, axis: Shape, eps: float) -> Array:
    return broadcast_op(_mean(cast(live, dtype=x.dtype), axis) != 0, shape=x.shape)


standardize = declare("standardize", _standardize, _standardize_gradient, fused=True, reach=_whole_groups)
over_rms = declare(
    "over_rms",
    lambda x, axis, eps: x * _inverse_rms(x, axis, eps),
    lambda g, out, x, axis, eps: (g - out * _mean(g * out, axis)) * _inverse_rms(x, axis, eps),
    fused=True,
    reach=_whole_groups,
)


def _fitting(values: Array, x: Array, shape: Shape, name: str, trailing: int = 0) -> Array:
    """`values`, which must have `shape`, with `trailing` axes of length 1 added."""
    values = floats(values, x)
    if values.shape != shape:
        raise ValueError(
            f"An input of shape {x.shape} needs {name} of shape {shape}, but it has {values.shape}. Check "
            "the layer's size and the order of the input's axes."
        )
    return reshape_op(values, shape=(*shape, *[1] * trailing)) if trailing else values


def _affine(x: Array, weight: Array, bias: Array, shape: Shape, trailing: int = 0) -> Array:
    if weight is not None:
        x = x * _fitting(weight, x, shape, "a weight", trailing)
    return x if bias is None else x + _fitting(bias, x, shape, "a bias", trailing)


def _last_axes(x: Array, normalized_shape: Any) -> tuple[Shape, Shape]:
    shape, rank = as_shape(normalized_shape), len(x.shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"normalized_shape is {shape}, so the input's shape must end in it, but is {x.shape}."
        )
    return shape, tuple(range(rank - len(shape), rank))


def layer_norm(
    input: Array, normalized_shape: Any, weight: Array | None = None, bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:  # fmt: skip
    """Give the last axes, of `normalized_shape`, a mean of 0 and a variance of 1, then scale and shift."""
    x = floats(input, weight)
    shape, axis = _last_axes(x, normalized_shape)
    return _affine(standardize(x, axis=axis, eps=float(eps)), weight, bias, shape)


def rms_norm(
    input: Array, normalized_shape: Any, weight: Array | None = None, eps: float | None = None
) -> Array:
    """Divide by the root mean square over the last axes, then scale. `eps` defaults to the dtype's."""
    x = floats(input, weight)
    shape, axis = _last_axes(x, normalized_shape)
    eps = float(np.finfo(x.dtype).eps if eps is None else eps)
    return _affine(over_rms(x, axis=axis, eps=eps), weight, None, shape)


def _with_channels(input: Array, like: Array) -> Array:
    x = floats(input, like)
    if len(x.shape) < 2:
        raise ValueError(
            f"Expected (batch, channels, ...), but got shape {x.shape}. Add a batch with x[None]."
        )
    return x


def group_norm(
    input: Array, num_groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """Normalise each pattern of (batch, channels, ...) within groups of channels, then scale and shift."""
    x = _with_channels(input, weight)
    batch, channels, *lengths = x.shape
    if channels % count(num_groups, "num_groups"):
        raise ValueError(f"num_groups={num_groups} must divide the {channels} channels of shape {x.shape}.")
    grouped = reshape_op(x, shape=(batch, num_groups, channels // num_groups * math.prod(lengths)))
    out = reshape_op(standardize(grouped, axis=(2,), eps=float(eps)), shape=x.shape)
    return _affine(out, weight, bias, (channels,), len(lengths))


def update_statistic(statistic: Array, value: Array) -> None:
    """Write to a running statistic, unless it is a transform's stand-in for one, which would be discarded."""
    if not isinstance(statistic, Tensor):
        statistic[...] = value
    elif statistic.is_leaf or not statistic.differentiated:
        statistic.data = value


def _follow(running: Array, batch: Array, momentum: Array) -> None:
    update_statistic(running, running + momentum * (batch.reshape(running.shape) - running))


def batch_norm(
    input: Array, running_mean: Array | None, running_var: Array | None, weight: Array | None = None,
    bias: Array | None = None, training: bool = False, momentum: Any = 0.1, eps: float = 1e-5,
) -> Array:  # fmt: skip
    """Normalise each channel of (batch, channels, ...), then scale and shift.

    If `training`, the batch's own mean and variance are used, and the running ones (if any) are moved towards
    them in place by the fraction `momentum`. Otherwise the running ones are used.
    """
    x = _with_channels(input, running_mean if weight is None else weight)
    channels, trailing = x.shape[1:2], len(x.shape) - 2
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise ValueError(
                "batch_norm needs both running_mean and running_var; only training may omit them."
            )
    else:
        mean = _fitting(running_mean, x, channels, "a running_mean", trailing)
        variance = _fitting(running_var, x, channels, "a running_var", trailing)
    if not training:
        return _affine((x - mean) / np.sqrt(variance + float(eps)), weight, bias, channels, trailing)
    axis, samples = (0, *range(2, len(x.shape))), x.shape[0] * math.prod(x.shape[2:])
    if samples < 2:
        raise ValueError(
            f"Batch normalisation needs at least 2 values a channel to train, but got shape {x.shape}. Use "
            "a batch size that leaves no batch of one, or call model.eval() to predict."
        )
    out = _affine(standardize(x, axis=axis, eps=float(eps)), weight, bias, channels, trailing)
    if running_mean is not None:
        values = unboxed(stop_gradient(x))
        _follow(running_mean, _mean(values, axis), momentum)
        _follow(running_var, _mean(centred(values, axis) ** 2, axis) * (samples / (samples - 1)), momentum)
    return out


def normalize(
    input: Array, p: float = 2.0, axis: int | None = None, eps: float = 1e-12, *, dim: int | None = None
) -> Array:
    """x over its p-norm along an axis (1 by default), or over `eps` if that is larger."""
    x = floats(input)
    norm = np.linalg.norm(x, ord=p, axis=either_axis(axis, dim, 1), keepdims=True)
    return x / np.maximum(norm, float(eps))


def cosine_similarity(
    x1: Array, x2: Array, axis: int | None = None, eps: float = 1e-8, *, dim: int | None = None
) -> Array:
    """The cosine of the angle between vectors that lie along an axis (1 by default)."""
    x1, x2 = np.broadcast_arrays(floats(x1), floats(x2))
    axis = either_axis(axis, dim, 1)
    return np.sum(normalize(x1, 2, axis, eps) * normalize(x2, 2, axis, eps), axis)
