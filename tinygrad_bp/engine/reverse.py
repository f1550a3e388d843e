"""Reverse mode as a transform of functions: vjp, grad and value_and_grad.

Each call records at a level of its own, to which the values of every other level are constants. In
`grad(lambda x: x * grad(lambda y: x * y)(x))`, the inner call therefore varies y alone, although y starts
out equal to x. The inner backward walk runs its rules on the outer call's tensors, which record them in turn.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ops.elementwise import cast, to_number
from ..ops.mode import TENSOR_LEVEL, VALUE_LEVEL, current, fresh_level
from ..ops.record import NUMBERS, Array, Box, dtype_of, shape_of
from .backward import backpropagate
from .graph import Node, leaf_node
from .storage import snapshot
from .tensor import Tensor, make, unboxed
from .tree import Structure, flatten, flatten_like, unflatten


def as_input(value: Any) -> Array:
    """An argument of a transform as a float array, or a box of one, that nobody will write to."""
    if isinstance(value, Box) and value.level == VALUE_LEVEL:
        value = value.as_tensor()  # type: ignore[attr-defined]
    value = snapshot(value)
    if type(value) in NUMBERS or value.dtype.kind != "f":
        return cast(value, dtype=np.dtype(float))
    return value


def as_result(value: Array) -> Array:
    """A float or a fresh array, unless a derivative is still being taken through `value`."""
    if type(value) is np.ndarray and value.ndim:
        return value.copy("K")
    value = unboxed(value)
    if isinstance(value, Box) and value.level >= VALUE_LEVEL:
        return value.snapshot()
    if not shape_of(value) and dtype_of(value) == np.float64:
        return to_number(value)
    return cast(value, dtype=dtype_of(value)) if isinstance(value, Box) else np.array(value)[()]


def handed_over(values: list[Array]) -> list[Array]:
    """`as_result` of each. The list is emptied, so a large array that nothing else holds is not copied."""
    results = []
    while values:
        if type(values[-1]) is np.ndarray and values[-1].size > 4096 and current.mode.recorder is None:
            results.append(make(values.pop(), None, TENSOR_LEVEL).own())
        else:
            results.append(as_result(values.pop()))
    return results[::-1]


def float_dtype(value: Array) -> np.dtype:
    """The dtype of a derivative of `value`."""
    dtype = dtype_of(value)
    return dtype if dtype.kind == "f" else np.dtype(float)


def without_aux(structure: Structure) -> Structure:
    """The structure of the value in a result (value, extra)."""
    if structure is None or structure[1] is not None or len(structure[2]) != 2:
        raise TypeError("With has_aux=True the function must return a pair (value, extra).")
    return structure[2][0]


class Tape:
    """One call of `f` on some leaves, recorded so that gradients can be pulled back through it."""

    def __init__(self, f: Callable[..., Any], primals: Sequence[Any]) -> None:
        leaves, self.input_structure = flatten(tuple(primals))
        values = [as_input(leaf) for leaf in leaves]
        self.inputs = [leaf_node(value.shape, value.dtype) for value in values]
        with fresh_level() as level:
            boxes = [make(value, node, level) for value, node in zip(values, self.inputs)]
            outputs, self.output_structure = flatten(f(*unflatten(self.input_structure, boxes)))
        self.values: list[Array] = []
        self.outputs: list[Node | None] = []
        for output in outputs:
            ours = isinstance(output, Tensor) and output.level == level
            self.values.append(output._value if ours else snapshot(output))
            self.outputs.append(output._node if ours else None)

    def pull_back(self, cotangents: Sequence[Array], masks: Sequence[Array] | None = None) -> list[Array]:
        """The gradient of each input leaf, given one for each output leaf (None for no gradient)."""
        seeds: dict[Node, Array] = {}
        live: dict[Node, Array] = {}
        for index, (node, seed) in enumerate(zip(self.outputs, cotangents)):
            if node is not None and seed is not None:
                if masks is not None:
                    live[node] = live[node] | masks[index] if node in seeds else masks[index]
                seeds[node] = seeds[node] + seed if node in seeds else seed
        found = backpropagate(seeds, live=live)
        return [found[node] if node in found else np.zeros(node.shape, node.dtype) for node in self.inputs]


def conformed(given: Any, like: Array, what: str) -> Array:
    """A tangent or cotangent in the dtype of the value it goes with, whose shape it must have."""
    given = as_input(given)
    if given.shape != shape_of(like):
        raise ValueError(f"{what} has shape {given.shape}, but the value it goes with has {shape_of(like)}.")
    dtype = dtype_of(like)
    return given if given.dtype == dtype or dtype.kind != "f" else cast(given, dtype=dtype)


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a gradient of that result to the gradients of the primals."""
    tape = Tape(f, primals)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        given = flatten_like(tape.output_structure, cotangent, "The cotangent")
        seeds = [conformed(seed, value, "The cotangent") for seed, value in zip(given, tape.values)]
        return unflatten(tape.input_structure, handed_over(tape.pull_back(seeds)))

    return unflatten(tape.output_structure, map(as_result, tape.values)), pullback


def with_respect_to(
    f: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """`f` as a function of the arguments that `argnums` picks, and those arguments."""
    picked = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-len(args) <= index < len(args) for index in picked):
        raise TypeError(f"argnums={argnums} names a positional argument, but only {len(args)} were passed.")
    if len({index % len(args) for index in picked}) < len(picked):
        raise ValueError(f"argnums={argnums} names an argument twice; name each once.")

    def partial(*chosen: Any) -> Any:
        full = list(args)
        for index, value in zip(picked, chosen):
            full[index] = value
        return f(*full, **kwargs)

    return partial, [args[index] for index in picked]


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns both `f`'s value, which must be one number, and its gradient.

    With `has_aux`, `f` returns (value, extra) and the result is ((value, extra), gradient).
    """

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        tape = Tape(*with_respect_to(f, argnums, args, kwargs))
        structure = tape.output_structure
        if has_aux:
            structure = without_aux(structure)
        if structure is not None or shape_of(tape.values[0]):
            found = f"shape {shape_of(tape.values[0])}" if structure is None else f"a {structure[0].__name__}"
            raise TypeError(
                f"grad needs a function that returns one number, but it returned {found}. Sum the result, or "
                "use tb.jacobian or tb.vjp."
            )
        seed = dtype_of(tape.values[0]).type(1)
        gradients = unflatten(tape.input_structure, handed_over(tape.pull_back([seed])))
        value = unflatten(tape.output_structure, map(as_result, tape.values))
        return value, gradients if isinstance(argnums, Sequence) else gradients[0]

    return evaluate


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of `f` as a function of its arguments. With `has_aux`, it returns (gradient, extra)."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
