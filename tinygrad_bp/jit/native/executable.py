"""Runs a blueprint's machine code on an arena of its own, and its NumPy steps in between."""

import ctypes
from time import perf_counter
from typing import Any

import numpy as np

from ..interpreter import Interpreter, rows, run_step
from . import threads
from .blueprint import Blueprint
from .memory import ALIGNMENT
from .referee import Referee
from .views import Buffer, View

Slots = tuple[np.ndarray, ...]


class Executable:
    """Belongs to one thread. `done` is how many steps of a scan are complete, also after an error."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.program = blueprint, blueprint.program
        self.describe = blueprint.describe
        self.done = 0
        self.referee = Referee(blueprint.machine.threads) if blueprint.parallel else None
        memory = np.empty(blueprint.arena_size + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        self.arena = memory[start : start + blueprint.arena_size]
        self.status = self.arena[:8].view(np.int64).data
        for buffer in {view.buffer for launch in blueprint.launches for view in launch.views}:
            if buffer.contents is not None:
                self._elements(buffer)[...] = buffer.contents.reshape(-1)
        self.table_at, self.arena_at = (ctypes.c_void_p(x.ctypes.data) for x in (blueprint.table, self.arena))
        # For each NumPy step, its operands and then its result: arrays in the arena, or views of a slot.
        self.operands: dict[int, list[Any]] = {}
        for number in blueprint.on_numpy:
            views = blueprint.launches[number].views
            self.operands[number] = [
                view
                if view.buffer.slot is not None
                else view.on(self._elements(view.buffer), view is views[-1])
                for view in views
            ]

    def _elements(self, buffer: Buffer) -> np.ndarray:
        return self.arena[buffer.offset : buffer.offset + buffer.nbytes].view(buffer.dtype)

    def run(self, slots: Slots, begin: int, end: int) -> bool:
        """Do a scan from step `begin` towards `end`, or one call if `end` is 0. False on an unfit slot."""
        blueprint, referee = self.blueprint, self.referee
        if referee is not None and end:
            end = min(end, begin + referee.stint)
        stop = end or 1
        blueprint.steps_in_draft -= stop - begin
        if blueprint.steps_in_draft < 0:
            blueprint.finalise()
        if referee is None:
            row = blueprint.function(slots, self.table_at, self.arena_at, begin, stop, 0, None)
        else:
            start = perf_counter()
            row = self._enter(slots, begin, stop, 0)
        if row < 0:
            return False
        self.done = row
        if row < stop:
            self._carry_on(slots, end)
        if referee is not None:
            referee.note(perf_counter() - start, stop - begin)
        return True

    def _enter(self, slots: Slots, begin: int, stop: int, resume: int) -> int:
        arguments = slots, self.table_at, self.arena_at, begin, stop, resume
        if self.referee is not None and self.referee.shares:
            return threads.with_helpers(self.blueprint, *arguments)
        return self.blueprint.function(*arguments, None)

    @np.errstate(all="ignore")
    def _carry_on(self, slots: Slots, end: int) -> None:
        """The code stopped at a NumPy step or a failed check, before writing anything in this step."""
        blueprint, stop = self.blueprint, end or 1
        while (row := self.done) < stop:
            arrays = rows(self.program, slots, row) if end else slots
            resume = self.status[0]
            if resume < 0:
                Interpreter(self.program).evaluate(arrays)  # NumPy's kernel words the error
                raise IndexError("An index was out of range; did another thread change it during the call?")
            kernel = blueprint.on_numpy[resume - 1]
            *operands, target = self.operands[resume - 1]
            for at, operand in enumerate(operands):
                if type(operand) is View:
                    operands[at] = operand.on(arrays[operand.buffer.slot], False)  # type: ignore[index]
                if kernel.operands[at].weak:
                    operands[at] = operands[at].item()
            target[...] = run_step(kernel.step, operands)
            row = self._enter(slots, row, stop, resume)
            if row < 0:
                raise RuntimeError(
                    f"{kernel.step.op.name} changed the layout of a tensor during a compiled call."
                )
            self.done = row
