"""Studies of the step that follows the gradient: momentum, its size, and the use of curvature."""

from typing import Any

import numpy as np

from .. import optim
from ..jit.compiled import compile
from ..nn import Module
from ..ops.record import Array
from .nets import TASKS, Task, first, network, squared_error, train
from .results import Results
from .study import Study
from .summary import rounded

_RATES = {"xor": 0.5, "encoder": 0.1}


def momentum(seed: int, task: str, rule: str, alpha: float) -> dict[str, Any]:
    """XOR 2-2-1 at rate 0.5 and the 8-3-8 encoder at rate 0.1, for at most 30,000 sweeps. "Scaled" divides
    the rate by 1 - alpha, the factor by which momentum lengthens a steady step.
    """
    model = network(TASKS[task].sizes)
    rate = _RATES[task] / (1 - alpha) if rule.startswith("scaled") else _RATES[task]
    if rule.endswith("smoothing"):
        optimizer: optim.Optimizer = optim.ExponentialSmoothing(model.parameters(), rate, alpha)
    else:
        optimizer = optim.SGD(model.parameters(), rate, alpha if rule == "momentum" else 0.0)
    return train(model, optimizer, TASKS[task], 30_000).score()


def _momentum_finding(results: Results) -> str:
    sentences = []
    for task in results.choices("task"):
        plain = results.where(task=task, rule="momentum", alpha=0).spread("sweeps").median
        rules = results.where(task=task, alpha=0.9)
        medians = [
            f"{rule} {rounded(rules.where(rule=rule).spread('sweeps').median)}"
            for rule in rules.choices("rule")
        ]
        sentences.append(
            f"On {task}, plain descent takes {rounded(plain)} sweeps; at alpha 0.9, {', '.join(medians)}."
        )
    return " ".join(sentences)


def _draw_momentum(results: Results, axes: Any) -> None:
    for task, ax in zip(results.choices("task"), axes):
        results.where(task=task).plot("sweeps", "alpha", ax).set_title(task)


MOMENTUM = Study(
    "momentum",
    "Momentum against exponential smoothing",
    "Momentum (Rumelhart, Hinton and Williams 1986) shortens training, and exponential smoothing "
    "(Sejnowski and Rosenberg 1987) is another way to the same end.",
    momentum,
    [
        {"task": task, "rule": rule, "alpha": alpha}
        for task in _RATES
        for rule in ("momentum", "smoothing", "scaled smoothing", "scaled descent")
        for alpha in ((0, 0.5, 0.9, 0.97) if rule == "momentum" else (0.5, 0.9, 0.97))
    ],
    15,
    _momentum_finding,
    _draw_momentum,
)


def _closure(model: Module, optimizer: optim.Optimizer, task: Task) -> Any:
    """The squared error and its gradient, compiled."""

    def closure() -> Array:
        optimizer.zero_grad()
        loss = squared_error(model(task.x), task.t)
        loss.backward()
        return loss

    return compile(closure)


def step_size(seed: int, rule: str, rate: float) -> dict[str, Any]:
    """The 8-3-8 encoder, 400 sweeps without momentum. The adaptive rule starts from the rate shown, grows it
    by 5% when the error falls, and undoes a step and shrinks it by 30% when the error rises by over 4%.
    """
    task = TASKS["encoder"]
    model = network(task.sizes)
    if rule == "fixed":
        optimizer: optim.Optimizer = optim.SGD(model.parameters(), rate)
        train(model, optimizer, task, 400, until_solved=False)
    else:
        optimizer = optim.AdaptiveRate(model.parameters(), rate)
        closure = _closure(model, optimizer, task)
        for _ in range(400):
            optimizer.step(closure)
    return {"error": squared_error(model(task.x), task.t), "final rate": optimizer.lr}


def _step_size_finding(results: Results) -> str:
    rates, parts = results.choices("rate"), []
    for rule in results.choices("rule"):
        errors = {rate: results.where(rule=rule, rate=rate).spread("error").median for rate in rates}
        good = ", ".join(f"{rate:g}" for rate, error in errors.items() if error < 0.1) or "none"
        lowest = rounded(min(errors.values()))
        parts.append(f"The {rule} rule gets it below 0.1 from these rates: {good}. Its lowest is {lowest}.")
    return f"The median error was taken from {len(rates)} starting rates. {' '.join(parts)}"


