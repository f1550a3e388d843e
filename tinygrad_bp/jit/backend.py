"""Chooses what runs a program: machine code where llvmlite is installed, NumPy otherwise."""

import functools
from typing import Any

from .._extras import how_to_install, require
from .interpreter import Interpreter
from .program import CONSTANT, Program
from .simplify import live_part, simplify

_CACHED_BYTES = 1 << 20  # of constants; a larger program is not kept alive for the sake of a later twin


def build(program: Program) -> Any:
    """An Executable or an Interpreter, whose `.program` is the simplified one."""
    program = live_part(program)
    try:
        require("llvmlite.binding", "jit")
    except ImportError:
        return Interpreter(simplify(program), f"llvmlite is missing. {how_to_install('jit')}")
    from .native import arrays, executable, forms, machine

    if not arrays.layout_is_known():
        return Interpreter(simplify(program), "native code needs a 64-bit CPython")
    for dtype in {step.dtype for step in program.steps}:
        if not forms.is_supported(dtype):
            return Interpreter(simplify(program), f"{dtype} has no native form")
    constants = sum(step.size * step.dtype.itemsize for step in program.steps if step.op is CONSTANT)
    make = blueprint if constants < _CACHED_BYTES else blueprint.__wrapped__
    return executable.Executable(make(program, machine.host()))


@functools.lru_cache(maxsize=32)
def blueprint(program: Program, machine: Any) -> Any:
    """Equal programs share a blueprint, so a second model of one shape is only recorded."""
    from .native.blueprint import Blueprint

    return Blueprint(simplify(program), machine)
