"""Forward mode: each value carries a tangent, its rate of change along one direction of the inputs.

There are no formulas here. An elementwise operation has a diagonal Jacobian J, so its reverse rule serves as
it is. A linear operation is its own derivative. Any other rule is the linear map g -> J^T g, whose own
gradient in g, pulled back from a tangent t, is J t.

As in the backward walk (see masks.py), zeros made by a selection absorb NaN, so each tangent goes with the
mask of its live elements, or with None if all are.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ops.elementwise import cast, isnan, keep
from ..ops.mode import current, fresh_level
from ..ops.record import NUMBERS, Array, Op, dtype_of, shape_of
from ..ops.shapes import broadcast_op
from .backward import fitted
from .graph import Node, leaf_node, reverse_order
from .masks import probe, unrecorded
from .recomputing import saved_values
from .reverse import Tape, as_input, as_result, conformed, float_dtype, without_aux
from .storage import snapshot
from .tensor import Tensor, as_operand, as_tensor, make, tell_observer
from .tree import flatten, flatten_like, unflatten

Tangent = tuple[Array, Array | None]  # the rates of change, and which of them are live


class Dual(Tensor):
    """A value with its tangent."""

    __slots__ = ()

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        level = self.level
        inputs, tangents = [], []
        for arg in args:
            ours = type(arg) is Dual and arg.level == level
            inputs.append(arg._value if ours else as_operand(arg))
            tangents.append(arg._tangent if ours else None)
        out = op(*inputs, **settings)
        tell_observer(op, inputs, settings, out)
        if op.differentiable and level >= current.mode.lowest_level and dtype_of(out).kind == "f":
            tangent = push(op, tangents, out, inputs, settings)
            if tangent is not None:
                return dual(out, tangent, level)
        return as_tensor(out)

    def snapshot(self) -> Array:
        return dual(self._value, self._tangent, self.level)

    @property
    def differentiated(self) -> bool:
        return self.level >= current.mode.lowest_level


def dual(value: Array, tangent: Tangent, level: int) -> Tensor:
    tensor = make(value, None, level, Dual)
    tensor._tangent = tangent
    return tensor


@np.errstate(all="ignore")  # a branch that is not taken may hold anything
def push(
    op: Op,
    tangents: Sequence[Tangent | None],
    out: Array,
    inputs: Sequence[Array],
    settings: dict[str, Any],
    thorough: bool = False,
) -> Tangent | None:
    """The tangent of an operation's output. `thorough` carries masks through operations that mix elements."""
    if None in op.rules:
        tangents = [tangent if rule else None for tangent, rule in zip(tangents, op.rules)]
        if not any(tangents):
            return None
    if op.kind == "elementwise" and op.joint is None:
        total, live = _push_elementwise(op, tangents, out, inputs, settings)
    else:
        linear_map = _LINEAR_MAPS.get(op.kind, _by_transposing)
        total, live = linear_map(op, [t and t[0] for t in tangents], out, inputs, settings), None
        masked = any(t is not None and t[1] is not None for t in tangents)
        if (masked and (op.zeros or thorough)) or (op.zeros and _leaves_gaps(op, tangents, out, inputs)):
            probes = [t and probe(t[1], t[0].shape, t[0].dtype) for t in tangents]
            with unrecorded():
                live = isnan(linear_map(op, probes, out, inputs, settings))
    if shape_of(total) != shape_of(out):
        total = broadcast_op(total, shape=shape_of(out))
    if type(total) in NUMBERS or total.dtype != dtype_of(out):
        total = cast(total, dtype=dtype_of(out))
    return total, live


def _push_elementwise(
    op: Op, tangents: Sequence[Tangent | None], out: Array, inputs: Sequence[Array], settings: dict[str, Any]
) -> Tangent:
    total = None
    masks: list[Array] = []
    for rule, tangent in zip(op.rules, tangents):
        if tangent is not None:
            rate, live = tangent
            part = rule(rate, out, *inputs, **settings)
            if op.zeros == "selects":
                live = (
                    rule(1.0 if live is None else cast(live, dtype=rate.dtype), out, *inputs, **settings) != 0
                )
            elif live is not None and op.zeros is None:
                part = keep(part, live)
            total = part if total is None else total + part
            masks.append(live)
    if any(live is None for live in masks):
        return total, None
    return total, functools.reduce(operator.or_, masks)


