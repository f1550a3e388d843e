"""Random numbers from a counter, so that eager and compiled code draw the same ones.

Draw k is the SplitMix64 finaliser (Steele, Lea and Flood, 2014) of `start + k * GAMMA`. The state is one
integer in a tensor, which a compiled step reads and advances like any other. Each thread has its own.
"""

import math
import operator
import os
import threading
from typing import Any

import numpy as np

from ..ops.elementwise import cast
from ..ops.mode import changed
from ..ops.record import Array, Shape, dtype_of, shape_of
from ..ops.shapes import as_shape
from .batching import for_each_example
from .tensor import Tensor, as_tensor

_GAMMA = 0x9E3779B97F4A7C15
_WORD = 2**64


class _Generator(threading.local):
    def __init__(self) -> None:
        with changed(recorder=None):  # it outlives any recording that first needs it
            self.state = Tensor(np.frombuffer(os.urandom(8), np.uint64))


_generator = _Generator()


def random_state() -> Tensor:
    """This thread's generator state: save its `.numpy()` and assign `.data` to replay the draws."""
    return _generator.state


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def manual_seed(seed: int) -> None:
    """Seed this thread's generator, which drives initial weights, dropout, `tb.randn` and the like."""
    random_state().write(_mix(np.array([operator.index(seed) % _WORD], np.uint64) + _GAMMA))


def uniform(shape: Shape, dtype: Any = np.float64) -> Array:
    """An array (staged while compiling) of numbers in [0, 1)."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f" or min(shape, default=0) < 0:
        raise ValueError(
            f"Random numbers need a float dtype and sizes of 0 or more; got {dtype} and {shape}."
        )
    return for_each_example(lambda whole: _draw(whole, dtype), shape)


def _draw(shape: Shape, dtype: np.dtype) -> Array:
    state, count = random_state(), math.prod(shape)
    start = state.read()
    state.write(start + count * _GAMMA % _WORD)
    bits = _mix(start + np.arange(1, count + 1, dtype=np.uint64) * _GAMMA)
    digits = min(np.finfo(dtype).nmant + 1, 53)
    whole = cast(bits >> (64 - digits), dtype=np.dtype(np.int32 if digits < 32 else np.int64))
    return (cast(whole, dtype=dtype) * 2.0**-digits).reshape(shape)


def normal(shape: Shape, dtype: Any = np.float64) -> Array:
    """An array of standard normal numbers, by the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log(1 - uniform(shape, dtype)))
    return radius * np.cos(2 * math.pi * uniform(shape, dtype))


def _shape(sizes: tuple[Any, ...]) -> Shape:
    return as_shape(sizes[0] if len(sizes) == 1 else sizes)


def rand(*shape: Any, dtype: Any = np.float64, requires_grad: bool = False) -> Tensor:
    """A tensor of uniform numbers in [0, 1)."""
    return as_tensor(uniform(_shape(shape), dtype)).requires_grad_(requires_grad)


def randn(*shape: Any, dtype: Any = np.float64, requires_grad: bool = False) -> Tensor:
    """A tensor of standard normal numbers."""
    return as_tensor(normal(_shape(shape), dtype)).requires_grad_(requires_grad)


def randn_like(x: Array, requires_grad: bool = False) -> Tensor:
    """Standard normal numbers in the shape of x, and its dtype if that is a float."""
    dtype = dtype_of(x)
    return randn(shape_of(x), dtype=dtype if dtype.kind == "f" else np.float64, requires_grad=requires_grad)


def randint(low: int, high: Any = None, size: Any = None) -> Tensor:
    """Integers in [low, high). As in PyTorch, `randint(high, shape)` starts from 0."""
    if size is None and isinstance(high, (tuple, list)):
        high, size = None, high
    low, high = (0, low) if high is None else (low, high)
    if not 0 < high - low <= 2**40:
        raise ValueError(f"randint needs low < high, at most 2**40 apart, but got {low} and {high}.")
    fractions = uniform(() if size is None else as_shape(size))
    return as_tensor(cast(fractions * (high - low), dtype=np.dtype(np.int64)) + low)
