"""What a sweep measured: its rows, their spread over the seeds, and the table of both."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .plots import plot_results
from .summary import Spread, describe, is_simple, label, spread, summarise

Row = dict[str, Any]


class Results:
    """The trials of a sweep. Printed, it is a table of medians and quartiles over the seeds.

    Attributes:
        rows: one dict per trial, of its settings, its "seed" and its measurements; ready for a DataFrame.
        groups: for each combination of settings, in the grid's order, the pair (settings, rows).
        settings, measures: the names of the columns on either side of "seed".
        complete: False if Ctrl-C or an error left some trials undone.
    """

    def __init__(self, groups: Sequence[tuple[Row, list[Row]]], planned: int | None = None) -> None:
        self.groups = [(settings, rows) for settings, rows in groups if rows]
        self.rows = [row for _, rows in self.groups for row in rows]
        self.settings = list({name: None for settings, _ in groups for name in settings})
        names = {name: None for row in self.rows for name in row}
        self.measures = [name for name in names if name != "seed" and name not in self.settings]
        self.planned = len(self.rows) if planned is None else planned
        self.complete = len(self.rows) == self.planned

    def where(self, **settings: Any) -> "Results":
        """The trials that had these settings."""
        for name in settings:
            _check_name(name, self.settings, "settings")
        matches = lambda own: all(name in own and _same(own[name], settings[name]) for name in settings)
        groups = [(own, rows) for own, rows in self.groups if matches(own)]
        if settings and not groups:
            tried = "; ".join(f"{name}: {', '.join(map(label, self.choices(name)))}" for name in settings)
            raise ValueError(f"No trial had {describe(settings)}. The values tried are {tried}.")
        return Results(groups)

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

    def table(self) -> str:
        """A Markdown table with a line for each combination of settings. Arrays and objects are left out."""
        shown = [name for name in self.measures if all(is_simple(row.get(name)) for row in self.rows)]
        lines = [[*self.settings, "seeds", *map(str, shown)]]
        for settings, rows in self.groups:
            given = [label(settings[name]) if name in settings else "" for name in self.settings]
            lines.append(
                [*given, str(len(rows)), *[summarise([row.get(name) for row in rows]) for name in shown]]
            )
        lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
        widths = [max(3, *map(len, column)) for column in zip(*lines)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

    def plot(self, measure: str | None = None, against: str | None = None, ax: Any = None) -> Any:
        """Draw a measurement's median and quartiles on new matplotlib axes or on `ax`, and return the axes.

        A number is drawn `against` a setting, with a line for each combination of the others; both default
        to the first. A vector, such as a loss for each epoch, is drawn along its length.
        """
        return plot_results(self, measure, against, ax)

    def __repr__(self) -> str:
        note = "" if self.complete else f"\nOnly {len(self.rows)} of {self.planned} trials finished."
        return self.table() + note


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
