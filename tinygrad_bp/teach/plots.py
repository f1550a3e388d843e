"""The plots that a lesson on backpropagation keeps needing. Each takes `ax=` and returns the axes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._extras import require
from ..engine.reverse import grad
from ..engine.storage import real_array
from ..nn import Module
from ..ops.mode import no_grad
from ..ops.record import concrete
from ..train import predict
from ..train.data import column_labels
from .graph import FREED, Graph, Vertex
from .layers import net_inputs, unit_after
from .naming import printable

MAX_OPERATIONS = 50_000
SATURATED = 0.1  # of an activation's steepest slope


def _axes(ax: Any) -> Any:
    return require("matplotlib.pyplot", "viz").subplots(layout="constrained")[1] if ax is None else ax


def _label(name: object) -> str:
    return printable(name).replace("$", r"\$")  # matplotlib would read mathematics between two


def _array(x: Any) -> np.ndarray:
    return real_array(concrete(x, "plotting"))


def plot_loss(runs: Any, ax: Any = None) -> Any:
    """Loss against epoch, for a `History`, a list of losses, or a dict of either by name.

    The scale is logarithmic when no loss is negative. Validation losses are dashed.
    """
    ax = _axes(ax)
    lines, labels = [], []
    for name, run in runs.items() if isinstance(runs, Mapping) else [("training", runs)]:
        colour = None
        other = f"{name}, validation" if isinstance(runs, Mapping) else "validation"
        for label, losses in (
            (name, getattr(run, "loss", run)),
            (other, getattr(run, "validation_loss", None)),
        ):
            if losses is not None and len(losses):
                numbers = [_array(loss).item() for loss in losses]
                style = "-" if colour is None else "--"
                lines += ax.plot(
                    range(1, len(numbers) + 1), numbers, style, color=colour, label=_label(label)
                )
                colour = lines[-1].get_color()
                labels.append(_label(label))
    losses = np.concatenate([[], *[line.get_ydata() for line in lines]])
    ax.set(
        xlabel="epoch",
        ylabel="loss",
        yscale="log" if (losses > 0).any() and not (losses < 0).any() else "linear",
    )
    if len(lines) > 1 or isinstance(runs, Mapping) and lines:
        ax.legend(lines, labels)
    return ax


def plot_decision_boundary(
    model: Any, x: Any, y: Any, ax: Any = None, *, threshold: float | None = None
) -> Any:
    """The class that a model, or any function of rows, gives each point of the plane, under the data.

    `y` holds labels or one-hot rows. With several outputs the largest wins. One output is cut at `threshold`;
    by default that is midway between the two labels, or 0 if the outputs at `x` range as logits do, more than
    half the labels' distance beyond them. The legend says which.
    """
    columns = column_labels(x)
    x, y = _array(x), np.asarray(concrete(y, "plotting"))
    if x.ndim != 2 or x.shape[1] != 2 or not len(x) or y.shape[:1] != x.shape[:1] or not np.isfinite(x).all():
        raise ValueError(
            f"plot_decision_boundary needs finite points of shape (N, 2) and N labels, but got {x.shape} and "
            f"{y.shape}. Pick two features."
        )
    labels = y.argmax(axis=1) if y.size > len(y) else y.reshape(-1)
    margin = np.where(np.ptp(x.astype(float), axis=0) > 0, 0.15 * np.ptp(x.astype(float), axis=0), 1)
    across, up = np.meshgrid(*np.linspace(x.min(axis=0) - margin, x.max(axis=0) + margin, 200).T)
    scores = _scores(model, np.column_stack([across.ravel(), up.ravel()])).reshape(200, 200, -1)
    classes = np.unique(labels)
    if scores.shape[2] == 1:
        if len(classes) > 2:
            raise ValueError(
                f"One output can tell two classes apart, but y has {len(classes)}. Give each an output."
            )
        threshold = _threshold(_scores(model, x), classes) if threshold is None else threshold
        scores = np.concatenate([np.full_like(scores, threshold), scores], axis=2)
        places: Any = range(len(classes))
    else:  # integer labels name outputs, even if some class has no point
        places = classes if np.isin(classes, range(scores.shape[2])).all() else range(len(classes))
    ax = _axes(ax)
    for index in range(scores.shape[2]):
        lead = scores[..., index] - np.delete(scores, index, axis=2).max(axis=2)
        if (lead > 0).any():
            ax.contourf(across, up, lead, [0, np.inf], colors=[f"C{index}"], alpha=0.2)
        if (lead > 0).any() and (lead < 0).any():
            ax.contour(across, up, lead, [0], colors="0.4", linewidths=1.2)
    for place, label in zip(map(int, places), classes):
        look = {"color": f"C{place}", "marker": "os^Dv"[place % 5], "edgecolors": "white", "linewidths": 0.6}
        name = f"{label:g}" if classes.dtype.kind == "f" else label
        ax.scatter(*x[labels == label].T, s=90 if len(x) < 20 else 30, label=_label(name), zorder=3, **look)
    title = "class" if threshold is None else f"class\n(cut at {threshold:g})"
    ax.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)  # not among the points
    first, second = map(_label, columns) if columns else ("$x_1$", "$x_2$")
    ax.set(xlabel=first, ylabel=second)
    return ax


def _scores(model: Any, points: np.ndarray) -> np.ndarray:
    with no_grad():
        return _array(predict(model, points) if isinstance(model, Module) else model(points)).astype(float)


def _threshold(outputs: np.ndarray, classes: np.ndarray) -> float:
    low, high = map(float, classes if len(classes) == 2 and classes.dtype.kind in "fiub" else (0, 1))
    middle = (low + high) / 2
    return 0.0 if np.abs(outputs - middle).max() > high - low else middle


def plot_gradient_flow(loss: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The size (root mean square) of each layer's delta, which shows gradients vanishing or exploding."""
    graph, layers = _layers(loss, "plot_gradient_flow")
    gradients = graph.gradients()
    sizes = [np.sqrt(np.mean(np.square(gradients.get(z, 0.0), dtype=float))) for z in layers]
    ax = _by_layer(ax, dict(enumerate(sizes, 1)), label)
    ax.set(
        ylabel=r"size of $\delta = \partial L / \partial z$ (rms)",
        yscale="log" if max(sizes) > 0 else "linear",
    )
    return ax


