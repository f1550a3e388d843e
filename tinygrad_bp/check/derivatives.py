"""The code under test: a hand-written gradient, or the engine in reverse or forward mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.backward import backpropagate
from ..engine.graph import Node, reverse_order
from ..engine.tensor import Tensor, as_tensor
from ..engine.tree import flatten, flatten_like, unflatten
from ..engine.value import Value
from ..ops.mode import VALUE_LEVEL, changed, no_grad
from ..ops.record import Op, Shape
from .differences import EPS
from .function import Function, Variable, leaf_names, named_parameters, numbers_in, state_preserved

# Inputs pass through this, so that f may assign to them as it may under tb.grad.
ENTRY = Op("input", lambda x: x, lambda g, out, x: g, kind="elementwise", zeros="routes")


class MalformedGradient(Exception):
    """The gradient is wrong before any number is compared."""

    def __init__(self, message: str, mistake: str | None = None) -> None:
        super().__init__(message)
        self.mistake = mistake


class NotDifferentiated(Exception):
    """A hand-written gradient gave None for an integer input."""


def precision_of(array: np.ndarray) -> float:
    return max(float(np.finfo(array.dtype).eps), EPS) if array.dtype.kind == "f" else EPS


class Derivative:
    """A function's values, and what some code claims of its Jacobian."""

    mode = "reverse"

    def __init__(self, function: Function) -> None:
        self.function = function
        self.x = function.x
        self.variables = function.variables
        self.claim_eps = EPS

    def start(self) -> None:
        """Call f for the first time. Unlike at the probes, an error here is the caller's to see."""
        leaves, self.structure = flatten(self.call(self.function.split(self.x)))
        if not leaves:
            raise TypeError("f returned nothing. It must return a number, an array or a tree of them.")
        arrays = [numbers_in(leaf) for leaf in leaves]
        self.outputs: list[Variable] = []
        for name, array in zip(leaf_names(self.structure, "output"), arrays):
            start = self.outputs[-1].span.stop if self.outputs else 0
            self.outputs.append(
                Variable(name, array.shape, slice(start, start + array.size), array.dtype, False)
            )
        self.value = np.concatenate([array.ravel() for array in arrays], dtype=float)
        self.value_eps = max(map(precision_of, arrays))
        self.evaluations = 1

    def call(self, arrays: Sequence[np.ndarray]) -> Any:
        raise NotImplementedError

    def pull(self, point: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        """`cotangents @ Jacobian`, one row at a time."""
        raise NotImplementedError

    def push(self, point: np.ndarray, tangent: np.ndarray) -> np.ndarray:
        """`Jacobian @ tangent`."""
        raise NotImplementedError

    def change(self, point: np.ndarray) -> np.ndarray:
        """f(point) - f(x); NaN if the point lies outside f's domain, however f shows that."""
        self.evaluations += 1
        try:
            result = self.call(self.function.split(point))
            if isinstance(result, float) and self.value.size == 1:
                return result - self.value
            values = np.concatenate([numbers_in(leaf).ravel() for leaf in flatten(result)[0]], dtype=float)
            if values.size == self.value.size:
                return values - self.value
        except Exception:
            pass
        return np.full(self.value.shape, np.nan)

    def per_output(self, cotangent: np.ndarray) -> list[np.ndarray]:
        return [cotangent[output.span].reshape(output.shape).copy() for output in self.outputs]


class HandWritten(Derivative):
    """`grad(*inputs)` or `vjp(g, *inputs)`, on plain arrays."""

    def __init__(self, function: Function, grad: Any, vjp: Any) -> None:
        super().__init__(function)
        self.grad, self.vjp = grad, vjp
        self.summed = False

    def call(self, arrays: Sequence[np.ndarray]) -> Any:
        result = self.function(*arrays)
        return np.sum(numbers_in(result)) if self.summed else result

    def start(self) -> None:
        super().start()
        self.leading: Shape = ()
        if self.grad is not None and (self.structure is not None or self.outputs[0].shape):
            if self.structure is not None:
                raise TypeError("With grad=, f must return one number or array; for several, pass vjp=.")
            # For an array result, grad= may give the whole Jacobian or, as for np.sin, the sum's gradient.
            shape = self.outputs[0].shape
            given = self.leaves(self.grad(*self.function.arguments(self.function.split(self.x))))
            if any(np.shape(g) == shape + v.shape for g, v in zip(given, self.variables)):
                self.leading = shape
            else:
                self.summed = True
                super().start()

    def pull(self, point: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        arguments = lambda: self.function.arguments(self.function.split(point))
        if self.grad is not None:
            jacobian = self.joined(self.grad(*arguments()))
            return np.array([row[row != 0] @ jacobian[row != 0] for row in cotangents])  # 0 * inf stays out
        seeds = (unflatten(self.structure, self.per_output(row)) for row in cotangents)
        return np.concatenate([self.joined(self.vjp(seed, *arguments())) for seed in seeds])

    def leaves(self, result: Any) -> list[Any]:
        """What the user's function returned for each variable."""
        function = self.function
        trees = function.structure[2]
        several = isinstance(result, (tuple, list))
        if function.is_flat and len(trees) == 1:
            return [result[0] if isinstance(result, tuple) and len(result) == 1 else result]
        if trees.count(None) == len(trees) and len(function.slots) < len(trees):
            if not several or len(result) == len(function.slots):  # constants were passed over
                return list(result) if several else [result]
        for candidate in [result] if len(trees) > 1 else [(result,), result]:
            try:
                leaves = flatten_like(function.structure, candidate, "The gradient")
                return [leaves[slot] for slot in function.slots]
            except ValueError as error:
                message = str(error)
        raise MalformedGradient(message)

    def joined(self, result: Any) -> np.ndarray:
        leaves = self.leaves(result)
        if len(leaves) != len(self.variables):
            raise MalformedGradient(
                f"Expected {len(self.variables)} gradients, one for each input, but got {len(leaves)}."
            )
        rows = np.zeros((math.prod(self.leading), self.x.size))
        for slot, variable, leaf in zip(self.function.slots, self.variables, leaves):
            if leaf is None:  # as PyTorch gives for an unused input: a claim that the gradient is 0
                if numbers_in(self.function.leaves[slot]).dtype.kind != "f":
                    raise NotDifferentiated
                continue
            array = numbers_in(leaf)
            if array.shape != self.leading + variable.shape:
                raise MalformedGradient(
                    f"The gradient of {variable.name} has shape {array.shape}; expected {variable.shape}.",
                    shape_mistake(array.shape, variable.shape),
                )
            self.claim_eps = max(self.claim_eps, precision_of(array))
            rows[:, variable.span] = array.reshape(len(rows), -1)
        return rows


def shape_mistake(given: Shape, expected: Shape) -> str | None:
    if len(given) > 1 and given in (expected[::-1], expected[:-2] + expected[:-3:-1]):
        return "transpose"
    stretched = len(given) >= len(expected) and all(e in (1, g) for e, g in zip(expected[::-1], given[::-1]))
    return "missing sum" if stretched and math.prod(given) > math.prod(expected) else None


class Reverse(Derivative):
    """The engine's backward pass, run as `backward()` runs it but leaving every `.grad` alone."""

    def call(self, arrays: Sequence[np.ndarray]) -> Any:
        with no_grad():
            return self.function(
                *[Value(a) if v.is_value else as_tensor(a) for v, a in zip(self.variables, arrays)]
            )

    def record(self, point: np.ndarray) -> tuple[list[Any], list[Any]]:
        """Run f with a graph. Returns the Node or Value of each variable, and of each output (or None)."""
        function = self.function
        with changed(lowest_level=VALUE_LEVEL):
            leaves: list[Any] = [
                Value(array) if variable.is_value else Tensor(array, requires_grad=True)
                for variable, array in zip(self.variables, function.split(point))
            ]
            results = flatten(function(*[x if isinstance(x, Value) else ENTRY(x) for x in leaves]))[0]
        for i, parameter in enumerate(function.params, len(function.slots)):
            if isinstance(parameter, Value):
                leaves[i] = parameter
        vertex = lambda x: x if isinstance(x, Value) else getattr(x, "_node", None)
        return list(map(vertex, leaves)), list(map(vertex, results))

    def pull(self, point: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        leaves, results = self.record(point)
        rows = np.zeros((len(cotangents), self.x.size))
        for row, cotangent in zip(rows, cotangents):
            seeds = [pair for pair in zip(results, self.per_output(cotangent)) if pair[1].any()]
            try:
                found = _gradients(seeds)
            except (ValueError, TypeError, IndexError) as error:
                raise MalformedGradient(
                    f"The backward pass raised {type(error).__name__}: {error}"
                ) from error
            for variable, leaf in zip(self.variables, leaves):
                if leaf in found:
                    row[variable.span] = numbers_in(found[leaf]).ravel()
        return rows


def _gradients(seeds: Sequence[tuple[Any, np.ndarray]]) -> dict[Any, Any]:
    """The gradient at each leaf Node and Value."""
    at_nodes: dict[Node, Any] = {}
    at_values = []
    for root, seed in seeds:
        if isinstance(root, Node):
            at_nodes[root] = at_nodes.get(root, 0) + seed.astype(root.dtype)
        elif root is not None:
            at_values.append((root, seed))
    with no_grad():
        found: dict[Any, Any] = backpropagate(at_nodes)
    at_values += [(node.gradient, g) for node, g in found.items() if isinstance(node.gradient, Value)]
    values = reverse_order([value for value, _ in at_values])
    before = [value.grad for value in values]
    try:
        for value in values:
            value.grad = 0.0
        Value.backward_from(at_values)
        return found | {value: value.grad for value in values if value.op is None}
    finally:
        for value, grad in zip(values, before):
            value.grad = grad


class Forward(Reverse):
    """The engine's forward mode."""

    mode = "forward"

    def push(self, point: np.ndarray, tangent: np.ndarray) -> np.ndarray:
        from ..engine.forward import jvp

        function = self.function
        try:
            with no_grad():
                tangents = jvp(function, tuple(function.split(point)), tuple(function.split(tangent)))[1]
        except (ValueError, IndexError) as error:
            raise MalformedGradient(f"Forward mode raised {type(error).__name__}: {error}") from error
        return np.concatenate([numbers_in(leaf).ravel() for leaf in flatten(tangents)[0]], dtype=float)


@contextmanager
def prepared(
    f: Callable[..., Any],
    inputs: Sequence[Any],
    params: Any = None,
    grad: Any = None,
    vjp: Any = None,
) -> Iterator[Derivative]:
    """The derivative to test, within a block after which everything that f changed is put back."""
    for name, given in (("f", f), ("grad=", grad), ("vjp=", vjp)):
        if not callable(given) and (given is not None or name == "f"):
            raise TypeError(
                f"{name} must be a function, to call at nearby points, but got a {type(given).__name__}."
            )
    hand_written = grad is not None or vjp is not None
    if grad is not None and vjp is not None:
        raise TypeError("Got both grad= and vjp=; pass one of them.")
    if hand_written and params is not None:
        raise TypeError(
            "params= checks the engine's gradients. With grad= or vjp=, pass the weights as inputs."
        )
    named: Mapping[str, Any] = {} if params is None else named_parameters(params)

    def attempt(**options: bool) -> Derivative:
        function = Function(f, inputs, named, **options)
        derivative = HandWritten(function, grad, vjp) if hand_written else Reverse(function)
        with watch():
            derivative.start()
            if hand_written and not options and any(dtype.kind in "iu" for dtype in function.dtypes):
                derivative.pull(function.x, np.ones((1, derivative.value.size)))
        return derivative

    with np.errstate(all="ignore"), state_preserved(list(named.values())) as watch:
        try:
            derivative = attempt()
        except Exception as first_error:
            error = first_error
            # f may need its integers as indices, or its float32 inputs as they are.
            dtypes = Function(f, inputs, named).dtypes
            floats = {dtype for dtype in dtypes if dtype.kind == "f"}
            retries = [{"hold_integers": True}] if floats and floats != dtypes else []
            retries += [{"hold_integers": True, "keep_dtypes": True}] if floats - {np.dtype(float)} else []
            for options in retries:
                try:
                    derivative = attempt(**options)
                    break
                except Exception as later:
                    error = later
            else:
                raise error from None
        yield derivative


ENGINE_MODES = {"reverse": Reverse, "forward": Forward}
