"""How the core operations act on a whole batch at once, for vmap.

A batch rule is `batch(args, batched, **settings)`. `batched[i]` says whether `args[i]` has the batch as an
extra first axis, and the result always has. Elementwise operations need no rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .indexing import Key, concatenate_op, put_add, set_slice, slice_op, take_op, unslice
from .products import as_column, as_row, column_by_row, contract, flipped, matmul_op, matvec_op, vecmat_op
from .record import Array, Op, Rule, Shape, shape_of
from .reductions import max_op, min_op
from .shapes import broadcast_op, overlap_add, reshape_op, sum_op, transpose_op, windows

Args = Sequence[Array]
Flags = Sequence[bool]


def batch_size(args: Args, batched: Flags) -> int:
    return args[batched.index(True)].shape[0]


def with_rank(x: Array, rank: int) -> Array:
    """A batch whose examples have `rank` axes, so that broadcasting leaves the batch axis alone."""
    shape = x.shape
    missing = rank + 1 - len(shape)
    return reshape_op(x, shape=(shape[0], *[1] * missing, *shape[1:])) if missing > 0 else x


def aligned(args: Args, batched: Flags) -> Args:
    """Arguments that broadcast against each other as their examples do."""
    rank, lowest = 0, 64
    for x, flag in zip(args, batched):
        own = getattr(x, "ndim", 0) - flag
        rank = own if own > rank else rank
        lowest = own if flag and own < lowest else lowest
    if lowest == rank:
        return args
    return [with_rank(x, rank) if flag else x for x, flag in zip(args, batched)]


def all_batched(args: Args, batched: Flags) -> list[Array]:
    """The arguments, with those that have no batch axis repeated along one."""
    size = batch_size(args, batched)
    return [x if flag else broadcast_op(x, shape=(size, *shape_of(x))) for x, flag in zip(args, batched)]


def moved(x: Array, source: int, destination: int) -> Array:
    if source == destination:
        return x
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return transpose_op(x, axes=tuple(axes))


def _batches(op: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        op.batch = rule
        return rule

    return register


def _shifted(axes: Shape) -> Shape:
    return tuple([axis + 1 for axis in axes])


# Shapes and reductions


@_batches(reshape_op)
def _reshape(args: Args, batched: Flags, shape: Shape) -> Array:
    return reshape_op(args[0], shape=(args[0].shape[0], *shape))


@_batches(transpose_op)
def _transpose(args: Args, batched: Flags, axes: Shape) -> Array:
    return transpose_op(args[0], axes=(0, *_shifted(axes)))


@_batches(broadcast_op)
def _broadcast(args: Args, batched: Flags, shape: Shape) -> Array:
    return broadcast_op(with_rank(args[0], len(shape)), shape=(args[0].shape[0], *shape))


def _reduction(op: Op) -> Rule:
    return lambda args, batched, axis, keepdims: op(args[0], axis=_shifted(axis), keepdims=keepdims)


sum_op.batch, max_op.batch, min_op.batch = map(_reduction, (sum_op, max_op, min_op))


@_batches(windows)
def _windows(args: Args, batched: Flags, **settings: Any) -> Array:
    return windows(args[0], **settings)


@_batches(overlap_add)
def _overlap_add(args: Args, batched: Flags, shape: Shape, **settings: Any) -> Array:
    return overlap_add(args[0], shape=(args[0].shape[0], *shape), **settings)


# Indexing


@_batches(slice_op)
def _slice(args: Args, batched: Flags, key: Key) -> Array:
    return slice_op(args[0], key=(slice(None), *key))


@_batches(unslice)
def _unslice(args: Args, batched: Flags, keys: tuple[Key, ...], shape: Shape) -> Array:
    keys = tuple([(slice(None), *key) for key in keys])
    return unslice(*all_batched(args, batched), keys=keys, shape=(batch_size(args, batched), *shape))


@_batches(set_slice)
def _set_slice(args: Args, batched: Flags, key: Key) -> Array:
    x, value = args
    if not batched[0]:
        x = all_batched(args, batched)[0]
    if batched[1]:
        value = with_rank(value, np.empty(x.shape[1:], dtype=[])[key].ndim)
    return set_slice(x, value, key=(slice(None), *key))


@_batches(concatenate_op)
def _concatenate(args: Args, batched: Flags, axis: int) -> Array:
    return concatenate_op(*all_batched(args, batched), axis=axis + 1)


def _end_to_end(index: Array, size: int) -> Array:
    """Each example's indices into its own `size` places, once the examples' places are laid end to end."""
    return index + with_rank(np.arange(index.shape[0]) * size, len(index.shape) - 1)


@_batches(take_op)
def _take(args: Args, batched: Flags, axis: int) -> Array:
    x, index = args
    if not batched[1]:
        return take_op(x, index, axis=axis + 1)
    if batched[0]:
        count, *shape = x.shape
        index = _end_to_end(index, shape[axis])
        shape[axis] *= count
        x = reshape_op(moved(x, 0, axis), shape=tuple(shape))
    return moved(take_op(x, index, axis=axis), axis, 0)


@_batches(put_add)
def _put_add(args: Args, batched: Flags, axis: int, size: int) -> Array:
    if not batched[1]:
        return put_add(*args, axis=axis + 1, size=size)
    values, index = all_batched(args, batched)
    count = index.shape[0]
    total = put_add(moved(values, 0, axis), _end_to_end(index, size), axis=axis, size=count * size)
    shape = (*total.shape[:axis], count, size, *total.shape[axis + 1 :])
    return moved(reshape_op(total, shape=shape), axis, 0)


# Products


@_batches(matmul_op)
def _matmul(args: Args, batched: Flags) -> Array:
    a, b = args
    if a.shape[-1] == 1:  # outer products, as in per-example gradients: BLAS would be called for each
        a, b = aligned(args, batched)
        return a * b
    if not batched[1] and b.ndim == 2:  # one tall product
        *lead, inner = a.shape
        rows = reshape_op(a, shape=(math.prod(lead), inner))
        return reshape_op(matmul_op(rows, b), shape=(*lead, b.shape[1]))
    if not batched[0] and a.ndim == 2 and b.ndim == 3 and b.shape[2] == 1:  # a matrix and many vectors
        vectors = reshape_op(b, shape=b.shape[:2])
        return reshape_op(matmul_op(vectors, flipped(a)), shape=(len(b), len(a), 1))
    return matmul_op(*aligned(args, batched))


@_batches(vecmat_op)
def _vecmat(args: Args, batched: Flags) -> Array:
    v, m = args
    if not batched[1]:
        return matmul_op(v, m)
    return reshape_op(_matmul([as_row(v), m], batched), shape=(m.shape[0], m.shape[2]))


@_batches(matvec_op)
def _matvec(args: Args, batched: Flags) -> Array:
    m, v = args
    if not batched[0]:
        return matmul_op(v, flipped(m))
    return reshape_op(_matmul([m, as_column(v)], batched), shape=m.shape[:2])


column_by_row.batch = lambda args, batched: as_column(args[0]) * as_row(args[1])


@_batches(contract)
def _contract(args: Args, batched: Flags, labels: tuple[Shape, Shape, Shape]) -> Array:
    left, right, result = labels
    extra = (max((0, *left, *right)) + 1,)
    return contract(*args, labels=(extra * batched[0] + left, extra * batched[1] + right, extra + result))
