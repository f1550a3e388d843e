"""A program as machine code, with the arena for its temporaries."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from ..interpreter import Interpreter, counted, rows, run_step
from ..program import CONSTANT, INPUT, Program
from . import arrays, threads
from .fusion import OnNumPy
from .machine import compiled, host
from .memory import ALIGNMENT, arena_size, write_to_slots
from .module import ModuleWriter, is_tiny
from .schedule import schedule
from .views import View

# After about this much work the draft is compiled again in full. The results are the same, bit for bit.
_DRAFT_CYCLES = 1.5e9

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_OnNumPy = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)
_Run = ctypes.CFUNCTYPE(_WORD, ctypes.py_object, _ADDRESS, _ADDRESS, _WORD, _WORD, _ADDRESS, _ADDRESS)


class Executable:
    """Belongs to one thread. `done` is how many steps of a scan are complete, also after an error."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.machine = machine = host()
        launches, results, status = schedule(program, machine)
        self.launches = write_to_slots(launches, results, machine)
        self._make_arena(arena_size(self.launches, status))
        kernels = [launch.kernel for launch in self.launches]
        self.on_numpy = [kernel.step.op.name for kernel in kernels if isinstance(kernel, OnNumPy)]
        self.parallel = any(not isinstance(kernel, OnNumPy) and kernel.parts > 1 for kernel in kernels)
        self._compile(draft=True)
        self.steps_in_draft = _DRAFT_CYCLES / (1 + sum(launch.cycles + 20 for launch in self.launches))
        self.table = arrays.slot_table(program)
        this = weakref.proxy(self)
        self.callback = _OnNumPy(lambda number, row: this._run_on_numpy(number, row))
        self.fixed = [
            _ADDRESS(self.table.ctypes.data),
            _ADDRESS(self.arena.ctypes.data),
            ctypes.cast(self.callback, _ADDRESS),
        ]
        self.done = 0
        self.error: BaseException | None = None
        self.current: Any = None  # the slots of the running call, and whether it is a scan

    def _compile(self, draft: bool) -> None:
        text = ModuleWriter(self.program, self.launches, self.machine, draft).text
        self.code = compiled(text, self.machine, is_tiny(self.launches))
        self.function = _Run(self.code.address("run"))

    def _make_arena(self, size: int) -> None:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        self.arena = memory[start : start + size]
        for buffer in {view.buffer for launch in self.launches for view in launch.views}:
            if buffer.contents is not None:
                self._elements(buffer)[...] = buffer.contents.reshape(-1)

    def _elements(self, buffer: Any) -> np.ndarray:
        return self.arena[buffer.offset : buffer.offset + buffer.nbytes].view(buffer.dtype)

    def run(self, slots: tuple[np.ndarray, ...], begin: int, end: int) -> bool:
        """Do steps `begin` to `end` of a scan, or one call if `end` is 0. False if a slot does not fit."""
        table, arena, callback = self.fixed
        stop = end or 1
        self.steps_in_draft -= stop - begin
        if self.steps_in_draft < 0:
            self.steps_in_draft = math.inf
            self._compile(draft=False)
        if self.on_numpy:
            self.current = slots, end
        if self.parallel:
            pool = threads.pool(self.machine.threads)
            address = pool.borrow()
            try:
                reached = self.function(slots, table, arena, begin, stop, callback, address)
            finally:
                if address is not None:
                    pool.give_back()
        else:
            reached = self.function(slots, table, arena, begin, stop, callback, None)
        self.current = None
        if reached < 0:
            return False
        self.done = reached
        if reached < stop:
            error, self.error = self.error, None
            if (
                error is None
            ):  # an index was out of range and nothing was written: NumPy's kernel words the error
                Interpreter(self.program).evaluate(rows(self.program, slots, reached) if end else slots)
            raise error or IndexError(
                "An index was out of range; was it changed by another thread during the call?"
            )
        return True

    def _run_on_numpy(self, number: int, row: int) -> int:
        try:
            launch = self.launches[number]
            *operands, target = [self._array(view, row) for view in launch.views]
            for operand in operands:
                operand.flags.writeable = False
            values = [
                array.item() if step.weak else array for array, step in zip(operands, launch.kernel.operands)
            ]
            with np.errstate(all="ignore"):
                target[...] = run_step(launch.kernel.step, values)
        except BaseException as error:  # it cannot pass through native code
            self.error = error
            return 1
        return 0

    def _array(self, view: View, row: int) -> np.ndarray:
        slot = view.buffer.slot
        if slot is None:
            return view.on(self._elements(view.buffer))
        slots, scanning = self.current
        return view.on(slots[slot][row, ...] if scanning and slot in self.program.stacked else slots[slot])

    def describe(self) -> str:
        operations = sum(step.op not in (INPUT, CONSTANT) for step in self.program.steps) - len(self.on_numpy)
        text = f"{operations} operations in {len(self.launches) - len(self.on_numpy)} native kernels"
        text += f" on {self.machine.threads} threads" * self.parallel
        return text + (
            f"; on NumPy, for want of a native form: {counted(self.on_numpy)}" if self.on_numpy else ""
        )
