"""The operation record and the table of operations. Importing a module here registers its NumPy functions."""

from . import elementwise, indexing, linalg, products, reductions, shapes
from .dispatch import FUNCTIONS
from .record import OPERATIONS, Box, Op

__all__ = [
    "FUNCTIONS",
    "OPERATIONS",
    "Box",
    "Op",
    "elementwise",
    "indexing",
    "linalg",
    "products",
    "reductions",
    "shapes",
]
