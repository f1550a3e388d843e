"""Operations that users declare. Their kernels and rules are arbitrary code, so nothing is taken on trust."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ops.record import NUMBERS, Array, Box, Op, Rule, Shape, dtype_of, shape_of
from ..ops.shapes import broadcast_op
from .storage import real_array, snapshot
from .tensor import as_operand
from .tree import flatten


class Primitive(Op):
    """An operation that checks how it is called."""

    __slots__ = ()

    def __call__(self, *args: Array, **settings: Any) -> Array:
        if len(args) != len(self.rules):
            raise TypeError(
                f"{self.name} has {len(self.rules)} rule(s) but was called with {len(args)} positional "
                "argument(s). Give a rule for each (None for no derivative), and settings by keyword."
            )
        for key, setting in settings.items():
            if any(isinstance(leaf, Box) for leaf in flatten(setting)[0]):
                raise TypeError(
                    f"{self.name} got a tensor for the keyword {key!r}, which has no rule; pass it by "
                    "position."
                )
            if isinstance(setting, np.ndarray):
                settings[key] = setting.copy()
        return super().__call__(*args, **settings)


def _private(x: Array) -> Array:
    """A copy that the user's code may write to or keep."""
    if isinstance(x, Box):
        return x.snapshot()
    return x if type(x) in NUMBERS or isinstance(x, np.generic) else np.array(x)


def _common_shape(inputs: Sequence[Array]) -> Shape | None:
    try:
        return np.broadcast_shapes(*map(shape_of, inputs))
    except ValueError:
        return None


def _guarded_kernel(name: str, kernel: Callable[..., Array], elementwise: bool, smooth: bool) -> Rule:
    def guarded(*inputs: Array, **settings: Any) -> Array:
        out = kernel(*[np.array(x) if type(x) not in NUMBERS else x for x in inputs], **settings)
        if isinstance(out, Box):
            if out.differentiated:
                raise TypeError(
                    f"The kernel of {name} uses a tensor that is being differentiated but is not one of its "
                    "arguments, so that gradient would be lost. Pass it as an argument, with a rule."
                )
            out = out.concrete(f"the kernel of {name}")
        if out is None or isinstance(out, (tuple, dict)):
            raise TypeError(
                f"The kernel of {name} returned {type(out).__name__}, but must return one array. Stack "
                "several results, or declare a primitive for each."
            )
        out = np.array(real_array(out))  # the kernel may reuse its buffer
        if elementwise and out.shape != _common_shape(inputs):
            raise ValueError(
                f"{name} is declared elementwise, but turned shapes {list(map(shape_of, inputs))} into "
                f"{out.shape}. Declare it with elementwise=False."
            )
        floats = [x for x in inputs if dtype_of(x).kind == "f"]
        if smooth and floats and out.dtype.kind != "f":  # integers carry no gradient
            out = out.astype(np.result_type(*floats))
        return out

    guarded.__wrapped__ = kernel  # type: ignore[attr-defined]
    return guarded


def _guarded_rule(name: str, index: int, rule: Rule, elementwise: bool) -> Rule:
    def guarded(g: Array, out: Array, *inputs: Array, **settings: Any) -> Array:
        if elementwise and shape_of(g) != shape_of(out):  # forward mode passes an input's tangent
            g = broadcast_op(g, shape=shape_of(out))
        gradient = rule(*map(_private, (g, out, *inputs)), **settings)
        if gradient is None or isinstance(gradient, tuple):
            raise TypeError(
                f"Rule {index} of {name} returned {type(gradient).__name__}, but must return the gradient of "
                f"argument {index}. Give one rule for each argument, or None in place of a rule."
            )
        gradient = as_operand(snapshot(gradient))
        given, expected = shape_of(gradient), shape_of(out if elementwise else inputs[index])
        if given != expected and not given == shape_of(out) == _common_shape(inputs):
            raise ValueError(
                f"Rule {index} of {name} returned shape {given}, but must return shape {expected}. Sum, "
                "reshape or np.broadcast_to the result."
            )
        return gradient

    guarded.__wrapped__ = rule  # type: ignore[attr-defined]
    return guarded


def primitive(name: str, kernel: Callable[..., Array], *rules: Rule | None, elementwise: bool = False) -> Op:
    """A new operation from a NumPy kernel and one derivative rule per argument.

    `kernel(*arrays, **settings)` may be any pure function that returns one array. A rule is
    `rule(g, out, *inputs, **settings)` and returns its argument's gradient, given the output's gradient `g`;
    None stands for an argument with no derivative. Rules written with operators and NumPy's functions also
    give higher derivatives, forward mode and vmap. `elementwise` promises that each output element depends
    only on the matching input elements.
    """
    if not isinstance(name, str) or not callable(kernel):
        raise TypeError(
            f"primitive takes a name, a kernel and its rules, but began with {name!r} and {kernel!r}."
        )
    if not rules or not all(rule is None or callable(rule) for rule in rules):
        raise TypeError(
            f"{name} needs one rule per argument, each a function rule(g, out, *inputs) or None, but got "
            f"{rules!r}."
        )
    return Primitive(
        name,
        _guarded_kernel(name, kernel, elementwise, smooth=any(rules)),
        *[rule and _guarded_rule(name, index, rule, elementwise) for index, rule in enumerate(rules)],
        kind="elementwise" if elementwise else "general",
    )
