"""Strategies that the rows of the table of operations share."""

import numpy as np
from hypothesis import strategies as st

from tinygrad_bp.check.strategies import axes, operands, shapes


def one_of(*values):
    return st.sampled_from(values)


def fixed(*each):
    """One array of each shape."""
    return operands(*["real"] * len(each), shapes=each)


def shaped(**limits):
    """One array, of any shape within the limits."""
    return operands("real", shapes=st.tuples(shapes(**limits)))


def with_indices(inputs, shape, low, high):
    """The inputs, and then an array of integers from `low` to `high`."""
    count = int(np.prod(shape))
    drawn = st.lists(st.integers(low, high), min_size=count, max_size=count)
    return st.builds(lambda arrays, values: (*arrays, np.reshape(values, shape)), inputs, drawn)


def with_nans(x):
    """x with NaN at every third place."""
    return np.where(np.arange(x.size).reshape(x.shape) % 3 == 1, np.nan, x)


ANY, FILLED, LINES = shaped(min_side=0), shaped(), shaped(min_dims=1)
VECTOR = shaped(min_dims=1, max_dims=1, max_side=5)
AXIS = lambda x, *others: {"axis": st.integers(-x.ndim, x.ndim - 1)}
REDUCE = lambda x: {"axis": axes(x.ndim), "keepdims": st.booleans()}
