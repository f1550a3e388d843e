"""The study of how well one hidden layer approximates a function."""

from typing import Any

import numpy as np

from .. import optim
from ..train import fit, predict
from .nets import network
from .results import Results
from .study import Study
from .summary import rounded

_TARGETS = {
    "smooth": lambda x: np.sin(2 * np.pi * x) * np.exp(x) / 2,
    "kinked": lambda x: np.abs(np.abs(2 * x) - 1),
}
_SEEN = np.linspace(-1, 1, 101)[:, None]
_BETWEEN = (_SEEN[1:] + _SEEN[:-1]) / 2


def width(seed: int, target: str, method: str, hidden: int) -> dict[str, Any]:
    """A net with one layer of tanh units fits sin(2 pi x) exp(x) / 2, which is smooth, or ||2x| - 1|, which
    has three kinks, at 101 points in [-1, 1]. It gets 100 steps of Levenberg-Marquardt, or 5,000 sweeps at
    rate 0.02 with momentum 0.9 on the mean squared error. The error is the root mean square between those
    points.
    """
    function = _TARGETS[target]
    model = network([1, hidden, 1], "tanh", scale=2, linear=True)
    if method == "momentum":
        optimizer: optim.Optimizer = optim.SGD(model.parameters(), 0.02, 0.9)
    else:
        optimizer = optim.LevenbergMarquardt(model.parameters())
    epochs = 5000 if method == "momentum" else 100
    fit(model, _SEEN, function(_SEEN), "mse", optimizer, epochs, batch_size=None, progress=False)
    return {"error": np.sqrt(np.mean((predict(model, _BETWEEN) - function(_BETWEEN)) ** 2))}


def _finding(results: Results) -> str:
    narrow, *_, wide = results.choices("hidden")
    parts = []
    for target in results.choices("target"):
        for method in results.choices("method"):
            own = results.where(target=target, method=method)
            before, after = (
                rounded(own.where(hidden=size).spread("error").median) for size in (narrow, wide)
            )
            parts.append(f"from {before} to {after} on the {target} function by {method}")
    return f"Between {narrow} and {wide} hidden units the median error goes {', '.join(parts)}."


def _draw(results: Results, axes: Any) -> None:
    for target, ax in zip(results.choices("target"), axes):
        results.where(target=target).plot("error", "hidden", ax).set(title=target, xlabel="hidden units")


WIDTH = Study(
    "width",
    "Approximation error against hidden width",
    "One hidden layer, if wide enough, comes as close as you like to any continuous function (Cybenko 1989).",
    width,
    {"target": list(_TARGETS), "method": ["Levenberg-Marquardt", "momentum"], "hidden": [1, 2, 4, 8, 16, 32]},
    5,
    _finding,
    _draw,
)
