"""Which operation is at fault: each recorded one is checked alone, on the values it really received."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.graph import Node, reverse_order
from ..engine.tensor import Tensor, make
from ..engine.value import Constant, Value
from ..ops.mode import TENSOR_LEVEL, VALUE_LEVEL, changed
from ..ops.record import Op, shape_of
from .compare import MAX_ELEMENTS
from .derivatives import ENTRY, Reverse, prepared
from .function import numbers_in
from .report import Report
from .source import Source, calling_line
from .verdict import examine

MAX_OPERATIONS = 3000

Check = Callable[..., Report]  # (f, *inputs) -> a report without blame


class Call(NamedTuple):
    op: Op
    inputs: list[Any]
    settings: dict[str, Any]
    out: Any
    source: Source | None
    vertex: Any  # its Node or Value
    occurrence: int  # how many recorded calls of the operation came before


class _Log:
    """An observer that keeps each recorded call. Only while one is installed are source lines looked up."""

    def __init__(self) -> None:
        self.calls: dict[Any, Call] = {}
        self.counts: Counter[str] = Counter()

    def forward(self, op: Op, inputs: Any, settings: dict[str, Any], out: Any, node: Any) -> None:
        if node is not None:
            self.calls[node] = Call(
                op, list(inputs), settings, out, calling_line(), node, self.counts[op.name]
            )
            self.counts[op.name] += 1

    def backward(self, node: Any, index: int, g: Any, gradient: Any) -> None:
        """f may take derivatives of its own, whose operations are heard as any others."""


def recorded_calls(derivative: Reverse) -> list[Call]:
    """The calls on a path from the variables to the result, in the order they ran."""
    log = _Log()
    with changed(observer=log):
        leaves, results = derivative.record(derivative.x)
    vertices = reverse_order([result for result in results if result is not None])
    feeds = {v: v.gradient for v in vertices if isinstance(getattr(v, "gradient", None), Value)}
    vertices += reverse_order(feeds.values())
    reached, calls = set(leaves), []
    for vertex in sorted(set(vertices), key=lambda v: v.serial):
        if vertex in log.calls and any(feeds.get(parent, parent) in reached for parent in vertex.parents):
            reached.add(vertex)
            calls.append(log.calls[vertex])
    return [call for call in calls if call.op is not ENTRY]


def _varied_first(calls: list[Call]) -> list[Call]:
    """A loop repeats one line thousands of times, so a few calls from every line go first."""
    seen: Counter[Any] = Counter()
    first: list[Call] = []
    rest: list[Call] = []
    for call in calls:
        seen[call.op, call.source] += 1
        (first if seen[call.op, call.source] <= 8 else rest).append(call)
    return first + rest


def _checks_alone(call: Call, check: Check) -> Iterator[tuple[int, Report]]:
    """A report for each argument through which the call passes a gradient."""
    op, inputs = call.op, call.inputs
    is_scalar = isinstance(call.vertex, Value)
    if op.kind == "elementwise" and not is_scalar and not (finite := np.isfinite(numbers_in(call.out))).all():
        inputs = [np.broadcast_to(numbers_in(x), finite.shape)[finite] for x in inputs]  # a masked-off branch
    for index, parent in enumerate(call.vertex.parents):
        if parent is not None and not isinstance(parent, Constant):

            def alone(x: Any, index: int = index) -> Any:
                return op(*inputs[:index], x, *inputs[index + 1 :], **call.settings)

            x = Value(inputs[index]) if is_scalar else numbers_in(inputs[index]).astype(float)
            yield index, check(alone, x)
            if op.zeros and op.kind != "elementwise":
                with changed(
                    observer=_Log()
                ):  # when watched, the backward walk takes no short cut past a rule
                    report = check(alone, x)
                yield index, report


def _check_up_to(call: Call, derivative: Reverse) -> Report:
    """Check the whole function from its inputs as far as this call, running it afresh at every probe."""

    def so_far(*values: Any) -> Tensor:
        log = _Log()
        with changed(observer=log, lowest_level=VALUE_LEVEL):
            derivative.function(*[x.requires_grad_() if isinstance(x, Tensor) else x for x in values])
        same = [each for each in log.calls.values() if each.op.name == call.op.name][call.occurrence]
        return make(same.out, same.vertex, TENSOR_LEVEL)

    arrays = derivative.function.split(derivative.x)
    inputs = [Value(a) if v.is_value else a for v, a in zip(derivative.variables, arrays)]
    with prepared(so_far, inputs) as partial:
        return examine(partial, np.random.default_rng(0), MAX_ELEMENTS)


def _is_guilty(call: Call, alone: Report, calls: list[Call], derivative: Reverse) -> bool:
    """Whether the call is wrong, given how it fared alone.

    Some kernels only hand on a result computed beforehand, such as one factor of a decomposition. Alone they
    never move, so they are judged in place: wrong if all is well up to their inputs, and not after them.
    """
    if (
        alone.ok
        or isinstance(call.vertex, Value)
        or not alone.rows
        or any(row["measured"] for row in alone.rows)
    ):
        return alone.verdict == "fail"
    parents = [each for each in calls if each.vertex in call.vertex.parents and isinstance(each.vertex, Node)]
    in_place = _check_up_to(call, derivative)
    if in_place.verdict != "fail" or any(_check_up_to(p, derivative).verdict == "fail" for p in parents):
        return False
    alone.mistake, alone.ratio = in_place.mistake, in_place.ratio
    alone.message = "its inputs have the right gradients, and its result has not"
    return True


def assign_blame(report: Report, derivative: Reverse, calls: list[Call], check: Check) -> bool:
    """Name in `report` the first call that fails `check` by itself. False if none does."""
    for call in _varied_first(calls)[:MAX_OPERATIONS]:
        for index, alone in _checks_alone(call, check):
            # An infinite slope on a branch that was not taken does no harm.
            matters = alone.reason != "not finite" or report.reason == "not finite"
            if matters and _is_guilty(call, alone, calls, derivative):
                report.culprit, report.argument, report.source = call.op.name, index, call.source
                report.mistake, report.ratio = alone.mistake, alone.ratio
                shapes = ", ".join(str(shape_of(x)) for x in call.inputs)
                finding = alone.message.splitlines()[0].replace("input 0", f"argument {index}")
                report.blame = (
                    f"culprit: {call.op.name}, argument {index}, called with shapes {shapes}\n"
                    f"  at {call.source}\n  {finding}"
                )
                return True
    return False


def explain_no_culprit(report: Report, calls: list[Call]) -> None:
    if report.reason == "not finite":
        for call in calls:
            if not np.isfinite(numbers_in(call.out)).all():
                report.culprit, report.source = call.op.name, call.source
                report.blame = f"culprit: {call.op.name}, whose own result is not finite\n  at {call.source}"
                return
        report.blame = (
            "each operation is finite alone; run it under tb.detect_anomaly() to see what overflows"
        )
    elif len(calls) > MAX_OPERATIONS:
        report.blame = f"no culprit among the first {MAX_OPERATIONS:,} of {len(calls):,} operations"
    else:
        report.blame = (
            f"no rule in the {len(calls):,} recorded operations is wrong. Look for a value that leaves the "
            "graph (.detach(), .data, .item(), .numpy(), no_grad), or for kinks that cancel."
        )
