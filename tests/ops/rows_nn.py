"""Rows for the operations that nn declares. Each reference is the plain formula."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st
from operation_inputs import AXIS, fixed, one_of, shaped, with_indices
from operation_table import Row

from tinygrad_bp.check.strategies import operands
from tinygrad_bp.nn import functional as F
from tinygrad_bp.nn.functional import activations, gaussian, losses, sliding

FAMILY = "Networks"
ANY, LINES = shaped(max_dims=2, min_side=0), shaped(min_dims=1)
CHANCES = operands((0.1, 0.9), (0.1, 0.9), shapes=[(2, 3), (2, 3)])
WINDOW = sliding.Window(size=(2, 2), stride=(1, 2), dilation=(2, 1), padding=((1, 0), (0, 1)))
TILES = sliding.Window(size=(2, 2), stride=(1, 2), dilation=(1, 1), padding=((0, 0), (0, 0)))
SLIDE = {"window": st.just(WINDOW), "groups": st.just(2)}
IMAGES, FILTERS, RESPONSES = (2, 2, 3, 3), (4, 1, 2, 2), (2, 4, 2, 2)


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def log_loss(p, t):
    return -t * np.log(p) - (1 - t) * np.log(1 - p)


def convolution_tensor(dtype):
    """1 wherever an element of the image meets an element of a filter in an element of the response."""
    meets = np.zeros((*RESPONSES[1:], *FILTERS, *IMAGES[1:]), dtype)
    for unit, row, column, i, j in np.ndindex(4, 2, 2, 2, 2):
        down, across = row + 2 * i - 1, 2 * column + j
        if down >= 0 and across < 3:
            meets[unit, row, column, unit, 0, i, j, unit // 2, down, across] = 1
    return meets


def by_definition(subscripts):
    return lambda a, b, **how: np.einsum(f"uyxUCijchw,{subscripts}", convolution_tensor(a.dtype), a, b)


def pooled(reduce):
    taps = itertools.product(range(2), range(2))
    keys = [(..., slice(i, i + 2), slice(j, None, 2)) for i, j in taps]
    return lambda x, window: reduce([x[key] for key in keys], axis=0)


def with_numbers(op, reference, *choices):
    return [
        Row(op, ANY, call=lambda x, n=n: op(x, *n), reference=lambda x, n=n: reference(x, *n), label=str(n))
        for n in choices
    ]


ROWS = [
    Row(F.linear, fixed((3, 2), (4, 2), (4,)), reference=lambda x, w, b: x @ w.T + b),
    Row(F.linear, fixed((2, 0, 3), (1, 3)), reference=lambda x, w: x @ w.T, label="no bias"),
    Row(activations.softplus_op, ANY, reference=lambda x: np.logaddexp(x, 0)),
    *with_numbers(activations.leaky_relu_op, lambda x, a: np.where(x > 0, x, a * x), (0.1,), (-2.0,)),
    *with_numbers(activations.elu_op, lambda x, a: np.where(x > 0, x, a * np.expm1(x)), (1.0,), (1.5,)),
    *with_numbers(activations.hardtanh_op, np.clip, (-1.0, 2.0)),
    *with_numbers(losses.huber, lambda x, d: np.where(abs(x) < d, x * x / 2, d * (abs(x) - d / 2)), (1.5,)),
    Row(
        gaussian.normal_cdf,
        ANY,
        reference=lambda x: np.vectorize(lambda z: math.erfc(-z / math.sqrt(2)) / 2, otypes=[x.dtype])(x),
    ),
    Row(F.log_softmax, LINES, settings=AXIS, reference=log_softmax),
    Row(F.mse_loss, fixed((3, 2), (3, 2)), reference=lambda x, t: np.mean((x - t) ** 2)),
    Row(losses.masked_product, fixed((2, 3), (3,)), reference=np.multiply),
    Row(losses.log_loss, CHANCES, reference=log_loss),
    Row(
        losses.logistic_loss,
        operands("real", (0, 1), shapes=[(2, 3), (3,)]),
        reference=lambda x, t: np.logaddexp(0, x) - x * t,
    ),
    Row(
        F.cross_entropy,
        with_indices(fixed((3, 3)), (3,), 0, 2),
        settings={"axis": one_of(1, 0)},
        reference=lambda x, y, axis: -np.moveaxis(log_softmax(x, axis), axis, 1)[range(3), y].mean(),
    ),
    Row(
        F.layer_norm,
        fixed((2, 4)),
        settings={"normalized_shape": st.just(4), "eps": st.just(0.1)},
        reference=lambda x, eps, **_: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + eps),
    ),
    Row(
        F.rms_norm,
        fixed((2, 4)),
        settings={"normalized_shape": st.just(4), "eps": st.just(0.1)},
        reference=lambda x, eps, **_: x / np.sqrt(np.mean(x * x, 1, keepdims=True) + eps),
    ),
    Row(sliding.convolution, fixed(IMAGES, FILTERS), SLIDE, reference=by_definition("nchw,UCij->nuyx")),
    Row(
        sliding.transposed_convolution,
        fixed(RESPONSES, FILTERS),
        {**SLIDE, "lengths": st.just((3, 3))},
        reference=by_definition("nuyx,UCij->nchw"),
    ),
    Row(
        sliding.convolution_weight_gradient,
        fixed(RESPONSES, IMAGES),
        SLIDE,
        reference=by_definition("nuyx,nchw->UCij"),
    ),
    Row(sliding.max_pool, fixed((2, 1, 3, 4)), {"window": st.just(TILES)}, reference=pooled(np.max)),
    Row(sliding.sum_pool, fixed((2, 1, 3, 4)), {"window": st.just(TILES)}, reference=pooled(np.sum)),
]
