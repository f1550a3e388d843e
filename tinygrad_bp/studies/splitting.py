"""The study of error splitting, a picture of backpropagation that is not its gradient."""

from typing import Any

import numpy as np

from .. import reference
from ..engine.batching import vmap
from ..engine.reverse import grad
from ..nn.functional import sigmoid
from ..ops.record import Array
from .nets import TASKS, squared_error
from .results import Results
from .study import Study
from .summary import rounded

_NETS = 100


def _error(hidden: Array, output: Array, x: Array, t: Array) -> Array:
    return squared_error(sigmoid(sigmoid(x @ hidden.T) @ output.T), t)


def _cosines(rng: np.random.Generator, lowest: float, normalise: bool) -> np.ndarray:
    """For each of many nets, between the hidden weights' share of the blame and their gradient."""
    hidden, output = rng.uniform(lowest, 1, (_NETS, 4, 3)), rng.uniform(lowest, 1, (_NETS, 2, 4))
    x, t = rng.random((_NETS, 1, 3)), rng.random((_NETS, 1, 2))
    gradients = vmap(grad(_error))(hidden, output, x, t).reshape(_NETS, -1)
    biases = [np.zeros(4), np.zeros(2)]
    splits = [
        reference.error_splitting(weights, biases, pattern, target, normalise=normalise)
        for *weights, pattern, target in zip(hidden, output, x, t)
    ]
    blame = np.array([split.weight_blame[0].ravel() for split in splits])
    return np.vecdot(blame, gradients) / np.linalg.norm(blame, axis=1) / np.linalg.norm(gradients, axis=1)


def error_splitting(seed: int, weights: str, rule: str) -> dict[str, Any]:
    """Each seed draws 100 logistic 3-4-2 nets, with weights from (-1, 1) or (0, 1), and compares the hidden
    layer's update with the autograd's gradient; "uphill" is the share of nets where the two are opposed. It
    then trains the 8-3-8 encoder from such weights for 500 sweeps at rate 1. "Undivided" splitting leaves out
    the division by the sum of the weights.
    """
    rng, task = np.random.default_rng(seed), TASKS["encoder"]
    lowest = -1 if weights == "either sign" else 0
    layers = [rng.uniform(lowest, 1, (3, 8)), rng.uniform(lowest, 1, (8, 3))]
    net = layers, [np.zeros(3), np.zeros(8)], task.x, task.t
    if rule == "gradient":
        compared, run = {}, reference.train_descent(*net, steps=500, lr=1)
    else:
        cosines = _cosines(rng, lowest, normalise=rule == "splitting")
        compared = {"uphill": np.mean(cosines < 0), "lowest cosine": cosines.min(), "cosines": cosines}
        run = reference.train_error_splitting(*net, steps=500, lr=1, normalise=rule == "splitting")
    return {"final error": run.loss[-1], "error": np.array(run.loss), **compared}


def _finding(results: Results) -> str:
    uphill = lambda weights, rule: f"{results.where(weights=weights, rule=rule).values('uphill').mean():.1%}"
    mixed = results.where(weights="either sign")
    errors = [
        f"{rounded(mixed.where(rule=rule).spread('final error').median)} by {rule}"
        for rule in mixed.choices("rule")
    ]
    return (
        f"With weights of either sign, splitting points uphill in {uphill('either sign', 'splitting')} of "
        f"nets, and undivided in {uphill('either sign', 'undivided splitting')}; with positive weights, "
        f"splitting does in {uphill('positive', 'splitting')}. From weights of either sign the encoder's "
        f"median error ends at {', '.join(errors)}."
    )


def _draw(results: Results, axes: Any) -> None:
    mixed = results.where(weights="either sign")
    for rule, colour in [("splitting", "C1"), ("undivided splitting", "C2")]:
        cosines = mixed.where(rule=rule).values("cosines").ravel()
        axes[0].hist(
            np.clip(cosines, -1, 1), np.linspace(-1, 1, 41), color=colour, alpha=0.6, label=rule, log=True
        )
    axes[0].set(
        xlabel="cosine with the gradient (below 0 is uphill)", ylabel="nets", title="weights of either sign"
    )
    axes[0].legend(fontsize="small")
    mixed.plot("error", ax=axes[1]).set(xlabel="sweep", title="training the encoder")


ERROR_SPLITTING = Study(
    "error-splitting",
    "Error splitting against the true gradient",
    "A hidden unit's error is its share of the errors above it, in proportion to the weights (Rashid 2016).",
    error_splitting,
    {"weights": ["either sign", "positive"], "rule": ["gradient", "splitting", "undivided splitting"]},
    10,
    _finding,
    _draw,
)
