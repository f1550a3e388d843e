"""A recorded program: a list of array operations, with no trace of the differentiation that led to them."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ops.record import NUMBERS, Op, Shape, dtype_of, shape_of

INPUT = Op("input", lambda slot: None)
CONSTANT = Op("constant", lambda value: value)


class Step(NamedTuple):
    op: Op
    args: tuple[int, ...]  # earlier steps
    settings: dict[str, Any]
    shape: Shape
    dtype: np.dtype
    weak: bool = False  # a Python number, which takes the dtype of the array it meets

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def key(self) -> Hashable:
        """Equal for steps that compute the same thing."""
        return (
            self.op,
            self.args,
            frozen(self.settings) if self.settings else None,
            self.shape,
            self.dtype,
            self.weak,
        )


def step_for(value: Any, op: Op, args: tuple[int, ...], settings: dict[str, Any]) -> Step:
    """The step that gave `value`."""
    return Step(op, args, settings, shape_of(value), dtype_of(value), type(value) in NUMBERS)


def constant(value: Any) -> Step:
    return step_for(value, CONSTANT, (), {"value": value})


@dataclass(eq=False)
class Program:
    """It runs on a tuple of arrays, its slots: first the inputs, then one empty array per output.

    `outputs` are the steps that fill those; `updates` gives the step that overwrites an input slot. In a
    scan, the `stacked` slots have one more leading axis and step k sees their k-th rows.
    """

    steps: list[Step]
    inputs: list[Step]
    outputs: list[int]
    updates: dict[int, int]
    stacked: frozenset[int]

    @property
    def writes(self) -> dict[int, int]:
        """For each slot that is written, the step it gets."""
        return dict(enumerate(self.outputs, len(self.inputs))) | self.updates

    @functools.cached_property
    def key(self) -> Hashable:
        return tuple([step.key() for step in self.steps]), tuple(self.writes.items()), self.stacked

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def frozen(value: Any) -> Any:
    """A hashable form that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, (tuple, list)):
        return tuple(map(frozen, value))
    if isinstance(value, dict):
        return tuple([(name, frozen(item)) for name, item in value.items()])
    if isinstance(value, (float, bool, slice)):
        return type(value), repr(value)
    return value if isinstance(value, Hashable) else id(value)  # the step keeps it alive


def standard(dtype: np.dtype) -> np.dtype:
    """NumPy's own object for a dtype, which native code knows by address. An unpickled one is a copy."""
    return np.dtype(dtype.str)
