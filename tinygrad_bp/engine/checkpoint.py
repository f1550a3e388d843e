"""Trading time for memory in the backward pass."""

import functools
from collections.abc import Callable
from typing import Any

from ..ops.mode import current
from .graph import serials
from .recomputing import drop_since
from .tensor import layers
from .tree import flatten


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, keeping only its inputs for the backward pass and computing the rest again then.

    The gradients are those of `f`, for what it captures by closure too. Its operations are replayed, not its
    Python code, so random draws are the same and side effects happen once.
    """

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        start = next(serials)
        result = f(*args, **kwargs)
        mode = current.mode
        if mode.observer is None and mode.recorder is None:  # these want the values, or keep them anyway
            tensors = [layer for leaf in flatten(result)[0] for layer in layers(leaf)]
            drop_since(start, [tensor._node for tensor in tensors if tensor._node is not None])
        return result

    return checkpointed
