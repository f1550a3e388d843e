"""A layer with feedback that runs until it settles, trained by recurrent backpropagation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.fixed_point import fixed_point
from ..engine.tensor import as_tensor
from ..ops.record import Array
from . import functional as F
from . import init
from ._arguments import count
from .activations import activation_module
from .module import Module


class Equilibrium(Module):
    """Units that settle at y = activation(x @ weight.T + y @ feedback.T + bias), starting from y = 0.

    The gradient is Pineda and Almeida's: it comes from a second relaxation at the resting state, so memory
    does not grow with the number of iterations. `feedback[i, j]` leads from unit j to unit i. The layer
    returns the units listed in `output_units`, or all `out_features` of them. If a relaxation has not reached
    `tol` after `max_iter` rounds, it raises `tb.ConvergenceError`.

    Each round moves the fraction `step` of the way to the new value, an Euler step of Pineda's dynamics
    dy/dt = activation(...) - y. Smaller steps calm oscillation, and change neither the rest nor its gradient.
    """

    _shown = ("in_features", "out_features")
    _shown_unless = {"output_units": None, "step": 1, "tol": None, "max_iter": 1000}

    def __init__(
        self, in_features: int, out_features: int, activation: Any = "sigmoid", bias: bool = True, *,
        output_units: Sequence[int] | None = None, step: float = 1.0, tol: float | None = None,
        max_iter: int = 1000, dtype: Any = None,
    ) -> None:  # fmt: skip
        self.in_features = count(in_features, "in_features")
        self.out_features = units = count(out_features, "out_features")
        self.output_units = output_units
        if output_units is not None:
            self.output_units = [count(unit, "Each of output_units", 0) for unit in output_units]
            if not self.output_units or max(self.output_units) >= units:
                raise ValueError(
                    f"output_units must list units from 0 to {units - 1}, but is {output_units}."
                )
        if not 0 < step <= 1:
            raise ValueError(f"step must be above 0 and at most 1, but got {step}.")
        self.step = float(step)
        self.tol = tol
        self.max_iter = count(max_iter, "max_iter")
        self.weight = init.uniform_parameter((units, in_features), in_features, dtype)
        # Half the usual size gives a spectral norm near 0.6, so the untrained layer is a contraction.
        self.feedback = init.uniform_parameter((units, units), 4 * units, dtype)
        self.bias = init.uniform_parameter((units,), in_features, dtype) if bias else None
        self.activation = activation_module(activation)

    def forward(self, x: Array) -> Array:
        drive = F.linear(x, self.weight, self.bias)

        def update(y: Array) -> Array:
            target = self.activation(drive + F.linear(y, self.feedback))
            return target if self.step == 1 else y + self.step * (target - y)

        rest = fixed_point(update, np.zeros(drive.shape, drive.dtype), tol=self.tol, max_iter=self.max_iter)
        return as_tensor(rest if self.output_units is None else rest[..., self.output_units])
