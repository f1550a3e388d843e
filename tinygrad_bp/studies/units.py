"""Studies of the unit's slope: where it is centred, how steep it is, and a loss that cancels it."""

from typing import Any

import numpy as np

from .. import nn, optim
from ..engine.reverse import grad
from .nets import TASKS, network, train
from .results import Results
from .study import Study
from .summary import rounded


def symmetric(seed: int, task: str, rate: float, unit: str) -> dict[str, Any]:
    """XOR 2-2-1, the 8-3-8 encoder and 6-2-1 mirror symmetry, with momentum 0.9, for at most 5,000 sweeps.
    With symmetric units the inputs and targets move down by 1/2 too.
    """
    problem = TASKS[task]
    if unit == "symmetric":
        problem = problem._replace(x=problem.x - 0.5, t=problem.t - 0.5)
    model = network(problem.sizes, unit)
    return train(model, optim.SGD(model.parameters(), rate, 0.9), problem, 5000).score()


def _symmetric_finding(results: Results) -> str:
    parts = []
    for task in results.choices("task"):
        units = [results.where(task=task, unit=unit) for unit in ("sigmoid", "symmetric")]
        before, after = (own.where(**own.best_settings("sweeps")).spread("sweeps").median for own in units)
        change = f" ({after / before - 1:+.0%})" if max(before, after) < np.inf else ""
        parts.append(f"from {rounded(before)} to {rounded(after)} on {task}{change}")
    return f"With each unit at its best rate, symmetric units change the median sweeps {', '.join(parts)}."


def _draw_symmetric(results: Results, axes: Any) -> None:
    for task, ax in zip(results.choices("task"), axes):
        results.where(task=task).plot("sweeps", "rate", ax).set_title(task)


_SYMMETRIC_RATES = {
    "xor": [0.5, 2, 8, 16],
    "encoder": [0.05, 0.1, 0.25, 0.5],
    "symmetry": [0.025, 0.05, 0.1, 0.2],
}
SYMMETRIC = Study(
    "symmetric-sigmoid",
    "The symmetric sigmoid",
    "Moving inputs and outputs from (0, 1) to (-1/2, 1/2) cuts training time by 30 to 50% (Stornetta and "
    "Huberman 1987).",
    symmetric,
    [
        {"task": task, "rate": rate, "unit": unit}
        for task, rates in _SYMMETRIC_RATES.items()
        for rate in rates
        for unit in ("sigmoid", "symmetric")
    ],
    20,
    _symmetric_finding,
    _draw_symmetric,
    panels=3,
)

_NET_INPUTS = np.linspace(-3, 3, 241)


def gain(seed: int, setup: str, gain: float) -> dict[str, Any]:
    """XOR 2-2-1 with units tanh(gain z) and values of -1 and 1, at rate 0.05 without momentum, for at most
    10,000 sweeps. "Compensated" divides the starting weights by the gain and the rate by its square. The
    slope is the autograd's, and its distance from gain (1 - y^2) is the largest over z in [-3, 3].
    """
    unit = nn.Tanh(gain)
    slope = grad(lambda z: np.sum(unit(z)))(_NET_INPUTS)
    formula = gain * (1 - np.tanh(gain * _NET_INPUTS) ** 2)
    task = TASKS["xor"]._replace(x=2 * TASKS["xor"].x - 1, t=2 * TASKS["xor"].t - 1)
    divisor = gain if setup == "compensated" else 1
    model = network(task.sizes, unit, scale=0.3 / divisor)
    run = train(model, optim.SGD(model.parameters(), 0.05 / divisor**2), task, 10_000)
    return {
        "peak slope": slope.max(),
        "distance": np.abs(slope - formula).max(),
        **run.score(),
        "slope": slope,
    }


def _gain_finding(results: Results) -> str:
    sweeps = {
        setup: ", ".join(
            rounded(results.where(setup=setup, gain=value).spread("sweeps").median)
            for value in results.choices("gain")
        )
        for setup in results.choices("setup")
    }
    return (
        f"The slope is within {results.values('distance').max():.1g} of the formula. As the gain rises, the "
        f"median sweeps are {sweeps['as it is']}; compensated, they are {sweeps['compensated']}."
    )


def _draw_gain(results: Results, axes: Any) -> None:
    for value in results.choices("gain"):
        axes[0].plot(_NET_INPUTS, results.where(gain=value).rows[0]["slope"], label=f"gain={value:g}")
    axes[0].set(xlabel="net input z", ylabel="slope of tanh(gain z)")
    axes[0].legend(fontsize="small")
    results.plot("sweeps", "gain", axes[1])


GAIN = Study(
    "gain",
    "The sigmoid's gain and its derivative",
    "The slope of y = tanh(gain z) is gain (1 - y^2), so a unit learns fastest near y = 0, hardly at all "
    "near its limits, and faster at a higher gain.",
    gain,
    {"setup": ["as it is", "compensated"], "gain": [0.25, 0.5, 1, 2, 4, 8]},
    20,
    _gain_finding,
    _draw_gain,
)


def cross_entropy(seed: int, loss: str, rate: float, bias: float) -> dict[str, Any]:
    """The 8-3-8 encoder without momentum, for at most 20,000 sweeps. The output biases start at the value
    shown, so at 8 every output starts at 0.9997 and seven in eight are wrong. Squared error also gets four
    times the rate, which makes up for the logistic's slope of at most 1/4.
    """
    task = TASKS["encoder"]
    logits = loss == "cross-entropy"
    model = network(task.sizes, linear=logits)
    nn.init.constant_(model.parameters()[-1], bias)
    run = train(model, optim.SGD(model.parameters(), rate), task, 20_000, cross_entropy=logits)
    return {**run.score(), "squared error": run.errors}


def _cross_entropy_finding(results: Results) -> str:
    low, *_, high = results.choices("bias")
    parts = []
    for loss, rate in _LOSSES:
        before, after = (
            results.where(loss=loss, rate=rate, bias=b).spread("sweeps").median for b in (low, high)
        )
        parts.append(f"from {rounded(before)} to {rounded(after)} for {loss} at rate {rate:g}")
    return f"As the starting bias goes from {low} to {high}, the median sweeps go {', '.join(parts)}."


def _draw_cross_entropy(results: Results, axes: Any) -> None:
    results.plot("sweeps", "bias", axes[0]).set_xlabel("starting bias of the outputs")
    ax = results.where(bias=8).plot("squared error", ax=axes[1])
    ax.set_xscale("symlog", linthresh=1)
    ax.set(title="from a bias of 8, until solved", xlabel="sweep", xlim=(0, None))


_LOSSES = [("cross-entropy", 0.25), ("squared error", 0.25), ("squared error", 1)]
CROSS_ENTROPY = Study(
    "cross-entropy",
    "Cross-entropy against squared error",
    "Cross-entropy cancels the output unit's slope, so an output that is saturated and wrong still learns.",
    cross_entropy,
    [{"loss": loss, "rate": rate, "bias": bias} for loss, rate in _LOSSES for bias in (0, 4, 8, 12)],
    15,
    _cross_entropy_finding,
    _draw_cross_entropy,
)
