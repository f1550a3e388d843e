"""Nonlinear least squares: Levenberg-Marquardt as a trust-region method (Moré, 1978), run to convergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..engine.tensor import Tensor
from .closure import usable
from .derivatives import jacobian
from .groups import checked
from .linearised import Linearised, column_lengths
from .objective import Objective, Point


@dataclass
class LeastSquaresResult:
    """What `least_squares` found: the parameters `x`, and `cost`, half the sum of the squared residuals.

    `fun` and `jac` are the flattened residuals and their Jacobian at `x`. `nfev` counts the calls of the
    function, and `njev` the Jacobians.
    """

    x: Any
    cost: float
    success: bool
    message: str
    nfev: int
    njev: int
    fun: np.ndarray = field(repr=False)
    jac: np.ndarray = field(repr=False)

    @property
    def covariance(self) -> np.ndarray:
        """The usual estimate for the flattened parameters; all inf if the data do not determine them."""
        count, size = self.jac.shape
        sigma, _, directions = Linearised(self.jac, self.fun, column_lengths(self.jac)).spectrum
        if count <= size or len(sigma) < size or sigma[-1] < count * np.finfo(float).eps * sigma[0]:
            return np.full((size, size), np.inf)
        return (directions.T / sigma**2) @ directions * (2 * self.cost / (count - size))

    @property
    def standard_errors(self) -> np.ndarray:
        """The square roots of the covariance's diagonal."""
        return np.sqrt(self.covariance.diagonal())


def least_squares(
    residuals: Callable[..., Any],
    x0: Any,
    *,
    args: tuple[Any, ...] = (),
    xtol: float = 1e-12,
    max_nfev: int = 5000,
) -> LeastSquaresResult:
    """Minimise half the sum of the squares of `residuals(x, *args)`, from `x0`, with exact Jacobians.

    `x0` is a number, an array, or a dict of them; the function gets float64 tensors in their place. The
    search ends when the next step would change every parameter by less than the fraction `xtol`, or when
    rounding hides further progress. It fails after `max_nfev` calls of the function.
    """
    xtol, max_nfev = checked("xtol", xtol), checked("max_nfev", max_nfev)
    starts = x0 if isinstance(x0, dict) else {None: x0}
    tensors = {name: Tensor(start, requires_grad=True, dtype=np.float64) for name, start in starts.items()}
    if not sum(tensor.size for tensor in tensors.values()):
        raise ValueError(f"x0 is {x0!r}, which holds no parameters to fit.")

    def like_x0(convert: Callable[[Tensor], Any]) -> Any:
        converted = {name: convert(tensor) for name, tensor in tensors.items()}
        return converted if isinstance(x0, dict) else converted[None]

    # Copies, so that the function may assign to its argument.
    objective = Objective([*tensors.values()], lambda: residuals(like_x0(Tensor.copy), *args), squared=True)
    search = _Search(objective, xtol, max_nfev)
    with np.errstate(all="ignore"):
        model, success, message = search.run()
    best, counts = model.point, (objective.evaluations, search.jacobians)
    objective.move(best.w)
    return LeastSquaresResult(
        like_x0(Tensor.numpy), best.loss, success, message, *counts, best.values, model.J
    )


class _Model(NamedTuple):
    """The linear model of the residuals at a point, with steps s measured by the length of `scale * s`."""

    point: Point
    J: np.ndarray
    scale: np.ndarray
    sigma: np.ndarray
    projected: np.ndarray
    directions: np.ndarray

    @property
    def undamped_step(self) -> np.ndarray:
        return -(self.projected / self.sigma) @ self.directions


