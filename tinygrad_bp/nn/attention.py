"""Multi-head attention and the transformer's encoder. Here a boolean mask is True where it blocks."""

import copy
from typing import Any

import numpy as np

from ..ops.record import Array
from . import functional as F
from . import init
from ._arguments import count, floats, fraction
from .activations import activation_module
from .containers import ModuleList
from .dense import Linear
from .dropout import Dropout
from .functional.attention import attention_weights, checked_mask
from .module import Module, Parameter, float_dtype
from .normalization import LayerNorm


class MultiheadAttention(Module):
    """Attention in `num_heads` subspaces. Sequences are (length, batch, width) unless `batch_first`."""

    _shown = ("embed_dim", "num_heads")
    _shown_unless = {"dropout": 0, "batch_first": False}

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, *,
        kdim: int | None = None, vdim: int | None = None, batch_first: bool = False, dtype: Any = None,
    ) -> None:  # fmt: skip
        self.embed_dim, self.num_heads = count(embed_dim, "embed_dim"), count(num_heads, "num_heads")
        if embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.kdim = embed_dim if kdim is None else count(kdim, "kdim")
        self.vdim = embed_dim if vdim is None else count(vdim, "vdim")
        self.dropout = fraction(dropout, "dropout")
        self.batch_first = batch_first

        def projection(*shape: int) -> Parameter:
            return init.xavier_uniform_(Parameter(np.zeros(shape, float_dtype(dtype))))

        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight: Parameter | None = projection(3 * embed_dim, embed_dim)
        else:
            self.in_proj_weight = None
            self.q_proj_weight = projection(embed_dim, embed_dim)
            self.k_proj_weight = projection(embed_dim, self.kdim)
            self.v_proj_weight = projection(embed_dim, self.vdim)
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim, float_dtype(dtype))) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _heads(self, x: Array, part: int) -> Array:
        """The projection of the query, key or value (part 0, 1 or 2), as (batch, heads, length, width)."""
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        packed = self.in_proj_weight
        weight = getattr(self, f"{'qkv'[part]}_proj_weight") if packed is None else packed[rows]
        x = F.linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])
        leading = x.shape[:-1] if len(x.shape) == 3 else (1, x.shape[0])
        order = (0, 2, 1, 3) if self.batch_first or len(x.shape) == 2 else (1, 2, 0, 3)
        return x.reshape(*leading, self.num_heads, self.embed_dim // self.num_heads).transpose(order)

    def forward(
        self, query: Array, key: Array, value: Array, key_padding_mask: Array | None = None,
        need_weights: bool = True, attn_mask: Array | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:  # fmt: skip
        """The output, and the attention weights or None.

        `key_padding_mask` is (batch, keys), and `attn_mask` is (queries, keys) or (batch * heads, queries,
        keys). `is_causal` needs no mask.
        """
        query, key, value = inputs = [floats(x, self.out_proj.weight) for x in (query, key, value)]
        rank, batch_axis = len(query.shape), 0 if self.batch_first else 1
        fits = rank in (2, 3) and len(key.shape) == rank and key.shape[:-1] == value.shape[:-1]
        if not fits or (rank == 3 and query.shape[batch_axis] != key.shape[batch_axis]):
            raise ValueError(
                f"With batch_first={self.batch_first}, query, key and value need the same size on axis "
                f"{batch_axis}, and key and value the same length, but got {[x.shape for x in inputs]}."
            )
        q, k, v = (self._heads(x, part) for part, x in enumerate(inputs))
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        masks = []
        if key_padding_mask is not None:
            layout = {(batch, keys) if rank == 3 else (keys,): (batch, 1, 1, keys)}
            masks.append(_allowed(key_padding_mask, "key_padding_mask", layout))
        if attn_mask is not None:
            layouts: Any = {(queries, keys): (queries, keys)}
            layouts[batch * heads, queries, keys] = (batch, heads, queries, keys)
            masks.append(_allowed(attn_mask, "attn_mask", layouts))
        weights = attention_weights(q, k, masks, self.dropout if self.training else 0.0, is_causal, None)
        mixed = (weights @ v).transpose((0, 2, 1, 3) if self.batch_first or rank == 2 else (2, 0, 1, 3))
        out = self.out_proj(mixed.reshape(query.shape))
        if not need_weights:
            return out, None
        weights = weights.mean(axis=1) if average_attn_weights else weights
        return out, weights if rank == 3 else weights[0]


def _allowed(mask: Array, name: str, layouts: Any) -> Array:
    """A layer's mask as `attention_weights` takes it. `layouts` maps each allowed shape to the new one."""
    mask = checked_mask(mask)
    if mask.shape not in layouts:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, layouts))}, but has {mask.shape}.")
    return (~mask if mask.dtype == bool else mask).reshape(layouts[mask.shape])


class TransformerEncoderLayer(Module):
    """Self-attention and a feed-forward net, each with a residual path and layer normalisation."""

    _shown_unless = {"norm_first": False}

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: Any = "relu", layer_norm_eps: float = 1e-5, batch_first: bool = False,
        norm_first: bool = False, bias: bool = True, dtype: Any = None,
    ) -> None:  # fmt: skip
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype)
        self.activation = activation_module(activation)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm_first = norm_first

    def forward(
        self, src: Array, src_mask: Array | None = None, src_key_padding_mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:  # fmt: skip
        def attend(x: Array) -> Array:
            return self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal)[0]

        def feed_forward(x: Array) -> Array:
            return self.linear2(self.dropout(self.activation(self.linear1(x))))

        x = floats(src, self.linear1.weight)
        for block, norm in (attend, self.norm1), (feed_forward, self.norm2):
            x = x + self.dropout(block(norm(x))) if self.norm_first else norm(x + self.dropout(block(x)))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of an encoder layer, one after another, and then `norm` if it is given."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(count(num_layers, "num_layers")))
        self.norm = norm

    def forward(
        self, src: Array, mask: Array | None = None, src_key_padding_mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:  # fmt: skip
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
