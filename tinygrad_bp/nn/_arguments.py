"""Turning what users pass to layers into arrays and settings, or into clear errors."""

import operator
from typing import Any

import numpy as np

from ..engine.storage import real_array
from ..ops.elementwise import cast
from ..ops.record import NUMBERS, Array, Box, Shape, holds_box


def operand(x: Any) -> Array:
    """A box or an ndarray. A list of tensors is stacked, so that it stays in the graph."""
    if type(x) is np.ndarray and x.dtype.kind == "f" or isinstance(x, Box):
        return x
    if isinstance(x, (list, tuple)) and holds_box(x):
        return np.stack([operand(item) for item in x])
    return real_array(_frame_values(x) if hasattr(x, "columns") else x)


def _frame_values(frame: Any) -> np.ndarray:
    """A data frame's numbers. NumPy would see a mix of column types as objects."""
    text = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]
    if text:
        raise TypeError(f"Expected numbers, but the columns {text} hold other things. Encode or drop them.")
    values = frame.to_numpy()
    return frame.to_numpy(dtype=float, na_value=np.nan) if values.dtype == object else values


def floats(x: Any, like: Array = None) -> Array:
    """x as floats. Lists, numbers and integers take the dtype of `like`, so they do not widen float32."""
    if (type(x) is np.ndarray or isinstance(x, Box)) and x.dtype.kind == "f":  # type: ignore[union-attr]
        return x
    array = operand(x)
    if array.dtype.kind == "f" and not isinstance(x, (list, tuple)) and type(x) not in NUMBERS:
        return array
    return in_dtype(array, np.dtype(float) if like is None or like.dtype.kind != "f" else like.dtype)


def in_dtype(x: Any, dtype: np.dtype) -> Array:
    x = operand(x)
    return x if x.dtype == dtype else cast(x, dtype=dtype)


def count(value: Any, name: str, least: int = 1) -> int:
    """A size such as `in_features`."""
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, but got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but got {value}.")
    return operator.index(value)


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> Shape:
    """One integer for all of `rank` axes, or one for each."""
    values = tuple(value) if isinstance(value, (list, tuple)) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{name} must be one integer or a tuple of {rank}, but got {value!r}.")
    return tuple([count(item, name, least) for item in values])


def choice(value: Any, name: str, *allowed: Any) -> Any:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, but got {value!r}.")
    return value


def fraction(value: float, name: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, but got {value}.")
    return float(value)


def either_axis(axis: int | None, dim: int | None, default: int) -> int:
    """NumPy's `axis=` or PyTorch's `dim=`."""
    if axis is not None and dim is not None:
        raise TypeError(f"Got axis={axis} and dim={dim}, which mean the same; pass one.")
    return dim if dim is not None else default if axis is None else axis
