"""Buffers, strided views of them, and the axes that loops run over. Offsets and strides count elements."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...ops.record import Shape
from ...ops.shapes import broadcast_op
from ..program import Step

Order = tuple[int, ...]  # axes, from the outermost in memory to the innermost


class Buffer:
    """Memory for `size` elements: one of the program's slots, or `offset` bytes into the arena."""

    __slots__ = ("size", "dtype", "slot", "offset", "contents")

    def __init__(self, size: int, dtype: np.dtype, slot: int | None = None) -> None:
        self.size, self.dtype, self.slot = size, dtype, slot
        self.offset = 0
        self.contents: np.ndarray | None = None  # of a constant

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    def spread(self, shape: Shape) -> "View":
        """Broadcast to `shape`."""
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return View(self.buffer, self.offset, shape, (*[0] * (len(shape) - len(strides)), *strides))

    def on(self, memory: np.ndarray, writeable: bool = True) -> np.ndarray:
        """This view of an array that has the buffer's elements."""
        size = memory.itemsize
        array = np.ndarray(
            self.shape, memory.dtype, memory, self.offset * size, [s * size for s in self.strides]
        )
        array.setflags(write=writeable)
        return array

    def order(self) -> Order:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]) or -math.inf))

    def is_whole(self) -> bool:
        """Whether it is its entire buffer, in C order."""
        dense = dense_strides(self.shape, range(len(self.shape)))
        in_order = all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, dense))
        return in_order and math.prod(self.shape) == self.buffer.size


def dense_strides(shape: Shape, order: Iterable[int]) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(list(order)):
        strides[axis] = stride if shape[axis] > 1 else 0
        stride *= shape[axis]
    return tuple(strides)


def new_view(
    shape: Shape, dtype: np.dtype, order: Iterable[int] | None = None, slot: int | None = None
) -> View:
    strides = dense_strides(shape, range(len(shape)) if order is None else order)
    return View(Buffer(math.prod(shape), dtype, slot), 0, shape, strides)


def viewed(view: View, step: Step) -> View | None:
    """The result of a view operation, or None if it needs a copy.

    The operation's own NumPy kernel finds the strides, on memory that is never touched.
    """
    if step.op is broadcast_op:
        return view.spread(step.shape)
    memory = np.empty(view.buffer.size, np.uint8)
    result = step.op.kernel(view.on(memory), **step.settings)
    if not np.may_share_memory(result, memory):
        return None
    offset = result.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    return View(view.buffer, offset, result.shape, result.strides).spread(result.shape)


class Axis(NamedTuple):
    """One loop: how many steps, how far each of the kernel's pointers moves per step, and whether it sums."""

    size: int
    strides: Shape
    reduced: bool = False


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same loops, without those of one step, and with neighbours joined where every pointer allows."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        outer = result[-1] if result else None
        if (
            outer
            and outer.reduced == axis.reduced
            and outer.strides == tuple([s * axis.size for s in axis.strides])
        ):
            result[-1] = Axis(outer.size * axis.size, axis.strides, axis.reduced)
        else:
            result.append(axis)
    return result


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
