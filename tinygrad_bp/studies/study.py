"""A study is a claim, a sweep that tests it, and a way to read the results."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from .._extras import require
from ..train.files import Path
from .results import Results
from .runner import Grid, sweep


@dataclass(frozen=True)
class Study:
    """An experiment on one claim. `dataclasses.replace` makes a variant of it.

    `trial`, `grid` and `seeds` go to `sweep`, and the trial's docstring describes the method.
    `conclude(results)` words the finding, and `draw(results, axes)` fills `panels` matplotlib axes.
    """

    name: str
    title: str
    claim: str
    trial: Callable[..., Any]
    grid: Grid
    seeds: int
    conclude: Callable[[Results], str]
    draw: Callable[[Results, Any], None]
    panels: int = 2

    def run(self, seeds: int | Iterable[int] | None = None, executor: Executor | None = None) -> "Outcome":
        """Run the sweep. A finding needs every trial, so Ctrl-C raises KeyboardInterrupt."""
        results = sweep(self.trial, self.grid, self.seeds if seeds is None else seeds, executor)
        if not results.complete:
            raise KeyboardInterrupt
        return Outcome(self, results, self.conclude(results))


@dataclass(frozen=True, repr=False)
class Outcome:
    """A study's `results` and the `finding` computed from them. Printed, it sets both beside the claim."""

    study: Study
    results: Results
    finding: str

    def plot(self) -> Any:
        """Draw the study's plots in a new pyplot figure, and return it."""
        return self._draw(require("matplotlib.pyplot", "viz").figure)

    def save(self, path: Path) -> None:
        """Write the plots to a file, in the format that its name ends in. This needs no display."""
        self._draw(require("matplotlib.figure", "viz").Figure).savefig(path)

    def _draw(self, new_figure: Callable[..., Any]) -> Any:
        panels = self.study.panels
        figure = new_figure(figsize=(2.5 + 3.5 * panels, 3.8), dpi=90, layout="constrained")
        self.study.draw(self.results, figure.subplots(1, panels, squeeze=False)[0])
        figure.suptitle(self.study.title, parse_math=False)
        return figure

    def __repr__(self) -> str:
        paragraph = lambda text: textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)
        return "\n\n".join(
            [
                self.study.title,
                paragraph(f"Claim: {self.study.claim}"),
                paragraph(f"Method: {inspect.getdoc(self.study.trial) or 'not described'}"),
                self.results.table(),
                "Each cell is a count, or a median with its quartiles. inf means not within the limit.",
                paragraph(f"Measured: {self.finding}"),
            ]
        )
