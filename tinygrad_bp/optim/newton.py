"""Rules that use curvature: Newton's method, its diagonal form, and Levenberg-Marquardt."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import derivatives
from .closure import ClosureOptimizer, State, usable
from .groups import Group
from .linearised import Linearised, column_lengths
from .objective import Objective, Point

Solver = Callable[[float], np.ndarray]  # from the damping to the step; raises LinAlgError if there is none


class DiagonalNewton(ClosureOptimizer):
    """Becker and LeCun's rule, s = -lr * g / (|diag H| + damping), with the exact diagonal of the Hessian.

    The diagonal costs one Hessian-vector product for each parameter. Every step is kept, except that one
    which makes the loss non-finite is shortened first. `lr=1` is the full Newton step of a loss whose
    parameters do not interact; in a network they do, and it overshoots.
    """

    def __init__(self, params: Any, lr: float = 0.05, damping: float = 0.1) -> None:
        super().__init__(params, lr=lr, damping=damping)

    def _advance(self, objective: Objective, state: State) -> tuple[float, np.ndarray | None]:
        here = objective.at(objective.start, orders=2)
        g, diagonal = derivatives.gradient_and_diagonal(here)
        scale = np.abs(diagonal) + state["damping"]
        s = np.where(scale == 0, 0.0, -state["lr"] * g / scale)
        for shrinkings in range(25 if usable(here.loss, s) else 0):
            w = here.w + s * 0.1**shrinkings
            if usable(objective.loss(w)):
                return here.loss, w
        return here.loss, None


class _Damped(ClosureOptimizer):
    """Raises the damping until a step lowers the loss, takes that step, and lowers the damping."""

    def _solver(self, here: Point, state: State) -> Solver | None:
        """None if the derivatives are not finite."""
        raise NotImplementedError

    def _admit(self, group: Group) -> None:
        super()._admit(group)
        if max(group["damping"], group["min_damping"]) > group["max_damping"]:
            raise ValueError(
                f"damping={group['damping']} and min_damping={group['min_damping']} must not exceed "
                f"max_damping={group['max_damping']}; raise it."
            )

    @property
    def damping(self) -> float:
        """The damping that the next step starts with."""
        return self.param_groups[0]["damping"]

    @damping.setter
    def damping(self, damping: float) -> None:
        self.param_groups[0]["damping"] = damping

    def _advance(self, objective: Objective, state: State) -> tuple[float, np.ndarray | None]:
        here = objective.at(objective.start, orders=1 if self.wants_residuals else 2)
        solve = self._solver(here, state) if usable(here.loss) else None
        mu, factor, floor = state["damping"], state["factor"], state["min_damping"]
        while solve is not None and mu <= state["max_damping"]:
            try:
                w = here.w + state["lr"] * solve(mu)
            except np.linalg.LinAlgError:
                pass
            else:
                if np.array_equal(w, here.w):  # more damping would only shorten the step
                    break
                if np.isfinite(w).all() and -np.inf < objective.at(w).loss < here.loss:
                    state["damping"] = max(mu / factor, floor)
                    return here.loss, w
            mu = max(mu * factor, floor)
        return here.loss, None


class Newton(_Damped):
    """Damped Newton's method: solve (H + damping * I) s = -g, with the exact Hessian H.

    Within a step the damping is multiplied by `factor` until the matrix is positive definite and the loss
    falls; then it is divided by `factor`. A step that would need more than `max_damping` changes nothing.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        damping: float = 1e-3,
        factor: float = 10.0,
        min_damping: float = 1e-20,
        max_damping: float = 1e10,
    ) -> None:
        super().__init__(
            params, lr=lr, damping=damping, factor=factor, min_damping=min_damping, max_damping=max_damping
        )

    def _solver(self, here: Point, state: State) -> Solver | None:
        g, H = derivatives.gradient_and_hessian(here)

        def solve(mu: float) -> np.ndarray:
            damped = H.copy()
            damped.flat[:: len(g) + 1] += mu
            np.linalg.cholesky(damped)  # raises unless positive definite
            return np.linalg.solve(damped, -g)

        return solve if usable(here.loss, g, H) else None


class LevenbergMarquardt(_Damped):
    """Levenberg-Marquardt, for sums of squares: solve (J^T J + damping * I) s = -J^T r.

    The closure returns the residuals r, such as `model(x) - y`, and the loss is half their sum of squares.
    The damping changes as in `Newton`. `scaled=True` is Marquardt's form, with diag(J^T J) in place of I.
    `factor=10` gives the textbook schedule, which usually needs more steps.
    """

    wants_residuals = True

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        damping: float = 1e-3,
        factor: float = 3.0,
        min_damping: float = 1e-20,
        max_damping: float = 1e10,
        scaled: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            damping=damping,
            factor=factor,
            min_damping=min_damping,
            max_damping=max_damping,
            scaled=scaled,
        )

    def _solver(self, here: Point, state: State) -> Solver | None:
        if not here.shape:
            raise ValueError(
                "LevenbergMarquardt needs the residuals, such as model(x) - y, but the closure returned one "
                "number, which looks like a loss. If it is a single residual, return it in a list."
            )
        J = derivatives.jacobian(here)
        model = Linearised(J, here.values, column_lengths(J) if state["scaled"] else None)
        return model.damped_step if usable(model.gram.trace()) else None
