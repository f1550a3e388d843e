"""Optimisers, over Tensors or Values, and nonlinear least squares."""

from .closure import AdaptiveRate, ClosureOptimizer
from .curve_fitting import LeastSquaresResult, least_squares
from .elementwise import ElementwiseOptimizer
from .first_order import SGD, Adam, AdamW, ExponentialSmoothing, RMSprop
from .lbfgs import LBFGS
from .newton import DiagonalNewton, LevenbergMarquardt, Newton
from .optimizer import Optimizer

__all__ = [
    "LBFGS", "SGD", "Adam", "AdamW", "AdaptiveRate", "ClosureOptimizer", "DiagonalNewton",
    "ElementwiseOptimizer", "ExponentialSmoothing", "LeastSquaresResult", "LevenbergMarquardt", "Newton",
    "Optimizer", "RMSprop", "least_squares",
]  # fmt: skip
