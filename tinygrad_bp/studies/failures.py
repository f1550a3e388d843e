"""Studies of the classic ways to fail: paralysis, local minima and forgetting."""

from typing import Any

import numpy as np

from .. import optim
from ..engine.tensor import Tensor
from ..jit.compiled import compile
from ..nn import Module
from ..nn.functional import binary_cross_entropy_with_logits, sigmoid
from ..nn.utils import clip_grad_norm_
from ..ops.record import Array
from .nets import TASKS, TOLERANCE, Task, descend, network, squared_error, train
from .results import Results
from .study import Study
from .summary import rounded


def _final_state(model: Module, task: Task) -> dict[str, Any]:
    """The error, and the length of its gradient."""
    model.zero_grad()
    error = squared_error(model(task.x), task.t)
    error.backward()
    return {"error": error, "gradient": clip_grad_norm_(model.parameters(), np.inf)}


def paralysis(seed: int, rate: float, scale: float) -> dict[str, Any]:
    """The 8-3-8 encoder, 3,000 sweeps with momentum 0.9, from weights within the scale shown. "Stuck" counts
    the 64 outputs that end within 0.01 of the wrong limit, where the slope is under 0.01.
    """
    task = TASKS["encoder"]
    model = network(task.sizes, scale=scale)
    run = train(model, optim.SGD(model.parameters(), rate, 0.9), task, 3000, until_solved=False)
    stuck = np.sum(np.abs(model(task.x).numpy() - task.t) > 0.99)
    return {"solved": run.score()["solved"], "stuck": stuck, **_final_state(model, task)}


def _paralysis_finding(results: Results) -> str:
    failed = ~results.values("solved")
    stuck = results.values("stuck")[failed] > 0
    share = lambda **settings: f"{results.where(**settings).values('solved').mean():.0%}"
    return (
        f"At rate 0.1 and scale 0.3, {share(rate=0.1, scale=0.3)} of runs are solved. Raising the rate to "
        f"0.5 leaves {share(rate=0.5, scale=0.3)}, and raising the scale to 10 leaves "
        f"{share(rate=0.1, scale=10)}. Of the {failed.sum()} unsolved runs, {stuck.sum()} end "
        "with an output stuck at the wrong limit."
    )


def _draw_paralysis(results: Results, axes: Any) -> None:
    results.plot("stuck", "scale", axes[0]).set(
        xlabel="scale of the starting weights", ylabel="stuck outputs"
    )
    solved, stuck = results.values("solved"), results.values("stuck") > 0
    kinds = {
        "solved": solved,
        "unsolved, outputs stuck": ~solved & stuck,
        "unsolved, none stuck": ~solved & ~stuck,
    }
    for (name, chosen), colour in zip(kinds.items(), ["C9", "C3", "black"]):
        points = results.values("gradient")[chosen], results.values("error")[chosen]
        axes[1].loglog(*points, ".", color=colour, label=name, alpha=0.6)
    axes[1].set(xlabel="length of the final gradient", ylabel="final error")
    axes[1].legend(fontsize="small")


PARALYSIS = Study(
    "paralysis",
    "Network paralysis",
    "Large weights saturate the units, and learning stops while the error is still high. A smaller step "
    "avoids it.",
    paralysis,
    {"rate": [0.1, 0.5, 2], "scale": [0.3, 1, 3, 10]},
    15,
    _paralysis_finding,
    _draw_paralysis,
)


def local_minima(seed: int, scale: float, hidden: int) -> dict[str, Any]:
    """XOR at rate 0.5 with momentum 0.9, for 10,000 sweeps, from weights within the scale shown. A run that
    fails goes on for 100,000 more at a fifth of the rate; the last three columns describe only those runs.
    """
    task = TASKS["xor"]._replace(hidden=hidden)
    model = network(task.sizes, scale=scale)
    optimizer = optim.SGD(model.parameters(), 0.5, 0.9)
    if train(model, optimizer, task, 10_000).score()["solved"]:
        return {"solved": True}
    optimizer.lr = 0.1
    escaped = train(model, optimizer, task, 100_000).score()["solved"]
    return {"solved": False, "escaped": escaped, **({} if escaped else _final_state(model, task))}


def _local_minima_finding(results: Results) -> str:
    def failures(**settings: Any) -> str:
        solved = results.where(**settings).values("solved")
        return f"{np.sum(~solved)} of {len(solved)}"

    escaped = [row["escaped"] for row in results.rows if "escaped" in row]
    return (
        f"With 2 hidden units, {failures(hidden=2, scale=0.3)} runs fail from small weights and "
        f"{failures(hidden=2, scale=5)} from large ones; with 4, {failures(hidden=4, scale=0.3)} and "
        f"{failures(hidden=4, scale=5)}. A smaller step frees {sum(escaped)} of all {len(escaped)} failures."
    )


