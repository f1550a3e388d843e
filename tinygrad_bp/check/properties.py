"""`check_op`: a search, by Hypothesis, for the smallest input on which a derivative rule is wrong."""

from __future__ import annotations

import inspect
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._extras import require
from ..engine.tree import flatten
from ..ops.record import Op
from .derivatives import prepared
from .gradients import gradcheck
from .report import Report, Row


class WrongRule(AssertionError):
    """`check_op` found a wrong gradient: `.inputs` is the smallest failing input, `.report` its report."""

    def __init__(self, inputs: tuple[Any, ...], report: Report) -> None:
        super().__init__(inputs, report)
        self.inputs, self.report = inputs, report

    def __str__(self) -> str:
        return f"{self.report}\n  smallest failing input: {', '.join(map(repr, self.inputs))}"


def check_op(
    f: Callable[..., Any],
    *operands: Any,
    shapes: Any = None,
    distinct: bool = False,
    examples: int | None = None,
    seed: int | None = 0,
    **options: Any,
) -> Report:
    """Search shapes and values for an input on which the gradient of `f` is wrong.

    Raises `WrongRule`, an AssertionError that holds the smallest such input, and otherwise returns a passing
    report. Inputs on which `gradcheck` is inconclusive do not count. Needs the `check` extra.

    Args:
        f: a primitive, or any function of arrays.
        operands: for each argument of `f`, a domain ("positive", `(low, high)`, a `Domain`) or a Hypothesis
            strategy. By default every argument is "real".
        shapes: for the arguments with domains, a signature such as "(m,k),(k,n)", one shape each, or a
            strategy for those. By default they broadcast together, and shapes that `f` refuses are skipped.
        distinct: whether the elements of an argument all differ.
        examples: how many inputs to try; by default, as many as Hypothesis's active settings say.
        seed: of the search. None leaves it to those settings.
        options: passed to `gradcheck`: `mode="both"`, `order=2`, `grad=`, `vjp=`.
    """
    __tracebackhide__ = True  # for pytest
    hypothesis = require("hypothesis", "check")
    examples = hypothesis.settings().max_examples if examples is None else examples
    tally: Counter[str] = Counter()
    refusals: list[Exception] = []
    passed: list[tuple[tuple[Any, ...], Report]] = []

    def skip(reason: str) -> bool:
        tally[reason] += 1
        if tally.total() < 10 * examples:  # Hypothesis draws another in its place
            hypothesis.reject()
        return False

    def fails(inputs: tuple[Any, ...]) -> bool:
        try:
            report = gradcheck(f, *inputs, **{**options, "blame": False})
        except (ValueError, IndexError):
            if shapes is not None or (refusal := _refusal(f, inputs, options)) is None:
                raise
            refusals.append(refusal)
            return skip("refused by f")
        if report.verdict == "inconclusive" or (
            report.reason == "not finite" and _is_singular(f, inputs, options)
        ):
            return skip(str(report.reason))
        if report:
            passed.append((inputs, report))
        return not report

    strategy = _strategy(operands or ("real",) * _arity(f), shapes, distinct)
    if (smallest := _smallest(strategy, fails, examples, seed)) is not None:
        raise WrongRule(smallest, gradcheck(f, *smallest, **options))

    skipped = "; ".join(f"{count} x {reason}" for reason, count in tally.most_common(3))
    if not any(report.rows for _, report in passed):
        raise AssertionError(
            f"check_op could verify no input ({skipped or 'all were empty'}). Give domains and shapes on "
            "which f is smooth, as in check_op(f, 'positive', 'real', shapes='(m,k),(k,n)')."
        ) from (refusals[-1] if refusals else None)

    def rows() -> list[Row]:
        return [{"example": i, **row} for i, (_, report) in enumerate(passed) for row in report.rows]

    kinds = len({tuple(map(np.shape, inputs)) for inputs, _ in passed})
    coverage = f"{len(passed)} inputs in {kinds} combinations of shapes" + (
        f"; skipped {skipped}" if tally else ""
    )
    evaluations = sum(report.evaluations for _, report in passed)
    return Report(
        "pass", None, "no wrong gradient was found", coverage, evaluations=evaluations, make_rows=rows
    )


def _smallest(strategy: Any, fails: Callable[[Any], bool], examples: int, seed: int | None) -> Any:
    """The smallest failing example found, or None.

    Once Hypothesis has shrunk most values to 0, a smaller shape seldom still fails. So smaller shapes are
    searched for first, with fresh values, and the values are shrunk last.
    """
    hypothesis = require("hypothesis", "check")
    size = lambda inputs: sum(np.size(x) for x in flatten(inputs)[0])

    def search(below: float, *more_phases: Any) -> Any:
        settings = hypothesis.settings(
            max_examples=examples,
            phases=[hypothesis.Phase.generate, *more_phases],
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        source = None if seed is None else random.Random(seed)
        try:
            return hypothesis.find(
                strategy, lambda x: size(x) < below and fails(x), settings=settings, random=source
            )
        except (hypothesis.errors.NoSuchExample, hypothesis.errors.Unsatisfiable):
            return None

    best = search(math.inf)
    if best is None:
        return None
    while size(best) > len(best) and (smaller := search(size(best))) is not None:
        best = smaller
    return search(size(best) + 1, hypothesis.Phase.shrink) or best


def _arity(f: Callable[..., Any]) -> int:
    if isinstance(f, np.ufunc):
        return f.nin
    if isinstance(f, Op):
        return len(f.rules) or _arity(f.kernel)
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:
        parameters = []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    count = sum(p.kind in positional and p.default is p.empty for p in parameters)
    if not count:
        raise TypeError(
            f"Cannot tell how many arguments {f!r} takes. Give a domain for each: check_op(f, 'real')."
        )
    return count


def _strategy(operands: Sequence[Any], shapes: Any, distinct: bool) -> Any:
    """Tuples of arguments: those with domains are drawn together, so that their shapes fit."""
    from . import strategies

    st = require("hypothesis.strategies", "check")
    is_own = [isinstance(operand, st.SearchStrategy) for operand in operands]
    own = st.tuples(*(operand for operand, flag in zip(operands, is_own) if flag))
    if all(is_own):
        return own
    domains = [operand for operand, flag in zip(operands, is_own) if not flag]

    def interleaved(drawn: tuple[Any, Any]) -> tuple[Any, ...]:
        sources = [iter(part) for part in drawn]
        return tuple(next(sources[flag]) for flag in is_own)

    return st.tuples(strategies.operands(*domains, shapes=shapes, distinct=distinct), own).map(interleaved)


def _refusal(f: Callable[..., Any], inputs: Sequence[Any], options: dict[str, Any]) -> Exception | None:
    """The error of f itself on these inputs, as opposed to one from differentiating it."""
    try:
        with prepared(f, inputs, options.get("params"), options.get("grad"), options.get("vjp")):
            return None
    except (ValueError, IndexError) as error:
        return error


def _is_singular(f: Callable[..., Any], inputs: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether f really has no finite slope here, as sqrt has none at 0."""
    for nudge in (1e-12, -1e-12):
        nearby = [x + nudge if np.asarray(x).dtype.kind == "f" else x for x in inputs]
        report = gradcheck(f, *nearby, **{**options, "blame": False})
        is_outside = report.verdict == "inconclusive" and report.reason == "not finite"
        if is_outside or any(abs(row["analytic"]) > 1e4 for row in report.rows):
            return True
    return False
