"""Seeing backpropagation: equations derived from any graph, a page that steps through it, and pictures."""

from .drawing import Drawing, draw
from .expansion import Expansion, expand
from .explanation import Explanation, explain
from .paths import Paths
from .plots import plot_activation, plot_decision_boundary, plot_gradient_flow, plot_loss, plot_saturation

__all__ = [
    "Drawing",
    "Expansion",
    "Explanation",
    "Paths",
    "draw",
    "expand",
    "explain",
    "plot_activation",
    "plot_decision_boundary",
    "plot_gradient_flow",
    "plot_loss",
    "plot_saturation",
]
