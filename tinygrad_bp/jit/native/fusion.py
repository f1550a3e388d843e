"""Groups of elementwise steps that share one loop, and the choice of that loop's order and width."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ops.record import Shape
from ..program import Step
from .forms import FORMS, LIBRARY
from .ir import SHUFFLED_STRIDE
from .loops import Instruction, Loop, Store
from .machine import Machine
from .tiling import PARALLEL_CYCLES
from .views import Axis, Order, View, ceil_div, dense_strides, merged


class OnNumPy(NamedTuple):
    """A step with no native form, whose NumPy kernel runs between native ones."""

    step: Step
    operands: tuple[Step, ...]


class Launch(NamedTuple):
    """A kernel and the views that its pointers start at."""

    kernel: Any
    views: list[View]
    cycles: float  # a rough count
    may_fail: bool = False


class Group:
    """A loop under construction. Later steps may still ask it to store one of its members."""

    def __init__(self, shape: Shape, reduced: Shape = (), in_sequence: bool = False) -> None:
        self.shape = shape
        self.reduced = reduced
        self.in_sequence = in_sequence  # the reduced axis is a scan
        self.order: Order = tuple(range(len(shape)))
        self.views: list[View] = []
        self.instructions: list[Instruction] = []
        self.stores: list[Store] = []
        self.members: dict[int, int] = {}  # the instruction that computes each step
        self.indices: list[int] = []  # the pointers to the indices of gathers and scatters
        self.status: int | None = None

    def pointer(self, view: View) -> int:
        self.views.append(view.spread(self.shape))
        return len(self.views) - 1

    def add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def load(self, view: View) -> int:
        return self.add(Instruction("load", (), (), view.buffer.dtype, self.pointer(view)))

    def work(self) -> float:
        return sum(FORMS[step.name][2] if step.name in FORMS else 0.5 for step in self.instructions)

    def choose_order(self, targets: Sequence[View], machine: Machine) -> None:
        """Put innermost the axis that makes the best vectors, given the loads and the stores fixed so far."""
        if sum(size > 1 for size in self.shape) < 2:
            return
        views = [*[view.spread(self.shape) for view in targets], *self.views]
        spanned = lambda view: math.prod([size for size, stride in zip(view.shape, view.strides) if stride])
        widest = max(map(spanned, views), default=0)
        orders = [*[view.order() for view in views if spanned(view) == widest], self.order]
        orders += [(*[other for other in orders[0] if other != axis], axis) for axis in orders[0]]
        lanes, work = machine.lanes(self._widest_dtype()), self.work() + 1

        def cycles(order: Order) -> float:
            *outer, vector = self._axes(order, views, dense_strides(self.shape, order))
            count = min(lanes, vector.size)
            if any(vector.strides[len(targets) + index] for index in self.indices):
                count = 1
            if self.in_sequence and vector.reduced:
                return 8 * math.prod(self.shape)
            moves = 0.0
            for at, stride in enumerate(vector.strides[: len(views)]):
                slow = (
                    1
                    if abs(stride) <= 1
                    else 1 + abs(stride)
                    if abs(stride) <= SHUFFLED_STRIDE
                    else 1.5 * count
                )
                moves += slow * (2 if at < len(targets) else 1) / 2
            rows = math.prod([axis.size for axis in outer])
            folds = math.prod([axis.size for axis in outer if not axis.reduced]) if vector.reduced else 0
            return rows * (ceil_div(vector.size, count) * (work + moves) + 1) + folds * 2 * count.bit_length()

        self.order = min(dict.fromkeys(orders), key=cycles)

    def _axes(self, order: Order, views: Sequence[View], *more: Shape) -> list[Axis]:
        strides = [*[view.strides for view in views], *more]
        axes = [Axis(self.shape[at], tuple([own[at] for own in strides]), at in self.reduced) for at in order]
        return merged(axes) or [Axis(1, (0,) * len(strides))]

    def _widest_dtype(self) -> np.dtype:
        """Of the values that fill vectors; scalars and constants are converted on the way in."""
        varying = [step.dtype for step in self.instructions if step.args or step.name == "gather"]
        varying += [
            view.buffer.dtype
            for at, view in enumerate(self.views)
            if any(view.strides) and at not in self.indices
        ]
        return max([np.dtype(np.float32), *varying], key=lambda dtype: dtype.itemsize)

    def launch(self, machine: Machine) -> Launch:
        axes = self._axes(self.order, self.views)
        if self.in_sequence and axes[-1].reduced:  # lanes cannot run along a scan, so each has one element
            axes.append(Axis(1, (0,) * len(self.views)))
        vector = axes[-1]
        lanes, work = machine.lanes(self._widest_dtype()), self.work() + len(self.views) / 2
        collides = any(store.how == "add" and not vector.strides[store.pointer] for store in self.stores)
        if (
            collides
            or any(step.name in LIBRARY for step in self.instructions)
            or any(vector.strides[index] for index in self.indices)
        ):
            lanes = 1
        elif (
            self.reduced
            and not self.in_sequence
            and work < 8
            and vector.size >= (16 if vector.reduced else 4) * lanes
        ):
            lanes *= 4  # four running totals hide the latency of adding
        cycles = (
            math.prod([axis.size for axis in axes[:-1]])
            * ceil_div(vector.size, min(lanes, machine.lanes(self._widest_dtype())))
            * work
        )
        dtypes = tuple([view.buffer.dtype for view in self.views])
        loop = Loop(dtypes, tuple(axes), lanes, tuple(self.instructions), tuple(self.stores), 1)
        if loop.is_transposition():
            cycles *= 3
            parts = loop.transposing_parts(machine.threads)
        else:
            parts = max(1, min(machine.threads, self._independent_trips(axes, lanes)))
        if cycles >= PARALLEL_CYCLES / 2:
            loop = loop._replace(parts=parts)
        return Launch(loop, self.views, cycles, may_fail=self.status is not None)

    def _independent_trips(self, axes: list[Axis], lanes: int) -> int:
        """The length of the outermost kept loop, if no two of its steps write to the same element."""
        shared = next((axis for axis in axes if not axis.reduced), None)
        if shared is None:
            return 1
        for store in self.stores:
            if store.how == "add":
                others = [axis for axis in axes if axis is not shared]
                reach = sum((axis.size - 1) * abs(axis.strides[store.pointer]) for axis in others)
                if store.scatter is not None or abs(shared.strides[store.pointer]) <= reach:
                    return 1
        return shared.size // lanes if shared is axes[-1] else shared.size