def _draw_step_size(results: Results, axes: Any) -> None:
    for measure, ax in zip(["error", "final rate"], axes):
        results.plot(measure, "rate", ax).set_xlabel("starting rate")


STEP_SIZE = Study(
    "step-size",
    "Step size and the adaptive rate",
    "A small step crawls and a large one oscillates or paralyses the net; a rate that adapts itself spares "
    "the choice.",
    step_size,
    {"rule": ["fixed", "adaptive"], "rate": [0.01, 0.1, 1, 3, 10, 30, 100]},
    10,
    _step_size_finding,
    _draw_step_size,
)

_POINTS = np.linspace(-1, 1, 40)[:, None]
_SINE = Task(_POINTS, 0.5 + np.sin(3 * np.pi * _POINTS) / 4, hidden=15)
_GOAL = 0.02
_METHODS: dict[str, tuple[Any, int]] = {  # the optimiser, and the most steps that it may take
    "momentum": (lambda params: optim.SGD(params, 0.01, 0.9), 50_000),
    "adaptive rate": (lambda params: optim.AdaptiveRate(params, momentum=0.9), 3000),
    "L-BFGS": (lambda params: optim.LBFGS(params, max_iter=1, max_eval=25), 1000),
    "diagonal Newton": (optim.DiagonalNewton, 100),
    "Newton": (optim.Newton, 100),
    "Levenberg-Marquardt": (optim.LevenbergMarquardt, 100),
}


def second_order(seed: int, method: str, limit: int) -> dict[str, Any]:
    """Hagan and Menhaj's problem: a 1-15-1 net fits 1/2 + sin(3 pi x)/4 at 40 points, until the squared
    residuals sum to 0.02 or the limit of steps is reached. Weights start within 1. Momentum is 0.9, at the
    rate 0.01 where that is fixed; the other settings are the optimisers' defaults.
    """
    model = network(_SINE.sizes, "tanh", scale=1, linear=True)
    optimizer = _METHODS[method][0](model.parameters())
    residuals = lambda: model(_SINE.x) - _SINE.t
    if optimizer.needs_closure:
        closure = residuals if optimizer.wants_residuals else lambda: np.sum(residuals() ** 2) / 2
        if isinstance(optimizer, (optim.AdaptiveRate, optim.LBFGS)):
            closure = _closure(model, optimizer, _SINE)
        errors = [optimizer.step(closure).item()]
        while len(errors) <= limit and 2 * errors[-1] > _GOAL:
            errors.append(optimizer.step(closure).item())
        sums = 2 * np.array(errors)
    else:
        sums = 2 * train(model, optimizer, _SINE, limit + 1, until_solved=False).errors
    steps = first(sums <= _GOAL)
    curve = sums[: int(min(steps, limit)) + 1]
    return {"reached": steps < np.inf, "steps": steps, "sum by step 100": curve[:101][-1], "curve": curve}


def _second_order_finding(results: Results) -> str:
    parts = []
    for method in results.choices("method"):
        own = results.where(method=method)
        steps = own.spread("steps").median
        limit = own.choices("limit")[0]
        parts.append(f"{method} {rounded(steps)}" if steps < np.inf else f"{method} over {limit:,}")
    return f"Median steps to the goal: {'; '.join(parts)}."


def _draw_second_order(results: Results, axes: Any) -> None:
    ax = results.plot("curve", ax=axes[0])
    ax.axhline(_GOAL, color="0.3", linewidth=0.8)
    ax.text(0.01, 1.15 * _GOAL, "goal", transform=ax.get_yaxis_transform(), color="0.3")
    ax.set_xscale("symlog", linthresh=1)
    ax.set(xlim=(0, None), ylabel="sum of squared residuals")
    ax.legend(ax.lines[:-1], results.choices("method"), fontsize="small")


SECOND_ORDER = Study(
    "second-order",
    "First against second order",
    "Second derivatives cut the number of steps, at a higher cost for each (Parker 1987; Hagan and "
    "Menhaj 1994).",
    second_order,
    [{"method": method, "limit": limit} for method, (_, limit) in _METHODS.items()],
    8,
    _second_order_finding,
    _draw_second_order,
    panels=1,
)
