"""The operation record and the table of operations. Importing a module here registers its NumPy functions."""

from . import (  # noqa: F401
    calculus,
    creation,
    diagonals,
    elementwise,
    folds,
    gathering,
    indexing,
    joining,
    linalg,
    logsumexp,
    nans,
    ordering,
    padding,
    polynomials,
    products,
    queries,
    rearranging,
    reductions,
    scans,
    shapes,
    statistics,
    ufuncs,
)
from .dispatch import FUNCTIONS
from .record import OPERATIONS, Box, Op

__all__ = ["FUNCTIONS", "OPERATIONS", "Box", "Op"]
