"""Writes the LLVM module for a list of launches: the kernels, and `run`, which does them in order.

    i64 run(slots, table, arena, begin, end, resume, pool)

does steps `begin` to `end` and returns the first that it did not finish, or -1 if a slot does not fit.
The arena's first word says why it stopped early: -1 for a failed index check, or k + 1 if launch k is for
NumPy to do. Called again with that as `resume`, it goes on from there.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..program import Program
from . import threads
from .arrays import ENTER
from .fusion import Launch, OnNumPy
from .ir import BYTE, Function, Pointer
from .machine import Machine
from .views import Buffer, View

_TINY_BYTES, _TINY_LAUNCHES = 64, 48
_LINE, _PREFETCHED_BYTES = 64, 1 << 15
_HEAVY_CYCLES = 20_000  # a kernel this long is worth optimising even in a draft
_ATTRIBUTES = 'nounwind noinline "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_RUN = "i64 @run(ptr %slots, ptr %table, ptr %arena, i64 %begin, i64 %end, i64 %resume, ptr %pool)"


def is_tiny(launches: Sequence[Launch]) -> bool:
    """Whether every array fits in a register, so that calls and memory would be most of the cost."""
    return len(launches) <= _TINY_LAUNCHES and all(
        not isinstance(launch.kernel, OnNumPy) and all(v.buffer.nbytes <= _TINY_BYTES for v in launch.views)
        for launch in launches
    )


def _has_integers(kernel: Any) -> bool:
    """Such a kernel is never a draft. It may need a blend of 16-bit lanes, on which LLVM 22 aborts in a
    function marked optnone (llvm/llvm-project pull request 178883 has the cause)."""
    steps = getattr(kernel, "instructions", ())
    computed = [step.dtype for step in steps if step.args and step.dtype.kind != "b"]
    return any(dtype.kind != "f" for dtype in (*kernel.dtypes, *computed))


def _definition(head: str, lines: Sequence[str], draft: bool) -> str:
    return "\n".join([f"define {head} {_ATTRIBUTES} {'optnone' * draft} {{", *lines, "}"])


@functools.lru_cache(maxsize=512)
def _body(kernel: Any, machine: Machine) -> Function:
    f = Function(machine)
    kernel.emit(f, [Pointer(f"%p{at}", dtype) for at, dtype in enumerate(kernel.dtypes)])
    f.do("ret void")
    return f


def _kernel_definition(name: str, kernel: Any, body: Function, draft: bool) -> str:
    pointers = range(len(kernel.dtypes))
    if kernel.parts == 1:
        return _definition(
            f"internal void @{name}({', '.join([f'ptr %p{at}' for at in pointers])})", body.lines, draft
        )
    # Other threads get the pointers in an array.
    unpack = [
        f"%at{at} = getelementptr ptr, ptr %all, i64 {at}\n%p{at} = load ptr, ptr %at{at}" for at in pointers
    ]
    return _definition(
        f"internal void @{name}(ptr %all, i64 %part)", [body.lines[0], *unpack, *body.lines[1:]], draft
    )


class ModuleWriter:
    """A `draft` skips most of LLVM's passes: it compiles in 60% of the time and runs 15% slower."""

    def __init__(self, program: Program, launches: Sequence[Launch], machine: Machine, draft: bool) -> None:
        self.program, self.launches = program, launches
        self.f = f = Function(machine)
        self.definitions = [ENTER]
        tiny = is_tiny(launches)
        native = [launch for launch in launches if not isinstance(launch.kernel, OnNumPy)]
        uses = Counter(launch.kernel for launch in native)
        self.names: dict[Any, str] = {}  # of the kernels that are functions; the rest are written in line
        for launch in native:
            kernel = launch.kernel
            in_full = not draft or launch.cycles > _HEAVY_CYCLES or _has_integers(kernel)
            if kernel not in self.names and not tiny and (uses[kernel] > 1 or kernel.parts > 1 or in_full):
                self.names[kernel] = f"kernel{len(self.names)}"
                body = _body(kernel, machine)
                f.declarations |= body.declarations
                self.definitions.append(_kernel_definition(self.names[kernel], kernel, body, not in_full))

        self.addresses = f.emit(f"alloca ptr, i64 {len(program.inputs) + len(program.outputs) + 1}")
        self.packed = f.emit(f"alloca ptr, i64 {max([len(launch.views) for launch in launches], default=1)}")
        self.in_registers: dict[Buffer, str] = {}
        for buffer in dict.fromkeys([view.buffer for launch in launches for view in launch.views if tiny]):
            if buffer.slot is None and buffer.contents is None:
                self.in_registers[buffer] = f.emit(f"alloca [{buffer.nbytes} x i8], align 64")
        self.row = f.emit("alloca i64")
        fits = f.emit(f"call i1 @enter(ptr %slots, ptr %table, ptr {self.addresses})")
        self._return_if(f.emit(f"xor i1 {fits}, true"), "-1")
        f.do(f"store i64 0, ptr %arena\nstore i64 %begin, ptr {self.row}")
        stops = [at + 1 for at, launch in enumerate(launches) if isinstance(launch.kernel, OnNumPy)]
        f.do(
            f"switch i64 %resume, label %anew [{' '.join([f'i64 {at}, label %resume{at}' for at in stops])}]"
        )
        f.start("anew")
        self._prefetch_arguments()
        f.do("br label %step")
        f.start("step")
        following = f.emit(f"add i64 {self._step()}, 1")
        f.do(f"store i64 {following}, ptr {self.row}")
        self._return_if(f.emit(f"icmp eq i64 {following}, %end"), "%end")
        f.do("br label %step")
        self.text = "\n".join(
            [*f.declarations, *self.definitions, _definition(_RUN, f.lines, draft and not tiny)]
        )

    def _prefetch_arguments(self) -> None:
        """A new batch is not in the cache, and a kernel that reads it across its rows would wait for each."""
        f, program = self.f, self.program
        for slot, step in enumerate(program.inputs):
            size = step.size * step.dtype.itemsize
            if slot in program.stacked and 16 * _LINE <= size <= _PREFETCHED_BYTES:
                start = f.moved(Pointer(self._address(slot), BYTE), "%begin", size)
                f.loop(0, size // _LINE, lambda line, _, start=start: f.prefetch(f.moved(start, line, _LINE)))

    def _address(self, slot: int) -> str:
        entry = self.f.emit(f"getelementptr ptr, ptr {self.addresses}, i64 {slot}")
        return self.f.emit(f"load ptr, ptr {entry}")

    def _step(self) -> str:
        """Write one step's launches, and return the name of its number."""
        f = self.f
        row = f.emit(f"load i64, ptr {self.row}")
        for number, launch in enumerate(self.launches, 1):
            kernel = launch.kernel
            if isinstance(kernel, OnNumPy):
                f.do(f"store i64 {number}, ptr %arena\nret i64 {row}")
                f.start(f"resume{number}")
                row = f.emit(f"load i64, ptr {self.row}")
                continue
            pointers = [self._pointer(view, row) for view in launch.views]
            if kernel not in self.names:
                kernel.emit(f, pointers)
            elif kernel.parts == 1:
                f.do(f"call void @{self.names[kernel]}({', '.join([f'ptr {p.name}' for p in pointers])})")
            else:
                self._share(self.names[kernel], pointers, kernel.parts)
            if launch.may_fail:
                self._return_if(f.emit(f"icmp ne i64 {f.emit('load i64, ptr %arena')}, 0"), row)
        return row

    def _share(self, name: str, pointers: list[Pointer], parts: int) -> None:
        f = self.f
        for at, pointer in enumerate(pointers):
            place = f.emit(f"getelementptr ptr, ptr {self.packed}, i64 {at}")
            f.do(f"store ptr {pointer.name}, ptr {place}")
        share = f"inttoptr (i64 {threads.runtime().address('share')} to ptr)"
        f.do(f"call void {share}(ptr %pool, ptr @{name}, ptr {self.packed}, i64 {parts})")

    def _pointer(self, view: View, row: str) -> Pointer:
        f, buffer = self.f, view.buffer
        if buffer in self.in_registers:
            return f.moved(Pointer(self.in_registers[buffer], buffer.dtype), view.offset)
        if buffer.slot is None:
            return f.moved(
                Pointer("%arena", buffer.dtype), buffer.offset // buffer.dtype.itemsize + view.offset
            )
        base = Pointer(self._address(buffer.slot), buffer.dtype)
        start = f.moved(base, row, buffer.size * (buffer.slot in self.program.stacked))
        return f.moved(start, view.offset)

    def _return_if(self, condition: str, result: str) -> None:
        stop, go_on = self.f.label(), self.f.label()
        self.f.do(f"br i1 {condition}, label %{stop}, label %{go_on}\n{stop}:\nret i64 {result}")
        self.f.start(go_on)
