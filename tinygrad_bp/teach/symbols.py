"""Symbols: boxes that write down the operations applied to them. A rule fed with them yields its formula."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..engine.tensor import unboxed
from ..ops.arraylike import ArrayLike
from ..ops.mode import STAGED_LEVEL
from ..ops.record import NUMBERS, OPERATIONS, Array, Box, Op, Shape, dtype_of, shape_of
from ..ops.shapes import broadcast_op

Term = Any  # an Expression or a Python number
MAX_DEPTH = 60  # of one rule's formula, which is what lets the code that reads formulas recurse

array_op = Op("array", lambda values: values)  # a constant array that a rule made


class NoFormula(TypeError):
    """A function needs real numbers: it branches on them, or calls something that has no operation."""


class Expression:
    """An operation on terms, or a variable (whose `op` is None). Equal expressions are one object."""

    __slots__ = ("op", "args", "settings", "shape", "dtype", "depth", "cost", "__weakref__")

    def __init__(
        self, shape: Shape, dtype: Any, op: Any = None, args: Sequence[Term] = (), settings: Any = None
    ) -> None:
        self.shape, self.dtype, self.op, self.args = shape, np.dtype(dtype), op, tuple(args)
        self.settings: dict[str, Any] = settings or {}
        inner = [arg for arg in args if isinstance(arg, Expression)]
        self.depth: int = 1 + max([arg.depth for arg in inner], default=0)
        # How much there is to read: the operations, leaving out those that only change a shape.
        self.cost: int = sum(arg.cost for arg in inner) + (bool(args) and not op.view)

    def with_args(self, args: Sequence[Term]) -> "Expression":
        return express(self.op, args, self.settings, self.shape, self.dtype) if args else self


_made: "weakref.WeakValueDictionary[Any, Expression]" = weakref.WeakValueDictionary()


def _key(thing: Any) -> Any:
    if isinstance(thing, (tuple, list)):
        return tuple(map(_key, thing))
    if isinstance(thing, np.ndarray):
        return thing.shape, thing.dtype, thing.tobytes()
    return repr(thing) if isinstance(thing, (int, float, str, slice, np.dtype)) else id(thing)


def express(op: Op, args: Sequence[Term], settings: dict[str, Any], shape: Shape, dtype: Any) -> Expression:
    key = op, _key(args), _key(sorted(settings.items()))
    return _made.setdefault(key, Expression(shape, dtype, op, args, settings))


def is_number(term: Term) -> bool:
    return not isinstance(term, Expression)


def op_name(term: Term) -> str | None:
    """The name of the built-in operation at the top of a term. A user's may have any name, so it has none."""
    op: Any = getattr(term, "op", None)
    name = getattr(op, "name", "")
    return name if op is not None and OPERATIONS.get(name) is op else None


def parts(*terms: Term) -> Iterator[Expression]:
    """Each distinct expression within the terms, after those inside it."""
    seen: set[Expression] = set()

    def visit(term: Term) -> Iterator[Expression]:
        if not is_number(term) and term not in seen:
            seen.add(term)
            for arg in term.args:
                yield from visit(arg)
            yield term

    for term in terms:
        yield from visit(term)


def rebuilt(term: Term, change: Callable[[Expression], Term]) -> Term:
    """`term` with `change` applied to each of its parts, from the inside out."""
    new: dict[Term, Term] = {}
    for part in parts(term):
        new[part] = change(part.with_args([arg if is_number(arg) else new[arg] for arg in part.args]))
    return term if is_number(term) else new[term]


class Symbol(ArrayLike):
    """A term, with the numbers it stands for. They supply shapes and dtypes, and no rule may look at them."""

    __slots__ = ("term", "value")
    level = STAGED_LEVEL  # below everything, so a rule that itself differentiates works too
    differentiated = True  # so that a NumPy function with no operation is refused

    def __init__(self, term: Term, value: Array) -> None:
        self.term, self.value = term, value

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.value)

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        symbols = [as_symbol(arg) for arg in args]
        with np.errstate(all="ignore"):
            value = op(*[symbol.value for symbol in symbols], **settings)
        term = express(op, [symbol.term for symbol in symbols], settings, shape_of(value), dtype_of(value))
        if term.depth > MAX_DEPTH:
            raise NoFormula(f"Its formula is more than {MAX_DEPTH} operations deep.")
        return Symbol(term, value)

    def concrete(self, purpose: str) -> Any:
        raise NoFormula(f"A symbol has no value for {purpose}.")


def as_symbol(value: Array) -> Symbol:
    value = unboxed(value)
    if isinstance(value, Symbol):
        return value
    if isinstance(value, Box):
        raise NoFormula("It uses a tensor that requires a gradient and is not one of its arguments.")
    if type(value) in NUMBERS:
        return Symbol(value, value)
    array = np.asarray(value)
    if not array.shape:
        return Symbol(array.item(), array)
    if array.size and (array == array.flat[0]).all():
        return Symbol(filled(array.flat[0].item(), array.shape, array.dtype), array)
    return Symbol(express(array_op, (), {"values": array}, array.shape, array.dtype), array)


def filled(term: Term, shape: Shape, dtype: Any) -> Term:
    """`term`, broadcast to `shape`."""
    return term if shape_of(term) == shape else express(broadcast_op, [term], {"shape": shape}, shape, dtype)


def placeholder(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Numbers that any kernel accepts, for when only shapes matter. Square matrices are positive definite."""
    if dtype.kind != "f":
        return np.zeros(shape, dtype)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    return np.broadcast_to(np.asarray(0.25 + 0.5 * np.eye(shape[-1]) if square else 0.5, dtype), shape)


def unguarded(function: Any) -> Any:
    """A kernel or rule without our checks or np.errstate around it. A user's decorators stay."""
    package = lambda f: getattr(f, "__globals__", {}).get("__name__", "").partition(".")[0]
    return inspect.unwrap(function, stop=lambda f: package(f) not in ("tinygrad_bp", "numpy"))


def look_inside(call: Expression) -> Term | None:
    """What the kernel of `call` does, in other operations, or None if it needs real numbers."""
    args = [arg if is_number(arg) else Symbol(arg, placeholder(arg.shape, arg.dtype)) for arg in call.args]
    try:
        term = as_symbol(unguarded(call.op.kernel)(*args, **call.settings)).term
    except Exception:  # a kernel may do anything with its arrays, and fail on symbols in any way
        return None
    inside = set(parts(term)) - set(parts(*call.args))
    return None if any(part.op is call.op for part in inside) else term
