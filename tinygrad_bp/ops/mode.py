"""What the current thread is doing, and the hooks through which higher layers watch operations."""

import contextvars
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# The compiler's stand-ins sit below everything, so it sees plain arithmetic. Each transform takes a fresh
# level above TENSOR_LEVEL.
STAGED_LEVEL, TAPED_LEVEL, VALUE_LEVEL, TENSOR_LEVEL = -3, -2, -1, 0
levels = itertools.count(TENSOR_LEVEL + 1)


class Mode:
    """One thread's settings.

    lowest_level  levels below this record no derivatives (`no_grad` raises it)
    transforms    how many transforms are running
    recorder      the compiler's recorder, through which tensors are read and written while it records
    observer      told of `forward(op, inputs, settings, out, node)` and `backward(node, index, g, gradient)`
    scope         the modules being called, innermost first, as (weak reference, outer scope)
    """

    __slots__ = ("lowest_level", "transforms", "recorder", "observer", "scope")

    def __init__(self) -> None:
        self.lowest_level = VALUE_LEVEL
        self.transforms = 0
        self.recorder: Any = None
        self.observer: Any = None
        self.scope: Any = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


current = _PerThread()

# Empty unless some thread is inside `changed`. Scalar arithmetic tests this in place of the thread's mode,
# which would cost a fifth of its time.
unusual: list[None] = []


@contextmanager
def changed(**settings: Any) -> Iterator[None]:
    """Change this thread's mode for the length of a block."""
    mode = current.mode
    before = {name: getattr(mode, name) for name in settings}
    unusual.append(None)
    try:
        for name, value in settings.items():
            setattr(mode, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(mode, name, value)
        unusual.pop()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no graph in this thread; a context manager and a decorator.

    Transforms called inside still differentiate, because they take higher levels.
    """
    with changed(lowest_level=next(levels)):
        yield


_SILENT = contextvars.Context()  # NumPy keeps its error state in a context variable
_SILENT.run(np.seterr, all="ignore")


def silent(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel with no floating-point warnings, at a quarter of the cost of `np.errstate`."""
    return lambda *args: _SILENT.copy().run(kernel, *args)


class fresh_level:
    """`with fresh_level() as level:` runs a transform at a level above all others."""

    def __enter__(self) -> int:
        current.mode.transforms += 1
        return next(levels)

    def __exit__(self, *error: object) -> None:
        current.mode.transforms -= 1
