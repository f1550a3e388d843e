"""Turns a program into a list of kernel launches over buffers.

An elementwise step waits until something else needs its result. It then runs in one loop with all the waiting
steps of its shape that it depends on, and only results needed elsewhere are stored. Views cost nothing, and
each temporary gets the layout that suits the kernel that makes it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ops import elementwise as ew
from ...ops.indexing import along, checked_index, slice_op
from ...ops.products import contract, matmul_op
from ...ops.record import OPERATIONS, Shape
from ...ops.shapes import reshape_op, transpose_op, windows
from ..program import CONSTANT, INPUT, Program, Step
from ..scalars import TAPE
from .forms import REDUCTIONS, operand_dtypes, small_exponent
from .fusion import Group, Launch, OnNumPy
from .ir import INT64, SHUFFLED_STRIDE
from .loops import Instruction, Store
from .machine import Machine
from .tape import TapeLoop
from .tiling import Contraction, best_tiling
from .views import Axis, Order, View, dense_strides, new_view, viewed

_MAX_FUSED = 64  # operations and loads in one loop; more would spill registers and hold memory too long


class Schedule:
    """`launches` compute the program, leaving each value it writes whole in a buffer of its own (`results`)."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.steps, self.machine = program.steps, machine
        self.status = new_view((), INT64)  # set by a failed index check
        self.status.buffer.contents = np.zeros((), INT64)
        self.queue: list[Group | Launch] = []
        self.views: dict[int, View] = {}
        self.waiting: dict[
            int, frozenset[int]
        ] = {}  # for each, the steps that its loop would compute or load
        self.group_of: dict[int, Group] = {}
        self.relaid: dict[tuple[View, int], View] = {}
        self.uses = Counter([*program.writes.values(), *[arg for step in self.steps for arg in step.args]])
        self.wanted = self._wanted_layouts(program)
        self.added_to = self._products_added()
        for index in range(len(self.steps)):
            self._plan(index)
        self.results: dict[int, View] = {}
        # Last step first: a weight's update then draws its moments' updates into one loop.
        for slot, index in sorted(
            program.writes.items(), key=lambda write: (write[0] in program.updates, -write[1])
        ):
            if self.steps[index].size:
                self.results[slot] = self._own_buffer(self.view(index))
        self.launches = [item.launch(machine) if isinstance(item, Group) else item for item in self.queue]

    # Looking ahead

    def _wanted_layouts(self, program: Program) -> dict[int, Order]:
        """Slots are in C order, so it pays to make their values, and what those are made from, to match."""
        wanted = {index: tuple(range(len(self.steps[index].shape))) for index in program.writes.values()}
        for index in reversed(range(len(self.steps))):
            step, order = self.steps[index], wanted.get(index)
            for arg in step.args if order is not None else ():
                assert order is not None
                if step.op is transpose_op:
                    wanted.setdefault(arg, tuple([step.settings["axes"][axis] for axis in order]))
                elif step.op is reshape_op and order == tuple(sorted(order)):
                    wanted.setdefault(arg, tuple(range(len(self.steps[arg].shape))))
                elif step.op is ew.add and self.steps[arg].shape == step.shape:
                    wanted.setdefault(arg, order)
        return wanted

    def _products_added(self) -> dict[int, int]:
        """For each product that only feeds an addition, that addition, which the product's kernel then does."""
        added_to = {}
        for index, step in enumerate(self.steps):
            if step.op is ew.add and all(self.steps[arg].dtype == step.dtype for arg in step.args):
                for arg in sorted(step.args, reverse=True):
                    if (
                        self._is_product(self.steps[arg])
                        and self.uses[arg] == 1
                        and self.steps[arg].shape == step.shape
                    ):
                        added_to[arg] = index
                        break
        return added_to

    def _is_product(self, step: Step) -> bool:
        return step.op in (matmul_op, contract) and step.dtype.char in "fd"

    # One step at a time

    def _plan(self, index: int) -> None:
        step = self.steps[index]
        op, args = step.op, [self.steps[arg] for arg in step.args]
        product = next((arg for arg in step.args if self.added_to.get(arg) == index), None)
        native = OPERATIONS.get(op.name) is op
        method = getattr(self, f"_plan_{op.name}", None)
        if op is INPUT:
            self.views[index] = new_view(step.shape, step.dtype, slot=step.settings["slot"])
        elif op is CONSTANT or index in self.added_to:
            pass
        elif product is not None:
            self._product(index, self.steps[product], next(arg for arg in step.args if arg != product))
        elif op is TAPE and all(TapeLoop.can_run(each.name) for each, _ in step.settings["operations"]):
            operations = tuple([(each.name, count) for each, count in step.settings["operations"]])
            views = [*[self._dense(arg) for arg in step.args], new_view(step.shape, step.dtype)]
            self.queue.append(
                Launch(TapeLoop(args[0].size, args[1].shape[0], operations), views, 5 * step.size)
            )
            self.views[index] = views[-1]
        elif not native or not all(arg.size for arg in args):
            self._on_numpy(index)
        elif op.view:
            source = step.args[0]
            self.views[index] = viewed(self.view(source), step) or viewed(self._dense(source), step)  # type: ignore[assignment]
        elif op.kind == "elementwise" and operand_dtypes(step, args) is not None:
            self.waiting[index] = frozenset([index, *step.args]).union(
                *[self.waiting.get(a, ()) for a in step.args]
            )
            if op is checked_index or len(self.waiting[index]) > _MAX_FUSED:
                self.view(index)
        elif op.name in REDUCTIONS:
            self._reduce(index)
        elif self._is_product(step):
            self._product(index, step, None)
        elif method is not None and step.dtype.kind != "b":
            self.views[index] = method(step)
        else:
            self._on_numpy(index)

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
                self._enqueue(self._fused(index, Group(step.shape))[0])
            group = self.group_of[index]
            view = new_view(step.shape, step.dtype, group.order)
            group.stores.append(Store(group.members[index], group.pointer(view)))
        self.views[index] = view
        return view

    # Loops

    def _fused(self, root: int, group: Group) -> tuple[Group, int]:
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

    def _enqueue(self, group: Group, *targets: View) -> None:
        """Settle the group's loop order, transposing first any large operand that runs across it."""
        shape = group.shape
        orders = {
            self.wanted[at] for at in group.members if at in self.wanted and self.group_of.get(at) is group
        }
        wished = [View(self.status.buffer, 0, shape, dense_strides(shape, order)) for order in sorted(orders)]
        group.choose_order([*targets, *wished], self.machine)
        inner = next((axis for axis in reversed(group.order) if shape[axis] > 1), None)
        loads = [step.detail for step in group.instructions if step.name == "load"]
        for at in loads if inner is not None and (len(group.instructions) > 1 or group.reduced) else ():
            view = group.views[at]
            assert inner is not None
            crosses = any(stride == 1 and size >= 4 for size, stride in zip(shape, view.strides))
            if crosses and abs(view.strides[inner]) > SHUFFLED_STRIDE and shape[inner] >= 4:
                if (view, inner) not in self.relaid:
                    own = tuple([size if stride else 1 for size, stride in zip(shape, view.strides)])
                    self.relaid[view, inner] = self._copied(view._replace(shape=own), group.order).spread(
                        shape
                    )
                group.views[at] = self.relaid[view, inner]
        self.queue.append(group)

    def _store(self, index: int, target: View, how: str = "set") -> None:
        """Compute a step straight into part of another array."""
        group, value = self._fused(index, Group(target.shape))
        self._enqueue(group, target)
        group.stores.append(Store(value, group.pointer(target), how))

    def _copied(self, view: View, order: Order | None = None) -> View:
        group, target = Group(view.shape), new_view(view.shape, view.buffer.dtype, order)
        group.stores.append(Store(group.load(view), group.pointer(target)))
        group.order = target.order()
        self.queue.append(group)
        return target

    def _dense(self, index: int) -> View:
        view = self.view(index)
        return view if view.is_whole() else self._copied(view)

    def _own_buffer(self, view: View) -> View:
        buffer = view.buffer
        taken = buffer.slot is not None or buffer.contents is not None
        if taken or not view.is_whole() or any(buffer is other.buffer for other in self.results.values()):
            return self._copied(view)
        return view

    def _reduce(self, index: int) -> None:
        step = self.steps[index]
        shape, axes = self.steps[step.args[0]].shape, step.settings["axis"]
        group, value = self._fused(step.args[0], Group(shape, axes))
        self._enqueue(group)
        kept = new_view(
            tuple([1 if at in axes else size for at, size in enumerate(shape)]), step.dtype, group.order
        )
        group.stores.append(Store(value, group.pointer(kept), step.op.name))
        strides = [
            stride for at, stride in enumerate(kept.strides) if at not in axes or step.settings["keepdims"]
        ]
        self.views[index] = View(kept.buffer, 0, step.shape, tuple(strides))

    # Products

    def _product(self, index: int, step: Step, addend: int | None) -> None:
        shape, dtype = step.shape, step.dtype
        a, b = map(self.view, step.args)
        if step.op is matmul_op:
            a, b = (view.spread((*shape[:-2], *view.shape[-2:])) for view in (a, b))
            batch = tuple(range(len(shape) - 2))
            labels = (*batch, -1, -2), (*batch, -2, -3), (*batch, -1, -3)
        else:
            labels = step.settings["labels"]
        of_a, of_b = dict(zip(labels[0], a.strides)), dict(zip(labels[1], b.strides))
        extra = self.status.spread(shape) if addend is None else self.view(addend).spread(shape)
        free = [
            (of_a.get(label, 0), of_b.get(label, 0), stride)
            for label, stride in zip(labels[2], extra.strides)
        ]
        summed = [
            Axis(size, (of_a[label], of_b[label], 0, 0))
            for label, size in zip(labels[0], a.shape)
            if label not in labels[2]
        ]
        problem = Contraction(shape, tuple(free), tuple(summed), dtype, addend is not None)
        tiling = best_tiling(problem, self.wanted.get(index), self.machine)
        kernel = tiling.kernel
        out = self.views[index] = new_view(shape, dtype, tiling.order)
        panel = new_view((kernel.packs * kernel.parts * kernel.panel_size,), dtype)
        views = [*((b, a) if tiling.swaps else (a, b)), out, extra, panel]
        self.queue.append(Launch(kernel, views, tiling.cycles))

    # Gathering and assembling

    def _layout_like(self, step: Step, sources: Sequence[int]) -> View:
        """A new array for the step, with its axes in the order of its largest source."""
        source = max(sources, key=lambda index: self.steps[index].size)
        if source in self.waiting or len(self.steps[source].shape) != len(step.shape):
            return new_view(step.shape, step.dtype)
        view = self.view(source)
        in_memory = [axis for axis in view.order() if view.strides[axis]]
        order = [in_memory.pop(0) if view.strides[axis] else axis for axis in range(len(step.shape))]
        return new_view(step.shape, step.dtype, order)

    def _zeroed(self, view: View) -> View:
        group = Group(view.shape)
        zero = Instruction("constant", (), (), view.buffer.dtype, bytes(view.buffer.dtype.itemsize))
        group.stores.append(Store(group.add(zero), group.pointer(view)))
        group.order = view.order()
        self.queue.append(group)
        return view

    def _sliced(self, view: View, key: Any) -> View | None:
        return viewed(view, Step(slice_op, (), {"key": key}, (), view.buffer.dtype))

    def _assembled(self, out: View, pieces: Sequence[int], keys: Sequence[Any], how: str) -> View:
        for piece, key in zip(pieces, keys):
            if target := self._sliced(out, key):
                self._store(piece, target, how)
        return out

    def _plan_concatenate(self, step: Step) -> View:
        axis, keys, start = step.settings["axis"], [], 0
        for arg in step.args:
            keys.append(along(axis, slice(start, start := start + self.steps[arg].shape[axis])))
        return self._assembled(self._layout_like(step, step.args), step.args, keys, "set")

    def _plan_unslice(self, step: Step) -> View:
        keys = step.settings["keys"]
        hits = np.zeros(step.shape, np.int32)
        for key in keys:
            hits[key] += 1
        out = self._layout_like(step, step.args)
        return self._assembled(out if hits.min() == 1 == hits.max() else self._zeroed(out), step.args, keys,
                               "set" if hits.max() == 1 else "add")  # fmt: skip

    def _plan_set_slice(self, step: Step) -> View:
        keys = [(...,), step.settings["key"]]
        return self._assembled(self._layout_like(step, step.args[:1]), step.args, keys, "set")

    def _plan_overlap_add(self, step: Step) -> View:
        size, stride, (source,) = step.settings["size"], step.settings["step"], step.args
        shape = self.steps[source].shape
        group, value = self._fused(source, Group(shape))
        group.choose_order([], self.machine)
        out = new_view(step.shape, step.dtype, [axis for axis in group.order if axis < len(step.shape)])
        target = viewed(out, Step(windows, (), {"size": size, "step": stride}, shape, step.dtype))
        assert target is not None
        overlaps = any(length > distance for length, distance in zip(size, stride))
        if overlaps or self.steps[source].size < step.size:
            self._zeroed(out)
        self._enqueue(group, target)
        group.stores.append(Store(value, group.pointer(target), "add" if overlaps else "set"))
        return out

    def _indirect(self, group: Group, table: View, index: int, axis: int) -> tuple[View, tuple[int, int]]:
        """The table's view at index 0, and how to reach the others: (index pointer, stride)."""
        indices = self.view(index)
        after = len(table.shape) - axis - 1
        strides = (*table.strides[:axis], *[0] * len(indices.shape), *table.strides[axis + 1 :])
        spread = View(
            indices.buffer, indices.offset, group.shape, (*[0] * axis, *indices.strides, *[0] * after)
        )
        group.indices.append(group.pointer(spread))
        return View(table.buffer, table.offset, group.shape, strides), (
            group.indices[-1],
            table.strides[axis],
        )

    def _plan_take(self, step: Step) -> View:
        group = Group(step.shape)
        table, index = self._indirect(group, self.view(step.args[0]), step.args[1], step.settings["axis"])
        value = group.add(Instruction("gather", (), (), step.dtype, (group.pointer(table), *index)))
        self._enqueue(group)
        out = new_view(step.shape, step.dtype, group.order)
        group.stores.append(Store(value, group.pointer(out)))
        return out

    def _plan_put_add(self, step: Step) -> View:
        out = self._zeroed(new_view(step.shape, step.dtype))
        self.view(step.args[1])
        group, value = self._fused(step.args[0], Group(self.steps[step.args[0]].shape))
        table, index = self._indirect(group, out, step.args[1], step.settings["axis"])
        self._enqueue(group, table)
        group.stores.append(Store(value, group.pointer(table), "add", index))
        return out

    def _on_numpy(self, index: int) -> None:
        step = self.steps[index]
        views = [*map(self.view, step.args), new_view(step.shape, step.dtype)]
        self.views[index] = views[-1]
        operands = tuple([self.steps[arg] for arg in step.args])
        self.queue.append(Launch(OnNumPy(step, operands), views, 0, may_fail=True))
