"""Splits a call's arguments into what a program is specialised to and what it reads on each call."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ..engine.tensor import Tensor
from ..engine.tree import Structure, flatten, unflatten
from .program import frozen

_BY_VALUE = (bool, int, str, bytes, np.dtype, slice, range)


class Call(NamedTuple):
    key: Hashable
    leaves: Any
    structure: Structure  # of (args, kwargs), or None for positional leaves
    arrays: Any  # ndarrays, NumPy scalars and floats: staged, and read on each call
    tensors: Any  # their data and gradients are state, found by position
    objects: Any  # anything else is matched by identity, and guarded

    def made_on(self, function: Callable[..., Any], leaves: Any) -> Any:
        """Call `function` with these in place of the leaves."""
        args, kwargs = (leaves, {}) if self.structure is None else unflatten(self.structure, leaves)
        return function(*args, **kwargs)


def is_staged(leaf: Any) -> bool:
    if type(leaf) in (np.ndarray, np.memmap) or isinstance(leaf, np.generic):
        return leaf.dtype.kind in "fiub" and leaf.dtype.isnative
    return type(leaf) is float


def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    key: list[Any] = []
    for leaf in args:  # the common case, kept short
        if type(leaf) is not np.ndarray:
            break
        key += leaf.shape, leaf.dtype
    else:
        if not kwargs:
            return tuple.__new__(Call, (tuple(key), args, None, args, (), ()))
    leaves, structure = flatten((args, kwargs))
    key = [structure]
    arrays, objects = [], []
    tensors: dict[Tensor, int] = {}
    for leaf in leaves:
        if is_staged(leaf):
            arrays.append(np.asarray(leaf))
            key.append(float if type(leaf) is float else (leaf.shape, leaf.dtype))
        elif isinstance(leaf, Tensor):
            position = tensors.setdefault(leaf, len(tensors))
            key.append(
                (position, leaf.shape, leaf.dtype, leaf.is_leaf, leaf.differentiated, leaf.gradient is None)
            )
        elif isinstance(leaf, _BY_VALUE):
            key.append((type(leaf), frozen(leaf)))
        else:
            objects.append(leaf)
            key.append(id(leaf))
    return Call(tuple(key), leaves, structure, arrays, list(tensors), objects)


def summary(call: Call) -> str:
    def one(leaf: Any) -> str:
        if isinstance(leaf, (np.ndarray, Tensor)):
            return f"{leaf.dtype}{list(leaf.shape)}"
        return repr(leaf) if isinstance(leaf, _BY_VALUE) else type(leaf).__name__

    shown = [one(leaf) for leaf in call.leaves[:8]] + ["..."] * (len(call.leaves) > 8)
    return f"({', '.join(shown)})"
