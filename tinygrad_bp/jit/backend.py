"""Chooses what runs a program: machine code where llvmlite is installed, NumPy otherwise."""

from typing import Any

from .._extras import require
from .interpreter import Interpreter
from .program import Program


def build(program: Program) -> Any:
    try:
        require("llvmlite.binding", "jit")
    except ImportError:
        return Interpreter(
            program, 'llvmlite is missing. In your clone of tinygrad_bp, run: pip install ".[jit]"'
        )
    from .native import arrays, executable, forms

    if not arrays.layout_is_known():
        return Interpreter(program, "native code needs a 64-bit CPython")
    for step in program.steps:
        if not forms.is_supported(step.dtype):
            return Interpreter(program, f"{step.dtype} has no native form")
    return executable.Executable(program)
