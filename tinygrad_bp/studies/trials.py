"""What a sweep measured: its rows, and their spread over the seeds."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .summary import Spread, describe, label, spread

Row = dict[str, Any]


class Trials:
    """Rows grouped by their settings. `Results` adds the table and the plot."""

    def __init__(self, groups: Sequence[tuple[Row, list[Row]]], planned: int | None = None) -> None:
        self.groups = [(settings, rows) for settings, rows in groups if rows]
        self.rows = [row for _, rows in self.groups for row in rows]
        self.settings = list({name: None for settings, _ in groups for name in settings})
        names = {name: None for row in self.rows for name in row}
        self.measures = [name for name in names if name != "seed" and name not in self.settings]
        self.planned = len(self.rows) if planned is None else planned
        self.complete = len(self.rows) == self.planned

    def where(self, **settings: Any) -> Self:
        """The trials that had these settings."""
        for name in settings:
            _check_name(name, self.settings, "settings")
        matches = lambda own: all(name in own and _same(own[name], settings[name]) for name in settings)
        groups = [(own, rows) for own, rows in self.groups if matches(own)]
        if settings and not groups:
            tried = "; ".join(f"{name}: {', '.join(map(label, self.choices(name)))}" for name in settings)
            raise ValueError(f"No trial had {describe(settings)}. The values tried are {tried}.")
        return type(self)(groups)

    def choices(self, setting: str) -> list[Any]:
        """The different values of a setting, in the grid's order."""
        _check_name(setting, self.settings, "settings")
        found: list[Any] = []
        for settings, _ in self.groups:
            if setting in settings and not any(_same(settings[setting], value) for value in found):
                found.append(settings[setting])
        return found

    def values(self, measure: str) -> np.ndarray:
        """One measurement of every trial, with NaN where a trial gave None or left it out."""
        _check_name(measure, self.measures, "measurements")
        return np.array([math.nan if row.get(measure) is None else row[measure] for row in self.rows])

    def spread(self, measure: str) -> Spread:
        """The `median` and the `lower` and `upper` quartiles of a measurement, leaving out NaN."""
        return spread(self._numbers(measure))

    def best(self, measure: str = "result", maximize: bool = False) -> Row:
        """The row of the trial with the lowest measurement, or the highest: the winner among restarts."""
        values = self._numbers(measure)
        valid = np.flatnonzero(~np.isnan(values))
        if not valid.size:
            raise ValueError(f"No trial is best, because {measure!r} is NaN in all of them.")
        return self.rows[valid[np.argmin(-values[valid] if maximize else values[valid])]]

    def best_settings(self, measure: str = "result", maximize: bool = False) -> Row:
        """The settings with the lowest median measurement, or the highest. NaN counts as the worst value."""
        scores = self._numbers(measure) * (-1 if maximize else 1)
        ends = np.cumsum([len(rows) for _, rows in self.groups])[:-1]
        medians = [spread(part).median for part in np.split(np.where(np.isnan(scores), np.inf, scores), ends)]
        return dict(self.groups[np.argmin(medians)][0])

    def _numbers(self, measure: str) -> np.ndarray:
        values = self.values(measure)
        if values.ndim != 1 or values.dtype.kind not in "fiub":
            raise TypeError(f"{measure!r} must be one number in each trial, but is {label(values[0])}.")
        return values.astype(float)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    try:
        return a is b or bool(a == b)
    except ValueError:  # frames, or containers of arrays, which only identity can tell apart
        return False


def _check_name(name: str, known: list[str], kind: str) -> None:
    if name not in known:
        raise ValueError(f"{name!r} is not among this sweep's {kind}, which are {known}.")
