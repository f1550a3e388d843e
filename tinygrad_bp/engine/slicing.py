"""Reading and writing a slice of a tensor in time proportional to the slice, so that filling is O(n).

Assignment means a changed copy. But where nothing else holds the buffer, nobody can tell a write in place
from that. inbox.py does the like for the backward pass.
"""

from typing import Any

import numpy as np

from ..ops.indexing import basic_key, getitem, set_slice, setitem, slice_op
from ..ops.mode import VALUE_LEVEL, current
from ..ops.record import Array, Box, Op, shape_of


def _assign(x: np.ndarray, value: Array, key: Any) -> np.ndarray:
    x[key] = value
    return x


_set_slice_in_place = Op(set_slice.name, _assign, *set_slice.rules, saves=False)


def overwritten(y: Array, key: Any, value: Array) -> Array | None:
    """The tensor y after `y[key] = value`, in y's own buffer; None if it has to be a copy."""
    mode = current.mode
    key = basic_key(key if type(key) is tuple else (key,))
    if key is None or mode.recorder is not None or mode.observer is not None or y._lent or not y.holds_array:
        return None
    if y._depth < mode.transforms or (y.requires_grad and y.is_leaf == (y.level >= mode.lowest_level)):
        return None  # the assignment may yet be refused
    is_tensor = isinstance(value, Box) and value.level != VALUE_LEVEL
    if is_tensor and not getattr(value, "holds_array", False):
        return None
    shape = y._value[key].shape
    if not is_tensor or shape_of(value) != shape or value.dtype != y.dtype:
        value = setitem(np.zeros(shape, y.dtype), ..., value)
    if y.requires_grad and getattr(value, "requires_grad", False) and value.level != y.level:
        return None
    y.own()
    result = _set_slice_in_place(y, value, key=key)
    if result._node is not None:
        result._node.op = set_slice
    return result


def piece_of(y: Array, key: Any) -> Array:
    """y[key]. A small piece is copied, as a view would pin y's buffer and make assignment copy that."""
    piece = getitem(y, key)
    whole, value, node = y._value, piece._value, piece._node
    if isinstance(value, np.ndarray) and value.base is whole and 8 * value.size <= y._value.size:
        piece._value = value.copy()
        if node is not None and node.op is slice_op and current.mode.observer is None:
            node.out = piece._value
            if y._node.op is set_slice:  # y is being filled, and the rule needs only its shape
                node.inputs[0], node.out = np.broadcast_to(y.dtype.type(0), y.shape), None
    return piece
