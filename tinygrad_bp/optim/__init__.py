"""Optimisers, over Tensors or Values."""

from .elementwise import ElementwiseOptimizer
from .first_order import SGD, Adam, AdamW, ExponentialSmoothing, RMSprop
from .optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "ElementwiseOptimizer", "ExponentialSmoothing", "Optimizer", "RMSprop"]