class _Search:
    """Two descents, which differ in how they measure a step. Neither depends on the parameters' units.

    The first measures each parameter against the greatest size it has had, which keeps one with little effect
    from running off to infinity. The second uses the greatest length of its column of J, as Marquardt did,
    which conditions the system best and frees a parameter that started far too small.
    """

    def __init__(self, objective: Objective, xtol: float, max_nfev: int) -> None:
        self.objective, self.xtol, self.max_nfev = objective, xtol, max_nfev
        self.jacobians = 0
        self.relative = True
        self.sizes = np.where(objective.start == 0, 1, np.abs(objective.start))
        self.lengths = np.zeros_like(self.sizes)

    @property
    def exhausted(self) -> bool:
        return self.objective.evaluations >= self.max_nfev

    def model_at(self, point: Point, J: np.ndarray | None = None) -> _Model | None:
        """None if the Jacobian is not finite."""
        if J is None:
            J = jacobian(point)
            self.jacobians += 1
        lengths = column_lengths(J)
        if not usable(point.loss, point.w, lengths):
            return None
        self.sizes = np.maximum(self.sizes, np.abs(point.w))
        self.lengths = np.maximum(self.lengths, lengths)
        scale = 1 / self.sizes if self.relative else self.lengths
        return _Model(point, J, scale, *Linearised(J, point.values, scale).spectrum)

    def run(self) -> tuple[_Model, bool, str]:
        model = self.descend(self.first_model())
        longest = np.where(self.lengths == 0, 1, self.lengths)
        self.relative, self.lengths = False, np.zeros_like(longest)
        model = self.descend(self.model_at(model.point, model.J) or model)
        model = self.polish(model)
        if self.has_converged(model):
            return model, True, "The next step would change every parameter by less than xtol."
        if self.exhausted:
            return model, False, f"Stopped after max_nfev={self.max_nfev} calls, before converging."
        point, eps = model.point, np.finfo(model.point.dtype).eps
        slope = np.linalg.norm((point.values @ model.J) / longest)
        noise = eps**0.75 * np.linalg.norm(column_lengths(model.J) * point.w)
        if slope <= eps**0.25 * np.linalg.norm(point.values) + noise:
            return model, True, "Rounding hides any further fall in the cost."
        message = (
            "No step lowers the cost, although its gradient is not small. The function may have a kink or a "
            "jump here, or be undefined just beyond x."
        )
        return model, False, message

    def first_model(self) -> _Model:
        start = self.objective.at(self.objective.start)
        if not len(start.values):
            raise ValueError("The function returned no residuals at x0; check that the data is not empty.")
        if not usable(start.loss):
            bad = np.flatnonzero(~np.isfinite(start.values**2))
            raise ValueError(
                f"The cost is not finite at x0: {len(bad)} of {len(start.values)} residuals are NaN or too "
                f"large to square, starting with {bad[:5].tolist()}. Check x0, and the data for gaps."
            )
        model = self.model_at(start)
        if model is None:
            raise ValueError(
                "x0 or the Jacobian there is not finite, as for a square root at 0. Start from another point."
            )
        return model

    def has_converged(self, model: _Model) -> bool:
        size = np.abs(model.point.w) + self.xtol * np.abs(self.objective.start)  # the answer may be 0
        return bool((np.abs(model.undamped_step) <= self.xtol * size).all())

    def descend(self, model: _Model) -> _Model:
        """Take the best step within a radius, which follows how well the model foretells the cost."""
        radius = float(np.linalg.norm(model.scale * model.point.w))
        # From a start at or near 0, try a step of the usual size.
        radius = max(radius, 1.0 if self.relative else 1e-3 * math.sqrt(model.point.loss))
        while not (self.exhausted or self.has_converged(model)):
            here, sigma, projected = model.point, model.sigma, model.projected
            damped = sigma * sigma + _damping_for(radius, sigma, projected)
            coefficients = sigma * projected / damped
            change = sigma * coefficients
            promised = float(change @ (projected - change / 2))
            w = here.w - coefficients @ model.directions
            if np.array_equal(w, here.w) or not promised > np.finfo(here.dtype).eps * here.loss:
                break
            length = float(np.linalg.norm(coefficients))
            trial = self.objective.at(w)
            # What the linear model missed gives a second-order correction, which follows a curved valley
            # (geodesic acceleration: Transtrum and Sethna, 2012). If that is large the step is refused even
            # where the cost fell, for it has leapt to a plateau or to another basin.
            missed = trial.values - here.values - model.J @ (w - here.w)
            correction = model.directions @ (missed @ model.J) / damped
            gain = -1.0
            if np.linalg.norm(correction) < 0.25 * length:  # false if the trial is not finite
                if here.loss - trial.loss < 0.75 * promised and not self.exhausted:
                    corrected = self.objective.at(w - correction @ model.directions)
                    trial = corrected if corrected.loss < trial.loss else trial
                gain = (here.loss - trial.loss) / promised
            moved = self.model_at(trial) if gain > 1e-4 else None
            if moved is None or gain < 0.25:
                radius = length * (0.5 if usable(trial.loss) else 0.1)
            elif gain > 0.75:
                radius = max(radius, 2 * length)
            model = moved or model
        return model

    def polish(self, model: _Model) -> _Model:
        """Take undamped steps for as long as they get shorter.

        Near a minimum the cost is flat to rounding while half the digits of x are wrong. The gradient is not.
        """
        ceiling = model.point.loss * (1 + math.sqrt(np.finfo(model.point.dtype).eps))
        while not (self.exhausted or self.has_converged(model)):
            trial = self.objective.at(model.point.w + model.undamped_step)
            moved = self.model_at(trial) if trial.loss <= ceiling else None
            if moved is None or not np.linalg.norm(moved.projected) < 0.9 * np.linalg.norm(model.projected):
                break
            model = moved
        return model


def _damping_for(radius: float, sigma: np.ndarray, projected: np.ndarray) -> float:
    """The damping at which the step is about `radius` long, or 0 if the undamped step is shorter.

    1 / length is nearly linear in the damping, and concave, so Newton's method climbs to it from 0.
    """
    mu = 0.0
    for _ in range(50):
        coefficients = sigma * projected / (sigma * sigma + mu)
        length = np.linalg.norm(coefficients)
        if not length > 1.05 * radius:
            break
        mu += (length / radius - 1) / np.sum((coefficients / length) ** 2 / (sigma * sigma + mu))
    return mu
