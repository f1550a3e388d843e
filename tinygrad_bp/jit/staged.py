"""The stand-in for an array while a function is recorded. It computes for real and notes what it did."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..engine.storage import snapshot
from ..ops import elementwise as ew
from ..ops.arraylike import ArrayLike
from ..ops.indexing import setitem
from ..ops.mode import STAGED_LEVEL
from ..ops.record import NUMBERS, Array, Box, Op, Shape, dtype_of, shape_of

_INSIDERS = __name__.partition(".")[0] + "."


def _in_place(pure: Callable[..., Array], mutating: Callable[..., Any]) -> Any:
    def method(self: "Staged", other: Array) -> Array:
        if not isinstance(self.value, np.ndarray):
            return pure(self, other)  # numbers are immutable
        self._mutate(lambda old: pure(old, other), lambda: mutating(self.value, plain(other)), other)
        return self

    return method


class StandIn(Box):
    """What the recorder puts in place of a real `value`."""

    __slots__ = ("recorder", "value")
    recorder: Any
    value: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The user's `isinstance(x, np.ndarray)` gets the eager answer; our own code sees the stand-in."""
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return type(self if asker.startswith(_INSIDERS) else self.value)

    def concrete(self, purpose: str) -> Any:
        self.recorder.give_up(f"it needs a value in Python, for {purpose}")
        return self.value

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.concrete("round()"), digits)

    def __reduce__(self) -> Any:
        return self.concrete("pickling").__reduce_ex__(2)

    def __repr__(self) -> str:
        return repr(self.concrete("printing"))

    def __str__(self) -> str:
        return str(self.concrete("printing"))


class Staged(StandIn, ArrayLike):
    """The array or number `value`, which step `index` of the recording computes.

    Whatever cannot be recorded is still done, on `value`, and the recorder gives up: so falling back to
    eager needs no rollback.
    """

    __slots__ = ("index", "viewed", "version", "owner")
    level = STAGED_LEVEL

    def __init__(self, recorder: Any, index: int, value: Any, owner: Any = None) -> None:
        self.recorder = recorder
        self.index = index
        self.value = value
        self.owner = owner  # the Storage whose buffer this is, or CALLER
        self.version = 0  # how often it has been written to
        self.viewed: tuple[Staged, int] | None = None  # whose memory it shares, at which version

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.value)

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        recorder = next((arg.recorder for arg in args if type(arg) is Staged and arg.recorder.active), None)
        if recorder is None:
            return op(*map(plain, args), **settings)
        if op is ew.stop_gradient:
            return self.snapshot()
        if op.fused:
            return op.kernel(*args, **settings)
        try:
            value = op(*map(plain, args), **settings)
        except (ArithmeticError, LookupError, ValueError):
            recorder.give_up(f"it carries on after an error in {op.name}, which is a branch on a value")
            raise
        result = recorder.note(op, args, settings, value)
        if type(result) is Staged and type(value) is np.ndarray:
            for arg in args:
                if type(arg) is Staged and (value is arg.value or _is_view_of(value, arg.value)):
                    result.viewed = arg.viewed or (arg, arg.version)
        return result

    def snapshot(self) -> Array:
        if not self.recorder.active:
            return snapshot(self.value)
        return Staged(self.recorder, self.recorder.index_of(self), snapshot(self.value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        result = super().__array_ufunc__(ufunc, method, *args, **kwargs)
        weak = type(result) is Staged and type(result.value) in NUMBERS
        return ew.cast(result, dtype=result.dtype) if weak else result  # np.exp(1.0) is a NumPy scalar

    def _mutate(
        self, new_value: Callable[[Array], Array], mutate: Callable[[], Any], *operands: Array
    ) -> None:
        """Write to the real array, and record what it now holds."""
        recorder = self.recorder
        if self.owner is CALLER or self.viewed is not None:
            recorder.give_up("it writes in place to an argument or to a view of an array")
        if any(isinstance(operand, Box) and not isinstance(operand, StandIn) for operand in operands):
            recorder.give_up("it writes a tensor into a plain array")
        new = new_value(self.snapshot()) if recorder.active else None
        mutate()
        if recorder.active:
            self.index = recorder.index_of(ew.cast(new, dtype=self.dtype))
            self.version += 1
            if self.owner is not None:
                recorder.wrote(self.owner, self.index)

    def __setitem__(self, key: Any, value: Array) -> None:
        parts = key if type(key) is tuple else (key,)
        store = lambda: self.value.__setitem__(tuple(map(plain, parts)), plain(value))
        self._mutate(lambda old: setitem(old, key, value), store, value, *parts)

    __iadd__, __isub__ = _in_place(ew.add, operator.iadd), _in_place(ew.subtract, operator.isub)
    __imul__, __itruediv__ = _in_place(ew.multiply, operator.imul), _in_place(ew.divide, operator.itruediv)
    __ipow__, __imatmul__ = _in_place(ew.power, operator.ipow), _in_place(operator.matmul, operator.imatmul)
    __imod__ = _in_place(operator.mod, operator.imod)
    __ifloordiv__ = _in_place(operator.floordiv, operator.ifloordiv)
    __iand__, __ior__ = _in_place(operator.and_, operator.iand), _in_place(operator.or_, operator.ior)
    __ixor__ = _in_place(operator.xor, operator.ixor)

    def view(self, *args: Any) -> Array:
        return self.concrete(".view").view(*args)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.concrete("conversion to an ndarray"), dtype=dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.concrete(f".{name}"), name)

    def __deepcopy__(self, memo: Any = None) -> Array:
        return self.snapshot()

    __copy__ = __deepcopy__


CALLER = object()


def plain(x: Any) -> Any:
    return x.value if isinstance(x, StandIn) else x


def _is_view_of(view: np.ndarray, array: Any) -> bool:
    return view.base is not None and type(array) is np.ndarray and np.may_share_memory(view, array)
