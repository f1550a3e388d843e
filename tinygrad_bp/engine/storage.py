"""Mutable arrays beneath an immutable graph.

The graph saves arrays without copying them, and users may write to `.data` at any time. Both hold because a
buffer is shared with the graph or lent to the user, never both: whichever comes second gets a copy.
Reference counts tell when the other side has let go, so a training loop copies nothing.
"""

import weakref
from sys import getrefcount
from typing import Any

import numpy as np

from ..ops.mode import current
from ..ops.record import NUMBERS, Array, Box

_LARGE = 1 << 16  # bytes
_USUAL = frozenset(map(np.dtype, "fd?l"))
_recent_copies: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()


def real_array(data: Any) -> np.ndarray:
    """Anything array-like as a plain ndarray of real numbers, copied only if need be."""
    if type(data) is np.ndarray and data.dtype in _USUAL:
        return data
    if type(data) is not np.ndarray and getattr(data, "_mask", None) is not None and np.ma.is_masked(data):
        raise TypeError(
            "Got a masked array, whose mask would be ignored. Use .filled(value) or .compressed()."
        )
    array = np.asarray(data)
    if array.dtype.kind == "c":
        raise TypeError(
            f"Got {array.dtype}, but complex numbers are not supported. Split real and imaginary parts."
        )
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"Expected numbers, but got {type(data).__name__} holding {array.dtype}. Convert it with "
            ".astype(float), or join Values and Tensors with np.stack."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def snapshot(value: Any) -> Array:
    """`value` as it is now, whatever its owner writes to it later."""
    if type(value) is np.ndarray and value.nbytes < _LARGE and value.dtype in _USUAL:
        return value.copy("K")
    if type(value) in NUMBERS or isinstance(value, (np.floating, np.integer, np.bool_)):
        return value
    if isinstance(value, Box):
        return value.snapshot()
    array = real_array(value)
    if array.nbytes < _LARGE:
        return array.copy("K")
    # A large constant used at every step of a loop is kept once, not once per step.
    copy = _recent_copies.get(id(value))
    if copy is None or not same_bits(copy, array):
        copy = array.copy("K").view()  # a view, so that no Storage takes it for its own
        _recent_copies[id(value)] = copy
    return copy


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes < _LARGE or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


class Storage:
    """A place that holds an array: a tensor's data, or a gradient. The compiler sees every read and write."""

    __slots__ = ("_value", "_lent", "__weakref__")
    _value: Any
    _lent: bool

    def is_shared(self) -> bool:
        return getrefcount(self._value) > 2  # this object's reference, and the argument's

    def read(self) -> Array:
        """The value, which nobody will write to."""
        if self._lent and not self.is_shared():
            self._lent = False
        value = snapshot(self._value) if self._lent else self._value
        recorder = current.mode.recorder
        return value if recorder is None else recorder.read(self, value)

    def write(self, value: Array) -> None:
        """Take on `value`, which has the right shape and dtype and which nobody will write to."""
        recorder = current.mode.recorder
        if recorder is not None:
            value = recorder.write(self, value)
        if self._lent and self.is_shared():
            self._value[...] = value  # whoever holds .data sees the change
        else:
            self._value = value
            self._lent = False

    def own(self) -> np.ndarray:
        """The buffer, made safe to write in place."""
        if not self._lent and (self.is_shared() or not _is_whole_buffer(self._value)):
            self._value = np.array(self._value, order="C")
        return self._value

    def lend(self) -> Array:
        """The buffer, for the user to keep and write to."""
        recorder = current.mode.recorder
        if recorder is not None:
            return recorder.lend(self)
        buffer = self.own()
        self._lent = True
        return buffer


def _is_whole_buffer(value: Any) -> bool:
    return type(value) is np.ndarray and value.base is None and value.flags.carray


class Gradient(Storage):
    """Where a tensor's gradient accumulates; empty until the first backward pass."""

    __slots__ = ()

    def __init__(self) -> None:
        self._value = None
        self._lent = False
        recorder = current.mode.recorder
        if recorder is not None:
            recorder.created(self)

    def replace(self, value: Array | None) -> None:
        """Hold `value`, leaving any array that was handed out as it is."""
        self._lent = False
        recorder = current.mode.recorder
        self._value = value if recorder is None else recorder.write(self, value)

    def accumulate(self, gradient: Array) -> None:
        so_far = self.read()
        self.replace(gradient if so_far is None else so_far + gradient)
