"""The launches planned so far, and where each step's result is.

An elementwise step waits until something else needs its result. It then runs in one loop with all the waiting
steps of its shape that it depends on, and only results needed elsewhere are stored. Each temporary gets the
layout that suits the kernel that makes it.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ...ops import elementwise as ew
from ...ops.indexing import checked_index
from ...ops.shapes import reshape_op, transpose_op
from ..program import CONSTANT, Program, Step
from .forms import operand_dtypes, small_exponent
from .fusion import Group, Launch
from .ir import INT64, SHUFFLED_STRIDE
from .loops import Instruction, Store
from .machine import Machine
from .views import Order, View, dense_strides, new_view

_MAX_FUSED = 64  # operations and loads in one loop; more would spill registers and hold memory too long


class Plan:
    def __init__(self, program: Program, machine: Machine) -> None:
        self.steps, self.machine = program.steps, machine
        self.status = new_view((), INT64)  # set by a failed index check
        self.status.buffer.contents = np.zeros((), INT64)
        self.queue: list[Group | Launch] = []
        self.views: dict[int, View] = {}
        self.waiting: dict[int, frozenset[int]] = {}  # with the steps that each one's loop would touch
        self.group_of: dict[int, Group] = {}
        self.relaid: dict[tuple[View, int], View] = {}
        self.uses = Counter([*program.writes.values(), *[arg for step in self.steps for arg in step.args]])
        self.wanted = _wanted_layouts(program)

    def wait(self, index: int) -> None:
        step = self.steps[index]
        behind = [self.waiting.get(arg, ()) for arg in step.args]
        self.waiting[index] = frozenset([index, *step.args]).union(*behind)
        if step.op is checked_index or len(self.waiting[index]) > _MAX_FUSED:
            self.view(index)

    def view(self, index: int) -> View:
        """Where a step's result is in memory. It is computed now if it was waiting."""
        if index in self.views:
            return self.views[index]
        step = self.steps[index]
        if step.op is CONSTANT:
            view = new_view(step.shape, step.dtype)
            view.buffer.contents = np.asarray(step.settings["value"])
        else:
            if index in self.waiting:
                self.enqueue(self.fused(index, Group(step.shape))[0])
            group = self.group_of[index]
            view = new_view(step.shape, step.dtype, group.order)
            group.stores.append(Store(group.members[index], group.pointer(view)))
        self.views[index] = view
        return view

    # Loops

    def fused(self, root: int, group: Group) -> tuple[Group, int]:
        """Add to the group the instructions that give `root`, and return the last."""
        members, stack = set(), [root]
        while stack:
            index = stack.pop()
            if index in self.waiting and index not in members and self.steps[index].shape == group.shape:
                members.add(index)
                stack += self.steps[index].args

        def value(index: int) -> int:
            if index not in group.members:
                step = self.steps[index]
                if step.op is CONSTANT and not step.shape:
                    bits = np.asarray(step.settings["value"]).tobytes()
                    group.members[index] = group.add(Instruction("constant", (), (), step.dtype, bits))
                else:
                    group.members[index] = group.load(self.view(index))
            return group.members[index]

        for index in sorted(members):
            group.members[index] = group.add(self._instruction(self.steps[index], group, value))
            self.group_of[index] = group
            del self.waiting[index]
        return group, value(root)

    def _instruction(self, step: Step, group: Group, value: Callable[[int], int]) -> Instruction:
        args = [self.steps[arg] for arg in step.args]
        dtypes = operand_dtypes(step, args)
        assert dtypes is not None
        exponent = small_exponent(step, args)
        if exponent is not None:
            return Instruction("fixed_power", (value(step.args[0]),), dtypes[:1], step.dtype, exponent)
        operands, detail = tuple(map(value, step.args)), None
        if step.op is checked_index:
            group.status = group.pointer(self.status)
            detail = step.settings["size"], step.settings["lowest"], group.status
        return Instruction(step.op.name, operands, dtypes, step.dtype, detail)

    def enqueue(self, group: Group, *targets: View) -> None:
        """Settle the group's loop order, transposing first any large operand that runs across it."""
        shape = group.shape
        orders = {
            self.wanted[at] for at in group.members if at in self.wanted and self.group_of.get(at) is group
        }
        wished = [View(self.status.buffer, 0, shape, dense_strides(shape, order)) for order in sorted(orders)]
        group.choose_order([*targets, *wished], self.machine)
        inner = next((axis for axis in reversed(group.order) if shape[axis] > 1), None)
        if inner is not None and shape[inner] >= 4 and (len(group.instructions) > 1 or group.reduced):
            for at in [step.detail for step in group.instructions if step.name == "load"]:
                group.views[at] = self._along(group.views[at], inner, group.order)
        self.queue.append(group)

    def _along(self, view: View, inner: int, order: Order) -> View:
        crosses = any(stride == 1 and size >= 4 for size, stride in zip(view.shape, view.strides))
        if not crosses or abs(view.strides[inner]) <= SHUFFLED_STRIDE:
            return view
        if (view, inner) not in self.relaid:
            own = tuple([size if stride else 1 for size, stride in zip(view.shape, view.strides)])
            self.relaid[view, inner] = self.copied(view._replace(shape=own), order).spread(view.shape)
        return self.relaid[view, inner]

    def store(self, index: int, target: View, how: str = "set") -> None:
        """Compute a step straight into part of another array."""
        group, value = self.fused(index, Group(target.shape))
        self.enqueue(group, target)
        group.stores.append(Store(value, group.pointer(target), how))

    def copied(self, view: View, order: Order | None = None, dtype: np.dtype | None = None) -> View:
        group = Group(view.shape)
        target = new_view(view.shape, view.buffer.dtype if dtype is None else dtype, order)
        group.stores.append(Store(group.load(view), group.pointer(target)))
        group.order = target.order()
        self.queue.append(group)
        return target

    def dense(self, index: int) -> View:
        view = self.view(index)
        return view if view.is_whole() else self.copied(view)


def _wanted_layouts(program: Program) -> dict[int, Order]:
    """Slots are in C order, so it pays to make their values, and what those are made from, to match."""
    steps = program.steps
    wanted = {index: tuple(range(len(steps[index].shape))) for index in program.writes.values()}
    for index in reversed(range(len(steps))):
        if index not in wanted:
            continue
        step, order = steps[index], wanted[index]
        for arg in step.args:
            if step.op is transpose_op:
                wanted.setdefault(arg, tuple([step.settings["axes"][axis] for axis in order]))
            elif step.op is reshape_op and order == tuple(sorted(order)):
                wanted.setdefault(arg, tuple(range(len(steps[arg].shape))))
            elif step.op is ew.add and steps[arg].shape == step.shape:
                wanted.setdefault(arg, order)
    return wanted
