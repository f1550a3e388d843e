"""Reductions that skip NaN. What is skipped gets no gradient, and spoils none."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import reductions, scans, statistics
from .dispatch import implements
from .elementwise import isnan, where
from .record import Array, dtype_of


def _replacing(function: Callable[..., Array], identity: int) -> Callable[..., Array]:
    @functools.wraps(function)
    def replacing(a: Array, *args: Any, **kwargs: Any) -> Array:
        return function(where(isnan(a), identity, a), *args, **kwargs)

    return replacing


def _skipping(function: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(function)
    def skipping(a: Array, *args: Any, where: Array = True, **kwargs: Any) -> Array:
        return function(a, *args, where=(a == a) & where, **kwargs)

    return skipping


def _extreme(function: Callable[..., Array], far: float) -> Callable[..., Array]:
    def extreme(a: Array, axis: Any = None, *, keepdims: bool = False, **kwargs: Any) -> Array:
        if dtype_of(a).kind != "f":
            return function(a, axis, keepdims=keepdims, **kwargs)
        result = function(where(isnan(a), far, a), axis, keepdims=keepdims, **kwargs)
        if "initial" in kwargs:
            return result
        # Where the answer is that infinity itself, the numbers share it among themselves, not with the NaNs.
        # With no numbers at all, their mean is NaN.
        with np.errstate(all="ignore"):
            shared = reductions.mean(a, axis, keepdims=keepdims, where=np.logical_not(isnan(a)))
        return where(result == far, shared, result)

    return extreme


implements(np.nansum)(_replacing(reductions.sum, 0))
implements(np.nanprod)(_replacing(scans.prod, 1))
implements(np.nancumsum)(_replacing(scans.cumsum, 0))
implements(np.nancumprod)(_replacing(scans.cumprod, 1))
implements(np.nanmean)(_skipping(reductions.mean))
implements(np.nanvar)(_skipping(statistics.var))
implements(np.nanstd)(_skipping(statistics.std))
nanmax = implements(np.nanmax)(_extreme(reductions.max, -np.inf))
nanmin = implements(np.nanmin)(_extreme(reductions.min, np.inf))
