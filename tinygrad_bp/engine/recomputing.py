"""Letting go of a stretch of the graph's saved values, and computing them again when a walk needs them.

The nodes themselves say how: each has its operation and its parents. So the user's function is not called a
second time, and it does not matter what has become of its closure, its random numbers or its buffers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from ..ops.record import OPERATIONS, Array, as_array
from .graph import Node, serials


@dataclass(slots=True)
class Dropped:
    """What a node gave up: its output, and its inputs at `positions`.

    Nodes up to serial `needed_until` may need the output. It marks the end of the node's stretch, or of an
    enclosing one if the output is used there, which lets nested stretches be brought back one at a time.
    """

    needed_until: int
    positions: set[int] = field(default_factory=set)


def _ancestors(roots: Iterable[Node], follow: Callable[[Node], Iterable[Node]]) -> list[Node]:
    found = set(roots)
    waiting = list(found)
    while waiting:
        new = set(follow(waiting.pop())) - found
        found |= new
        waiting += new
    return sorted(found, key=attrgetter("serial"))


def _sources(node: Node) -> list[Node]:
    return [node.parents[index] for index in node.dropped.positions]


def drop_since(start: int, roots: Iterable[Node]) -> None:
    """Of the nodes made after serial `start`, keep only the inputs that came from outside them."""
    end = next(serials)
    recent = lambda nodes: [node for node in nodes if node is not None and node.serial > start]
    for node in _ancestors(recent(roots), lambda node: recent(node.parents)):
        if node.dropped is None:
            if node.out is None:  # it kept too little to be computed again
                continue
            if OPERATIONS.get(node.op.name) is not node.op:  # a user's kernel may not give the same twice
                continue
            node.dropped, node.out = Dropped(end), None
        for index, parent in enumerate(node.parents):
            if parent is not None and parent.serial > start and parent.dropped is not None:
                if index not in node.dropped.positions:
                    node.dropped.positions.add(index)
                    node.inputs[index] = None
                    parent.dropped.needed_until = end


def _inputs(node: Node, outs: dict[Node, Array]) -> list[Array]:
    inputs = list(node.inputs)
    for index, source in zip(node.dropped.positions, _sources(node)):
        inputs[index] = outs[source]
    return inputs


def saved_values(
    order: Sequence[Node], outs: dict[Node, Array], keep_for: float = np.inf
) -> Iterator[tuple[Node, Sequence[Array], Array]]:
    """Each node, oldest first, with its inputs and output.

    Outputs that had to be recomputed stay in `outs` until their last use, or for good if the node with
    serial `keep_for` shares a stretch with them.
    """
    last_user = {source: node for node in order if node.dropped for source in _sources(node)}
    for node in order:
        inputs, out = node.inputs, node.out
        if node.dropped:
            inputs = _inputs(node, outs)
            with np.errstate(all="ignore"):  # any warning was given the first time
                out = outs[node] = as_array(node.op(*inputs, **node.settings))
            for source in (*_sources(node), node):
                if last_user.get(source, node) is node and source.dropped.needed_until < keep_for:
                    outs.pop(source, None)
        elif out is None and node.op is not None:  # its rules read neither this nor the missing input
            out = np.broadcast_to(node.dtype.type(0), node.shape)
            inputs = [out if x is None else x for x in inputs]
        yield node, inputs, out


def restored(node: Node, outs: dict[Node, Array]) -> Node:
    """A twin of `node` with all its saved values, for a backward walk. It keeps the others in `outs`."""
    missing = lambda node: [source for source in _sources(node) if source not in outs]
    if node not in outs or missing(node):
        for _ in saved_values(_ancestors([node], missing), outs, keep_for=node.serial):
            pass
    return node.holding(_inputs(node, outs), outs.pop(node), node.parents)
