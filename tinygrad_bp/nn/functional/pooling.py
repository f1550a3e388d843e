"""Pooling over (batch, channels, *lengths). The stride defaults to the window's size."""

import functools
import math
from typing import Any

import numpy as np

from ...ops.elementwise import where
from ...ops.indexing import along
from ...ops.record import Array, Shape
from .._arguments import count, floats, per_axis
from .convolution import batched, batched_like, make_window, require_room
from .padding import padded
from .sliding import Window, max_pool, sum_pool


def _window(shape: Shape, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Window:
    rank = len(shape) - 2
    padding = per_axis(padding, rank, "padding", 0)
    window = make_window(rank, size, size if stride is None else stride, padding, dilation)
    if any(2 * width > length for width, length in zip(padding, window.size)):
        raise ValueError(f"padding may be at most half of kernel_size {window.size}, but got {padding}.")
    if ceil_mode:  # room for one more window, provided that it starts inside the input
        ends = []
        for length, width, extent, step in zip(shape[2:], padding, window.extent, window.stride):
            last = math.ceil((length + 2 * width - extent) / step) * step
            extra = last + extent - length - 2 * width if 0 <= last < length + width else 0
            ends.append((width, width + extra))
        window = window._replace(padding=tuple(ends))
    require_room(window, shape)
    return window


def _pooled(op: Any, images: Array, window: Window, fill: float) -> Array:
    unpadded = window._replace(padding=((0, 0),) * len(window.size))
    return op(padded(images, window.padding, value=fill), window=unpadded)


@functools.lru_cache(maxsize=64)
def _taps_per_element(lengths: Shape, window: Window, dtype: np.dtype) -> np.ndarray:
    """For each place of the window, its size over the number of elements in it that are not padding."""
    elements = _pooled(sum_pool, np.ones((1, 1, *lengths)), window, 0)
    return (math.prod(window.size) / np.maximum(elements, 1)).astype(dtype)


def pool_maxima(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Array:
    x = floats(input)
    images = batched(x, rank)
    window = _window(images.shape, size, stride, padding, dilation, ceil_mode)
    out = _pooled(max_pool, images, window, -math.inf)
    if any(map(any, window.padding)):  # a maximum of -inf ties with the padding, whose share would be lost
        out = out * where(out == -math.inf, _taps_per_element(images.shape[2:], window, x.dtype), 1)
    return batched_like(x, out)


def pool_means(
    rank: int, input: Array, size: Any, stride: Any, padding: Any, ceil_mode: bool, count_include_pad: bool
) -> Array:
    x = floats(input)
    images = batched(x, rank)
    window = _window(images.shape, size, stride, padding, 1, ceil_mode)
    divisor: Array = math.prod(window.size)
    if ceil_mode or not count_include_pad:
        covered = []
        for axis, places in enumerate(window.counts(images.shape)):
            width = window.padding[axis][0]
            margin = width if count_include_pad else 0
            starts = np.arange(places) * window.stride[axis] - width
            stops = np.minimum(starts + window.size[axis], images.shape[2 + axis] + margin)
            covered.append(stops - np.maximum(starts, -margin))
        divisor = functools.reduce(np.multiply.outer, covered).astype(x.dtype)
    return batched_like(x, _pooled(sum_pool, images, window, 0) / divisor)


def pool_to_size(rank: int, input: Array, output_size: Any) -> Array:
    x = floats(input)
    batched(x, rank)
    sizes = output_size if isinstance(output_size, (list, tuple)) else (output_size,) * rank
    if len(sizes) != rank:
        raise ValueError(f"output_size must be one integer or a tuple of {rank}, but got {output_size!r}.")
    for axis, size in enumerate(sizes, start=len(x.shape) - rank):
        length = x.shape[axis]
        size = length if size is None else count(size, "output_size")
        if length % size == 0:
            x = np.mean(x.reshape(*x.shape[:axis], size, length // size, *x.shape[axis + 1 :]), axis + 1)
        else:
            spans = [slice(i * length // size, math.ceil((i + 1) * length / size)) for i in range(size)]
            x = np.stack([np.mean(x[along(axis, span)], axis) for span in spans], axis)
    return x


def max_pool1d(
    input: Array, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:  # fmt: skip
    """The maximum of each window along the last axis. Tied maxima share the gradient."""
    return pool_maxima(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Array, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:  # fmt: skip
    """The maximum of each window over the last two axes. Tied maxima share the gradient."""
    return pool_maxima(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Array, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:  # fmt: skip
    """The mean of each window along the last axis."""
    return pool_means(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Array, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:  # fmt: skip
    """The mean of each window over the last two axes."""
    return pool_means(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def adaptive_avg_pool1d(input: Array, output_size: Any) -> Array:
    """Means over windows chosen so that the last axis has length `output_size`."""
    return pool_to_size(1, input, output_size)


def adaptive_avg_pool2d(input: Array, output_size: Any) -> Array:
    """Means over windows chosen so that the last two axes have `output_size`; 1 is global pooling."""
    return pool_to_size(2, input, output_size)
