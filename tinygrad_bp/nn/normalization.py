"""Layers that normalise: over features, over the batch, or by statistics of the training data."""

from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..engine.tensor import Tensor
from ..ops.mode import changed
from ..ops.record import Array, Shape, concrete
from ..ops.shapes import as_shape
from . import functional as F
from ._arguments import count, floats, fraction, in_dtype, operand
from .functional.normalization import update_statistic
from .module import Module, Parameter, float_dtype


def _filled(shape: int | Shape, value: float, dtype: Any, wanted: bool) -> Parameter | None:
    return Parameter(np.full(shape, value, float_dtype(dtype))) if wanted else None


class LayerNorm(Module):
    """Gives the last axes of each pattern a mean of 0 and a variance of 1, then a learned scale and shift."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = _filled(self.normalized_shape, 1, dtype, elementwise_affine)
        self.bias = _filled(self.normalized_shape, 0, dtype, elementwise_affine and bias)

    def forward(self, x: Array) -> Array:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, then applies a learned scale."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = _filled(self.normalized_shape, 1, dtype, elementwise_affine)

    def forward(self, x: Array) -> Array:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalises each pattern of (batch, channels, ...) within groups of channels."""

    _shown = ("num_groups", "num_channels", "eps")

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, dtype: Any = None
    ) -> None:
        self.num_groups = count(num_groups, "num_groups")
        self.num_channels = count(num_channels, "num_channels")
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}.")
        self.eps = eps
        self.weight = _filled(num_channels, 1, dtype, affine)
        self.bias = _filled(num_channels, 0, dtype, affine)

    def forward(self, x: Array) -> Array:
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    _layouts: dict[int, str]  # by number of axes
    _shown = ("num_features", "eps", "momentum")
    _shown_unless = {"track_running_stats": True}
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, dtype: Any = None,
    ) -> None:  # fmt: skip
        self.num_features = count(num_features, "num_features")
        self.eps = eps
        self.momentum = None if momentum is None else fraction(momentum, "momentum")
        self.track_running_stats = tracked = track_running_stats
        self.weight = _filled(num_features, 1, dtype, affine)
        self.bias = _filled(num_features, 0, dtype, affine)
        self.register_buffer("running_mean", np.zeros(num_features, float_dtype(dtype)) if tracked else None)
        self.register_buffer("running_var", np.ones(num_features, float_dtype(dtype)) if tracked else None)
        self.register_buffer("num_batches_tracked", np.int64(0) if tracked else None)

    def forward(self, x: Array) -> Array:
        x = floats(x, self.running_mean if self.weight is None else self.weight)
        if len(x.shape) not in self._layouts or x.shape[1] != self.num_features:
            layouts = " or ".join(self._layouts.values()).format(self.num_features)
            raise ValueError(f"{type(self).__name__} takes {layouts}, but got shape {x.shape}. Reshape it.")
        batches, momentum = self.num_batches_tracked, self.momentum
        updating = self.training and self.track_running_stats
        if updating and momentum is None:
            momentum = 1 / in_dtype(batches + 1, x.dtype)  # a plain average
        mean, variance = (
            (None, None) if self.training and not updating else (self.running_mean, self.running_var)
        )
        out = F.batch_norm(
            x, mean, variance, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )
        if updating:
            update_statistic(batches, batches + 1)
        return out


class BatchNorm1d(_BatchNorm):
    """Normalises each feature of (batch, features) or (batch, features, length).

    Training uses the batch's statistics and keeps running averages of them, which evaluation uses.
    `momentum=None` weights every batch equally.
    """

    _layouts = {2: "(batch, {0})", 3: "(batch, {0}, length)"}


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for each channel of (batch, channels, height, width)."""

    _layouts = {4: "(batch, {0}, height, width)"}


class Standardize(Module):
    """Subtracts each feature's mean in the training data and divides by its standard deviation.

    `Standardize(x)` measures `x`. `Standardize(n)` waits for `fit(x)` or `load_state_dict`. The statistics
    are the buffers `mean` and `scale`, so they are saved with the model. Features lie along `axis`, and a
    constant feature keeps a scale of 1.
    """

    _shown = ("num_features",)
    _shown_unless = {"axis": -1}
    mean: Tensor
    scale: Tensor

    def __init__(self, data: Any, axis: int = -1, dtype: Any = None) -> None:
        self.axis = axis
        sized = isinstance(data, (int, np.integer))
        self.num_features = count(data, "The number of features") if sized else self._rows(data).shape[1]
        self.register_buffer("mean", np.zeros(self.num_features, float_dtype(dtype)))
        self.register_buffer("scale", np.zeros(self.num_features, float_dtype(dtype)))  # 0 until measured
        if not sized:
            self.fit(data)

    def _rows(self, data: Any) -> np.ndarray:
        array = np.asarray(concrete(operand(data), "Standardize.fit"), float)
        if array.ndim < 2 or not array.size:
            raise ValueError(
                f"Standardize needs at least one row of features, but got shape {array.shape}. Make a single "
                "feature a column with x.reshape(-1, 1)."
            )
        return np.moveaxis(array, self.axis, -1).reshape(-1, array.shape[self.axis])

    def fit(self, data: Any) -> Self:
        """Measure the mean and standard deviation of `data`, and return the layer."""
        rows = self._rows(data)
        if rows.shape[1] != self.num_features:
            raise ValueError(f"{self!r} cannot be fitted to data with {rows.shape[1]} features.")
        faulty = np.flatnonzero(~np.isfinite(rows).all(axis=0))
        if faulty.size:
            names = np.asarray(getattr(data, "columns", range(self.num_features)))[faulty].tolist()
            raise ValueError(
                f"Columns {names} hold missing or infinite values. Fill them or drop those rows."
            )
        shifted = rows - rows[0]  # so that a constant column has a deviation of exactly 0
        span = np.abs(shifted).max(axis=0)
        deviation = (span * (shifted / np.where(span, span, 1)).std(axis=0)).astype(self.scale.dtype)
        self.mean.data = rows[0] + shifted.mean(axis=0)
        self.scale.data = np.where(deviation, deviation, 1)
        return self

    def _aligned(self, x: Array) -> tuple[Array, Array, Array]:
        """x, with the mean and scale shaped to broadcast against it."""
        x = floats(x, self.mean)
        rank = len(x.shape)
        if not -rank <= self.axis < rank or x.shape[self.axis] != self.num_features:
            raise ValueError(f"{self!r} takes its features on axis {self.axis}, but got shape {x.shape}.")
        with changed(recorder=None):  # a look that a compiled function need not repeat
            if self.scale.is_leaf and not self.scale.concrete("Standardize").any():
                raise RuntimeError(
                    "This Standardize layer has no statistics. Call its .fit(x), or load a state."
                )
        after = rank - 1 - normalize_axis_index(self.axis, rank)
        if not after:
            return x, self.mean, self.scale
        return x, self.mean.reshape(-1, *[1] * after), self.scale.reshape(-1, *[1] * after)

    def forward(self, x: Array) -> Array:
        x, mean, scale = self._aligned(x)
        return (x - mean) / scale

    def inverse(self, y: Array) -> Array:
        """Standardised values back in the data's units."""
        y, mean, scale = self._aligned(y)
        return y * scale + mean
