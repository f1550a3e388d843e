"""What a gradient check found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from .compare import label
from .mistakes import ADVICE
from .plots import Row, plot_slopes
from .source import Source


class Printable:
    """A result that shows as its text at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def describe(row: Row, single_output: bool) -> str:
    """One comparison, as in "input 0[1]: yours 1.67, measured 3.34 +- 5e-15"."""
    where = label(row["input"], row["index"])
    if row["index"] is None:
        where += f", along a random direction in {row['elements']:,} elements"
    if not single_output:
        where += f" -> {row['output']}"
    if row["error_bar"] == float("inf"):
        return f"{where}: yours {row['analytic']:.9g}, and nothing could be measured"
    return f"{where}: yours {row['analytic']:.9g}, measured {row['measured']:.9g} +- {row['error_bar']:.1g}"


@dataclass(repr=False, eq=False)
class Report(Printable):
    """The result of `gradcheck`: true only if the verdict is "pass". Print it for the whole story.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        reason: None on a pass. For a failure, "mismatch", "malformed" or "not finite"; otherwise "kink",
            "rounding", "domain edge", "randomness" or "not finite".
        worst: the row that decided the verdict.
        mistake: the likely slip, such as "sign", "constant factor", "transpose", "missing sum", "overwrite".
        ratio: analytic / measured, if the wrong elements share one.
        culprit: the name of the first recorded operation whose rule is wrong.
        argument: which of the culprit's arguments, counting from 0.
        source: the file, line and code that called the culprit.
        coverage: what was compared.
        evaluations: how often f was called for differences.
    """

    verdict: Literal["pass", "fail", "inconclusive"]
    reason: str | None = None
    message: str = ""
    coverage: str = ""
    worst: Row | None = None
    mistake: str | None = None
    ratio: float | None = None
    culprit: str | None = None
    argument: int | None = None
    source: Source | None = None
    blame: str = ""
    evaluations: int = 0
    make_rows: Callable[[], list[Row]] = field(default=list)

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    @cached_property
    def rows(self) -> list[Row]:
        """One dict for each slope compared: where it is, both values, the error bar and the status."""
        return self.make_rows()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "rows": self.rows, "make_rows": list}  # leave the user's function behind

    def __str__(self) -> str:
        head = self.verdict if self.reason in (None, "mismatch") else f"{self.verdict} ({self.reason})"
        lines = [f"{head}: {self.message}", *self.blame.splitlines()]
        if self.mistake:
            lines.append(f"likely mistake: {ADVICE[self.mistake]}")
        if self.coverage:
            lines.append(f"covered: {self.coverage}")
        return "\n  ".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """Each slope's disagreement beside its error bar. Returns the matplotlib axes."""
        title = f"gradcheck: {self.verdict}" + (f" ({self.reason})" if self.reason else "")
        return plot_slopes(self.rows, title, self.message, ax)
