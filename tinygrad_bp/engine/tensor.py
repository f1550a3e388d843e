"""The Tensor: a handle on an array and on the node that made it."""

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

from ..ops import elementwise as ew
from ..ops.arraylike import ArrayLike
from ..ops.indexing import setitem
from ..ops.mode import TENSOR_LEVEL, VALUE_LEVEL, current, unusual
from ..ops.products import matmul
from ..ops.record import NUMBERS, Array, Box, Op, Shape, concrete, dtype_of, shape_of
from ..ops.shapes import broadcast_to
from .backward import backpropagate
from .graph import Node, leaf_node
from .slicing import overwritten, piece_of
from .storage import Gradient, Storage, real_array, snapshot

_FLOAT = np.dtype(float)
_new = object.__new__


def _in_place(function: Callable[..., Array]) -> Any:
    def method(self: "Tensor", other: Array) -> "Tensor":
        result = function(self, other)
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ValueError(
                f"An in-place operation cannot turn {self.dtype}{list(self.shape)} into "
                f"{result.dtype}{list(result.shape)}. Write `y = y + v` in place of `y += v`."
            )
        self._update(result if result.dtype == self.dtype else ew.cast(result, dtype=self.dtype))
        return self

    return method


class Tensor(Storage, ArrayLike):
    """An array that records the operations applied to it, so that `backward()` can differentiate them.

    The data is copied. Operators, methods and NumPy's own functions all work on it.
    """

    __slots__ = ("_node", "_name", "_tangent", "_depth", "level")
    _node: Node | None  # None for a constant
    _name: str | None
    _tangent: Array  # set only in forward mode
    _depth: int  # how many transforms were running when the handle was made

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None
    ) -> None:
        if isinstance(data, Box):
            if data.differentiated:
                data.leave_graph("Tensor(t)")  # type: ignore[attr-defined]
            value = unboxed(ew.stop_gradient(data))
        else:
            value = np.array(real_array(data), order="C")
        if dtype is None and requires_grad and dtype_of(value).kind != "f":
            dtype = np.float64
        if dtype is not None or type(value) in NUMBERS:
            value = ew.astype(value, dtype_of(value) if dtype is None else dtype)
        self.become(as_tensor(value))
        self._name = name
        self._depth = current.mode.transforms
        recorder = current.mode.recorder
        if recorder is not None:
            recorder.created(self)
        self.requires_grad = requires_grad

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        """Compute an operation and, if a gradient can flow through it, record it."""
        level, mode = self.level, current.mode
        plain = eager = mode.recorder is None  # `plain`: no input is a box, so the kernel can be called
        inputs: list[Array] = []
        parents = []
        foreign = names = None
        tracked = False
        for arg in args:
            parent = None
            if isinstance(arg, Tensor) and arg.level == level:
                parent = arg._node
                if parent is not None:
                    tracked = True
                elif arg._name is not None:
                    names = {**(names or {}), len(inputs): arg._name}
                arg = arg._value if eager and not arg._lent else arg.read()
                if level and isinstance(arg, Box):
                    plain = False
            elif type(arg) in NUMBERS:
                pass
            elif type(arg) is ndarray or not isinstance(arg, Box):
                foreign = [*foreign, len(inputs)] if foreign else [len(inputs)]
                arg = real_array(arg)
            elif arg.level == VALUE_LEVEL:
                return op(*map(_value_as_tensor, args), **settings)
            else:  # a lower level's value, which is a constant to this one
                arg = arg.snapshot()
                plain = plain and type(arg) is ndarray
            inputs.append(arg)
            parents.append(parent)
        if tracked and None in op.rules:
            parents = [parent if rule else None for parent, rule in zip(parents, op.rules)]
            tracked = any(parents)
        tracked = tracked and op.differentiable and level >= mode.lowest_level
        if foreign and tracked:  # their owners may write to them before the backward pass
            for index in foreign:
                inputs[index] = snapshot(inputs[index])

        compute = op.kernel if plain else op
        out = compute(*inputs, **settings) if settings else compute(*inputs)

        if type(out) in NUMBERS:
            out = np.asarray(out)
        node = None
        if tracked and (dtype := out.dtype).kind == "f":
            node = Node(op, inputs, settings, out, parents, out.shape, dtype, mode.scope, names)
        if mode.observer is not None:
            mode.observer.forward(op, inputs, settings, out, node)
        if node is None:
            return as_tensor(out)
        if not op.saves:
            node.inputs, node.out = [None, *inputs[1:]], None
        return make(out, node, level)

    def backward(self, gradient: Array | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor to the `.grad` of every leaf it depends on.

        A tensor with several elements needs `gradient`, the weight of each. The saved arrays are freed
        unless `retain_graph` is set.
        """
        if self.level != TENSOR_LEVEL:
            raise RuntimeError("backward() was called on a value from inside a transform; use tb.grad there.")
        if self._node is None:
            raise RuntimeError(
                "backward() was called on a tensor that depends on no tensor with requires_grad=True, "
                "or that was computed under no_grad."
            )
        node = self._node
        if gradient is not None:
            gradient = self._conformed(gradient, "The gradient passed to backward()")
        elif not node.shape:
            gradient = node.dtype.type(1)
        elif self.size == 1:
            gradient = np.ones(node.shape, node.dtype)
        else:
            raise ValueError(
                f"backward() needs a single number, but the shape is {self.shape}. Reduce it with .sum() or "
                ".mean(), or pass a gradient of that shape."
            )
        scalars = []
        for leaf, total in backpropagate({node: gradient}, free=not retain_graph).items():
            if isinstance(leaf.gradient, Gradient):
                leaf.gradient.accumulate(total)
            else:
                scalars.append((leaf.gradient, total))
        node.finished = True
        if scalars:
            scalars[0][0].backward_from(scalars)

    # What it holds

    @property
    def shape(self) -> Shape:
        try:
            return self._value.shape
        except AttributeError:  # a Value's tensor holds a float
            return ()

    @property
    def dtype(self) -> np.dtype:
        try:
            return self._value.dtype
        except AttributeError:
            return _FLOAT

    @property
    def holds_array(self) -> bool:
        """Whether this is an ordinary handle on a plain array, with no other level inside."""
        return type(self).apply is Tensor.apply and isinstance(self._value, (ndarray, np.generic))

    @property
    def is_leaf(self) -> bool:
        return self.level == TENSOR_LEVEL and (self._node is None or self._node.op is None)

    @property
    def name(self) -> str | None:
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self._node is not None:
            self._node.name = name

    @property
    def data(self) -> Array:
        """The values as an ndarray: writable on a leaf, read-only otherwise."""
        if self.is_leaf:
            return self.lend()
        value = unboxed(self.detach())
        if isinstance(value, Box):
            return value.snapshot()
        return np.broadcast_to(value, self.shape)  # a read-only view

    @data.setter
    def data(self, value: Array) -> None:
        if not self.is_leaf:
            raise ValueError(".data is read-only on the result of an operation; assign with y[...] = v.")
        if value is not self._value:
            self.write(
                self._conformed(value if shape_of(value) else broadcast_to(value, self.shape), ".data")
            )

    @property
    def requires_grad(self) -> bool:
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if bool(required) == self.requires_grad:
            return
        if not self.is_leaf:
            raise ValueError("requires_grad can be changed only on a leaf; use .detach() on a result.")
        if self.dtype.kind != "f":
            raise TypeError(f"A tensor of {self.dtype} cannot require a gradient; give it a float dtype.")
        self._node = leaf_node(self.shape, self.dtype, Gradient(), self._name) if required else None

    def requires_grad_(self, required: bool = True) -> "Tensor":
        self.requires_grad = required
        return self

    @property
    def gradient(self) -> Gradient | None:
        """Where `.grad` is kept, if anywhere."""
        return None if self._node is None else self._node.gradient

    @property
    def grad(self) -> Array | None:
        """The accumulated gradient, as a writable ndarray, or None."""
        gradient = self.gradient
        return None if gradient is None or gradient.read() is None else gradient.lend()

    @grad.setter
    def grad(self, value: Array | None) -> None:
        gradient = self.gradient
        if gradient is not None:
            if value is None or value is not gradient._value:
                gradient.replace(None if value is None else self._conformed(value, ".grad"))
        elif value is not None:
            raise ValueError("This tensor keeps no gradient; set requires_grad=True or call .retain_grad().")

    def retain_grad(self) -> None:
        """Keep this intermediate result's gradient in `.grad`, as a leaf does."""
        if self._node is None:
            raise RuntimeError(
                "retain_grad() needs a tensor that requires a gradient; this one is a constant."
            )
        if self._node.gradient is None:
            self._node.gradient = Gradient()

    def _conformed(self, value: Array, what: str) -> Array:
        """A private copy of `value` in this tensor's dtype, outside every graph."""
        value = unboxed(ew.stop_gradient(snapshot(value)))
        if isinstance(value, Tensor):
            raise RuntimeError(f"{what} cannot be written under vmap, where it would differ along the batch.")
        if shape_of(value) != self.shape:
            raise ValueError(f"{what} must have the tensor's shape {self.shape}, but has {shape_of(value)}.")
        if type(value) in NUMBERS or value.dtype != self.dtype:
            if dtype_of(value).kind == "f" != self.dtype.kind:
                raise TypeError(
                    f"{what} holds {self.dtype}, so floats would be truncated; convert them first."
                )
            value = ew.cast(value, dtype=self.dtype)
        return value

    # Leaving the graph

    @property
    def differentiated(self) -> bool:
        node = self._node
        if node is not None and self.level >= current.mode.lowest_level:
            if node.op is None or not (node.freed or hasattr(node, "finished")):
                return True
        return isinstance(self._value, Box) and self._value.differentiated

    def concrete(self, purpose: str) -> Any:
        return concrete(self.read(), purpose)

    def for_numpy(self, purpose: str) -> np.ndarray:
        return np.broadcast_to(self.concrete(purpose), self.shape)  # read-only

    def detach(self) -> "Tensor":
        """The same values as a constant, through which no derivative of any order flows."""
        return ew.stop_gradient(self)

    def numpy(self) -> np.ndarray:
        """A copy of the values, outside the graph."""
        return np.array(self.concrete(".numpy()"))

    def snapshot(self) -> Array:
        if self._node is None and self.level == TENSOR_LEVEL:
            return self.read()
        return make(self.read(), self._node, self.level)

    # Assignment gives the handle a new value; nodes never change.

    def become(self, other: "Tensor") -> None:
        """Make this handle stand for what `other` stands for."""
        self._value, self._lent, self._node, self.level = other._value, other._lent, other._node, other.level
        self._tangent = getattr(other, "_tangent", None)
        if type(self).apply is not type(other).apply:  # forward mode and vmap have handles of their own
            self.__class__ = type(other)

    def _has_derivative(self) -> bool:
        return not self._node.freed if self._node else getattr(self, "_tangent", None) is not None

    def _update(self, result: "Tensor") -> None:
        if self.is_leaf and not result.requires_grad and result.level == TENSOR_LEVEL:
            self.write(result.read())
        elif self.is_leaf and self.requires_grad:
            raise RuntimeError(
                "A leaf that requires a gradient cannot be changed in place while a graph is recorded. "
                "Do it under `with tb.no_grad():`, or work on `y = x.copy()`."
            )
        elif self.level < current.mode.lowest_level and self._has_derivative():
            raise RuntimeError(
                "Changing a result in place under no_grad would cut it from its graph. Do it outside "
                "no_grad, or on y.detach()."
            )
        elif result.level > self.level and self._depth < current.mode.transforms:
            raise RuntimeError(
                "A tensor from outside a transform (grad, jvp, vmap...) cannot be changed in place by a "
                "value from inside it. Return the value, work on a .copy(), or assign to .data, which drops "
                "the gradient."
            )
        else:
            recorder = current.mode.recorder
            if recorder is not None:
                recorder.rebound(self)
            retained = not self.is_leaf and self.gradient is not None
            self.become(result)
            if retained and self.requires_grad:
                self.retain_grad()

    def __setitem__(self, key: Any, value: Array) -> None:
        if getrefcount(self) <= _UNNAMED:
            raise TypeError(
                "This assignment would change only a temporary copy: indexing, reshape and .T do not give "
                "views. Write y[i, j] = v in place of y[i][j] = v."
            )
        result = overwritten(self, key, value)
        self._update(setitem(self, key, value) if result is None else result)

    __getitem__ = piece_of

    __iadd__, __isub__, __imul__ = _in_place(ew.add), _in_place(ew.subtract), _in_place(ew.multiply)
    __itruediv__, __ipow__, __imatmul__ = _in_place(ew.divide), _in_place(ew.power), _in_place(matmul)

    def __deepcopy__(self, memo: Any = None) -> "Tensor":
        """A copy of a leaf is a new leaf. A copy of a result stays in the graph."""
        if not self.is_leaf and (self.level != TENSOR_LEVEL or self.differentiated):
            return self.snapshot()
        restore, state = self.__reduce__()
        return restore(*state)

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is a leaf with the same values, name and gradient."""
        if self.level != TENSOR_LEVEL:
            self.leave_graph("Pickling")
        state = self.numpy(), self.requires_grad, self._name, self.grad if self.is_leaf else None
        return _restore, (type(self), *state)

    def __repr__(self) -> str:
        start = f"{type(self).__name__}("
        parts = [np.array2string(np.asarray(self.concrete("printing")), separator=", ", prefix=start)]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._node is not None:
            parts.append("requires_grad=True" if self._node.op is None else f"op={self._node.op.name}")
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        return f"{start}{', '.join(parts)})"


def make(value: Array, node: Node | None, level: int, kind: type[Tensor] = Tensor) -> Tensor:
    """A handle on `value`, which nobody may write to."""
    tensor = _new(kind)
    tensor._value = value
    tensor._lent = False
    tensor._node = node
    tensor._name = None
    tensor.level = level
    mode = current.mode
    tensor._depth = mode.transforms
    if mode.recorder is not None:
        mode.recorder.created(tensor)
    return tensor


def as_tensor(value: Array) -> Tensor:
    """A tensor as it is, or a constant tensor holding an array that nobody may write to."""
    return value if isinstance(value, Tensor) else make(value, None, TENSOR_LEVEL)


def unboxed(value: Array) -> Array:
    """A constant tensor's array; anything else as it is."""
    if isinstance(value, Tensor) and value._node is None and value.level == TENSOR_LEVEL:
        return value.read()
    return value


def as_operand(value: Any) -> Array:
    """An argument from a lower level, ready for a rule: a number, an ndarray or a box of one."""
    if type(value) in NUMBERS:
        return value
    return unboxed(_value_as_tensor(value)) if isinstance(value, Box) else real_array(value)


def _value_as_tensor(x: Any) -> Array:
    return x.as_tensor() if isinstance(x, Box) and x.level == VALUE_LEVEL else x  # type: ignore[attr-defined]


def tell_observer(op: Op, inputs: Sequence[Array], settings: dict[str, Any], out: Array) -> None:
    """Report an operation that made no node, unless a tensor further in has reported it already."""
    if unusual and current.mode.observer is not None and not isinstance(out, Tensor):
        current.mode.observer.forward(op, inputs, settings, out, None)


def layers(value: Any) -> list[Tensor]:
    """A tensor and those nested inside it, one for each level, with their tangents."""
    if not isinstance(value, Tensor):
        return []
    tangent = getattr(value, "_tangent", None)
    return [value, *layers(value._value), *layers(tangent and tangent[0])]


def _restore(
    kind: type[Tensor], data: np.ndarray, requires_grad: bool, name: str | None, grad: Any
) -> Tensor:
    tensor = object.__new__(kind)
    Tensor.__init__(tensor, data, requires_grad, name=name)
    tensor.grad = grad
    return tensor


class _Probe:
    """Finds the reference count that an object with no name has inside its own __setitem__."""

    def __setitem__(self, key: Any, counts: list[int]) -> None:
        counts.append(getrefcount(self))


def _unnamed_count() -> int:
    counts: list[int] = []
    named = _Probe()
    _Probe()[0] = named[0] = counts
    return counts[0] if counts[0] < counts[1] else 0


_UNNAMED = _unnamed_count()
