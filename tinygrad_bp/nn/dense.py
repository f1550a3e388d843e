"""Dense layers, the multilayer perceptron, and layers that only look up or reshape."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..ops.record import Array
from ..ops.shapes import reshape, reshape_op
from . import init
from ._arguments import count, operand
from .activations import activation_module
from .containers import Sequential
from .functional import affine
from .module import Module, Parameter, float_dtype


class Linear(Module):
    """`x @ weight.T + bias`, with `weight` of shape (out_features, in_features)."""

    _shown = ("in_features", "out_features")

    def __init__(self, in_features: int, out_features: int, bias: bool = True, dtype: Any = None) -> None:
        self.in_features = count(in_features, "in_features")
        self.out_features = count(out_features, "out_features")
        self.weight = init.uniform_parameter((out_features, in_features), in_features, dtype)
        self.bias = init.uniform_parameter((out_features,), in_features, dtype) if bias else None

    def forward(self, x: Array) -> Array:
        return affine.linear(x, self.weight, self.bias)


class MLP(Sequential):
    """Linear layers of the given `sizes`, with `activation` between them and `output` after the last.

    An activation is a name ("tanh", "sigmoid", "symmetric", "relu", "gelu", ...), a module, a module class, a
    function or None. The layers are numbered as in the `Sequential` that you would write by hand.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Any = "tanh",
        output: Any = None,
        *,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(
                f"MLP takes every layer's width, inputs first, as in MLP([2, 16, 1]), but got {sizes!r}. "
                "micrograd's MLP(nin, nouts) is nn.scalar.MLP."
            )
        self.sizes = tuple([count(size, "Each of sizes") for size in sizes])
        activation_module(activation)  # a wrong name is an error even with no hidden layer
        layers: list[Module] = []
        for depth, (inputs, outputs) in enumerate(zip(self.sizes, self.sizes[1:]), start=2):
            layers.append(Linear(inputs, outputs, bias, dtype))
            after = output if depth == len(self.sizes) else activation
            if after is not None and after not in ("linear", "identity"):
                layers.append(activation_module(copy.deepcopy(after) if isinstance(after, Module) else after))
        super().__init__(*layers)


class Embedding(Module):
    """A table of vectors, looked up by integers. The row `padding_idx` starts at 0 and gets no gradient."""

    _shown = ("num_embeddings", "embedding_dim")
    _shown_unless = {"padding_idx": None}

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, dtype: Any = None
    ) -> None:
        self.num_embeddings = count(num_embeddings, "num_embeddings")
        self.embedding_dim = count(embedding_dim, "embedding_dim")
        self.padding_idx = None if padding_idx is None else affine.padding_row(padding_idx, num_embeddings)
        self.weight = init.normal_(Parameter(np.zeros((num_embeddings, embedding_dim), float_dtype(dtype))))
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    @classmethod
    def from_pretrained(cls, embeddings: Array, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer that holds a copy of the given table, which is not trained unless `freeze` is False."""
        weight = Parameter(embeddings).requires_grad_(not freeze)
        if weight.ndim != 2:
            raise ValueError(f"An embedding table must have shape (rows, features), but has {weight.shape}.")
        layer = cls(weight.shape[0], weight.shape[1], padding_idx, dtype=weight.dtype)
        layer.weight = weight
        return layer

    def forward(self, x: Array) -> Array:
        return affine.embedding(x, self.weight, self.padding_idx)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, x: Array) -> Array:
        x = operand(x)
        shape, rank = x.shape, len(x.shape)
        inside = -rank <= self.start_dim < rank and -rank <= self.end_dim < rank
        if not inside or self.start_dim % rank > self.end_dim % rank:
            raise ValueError(
                f"{self!r} cannot merge those axes of an input of shape {shape}. For one pattern, add a "
                "batch axis with x[None]."
            )
        start, stop = self.start_dim % rank, self.end_dim % rank + 1
        return reshape_op(x, shape=(*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


class Unflatten(Module):
    """Splits the axis `dim` into several, of the sizes given; one size may be -1."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim = dim
        self.unflattened_size = tuple(unflattened_size)

    def forward(self, x: Array) -> Array:
        x = operand(x)
        axis = normalize_axis_index(self.dim, len(x.shape))
        return reshape(x, (*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))
