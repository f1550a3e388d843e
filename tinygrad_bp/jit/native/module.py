"""Writes the LLVM module for a list of launches: each distinct kernel once, and `run`, which calls them.

    i64 run(slots, table, arena, begin, end, on_numpy, pool)

does steps `begin` to `end` and returns the first that it did not finish, or -1 if a slot does not fit.
"""

import functools
from collections.abc import Sequence
from typing import Any

from ..program import Program
from .fusion import Launch
from .ir import Function, Pointer
from .machine import Machine
from .schedule import OnNumPy
from .views import Buffer, View

_TINY_BYTES, _TINY_LAUNCHES = 64, 48
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def is_tiny(launches: Sequence[Launch]) -> bool:
    """Whether every array fits in a register, so that calls and memory would be most of the cost."""
    small = lambda launch: (
        not isinstance(launch.kernel, OnNumPy) and all(v.buffer.nbytes <= _TINY_BYTES for v in launch.views)
    )
    return len(launches) <= _TINY_LAUNCHES and all(map(small, launches))


@functools.lru_cache(maxsize=2048)
def _kernel_text(kernel: Any, machine: Machine) -> tuple[str, str, tuple[str, ...]]:
    """A kernel's parameters, body and declarations."""
    f = Function(machine)
    pointers = [Pointer(f"%p{at}", dtype) for at, dtype in enumerate(kernel.dtypes)]
    kernel.emit(f, pointers)
    parameters = [f"ptr {pointer.name}" for pointer in pointers] + ["i64 %part"] * (kernel.parts > 1)
    return ", ".join(parameters), "\n".join([*f.lines, "ret void"]), tuple(f.declarations)


def _unpacker(name: str, count: int) -> str:
    """A kernel's entry point for other threads, which get its pointers in an array."""
    lines = [f"define internal void @{name}.packed(ptr %all, i64 %part) nounwind {{"]
    for at in range(count):
        lines += [f"%at{at} = getelementptr ptr, ptr %all, i64 {at}", f"%p{at} = load ptr, ptr %at{at}"]
    arguments = "".join([f"ptr %p{at}, " for at in range(count)])
    return "\n".join([*lines, f"call void @{name}({arguments}i64 %part)", "ret void", "}"])


def module_text(
    program: Program, launches: Sequence[Launch], status: Buffer, machine: Machine, enter: int, share: int
) -> str:
    """`enter` and `share` are the addresses of the runtime's functions of those names."""
    tiny = is_tiny(launches)
    f = Function(machine)
    names: dict[Any, str] = {}
    definitions = []
    for launch in launches:
        kernel = launch.kernel
        if not isinstance(kernel, OnNumPy) and kernel not in names:
            name = names[kernel] = f"kernel{len(names)}"
            parameters, body, declarations = _kernel_text(kernel, machine)
            f.declarations.update(dict.fromkeys(declarations))
            inline = "alwaysinline" if tiny else "noinline"
            definitions.append(
                f"define internal void @{name}({parameters}) {inline} {_ATTRIBUTES} {{\n{body}\n}}"
            )
            if kernel.parts > 1:
                definitions.append(_unpacker(name, len(kernel.dtypes)))

    slots = [*program.inputs, *[program.steps[index] for index in program.outputs]]
    addresses = f.emit(f"alloca ptr, i64 {len(slots) + 1}")
    packed = f.emit(f"alloca ptr, i64 {max([len(launch.views) for launch in launches], default=1)}")
    in_registers = {}
    if tiny:
        for buffer in dict.fromkeys([view.buffer for launch in launches for view in launch.views]):
            if buffer.slot is None and buffer.contents is None and buffer is not status:
                in_registers[buffer] = f.emit(f"alloca [{buffer.nbytes} x i8], align 64")
    fits = f.emit(f"call i1 inttoptr (i64 {enter} to ptr)(ptr %slots, ptr %table, ptr {addresses})")
    f.do(f"br i1 {fits}, label %fits, label %refuse\nrefuse:\nret i64 -1")
    f.start("fits")
    f.do("store i64 0, ptr %arena")

    def step(row: Any, _: Any) -> None:
        def address(view: View) -> str:
            buffer = view.buffer
            offset = view.offset * buffer.dtype.itemsize
            if buffer.slot is None:
                base, offset = (
                    (in_registers[buffer], offset)
                    if buffer in in_registers
                    else ("%arena", offset + buffer.offset)
                )
            else:
                base = f.emit(
                    f"load ptr, ptr {f.emit(f'getelementptr ptr, ptr {addresses}, i64 {buffer.slot}')}"
                )
                if buffer.slot in program.stacked:
                    base = f.moved(Pointer(base, buffer.dtype), row, buffer.size).name
            return f.emit(f"getelementptr i8, ptr {base}, i64 {offset}") if offset else base

        for number, launch in enumerate(launches):
            kernel = launch.kernel
            if isinstance(kernel, OnNumPy):
                failed = f.emit(f"call i64 %on_numpy(i64 {number}, i64 {row})")
            else:
                pointers = [address(view) for view in launch.views]
                if kernel.parts == 1:
                    f.do(
                        f"call void @{names[kernel]}({', '.join([f'ptr {pointer}' for pointer in pointers])})"
                    )
                else:
                    for at, pointer in enumerate(pointers):
                        f.do(
                            f"store ptr {pointer}, ptr {f.emit(f'getelementptr ptr, ptr {packed}, i64 {at}')}"
                        )
                    job = f"ptr @{names[kernel]}.packed, ptr {packed}, i64 {kernel.parts}"
                    f.do(f"call void inttoptr (i64 {share} to ptr)(ptr %pool, {job})")
                if not launch.may_fail:
                    continue
                failed = f.emit("load i64, ptr %arena")
            stop, go_on = f.label(), f.label()
            f.do(
                f"br i1 {f.emit(f'icmp ne i64 {failed}, 0')}, label %{stop}, label %{go_on}\n{stop}:\nret i64 {row}"
            )
            f.start(go_on)

    f.loop("%begin", "%end", step)
    f.do("ret i64 %end")
    head = (
        "define i64 @run(ptr %slots, ptr %table, ptr %arena, i64 %begin, i64 %end, ptr %on_numpy, ptr %pool)"
    )
    return "\n".join([*f.declarations, *definitions, f"{head} {_ATTRIBUTES} {{", *f.lines, "}"])
