"""Running code with other values standing in for some tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..ops.mode import TENSOR_LEVEL
from ..ops.record import Array, shape_of
from .storage import snapshot
from .tensor import Tensor, as_tensor, make


@contextmanager
def substituted(tensors: Sequence[Tensor], values: Sequence[Array]) -> Iterator[None]:
    """Within the block each tensor stands for its value, which may belong to a transform.

    This turns a model into a function of its parameters. Other threads see the substitution too.
    """
    for tensor, value in zip(tensors, values, strict=True):
        if shape_of(value) != tensor.shape:
            raise ValueError(
                f"A value of shape {shape_of(value)} cannot stand in for a tensor of {tensor.shape}."
            )
    stand_ins = [as_tensor(snapshot(value)) for value in values]
    originals = [make(None, None, TENSOR_LEVEL) for _ in tensors]
    kinds = [type(tensor) for tensor in tensors]
    for original, tensor in zip(originals, tensors):
        original.become(tensor)
    try:
        for tensor, stand_in in zip(tensors, stand_ins):
            tensor.become(stand_in)
        yield
    finally:
        for tensor, original, kind in zip(tensors, originals, kinds):
            tensor.become(original)
            tensor.__class__ = kind
            original._value = None
