"""The classic rules of backpropagation, derived by hand and written in plain NumPy.

Nothing here imports the rest of the package, so these rules are an independent check on its gradients and
optimisers. Rows are patterns, weights are out x in, errors are sums, and the arithmetic is float64.
"""

from .curvature import hessian, hessian_diagonal, jacobian
from .delta_rule import Backprop, backprop, tanh_neuron_step, with_bias_neuron
from .first_order import train_adaptive_rate, train_descent, train_smoothing
from .recurrent import NotSettledError, RecurrentBackprop, recurrent_backprop, train_recurrent
from .second_order import train_diagonal_newton, train_levenberg_marquardt, train_newton
from .splitting import ErrorSplitting, error_splitting, split_error, train_error_splitting
from .trajectory import Trajectory
from .units import Unit, log_softmax, sigmoid, symmetric_sigmoid, unit

__all__ = [
    "Backprop",
    "ErrorSplitting",
    "NotSettledError",
    "RecurrentBackprop",
    "Trajectory",
    "Unit",
    "backprop",
    "error_splitting",
    "hessian",
    "hessian_diagonal",
    "jacobian",
    "log_softmax",
    "recurrent_backprop",
    "sigmoid",
    "split_error",
    "symmetric_sigmoid",
    "tanh_neuron_step",
    "train_adaptive_rate",
    "train_descent",
    "train_diagonal_newton",
    "train_error_splitting",
    "train_levenberg_marquardt",
    "train_newton",
    "train_recurrent",
    "train_smoothing",
    "unit",
    "with_bias_neuron",
]
