"""Chooses how to run a contraction: the layout of its result, the vector axis, the tile and the packing.

Each choice gets a rough count of cycles, for a core that does two multiply-adds and two loads in each.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ops.record import Shape
from .ir import padded
from .machine import Machine
from .products import ADDEND, OUT, A, B, Product
from .views import Axis, Order, ceil_div, dense_strides, merged

PARALLEL_CYCLES = 25_000  # below this, handing work to another core costs more than it saves
_PANEL_BYTES = 1 << 19  # a packed panel should stay in the second-level cache
_CACHED_BYTES = 1 << 15  # an operand this small is read well in any order
_BYTES_BETWEEN_CORES = 4  # in a cycle
_LATENCY = 4
_UNIT = Axis(1, (0, 0, 0, 0))


class Contraction(NamedTuple):
    """`free` has the strides of a, b and the addend along each axis of the result."""

    shape: Shape
    free: tuple[tuple[int, int, int], ...]
    summed: tuple[Axis, ...]
    dtype: np.dtype
    adds: bool

    def swapped(self) -> "Contraction":
        summed = tuple([Axis(axis.size, (axis.strides[B], axis.strides[A], 0, 0)) for axis in self.summed])
        return self._replace(free=tuple([(b, a, addend) for a, b, addend in self.free]), summed=summed)


class Tiling(NamedTuple):
    cycles: float
    kernel: Product
    order: Order  # of the result
    swaps: bool  # whether the kernel's a is the contraction's b


@functools.lru_cache(maxsize=1024)
def best_tiling(problem: Contraction, wanted: Order | None, machine: Machine) -> Tiling:
    """`wanted` is the layout that the result must end up in, if there is one."""
    shape = problem.shape
    plain = tuple(range(len(shape))) if wanted is None else wanted
    vectors = math.prod(shape) / machine.lanes(problem.dtype)
    options = []
    for swaps, oriented in enumerate([problem, problem.swapped()]):
        for order in dict.fromkeys([plain, *_orders(oriented)]):
            strides = dense_strides(shape, order)
            detour = 0 if strides == dense_strides(shape, plain) else vectors * (2 if wanted is None else 6)
            axes = merged(
                [Axis(shape[at], (*oriented.free[at][:2], strides[at], oriented.free[at][2])) for at in order]
            )
            for cycles, kernel in _kernels(oriented, axes or [_UNIT], machine):
                options.append(Tiling(cycles + detour, kernel, order, bool(swaps)))
    best = min(options, key=lambda option: option.cycles)
    return best._replace(kernel=_shared_out(best.kernel, best.cycles, machine))


def _orders(problem: Contraction) -> Iterator[Order]:
    """Layouts whose innermost axis is one along which b moves, with b's other axes next to it."""
    free = problem.free
    of_b = sorted(
        [at for at in range(len(free)) if free[at][B] and not free[at][A]], key=lambda at: -abs(free[at][B])
    )
    rest = [at for at in range(len(free)) if at not in of_b]
    for innermost in of_b:
        yield (*rest, *[at for at in of_b if at != innermost], innermost)


def _kernels(problem: Contraction, axes: list[Axis], machine: Machine) -> Iterator[tuple[float, Product]]:
    dtype = problem.dtype
    *others, columns = axes
    a_only = [axis for axis in others if not axis.strides[B]]
    outer = tuple([axis for axis in others if axis.strides[B]])
    by_b = merged(sorted(problem.summed, key=lambda axis: -abs(axis.strides[B]))) or [_UNIT]
    for dots in (False, True):
        # The longest summed axis goes innermost, unless vectors need one with unit strides.
        last = max(by_b, key=lambda axis: (dots and axis.strides[:OUT] == (1, 1), axis.size))
        if dots and last.strides[:OUT] != (1, 1):
            continue
        summed = list(by_b)
        summed.remove(last)
        for rows in a_only or [_UNIT]:
            inner = list(a_only)
            if a_only:
                inner.remove(rows)
            lanes = min(machine.lanes(dtype), padded((last if dots else columns).size))
            loops = outer, columns, tuple(inner), rows, (*summed, last)
            kernel = Product((dtype,) * 5, *loops, lanes=lanes, dots=dots, adds=problem.adds)
            yield min(_tiles(kernel, machine), key=lambda option: option[0])


def is_far(kernel: Product) -> bool:
    """Whether a's successive terms lie a multiple of 1 KB apart, which crowds them into a few cache sets."""
    last = kernel.summed[-1]
    distance = abs(last.strides[A]) * kernel.dtypes[A].itemsize
    return last.size >= 128 and distance >= 1024 and distance % 1024 == 0


