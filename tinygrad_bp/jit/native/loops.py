"""The kernel for fused elementwise work: loads, a chain of operations, stores, and perhaps a reduction."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...ops.shapes import SERIAL_LIMIT
from .forms import FORMS, REDUCTIONS, fixed_power, neutral
from .ir import FLOAT32, FLOAT64, INT64, Function, Pointer, Vector, padded
from .nests import PART, advanced, copy, nest, sweep
from .views import Axis


class Instruction(NamedTuple):
    """`name` is an elementwise operation on earlier instructions, or one of:

    load (pointer), constant (value), gather (pointer, index pointer, stride), fixed_power (exponent),
    checked_index (size, lowest, status pointer), carried (its first value), which is what a "carry" store
    left at the step before. The parentheses give `detail`.
    """

    name: str
    args: tuple[int, ...]
    operand_dtypes: tuple[np.dtype, ...]
    dtype: np.dtype
    detail: Any = None


class Store(NamedTuple):
    value: int
    pointer: int
    how: str = "set"  # or "add", "carry", or a reduction's name
    scatter: tuple[int, int] | None = None  # the index pointer and stride


class Loop(NamedTuple):
    """Equal kernels are compiled once. The last axis runs in vectors of `lanes`."""

    dtypes: tuple[np.dtype, ...]  # of the pointers
    axes: tuple[Axis, ...]
    lanes: int
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    parts: int

    def emit(self, f: Function, pointers: list[Pointer]) -> None:
        if self.is_transposition():
            copy(f, self.axes, pointers[0], pointers[1], self.parts)
        else:
            _Emitter(self, f, pointers).emit()

    def transposing_parts(self, threads: int) -> int:
        """`copy` shares out the outermost axis that its blocks do not span, or else the last."""
        *outer, written = self.axes
        outer.remove(next(axis for axis in outer if axis.strides[0] == 1))
        return max(1, min(threads, outer[0].size if outer else written.size // 16))

    def is_transposition(self) -> bool:
        plain = len(self.instructions) == 1 and self.stores == (Store(0, 1),) and len(self.dtypes) == 2
        return (
            plain
            and self.instructions[0].name == "load"
            and self.dtypes[0] == self.dtypes[1]
            and self.axes[-1].strides[0] not in (0, 1)
            and any(axis.strides[0] == 1 for axis in self.axes)
        )


class _Emitter:
    def __init__(self, loop: Loop, f: Function, pointers: list[Pointer]) -> None:
        self.loop, self.f, self.pointers = loop, f, pointers
        self.vector = loop.axes[-1]
        self.reduction = next((store for store in loop.stores if store.how in REDUCTIONS), None)
        # What no loop moves is loaded and converted once, in the entry block.
        self.fixed: dict[int, Vector] = {}
        for at, instruction in enumerate(loop.instructions):
            if instruction.name == "load" and not any(axis.strides[instruction.detail] for axis in loop.axes):
                self.fixed[at] = f.load(pointers[instruction.detail])
        self.converted = {
            (arg, dtype): self.fixed[arg].to(dtype)
            for instruction in loop.instructions
            for arg, dtype in zip(instruction.args, instruction.operand_dtypes)
            if arg in self.fixed
        }

    def emit(self) -> None:
        *outer, vector = self.loop.axes
        kept = [axis for axis in outer if not axis.reduced]
        self.summed = [axis for axis in outer if axis.reduced]
        parts = self.loop.parts
        along = self._reduce_across_lanes if vector.reduced else self._keep_lanes
        nest(self.f, kept, self.pointers, lambda at, _: along(at, 1 if kept else parts), parts=parts)

    def _keep_lanes(self, pointers: list[Pointer], parts: int) -> None:
        f, vector, lanes = self.f, self.vector, self.loop.lanes

        def chunk(pointers: list[Pointer], count: int) -> None:
            step = lambda at, totals: self._point(at, count, totals)
            totals = nest(f, self.summed, pointers, step, self._neutral(count))
            if self.reduction is not None:
                target = pointers[self.reduction.pointer]
                f.store(totals[0].to(target.dtype), target, count, vector.strides[self.reduction.pointer])

        sweep(f, vector, pointers, lambda at, _: chunk(at, lanes), step=lanes, parts=parts)
        if tail := vector.size % lanes:
            rest = lambda: chunk(advanced(f, pointers, vector, vector.size - tail), tail)
            f.when(f.emit(f"icmp eq i64 {PART}, {parts - 1}"), rest) if parts > 1 else rest()

    def _reduce_across_lanes(self, pointers: list[Pointer], parts: int) -> None:
        assert self.reduction is not None and parts == 1
        f, vector, lanes = self.f, self.vector, min(self.loop.lanes, self.vector.size)
        tail = vector.size % lanes

        def row(pointers: list[Pointer], totals: list[Vector]) -> list[Vector]:
            whole = sweep(
                f, vector, pointers, lambda at, total: self._point(at, lanes, total), totals[:1], lanes
            )
            if not tail:
                return whole
            return whole + self._point(advanced(f, pointers, vector, vector.size - tail), tail, totals[1:])

        counts = [lanes, tail] if tail else [lanes]
        totals = nest(
            f, self.summed, pointers, row, [total for count in counts for total in self._neutral(count)]
        )
        combine = REDUCTIONS[self.reduction.how]
        results = [
            f.first_lanes(count, total.lanes).select(total, self._neutral(count)[0]).folded(combine)
            for count, total in zip(counts, totals)
        ]
        target = pointers[self.reduction.pointer]
        f.store((combine(*results) if tail else results[0]).to(target.dtype), target)

    def _neutral(self, count: int) -> list[Vector]:
        if self.reduction is None:
            carried = [step for step in self.loop.instructions if step.name == "carried"]
            return [self.f.constant(step.detail, step.dtype, padded(count)) for step in carried]
        dtype, how = self.loop.dtypes[self.reduction.pointer], self.reduction.how
        terms = math.prod(axis.size for axis in self.loop.axes if axis.reduced)
        if how == "sum" and dtype == FLOAT32 and terms > SERIAL_LIMIT["f"]:
            dtype = FLOAT64
        return [self.f.constant(neutral(how, dtype), dtype, padded(count))]

    def _point(self, pointers: list[Pointer], count: int, totals: list[Vector]) -> list[Vector]:
        """One vector's work. Every load comes before every store, so a slot can be updated in place."""
        f, strides = self.f, self.vector.strides
        values: list[Vector] = []
        for at, instruction in enumerate(self.loop.instructions):
            operands = [
                self._operand(arg, dtype, values, count)
                for arg, dtype in zip(instruction.args, instruction.operand_dtypes)
            ]
            if instruction.name == "carried":
                values.append(totals[0])
            elif at in self.fixed:
                values.append(self.fixed[at].shuffle([0] * padded(count)))
            else:
                values.append(self._compute(instruction, operands, pointers, count))
        for store in self.loop.stores:
            value, target, stride = values[store.value], pointers[store.pointer], strides[store.pointer]
            if store.how in REDUCTIONS:
                totals = [REDUCTIONS[store.how](totals[0], value.to(totals[0].dtype))]
                continue
            value = value.to(target.dtype)
            if store.how == "carry":
                totals = [value]
            if store.scatter is not None:
                target = self._indexed(target, pointers, *store.scatter)
            if store.how == "add":
                earlier = f.load(target, count, stride)
                value = earlier | value if value.dtype.kind == "b" else earlier + value
            f.store(value, target, count, stride)
        return totals

    def _operand(self, arg: int, dtype: np.dtype, values: list[Vector], count: int) -> Vector:
        source = self.loop.instructions[arg]
        if source.name == "constant" and (dtype.kind == "f" or source.dtype.kind != "f"):
            return self.f.constant(np.frombuffer(source.detail, source.dtype)[0], dtype, padded(count))
        if arg in self.fixed:
            return self.converted[arg, dtype].shuffle([0] * padded(count))
        return values[arg].to(dtype)

    def _compute(
        self, instruction: Instruction, operands: list[Vector], pointers: list[Pointer], count: int
    ) -> Vector:
        f, name, detail = self.f, instruction.name, instruction.detail
        if name == "load":
            return f.load(pointers[detail], count, self.vector.strides[detail])
        if name == "constant":
            return f.constant(np.frombuffer(detail, instruction.dtype)[0], instruction.dtype, padded(count))
        if name == "gather":
            source = self._indexed(pointers[detail[0]], pointers, *detail[1:])
            return f.load(source, count, self.vector.strides[detail[0]])
        if name == "fixed_power":
            return fixed_power(operands[0], detail)
        if name == "checked_index":
            (index,), (size, lowest, status) = operands, detail
            outside = (index.compare("lt", lowest) | index.compare("ge", size)) & f.first_lanes(
                count, index.lanes
            )
            f.when(outside.any(), lambda: f.store(f.constant(-1, INT64, 1), pointers[status]))
            return index.compare("lt", 0).select(index + size, index)
        return FORMS[name][1](*operands).to(instruction.dtype)

    def _indexed(self, base: Pointer, pointers: list[Pointer], index: int, stride: int) -> Pointer:
        return self.f.moved(base, self.f.emit(f"load i64, ptr {pointers[index].name}"), stride)
