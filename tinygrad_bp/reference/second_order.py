"""Training rules that use curvature. The damping is called mu in the formulas."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, one_of, whole, within
from .curvature import backpropagated_diagonal, exact_hessian, residuals_and_jacobian
from .delta_rule import error, gradient
from .first_order import follow
from .network import Activation, Gain, Layers, Network, network
from .trajectory import Trajectory, may_overflow

Solver = Callable[[float], Array]  # from the damping to the step; raises LinAlgError if there is none


def train_diagonal_newton(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    steps: int,
    lr: float = 1.0,
    damping: float = 0.1,
    diagonal: str = "backpropagated",
    batch_size: int | None = None,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Becker and LeCun's diagonal Newton rule: s = -lr * g / (|diag H| + damping).

    Every step is kept, lr and damping stay fixed, and batches are as in `train_descent`. `diagonal` is
    "backpropagated" (see `hessian_diagonal`), "gauss_newton" (the same without f'') or "exact" (the diagonal
    of `hessian`). A parameter with neither curvature nor damping stays where it is.
    """
    within("damping", damping)
    one_of("diagonal", diagonal, ["backpropagated", "gauss_newton", "exact"])
    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)

    def step(batch: Network) -> Array:
        if diagonal == "exact":
            h = np.diag(exact_hessian(batch))
        else:
            h = backpropagated_diagonal(batch, gauss_newton=diagonal == "gauss_newton")
        scale = np.abs(h) + damping
        return np.where(scale == 0, 0.0, -lr * gradient(batch) / scale)

    return follow(net, step, steps, lr, batch_size, damping)


def train_newton(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    steps: int,
    damping: float = 1e-3,
    factor: float = 10.0,
    min_damping: float = 1e-20,
    max_damping: float = 1e10,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Damped Newton's method on the whole batch: solve (H + mu I) s = -g, with the exact Hessian H.

    One step computes g and H once and ends in one accepted move. While H + mu I is not positive definite,
    or E_new < E does not hold, mu <- max(mu * factor, min_damping) and the system is solved again. Then the
    move is kept and mu <- max(mu / factor, min_damping). mu starts at `damping`. Once it exceeds
    `max_damping` the run ends, with `stopped == "max_damping"` and no entry for the failed step.
    """

    def solver(net: Network) -> Solver:
        g, H = gradient(net), exact_hessian(net)

        def solve(mu: float) -> Array:
            L = np.linalg.cholesky(H + mu * np.eye(len(g)))  # raises unless positive definite
            return np.linalg.solve(L.T, np.linalg.solve(L, -g))

        return solve

    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)
    return _damped(net, solver, steps, damping, factor, min_damping, max_damping)


def train_levenberg_marquardt(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    *,
    steps: int,
    damping: float = 1e-3,
    factor: float = 10.0,
    min_damping: float = 1e-20,
    max_damping: float = 1e10,
    scaled: bool = False,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Levenberg-Marquardt on the whole batch, for the squared error: solve (J^T J + mu I) s = -J^T r.

    One step computes r and J once and ends in one accepted move. While E_new < E does not hold,
    mu <- max(mu * factor, min_damping) and the system is solved again. Then the move is kept and
    mu <- max(mu / factor, min_damping). The run starts and stops as `train_newton` does. `scaled=True` is
    Marquardt's form, with the diagonal of the current J^T J in the place of I.
    """

    def solver(net: Network) -> Solver:
        r, J = residuals_and_jacobian(net)
        lengths = np.linalg.norm(J, axis=0) if scaled else np.ones(net.size)
        lengths[lengths == 0] = 1  # such a parameter has no effect, and stays where it is

        def solve(mu: float) -> Array:
            # The same system as a least-squares problem, which avoids squaring J's condition number.
            stacked = np.vstack([J / lengths, np.sqrt(mu) * np.eye(net.size)])
            if not np.isfinite(stacked).all():
                raise np.linalg.LinAlgError("the Jacobian overflowed")
            return np.linalg.lstsq(stacked, np.concatenate([-r, np.zeros(net.size)]))[0] / lengths

        return solve

    net = network(weights, biases, x, t, activation, "squared", gain, freeze_biases)
    return _damped(net, solver, steps, damping, factor, min_damping, max_damping)


@may_overflow
def _damped(
    net: Network,
    solver: Callable[[Network], Solver],
    steps: int,
    mu: float,
    factor: float,
    min_damping: float,
    max_damping: float,
) -> Trajectory:
    """Raise the damping until a step lowers E, take that step, and lower the damping."""
    whole("steps", steps)
    within("max_damping", max_damping)
    within("damping", mu, high=max_damping)
    within("min_damping", min_damping, low=1e-300, high=max_damping)
    within("factor", factor, low=1.01)  # at 1, a failed step would be tried for ever
    run = Trajectory()
    run.record(net.weights, net.biases, error(net), damping=mu)
    while run.steps < steps and not run.stopped:
        solve = solver(net)
        while mu <= max_damping:
            try:
                trial = net.moved(solve(mu))
            except np.linalg.LinAlgError:
                trial = net
            E_new = error(trial)
            if E_new < run.loss[-1]:  # false for NaN too
                net = trial
                mu = max(mu / factor, min_damping)
                run.record(net.weights, net.biases, E_new, damping=mu)
                break
            mu = max(mu * factor, min_damping)
        else:
            run.stopped = "max_damping"
    return run
