"""What equal native programs share: the launches, the arena's layout and the code."""

import ctypes
from collections import Counter
from typing import Any

from ..program import CONSTANT, INPUT, Program
from . import arrays
from .fusion import OnNumPy
from .machine import Machine, compiled
from .memory import arena_size, write_to_slots
from .module import ModuleWriter, is_tiny
from .schedule import schedule

# After about this much work the draft is compiled again in full. The results are the same, bit for bit.
DRAFT_CYCLES = 1.5e9

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_Run = ctypes.CFUNCTYPE(_WORD, ctypes.py_object, _ADDRESS, _ADDRESS, _WORD, _WORD, _WORD, _ADDRESS)


class Blueprint:
    def __init__(self, program: Program, machine: Machine) -> None:
        self.program, self.machine = program, machine
        launches, results, status = schedule(program, machine)
        self.launches = write_to_slots(launches, results, machine)
        self.arena_size = arena_size(self.launches, status)
        kernels = [launch.kernel for launch in self.launches]
        self.on_numpy = {at: kernel for at, kernel in enumerate(kernels) if isinstance(kernel, OnNumPy)}
        self.parallel = any(not isinstance(kernel, OnNumPy) and kernel.parts > 1 for kernel in kernels)
        self.table = arrays.slot_table(program)
        self.steps_in_draft = DRAFT_CYCLES / (1 + sum(launch.cycles + 20 for launch in self.launches))
        self.function = self._compile(draft=True)

    def _compile(self, draft: bool) -> Any:
        text = ModuleWriter(self.program, self.launches, self.machine, draft).text
        code = compiled(text, self.machine, is_tiny(self.launches))
        function: Any = _Run(code.address("run"))
        function.code = code  # which must live as long as anyone may be running it
        return function

    def finalise(self) -> None:
        self.steps_in_draft = float("inf")
        self.function = self._compile(draft=False)

    def describe(self) -> str:
        names = Counter(kernel.step.op.name for kernel in self.on_numpy.values())
        operations = sum(step.op not in (INPUT, CONSTANT) for step in self.program.steps) - names.total()
        text = f"{operations} operations in {len(self.launches) - names.total()} native kernels"
        if self.parallel:
            text += f" on {self.machine.threads} threads"
        if names:
            listed = [name if count == 1 else f"{name} x{count}" for name, count in names.items()]
            text += f"; on NumPy, for want of a native form: {', '.join(listed)}"
        return text
