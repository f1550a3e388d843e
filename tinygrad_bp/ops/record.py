"""The operation record: everything the package knows about one operation, declared once.

A rule is `rule(g, out, *inputs, **settings)`: given the gradient `g` of the output, it returns the gradient
of one input. It uses only operators and other operations, so what it is fed decides what it yields: floats
give scalar backpropagation, arrays eager backpropagation, tensors higher derivatives, staged arrays a
program to compile, and symbols an equation.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy import ndarray

Array = Any  # a number, an ndarray or a Box
Shape = tuple[int, ...]
Rule = Callable[..., Array]
Kind = Literal["elementwise", "linear", "bilinear", "general"]

NUMBERS = frozenset({float, int, bool})
OPERATIONS: dict[str, "Op"] = {}  # the built-in operations, by name


class Box:
    """A value that intercepts the operations applied to it.

    Boxes nest. An operation goes to the argument with the highest level, which takes off the boxes of that
    level, applies the operation to what is inside, and boxes the result.
    """

    __slots__ = ()
    level: int

    def apply(self, op: "Op", args: Sequence[Array], settings: dict[str, Any]) -> Array:
        raise NotImplementedError

    def concrete(self, purpose: str) -> Any:
        """The plain number or array inside every box, needed for `purpose`. Never write to it."""
        raise NotImplementedError

    def snapshot(self) -> Array:
        """The present value, safe from later writes."""
        return self

    @property
    def differentiated(self) -> bool:
        """Whether taking the value out of its box would lose a derivative."""
        return False


class Op:
    """A name, a NumPy kernel and one derivative rule per argument (None where there is no derivative).

    Arrays are passed by position and settings by keyword. The options:

    kind     "elementwise" (the Jacobian is diagonal), "linear" (in all its arguments together),
             "bilinear" (in each apart) or "general". Forward mode and batching follow from it.
    scalar   the kernel for Python numbers, where one is faster than NumPy's.
    joint    one rule that returns every argument's gradient, in place of `rules`.
    pooled   the summed gradient of many uses of one first argument, from a list of (g, inputs, settings).
    batch    `batch(args, batched, **settings)` for vmap; batch axes come first.
    fused    the kernel is itself written in operations, so the compiler and vmap can look inside it.
    view     the kernel only changes shape and strides.
    saves    False if the rules read neither the output nor the first input, and both may be large.
    zeros    "selects" if the rule passes g to some elements and nothing to the rest; "routes" if it only
             moves and adds g. See engine/masks.py.
    reach    `reach(live, *inputs, **settings)`: which inputs feed the live outputs (row-wise kernels).
    """

    __slots__ = (
        "name", "kernel", "rules", "kind", "scalar", "joint", "pooled", "batch", "fused", "view", "saves",
        "zeros", "reach", "differentiable",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Array],
        *rules: Rule | None,
        kind: Kind = "general",
        scalar: Callable[..., Any] | None = None,
        joint: Rule | None = None,
        pooled: Rule | None = None,
        batch: Rule | None = None,
        fused: bool = False,
        view: bool = False,
        saves: bool = True,
        zeros: Literal["selects", "routes"] | None = None,
        reach: Rule | None = None,
    ) -> None:
        self.name = name
        self.kernel = kernel
        self.rules: tuple[Any, ...] = rules
        self.kind = kind
        self.scalar = scalar
        self.joint = joint
        self.pooled = pooled
        self.batch = batch
        self.fused = fused
        self.view = view
        self.saves = saves
        self.zeros = zeros
        self.reach = reach
        self.differentiable = joint is not None or any(rules)

    def __call__(self, *args: Array, **settings: Any) -> Array:
        top = None
        numbers_only = True
        for arg in args:
            kind = type(arg)
            if kind is ndarray:
                numbers_only = False
            elif kind not in NUMBERS:
                numbers_only = False
                if isinstance(arg, Box) and (top is None or arg.level > top.level):
                    top = arg
        if top is not None:
            return top.apply(self, args, settings)
        if numbers_only and self.kind == "elementwise" and not settings:
            return self.on_numbers(*args)
        return self.kernel(*args, **settings) if settings else self.kernel(*args)

    def on_numbers(self, *numbers: float) -> Any:
        """Python numbers in and out (so float32 is not widened), following IEEE as NumPy does."""
        if self.scalar is not None:
            try:
                result = self.scalar(*numbers)
                if type(result) is not complex:
                    return result
            except (ArithmeticError, ValueError):
                pass
        with np.errstate(all="ignore"):
            return np.asarray(self.kernel(*map(np.asarray, numbers))).item()

    def __repr__(self) -> str:
        return f"<operation {self.name}>"


def declare(name: str, kernel: Callable[..., Array], *rules: Rule | None, **options: Any) -> Op:
    """Make a built-in operation and list it in OPERATIONS."""
    if name in OPERATIONS:
        raise ValueError(f"An operation named {name!r} is already declared; choose another name.")
    OPERATIONS[name] = Op(name, kernel, *rules, **options)
    return OPERATIONS[name]


def shape_of(x: Array) -> Shape:
    try:
        return x.shape
    except AttributeError:
        return () if type(x) in NUMBERS else as_array(x).shape


def dtype_of(x: Array) -> np.dtype:
    try:
        return x.dtype
    except AttributeError:
        return as_array(x).dtype


def as_array(x: Array) -> Array:
    """A box as it is, a list that holds boxes stacked into one, and anything else as an ndarray."""
    if isinstance(x, Box):
        return x
    if type(x) in (list, tuple) and holds_box(x):
        return np.stack([as_array(item) for item in x])
    return np.asarray(x)


def holds_box(items: Sequence[Any]) -> bool:
    return any(isinstance(x, Box) or (isinstance(x, (list, tuple)) and holds_box(x)) for x in items)


def concrete(x: Array, purpose: str) -> Any:
    return x.concrete(purpose) if isinstance(x, Box) else x
