"""Convolution and correlation of vectors, each of which is the other's derivative."""

import numpy as np

from ..dispatch import implements
from ..elementwise import keep
from ..indexing import unslice
from ..products import contract
from ..record import Array, Op, as_array, declare
from ..shapes import reshape, windows

# Plain arrays go to NumPy's own loops, where the contraction would copy every window.


def _correlate(signal: Array, weights: Array) -> Array:
    if type(signal) is np.ndarray is type(weights):
        return np.correlate(signal, weights)
    return contract(windows(signal, size=weights.shape, step=(1,)), weights, labels=((0, 1), (1,), (0,)))


def _convolve(a: Array, v: Array) -> Array:
    if type(a) is np.ndarray is type(v):
        return np.convolve(a, v)
    a, v = (a, v) if a.size >= v.size else (v, a)
    middle = _correlate(a, v[::-1])
    return middle if v.size == 1 else np.concatenate([_start(a, v), middle, _start(a[::-1], v[::-1])[::-1]])


def _start(a: Array, v: Array) -> Array:
    """The outputs for which v hangs over the start of a. Missing terms are left out, as 0 * inf is NaN."""
    margin = v.size - 1

    def shifts(x: Array) -> Array:
        padded = unslice(x, keys=((slice(margin, None), ...),), shape=(2 * margin,))
        return windows(padded, size=v.shape, step=(1,))

    head = a[:margin]
    present = (head == head) | (head != head)  # all True, but not a constant of margin**2 to the compiler
    terms = shifts(head) * v[::-1]
    return keep(terms, shifts(present)).sum(axis=1).astype(terms.dtype)


correlate_op: Op = declare(  # mode "valid", with weights no longer than the signal
    "correlate",
    _correlate,
    lambda g, out, signal, weights: convolve_op(g, weights),
    lambda g, out, signal, weights: correlate_op(signal, g),
    kind="bilinear",
    fused=True,
)
convolve_op: Op = declare(  # mode "full"
    "convolve",
    _convolve,
    lambda g, out, a, v: correlate_op(g, v),
    lambda g, out, a, v: correlate_op(g, a),
    kind="bilinear",
    fused=True,
)


def _vectors(a: Array, v: Array) -> list[Array]:
    a, v = as_array(a), as_array(v)
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ValueError(f"Convolution needs two non-empty vectors, but got shapes {a.shape} and {v.shape}.")
    return [x if x.ndim else reshape(x, 1) for x in (a, v)]


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = _vectors(a, v)
    a, v = (a, v) if a.size >= v.size else (v, a)
    if mode == "valid":
        return correlate_op(a, v[::-1])
    if mode == "full":
        return convolve_op(a, v)
    if mode != "same":
        raise ValueError(f"Convolution got mode={mode!r}; use 'full', 'same' or 'valid'.")
    start = (v.size - 1) // 2
    return convolve_op(a, v)[start : start + a.size]


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = _vectors(a, v)
    if a.size < v.size:
        return correlate(v, a, mode)[::-1]
    return correlate_op(a, v) if mode == "valid" else convolve(a, v[::-1], mode)
