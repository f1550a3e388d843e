"""Runs a program on NumPy alone: the back end without llvmlite, and the plain path native code is held to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.record import dtype_of, shape_of
from .program import CONSTANT, INPUT, Program, Step


class Interpreter:
    """Has the interface of `native.Executable`."""

    def __init__(self, program: Program, reason: str = "") -> None:
        self.program = program
        self.reason = reason
        self.done = 0
        last_use = {arg: index for index, step in enumerate(program.steps) for arg in step.args}
        kept = set(program.writes.values())
        self.dead: list[list[int]] = [[] for _ in program.steps]
        for arg, index in last_use.items():
            if arg not in kept:
                self.dead[index].append(arg)

    def run(self, slots: tuple[np.ndarray, ...], begin: int, end: int) -> bool:
        """Do steps `begin` to `end` of a scan, or one call if `end` is 0. False if a slot does not fit."""
        program = self.program
        for slot, (array, step) in enumerate(zip(slots, program.inputs)):
            if slot not in program.stacked and (array.shape, array.dtype) != (step.shape, step.dtype):
                return False
            if slot in program.updates and not (type(array) is np.ndarray and array.flags.owndata):
                return False
        self.done = begin
        for row in range(begin, max(end, 1)):
            arrays = rows(program, slots, row) if end else slots
            values = self.evaluate(arrays)
            # Copy first: a value may be a view of a slot that is about to be overwritten.
            for slot, value in [(slot, np.array(values[index])) for slot, index in program.writes.items()]:
                arrays[slot][...] = value
            self.done = row + 1
        return True

    @np.errstate(all="ignore")
    def evaluate(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        values: list[Any] = []
        for step, dead in zip(self.program.steps, self.dead):
            if step.op is INPUT:
                array = arrays[step.settings["slot"]]
                values.append(array.item() if step.weak else array)
            else:
                values.append(run_step(step, [values[arg] for arg in step.args]))
            for arg in dead:
                values[arg] = None
        return values

    def describe(self) -> str:
        names = [step.op.name for step in self.program.steps if step.op not in (INPUT, CONSTANT)]
        return f"{len(names)} operations on NumPy, because {self.reason}"


def rows(program: Program, slots: Sequence[np.ndarray], row: int) -> list[np.ndarray]:
    return [array[row, ...] if slot in program.stacked else array for slot, array in enumerate(slots)]


def run_step(step: Step, operands: Sequence[Any]) -> Any:
    value = step.op(*operands, **step.settings)
    if shape_of(value) != step.shape or dtype_of(value) != step.dtype:
        if step.weak:
            return step.dtype.type(value).item()
        raise RuntimeError(
            f"{step.op.name} returned {dtype_of(value)}{list(shape_of(value))}, but {step.dtype}"
            f"{list(step.shape)} when it was recorded. An operation whose shape depends on the data cannot "
            "be compiled; call the function without tb.compile."
        )
    return value
