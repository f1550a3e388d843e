"""Scaled dot-product attention."""

import math
from collections.abc import Sequence

import numpy as np

from ...ops.elementwise import where
from ...ops.products import flipped
from ...ops.record import Array
from .._arguments import floats, in_dtype, operand
from .dropout import dropout
from .probabilities import softmax


def checked_mask(mask: Array) -> Array:
    mask = operand(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(
            f"A mask is boolean, or floats to add to the scores, but got {mask.dtype}. Convert 0s and 1s "
            "with .astype(bool)."
        )
    return mask


def attention_weights(
    query: Array, key: Array, masks: Sequence[Array], dropout_p: float, is_causal: bool, scale: Array | None
) -> Array:
    """How much each query takes from each key. A boolean mask is True where it may look."""
    scores = (query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)) @ flipped(key)
    shape = scores.shape
    for mask in [*masks, np.tri(*shape[-2:], dtype=np.bool_)] if is_causal else masks:
        sizes = zip(mask.shape[::-1], shape[::-1])
        if len(mask.shape) > len(shape) or any(size not in (1, other) for size, other in sizes):
            raise ValueError(
                f"A mask of shape {mask.shape} does not broadcast to (..., queries, keys) = {shape}."
            )
        scores = (
            where(mask, scores, -math.inf) if mask.dtype == bool else scores + in_dtype(mask, scores.dtype)
        )
    weights = softmax(scores)
    return dropout(weights, dropout_p) if dropout_p else weights


def scaled_dot_product_attention(
    query: Array, key: Array, value: Array, attn_mask: Array | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None,
) -> Array:  # fmt: skip
    """softmax(query @ key.mT * scale) @ value, over the last two axes. `scale` is 1 / sqrt(width) by default.

    A boolean `attn_mask` is True where a query may look, and a float one is added to the scores. With
    `is_causal`, no query looks ahead. A query that may look nowhere gets zeros and sends no gradient.
    """
    q = floats(query)
    k, v = floats(key, q), floats(value, q)
    if min(len(q.shape), len(k.shape), len(v.shape)) < 2 or (q.shape[-1], v.shape[-2]) != k.shape[:-3:-1]:
        raise ValueError(
            "Attention takes query (..., queries, width), key (..., keys, width) and value (..., keys, any), "
            f"but got {q.shape}, {k.shape} and {v.shape}."
        )
    masks = [] if attn_mask is None else [checked_mask(attn_mask)]
    scale = float(scale) if isinstance(scale, np.floating) else scale
    return attention_weights(q, k, masks, dropout_p, is_causal, scale) @ v
