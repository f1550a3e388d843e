"""Many trials' values in a few words: medians, quartiles, counts and short labels."""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np


class Spread(NamedTuple):
    """The median of some numbers, and the quartiles below and above it."""

    median: float
    lower: float
    upper: float

    def __str__(self) -> str:
        median, lower, upper = map(rounded, self)
        return median if lower == upper else f"{median} ({lower} to {upper})"


def spread(values: Any) -> Spread:
    """NaN is left out. Infinity counts, so that a run which never finishes is slower than any that does."""
    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    if not values.size:
        return Spread(math.nan, math.nan, math.nan)
    with np.errstate(invalid="ignore"):
        below, between, above = (
            np.quantile(values, [0.5, 0.25, 0.75], method=method) for method in ("lower", "linear", "higher")
        )
        between = np.where(np.isfinite(between), between, below + above)  # NumPy interpolates inf to NaN
    return Spread(*np.where(below == above, below, between).tolist())


def is_simple(value: Any) -> bool:
    return value is None or isinstance(value, (Real, str))


def summarise(values: list[Any]) -> str:
    """Truths and words are counted, and numbers get their spread."""
    given = [value for value in values if value is not None]
    if not given:
        return ""
    if all(isinstance(value, bool) for value in given):
        return f"{sum(given)}/{len(given)}"
    if any(isinstance(value, str) for value in given):
        return ", ".join(f"{count} {label(word)}" for word, count in Counter(given).most_common())
    nans = sum(map(math.isnan, given))
    parts = [str(spread(given))] * (nans < len(given)) + [f"{nans} NaN"] * (nans > 0)
    return ", ".join(parts) + (f" in {len(given)}" if len(given) < len(values) else "")


def rounded(number: float) -> str:
    """Three digits, or all those before the point."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e6 else f"{number:.3g}"


def label(value: Any) -> str:
    """A short name for the value of a setting."""
    if isinstance(value, (float, np.floating)):
        return f"{value:.6g}"
    text = " ".join(str(getattr(value, "__name__", value)).split())
    return text if len(text) <= 60 else f"{text[:28]} ... {text[-27:]}"


def describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in settings.items())
