"""Records programs of Values. Their 10^5 operations become data, a tape, which one small native loop runs.

While recording, each Value's `.data` and `.grad` are Scalars. When an array operation or a result needs one,
the tape so far becomes a single step of the program, whose result is the vector of all its registers.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.graph import serials
from ..engine.value import Constant, Value, evaluate_rule
from ..ops import elementwise as ew
from ..ops.arraylike import NumberLike
from ..ops.indexing import concatenate_op, slice_op, take_op
from ..ops.mode import TAPED_LEVEL
from ..ops.record import NUMBERS, Array, Op, shape_of
from ..ops.shapes import reshape_op
from .program import Step
from .staged import Staged, StandIn, plain

FLOAT = np.dtype(float)
MAX_ENTRIES = 20_000_000

# A gradient of -0.0 marks a Value that no selected path reached, whose slope may be NaN and must not count.
# Real gradients never look like that, because each has had +0.0 added.
UNREACHED = -0.0


def _accumulate(total: float, g: float, gradient: float) -> float:
    return total if g == 0 and math.copysign(1, g) < 0 else total + (gradient + 0.0)


ACCUMULATE = Op("accumulate_reached", _accumulate, kind="elementwise", scalar=_accumulate)


def _run_tape(inputs: np.ndarray, entries: np.ndarray, operations: tuple[tuple[Op, int], ...]) -> np.ndarray:
    registers = inputs.tolist()
    for code, *operands in entries.tolist():
        op, count = operations[code]
        registers.append(float(op.on_numbers(*[registers[at] for at in operands[:count]])))
    return np.array(registers)


TAPE = Op("tape", _run_tape)  # an entry is (operation, three registers), and fills the next register


class Segment:
    """A stretch of the tape. Registers count from 0, and inputs from -1 downwards until it is closed."""

    def __init__(self, step: int | None = None) -> None:
        self.step = step  # that gives the registers, once closed
        self.entries: list[int] = []
        self.operations: dict[tuple[Op, int], int] = {}
        self.inputs: list[Any] = []  # numbers, (step, position) of a vector's element, or (step, None)
        self.known: dict[Any, int] = {}


class Scalar(StandIn, NumberLike):
    """A Python number, computed into a register of the tape."""

    __slots__ = ("segment", "register")
    level = TAPED_LEVEL
    shape, ndim, size = (), 0, 1

    def __init__(self, recorder: Any, segment: Segment, register: int, value: Any) -> None:
        self.recorder, self.segment, self.register, self.value = recorder, segment, register, value

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(type(self.value))

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        recorder = self.recorder
        if not recorder.active:
            return op(*[arg.value if type(arg) is Scalar else arg for arg in args], **settings)
        if op.fused:
            return op.kernel(*args, **settings)
        if op.kind == "elementwise" and not settings and len(args) <= 3 and all(map(_fits_a_register, args)):
            return recorder.tape.append(op, args)
        return op(*[recorder.tape.staged(arg) if type(arg) is Scalar else arg for arg in args], **settings)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function is np.stack and self.recorder.active and len(args) == 1 and not kwargs:
            if all(map(_fits_a_register, args[0])):
                return self.recorder.tape.vector(args[0])
        return super().__array_function__(function, types, args, kwargs)

    __and__ = __rand__ = lambda self, other: ew.logical_and(self, other)
    __or__ = __ror__ = lambda self, other: ew.logical_or(self, other)


def _fits_a_register(x: Any) -> bool:
    return (
        type(x) is Scalar
        or type(x) in NUMBERS
        or (not shape_of(x) and isinstance(plain(x), float | np.ndarray) and x.dtype == FLOAT)
    )


class Tape:
    def __init__(self, recorder: Any) -> None:
        self.recorder = recorder
        self.segment = Segment()
        self.values: list[Value] = []  # that hold Scalars, and get their floats back at the end
        self.differentiated: set[Value] = set()
        self.first_serial = next(serials)

    def append(self, op: Op, args: Sequence[Array]) -> Scalar:
        segment = self.segment
        registers, numbers = [], []
        for arg in args:
            is_here = type(arg) is Scalar and arg.segment is segment
            registers.append(arg.register if is_here else self._input(arg))
            numbers.append(arg.value if is_here else _number(arg))
        value = op.on_numbers(*numbers)
        code = segment.operations.setdefault((op, len(args)), len(segment.operations))
        segment.entries += (code, *registers, *registers[:1] * (3 - len(args)))
        if len(segment.entries) > 4 * MAX_ENTRIES:
            self.recorder.give_up(f"it has more than {MAX_ENTRIES:,} scalar operations; use tensors")
        return Scalar(self.recorder, segment, len(segment.entries) // 4 - 1, value)

    def _input(self, x: Array) -> int:
        """The register for a number from outside this segment."""
        segment = self.segment
        source = self._source(x)
        key = source if type(source) is tuple else source.hex()
        if key not in segment.known:
            segment.inputs.append(source)
            segment.known[key] = -len(segment.inputs)
        return segment.known[key]

    def _source(self, x: Array) -> Any:
        if type(x) is Scalar and x.recorder is self.recorder:
            return x.segment.step, x.register + len(x.segment.inputs)
        if type(x) is not Staged or x.recorder is not self.recorder:
            return float(plain(x))
        index, steps = self.recorder.index_of(x), self.recorder.steps
        step = steps[index]
        if (
            step.op is slice_op
            and len(steps[step.args[0]].shape) == 1
            and type(step.settings["key"][0]) is int
        ):
            return step.args[0], step.settings["key"][0] % steps[step.args[0]].shape[0]
        return index, None

    def _add(self, op: Op, args: Sequence[int], size: int, **settings: Any) -> int:
        return self.recorder.append(Step(op, tuple(args), settings, (size,), FLOAT))

    def _gathered(self, sources: Sequence[Any]) -> int:
        """The step that gives a vector of these inputs: one gather from each vector they come from."""
        constant = self.recorder.index_of
        groups: dict[int | None, list[int]] = {}
        for at, source in enumerate(sources):
            groups.setdefault(source[0] if type(source) is tuple else None, []).append(at)
        parts = []
        for step, members in groups.items():
            if step is None:
                parts.append(constant(np.array([sources[at] for at in members])))
                continue
            positions = np.array([sources[at][1] or 0 for at in members])
            if sources[members[0]][1] is None:
                step = self._add(reshape_op, [step], 1, shape=(1,))
            parts.append(self._add(take_op, [step, constant(positions)], len(members), axis=0))
        joined = self._add(concatenate_op, parts, len(sources), axis=0)
        order = np.argsort([at for members in groups.values() for at in members])
        return self._add(take_op, [joined, constant(order)], len(sources), axis=0)

    def _close(self) -> None:
        segment, self.segment = self.segment, Segment()
        count = len(segment.inputs)
        entries = np.array(segment.entries, np.int32).reshape(-1, 4)
        entries[:, 1:] += count
        args = self._gathered(segment.inputs[::-1]), self.recorder.index_of(entries)
        segment.step = self._add(TAPE, args, count + len(entries), operations=tuple(segment.operations))
        segment.entries.clear()

    def vector(self, numbers: Sequence[Array]) -> Staged:
        if any(type(x) is Scalar and x.segment is self.segment for x in numbers):
            self._close()
        index = self._gathered([self._source(x) for x in numbers])
        return Staged(self.recorder, index, np.array([_number(x) for x in numbers], float))

    def staged(self, scalar: Scalar) -> Array:
        """The same number as a step of the array program."""
        element = self.vector([scalar])[0]
        return ew.to_number(element) if type(scalar.value) is float else ew.cast(element, dtype=scalar.dtype)

    def elements(self, vector: Staged) -> list[Scalar]:
        segment = Segment(vector.index)
        return [Scalar(self.recorder, segment, at, value) for at, value in enumerate(vector.value.tolist())]

    # The hooks that Value calls

    def hold(self, value: Value, number: Array) -> Array:
        """What a new Value is to keep as its data."""
        self.values.append(value)
        if type(number) is Scalar and type(number.value) is float:
            return number
        return self.append(
            ew.to_number, [number if _fits_a_register(number) else ew.cast(number, dtype=FLOAT)]
        )

    def backward(self, order: list[Value], seeds: Sequence[tuple[Value, Array]]) -> None:
        """Value's backward walk with no branch on a number: a selection marks the paths it did not take."""
        if order and order[-1].serial < self.first_serial:
            self.recorder.give_up("it uses a Value whose graph was recorded outside it")
        for value in order:
            value.grad = UNREACHED
        for value, seed in seeds:
            value.grad = value.grad + seed
        for value in order:
            for rule, parent in zip(value.op.rules, value.parents):
                if rule is None or type(parent) is Constant:
                    continue
                g = value.grad
                gradient = evaluate_rule(rule, g, value.saved)
                if value.op.zeros == "selects":
                    g = ew.where(evaluate_rule(rule, 1.0, value.saved) != 0, g, UNREACHED)
                passes = gradient is g and parent.grad is UNREACHED
                parent.grad = g if passes else ACCUMULATE(parent.grad, g, gradient)
                self.values.append(parent)
        self.values += order
        self.differentiated.update(order)

    def finish(self) -> None:
        for value in set(self.values):
            value.data, value.grad = float(plain(value.data)), float(plain(value.grad)) + 0.0
            if value.op is not None:
                value.saved = tuple([plain(number) for number in value.saved])
        self.values.clear()


def _number(x: Array) -> Any:
    value = plain(x)
    return value if type(value) in NUMBERS else float(value)


def numbers_of(values: Sequence[Value]) -> list[Array]:
    """The state of some Values: all their data, then all their gradients."""
    return [value.data for value in values] + [value.grad for value in values]


def set_numbers(values: Sequence[Value], numbers: Sequence[Array]) -> None:
    for value, data, grad in zip(values, numbers, numbers[len(values) :]):
        value.data = data
        value.grad = grad
