"""From a comparison to a report."""

from __future__ import annotations

import numpy as np

from .compare import Comparison, NonFiniteGradient, Undecidable, require_finite, require_repeatable
from .derivatives import Derivative, MalformedGradient
from .judge import AGREES, EDGE, INEXACT, KINK, REASONS, ROUNDING, WRONG
from .mistakes import likely_mistake
from .report import Report, describe

_WAY_OUT = {
    ROUNDING: "Rounding hides a slope this small. Check at a point where f responds more, or in float64.",
    INEXACT: "Small jumps in f explain this, as when a solver stops early. Tighten its tolerance.",
    KINK: "f has a kink or a jump here, or too near to step inside. Move the point a little.",
    EDGE: "f is undefined a small step away. Move the point into the domain.",
}


def examine(derivative: Derivative, rng: np.random.Generator, max_elements: int) -> Report:
    """Compare a derivative with finite differences."""
    try:
        require_finite(derivative)
        require_repeatable(derivative, 1)
        comparison = Comparison(derivative, rng, max_elements).run()
        if comparison.worst_status != AGREES:
            require_repeatable(derivative, 6)  # two draws of a small dropout mask can match by chance
        report = _summarised(comparison)
        if report.verdict != "fail" and (cotangents := comparison.ignores_linearity()) is not None:
            mixed = Comparison(derivative, rng, max_elements, mixing=cotangents).run()
            if mixed.worst_status == WRONG:
                report = _summarised(mixed, find_pattern=False)
                report.mistake = "ignores g"
    except Undecidable as error:
        report = Report("inconclusive", error.reason, str(error))
    except NonFiniteGradient as error:
        report = Report("fail", "not finite", str(error))
    except MalformedGradient as error:
        report = Report("fail", "malformed", str(error), mistake=error.mistake)
    report.evaluations = derivative.evaluations
    return report


def _summarised(comparison: Comparison, find_pattern: bool = True) -> Report:
    status, entry = comparison.worst_status, comparison.worst()
    report = Report("pass", coverage=comparison.coverage(), make_rows=comparison.rows)
    if entry is None:
        report.message = "there are no elements to compare"
        return report
    report.worst = comparison.row(*entry)
    total = sum(found.status.size for found, _ in comparison.findings)
    if status == AGREES:
        report.message = "the slope agrees" if total == 1 else f"all {total:,} slopes agree"
        if not any(found.claim.any() for found, _ in comparison.findings):
            report.message += ", but only as zeros: f is flat here"
        return report

    worst = describe(report.worst, single_output=report.worst["output"] == "output")
    if status != WRONG:
        report.verdict, report.reason = "inconclusive", REASONS[status]
        unresolved = total - comparison.count(AGREES)
        report.message = f"{worst}\n  {unresolved:,} of {total:,} unresolved, none wrong. {_WAY_OUT[status]}"
        return report

    report.verdict, report.reason, report.message = "fail", "mismatch", worst
    if find_pattern and (mistake := likely_mistake(comparison)):
        report.mistake, report.ratio = mistake.kind, mistake.ratio
        report.message += f"; {mistake.evidence}"
    if total > 1:
        owners = {
            int(n) for found, owners in comparison.findings for n in owners[(found.status == WRONG).any(1)]
        }
        names = [comparison.derivative.variables[number].name for number in sorted(owners)]
        listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        report.message += f"\n  {comparison.count(WRONG):,} of {total:,} slopes wrong, in {listed}"
    return report
