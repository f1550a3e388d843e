"""A time series cut into the patterns that a net can learn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .data import numbers
from .prediction import whole_number


def sliding_windows(
    series: Any, width: int, horizon: int | Sequence[int] = 1, stride: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Cut a series, oldest value first, into windows `x` of `width` values and the targets `t` that follow.

    Row i of `x` starts at `series[i * stride]`, and its target lies `horizon` steps after its last value.
    Several horizons, such as `range(1, 4)`, give one column of `t` each. A series of shape (time, features)
    gives `x` of shape (rows, width, features). Both are new arrays in the order of time, so slice them to
    split by time.
    """
    width, stride = whole_number("width", width, 1), whole_number("stride", stride, 1)
    ahead = [whole_number("horizon", steps, 1) for steps in np.ravel(horizon).tolist()]
    if not ahead:
        raise ValueError(f"horizon must be a number of steps or a list of them, but got {horizon!r}.")
    values = numbers(series, "series", np.float64)
    _check_order(getattr(series, "index", None))
    if len(values) < width + max(ahead):
        raise ValueError(
            f"One window of {width} and a horizon of {max(ahead)} need {width + max(ahead)} values, but the "
            f"series has {len(values)} (its shape is {values.shape}). Time must run along the first axis."
        )
    starts = np.arange(0, len(values) - width - max(ahead) + 1, stride)
    targets = np.add.outer(starts + width - 1, ahead if np.ndim(horizon) else ahead[0])
    return values[np.add.outer(starts, np.arange(width))], values[targets]


def _check_order(index: Any) -> None:
    """Tables often list the newest date first, and their windows would predict the past from the future."""
    dated = getattr(index, "inferred_type", None) in ("datetime64", "datetime", "date", "period")
    if dated and not index.is_monotonic_increasing:
        raise ValueError(
            "The dates of this series do not run from oldest to newest. Pass series.sort_index()."
        )