def _tiles(kernel: Product, machine: Machine) -> Iterator[tuple[float, Product]]:
    rows, columns, last, dots = kernel.rows, kernel.columns, kernel.summed[-1], kernel.dots
    size = kernel.dtypes[OUT].itemsize
    count = 1 if dots else min(kernel.lanes, columns.size)
    depth = kernel.depth
    lines = depth // last.size
    steps = lines * ceil_div(last.size, kernel.lanes) if dots else depth
    outer = math.prod([axis.size for axis in kernel.outer])
    inner = math.prod([axis.size for axis in kernel.inner])
    load = lambda stride: 1 if dots or stride in (0, 1) else 3 if abs(stride) <= 4 else 2 * count
    far = 1.3 if is_far(kernel) else 1
    gathers = load(columns.strides[B]) > 1
    scattered = depth * max(abs(axis.strides[B]) for axis in kernel.summed) * size > _CACHED_BYTES
    transposes = any(axis.strides[B] == 1 and axis.size >= 4 for axis in kernel.summed)

    for vectors in range(1, min(4, ceil_div(columns.size, count)) + 1):
        width = min(vectors * count, columns.size)
        panels = ceil_div(columns.size, width)
        tallest = min(rows.size, 12, (machine.registers - vectors - 2) // vectors, 24 // vectors)
        row_tiles = ceil_div(rows.size, tallest)
        heights = {
            ceil_div(rows.size, tiles)
            for tiles in range(row_tiles, min(rows.size, 2 * row_tiles, row_tiles + 8) + 1)
        }
        for height in heights | {h for h in range(tallest // 2 + 1, tallest) if rows.size % h == 0}:
            reuse = inner * ceil_div(rows.size, height)
            sums = height * vectors
            chains = max(1, min(2 * _LATENCY // sums, steps // lines // 4))
            for packs in (False, True) if not dots and depth * width * size <= 4 * _PANEL_BYTES else (False,):
                a_loads = height * (vectors if columns.strides[A] else 1) * load(columns.strides[A])
                b_loads = vectors * (1 if packs else load(columns.strides[B]))
                if scattered and not packs and not dots and width < columns.size and reuse > 1:
                    b_loads += 2 * sums  # rows far apart fall into few cache sets
                if depth * width * size > _PANEL_BYTES and reuse > 1:
                    b_loads *= 4
                step = max(sums / 2, (a_loads + b_loads) / 2, _LATENCY / chains) + 0.1 * (a_loads + b_loads)
                finish = sums * (
                    kernel.lanes.bit_length() + 1 if dots else 1 + kernel.adds * load(columns.strides[ADDEND])
                )
                packing = (
                    packs
                    * depth
                    * vectors
                    * (1.5 if not gathers else 4 if transposes else load(columns.strides[B]))
                )
                cycles = outer * panels * (reuse * (steps * step + 2 * lines + finish + 6) + packing)
                # A smaller tile compiles sooner, so it wins a near tie.
                choice = kernel._replace(tile_rows=height, tile_columns=width, chains=chains, packs=packs)
                yield far * cycles * (1 + sums / 400) + 10 * packs, choice


def _shared_out(kernel: Product, cycles: float, machine: Machine) -> Product:
    """Give the threads the loop that splits most evenly and moves the least between their caches.

    Each result is still summed by one thread.
    """
    parts = min(machine.threads, int(2 * cycles // PARALLEL_CYCLES))
    if parts < 2:
        return kernel
    loops = {
        "outer": (kernel.outer[0] if kernel.outer else _UNIT, 1),
        "columns": (kernel.columns, kernel.tile_columns),
        "inner": (kernel.inner[0] if kernel.inner else _UNIT, 1),
        "rows": (kernel.rows, kernel.tile_rows),
    }
    trips = {loop: ceil_div(axis.size, step) for loop, (axis, step) in loops.items()}

    def cost(loop: str) -> float:
        repacks = 1.15 if kernel.packs and loop in ("inner", "rows") else 1
        longest = cycles * ceil_div(trips[loop], parts) / trips[loop] * repacks
        return longest + _foreign_bytes(kernel, loops[loop][0]) / parts / _BYTES_BETWEEN_CORES

    shared = min(loops, key=lambda loop: (trips[loop] == 1, cost(loop)))
    return kernel._replace(parts=min(parts, trips[shared]), shared=shared)


def _foreign_bytes(kernel: Product, shared: Axis) -> int:
    """The size of the arrays that `shared` does not cut along their outermost axis, as other kernels do."""
    axes = [*kernel.outer, kernel.columns, *kernel.inner, kernel.rows, *kernel.summed]
    extent = lambda axis, operand: abs(axis.strides[operand]) * axis.size * kernel.dtypes[operand].itemsize
    sizes = {operand: max(extent(axis, operand) for axis in axes) for operand in (A, B, OUT)}
    return sum(size for operand, size in sizes.items() if extent(shared, operand) < size)
