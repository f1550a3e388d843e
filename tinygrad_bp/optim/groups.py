"""Parameter groups: which parameters an optimiser moves, and with what settings."""

import math
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from numbers import Real
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..engine.value import Value
from ..ops.elementwise import cast, to_number
from ..ops.mode import current
from ..ops.record import Array, Box, shape_of

# A setting is a flag, one of some choices, or a finite number of at least 0, unless it is listed here.
LIMITS = {
    "alpha": (0, 1), "betas": (0, math.nextafter(1, 0)), "dampening": (0, 1), "shrink": (0, 1),
    "grow": (1, math.inf), "max_rise": (1, math.inf), "factor": (1.01, math.inf),
    "min_damping": (1e-300, math.inf),
}  # fmt: skip
FLAGS = {"amsgrad", "centered", "maximize", "nesterov", "scaled"}
COUNTS = {"history_size", "max_eval", "max_iter", "max_nfev"}
CHOICES = {"line_search_fn": ("strong_wolfe", None)}


def checked(name: str, value: Any) -> Any:
    """A setting as plain Python numbers, which do not widen float32."""
    if name in CHOICES:
        if value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {CHOICES[name]}, but got {value!r}.")
        return value
    if name == "betas":
        if np.shape(value) != (2,):
            raise ValueError(f"betas must be a pair such as (0.9, 0.999), but got {value!r}.")
        return tuple(_number(name, beta) for beta in value)
    if name in FLAGS:
        if np.shape(value) or value not in (False, True):
            raise TypeError(f"{name} must be True or False, but got {value!r}.")
        return bool(value)
    number = _number(name, value)
    if name in COUNTS and (number < 1 or number % 1):
        raise ValueError(f"{name} must be a whole number of at least 1, but got {value!r}.")
    return int(number) if name in COUNTS else number


def _number(name: str, value: Any) -> float:
    if isinstance(value, (np.ndarray, Box)) and not shape_of(value):
        value = value.item()  # type: ignore[union-attr]
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but got {value!r}.")
    low, high = LIMITS.get(name, (0, math.inf))
    if not (low <= float(value) <= high and math.isfinite(value)):
        upper = "finite" if high == math.inf else f"at most {high}" if high % 1 == 0 else f"below {high:g}"
        raise ValueError(f"{name} must be at least {low} and {upper}, but got {value!r}.")
    return float(value)


def leaves(params: Any) -> list[Tensor | Value]:
    """`params` as a list, once it is clear that each can be trained."""
    if isinstance(params, (Box, np.ndarray, set, frozenset, Mapping)) or not isinstance(params, Iterable):
        raise TypeError(
            f"Expected an ordered collection of parameters, but got one {type(params).__name__}. Pass "
            "model.parameters(), or a list of Tensors or Values."
        )
    params = list(params)
    for index, p in enumerate(params):
        if not isinstance(p, (Tensor, Value)):
            raise TypeError(
                f"Parameter {index} is a {type(p).__name__}, not a Tensor or a Value. Pass "
                "model.parameters(), or wrap an array as tb.Tensor(array, requires_grad=True)."
            )
        if not (p.is_leaf if isinstance(p, Tensor) else p.op is None):
            raise ValueError(
                f"Parameter {index} is the result of an operation, so it gets no gradient of its own. Pass a "
                "leaf, such as tb.Tensor(array, requires_grad=True)."
            )
    return params


class Values:
    """Some Values seen as one vector, with as much of a Tensor's interface as an optimiser needs."""

    dtype = np.dtype(float)
    requires_grad = True

    def __init__(self, values: list[Value], field: str = "data") -> None:
        self.values = values
        self.field = field
        self.shape = (len(values),)

    @property
    def gradient(self) -> "Values":
        return Values(self.values, "grad")

    def read(self) -> Array:
        numbers = [getattr(value, self.field) for value in self.values]
        return np.array(numbers, float) if current.mode.recorder is None else np.stack(numbers)

    def write(self, vector: Array | None) -> None:
        if vector is None:
            vector = np.zeros(self.shape)
        numbers: Any = vector if isinstance(vector, Box) else vector.tolist()
        for value, number in zip(self.values, numbers):
            setattr(value, self.field, number)

    replace = write


class Group(MutableMapping[str, Any]):
    """Parameters and their settings, used like a dict: `group["params"]`, `group["lr"] = 0.01`.

    The rate lives in a tensor, so that a compiled step reads it on every call.
    """

    def __init__(self, params: Any, settings: Mapping[str, Any]) -> None:
        self.params = leaves(params)
        values = [p for p in self.params if isinstance(p, Value)]
        self.arrays: list[Any] = [p for p in self.params if isinstance(p, Tensor)]
        if values:
            self.arrays.append(Values(values))
        self.rate = Tensor(checked("lr", settings["lr"]))
        self.share = Tensor(1.0)  # of the first group's rate
        self.settings = {name: checked(name, value) for name, value in settings.items() if name != "lr"}
        self.notes: dict[str, Any] = {}  # other keys, such as a schedule's "initial_lr"

    def __getitem__(self, name: str) -> Any:
        if name == "lr":
            return to_number(self.rate.read())
        if name == "params":
            return tuple(self.params)
        return self.settings[name] if name in self.settings else self.notes[name]

    def __setitem__(self, name: str, value: Array) -> None:
        if name == "params":
            raise TypeError("A group's parameters are fixed; use optimizer.add_param_group to add more.")
        if name == "lr":
            scheduled = isinstance(value, Box) and current.mode.recorder is not None
            self.rate.data = cast(value, dtype=self.rate.dtype) if scheduled else checked(name, value)
        elif name in self.settings:
            self.settings[name] = checked(name, value)
        else:
            self.notes[name] = value

    def __delitem__(self, name: str) -> None:
        del self.notes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *self.settings, *self.notes])

    def __len__(self) -> int:
        return 2 + len(self.settings) + len(self.notes)

    def __repr__(self) -> str:
        count = sum(math.prod(array.shape) for array in self.arrays)
        settings = [f"{name}={self[name]!r}" for name in ("lr", *self.settings)]
        return ", ".join([f"{count:,} parameter{'s' * (count != 1)}", *settings])
