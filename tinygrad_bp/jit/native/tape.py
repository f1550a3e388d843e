"""The kernel that runs a tape of scalar operations: one loop, with a case for each operation."""

from typing import Any, NamedTuple

import numpy as np

from ...ops.record import OPERATIONS, Op
from ..scalars import ACCUMULATE
from .forms import FORMS
from .ir import BOOL, FLOAT64, INT32, Function, Pointer
from .nests import advanced, copy
from .views import Axis

_CONDITIONS = {"where": 0, "keep": 1}  # which operand is a truth value


class TapeLoop(NamedTuple):
    """Its pointers are the inputs, the entries and the registers."""

    inputs: int
    entries: int
    operations: tuple[tuple[str, int], ...]  # names, and how many operands each takes
    dtypes: tuple[np.dtype, ...] = (FLOAT64, INT32, FLOAT64)
    parts: int = 1

    @staticmethod
    def can_run(op: Op) -> bool:
        ours = op is ACCUMULATE or OPERATIONS.get(op.name) is op
        return ours and op.name in FORMS and ("f" in FORMS[op.name][0] or op.name.startswith("logical"))

    def emit(self, f: Function, pointers: list[Pointer]) -> None:
        inputs, entries, registers = pointers
        copy(f, [Axis(self.inputs, (1, 1))], inputs, registers)

        def entry(index: Any, _: Any) -> None:
            at, result = advanced(
                f, [entries, f.moved(registers, self.inputs)], Axis(self.entries, (4, 1)), index
            )
            field = lambda number: f.emit(
                f"sext i32 {f.emit(f'load i32, ptr {f.moved(at, number).name}')} to i64"
            )
            cases, done = [f.label() for _ in self.operations], f.label()
            targets = " ".join([f"i64 {code}, label %{case}" for code, case in enumerate(cases)])
            f.do(f"switch i64 {field(0)}, label %{done} [{targets}]")
            for case, (name, count) in zip(cases, self.operations):
                f.start(case)
                operands = [f.load(f.moved(registers, field(1 + place))) for place in range(count)]
                for place in range(count):
                    if name.startswith("logical") or _CONDITIONS.get(name) == place:
                        operands[place] = operands[place].to(BOOL)
                f.store(FORMS[name][1](*operands).to(FLOAT64), result)
                f.do(f"br label %{done}")
            f.start(done)

        f.loop(0, self.entries, entry)