def _draw_local_minima(results: Results, axes: Any) -> None:
    results.plot("solved", "hidden", axes[0]).set(xlabel="hidden units", ylabel="share solved")
    errors = [row["error"] for row in results.rows if "error" in row]
    levels, counts = np.unique(np.round(errors, 2), return_counts=True)
    axes[1].bar_label(axes[1].bar([f"{level:g}" for level in levels], counts, 0.5, color="0.5"))
    axes[1].set(xlabel="error at which a trapped run stays", ylabel="runs")
    axes[1].margins(0.3, 0.1)


LOCAL_MINIMA = Study(
    "local-minima",
    "Local minima on XOR",
    "Descent can be trapped short of a solution, but rarely: Rumelhart, Hinton and Williams (1986) met two "
    "local minima in hundreds of runs. More hidden units help.",
    local_minima,
    {"scale": [0.3, 2, 5], "hidden": [2, 3, 4, 8]},
    50,
    _local_minima_finding,
    _draw_local_minima,
)

_PAIRS, _BITS, _LESSON = 8, 10, 1000


def forgetting(seed: int, shown: str, updates: str) -> dict[str, Any]:
    """A 10-20-10 net learns 8 random pairs of 10-bit patterns, A, and then has 1,000 sweeps with 8 more, B,
    on the cross-entropy at rate 0.1. Online updates follow each pattern, in a new order every sweep. A pair
    is recalled if all its outputs are within 0.4 of their targets.
    """
    rng = np.random.default_rng(seed)
    codes = rng.choice(2**_BITS, 2 * _PAIRS, replace=False)  # no input has two targets
    x = Tensor(codes[:, None] >> np.arange(_BITS) & 1, dtype=float)
    t = Tensor(rng.integers(2, size=(2 * _PAIRS, _BITS)), dtype=float)
    a, b = np.arange(_PAIRS), np.arange(_PAIRS, 2 * _PAIRS)
    model = network([_BITS, 20, _BITS], linear=True)
    optimizer = optim.SGD(model.parameters(), 0.1)

    @compile
    def step(rows: Array) -> Array:
        error = squared_error(sigmoid(model(x[:_PAIRS])), t[:_PAIRS]).detach()
        descend(optimizer, binary_cross_entropy_with_logits(model(x[rows]), t[rows], reduction="sum"))
        return error

    def teach(rows: np.ndarray, size: int) -> np.ndarray:
        """The squared error on A before each sweep."""
        orders = rng.permuted(np.tile(rows, (_LESSON, 1)), axis=1)
        return step.scan(orders.reshape(-1, size)).numpy()[:: len(rows) // size]

    def recalled(rows: np.ndarray) -> int:
        return int(np.sum(np.abs((sigmoid(model(x)) - t).numpy()[rows]).max(axis=1) < TOLERANCE))

    online = updates == "online"
    teach(a, 1 if online else len(a))
    before = recalled(a)
    rows = b if shown == "B alone" else np.concatenate([a, b])
    errors = teach(rows, 1 if online else len(rows))
    return {"A before": before, "A after": recalled(a), "B after": recalled(b), "error on A": errors}


def _forgetting_finding(results: Results) -> str:
    kept = lambda **settings: rounded(results.where(**settings).spread("A after").median)
    parts = [
        f"{kept(shown=shown, updates='online')} online and {kept(shown=shown, updates='batch')} in batch "
        f"after training on {shown}"
        for shown in results.choices("shown")
    ]
    return f"Of A's {_PAIRS} pairs, the median net still recalls {'; '.join(parts)}."


def _draw_forgetting(results: Results, axes: Any) -> None:
    ax = results.plot("error on A", ax=axes[0])
    ax.set_xscale("symlog", linthresh=1)
    ax.set(xlabel="sweeps since B was introduced", xlim=(0, None))
    places = np.arange(len(results.groups))
    for offset, pairs, colour in [(-0.2, "A", "0.25"), (0.2, "B", "0.7")]:
        medians = [results.where(**own).spread(f"{pairs} after").median for own, _ in results.groups]
        axes[1].bar_label(axes[1].bar(places + offset, medians, 0.4, color=colour, label=f"pairs of {pairs}"))
    axes[1].set_xticks(places, [f"{own['shown']}\n{own['updates']}" for own, _ in results.groups])
    axes[1].set(ylabel="recalled at the end", ylim=(0, 1.25 * _PAIRS), yticks=range(0, _PAIRS + 1, 2))
    axes[1].legend(fontsize="small", ncols=2, loc="upper center")


FORGETTING = Study(
    "forgetting",
    "Forgetting, online against batch",
    "Learning B erases A. Summing the changes over the whole training set before each step prevents it.",
    forgetting,
    {"shown": ["B alone", "A and B"], "updates": ["online", "batch"]},
    20,
    _forgetting_finding,
    _draw_forgetting,
)
