"""Dropout layers, which are active in training mode only."""

from ..ops.record import Array
from . import functional as F
from ._arguments import fraction
from .module import Module


class Dropout(Module):
    """In training mode, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = fraction(p, "The dropout probability p")

    def forward(self, x: Array) -> Array:
        return F.dropout(x, self.p, self.training)


class Dropout2d(Dropout):
    """`Dropout` of whole channels of (batch, channels, height, width)."""

    def forward(self, x: Array) -> Array:
        return F.dropout2d(x, self.p, self.training)
