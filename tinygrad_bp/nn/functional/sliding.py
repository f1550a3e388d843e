"""The operations beneath convolution and pooling, for any number of spatial axes.

Each has a plain form, written with `windows`, which is what the compiler and the transforms see. On bare
arrays it takes a route that keeps the batch axis innermost in memory, so that NumPy copies and compares long
runs however small the window is. Results are transposed views, so the layout passes from layer to layer.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ops.elementwise import keep
from ...ops.indexing import Key, slice_op, unslice
from ...ops.products import contract
from ...ops.record import Array, Op, Shape, declare, shape_of
from ...ops.reductions import max_op
from ...ops.shapes import broadcast_op, overlap_add, reshape_op, sum_op, windows
from .affine import batches_as_rows

_BLOCK = 1 << 17  # elements of unfolded input at a time, so that they stay in the cache
_FEW_TAPS = 16  # up to this many, a pooling window is cheaper as one pass for each tap


class Window(NamedTuple):
    """How a window slides over the last axes of an array that has `padding` zeros (before, after) added."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def extent(self) -> Shape:
        return tuple([(size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation)])

    @property
    def axes(self) -> Shape:
        """The taps' axes in the result of `unfold` on (batch, channels, ...)."""
        return tuple(range(2 + len(self.size), 2 + 2 * len(self.size)))

    def padded(self, shape: Shape) -> Shape:
        rank = len(self.size)
        return (*shape[:-rank], *[length + sum(ends) for length, ends in zip(shape[-rank:], self.padding)])

    def interior(self, shape: Shape) -> tuple[slice, ...]:
        """Where an array of `shape` lies within its padding."""
        lengths = shape[-len(self.size) :]
        return tuple([slice(before, before + length) for length, (before, _) in zip(lengths, self.padding)])

    def counts(self, shape: Shape) -> Shape:
        """How many places the window has along each axis."""
        lengths = self.padded(shape)[-len(self.size) :]
        return tuple([(n - extent) // step + 1 for n, extent, step in zip(lengths, self.extent, self.stride)])

    def taps(self, counts: Shape) -> Iterator[tuple[slice, ...]]:
        """For each position within the window, the elements of the padded array that it visits."""
        return itertools.product(
            *[
                [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(size)]
                for size, gap, count, step in zip(self.size, self.dilation, counts, self.stride)
            ]
        )


# The plain forms


def _dilated(window: Window) -> Key:
    return (..., *[slice(None, None, gap) for gap in window.dilation])


def unfold(x: Array, window: Window) -> Array:
    """(..., *lengths) as (..., *places, *taps)."""
    if window.padded(x.shape) != x.shape:
        x = unslice(x, keys=((..., *window.interior(x.shape)),), shape=window.padded(x.shape))
    pieces = windows(x, size=window.extent, step=window.stride)
    return pieces if window.extent == window.size else slice_op(pieces, key=_dilated(window))


def fold(pieces: Array, window: Window, shape: Shape) -> Array:
    """The transpose of `unfold`: each piece is added where it came from."""
    if window.extent != window.size:
        spread = (*pieces.shape[: -len(window.size)], *window.extent)
        pieces = unslice(pieces, keys=(_dilated(window),), shape=spread)
    total = overlap_add(pieces, shape=window.padded(shape), size=window.extent, step=window.stride)
    return total if total.shape == shape else slice_op(total, key=(..., *window.interior(shape)))


def _labels(window: Window, groups: int) -> tuple[Shape, Shape, Shape]:
    """Names for the axes of the unfolded input, the weight and the output."""
    rank, (batch, channel, unit) = len(window.size), range(3)
    places, taps = range(4, 4 + rank), range(4 + rank, 4 + 2 * rank)
    group = (3,) if groups > 1 else ()
    return (
        (batch, *group, channel, *places, *taps),
        (*group, unit, channel, *taps),
        (batch, *group, unit, *places),
    )


def _split(x: Array, axis: int, groups: int) -> Array:
    shape = x.shape
    if groups == 1:
        return x
    return reshape_op(x, shape=(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]))


def _merged(x: Array, axis: int, groups: int) -> Array:
    shape = x.shape
    if groups == 1:
        return x
    return reshape_op(x, shape=(*shape[:axis], groups * shape[axis + 1], *shape[axis + 2 :]))


# The same on bare arrays, laid out as (channels, ..., batch)


def _bare(*arrays: Array) -> bool:
    return all(type(array) is np.ndarray and array.size for array in arrays)


def _batch_last(x: np.ndarray) -> np.ndarray:
    return x.transpose(*range(1, x.ndim), 0)


def _batch_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(-1, *range(x.ndim - 1))


def _one_by_one(x: np.ndarray) -> bool:
    """Whether x is a few large patterns, whose own rows make longer runs than the batch axis would."""
    return 1 < len(x) < 8 and x.size > _BLOCK // 8


def _blocks(counts: Shape, per_place: int) -> Iterator[tuple[slice, slice]]:
    """Runs of rows of the output, each also as a range of flattened places."""
    row = math.prod(counts[1:])
    step = max(_BLOCK // (per_place * row), 1)
    for start in range(0, counts[0], step):
        stop = min(start + step, counts[0])
        yield slice(start, stop), slice(start * row, stop * row)


def _columns(x: np.ndarray, window: Window, groups: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of the matrix (groups, channels x taps, places x batch), each with its range of columns."""
    (batch, channels, *padded), counts = window.padded(x.shape), window.counts(x.shape)
    if tuple(padded) == x.shape[2:]:
        source = np.ascontiguousarray(_batch_last(x))
    else:
        source = np.zeros((channels, *padded, batch), x.dtype)
        source[:, *window.interior(x.shape)] = _batch_last(x)
    first, *inner, last = source.strides
    steps = [stride * step for stride, step in zip(inner * 2, window.dilation + window.stride)]
    unfolded = as_strided(source, (channels, *window.size, *counts, batch), (first, *steps, last))
    height = channels * math.prod(window.size)
    for rows, places in _blocks(counts, height * batch):
        block = np.ascontiguousarray(unfolded[(slice(None),) * (1 + len(counts)) + (rows,)])
        yield slice(places.start * batch, places.stop * batch), block.reshape(groups, height // groups, -1)


def _as_matrix(y: np.ndarray, groups: int) -> np.ndarray:
    return np.ascontiguousarray(_batch_last(y)).reshape(groups, y.shape[1] // groups, -1)


# Convolution. Its two transposes are operations too, and the rules of each are the other two.


def _convolution(x: Array, weight: Array, window: Window, groups: int) -> Array:
    if not _bare(x, weight):
        operands = _split(unfold(x, window), 1, groups), _split(weight, 0, groups)
        return _merged(contract(*operands, labels=_labels(window, groups)), 1, groups)
    if _one_by_one(x):
        return np.concatenate([_convolution(one, weight, window, groups) for one in x[:, None]])
    out = np.empty((len(weight), *window.counts(x.shape), len(x)), np.result_type(x, weight))
    filters, matrix = (part.reshape(groups, len(weight) // groups, -1) for part in (weight, out))
    for columns, block in _columns(x, window, groups):
        np.matmul(filters, block, out=matrix[..., columns])
    return _batch_first(out)


def _weight_gradient(y: Array, x: Array, window: Window, groups: int) -> Array:
    if not _bare(y, x):
        unfolded, weight, out = _labels(window, groups)
        operands = _split(unfold(x, window), 1, groups), _split(y, 1, groups)
        return _merged(contract(*operands, labels=(unfolded, out, weight)), 0, groups)
    if _one_by_one(x):
        return sum(_weight_gradient(*pair, window, groups) for pair in zip(y[:, None], x[:, None]))
    matrix = _as_matrix(y, groups)
    total: Any = sum(block @ matrix[..., columns].mT for columns, block in _columns(x, window, groups))
    return total.mT.reshape(y.shape[1], -1, *window.size)


def _transposed(y: Array, weight: Array, window: Window, groups: int, lengths: Shape) -> Array:
    batch, channels, counts = y.shape[0], weight.shape[1] * groups, y.shape[2:]
    shape = (batch, channels, *lengths)
    if not _bare(y, weight):
        pieces = contract(
            _split(y, 1, groups), _split(weight, 0, groups), labels=_labels(window, groups)[::-1]
        )
        return fold(_merged(pieces, 1, groups), window, shape)
    if _one_by_one(y):
        return np.concatenate([_transposed(one, weight, window, groups, lengths) for one in y[:, None]])
    total = np.zeros((*window.padded(shape)[1:], batch), np.result_type(y, weight))
    filters, matrix = weight.reshape(groups, len(weight) // groups, -1).mT, _as_matrix(y, groups)
    for rows, places in _blocks(counts, channels * math.prod(window.size) * batch):
        block = (rows.stop - rows.start, *counts[1:])
        pieces = filters @ matrix[..., places.start * batch : places.stop * batch]
        below = total[:, rows.start * window.stride[0] :]
        for tap, piece in zip(window.taps(block), pieces.reshape(channels, -1, *block, batch).swapaxes(0, 1)):
            below[:, *tap] += piece
    return _batch_first(total[:, *window.interior(shape)])


convolution: Op = declare(
    "convolution",
    _convolution,
    lambda g, out, x, weight, **how: transposed_convolution(g, weight, lengths=shape_of(x)[2:], **how),
    lambda g, out, x, weight, **how: convolution_weight_gradient(g, x, **how),
    kind="bilinear",
    fused=True,
)
transposed_convolution: Op = declare(
    "transposed_convolution",
    _transposed,
    lambda g, out, y, weight, lengths, **how: convolution(g, weight, **how),
    lambda g, out, y, weight, lengths, **how: convolution_weight_gradient(y, g, **how),
    kind="bilinear",
    fused=True,
)
convolution_weight_gradient: Op = declare(
    "convolution_weight_gradient",
    _weight_gradient,
    lambda g, out, y, x, **how: convolution(x, g, **how),
    lambda g, out, y, x, **how: transposed_convolution(y, g, lengths=shape_of(x)[2:], **how),
    kind="bilinear",
    fused=True,
)


# Pooling. These windows have no padding: the caller adds it, with the value that suits.


def _by_taps(window: Window, *arrays: Array) -> bool:
    return math.prod(window.size) <= _FEW_TAPS and _bare(*arrays)


def _pooling(ufunc: np.ufunc, reduction: Op) -> Any:
    def kernel(x: Array, window: Window) -> Array:
        if not _by_taps(window, x):
            return reduction(unfold(x, window), axis=window.axes, keepdims=False)
        return functools.reduce(ufunc, [x[..., *tap] for tap in window.taps(window.counts(x.shape))])

    return kernel


def _laid_out_like(out: np.ndarray, g: np.ndarray) -> np.ndarray:
    if g.strides == out.strides:
        return g
    copy = np.empty_like(out, g.dtype)
    copy[...] = g
    return copy


def _scattered(pieces: Any, x: np.ndarray, window: Window) -> np.ndarray:
    """`fold` from one piece for each tap, in the memory layout of x."""
    total: Array = np.zeros_like(x)
    apart = all(extent <= step for extent, step in zip(window.extent, window.stride))
    for tap, piece in zip(window.taps(window.counts(x.shape)), pieces):
        if apart:
            total[..., *tap] = piece
        else:
            total[..., *tap] += piece
    return total


def _max_pool_gradient(g: Array, out: Array, x: Array, window: Window) -> Array:
    if not _by_taps(window, g, out, x) or np.isnan(out.max()):
        pieces = max_op.rules[0](g, out, unfold(x, window), axis=window.axes, keepdims=False)
        return fold(pieces, window, x.shape)
    picked = [x[..., *tap] == out for tap in window.taps(out.shape[2:])]
    share = _laid_out_like(out, g) / functools.reduce(np.add, [mask.view(np.uint8) for mask in picked])
    return _scattered((keep(share, mask) for mask in picked), x, window)


def _sum_pool_gradient(g: Array, out: Array, x: Array, window: Window) -> Array:
    if _by_taps(window, g, out, x):
        return _scattered(itertools.repeat(_laid_out_like(out, g)), x, window)
    spread = reshape_op(g, shape=(*g.shape, *[1] * len(window.size)))
    return fold(broadcast_op(spread, shape=(*g.shape, *window.size)), window, x.shape)


max_pool = declare("max_pool", _pooling(np.maximum, max_op), _max_pool_gradient, fused=True, zeros="selects")
sum_pool = declare(
    "sum_pool", _pooling(np.add, sum_op), _sum_pool_gradient, kind="linear", fused=True, zeros="selects"
)
for _op in (convolution, transposed_convolution, max_pool, sum_pool):
    batches_as_rows(_op)
