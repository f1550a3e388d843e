"""Recurrent backpropagation (Almeida 1987; Pineda 1987): training the state at which feedback settles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, matrix, patterns, shaped, whole, within
from .trajectory import Trajectory, may_overflow
from .units import unit


class NotSettledError(RuntimeError):
    """The forward or the backward relaxation of a recurrent net did not come to rest."""


@dataclass(frozen=True)
class RecurrentBackprop:
    """The resting `state` y of every unit, the `deltas` dE/dz there, and the gradients of the `loss`."""

    loss: float
    state: Array
    deltas: Array
    weight_grad: Array
    feedback_grad: Array
    bias_grad: Array


def recurrent_backprop(
    weights: ArrayLike,
    feedback: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    t: ArrayLike,
    activation: str = "sigmoid",
    *,
    gain: float = 1.0,
    output_units: Sequence[int] | None = None,
    tol: float = 1e-13,
    max_iter: int = 10_000,
) -> RecurrentBackprop:
    """The Pineda-Almeida gradient of half the sum of squares at y = f(y @ feedback.T + x @ weights.T + bias).

    `weights` is units x inputs, and `feedback[i, j]` leads from unit j to unit i. The columns of `t` belong
    to `output_units`, which are all the units by default. Both relaxations start at 0 and end when no entry
    changes by more than `tol` times the largest entry; after `max_iter` rounds they raise `NotSettledError`.
    """
    W, R, b = _parameters(weights, feedback, bias)
    outputs = _output_units(output_units, len(W))
    x = patterns("x", x, width=W.shape[1])
    t = patterns("t (one column for each of output_units)", t, width=len(outputs), count=len(x))
    f, slope, _ = unit(activation, gain)
    within("tol", tol)
    whole("max_iter", max_iter, low=1)

    drive = x @ W.T + b
    y = _settle("forward", lambda y: f(y @ R.T + drive), np.zeros_like(drive), tol, max_iter)

    e = np.zeros_like(y)  # dE/dy, which is 0 on hidden units
    e[:, outputs] = y[:, outputs] - t
    d = _settle("backward", lambda d: slope(y) * (e + d @ R), np.zeros_like(y), tol, max_iter)

    return RecurrentBackprop(float(np.sum(e**2) / 2), y, d, d.T @ x, d.T @ y, d.sum(axis=0))


@may_overflow
def train_recurrent(
    weights: ArrayLike,
    feedback: ArrayLike,
    bias: ArrayLike,
    x: ArrayLike,
    t: ArrayLike,
    activation: str = "sigmoid",
    *,
    steps: int,
    lr: float,
    momentum: float = 0.0,
    freeze_biases: bool = False,
    gain: float = 1.0,
    output_units: Sequence[int] | None = None,
    tol: float = 1e-13,
    max_iter: int = 10_000,
) -> Trajectory:
    """Batch descent with momentum on the gradient of `recurrent_backprop`.

    One step relaxes both passes afresh from 0 and moves by s <- momentum * s - lr * g. In the result,
    `weights[k]` is [weights, feedback] and `biases[k]` is [bias]. If training makes the net unstable, the run
    ends at the last weights that settled, with `stopped == "not_settled"`.
    """
    whole("steps", steps)
    within("lr", lr)
    within("momentum", momentum, high=1)
    W, R, b = _parameters(weights, feedback, bias)
    s_W, s_R, s_b = np.zeros_like(W), np.zeros_like(R), np.zeros_like(b)
    run = Trajectory()
    while run.steps < steps and not run.stopped:
        if not all(np.isfinite(part).all() for part in (W, R, b)):
            run.record([W, R], [b], np.nan, lr)
            break
        try:
            at = recurrent_backprop(
                W, R, b, x, t, activation, gain=gain, output_units=output_units, tol=tol, max_iter=max_iter
            )
        except NotSettledError:
            if not run.loss:
                raise
            run.stopped = "not_settled"
            break
        run.record([W, R], [b], at.loss, lr)
        s_W = momentum * s_W - lr * at.weight_grad
        s_R = momentum * s_R - lr * at.feedback_grad
        if not freeze_biases:
            s_b = momentum * s_b - lr * at.bias_grad
        W, R, b = W + s_W, R + s_R, b + s_b
    return run


@may_overflow
def _settle(name: str, update: Callable[[Array], Array], state: Array, tol: float, max_iter: int) -> Array:
    for _ in range(max_iter):
        previous, state = state, update(state)
        change = np.abs(state - previous).max(initial=0)
        if not np.isfinite(change):
            break
        if change <= tol * np.abs(state).max(initial=0):
            return state
    raise NotSettledError(
        f"the {name} pass did not settle within {max_iter} rounds: its last change was {change:.3g}, and "
        f"tol is {tol:g}. Use smaller feedback weights or, if it is only slow, raise max_iter"
    )


def _parameters(weights: ArrayLike, feedback: ArrayLike, bias: ArrayLike) -> tuple[Array, Array, Array]:
    W = matrix("weights", weights)
    R = shaped("feedback", feedback, (len(W), len(W)), "units x units")
    return W, R, shaped("bias", bias, (len(W),), "one per unit")


def _output_units(given: Sequence[int] | None, count: int) -> list[int]:
    if given is None:
        return list(range(count))
    indices = np.asarray(given)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not np.isin(indices, range(count)).all():
        raise ValueError(f"output_units is {given!r}; expected a list of indices from 0 to {count - 1}")
    if len(set(given)) != len(given):
        raise ValueError(f"output_units is {given!r}; name each unit once")
    return list(given)
