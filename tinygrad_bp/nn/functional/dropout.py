"""Dropout."""

import numpy as np

from ...engine.random import uniform
from ...ops.elementwise import keep
from ...ops.record import Array, Shape
from ...ops.shapes import reshape_op
from .._arguments import floats, fraction
from .convolution import batched


def _dropped(x: Array, p: float, training: bool, shape: Shape) -> Array:
    p = fraction(p, "The dropout probability p")
    if not training or p == 0:
        return reshape_op(x, shape=x.shape)  # a new handle, as in training: `+=` on it leaves x alone
    kept = keep(x, uniform(shape, np.float32) >= p)
    return kept if p == 1 else kept * (1 / (1 - p))


def dropout(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """Zero each element with probability `p` and scale the rest by 1 / (1 - p), if `training`."""
    x = floats(input)
    return _dropped(x, p, training, x.shape)


def dropout2d(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    """`dropout` of whole channels of (batch, channels, height, width)."""
    x = floats(input)
    batched(x, 2)
    return _dropped(x, p, training, (*x.shape[:-2], 1, 1))
