"""Watches one eager call: every array operation, and every read and write of a tensor or a gradient."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.storage import Storage, snapshot
from ..engine.tensor import Tensor
from ..engine.value import Value
from ..ops.mode import current
from ..ops.record import NUMBERS, Array, Box, Op
from .program import INPUT, Step, constant, frozen, step_for
from .scalars import Scalar, Tape, numbers_of, set_numbers
from .staged import CALLER, Staged, plain

MAX_STEPS = 200_000


class Recorder:
    """The hook behind `mode.recorder`.

    A Storage made during the call is a temporary, and holds its Staged value itself. One that was there
    before is state: it goes on holding a real array, and `holds` says which step computed that.
    """

    def __init__(self) -> None:
        self.active = True
        self.failure: str | None = None
        self.steps: list[Step] = []
        self.constants: dict[Any, int] = {}
        self.tape = Tape(self)
        self.inputs: list[Step] = []
        self.state: list[Storage] = []  # the state that has an input slot, after the arguments' slots
        self.holds: dict[Storage, int | None] = {}
        self.before: dict[Storage, Any] = {}  # what each piece of state held when first touched
        self.found_empty: list[Storage] = []  # gradients that were None when read
        self.values: tuple[Sequence[Value], list[float]] = (), []  # the Values it can reach, and their state
        self.written: dict[Storage, None] = {}
        self.handed_out: dict[Storage, Staged] = {}
        self.temporaries: dict[int, weakref.ref[Storage]] = {}

    def give_up(self, reason: str) -> None:
        if self.active:
            self.active = False
            self.failure = reason

    # Operations

    def append(self, step: Step) -> int:
        if len(self.steps) == MAX_STEPS:
            self.give_up(f"it has more than {MAX_STEPS:,} array operations; loop with .scan instead")
        self.steps.append(step)
        return len(self.steps) - 1

    def _input(self, value: Any) -> int:
        self.inputs.append(step_for(value, INPUT, (), {"slot": len(self.inputs)}))
        return self.append(self.inputs[-1])

    def argument(self, value: Any) -> Staged:
        return Staged(self, self._input(value), value, owner=CALLER)

    def stage_values(self, values: Sequence[Value], state: Tensor) -> None:
        """Let these Values' numbers stand for the elements of `state`."""
        self.values = values, numbers_of(values)
        self.tape.values += values
        set_numbers(values, self.tape.elements(state.read()))

    def index_of(self, value: Array) -> int:
        """The step that gives `value`. What was not staged is a constant."""
        if type(value) is Scalar and value.recorder is self and self.active:
            value = self.tape.staged(value)
        if type(value) is Staged and value.recorder is self:
            if value.viewed is not None and value.viewed[0].version != value.viewed[1]:
                self.give_up("it uses a view of an array after writing to that array")
            return value.index
        value = plain(value) if _is_real(plain(value)) else snapshot(plain(value))
        key = frozen(value)  # a constant used at every step of a loop is kept once
        if key not in self.constants:
            self.constants[key] = self.append(constant(snapshot(value)))
        return self.constants[key]

    def note(self, op: Op, args: Sequence[Array], settings: dict[str, Any], value: Any) -> Array:
        if not _is_real(value) or any(isinstance(setting, Box) for setting in settings.values()):
            self.give_up(f"{op.name} does not map real arrays to one real array")
            return value
        return Staged(
            self, self.append(step_for(value, op, tuple(map(self.index_of, args)), settings)), value
        )

    # Storage

    def created(self, storage: Storage) -> None:
        self.temporaries[id(storage)] = weakref.ref(storage)
        self._stage_constant(storage)

    def _stage_constant(self, storage: Storage) -> None:
        if self.active and _is_real(storage._value):
            storage._value = Staged(self, self.append(constant(storage._value)), storage._value)

    def rebound(self, tensor: Tensor) -> None:
        if not self._is_temporary(tensor):
            self.give_up("it attaches a tensor from outside to its graph, by an in-place operation")
            self.temporaries[id(tensor)] = weakref.ref(tensor)

    def _is_temporary(self, storage: Storage) -> bool:
        known = self.temporaries.get(id(storage))
        return isinstance(storage._value, Box) or (known is not None and known() is storage)

    def _touch(self, storage: Storage) -> None:
        if storage not in self.before:
            self.before[storage] = snapshot(storage._value) if storage._lent else storage._value
            if isinstance(storage, Tensor) and not storage.is_leaf and storage.differentiated:
                self.give_up("it uses a tensor whose graph was recorded outside it")

    def give_slot(self, storage: Storage) -> int:
        self.state.append(storage)
        return self._input(np.asarray(self.before[storage]))

    def read(self, storage: Storage, value: Any) -> Array:
        if self._is_temporary(storage):
            return value if self.active else plain(value)
        self._touch(storage)
        if not self.active:
            return value
        if storage not in self.holds:
            self.holds[storage] = None if value is None else self.give_slot(storage)
            if value is None:
                self.found_empty.append(storage)
        index = self.holds[storage]
        return None if index is None else Staged(self, index, value)

    def write(self, storage: Storage, value: Array) -> Array:
        """Note the write, and return what the storage is to hold."""
        if self._is_temporary(storage):
            return Staged(self, self.index_of(value), value) if self.active and _is_real(value) else value
        self._touch(storage)
        index = None if value is None or not self.active else self.index_of(value)
        self.wrote(storage, index)
        handle = self.handed_out.get(storage)
        if handle is not None and storage._lent and index is not None:  # the write goes into its array
            handle.index = index
            handle.version += 1
        elif handle is not None:
            self.handed_out.pop(storage).owner = None
        return plain(value)

    def wrote(self, storage: Storage, index: int | None) -> None:
        self.holds[storage] = index
        self.written[storage] = None

    def lend(self, storage: Storage) -> Array:
        """`.data` or `.grad`, as an array whose in-place changes are recorded."""
        if self._is_temporary(storage) and type(storage._value) is Staged:
            if not storage._lent:
                storage._value = Staged(self, self.index_of(storage._value), np.array(storage._value.value))
            storage._lent = True
            return storage._value if self.active else storage._value.value
        staged = storage.read()
        buffer = storage.own()
        storage._lent = True
        if type(staged) is not Staged:
            return buffer
        if storage not in self.handed_out:
            self.handed_out[storage] = Staged(self, staged.index, buffer, owner=storage)
        return self.handed_out[storage]

    def finish(self) -> list[Storage]:
        """Stop, and give real arrays to the temporaries that outlive the call. Returns those."""
        self.active = False
        self.handed_out.clear()
        self.constants.clear()
        self.tape.finish()
        del self.tape  # which refers back to this recorder
        survivors = [storage for known in self.temporaries.values() if (storage := known()) is not None]
        for storage in survivors:
            storage._value = plain(storage._value)
        self.temporaries.clear()
        return survivors

    def undo(self) -> None:
        """Put back what the call wrote."""
        assert current.mode.recorder is None
        set_numbers(*self.values)
        for storage, value in self.before.items():
            if isinstance(storage, Tensor):
                if storage._value is not value:
                    storage.write(value)
            else:
                storage.replace(value)  # type: ignore[attr-defined]


def _is_real(value: Any) -> bool:
    return type(value) in NUMBERS or (
        isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fiub"
    )
