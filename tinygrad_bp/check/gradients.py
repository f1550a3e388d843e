"""`gradcheck`: is this gradient right?"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.graph import reverse_order
from ..engine.reverse import Tape
from ..engine.value import Value
from .blame import assign_blame, explain_no_culprit, recorded_calls
from .compare import MAX_ELEMENTS, random_weights
from .derivatives import ENGINE_MODES, Derivative, Reverse, prepared
from .function import Function
from .report import Report
from .verdict import examine


def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    grad: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
    params: Any = None,
    seed: int = 0,
    mode: str = "reverse",
    order: int = 1,
    max_elements: int = MAX_ELEMENTS,
    blame: bool = True,
) -> Report:
    """Check the gradient of `f` at `inputs` against finite differences that carry their own error bars.

    There is no tolerance to choose. The verdict is "pass", "fail" or, where a kink, rounding, the edge of
    the domain or randomness hides the answer, "inconclusive". No tensor, `.grad` or global generator changes.

    Args:
        f: returns a number, an array or a tree of them.
        inputs: numbers, arrays, Values, Tensors, or lists, tuples and dicts of them, varied in float64.
            Integers are varied too, unless `f` needs them as integers.
        grad: a hand-written `grad(*inputs)` to test in place of the engine's, returning one gradient for each
            input. Both functions then get plain arrays. If `f` returns an array, `grad` returns the Jacobian
            or the gradient of the array's sum.
        vjp: like `grad`, but called as `vjp(g, *inputs)`, with `g` the gradient of the result.
        params: a model, or Tensors or Values, that `f` uses and that are checked as well.
        seed: for the random directions.
        mode: "reverse", "forward" or "both".
        order: 2 also checks the gradient's own derivative, 3 the next, and so on.
        max_elements: above this many, inputs are checked along random directions and not one by one.
        blame: whether a failure of the engine's gradient is traced to an operation.
    """
    if mode not in (*ENGINE_MODES, "both"):
        raise ValueError(f"Got mode={mode!r}; expected 'reverse', 'forward' or 'both'.")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"Got order={order!r}; expected a whole number, 1 or more.")
    hand_written = grad is not None or vjp is not None
    plain = mode == "reverse" and order == 1
    if hand_written and not plain:
        raise ValueError(
            "mode= and order= concern the engine. To check a hand-written second derivative, pass the first "
            "as f and the second as grad=."
        )
    rng = np.random.default_rng(seed)
    with prepared(f, inputs, params, grad, vjp) as first:
        if hand_written:
            return examine(first, rng, max_elements)
        assert isinstance(first, Reverse)
        if first.function.params:
            _require_fresh_graph(first, plain)
        reports = {}
        function = first.function if plain else _on_tensors(first.function)
        below = None
        for degree in range(1, order + 1):
            for each in ENGINE_MODES if mode == "both" else [mode]:
                derivative = first if plain else ENGINE_MODES[each](function)
                if not plain:
                    derivative.start()
                report = reports[f"order {degree}, {each} mode"] = examine(derivative, rng, max_elements)
                if report.verdict == "fail":
                    if blame:
                        _blame(report, derivative, below, degree, seed)
                    return report if plain else _merged(reports)
            if degree < order:
                below, function = below or Reverse(function), _gradient_of(derivative, rng)
        return report if plain else _merged(reports)


def assert_gradients(f: Callable[..., Any], *inputs: Any, **options: Any) -> Report:
    """Run `gradcheck`, and raise AssertionError with its report unless the verdict is "pass"."""
    __tracebackhide__ = True  # for pytest
    report = gradcheck(f, *inputs, **options)
    if not report:
        raise AssertionError(str(report))
    return report


def _require_fresh_graph(derivative: Reverse, plain: bool) -> None:
    """A loss computed beforehand never moves and has a zero gradient, which would agree."""
    params = derivative.function.params
    if not plain and any(isinstance(parameter, Value) for parameter in params):
        raise ValueError("mode= and order= need the Values as arguments of f, not as params=.")
    before = Value(0.0) + 0.0
    leaves, results = derivative.record(derivative.x)
    vertices = reverse_order([result for result in results if result is not None])
    vertices += reverse_order(
        [v.gradient for v in vertices if isinstance(getattr(v, "gradient", None), Value)]
    )
    owned = {*leaves, *(getattr(parameter, "_node", None) for parameter in params)} - {None}
    stale = any(0 < v.serial < before.serial and not owned.isdisjoint(v.parents) for v in vertices)
    if stale:
        raise ValueError(
            "f uses a result that was computed from the parameters before the check. Do the whole forward "
            "pass inside it, as in gradcheck(lambda: loss_function(model(x), t), params=model)."
        )
    if owned.isdisjoint(vertices) and not derivative.change(derivative.x * 1.001 + 0.001).any():
        raise ValueError("f does not use anything in params=. Pass the model that f calls.")


def _on_tensors(function: Function) -> Function:
    """The same function with tensors for Values, which transforms do not take."""
    function = copy.copy(function)
    function.variables = [variable._replace(is_value=False) for variable in function.variables]
    return function


def _gradient_of(derivative: Derivative, rng: np.random.Generator) -> Function:
    """The gradient of a random function of the outputs, as a function of the same variables.

    That function is a little curved, so that the rules are differentiated in their incoming gradient too.
    """
    function, size = derivative.function, derivative.value.size
    weights = derivative.per_output(random_weights(rng, size) if size else derivative.value)
    centres = derivative.per_output(derivative.value)
    curvature = 0.37 / max(np.abs(derivative.value).max(initial=0), 1)

    def gradient(*values: Any) -> Any:
        tape = Tape(function, values)
        return tape.pull_back(
            [w * (1 + curvature * (y - centre)) for w, y, centre in zip(weights, tape.values, centres)]
        )

    result = Function(gradient, function.split(function.x), {}, keep_dtypes=True)
    result.variables, result.held = function.variables, function.held
    return result


def _blame(report: Report, derivative: Any, original: Reverse | None, order: int, seed: int) -> None:
    def check(f: Callable[..., Any], x: Any, order: int = 1) -> Report:
        return gradcheck(f, x, seed=seed, mode=derivative.mode, order=order, blame=False)

    calls = recorded_calls(derivative)
    if assign_blame(report, derivative, calls, check):
        return
    # Every operation that the rules use is right, so some rule may step outside them.
    if original is None or not assign_blame(
        report, original, recorded_calls(original), lambda f, x: check(f, x, order)
    ):
        explain_no_culprit(report, calls)


def _merged(reports: dict[str, Report]) -> Report:
    """The worst of the reports on several modes and orders, with the rows of them all."""
    rank = ["pass", "inconclusive", "fail"].index
    stage = max(reports, key=lambda stage: rank(reports[stage].verdict))
    merged = dataclasses.replace(reports[stage])
    merged.message = (
        f"all slopes agree in {'; '.join(reports)}" if merged.ok else f"{stage}: {merged.message}"
    )
    merged.evaluations = sum(report.evaluations for report in reports.values())
    merged.make_rows = lambda: [{"stage": name, **row} for name, part in reports.items() for row in part.rows]
    return merged
