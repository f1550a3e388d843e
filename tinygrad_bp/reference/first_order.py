"""Training rules that use the gradient g alone. A step s moves the weights: w <- w + s."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Array, whole, within
from .delta_rule import error, gradient
from .network import Activation, Gain, Layers, Network, network
from .trajectory import Trajectory, may_overflow


def train_descent(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    steps: int,
    lr: float,
    momentum: float = 0.0,
    batch_size: int | None = None,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Gradient descent, batch or online, with momentum: s <- momentum * s - lr * g, from s = 0.

    One step is one change of the weights, with g summed over one batch. `batch_size=None` shows every
    pattern to every step; 1 is online learning. Batches follow the order of the rows and then start again,
    and the last of a sweep may be short. The other arguments are those of `backprop`.
    """
    within("momentum", momentum, high=1)
    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)
    s = np.zeros(net.size)

    def step(batch: Network) -> Array:
        nonlocal s
        s = momentum * s - lr * gradient(batch)
        return s

    return follow(net, step, steps, lr, batch_size)


def train_smoothing(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    steps: int,
    lr: float,
    alpha: float,
    batch_size: int | None = None,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Exponential smoothing: v <- alpha * v + (1 - alpha) * g and s = -lr * v, from v = 0.

    The first step is smoothed like the rest. Steps and batches are as in `train_descent`.
    """
    within("alpha", alpha, high=1)
    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)
    v = np.zeros(net.size)

    def step(batch: Network) -> Array:
        nonlocal v
        v = alpha * v + (1 - alpha) * gradient(batch)
        return -lr * v

    return follow(net, step, steps, lr, batch_size)


@may_overflow
def train_adaptive_rate(
    weights: Layers,
    biases: Layers,
    x: ArrayLike,
    t: ArrayLike,
    activation: Activation = "sigmoid",
    loss: str = "squared",
    *,
    steps: int,
    lr: float = 0.01,
    momentum: float = 0.0,
    grow: float = 1.05,
    shrink: float = 0.7,
    max_rise: float = 1.04,
    gain: Gain = 1.0,
    freeze_biases: bool = False,
) -> Trajectory:
    """Batch descent whose rate grows while the error falls and shrinks when it jumps.

    One step is one trial of s <- momentum * s - lr * g, kept or not:

    - E_new > max_rise * E, or not finite: undo it, clear s, and multiply lr by `shrink`.
    - E_new < E: keep it, and multiply lr by `grow`.
    - Otherwise: keep it, and leave lr alone.

    `max_rise=1` is the strict "bold driver", which undoes every rise.
    """
    whole("steps", steps)
    within("lr", lr)
    within("momentum", momentum, high=1)
    within("grow", grow, low=1)
    within("shrink", shrink, high=1)
    within("max_rise", max_rise, low=1)
    net = network(weights, biases, x, t, activation, loss, gain, freeze_biases)
    s = np.zeros(net.size)
    E = error(net)
    run = Trajectory()
    run.record(net.weights, net.biases, E, lr)
    while run.steps < steps and not run.stopped:
        s = momentum * s - lr * gradient(net)
        trial = net.moved(s)
        E_new = error(trial)
        accepted = bool(np.isfinite(E_new) and E_new <= max_rise * E)
        if accepted:
            if E_new < E:
                lr = lr * grow
            net, E = trial, E_new
        else:
            lr = lr * shrink
            s = np.zeros(net.size)
        run.record(net.weights, net.biases, E, lr, accepted=accepted)
    return run


@may_overflow
def follow(
    net: Network,
    step: Callable[[Network], Array],
    steps: int,
    lr: float,
    batch_size: int | None,
    damping: float = 0.0,
) -> Trajectory:
    """Show the batches in turn and take every step that the rule proposes."""
    whole("steps", steps)
    within("lr", lr)
    batches = [slice(None)]
    if batch_size is not None:
        whole("batch_size", batch_size, low=1)
        batches = [slice(i, i + batch_size) for i in range(0, len(net.x), batch_size)] or batches
    run = Trajectory()
    for rows in cycle(batches):
        batch = net.shown(rows)
        run.record(net.weights, net.biases, error(batch), lr, damping)
        if run.steps == steps or run.stopped:
            break
        net = net.moved(step(batch))
    return run
