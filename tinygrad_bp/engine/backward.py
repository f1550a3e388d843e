"""The backward walk: the chain rule, applied to each node of a graph from the outputs to the leaves."""

from collections.abc import Sequence

import numpy as np

from ..ops.elementwise import cast
from ..ops.indexing import set_slice
from ..ops.mode import current
from ..ops.record import Array, dtype_of, shape_of
from ..ops.shapes import broadcast_op, unbroadcast
from .graph import Node, reverse_order
from .inbox import Inbox
from .masks import Masks
from .recomputing import restored


@np.errstate(all="ignore")  # a branch that was not taken may hold anything
def backpropagate(
    seeds: dict[Node, Array], free: bool = False, live: dict[Node, Array] | None = None
) -> dict[Node, Array]:
    """The gradient of each leaf (and each node with a `gradient`), given the gradients of some outputs.

    `free` drops the saved arrays on the way. `live` marks the elements of a seed that were selected.
    """
    order = reverse_order(seeds)
    for node in order:
        if node.inputs is None:
            raise RuntimeError(
                f"backward() reached a {node.op.name} whose saved arrays an earlier backward() freed. Pass "
                "retain_graph=True to that call, run the forward pass again, or .detach() what is reused."
            )
    observer = current.mode.observer
    masks = Masks(order, live)
    inbox = Inbox(seeds, masks)
    totals, pools, send, live = inbox.totals, inbox.pools, inbox.send, masks.live
    recomputed: dict[Node, Array] = {}
    results = {}
    for node in order:
        if node in pools:
            inbox.empty_pools(node)
        g = totals.pop(node, None)
        op = node.op
        mask = live.pop(node, None) if live else None
        if g is not None and (op is None or node.gradient is not None):
            results[node] = g
        if op is None:
            continue
        saved = node if node.dropped is None else restored(node, recomputed)
        if g is None:
            pass
        elif op.zeros != "selects" and mask is None and op.joint is None and observer is None:
            arguments, settings = (g, saved.out, *saved.inputs), node.settings  # the usual case, in short
            for rule, parent in zip(op.rules, node.parents):
                if parent is not None:
                    gradient = rule(*arguments, **settings) if settings else rule(*arguments)
                    if gradient is not None:
                        send(parent, fitted(gradient, parent, op.name), None)
        elif op.pooled is not None and observer is None:
            inbox.pool(saved, g, mask)
        elif op is set_slice and observer is None and inbox.can_undo_write(node, g, mask):
            inbox.undo_write(node, g, mask)
        else:
            gradients = apply_rules(saved, g)
            sent: Sequence[Array] | None = None
            if mask is not None or op.zeros == "selects":
                gradients, sent = masks.through(saved, mask, gradients, apply_rules)
            for index, parent in enumerate(node.parents):
                if parent is not None and (gradient := gradients[index]) is not None:
                    if observer is not None:
                        observer.backward(node, index, g, gradient)
                    send(parent, fitted(gradient, parent, op.name), sent and sent[index])
        if free:
            node.free()
    return results


def apply_rules(node: Node, g: Array) -> Sequence[Array | None]:
    """What the node sends to each parent, before broadcasting is undone."""
    op, out, inputs, settings = node.op, node.out, node.inputs, node.settings
    if op.joint is not None:
        return op.joint(g, out, *inputs, **settings)
    gradients = []
    for rule, parent in zip(op.rules, node.parents):
        gradients.append(None if parent is None else rule(g, out, *inputs, **settings))
    return gradients


def fitted(gradient: Array, parent: Node, name: str) -> Array:
    """The gradient in its parent's shape and dtype: an input that was broadcast gets the sum."""
    try:
        if gradient.shape == parent.shape and gradient.dtype is parent.dtype:
            return gradient
    except AttributeError:
        pass
    given, shape = shape_of(gradient), parent.shape
    if not given and shape:
        gradient = broadcast_op(gradient, shape=shape)
    elif given != shape:
        sizes = zip(shape[::-1], given[::-1])
        if given[1:] != shape and (
            len(given) < len(shape) or any(size != 1 and size != other for size, other in sizes)
        ):
            raise ValueError(
                f"The rule of {name} returned a gradient of shape {given} for an input of shape {shape}. "
                "It must return the input's shape, or one that the input was broadcast to."
            )
        gradient = unbroadcast(gradient, shape)
    if dtype_of(gradient) != parent.dtype or type(gradient) is float:
        gradient = cast(gradient, dtype=parent.dtype)
    return gradient
