"""One recorded call: its program, and how the program's slots map to arguments, tensors and results."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..engine.graph import reverse_order
from ..engine.storage import Gradient, Storage
from ..engine.tensor import Tensor
from ..engine.tree import flatten, unflatten
from ..engine.value import Value
from ..ops.mode import changed
from ..ops.record import NUMBERS
from .guards import Guard
from .program import Program, frozen
from .recorder import Recorder
from .scalars import numbers_of
from .signature import Call, is_staged
from .staged import StandIn, plain

# Where state is found: a Storage, or (position among the tensor arguments, whether it is the gradient).
# Position -1 is a vector that holds the numbers of the Values.
Place = Any
FIXED = (bool, int, float, str, bytes)  # results that are returned as they were recorded
_LIVE_GRAPH = "it returns something with a live graph; .detach() that, or call backward() inside"


class Recording:
    """Runs `function` eagerly, once, and keeps what a replay needs. `failure` says why there can be none.

    The program's slots are the staged arguments, then `state`, then one output per array in the result, then
    one per entry of `filled`. Gradients are never updated in place unless they were read.
    """

    def __init__(
        self, function: Callable[..., Any], call: Call, recorder: Recorder, values: list[Value]
    ) -> None:
        self.values = [value for value in values if value.op is None]
        state = Tensor(numbers_of(self.values), dtype=float)
        leaves = [recorder.argument(leaf) if is_staged(leaf) else leaf for leaf in call.leaves]
        if len(recorder.inputs) != len(call.arrays):
            recorder.give_up("an argument is an array of something other than native real numbers")
        try:
            with changed(recorder=recorder):
                if self.values:
                    recorder.stage_values(self.values, state)
                result = call.made_on(function, leaves)
                outputs, self.structure = flatten(result)
                # For each leaf of the result, its type or (its fixed value,).
                self.kinds: list[Any] = []
                indices = [index for leaf in outputs if (index := self._output(leaf, recorder)) is not None]
                if recorder.active and self.values:
                    state.write(recorder.tape.vector(numbers_of(self.values)))
                if recorder.active:
                    self._bind(call, recorder, indices, state)
        finally:
            self.survivors = {id(storage) for storage in recorder.finish()}
        self.failure = recorder.failure
        self.tensors = dict(enumerate(call.tensors))
        self.retried = False
        staged = any(isinstance(leaf, StandIn) for leaf in outputs)
        self.result = unflatten(self.structure, map(plain, outputs)) if staged else result

    def _output(self, leaf: Any, recorder: Recorder) -> int | None:
        if isinstance(leaf, FIXED):
            self.kinds.append((leaf,))
            return None
        if isinstance(leaf, Tensor):
            if _is_live(leaf):
                recorder.give_up(_LIVE_GRAPH)
            self.kinds.append(Tensor)
            return recorder.index_of(leaf.read())
        if isinstance(leaf, Value):
            if leaf.op is not None and leaf not in recorder.tape.differentiated:
                recorder.give_up(_LIVE_GRAPH)
            self.kinds.append(Value)
            return recorder.index_of(leaf.data)
        value = plain(leaf)
        if type(value) not in NUMBERS and not is_staged(value):
            recorder.give_up(f"it returns a {type(value).__name__}, not arrays, tensors or numbers")
            return None
        self.kinds.append(
            float if type(value) in NUMBERS else np.generic if isinstance(value, np.generic) else np.ndarray
        )
        return recorder.index_of(leaf)

    def _bind(self, call: Call, recorder: Recorder, outputs: list[int], values: Tensor) -> None:
        by_position: dict[Storage | None, Place] = {values: (-1, False)}
        for position, tensor in enumerate(call.tensors):
            by_position[tensor], by_position[tensor.gradient] = (position, False), (position, True)
        place = lambda storage: by_position.get(storage, storage)
        first, results = len(call.arrays), len(outputs)
        slots = {storage: slot for slot, storage in enumerate(recorder.state, first)}
        self.filled: list[Place] = []
        self.cleared: list[Place] = []
        updates = {}
        for storage in recorder.written:
            index = recorder.holds[storage]
            if index is None:
                self.cleared.append(place(storage))
            elif storage in slots or isinstance(storage, Tensor):
                if storage not in slots:
                    slots[storage] = len(recorder.inputs)
                    recorder.give_slot(storage)
                updates[slots[storage]] = index
            else:
                self.filled.append(place(storage))
                outputs.append(index)
            if storage._lent and any(np.may_share_memory(storage._value, array) for array in call.arrays):
                recorder.give_up("an argument shares memory with a tensor that it changes")
        self.state = [place(storage) for storage in recorder.state]
        self.found_empty = [place(storage) for storage in recorder.found_empty]
        self.accumulated = [
            place(s) for s, slot in slots.items() if slot in updates and isinstance(s, Gradient)
        ]
        self.captured = [s for s in recorder.before if isinstance(s, Tensor) and s not in by_position]
        stacked = [*range(first), *range(len(recorder.inputs), len(recorder.inputs) + results)]
        stacked += [
            slot for storage, slot in slots.items() if storage in by_position and storage is not values
        ]
        self.program = Program(recorder.steps, recorder.inputs, outputs, updates, frozenset(stacked))

    def watch(self, guard: Guard) -> None:
        """Add the tensors it touched to a guard taken after the call."""
        self.guard = guard
        guard.also_watch(self.captured)

    def confirm(self, first: "Recording") -> None:
        """Keep, in `tensors`, the arguments that the function may also have reached on its own.

        A program that saw one tensor in both roles is right only for that tensor.
        """
        reachable = set(self.guard.tensors)
        self.tensors = {at: t for at, t in self.tensors.items() if t is first.tensors[at] and t in reachable}

    def follows_set_up(self, first: "Recording") -> bool:
        """Whether `first` made state that this call used, as lazy set-up does. It may happen once."""
        self.retried = not first.retried and any(id(place) in first.survivors for place in self.state)
        return self.retried

    def key(self) -> Hashable:
        """Equal for two calls that did the same thing."""
        places = self.state, self.filled, self.cleared, self.found_empty
        identities = tuple([tuple([p if type(p) is tuple else id(p) for p in group]) for group in places])
        return self.program.key, identities, self.structure, frozen(self.kinds)


def _is_live(tensor: Tensor) -> bool:
    """Whether backward() could still be called on it. A metric taken after the loss's backward() is not."""
    if not tensor.differentiated or tensor._node is None:
        return tensor.differentiated
    return not any(node.freed for node in reverse_order([tensor._node]))
