"""A sweep's trials as the user sees them: a table and a plot."""

from typing import Any

from .plots import plot_results
from .summary import is_simple, label, summarise
from .trials import Trials


class Results(Trials):
    """The trials of a sweep. Printed, it is a table of medians and quartiles over the seeds.

    Attributes:
        rows: one dict per trial, of its settings, its "seed" and its measurements; ready for a DataFrame.
        groups: for each combination of settings, in the grid's order, the pair (settings, rows).
        settings, measures: the names of the columns on either side of "seed".
        complete: False if Ctrl-C or an error left some trials undone.
    """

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
