"""vmap: a function written for one example, run on a whole batch.

The function sees handles that hide the batch axis. Each operation on them is done once for all examples.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..ops.batching import aligned, batch_size, moved
from ..ops.elementwise import to_number
from ..ops.mode import fresh_level
from ..ops.record import NUMBERS, Array, Op, Rule, Shape, concrete, dtype_of, shape_of
from ..ops.shapes import broadcast_op
from .backward import fitted
from .graph import leaf_node
from .reverse import handed_over
from .storage import snapshot
from .tensor import Tensor, as_operand, make, tell_observer
from .tree import flatten, spread_over, unflatten


class Batched(Tensor):
    """One example of a batch. The value inside holds them all, along its first axis."""

    __slots__ = ()

    def apply(self, op: Op, args: Sequence[Array], settings: dict[str, Any]) -> Array:
        level = self.level
        values, batched = [], []
        for arg in args:
            if type(arg) is Batched and arg.level == level:
                values.append(arg._value)
                batched.append(True)
            else:
                values.append(arg if type(arg) in NUMBERS else as_operand(arg))
                batched.append(False)
        if op.batch is not None:
            out = op.batch(values, batched, **settings)
        elif op is to_number:
            out = values[0]
        elif op.kind == "elementwise":
            out = op(*(values if len(values) == 1 else aligned(values, batched)), **settings)
        else:
            out = _lifted(op, tuple(batched))(*values, **settings)
        tell_observer(op, values, settings, out)
        return make(out, None, level, Batched)

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def shape(self) -> Shape:
        return self._value.shape[1:]

    def snapshot(self) -> Array:
        return make(self._value, None, self.level, Batched)

    def concrete(self, purpose: str) -> Any:
        raise TypeError(
            f"Under vmap a tensor differs between examples, so this cannot be done: {purpose}. Select with "
            "np.where, index tb.Tensor(array) and not the array, or wrap other NumPy code in tb.primitive."
        )

    def __repr__(self) -> str:
        return f"Tensor(one of the batch {self._value!r})"


def every_example(x: Array, purpose: str) -> Any:
    """The plain array inside every box, with a leading axis for each vmap. Never write to it."""
    while isinstance(x, Tensor):
        x = x.read()
    return concrete(x, purpose)


def _boxed(values: Sequence[Array], batched: Sequence[bool], level: int) -> list[Array]:
    return [make(value, None, level, Batched) if flag else value for value, flag in zip(values, batched)]


def _whole_batch(x: Array, level: int, size: int) -> Array:
    if isinstance(x, Batched) and x.level == level:
        return x._value
    return broadcast_op(as_operand(x), shape=(size, *shape_of(x)))


def over_batch(f: Callable[..., Any], values: Sequence[Array], batched: Sequence[bool]) -> Any:
    """The engine's own vmap: batch axes first, nothing checked or copied, and an array or a list returned."""
    size = batch_size(values, batched)
    with fresh_level() as level:
        result = f(*_boxed(values, batched, level))
    if isinstance(result, list):
        return [None if x is None else _whole_batch(x, level, size) for x in result]
    return _whole_batch(result, level, size)


@functools.lru_cache(maxsize=1024)
def _lifted(op: Op, batched: tuple[bool, ...]) -> Op:
    """An operation with no batch rule, on a batch. It keeps its own rules, and so its care at kinks."""

    def kernel(*values: Array, **settings: Any) -> Array:
        one = functools.partial(op.kernel, **settings)
        if op.fused:
            return over_batch(one, values, batched)
        if not batch_size(values, batched):
            with np.errstate(all="ignore"):
                like = one(*[np.ones(x.shape[1:], x.dtype) if b else x for x, b in zip(values, batched)])
            return np.empty((0, *shape_of(like)), dtype_of(like))
        examples = range(batch_size(values, batched))
        return np.stack([one(*[x[i, ...] if b else x for x, b in zip(values, batched)]) for i in examples])

    def shaped_like(gradient: Array, x: Array) -> Array:
        return None if gradient is None else fitted(gradient, leaf_node(shape_of(x), dtype_of(x)), op.name)

    def lift(index: int | None, rule: Rule) -> Rule:
        def one(settings: dict[str, Any], g: Array, out: Array, *inputs: Array) -> Array:
            sent = rule(g, out, *inputs, **settings)
            return list(map(shaped_like, sent, inputs)) if index is None else shaped_like(sent, inputs[index])

        return lambda *args, **settings: over_batch(
            functools.partial(one, settings), args, (True, True, *batched)
        )

    def reach(*args: Array, **settings: Any) -> Array:
        return over_batch(functools.partial(op.reach, **settings), args, (True, *batched))  # type: ignore[arg-type, misc]

    return Op(
        op.name,
        kernel,
        *[rule and lift(index, rule) for index, rule in enumerate(op.rules)],
        joint=op.joint and lift(None, op.joint),
        kind=op.kind,
        fused=op.fused,
        zeros=op.zeros,
        reach=op.reach and reach,
    )


class _Running(threading.local):
    batches: tuple[tuple[int, int], ...] = ()  # the level and size of each vmap in progress, outermost first


_running = _Running()


def for_each_example(draw: Callable[[Shape], Array], shape: Shape) -> Array:
    """`draw(shape)`; under vmap, a separate draw for each example, as a loop would make."""
    batches = _running.batches
    result = draw((*[size for _, size in batches], *shape))
    for level, _ in batches:
        result = make(result, None, level, Batched)
    return result


def _batch_first(leaf: Any, axis: Any) -> Array:
    value = snapshot(leaf)
    shape = shape_of(value)
    if not isinstance(axis, (int, np.integer)) or not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"vmap cannot map over axis {axis!r} of an argument of shape {shape}. Give None in in_axes for "
            "an argument that all examples share, and pass a batch as an array, not as a list."
        )
    return moved(value, int(axis) % len(shape), 0)


def _batch_at(output: Array, axis: int | None, level: int, size: int) -> Array:
    if axis is not None:
        whole = _whole_batch(output, level, size)
        return moved(whole, 0, normalize_axis_index(axis, len(whole.shape), "out_axes"))
    if isinstance(output, Batched) and output.level == level:
        raise ValueError("out_axes is None for a result that differs between examples; give it an axis.")
    return output


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` mapped over an axis of its arguments, at array speed.

    `in_axes` is the axis to map over, or None for an argument that all examples share: one for every
    argument, or a tuple with an entry for each, nested further where the argument is. `out_axes` says in the
    same way where the batch axis goes in the results. Keyword arguments are mapped over their first axis.
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = spread_over(structure, (in_axes, 0), "in_axes")
        batched = [axis is not None for axis in axes]
        values = [leaf if axis is None else _batch_first(leaf, axis) for leaf, axis in zip(leaves, axes)]
        sizes = sorted({value.shape[0] for value, flag in zip(values, batched) if flag})
        if len(sizes) != 1:
            raise ValueError(
                f"vmap needs one batch size, but the mapped axes have sizes {sizes}. Map at least one "
                "argument, and give None in in_axes for those that all examples share."
            )
        outer = _running.batches
        with fresh_level() as level:
            args, kwargs = unflatten(structure, _boxed(values, batched, level))
            _running.batches = (*outer, (level, sizes[0]))
            try:
                outputs, structure = flatten(f(*args, **kwargs))
            finally:
                _running.batches = outer
        axes = spread_over(structure, out_axes, "out_axes")
        results = [_batch_at(output, axis, level, sizes[0]) for output, axis in zip(outputs, axes)]
        del outputs
        return unflatten(structure, handed_over(results))

    return mapped
