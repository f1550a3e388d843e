"""Plans the operations that gather from an array, or put one together from pieces."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ops.indexing import along, concatenate_op, put_add, set_slice, slice_op, take_op, unslice
from ...ops.shapes import SERIAL_LIMIT, overlap_add, windows
from ..program import Step
from .fusion import Group
from .ir import FLOAT32, FLOAT64
from .loops import Instruction, Store
from .plan import Plan
from .views import View, new_view, viewed


def _layout_like(plan: Plan, step: Step, sources: Sequence[int]) -> View:
    """A new array for the step, with its axes in the order of its largest source."""
    source = max(sources, key=lambda index: plan.steps[index].size)
    if source in plan.waiting or len(plan.steps[source].shape) != len(step.shape):
        return new_view(step.shape, step.dtype)
    view = plan.view(source)
    in_memory = [axis for axis in view.order() if view.strides[axis]]
    order = [in_memory.pop(0) if view.strides[axis] else axis for axis in range(len(step.shape))]
    return new_view(step.shape, step.dtype, order)


def _zeroed(plan: Plan, view: View) -> View:
    group = Group(view.shape)
    zero = Instruction("constant", (), (), view.buffer.dtype, bytes(view.buffer.dtype.itemsize))
    group.stores.append(Store(group.add(zero), group.pointer(view)))
    group.order = view.order()
    plan.queue.append(group)
    return view


def _assembled(plan: Plan, out: View, pieces: Sequence[int], keys: Sequence[Any], how: str) -> View:
    for piece, key in zip(pieces, keys):
        if target := viewed(out, Step(slice_op, (), {"key": key}, (), out.buffer.dtype)):  # else it is empty
            plan.store(piece, target, how)
    return out


def _concatenate(plan: Plan, step: Step) -> View:
    axis, keys, start = step.settings["axis"], [], 0
    for arg in step.args:
        keys.append(along(axis, slice(start, start := start + plan.steps[arg].shape[axis])))
    return _assembled(plan, _layout_like(plan, step, step.args), step.args, keys, "set")


def _unslice(plan: Plan, step: Step) -> View:
    keys = step.settings["keys"]
    hits = np.zeros(step.shape, np.int32)
    for key in keys:
        hits[key] += 1
    out = _layout_like(plan, step, step.args)
    if hits.min() == 1 == hits.max():
        return _assembled(plan, out, step.args, keys, "set")
    return _assembled(plan, _zeroed(plan, out), step.args, keys, "set" if hits.max() <= 1 else "add")


def _set_slice(plan: Plan, step: Step) -> View:
    source, key = step.args[0], step.settings["key"]
    if plan.steps[source].op is set_slice and plan.uses[source] == 1:  # a run of writes shares one array
        return _assembled(plan, plan.view(source), step.args[1:], [key], "set")
    return _assembled(plan, _layout_like(plan, step, [source]), step.args, [(...,), key], "set")


def _overlap_add(plan: Plan, step: Step) -> View:
    size, stride, (source,) = step.settings["size"], step.settings["step"], step.args
    shape = plan.steps[source].shape
    group, value = plan.fused(source, Group(shape))
    group.choose_order([], plan.machine)
    out = new_view(step.shape, step.dtype, [axis for axis in group.order if axis < len(step.shape)])
    target = viewed(out, Step(windows, (), {"size": size, "step": stride}, shape, step.dtype))
    assert target is not None
    overlaps = any(length > distance for length, distance in zip(size, stride))
    if overlaps or plan.steps[source].size < step.size:
        _zeroed(plan, out)
    plan.enqueue(group, target)
    group.stores.append(Store(value, group.pointer(target), "add" if overlaps else "set"))
    return out


def _indirect(plan: Plan, group: Group, table: View, index: int, axis: int) -> tuple[View, tuple[int, int]]:
    """The table's view at index 0, and how to reach the others: (index pointer, stride)."""
    indices = plan.view(index)
    after = len(table.shape) - axis - 1
    strides = (*table.strides[:axis], *[0] * len(indices.shape), *table.strides[axis + 1 :])
    spread = (*[0] * axis, *indices.strides, *[0] * after)
    group.indices.append(group.pointer(View(indices.buffer, indices.offset, group.shape, spread)))
    first = View(table.buffer, table.offset, group.shape, strides)
    return first, (group.indices[-1], table.strides[axis])


def _take(plan: Plan, step: Step) -> View:
    group = Group(step.shape)
    table, index = _indirect(plan, group, plan.view(step.args[0]), step.args[1], step.settings["axis"])
    value = group.add(Instruction("gather", (), (), step.dtype, (group.pointer(table), *index)))
    plan.enqueue(group)
    out = new_view(step.shape, step.dtype, group.order)
    group.stores.append(Store(value, group.pointer(out)))
    return out


def _put_add(plan: Plan, step: Step) -> View:
    is_long = step.dtype == FLOAT32 and plan.steps[step.args[1]].size > SERIAL_LIMIT["f"]
    out = _zeroed(plan, new_view(step.shape, FLOAT64 if is_long else step.dtype))
    plan.view(step.args[1])
    group, value = plan.fused(step.args[0], Group(plan.steps[step.args[0]].shape))
    table, index = _indirect(plan, group, out, step.args[1], step.settings["axis"])
    plan.enqueue(group, table)
    group.stores.append(Store(value, group.pointer(table), "add", index))
    return plan.copied(out, dtype=step.dtype) if is_long else out


ASSEMBLERS = {
    concatenate_op: _concatenate,
    unslice: _unslice,
    set_slice: _set_slice,
    overlap_add: _overlap_add,
    take_op: _take,
    put_add: _put_add,
}