def _leaves_gaps(op: Op, tangents: Sequence[Tangent | None], out: Array, inputs: Sequence[Array]) -> bool:
    """Whether an operation that only moves elements may fill some of its output from no tangent."""
    if op.view or op.kind != "linear":
        return False
    if op.joint is not None and not all(tangents):
        return True
    if any(rule is not None and tangent is None for rule, tangent in zip(op.rules, tangents)):
        return True
    return op.zeros == "routes" and math.prod(out.shape) > sum([math.prod(shape_of(x)) for x in inputs])


def _by_reapplying(
    op: Op, rates: Sequence[Array], out: Array, inputs: Sequence[Array], settings: dict[str, Any]
) -> Array:
    args = list(rates)
    for index, x in enumerate(inputs):
        if args[index] is None:  # a constant term has no rate of change; an index stays as it is
            linear = op.joint is not None or op.rules[index] is not None
            args[index] = np.zeros(shape_of(x), dtype_of(out)) if linear else x
    return op(*args, **settings)


def _by_product_rule(
    op: Op, rates: Sequence[Array], out: Array, inputs: Sequence[Array], settings: dict[str, Any]
) -> Array:
    total = None
    for index, rate in enumerate(rates):
        if rate is not None:
            part = op(*inputs[:index], rate, *inputs[index + 1 :], **settings)
            total = part if total is None else total + part
    return total


def _by_transposing(
    op: Op, rates: Sequence[Array], out: Array, inputs: Sequence[Array], settings: dict[str, Any]
) -> Array:
    moving = [index for index, rate in enumerate(rates) if rate is not None]

    def reverse(g: Array) -> list[Array]:
        if op.joint is not None:
            sent = dict(enumerate(op.joint(g, out, *inputs, **settings)))
        else:
            sent = {index: op.rules[index](g, out, *inputs, **settings) for index in moving}
        return [
            0.0 if sent[i] is None else fitted(sent[i], leaf_node(rates[i].shape, rates[i].dtype), op.name)
            for i in moving
        ]

    tape = Tape(reverse, [np.zeros(shape_of(out), dtype_of(out))])
    return tape.pull_back([rates[index] for index in moving])[0]


_LINEAR_MAPS = {"linear": _by_reapplying, "bilinear": _by_product_rule}


def push_forward(
    tape: Tape, rates: Sequence[Array | None], masks: Sequence[Array | None] | None = None
) -> list[Array | None]:
    """The mirror of `tape.pull_back`: the tangent of each output leaf (None for zero), given the inputs'."""
    known: dict[Node | None, Tangent | None] = {
        node: (rate, masks and masks[index])
        for index, (node, rate) in enumerate(zip(tape.inputs, rates))
        if rate is not None
    }
    order = reverse_order([node for node in tape.outputs if node is not None])[::-1]
    last_user = {parent: node for node in order for parent in node.parents}
    last_user.update(dict.fromkeys(tape.outputs))  # type: ignore[arg-type]
    for node, inputs, out in saved_values(order, {}):
        tangents = [known.get(parent) for parent in node.parents]
        if any(tangents):
            known[node] = push(node.op, tangents, out, inputs, node.settings, thorough=masks is not None)
        for parent in node.parents:
            if last_user[parent] is node:
                known.pop(parent, None)
    return [tangent and tangent[0] for tangent in map(known.get, tape.outputs)]


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)` and its derivative along `tangents`, in one pass that keeps no graph.

    `primals` and `tangents` are tuples with an entry for each argument. With `has_aux`, `f` returns
    (value, extra) and the result is (value, derivative, extra).
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(
            f"The primals and tangents must be tuples with an entry for each argument, but got "
            f"{type(primals).__name__} and {type(tangents).__name__}. For one argument write (x,), (v,)."
        )
    leaves, structure = flatten(tuple(primals))
    values = [as_input(leaf) for leaf in leaves]
    given = flatten_like(structure, tangents, "The tangents")
    rates = [conformed(rate, value, "A tangent") for rate, value in zip(given, values)]
    with fresh_level() as level:
        boxes = [dual(value, (rate, None), level) for value, rate in zip(values, rates)]
        outputs, structure = flatten(f(*unflatten(structure, boxes)))
    values, rates = [], []
    for output in outputs:
        ours = isinstance(output, Dual) and output.level == level
        values.append(output._value if ours else snapshot(output))
        rates.append(output._tangent[0] if ours else np.zeros(shape_of(output), float_dtype(output)))
    value, rate = unflatten(structure, map(as_result, values)), unflatten(structure, map(as_result, rates))
    if has_aux:
        without_aux(structure)
        return value[0], rate[0], value[1]
    return value, rate
