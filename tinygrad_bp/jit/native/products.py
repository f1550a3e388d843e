"""The kernel for matrix products and other contractions: a tile of sums held in registers."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ...ops.shapes import SERIAL_LIMIT
from .ir import FLOAT32, Function, Pointer, Vector, padded
from .nests import advanced, copy, nest, sweep
from .views import Axis, ceil_div, dense_strides

A, B, OUT, ADDEND, PANEL = range(5)  # the kernel's pointers
_BLOCK = 1024  # terms of a long sum


class Product(NamedTuple):
    """out = addend + the sum over `summed` of a * b.

    A tile is `tile_rows` by `tile_columns` results. Vectors run along the columns, with a's element
    broadcast; or, with `dots`, along the last summed axis, and their lanes are added up at the end. The last
    tile of an axis overlaps the one before, so one piece of code serves them all.
    """

    dtypes: tuple[np.dtype, ...]
    outer: tuple[Axis, ...]  # loops outside the columns
    columns: Axis
    inner: tuple[Axis, ...]  # loops between the columns and the rows, along which b does not move
    rows: Axis
    summed: tuple[Axis, ...]
    lanes: int
    dots: bool
    adds: bool
    tile_rows: int = 1
    tile_columns: int = 1
    chains: int = 1  # independent sums per result, which hide the latency of a small tile
    packs: bool = False  # each panel of b's columns is first copied into the order in which it is read
    parts: int = 1
    shared: str = ""  # the loop that the parts divide: "outer", "columns", "inner" or "rows"

    @property
    def depth(self) -> int:
        return math.prod([axis.size for axis in self.summed])

    @property
    def panel_size(self) -> int:
        return self.depth * self.tile_columns

    def emit(self, f: Function, pointers: list[Pointer]) -> None:
        parts = lambda loop: self.parts if self.shared == loop else 1
        columns, summed = self.columns, self.summed
        if self.packs:
            shape = (*[axis.size for axis in summed], self.tile_columns)
            packed = dense_strides(shape, range(len(shape)))
            moves = [Axis(n, (axis.strides[B], to)) for n, axis, to in zip(shape, (*summed, columns), packed)]
            *reading, across = [_with_b_stride(axis, to) for axis, to in zip((*summed, columns), packed)]
            tile = self._replace(summed=tuple(reading), columns=across)
            own_panel = f.moved(pointers[PANEL], "%part" if self.parts > 1 else 0, self.panel_size)
        else:
            tile = self

        def tiles(at: list[Pointer], _: Any) -> None:
            body = lambda at, _: tile._tile(f, at)
            sweep(f, self.rows, at, body, step=self.tile_rows, overlap=True, parts=parts("rows"))

        def panel(at: list[Pointer], _: Any) -> None:
            if self.packs:
                copy(f, moves, at[B], own_panel)
                at[B] = own_panel
            nest(f, self.inner, at, tiles, parts=parts("inner"))

        def panels(at: list[Pointer], _: Any) -> None:
            sweep(f, columns, at, panel, step=self.tile_columns, overlap=True, parts=parts("columns"))

        nest(f, self.outer, pointers[:PANEL], panels, parts=parts("outer"))

    def _tile(self, f: Function, pointers: list[Pointer]) -> None:
        rows, columns = self.rows, self.columns
        *others, last = self.summed
        count = 1 if self.dots else min(self.lanes, self.tile_columns)  # results per vector
        starts = [
            min(at * count, self.tile_columns - count) for at in range(ceil_div(self.tile_columns, count))
        ]
        places = [(row, start) for row in range(self.tile_rows) for start in starts]
        terms = min(self.lanes, last.size) if self.dots else 1  # summed by one multiply-add
        along = last if self.dots else columns
        zero = f.constant(0, self.dtypes[OUT], padded(terms * count))

        def offset(operand: int, place: tuple[int, int]) -> int:
            return place[0] * rows.strides[operand] + place[1] * columns.strides[operand]

        def multiply_add(at: list[Pointer], sums: list[Vector], first: int, length: int) -> list[Vector]:
            """Add the `length` terms from `first` on to each sum of the tile."""

            @functools.cache
            def load(operand: int, offset: int) -> Vector:
                pointer = f.moved(at[operand], offset + first * last.strides[operand])
                return f.load(pointer, length * count, along.strides[operand]).resized(zero.lanes)

            return [
                load(A, offset(A, p)).times_plus(load(B, offset(B, p)), total)
                for p, total in zip(places, sums)
            ]

        def run(at: list[Pointer], sums: list[Vector], size: int) -> list[Vector]:
            for chain, first in enumerate(range(0, size, terms)):
                own = slice(chain * len(places), (chain + 1) * len(places))
                sums[own] = multiply_add(at, sums[own], first, min(terms, size - first))
            return sums

        def line(at: list[Pointer], sums: list[Vector], size: int) -> list[Vector]:
            step = terms * self.chains
            block = _BLOCK * step
            if is_long and size > block:
                whole = lambda at, sums: added(sums, line(at, zeros, block))
                sums = sweep(f, last, at, whole, sums, block)
                rest = size % block
                return added(sums, line(advanced(f, at, last, size - rest), zeros, rest)) if rest else sums
            sums = sweep(f, last._replace(size=size), at, lambda at, sums: run(at, sums, step), sums, step)
            rest = size % step
            return run(advanced(f, at, last, size - rest), sums, rest) if rest else sums

        def over(axes: list[Axis], at: list[Pointer], sums: list[Vector]) -> list[Vector]:
            if not axes:
                return line(at, sums, last.size)
            if is_long and math.prod([axis.size for axis in axes[1:]], start=last.size) > _BLOCK // 8:
                return sweep(f, axes[0], at, lambda at, sums: added(sums, over(axes[1:], at, zeros)), sums)
            return sweep(f, axes[0], at, lambda at, sums: over(axes[1:], at, sums), sums)

        # Rounding builds up in a long float32 sum, so its blocks are summed apart and then added.
        is_long = self.dtypes[OUT] == FLOAT32 and self.depth > SERIAL_LIMIT["f"] * terms * self.chains
        added = lambda sums, more: list(map(operator.add, sums, more))
        zeros = [zero] * (len(places) * self.chains)
        sums = over(others, pointers[:OUT], zeros)
        for at, place in enumerate(places):
            total = functools.reduce(operator.add, sums[at :: len(places)])
            if self.dots:
                total = total.folded(operator.add)
            if self.adds:
                total += f.load(
                    f.moved(pointers[ADDEND], offset(ADDEND, place)), count, columns.strides[ADDEND]
                )
            f.store(total, f.moved(pointers[OUT], offset(OUT, place)), count, columns.strides[OUT])


def _with_b_stride(axis: Axis, stride: int) -> Axis:
    return axis._replace(strides=(axis.strides[A], stride, *axis.strides[OUT:]))
