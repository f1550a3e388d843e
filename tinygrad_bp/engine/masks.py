"""Zeros that absorb NaN.

`where(x > 0, sqrt(x), 0)` has gradient 0 at negative x, but the chain rule computes 0 * NaN there. Letting
every zero absorb NaN would be wrong too: `sqrt(x)**2` at 0 would get a silent 0. So only the zeros made by a
selection absorb. A mask of the live elements travels back beside the gradient, through elementwise and shape
operations, and stops at anything that mixes elements, such as a matrix product.

The zeros in a Jacobian's one-hot seeds absorb too. For those the masks are thorough: they follow the pattern
of any operation, which is found by feeding its rule NaN at the live elements and seeing where that arrives.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np

from ..ops.elementwise import cast, isnan, keep
from ..ops.indexing import slice_op
from ..ops.mode import changed, levels
from ..ops.record import Array, Op, dtype_of, shape_of
from ..ops.shapes import broadcast_op, unbroadcast
from .graph import Node


class Masks:
    """The live elements of each node that only selections have reached so far."""

    def __init__(self, order: list[Node], live: dict[Node, Array] | None = None) -> None:
        self.order = order
        self.live = dict(live or {})
        self.thorough = bool(live)

    @cached_property
    def wanted(self) -> set[Node | None]:
        """The nodes whose mask could reach a rule that multiplies. Others need none, which saves the work."""
        wanted: set[Node | None] = set()
        for node in reversed(self.order):
            op = node.op
            if op is None:
                continue
            if op.zeros is None and _multiplies(op):
                wanted.add(node)
            elif (op.zeros or self.thorough) and not wanted.isdisjoint(node.parents):
                wanted.add(node)
        return wanted

    def meet(self, node: Node, mask: Array | None, first: bool) -> None:
        """Where paths meet, an element is live if it is on any of them. None means that all are."""
        if mask is None:
            self.live.pop(node, None)
        elif first:
            self.live[node] = mask
        elif node in self.live:
            self.live[node] = self.live[node] | mask

    def through(
        self, node: Node, mask: Array | None, gradients: Sequence[Array], apply_rules: Callable[..., Any]
    ) -> tuple[Sequence[Array], Sequence[Array] | None]:
        """The gradients that a node sends, cleared where they are dead, and the mask that goes with each."""
        op = node.op
        if op.zeros is None and _multiplies(op):
            if op.reach is not None:
                mask = op.reach(mask, *node.inputs, **node.settings)
            gradients = [None if gradient is None else keep(gradient, mask) for gradient in gradients]
            masks = [mask] * len(gradients)
        elif not (op.zeros or self.thorough) or self.wanted.isdisjoint(node.parents):
            return gradients, None
        elif op.zeros is None:
            with unrecorded():
                moved = apply_rules(node, probe(mask, node.shape, node.dtype))
                masks = [None if numbers is None else isnan(numbers) for numbers in moved]
        else:  # the rule moves a mask just as it moves a gradient
            moved = apply_rules(node, _as_numbers(mask, node.shape, node.dtype))
            masks = [None if numbers is None else numbers != 0 for numbers in moved]
        return gradients, [
            _any_to_shape(mask, parent) if parent in self.wanted and mask is not None else None  # type: ignore[arg-type]
            for mask, parent in zip(masks, node.parents)
        ]

    def of_pool(self, op: Any, uses: list[Any], parent: Node) -> Array | None:
        """The elements of `parent` that any of these slices or gathers took."""
        if parent not in self.wanted:
            return None
        if op is slice_op and all(mask is None for _, mask in uses):  # such as a recurrent cell's gates
            taken = np.zeros(parent.shape, bool)
            for (_, _, settings), _ in uses:
                taken[settings["key"]] = True
            return None if np.count_nonzero(taken) == taken.size else taken
        return (
            op.pooled([(_as_numbers(mask, shape_of(g), dtype_of(g)), *rest) for (g, *rest), mask in uses])
            != 0
        )


def probe(mask: Array | None, shape: tuple[int, ...], dtype: Any) -> Array:
    """NaN at the live elements and 0 elsewhere: a linear map spreads the NaN to whatever they feed."""
    poison = broadcast_op(dtype.type(np.nan), shape=shape)
    return poison if mask is None else keep(poison, mask)


def unrecorded() -> AbstractContextManager[None]:
    """A block for probing, whose NaNs are neither differentiated nor shown to an observer."""
    return changed(lowest_level=next(levels), observer=None)


def _multiplies(op: Op) -> bool:
    return op.kind == "elementwise" or op.reach is not None


def _as_numbers(mask: Array | None, shape: tuple[int, ...], dtype: Any) -> Array:
    return np.ones(shape, dtype) if mask is None else cast(mask, dtype=dtype)


def _any_to_shape(mask: Array, node: Node) -> Array:
    if shape_of(mask) == node.shape:
        return mask
    mask = broadcast_op(mask, shape=np.broadcast_shapes(shape_of(mask), node.shape))
    return unbroadcast(cast(mask, dtype=node.dtype), node.shape) != 0
