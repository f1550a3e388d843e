"""Shortens a program without changing its results: constants folded, repeats and dead steps gone."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..ops import elementwise as ew
from ..ops.indexing import checked_index, put_add, take_op
from ..ops.products import contract, matmul_op
from ..ops.record import OPERATIONS, Shape
from ..ops.reductions import max_op, min_op
from ..ops.shapes import broadcast_op, reshape_op, sum_op, transpose_op
from .program import CONSTANT, INPUT, Program, Step, constant

_NEUTRAL = {
    ew.multiply: 1,
    ew.divide: 1,
    ew.power: 1,
    ew.subtract: 0,
    ew.bitwise_and: True,
    ew.bitwise_or: False,
}
_SYMMETRIC = {ew.add, ew.multiply, ew.bitwise_and, ew.bitwise_or}


def simplify(program: Program) -> Program:
    rewriter = _Rewriter()
    with np.errstate(all="ignore"):
        return live_part(_mapped(program, rewriter.add, rewriter.steps))


def _mapped(program: Program, add: Any, steps: list[Step], only: set[int] | None = None) -> Program:
    """The program after `add` has put each step (or `only` some) into `steps` and said where."""
    moved: dict[int, int] = {}
    for index, step in enumerate(program.steps):
        if only is None or index in only:
            moved[index] = add(Step(step.op, tuple([moved[arg] for arg in step.args]), *step[2:]))
    updates = {slot: moved[index] for slot, index in program.updates.items()}
    return dataclasses.replace(
        program, steps=steps, outputs=[moved[i] for i in program.outputs], updates=updates
    )


def live_part(program: Program) -> Program:
    live = set(program.writes.values())
    for index in reversed(range(len(program.steps))):
        step = program.steps[index]
        if index in live or step.op is checked_index:  # a check is there for its error
            live.add(index)
            live.update(step.args)
    steps: list[Step] = []

    def append(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    return _mapped(program, append, steps, only=live)


class _Rewriter:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.known: dict[Hashable, int] = {}

    def add(self, step: Step) -> int:
        """The index of a step with the value of `step`, appended only if there is none yet."""
        simpler = self._rewrite(step)
        if isinstance(simpler, int):
            return simpler
        index = self.known.setdefault(simpler.key(), len(self.steps))
        if index == len(self.steps):
            self.steps.append(simpler)
        return index

    def _rewrite(self, step: Step) -> Step | int:
        op, args = step.op, [self.steps[arg] for arg in step.args]
        if op is INPUT or OPERATIONS.get(op.name) is not op and op is not CONSTANT:
            return step
        if op is CONSTANT:
            return self._constant(step)
        if op is broadcast_op:
            return (
                step.args[0]
                if self._is_like(step.args[0], step)
                else step._replace(args=(self._unspread(step.args[0]),))
            )
        if not step.size:
            return constant(np.zeros(step.shape, step.dtype))
        if op.kind == "elementwise":
            return self._elementwise(step)
        if op is not checked_index and all(map(self._is_known, step.args)):
            if step.size <= max([1 << 16, *[arg.size for arg in args]]):
                return self._folded(step)
        if op in (matmul_op, contract, sum_op, put_add) and not args[0].size:
            return self._spread(self.add(constant(step.dtype.type(0))), step.shape)
        if op in (matmul_op, contract):
            return step._replace(args=tuple([self._cast(arg, step.dtype) for arg in step.args]))
        if op in (sum_op, max_op, min_op) and args[0].size == step.size:
            step = step._replace(
                op=reshape_op, args=(self._cast(step.args[0], step.dtype),), settings={"shape": step.shape}
            )
            return self._rewrite(step)
        if op is sum_op:
            return step._replace(args=(self._cast(step.args[0], step.dtype),))
        if op is reshape_op:
            source = args[0].args[0] if args[0].op is reshape_op else step.args[0]
            return source if self._is_like(source, step) else step._replace(args=(source,))
        if op is transpose_op:
            source, axes = step.args[0], step.settings["axes"]
            if args[0].op is transpose_op:
                source, axes = args[0].args[0], tuple([args[0].settings["axes"][axis] for axis in axes])
            if axes == tuple(range(len(axes))) and self._is_like(source, step):
                return source
            return step._replace(args=(source,), settings={"axes": axes})
        if op is take_op or op is put_add:
            size = (args[0] if op is take_op else step).shape[step.settings["axis"]]
            return step._replace(args=(step.args[0], self._checked(step.args[1], size)))
        return step

    def _constant(self, step: Step) -> Step | int:
        """An array filled with one number becomes that number, broadcast."""
        value = step.settings["value"]
        if step.shape and step.size:
            first = value.flat[0]
            if first == value.flat[-1] and value.tobytes() == first.tobytes() * step.size:
                return self._spread(self.add(constant(first)), step.shape)
        return step

    def _elementwise(self, step: Step) -> Step | int:
        # Work on the small arrays and broadcast the result, not the other way round.
        op, args = step.op, tuple(map(self._unspread, step.args))
        shapes = {self.steps[arg].shape for arg in args}
        shape = step.shape if step.shape in shapes else np.broadcast_shapes(*shapes)
        if shape != step.shape:
            return self._spread(self.add(step._replace(args=args, shape=shape)), step.shape)
        step = step._replace(args=args)
        if all(map(self._is_known, args)):
            return self._folded(step)
        numbers = [self._number(arg) for arg in args]
        same = None
        if op is ew.cast:
            same = args[0]
        elif op is ew.where and numbers[0] is not None:
            same = args[1] if numbers[0] else args[2]
        elif op is ew.keep and numbers[1] is not None:
            same = args[0] if numbers[1] else self.add(constant(step.dtype.type(0)))
        elif op in _NEUTRAL and (step.dtype.kind == "b") == (type(_NEUTRAL[op]) is bool):
            if numbers[1] == _NEUTRAL[op]:
                same = args[0]
            elif op in _SYMMETRIC and numbers[0] == _NEUTRAL[op]:
                same = args[1]
        if same is not None and (self.steps[same].dtype, self.steps[same].weak) == (step.dtype, step.weak):
            return self._spread(same, step.shape)
        return step._replace(args=tuple(sorted(args))) if op in _SYMMETRIC else step

    def _folded(self, step: Step) -> Step | int:
        values = []
        for arg in step.args:
            value = self.steps[self._unspread(arg)].settings["value"]
            spread = self.steps[arg].op is broadcast_op
            values.append(np.broadcast_to(value, self.steps[arg].shape) if spread else value)
        value = step.op(*values, **step.settings)
        return self._constant(constant(value if step.weak else np.asarray(value, step.dtype)))

    def _checked(self, index: int, size: int) -> int:
        """An index that native code may follow: every path to memory passes a range check."""
        source = self.steps[index]
        while source.op.view:
            source = self.steps[source.args[0]]
        if source.op is checked_index and source.settings["size"] <= size:
            return index
        settings = {"size": size, "lowest": -size, "what": "index"}
        return self.add(Step(checked_index, (index,), settings, self.steps[index].shape, np.dtype(np.int64)))

    def _is_known(self, index: int) -> bool:
        return self.steps[self._unspread(index)].op is CONSTANT

    def _number(self, index: int) -> Any:
        step = self.steps[index]
        return np.asarray(step.settings["value"]).item() if step.op is CONSTANT and not step.shape else None

    def _is_like(self, index: int, step: Step) -> bool:
        return self.steps[index][3:] == step[3:]

    def _unspread(self, index: int) -> int:
        step = self.steps[index]
        return step.args[0] if step.op is broadcast_op and not self.steps[step.args[0]].weak else index

    def _spread(self, index: int, shape: Shape) -> int:
        if self.steps[index].shape == shape:
            return index
        return self.add(Step(broadcast_op, (index,), {"shape": shape}, shape, self.steps[index].dtype))

    def _cast(self, index: int, dtype: np.dtype) -> int:
        return self.add(Step(ew.cast, (index,), {"dtype": dtype}, self.steps[index].shape, dtype))
