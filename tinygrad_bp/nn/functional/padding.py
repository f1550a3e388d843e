"""Padding with PyTorch's arguments."""

from collections.abc import Sequence

import numpy as np

from ...ops.record import Array
from .._arguments import choice, operand

MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padded(x: Array, ends: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0) -> Array:
    """x with (before, after) elements added to each of its last axes."""
    if not any(before or after for before, after in ends):
        return x
    widths = [(0, 0)] * (len(x.shape) - len(ends)) + list(ends)
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, widths, MODES[mode], **options)  # type: ignore[call-overload]


def pad(input: Array, pad: Sequence[int], mode: str = "constant", value: float = 0) -> Array:
    """Pad by (left, right, top, bottom, ...), from the last axis backwards. A negative width crops."""
    x = operand(input)
    if len(pad) % 2 or len(pad) > 2 * len(x.shape):
        raise ValueError(
            f"pad needs two widths an axis, but got {tuple(pad)} for an input of shape {x.shape}."
        )
    ends = list(zip(pad[::2], pad[1::2]))[::-1]
    kept = (..., *[slice(max(-before, 0), after if after < 0 else None) for before, after in ends])
    widths = [(max(before, 0), max(after, 0)) for before, after in ends]
    if choice(mode, "mode", *MODES) == "circular":  # as in PyTorch, only what is kept wraps around
        return padded(x[kept], widths, mode)
    x = padded(x, widths, mode, value)
    return x[kept] if min(pad, default=0) < 0 or x is input else x  # never the argument itself
