"""Runs a recorded program in place of the function: finds its arrays, runs it and delivers the results."""

import time
from itertools import starmap
from operator import attrgetter
from sys import getrefcount
from typing import Any

import numpy as np

from ..engine.storage import Storage
from ..engine.tensor import Tensor, make
from ..engine.tree import flatten, unflatten
from ..engine.value import Value
from ..ops.mode import TENSOR_LEVEL
from .backend import build
from .program import standard
from .recording import Place, Recording
from .scalars import numbers_of, set_numbers
from .signature import Call

DECLINED = object()  # the state is not what the program was recorded for; nothing was run
_CHUNK_SECONDS = 0.05  # a scan returns to Python this often, so that Ctrl-C is heard
_value = attrgetter("_value")


class _Storages:
    """A recording's places, found for one call."""

    def __init__(self, recording: Recording, first_slot: int, tensors: list[Tensor]) -> None:
        def find(places: list[Place]) -> list[Any]:
            return [
                p if type(p) is not tuple else tensors[p[0]].gradient if p[1] else tensors[p[0]]
                for p in places
            ]

        self.state, self.filled = find(recording.state), find(recording.filled)
        self.cleared, self.found_empty = find(recording.cleared), find(recording.found_empty)
        self.tensors = tensors
        self.accumulated = find(recording.accumulated)
        self.updated: list[Storage] = [self.state[slot - first_slot] for slot in recording.program.updates]
        self.unshared = 2 * len(self.updated)  # the sum of reference counts when nobody else holds a buffer


class Replay:
    def __init__(self, recording: Recording, call: Call) -> None:
        self.recording = recording
        self.guard = recording.guard
        self.executable = build(recording.program)
        self.program = recording.program = self.executable.program
        self.first_slot = len(call.arrays)
        self.storages = (
            None if call.tensors or recording.values else _Storages(recording, self.first_slot, [])
        )
        self.outputs = [
            (step.shape, standard(step.dtype))
            for step in map(self.program.steps.__getitem__, self.program.outputs)
        ]
        self.results = len(self.outputs) - len(recording.filled)
        self.returns_nothing = recording.structure == flatten(None)[1]
        self.calls = 0
        self.seconds_per_step = _CHUNK_SECONDS / 4

    def __call__(self, call: Call) -> Any:
        storages = self.storages or self._find(call)
        if storages is None or not self._claim(storages, call):
            return DECLINED
        outputs = [*starmap(np.empty, self.outputs)]
        if not self.executable.run((*call.arrays, *map(_value, storages.state), *outputs), 0, 0):
            if not self._run_tidied(call.arrays, storages, outputs, 0, 0):
                return DECLINED
        self.calls += 1
        self._deliver(storages, outputs)
        if self.recording.structure is None and self.recording.kinds[0] is Tensor:
            return make(outputs[0], None, TENSOR_LEVEL)
        return None if self.returns_nothing else self._results(outputs, None)

    def scan(self, call: Call, count: int) -> Any:
        """`call` holds arguments with a leading axis of `count`. Returns the stacked results."""
        storages = self.storages or self._find(call)
        if storages is None or set(storages.found_empty) & set(storages.filled):
            return DECLINED  # the second step would meet other gradients than the first
        if set(storages.cleared) & set(storages.state) or set(storages.updated) & set(call.tensors):
            return DECLINED
        if not self._claim(storages, call):
            return DECLINED
        outputs = [
            np.empty((count, *shape) if at < self.results else shape, dtype)
            for at, (shape, dtype) in enumerate(self.outputs)
        ]
        arrays = list(map(_tidy, call.arrays))
        self.executable.done = 0
        try:
            while (begin := self.executable.done) < count:
                end = min(count, begin + max(1, int(_CHUNK_SECONDS / self.seconds_per_step)))
                start = time.perf_counter()
                if not self.executable.run((*arrays, *map(_value, storages.state), *outputs), begin, end):
                    if not self._run_tidied(arrays, storages, outputs, begin, end):
                        return DECLINED
                self.seconds_per_step = (time.perf_counter() - start + 1e-6) / (self.executable.done - begin)
        finally:
            if self.executable.done:
                self.calls += self.executable.done
                self._deliver(storages, outputs)
        return self._results(outputs, count)

    def _find(self, call: Call) -> _Storages | None:
        values = make(np.array(numbers_of(self.recording.values), float), None, TENSOR_LEVEL)
        storages = _Storages(self.recording, self.first_slot, [*call.tensors, values])
        touched = storages.state + storages.filled + storages.found_empty + storages.cleared
        places = (
            self.recording.state + self.recording.filled + self.recording.found_empty + self.recording.cleared
        )
        if len(set(touched)) != len({place if type(place) is tuple else id(place) for place in places}):
            return None  # an argument is also one of the function's own tensors
        same = all(call.tensors[at] is tensor for at, tensor in self.recording.tensors.items())
        return storages if same else None

    def _claim(self, storages: _Storages, call: Call) -> bool:
        """Make the buffers that the program overwrites safe to overwrite."""
        for gradient in storages.found_empty:
            if gradient._value is not None:
                return False
        for gradient in storages.accumulated:
            if gradient._value is None:
                return False
            gradient._lent = False  # whoever holds the old .grad keeps it as it is
        if sum(map(getrefcount, map(_value, storages.updated))) != storages.unshared:
            for storage in storages.updated:
                buffer = storage.own()
                if storage._lent and any(np.may_share_memory(buffer, array) for array in call.arrays):
                    return False
        return True

    def _run_tidied(self, arrays: Any, storages: _Storages, outputs: list[np.ndarray], *span: int) -> bool:
        """Try again, with every array in the plain C layout that native code expects."""
        if any(storage._value is None for storage in storages.state):
            return False
        for storage in storages.state:
            storage._lent = storage._lent and storage.is_shared()
            if not storage._lent:
                storage._value = _tidy(storage._value)
        for storage in storages.updated:
            storage.own()
        arrays = map(_tidy, arrays)
        return self.executable.run((*arrays, *map(_value, storages.state), *outputs), *span)

    def _deliver(self, storages: _Storages, outputs: list[np.ndarray]) -> None:
        for gradient, array in zip(storages.filled, outputs[self.results :]):
            gradient._value = array
            gradient._lent = False
        if self.recording.values:
            set_numbers(self.recording.values, storages.tensors[-1]._value.tolist())
        for gradient in storages.cleared:
            gradient._value = None
            gradient._lent = False

    def _results(self, outputs: list[np.ndarray], count: int | None) -> Any:
        arrays = iter(outputs)
        leaves: list[Any] = []
        for kind in self.recording.kinds:
            if type(kind) is tuple:
                leaves.append(kind[0] if count is None else np.array([kind[0]] * count))
            elif kind is Tensor:
                leaves.append(make(next(arrays), None, TENSOR_LEVEL))
            elif kind is Value and count is None:
                leaves.append(Value(next(arrays)).finished())
            elif count is not None or kind is np.ndarray:
                leaves.append(next(arrays))
            else:
                leaves.append(next(arrays).item() if kind is float else next(arrays)[()])
        return unflatten(self.recording.structure, leaves)


def _tidy(value: Any) -> np.ndarray:
    array = np.asarray(value)
    dtype = standard(array.dtype)
    return (
        array
        if array.dtype is dtype and array.flags.c_contiguous and array.flags.aligned
        else array.astype(dtype, "C")
    )
