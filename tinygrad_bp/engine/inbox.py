"""Where the backward walk adds up what each node is sent.

The plain way is `total = total + gradient`. That would make a loop that reads or writes an array one element
at a time quadratic, each step passing on a whole array of zeros, so those steps are handled apart.
"""

from typing import Any

import numpy as np

from ..ops.indexing import slice_op
from ..ops.record import Array
from .graph import Node
from .masks import Masks


class Inbox:
    """For each node, the sum of the gradients its users have sent so far."""

    __slots__ = ("totals", "masks", "pools", "owned")

    def __init__(self, seeds: dict[Node, Array], masks: Masks) -> None:
        self.totals = dict(seeds)
        self.masks = masks
        self.pools: dict[Node, dict[Any, list[Any]]] = {}  # slices and gathers still to be put back
        self.owned: set[Node] = set()  # nodes whose total and mask we allocated, and so may write to

    def send(self, parent: Node, gradient: Array, mask: Array | None) -> None:
        earlier = self.totals.get(parent)
        if mask is not None or self.masks.live:
            self.masks.meet(parent, mask, first=earlier is None)
        if earlier is None:
            self.totals[parent] = gradient
        else:
            self.totals[parent] = earlier + gradient
            self.owned.discard(parent)

    def pool(self, node: Node, g: Array, mask: Array | None) -> None:
        """Hold the gradient of a slice or a gather, so that all those of one array go back in one pass."""
        uses = self.pools.setdefault(node.parents[0], {}).setdefault(node.op, [])  # type: ignore[arg-type]
        uses.append(((g, node.inputs, node.settings), mask))

    def empty_pools(self, parent: Node) -> None:
        for op, uses in self.pools.pop(parent).items():
            if op is slice_op and parent in self.owned and all(is_plain(g, mask) for (g, *_), mask in uses):
                for (g, _, settings), mask in uses:
                    self.totals[parent][settings["key"]] += g
                    self.masks.live[parent][settings["key"]] |= True if mask is None else mask
            else:
                self.send(parent, op.pooled([use for use, _ in uses]), self.masks.of_pool(op, uses, parent))

    def can_undo_write(self, node: Node, g: Array, mask: Array | None) -> bool:
        value = node.parents[1]
        if not is_plain(g, mask):
            return False
        return value is None or (value.shape == g[node.settings["key"]].shape and value.dtype == g.dtype)

    def undo_write(self, node: Node, g: np.ndarray, mask: np.ndarray | None) -> None:
        """The rules of `y[key] = value`, in place: the value gets g[key], and the earlier y the rest."""
        if node not in self.owned or node.gradient is not None:
            g, mask = np.array(g), np.full(g.shape, True if mask is None else mask)
        assert mask is not None
        before, value = node.parents
        key = node.settings["key"]
        if value is not None:
            self.send(value, g[key].copy(), None if mask[key].all() else mask[key].copy())
        if before is not None:
            g[key], mask[key] = 0, False
            if before not in self.totals:
                self.owned.add(before)
            self.send(before, g, mask)


def is_plain(g: Array, mask: Array | None) -> bool:
    return isinstance(g, (np.ndarray, np.generic)) and (
        mask is None or isinstance(mask, (np.ndarray, np.generic))
    )
