"""The dense layer and the lookup table."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine.batching import over_batch
from ...ops.elementwise import stop_gradient, where
from ...ops.indexing import checked_index, take_op
from ...ops.products import flipped, matmul_op
from ...ops.record import Array, Op, declare, shape_of
from ...ops.shapes import reshape_op, unbroadcast
from .._arguments import floats, operand


def batches_as_rows(op: Op) -> None:
    """Let vmap treat a batch of inputs as more rows of one, so shared weights get one summed gradient."""

    def batch(args: Sequence[Array], batched: Sequence[bool], **settings: Any) -> Array:
        if any(batched[1:]) or any(len(shape_of(bias)) > 1 for bias in args[2:]):
            return over_batch(functools.partial(op.kernel, **settings), args, batched)
        examples, rows, *features = args[0].shape
        out = op(reshape_op(args[0], shape=(examples * rows, *features)), *args[1:], **settings)
        return reshape_op(out, shape=(examples, rows, *out.shape[1:]))

    op.batch = batch


def _times(a: Array, b: Array) -> Array:
    return matmul_op.kernel(a, b) if type(a) is type(b) is np.ndarray else matmul_op(a, b)  # skips dispatch


def _linear(x: Array, weight: Array, *bias: Array) -> Array:
    product = _times(x, flipped(weight))
    return product + bias[0] if bias else product


linear_op = declare(  # x has two axes; the optional bias has one, or the shape of the result
    "linear",
    _linear,
    lambda g, out, x, weight, *bias: _times(g, weight),
    lambda g, out, x, weight, *bias: _times(flipped(g), x),
    lambda g, out, x, weight, bias: unbroadcast(g, bias.shape),
    fused=True,
)
batches_as_rows(linear_op)


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input @ weight.T + bias`, as one node of the graph. `weight` is out x in; features come last."""
    weight = operand(weight)
    x = floats(input, weight)
    shape, sizes = x.shape, weight.shape
    if len(sizes) != 2:
        raise ValueError(f"A linear layer's weight must have shape (out, in), but has {sizes}.")
    if not shape or shape[-1] != sizes[1]:
        raise ValueError(_wrong_width(shape, sizes[1]))
    parameters = (weight,) if bias is None else (weight, checked_bias(bias, weight, sizes[0]))
    if len(shape) == 2:
        return linear_op(x, *parameters)
    rows = reshape_op(x, shape=(math.prod(shape[:-1]), sizes[1]))
    return reshape_op(linear_op(rows, *parameters), shape=(*shape[:-1], sizes[0]))


def checked_bias(bias: Array, weight: Array, outputs: int) -> Array:
    bias = floats(bias, weight)
    if bias.shape != (outputs,):
        raise ValueError(f"The bias must have shape {(outputs,)}, one for each output, but has {bias.shape}.")
    return bias


def _wrong_width(shape: tuple[int, ...], features: int) -> str:
    if features == 1 and len(shape) < 2:
        cure = "Make it a column with x.reshape(-1, 1)."
    elif len(shape) > 2 and math.prod(shape[1:]) == features:
        cure = "Put nn.Flatten() before the layer."
    elif len(shape) == 2 and shape[0] == features:
        cure = "Patterns are rows, so you may need x.T."
    else:
        cure = "Change the layer's in_features, or reshape the input."
    return f"This layer takes {features} features on the last axis, but the input has shape {shape}. {cure}"


def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that the integers in `input` name. The row `padding_idx` gets no gradient."""
    weight = operand(weight)
    if len(weight.shape) != 2:
        raise ValueError(f"An embedding table must have shape (rows, features), but has {weight.shape}.")
    size = weight.shape[0]
    index = checked_index(operand(input), size=size, lowest=0, what="embedding index")
    rows = take_op(weight, index, axis=0)
    if padding_idx is None:
        return rows
    padded = (index == padding_row(padding_idx, size))[..., np.newaxis]
    return where(padded, stop_gradient(rows), rows)


def padding_row(padding_idx: int, size: int) -> int:
    if not -size <= padding_idx < size:
        raise ValueError(f"padding_idx must name one of the {size} rows, but got {padding_idx}.")
    return padding_idx % size
