"""The user's function, seen as a map from one flat float64 vector to another."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..engine.storage import real_array
from ..engine.substitution import substituted
from ..engine.tensor import Tensor
from ..engine.tree import Structure, flatten, unflatten
from ..engine.value import Value
from ..ops.mode import changed
from ..ops.record import Box, Shape, concrete
from ..optim.writes import WriteLog


class Variable(NamedTuple):
    """One array or number that is varied, and its place in the flat vector."""

    name: str
    shape: Shape
    span: slice
    dtype: np.dtype  # in which f receives it
    is_value: bool

    def index_of(self, position: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(position - self.span.start, self.shape)))


def numbers_in(value: Any) -> np.ndarray:
    """The contents of a box, or of anything array-like, as an array."""
    return real_array(concrete(value, "a gradient check"))


def leaf_names(structure: Structure, name: str) -> list[str]:
    if structure is None:
        return [name]
    _, keys, children = structure
    labels = range(len(children)) if keys is None else keys
    return [
        leaf for label, child in zip(labels, children) for leaf in leaf_names(child, f"{name}[{label!r}]")
    ]


def _lists_as_arrays(tree: Any) -> Any:
    """Lists that spell out an array become that array; other containers stay trees."""
    if isinstance(tree, dict):
        return {key: _lists_as_arrays(child) for key, child in tree.items()}
    if type(tree) is list and tree and all(isinstance(x, (int, float, np.number)) for x in flatten(tree)[0]):
        try:
            if (array := np.array(tree)).dtype != object:
                return array
        except ValueError:  # ragged
            pass
    return type(tree)(map(_lists_as_arrays, tree)) if type(tree) in (list, tuple) else tree


def named_parameters(params: Any) -> dict[str, Tensor | Value]:
    """The distinct, trainable tensors or values of a module, a mapping or a sequence."""
    if hasattr(params, "named_parameters"):
        pairs = list(params.named_parameters())
    elif isinstance(params, Mapping):
        pairs = list(params.items())
    else:
        listed = params.parameters() if hasattr(params, "parameters") else params
        listed = [listed] if isinstance(listed, (Box, np.ndarray)) else listed
        pairs = [(f"params[{i}]", parameter) for i, parameter in enumerate(listed)]
    found: dict[int, tuple[str, Tensor | Value]] = {}
    for name, parameter in pairs:
        if not isinstance(parameter, (Tensor, Value)):
            raise TypeError(
                f"params= takes a model, Tensors or Values, but {name} is a {type(parameter).__name__}. "
                "Pass plain arrays as arguments of f instead."
            )
        if isinstance(parameter, Value) or parameter.requires_grad:
            found.setdefault(id(parameter), (str(name), parameter))
    if not found:
        raise ValueError("params= holds nothing that requires a gradient, so there is nothing to check.")
    return dict(found.values())


class Function:
    """`f(*inputs)` as a function of its numeric leaves and of `params`.

    Leaves are varied in float64, unless `hold_integers` or `keep_dtypes` says otherwise.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        inputs: Sequence[Any],
        params: Mapping[str, Tensor | Value],
        hold_integers: bool = False,
        keep_dtypes: bool = False,
    ) -> None:
        self.f = f
        self.params = list(params.values())
        self.leaves, self.structure = flatten(tuple(map(_lists_as_arrays, inputs)))
        names = [
            name for i, child in enumerate(self.structure[2]) for name in leaf_names(child, f"input {i}")
        ]
        self.slots: list[int] = []  # the leaves that are varied
        self.held: list[str] = []
        self.dtypes: set[np.dtype] = set()
        self.variables: list[Variable] = []
        arrays: list[np.ndarray] = []
        for slot, (name, leaf) in enumerate([*zip(names, self.leaves), *params.items()]):
            if not isinstance(leaf, (Box, int, float, complex)) and not hasattr(leaf, "__array__"):
                continue  # a string, a function or some other setting
            array = numbers_in(leaf)
            self.dtypes.add(array.dtype)
            if array.dtype.kind == "b" or (hold_integers and array.dtype.kind != "f"):
                self.held.append(name)
                continue
            if slot < len(self.leaves):
                self.slots.append(slot)
            start = self.variables[-1].span.stop if self.variables else 0
            dtype = array.dtype if keep_dtypes and array.dtype.kind == "f" else np.dtype(float)
            span = slice(start, start + array.size)
            self.variables.append(Variable(name, array.shape, span, dtype, isinstance(leaf, Value)))
            arrays.append(array.ravel())
        if not arrays:
            raise ValueError(
                "There is nothing to differentiate. Pass f's inputs after it, as in gradcheck(f, x), or a "
                "model as params=."
            )
        self.x = np.concatenate(arrays, dtype=float)
        self.is_flat = len(self.slots) == len(inputs) and not any(self.structure[2])

    def split(self, point: np.ndarray, dtype: np.dtype | None = None) -> list[np.ndarray]:
        """Fresh arrays, so that a function that writes to its inputs does no harm."""
        return [
            point[v.span].astype(v.dtype if dtype is None else dtype).reshape(v.shape) for v in self.variables
        ]

    def arguments(self, values: Sequence[Any]) -> Sequence[Any]:
        if self.is_flat:
            return values[: len(self.slots)]
        leaves = [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in self.leaves]
        for slot, value in zip(self.slots, values):
            leaves[slot] = value
        return unflatten(self.structure, leaves)

    def __call__(self, *values: Any) -> Any:
        """f's result, given one value for each variable."""
        if not self.params:
            return self.f(*self.arguments(values))
        pairs = list(zip(self.params, values[len(self.slots) :]))
        tensors = [pair for pair in pairs if isinstance(pair[0], Tensor)]
        scalars = [(p, p.data, value) for p, value in pairs if isinstance(p, Value)]
        try:
            for scalar, _, value in scalars:
                scalar.data = value.data
            with substituted([p for p, _ in tensors], [value for _, value in tensors]):  # type: ignore[misc]
                leaves, structure = flatten(self.f(*self.arguments(values)))
                # A result that is itself a parameter must outlast the substitution.
                return unflatten(structure, [x.snapshot() if isinstance(x, Box) else x for x in leaves])
        finally:
            for scalar, original, _ in scalars:
                scalar.data = original


@contextmanager
def state_preserved(params: Sequence[Any] = ()) -> Iterator[Callable[[], Any]]:
    """Put the global generators back afterwards, and every tensor written within `with watch():`."""
    log = WriteLog(exempt=params)  # `substituted` restores these
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield lambda: changed(recorder=log)
    finally:
        for tensor, before in log.before.items():
            tensor.write(before)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