def plot_saturation(loss: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The percentage of each layer's activations whose slope is under a tenth of the steepest it can be.

    Such units pass almost no gradient: a sigmoid in its tails, or a ReLU below 0.
    """
    _, layers = _layers(loss, "plot_saturation")
    shares = {n: 100 * _saturated(z, unit) for n, z in enumerate(layers, 1) if (unit := unit_after(z))}
    if not shares:
        raise ValueError("plot_saturation found no activation, such as tanh, sigmoid or relu, in this graph.")
    ax = _by_layer(ax, shares, label)
    ax.set(ylabel="saturated activations (%)", ylim=(-3, 103))
    return ax


def _saturated(z: Vertex, unit: list[Vertex]) -> float:
    def total(points: Any) -> Any:
        values = {z: points}
        for vertex in unit:
            args = [values[arg] if isinstance(arg, Vertex) else arg for arg in vertex.args]
            values[vertex] = args[0] if vertex.op.view else vertex.op(*args, **vertex.settings)
        return values[unit[-1]].sum()

    with np.errstate(all="ignore"):
        actual, possible = [np.abs(grad(total)(points)) for points in (z.value, np.linspace(-5, 5, 101))]
    return float(np.mean(actual < SATURATED * possible[np.isfinite(possible)].max()))


def _layers(loss: Any, purpose: str) -> tuple[Graph, list[Vertex]]:
    graph = Graph(loss, {}, MAX_OPERATIONS, purpose)
    if graph.freed:
        raise RuntimeError(FREED)
    if not (layers := net_inputs(graph)):
        raise ValueError(
            f"{purpose} found no layer in this graph: no product with a weight, and no activation."
        )
    return graph, layers


def _by_layer(ax: Any, heights: dict[int, float], label: str | None) -> Any:
    ax = _axes(ax)
    ax.plot(list(heights), list(heights.values()), "o-", label=label and _label(label))
    ax.set_xlabel("layer, counted from the input")
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    ax.grid(True, alpha=0.3)
    if label:
        ax.legend()
    return ax


def plot_activation(f: Callable[..., Any], ax: Any = None, *, limits: tuple[float, float] = (-5, 5)) -> Any:
    """An elementwise function or module, and its derivative as the engine computes it."""
    z = np.linspace(*limits, 801)
    with no_grad(), np.errstate(all="ignore"):
        values = _array(f(z))
        if values.shape != z.shape:
            raise ValueError(
                f"plot_activation needs an elementwise function, but {z.shape} became {values.shape}."
            )
        slopes = _array(grad(lambda z: np.sum(f(z)))(z))
    name = _label(getattr(f, "__name__", None) or getattr(f, "name", type(f).__name__)).replace(
        "<lambda>", "f"
    )
    ax = _axes(ax)
    ax.axhline(0, color="0.6", linewidth=0.6)
    ax.axvline(0, color="0.6", linewidth=0.6)
    ax.plot(z, values, label=f"{name}(z)", linewidth=2)
    ax.plot(z, slopes, "--", label=f"{name}′(z)", linewidth=2)
    ax.set_xlabel("z")
    ax.legend()
    return ax
