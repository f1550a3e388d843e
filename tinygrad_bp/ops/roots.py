"""Squares of `abs`, `hypot`, `norm` and `std`, which are smooth at 0 although these have a kink there.

The chain rule cannot see that: given the slope 0 at the kink, it finds a Hessian of 0 for norm(x)**2, not 2I.
So inside a transform, where alone second derivatives are taken, such a root remembers how to make its square
without it.
"""

import copy
import weakref
from collections.abc import Callable
from typing import Any

from .mode import TENSOR_LEVEL
from .record import Array, Box

# By the id of a living root: its value, which assignment would replace, the square and its arguments.
SQUARES: dict[int, tuple[Any, Callable[..., Array], list[Array]]] = {}


def with_square(root: Array, square: Callable[..., Array], *args: Array) -> Array:
    """`root`, noted as the square root of `square(*args)`."""
    if getattr(root, "level", TENSOR_LEVEL) > TENSOR_LEVEL and root.differentiated:
        kept = [x.snapshot() if isinstance(x, Box) else copy.copy(x) for x in args]
        SQUARES[id(root)] = root._value, square, kept
        weakref.finalize(root, SQUARES.pop, id(root), None)
    return root


def smooth_square(root: Array) -> Array | None:
    """root**2 without the kink, if `with_square` said how."""
    value, square, args = SQUARES.get(id(root), (None, None, ()))
    return square(*args) if square is not None and value is root._value else None
