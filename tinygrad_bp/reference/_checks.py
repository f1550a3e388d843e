"""Checks on what the caller passed, kept apart so that the rules hold only mathematics."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def numbers(name: str, given: Any) -> Array:
    """A float64 copy of `given`, which must hold finite real numbers."""
    try:
        array = np.asarray(given)
        if given is None or array.dtype.kind not in "biufO":
            raise ValueError(f"got {'None' if given is None else array.dtype}")
        array = array.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if np.ma.is_masked(given) or not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN, infinite or masked entries; remove or replace them")
    return array


def shaped(name: str, given: Any, shape: tuple[int, ...], meaning: str) -> Array:
    """`given` as an array of exactly this shape."""
    array = numbers(name, given)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}, {meaning}")
    return array


def matrix(name: str, given: Any) -> Array:
    """`given` as a weight matrix."""
    array = numbers(name, given)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; expected a non-empty matrix, out x in")
    return array


def patterns(name: str, given: Any, width: int, count: int | None = None) -> Array:
    """`given` with one pattern per row. A vector is one pattern or, if `width` is 1, one column."""
    array = numbers(name, given)
    rows = array
    if array.ndim < 2:
        rows = array.reshape(array.size, 1) if width == 1 else array.reshape(1, array.size)
    if rows.ndim != 2 or rows.shape[1] != width or count not in (None, len(rows)):
        raise ValueError(
            f"{name} has shape {array.shape}; expected ({'patterns' if count is None else count}, {width}). "
            "Rows are patterns, and weight matrices are out x in"
        )
    return rows


def one_of(name: str, given: Any, known: Collection[str]) -> None:
    """Refuse a name that is not in `known`."""
    if not isinstance(given, str) or given not in known:
        raise ValueError(f"unknown {name} {given!r}; choose from {', '.join(map(repr, known))}")


def within(name: str, given: Any, low: float = 0.0, high: float = np.inf) -> None:
    """Refuse anything but a finite number in [low, high]."""
    if not (isinstance(given, Real) and np.isfinite(float(given)) and low <= float(given) <= high):
        raise ValueError(f"{name} is {given!r}; expected a finite number from {low} to {high}")


def whole(name: str, given: Any, low: int = 0) -> None:
    """Refuse anything but an integer of at least `low`."""
    if not isinstance(given, Integral) or int(given) < low:
        raise ValueError(f"{name} is {given!r}; expected an integer of at least {low}")
