"""Running an update rule that treats each element of each parameter alike, from the gradients in `.grad`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..ops.elementwise import cast, to_number
from ..ops.mode import changed
from ..ops.record import Array
from .groups import Group
from .optimizer import Optimizer, require_fit
from .warm import Warming

Settings = dict[str, Any]


def _working(dtype: np.dtype) -> np.dtype:
    """The dtype of an update. In float16, eps and the squares of small gradients would be 0."""
    return dtype if dtype.itemsize > 2 else np.dtype(np.float32)


class Memory:
    """What a rule remembers about one group, in tensors, so that a compiled step reads and writes it.

    A parameter has taken `steps` less its `missed` steps. Most miss none, and share their scalar work.
    """

    def __init__(self, size: int) -> None:
        self.steps = Tensor(0.0)
        self.missed: dict[int, Tensor] = {}
        self.names: tuple[str, ...] = ()
        self.buffers: list[tuple[Tensor, ...]] = [()] * size  # tuples, which a compiled step need not watch

    def named(self, index: int) -> dict[str, Tensor]:
        return dict(zip(self.names, self.buffers[index]))

    def fit(self, arrays: list[Any], names: tuple[str, ...]) -> None:
        """Give each parameter these buffers, in its dtype. Settings and `model.astype` may change both."""
        if names == self.names and all(
            not buffers or buffers[0].dtype == _working(p.dtype) for p, buffers in zip(arrays, self.buffers)
        ):
            return
        with changed(recorder=None):  # the tensors outlive the call that is being recorded
            fitted = [
                tuple(Tensor(old.get(name, np.zeros(p.shape)), dtype=_working(p.dtype)) for name in names)
                for p, old in zip(arrays, map(self.named, range(len(arrays))))
            ]
        self.names, self.buffers = names, fitted

    def miss(self, index: int) -> None:
        if index not in self.missed:
            with changed(recorder=None):
                self.missed[index] = Tensor(0.0)
        self.missed[index].write(self.missed[index].read() + 1)


class ElementwiseOptimizer(Optimizer):
    """The base class of first-order rules. A subclass names its buffers and writes its update once.

    Three static methods make a rule. `buffers(settings)` names the arrays kept for each parameter, which
    start at zero. `scalars(settings, lr, count)` does the arithmetic that all elements share.
    `update(settings, scalars, w, g, *buffers)` returns the new weights and buffers; it is a pure function, so
    the same lines run on arrays and compile.
    """

    def __init__(self, params: Any, **defaults: Any) -> None:
        self._memories: list[Memory] = []
        super().__init__(params, **defaults)
        # NumPy makes a dozen passes over each parameter where machine code makes one, with equal results.
        seconds_to_compile = 0.02 + 0.003 * sum(len(group.arrays) for group in self.param_groups)
        self._move = Warming(partial(self._move_all, self.param_groups, self._memories), seconds_to_compile)

    @staticmethod
    def buffers(settings: Settings) -> tuple[str, ...]:
        return ()

    @staticmethod
    def scalars(settings: Settings, lr: Array, count: Array) -> tuple[Array, ...]:
        return (lr,)

    @staticmethod
    def update(settings: Settings, scalars: tuple[Array, ...], w: Array, g: Array, *buffers: Array) -> Any:
        raise NotImplementedError

    def _admit(self, group: Group) -> None:
        memory = Memory(len(group.arrays))
        memory.fit(group.arrays, self.buffers(group.settings))
        self._memories.append(memory)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move each parameter that has a gradient. A closure is called first, and its loss returned."""
        loss = None if closure is None else closure()
        self._move()
        return loss

    @classmethod
    def _move_all(cls, groups: list[Group], memories: list[Memory]) -> None:
        for group, memory in zip(groups, memories):
            settings = group.settings
            memory.fit(group.arrays, cls.buffers(settings))
            steps = memory.steps.read() + 1
            memory.steps.write(steps)
            lr, count = to_number(group.rate.read()), to_number(steps)
            shared = cls.scalars(settings, lr, count)
            for index, p in enumerate(group.arrays):
                gradient = p.gradient
                g = None if gradient is None else gradient.read()
                if g is None:
                    memory.miss(index)
                    continue
                scalars = shared
                if index in memory.missed:
                    scalars = cls.scalars(settings, lr, count - to_number(memory.missed[index].read()))
                buffers = memory.buffers[index]
                w, dtype = p.read(), g.dtype
                working = _working(dtype)
                if working is not dtype:
                    w, g = cast(w, dtype=working), cast(g, dtype=working)
                w, *new = cls.update(settings, scalars, w, g, *[buffer.read() for buffer in buffers])
                p.write(w if working is dtype else cast(w, dtype=dtype))
                for buffer, value in zip(buffers, new, strict=True):
                    buffer.write(value)

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for group, memory in zip(self.param_groups, self._memories):
            memory.fit(group.arrays, self.buffers(group.settings))
            for index in range(len(group.arrays)):
                missed = memory.missed[index].item() if index in memory.missed else 0
                arrays = {name: buffer.numpy() for name, buffer in memory.named(index).items()}
                state[str(len(state))] = {"step": int(memory.steps.item() - missed), **arrays}
        return state

    def _loader(self, state: Mapping[str, Any], settings: list[Settings]) -> Callable[[], None]:
        shapes = [
            {"step": (), **dict.fromkeys(self.buffers(loaded), p.shape)}
            for group, loaded in zip(self.param_groups, settings)
            for p in group.arrays
        ]
        require_fit({"state": state}, {"state": {str(index): each for index, each in enumerate(shapes)}})
        entries = [state[str(index)] for index in range(len(shapes))]
        for index, entry in enumerate(entries):
            if not 0 <= entry["step"] < np.inf:
                raise ValueError(f"state.{index}.step must count steps, but is {entry['step']}.")

        def load() -> None:
            remaining = iter(entries)
            for group, memory in zip(self.param_groups, self._memories):
                memory.fit(group.arrays, self.buffers(group.settings))
                ours = [next(remaining) for _ in group.arrays]
                steps = max([float(entry["step"]) for entry in ours], default=0.0)
                memory.steps.data = steps
                for index, entry in enumerate(ours):
                    if entry["step"] != steps or index in memory.missed:
                        memory.missed.setdefault(index, Tensor(0.0)).data = steps - float(entry["step"])
                    for name, buffer in memory.named(index).items():
                        buffer.data = entry[name]

        return load
