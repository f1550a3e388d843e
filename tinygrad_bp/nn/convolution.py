"""Convolution and pooling layers. Inputs are (batch, channels, *lengths), and the batch is optional."""

import math
from typing import Any

from ..ops.record import Array
from . import init
from ._arguments import choice, count, floats, per_axis
from .functional import pooling
from .functional.convolution import batched, convolve, convolve_transposed, make_window
from .functional.padding import padded
from .module import Module


class _Filters(Module):
    _rank: int
    _transposed = False
    _shown: tuple[str, ...] = ("in_channels", "out_channels", "kernel_size")
    _shown_unless = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "output_padding": 0}

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", dtype: Any = None,
    ) -> None:  # fmt: skip
        self.in_channels = count(in_channels, "in_channels")
        self.out_channels = count(out_channels, "out_channels")
        self.groups = count(groups, "groups")
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels} channels.")
        self.kernel_size = make_window(self._rank, kernel_size, stride, padding, dilation).size
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode = choice(padding_mode, "padding_mode", "zeros", "reflect", "replicate", "circular")
        first, second = (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        shape = (first, second // groups, *self.kernel_size)
        self.weight = init.uniform_parameter(shape, math.prod(shape[1:]), dtype)
        self.bias = init.uniform_parameter((out_channels,), math.prod(shape[1:]), dtype) if bias else None


class _Conv(_Filters):
    _shown_unless = {**_Filters._shown_unless, "padding_mode": "zeros"}

    def forward(self, x: Array) -> Array:
        padding = self.padding
        if self.padding_mode != "zeros":
            x = floats(x, self.weight)
            batched(x, self._rank)
            window = make_window(self._rank, self.kernel_size, self.stride, padding, self.dilation)
            x, padding = padded(x, window.padding, self.padding_mode), 0
        return convolve(
            self._rank, x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class Conv1d(_Conv):
    """Convolution of (batch, in_channels, length). `weight` is (out_channels, in_channels / groups, size)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution of (batch, in_channels, height, width). `weight` is (out, in / groups, *kernel_size).

    `kernel_size`, `stride`, `padding` and `dilation` are integers or pairs, and `padding` may also be "same"
    or "valid".
    """

    _rank = 2


class _ConvTranspose(_Filters):
    _transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, padding: Any = 0,
        output_padding: Any = 0, groups: int = 1, bias: bool = True, dilation: Any = 1, *, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, dtype=dtype
        )
        self.output_padding = output_padding

    def forward(self, x: Array) -> Array:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return convolve_transposed(self._rank, x, self.weight, self.bias, *settings)


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, which upsamples. `weight` is (in_channels, out_channels / groups, size)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, which upsamples. `weight` is (in, out / groups, *kernel_size)."""

    _rank = 2


class _Pool(Module):
    _rank: int
    _shown = ("kernel_size", "stride")
    _shown_unless = {"padding": 0, "dilation": 1, "ceil_mode": False, "count_include_pad": True}

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> None:
        per_axis(kernel_size, self._rank, "kernel_size")
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode


class _MaxPool(_Pool):
    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *,
        ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation

    def forward(self, x: Array) -> Array:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return pooling.pool_maxima(self._rank, x, *settings)


class MaxPool1d(_MaxPool):
    """The maximum of each window along the last axis. Tied maxima share the gradient."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window over the last two axes. Tied maxima share the gradient."""

    _rank = 2


class _AvgPool(_Pool):
    def __init__(
        self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Array) -> Array:
        settings = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return pooling.pool_means(self._rank, x, *settings)


class AvgPool1d(_AvgPool):
    """The mean of each window along the last axis."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window over the last two axes."""

    _rank = 2


class _AdaptiveAvgPool(Module):
    _rank: int
    _shown = ("output_size",)

    def __init__(self, output_size: Any) -> None:
        self.output_size = output_size

    def forward(self, x: Array) -> Array:
        return pooling.pool_to_size(self._rank, x, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Means over windows chosen so that the last axis has length `output_size`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Means over windows chosen so that the last two axes have `output_size`; 1 is global pooling."""

    _rank = 2
