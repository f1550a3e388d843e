"""The Value: one number that remembers how it was computed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.arraylike import NumberLike
from ..ops.dispatch import FUNCTIONS
from ..ops.elementwise import add, multiply, subtract
from ..ops.mode import TENSOR_LEVEL, VALUE_LEVEL, current, unusual
from ..ops.record import Array, Box, Op, concrete, dtype_of, shape_of
from .graph import leaf_node, reverse_order, serials
from .tensor import Tensor, make

REAL = (float, int, np.floating, np.integer, np.bool_)
UNREACHED = float("0")  # this very object marks a gradient that nothing was sent to
_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "relu": "ReLU"}
_new = object.__new__


def _arithmetic(op: Op) -> Any:
    """`Value.apply` for the commonest operations, without its loops: five times faster."""
    compute: Any = op.scalar

    def method(self: "Value", other: Array) -> Array:
        if type(other) is not Value or unusual:
            if type(other) not in (float, int) or unusual:
                return op(self, other)
            other = Constant(other)
        x, y = self.data, other.data
        result = _new(Value)
        result.data = out = compute(x, y)
        result.grad = 0.0
        result.op = op
        result.parents = (self, other)
        result.saved = (out, x, y)
        result.serial = next(serials)
        return result

    return method


class Value(NumberLike):
    """A scalar in a graph. `.data` is its value, and after `backward()` `.grad` is its gradient.

    Arithmetic follows IEEE as NumPy does: log(0) is -inf and sqrt(-1) is NaN.
    """

    __slots__ = ("data", "grad", "op", "parents", "saved", "serial", "_name", "_finished", "__dict__")
    level = VALUE_LEVEL
    shape, ndim, size, dtype = (), 0, 1, np.dtype(float)
    op: Any  # None for a leaf
    parents: Sequence["Value"]
    saved: tuple[float, ...]  # the output and the inputs, as they were when it was computed

    def __init__(self, data: Any, name: str | None = None, *, label: str | None = None) -> None:
        self.data = float(data) if issubclass(type(data), REAL) else self._held(data)
        self.grad = 0.0
        self.op = None
        self.parents = ()
        self.serial = 0
        if name is not None or label is not None:
            self._name = label if name is None else name

    def _held(self, data: Any) -> Any:
        """A float, or the compiler's stand-in for one."""
        if getattr(data, "shape", None) != ():
            raise TypeError(
                f"A Value holds one real number, but got {type(data).__name__}. For arrays use Tensor."
            )
        tape = _tape()
        return tape.hold(self, data) if tape is not None and _is_stand_in(data) else float(data)

    __add__, __sub__, __mul__ = _arithmetic(add), _arithmetic(subtract), _arithmetic(multiply)

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        parents, inputs = [], []
        for arg in args:
            if op.kind != "elementwise" or settings or not (isinstance(arg, _SCALARS) or _is_stand_in(arg)):
                if op.kind == "elementwise" and not settings and any(map(_holds_objects, args)):
                    return _each_object(op, args)
                return op(*[arg.as_tensor() if isinstance(arg, Value) else arg for arg in args], **settings)
            parent = arg if isinstance(arg, Value) else Constant(arg)
            parents.append(parent)
            inputs.append(float(parent.data) if issubclass(type(parent.data), REAL) else parent.data)
        out = op(*inputs)
        if type(out) is not float and dtype_of(out).kind == "b":
            return out
        mode = current.mode
        result = Value(out)
        if op.differentiable and mode.lowest_level <= VALUE_LEVEL:
            result.op = op
            result.parents = tuple(parents)
            result.saved = (result.data, *inputs)
            result.serial = next(serials)
        if mode.observer is not None:
            mode.observer.forward(op, inputs, settings, out, None if result.op is None else result)
        return result

    def backward(self) -> None:
        """Set `.grad` on every Value this one depends on. Leaves accumulate; the rest start afresh."""
        self.backward_from([(self, 1.0)])
        self.finished()

    def finished(self) -> "Value":
        """Allow `float(self)`: no gradient is waiting to flow through it."""
        self._finished = True
        return self

    @staticmethod
    def backward_from(seeds: Sequence[tuple["Value", Array]]) -> None:
        order = [value for value in reverse_order([value for value, _ in seeds]) if value.op is not None]
        if (tape := _tape()) is not None:
            return tape.backward(order, seeds)
        for value in order:
            value.grad = UNREACHED
        for value, seed in seeds:
            value.grad += float(seed)
        observer = current.mode.observer
        unrolled = (add, multiply, subtract) if observer is None else ()
        for value in order:
            g, op = value.grad, value.op
            if g is UNREACHED:  # on a branch that was not taken, where a slope may be NaN
                continue
            if op in unrolled:  # `_send` without its loop and its care: these rules never raise
                left, right = value.parents
                left_rule, right_rule = op.rules
                out, x, y = value.saved
                left.grad += left_rule(g, out, x, y)
                right.grad += right_rule(g, out, x, y)
            else:
                value._send(observer)

    def _send(self, observer: Any) -> None:
        """The chain rule: add to each parent's gradient what the rule makes of this Value's."""
        op = self.op
        for index, (rule, parent) in enumerate(zip(op.rules, self.parents)):
            if rule is None or type(parent) is Constant:
                continue
            if op.zeros == "selects" and not evaluate_rule(rule, 1.0, self.saved):
                continue
            gradient = evaluate_rule(rule, self.grad, self.saved)
            if observer is not None:
                observer.backward(self, index, self.grad, gradient)
            parent.grad += gradient

    def as_tensor(self) -> Tensor:
        """This Value as a leaf of a tensor graph, promoting as a Python float does."""
        recorder = current.mode.recorder
        if recorder is not None:
            recorder.give_up("it mixes Values with arrays")
        return make(float(self.data), leaf_node((), self.dtype, self, self.name), TENSOR_LEVEL)

    def detach(self) -> "Value":
        return Value(self.data)

    def concrete(self, purpose: str) -> float:
        return concrete(self.data, purpose)

    @property
    def differentiated(self) -> bool:
        return not hasattr(self, "_finished") and current.mode.lowest_level <= VALUE_LEVEL

    @property
    def name(self) -> str | None:
        return getattr(self, "_name", None)

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name

    # What micrograd's drawing code reads

    @property
    def label(self) -> str:
        return self.name or ""

    @label.setter
    def label(self, label: str) -> None:
        self._name = label

    @property
    def _prev(self) -> frozenset["Value"]:
        return frozenset(self.parents)

    @property
    def _op(self) -> str:
        return "" if self.op is None else _SYMBOLS.get(self.op.name, self.op.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are leaves with the same data, name and gradient."""
        return Value, (self.data, self.name), (None, {"grad": self.grad})

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"Value(data={self.data}, grad={self.grad}{name})"


# On an array of Values, NumPy looks for a method with the name of the function.
for _ufunc in FUNCTIONS:
    if isinstance(_ufunc, np.ufunc) and "O->O" in _ufunc.types and not hasattr(Value, _ufunc.__name__):
        setattr(Value, _ufunc.__name__, lambda self, ufunc=_ufunc: ufunc(self))


class Constant(Value):
    """A plain number that took part in an operation."""

    __slots__ = ()


_SCALARS = (Value, *REAL)


def evaluate_rule(rule: Any, g: float, saved: Sequence[float]) -> Array:
    """A rule on floats. Where Python raises or turns complex, NumPy gives the IEEE answer."""
    try:
        gradient = rule(g, *saved)
        return gradient if isinstance(gradient, Box) else float(gradient)
    except (ArithmeticError, ValueError, TypeError):
        with np.errstate(all="ignore"):
            return float(rule(np.float64(g), *map(np.float64, saved)))


def _tape() -> Any:
    """The compiler's tape of scalar operations, if it is recording."""
    recorder = current.mode.recorder
    return recorder.tape if recorder is not None and recorder.active else None


def _holds_objects(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == object


def _each_object(op: Op, args: Sequence[Array]) -> np.ndarray:
    """An operation on np.array([a, b]), whose elements are Values, one element at a time."""
    return np.frompyfunc(op, len(args), 1)(*[np.array(arg, object) for arg in args])


def _is_stand_in(x: Any) -> bool:
    return isinstance(x, Box) and x.level < VALUE_LEVEL and not shape_of(x)
