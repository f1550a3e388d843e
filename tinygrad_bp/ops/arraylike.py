"""Operators, methods and NumPy's protocols, written once for every kind of box."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import elementwise as ew
from . import indexing, products, shapes
from .dispatch import call_function, call_ufunc
from .record import Array, Box, Shape


def _operator(function: Callable[..., Array]) -> Any:
    return lambda self, other: function(self, other)


def _reflected(function: Callable[..., Array]) -> Any:
    return lambda self, other: function(other, self)


def _unary(function: Callable[..., Array]) -> Any:
    return lambda self: function(self)


def _equality(function: Callable[..., Array]) -> Any:
    comparable = (Box, int, float, np.ndarray, np.generic, list, tuple)
    return lambda self, other: function(self, other) if isinstance(other, comparable) else NotImplemented


def _method(function: Any) -> Any:
    """A NumPy function as a method that also takes PyTorch's `dim=` and `keepdim=`."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Array:
        if "dim" in kwargs:
            kwargs["axis"] = kwargs.pop("dim")
        if "keepdim" in kwargs:
            kwargs["keepdims"] = kwargs.pop("keepdim")
        return call_function(function, (self, *args), kwargs)

    method.__doc__ = f"See np.{function.__name__}."
    return method


class NumberLike(Box):
    """Arithmetic, comparisons and NumPy's functions."""

    __slots__ = ()
    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # `series * tensor` is ours to compute

    __add__, __radd__ = _operator(ew.add), _reflected(ew.add)
    __sub__, __rsub__ = _operator(ew.subtract), _reflected(ew.subtract)
    __mul__, __rmul__ = _operator(ew.multiply), _reflected(ew.multiply)
    __truediv__, __rtruediv__ = _operator(ew.divide), _reflected(ew.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __divmod__, __rdivmod__ = _operator(np.divmod), _reflected(np.divmod)
    __pow__, __rpow__ = ew.raised, _reflected(ew.power)
    __lt__, __le__ = _operator(ew.less), _operator(ew.less_equal)
    __gt__, __ge__ = _operator(ew.greater), _operator(ew.greater_equal)
    __eq__, __ne__ = _equality(ew.equal), _equality(ew.not_equal)
    __neg__, __pos__, __abs__ = _unary(ew.negative), _unary(np.positive), ew.magnitude

    abs, sqrt, exp, log = ew.magnitude, _unary(ew.sqrt), _unary(ew.exp), _unary(ew.log)
    sin, cos, pow = _unary(ew.sin), _unary(ew.cos), ew.raised
    tanh, sigmoid, relu = _unary(ew.tanh), _unary(ew.sigmoid), _unary(ew.relu)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return call_function(function, args, kwargs)

    def item(self, *index: Any) -> Any:
        """The value, or the element at `index`, as a Python number outside the graph."""
        value = np.asarray(self.concrete(".item()"))
        if value.size != 1 and not index:
            raise ValueError(f".item() needs one element, but the shape is {value.shape}. Use .numpy().")
        return value.item(*index)

    def leave_graph(self, purpose: str) -> Any:
        """The plain value, unless that would silently drop a derivative."""
        if self.differentiated:
            raise TypeError(
                f"{purpose} would take a value that is being differentiated out of the graph. To keep the "
                "gradient, use NumPy's functions (np.exp, not math.exp), join tensors with np.stack, and "
                "store into a Tensor, not an ndarray. To drop it, use .item(), .numpy() or .detach()."
            )
        return self.concrete(purpose)

    def __bool__(self) -> bool:
        return bool(self.concrete("a branch on a tensor's value"))

    def __float__(self) -> float:
        return float(np.asarray(self.leave_graph("float()")).item())

    def __int__(self) -> int:
        return int(self.item())

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return math.floor(self.item())

    def __ceil__(self) -> int:
        return math.ceil(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)


class ArrayLike(NumberLike):
    """Adds what only arrays have: shapes, indexing, products and reductions."""

    __slots__ = ()

    __matmul__, __rmatmul__ = _operator(products.matmul), _reflected(products.matmul)
    __and__, __rand__ = _operator(ew.bitwise_and), _reflected(ew.bitwise_and)
    __or__, __ror__ = _operator(ew.bitwise_or), _reflected(ew.bitwise_or)
    __xor__, __rxor__ = _operator(ew.bitwise_xor), _reflected(ew.bitwise_xor)
    __lshift__, __rlshift__ = _operator(ew.left_shift), _reflected(ew.left_shift)
    __rshift__, __rrshift__ = _operator(ew.right_shift), _reflected(ew.right_shift)
    __invert__ = _unary(ew.invert)
    __getitem__ = _operator(indexing.getitem)

    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, argmax, argmin, argsort = map(_method, (np.max, np.min, np.argmax, np.argmin, np.argsort))
    any, all, cumsum, cumprod, nonzero = map(_method, (np.any, np.all, np.cumsum, np.cumprod, np.nonzero))
    ravel, squeeze, swapaxes, repeat, take = map(
        _method, (np.ravel, np.squeeze, np.swapaxes, np.repeat, np.take)
    )
    clip, round, dot, diagonal, trace = map(_method, (np.clip, np.round, np.dot, np.diagonal, np.trace))
    argpartition, searchsorted, put, choose = map(
        _method, (np.argpartition, np.searchsorted, np.put, np.choose)
    )
    conj = conjugate = _unary(np.conjugate)
    real, imag = property(np.real), property(np.imag)

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Array:
        return shapes.transpose(self)

    @property
    def mT(self) -> Array:
        return shapes.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def flatten(self, order: str = "C") -> Array:
        if not isinstance(order, str):
            raise TypeError(f"flatten({order}) is PyTorch's. Use .reshape(len(x), -1) or nn.Flatten().")
        return shapes.reshape(self, -1, order)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"Cannot convert {self.dtype} to {np.dtype(dtype)} under casting={casting!r}.")
        return ew.astype(self, dtype)

    def compress(self, condition: Array, axis: int | None = None) -> Array:
        return np.compress(condition, self, axis)

    def copy(self, order: str = "C") -> Array:
        """A separate handle on the same values, still in the graph."""
        return ew.cast(self, dtype=self.dtype)

    def transpose(self, *axes: Any) -> Array:
        if len(axes) == 2 and self.ndim > 2:
            raise ValueError(
                f"transpose{axes} lists 2 axes of {self.ndim}; as in NumPy it takes the whole new order. "
                f"To exchange two, use .swapaxes{axes}."
            )
        return shapes.transpose(
            self, axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        )

    def view(self, *shape: Any) -> Array:
        raise TypeError("Tensors have no .view(); use .reshape(shape) or .astype(dtype).")

    def tolist(self) -> Any:
        return np.asarray(self.concrete(".tolist()")).tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no length and cannot be iterated; use .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in self.concrete("`in`")

    def __index__(self) -> int:
        return self.concrete("use as a Python integer").__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.leave_graph("Conversion to an ndarray"), dtype=dtype)
