"""`audit`: hand-derived deltas and gradients beside the graph's, layer by layer."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import reference
from .derivatives import precision_of
from .function import numbers_in
from .layers import Layer, read_layers
from .mistakes import common_ratio, ratio_text
from .plots import plot_audit
from .report import Printable, Row

_FIELDS = {"output": "outputs", "delta": "deltas", "weights": "weight_grads", "bias": "bias_grads"}


@dataclass(repr=False, eq=False)
class Audit(Printable):
    """The result of `audit`: true only if every layer agrees. Layers count from 1, at the input end.

    `.rows` runs backward from the output, with one dict for each layer and quantity; its "hand" and "graph"
    are the worst element's two values, and "hand_array" and "graph_array" hold them all.
    """

    rows: list[Row]

    @property
    def ok(self) -> bool:
        return self._first is None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        return "pass" if self.ok else "fail"

    @property
    def _first(self) -> Row | None:
        differing = [row for row in self.rows if not row["agrees"]]
        forward = [row for row in differing if row["quantity"] == "output"]
        return forward[-1] if forward else differing[0] if differing else None

    @property
    def first_difference(self) -> int | None:
        """The first layer to differ going backward (or going forward, if the outputs already differ)."""
        return None if self._first is None else self._first["layer"]

    @property
    def ratio(self) -> float | None:
        """Hand-derived / graph at the first difference, if all its elements share one."""
        return None if self._first is None else self._first["ratio"]

    def __str__(self) -> str:
        first = self._first
        lines = [f"{'layer':<7}{'quantity':<10}{'by hand':>15}{'graph':>15}{'difference':>12}"]
        for row in self.rows:
            mark = "" if row["agrees"] else "  <- first to differ" if row is first else "  differs"
            lines.append(
                f"{row['layer']:<7}{row['quantity']:<10}{row['hand']:>15.8g}{row['graph']:>15.8g}"
                f"{row['error']:>12.1e}{mark}"
            )
        if first is None:
            return "\n".join([*lines, "pass: every layer agrees"])
        finding = f"fail: layer {first['layer']} is the first to differ, in its {first['quantity']}"
        return "\n".join([*lines, f"{finding}: {first['note']}"])

    def plot(self, ax: Any = None) -> Any:
        """The relative difference of each quantity in each layer. Returns the matplotlib axes."""
        finding = "every layer agrees" if self.ok else f"first difference in layer {self.first_difference}"
        return plot_audit(self.rows, f"audit: {finding}", ax)


def audit(
    model: Any, x: Any, t: Any, backprop: Callable[..., Any] = reference.backprop, loss: str = "squared"
) -> Audit:
    """Lay hand-derived deltas and gradients beside the graph's, and mark the first layer that differs.

    Args:
        model: a chain of `nn.Linear` layers and activations, such as an `nn.MLP`. It is left as it was.
        x, t: patterns and targets, one to a row; for "cross_entropy", `t` may be class labels.
        backprop: called as `backprop(weights, biases, x, t)` with weights out x in and `t` as rows, and with
            `activation`, `loss` and `gain` if it takes them. It returns `(weight_grads, bias_grads)`, or an
            object or dict with those names and, if it likes, `deltas` (dE/dz) and `outputs`.
        loss: "squared" (half the sum of squares), "cross_entropy" or "binary_cross_entropy", each summed.
    """
    layers, targets = read_layers(model, x, t, loss)
    weights = [layer.weight.copy() for layer in layers]
    biases = [np.zeros(len(layer.weight)) if layer.bias is None else layer.bias.copy() for layer in layers]
    options = _options(backprop, layers, loss)
    claimed = _quantities(
        backprop(weights, biases, layers[0].below.copy(), targets.copy(), **options), len(layers)
    )
    eps = max(precision_of(array) for arrays in claimed.values() for array in arrays)

    rows = []
    rounding = eps * (np.abs(layers[-1].found["output"]) + np.abs(targets))  # in dE/dy
    for number, layer in reversed(list(enumerate(layers, 1))):
        # A slope such as y(1 - y) is off by about eps however small it is, and that error travels on down.
        delta, gain = layer.found["delta"], max(abs(layer.gain), 1)
        slope = np.abs(
            np.divide(delta, layer.error, out=np.full(delta.shape, float(gain)), where=layer.error != 0)
        )
        rounding = rounding * slope + eps * (gain * np.abs(layer.error) + np.abs(delta))
        allowances = {
            "output": eps,
            "delta": rounding,
            "weights": rounding.T @ np.abs(layer.below),
            "bias": rounding.sum(0),
        }
        for quantity, graph in layer.found.items():
            if quantity in claimed:
                allowed = 16 * allowances[quantity] + max(1e-10, 100 * eps) * np.abs(graph).max()
                row = _compared(claimed[quantity][number - 1], graph, allowed, targets.shape)
                if not row["agrees"] and not row["note"]:
                    row["note"] = _advice(quantity, number == len(layers), "delta" in claimed)
                rows.append({"layer": number, "module": layer.name, "quantity": quantity, **row})
        rounding = np.sqrt(rounding**2 @ layer.weight**2)
    return Audit(rows)


def _options(backprop: Callable[..., Any], layers: list[Layer], loss: str) -> dict[str, Any]:
    """Those of activation, loss and gain that `backprop` takes."""
    parameters = inspect.signature(backprop).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    units = layers if loss == "squared" or len(layers) == 1 else layers[:-1]
    names, gains = [layer.activation for layer in layers], [layer.gain for layer in layers]
    options: dict[str, Any] = {"loss": loss}
    options["activation"] = names[0] if len({layer.activation for layer in units}) == 1 else names
    if set(gains) != {1} or "gain" in parameters:
        options["gain"] = gains[0] if len(set(gains)) == 1 else gains
    options = {name: value for name, value in options.items() if takes_any or name in parameters}
    if "activation" in options and None in names:
        raise ValueError(
            f"What follows layer {names.index(None) + 1} is not one of the reference's activations "
            "(sigmoid, tanh, symmetric, relu, linear). Pass a backprop(weights, biases, x, t) that knows it, "
            "or use gradcheck."
        )
    return options


def _quantities(result: Any, depth: int) -> dict[str, list[np.ndarray]]:
    """What `backprop` returned, by quantity."""
    if isinstance(result, (tuple, list)) and not hasattr(result, "weight_grads"):
        is_pair = lambda p: isinstance(p, (tuple, list)) and len(p) == 2 and np.ndim(p[0]) > np.ndim(p[1])
        parts = zip(*result) if all(map(is_pair, result)) else result  # one (weights, bias) for each layer
        result = dict(zip(("weight_grads", "bias_grads", "deltas"), parts))
    get = result.get if isinstance(result, Mapping) else lambda name: getattr(result, name, None)
    found: dict[str, Any] = {
        quantity: get(name) for quantity, name in _FIELDS.items() if get(name) is not None
    }
    if not {"weights", "bias"} <= set(found):
        raise TypeError(
            "backprop must return (weight_grads, bias_grads), or an object or dict with those names, "
            f"but returned {result!r:.80}."
        )
    if len(found.get("output", ())) == depth + 1:  # many derivations count the input as layer 0
        found["output"] = found["output"][1:]
    for quantity, arrays in found.items():
        if not hasattr(arrays, "__len__") or len(arrays) != depth:
            raise ValueError(
                f"backprop's {_FIELDS[quantity]} must be a list of {depth} arrays, one for each layer."
            )
    return {quantity: [numbers_in(array) for array in arrays] for quantity, arrays in found.items()}


def _compared(hand: np.ndarray, graph: np.ndarray, allowed: np.ndarray, targets: tuple[int, ...]) -> Row:
    row: Row = {
        "agrees": False,
        "hand": math.nan,
        "graph": math.nan,
        "error": math.inf,
        "ratio": None,
        "note": "",
    }
    row |= {"hand_array": hand, "graph_array": graph}
    if hand.squeeze().shape == graph.squeeze().shape:  # a bias kept as a column, say
        hand = hand.reshape(graph.shape)
    if hand.shape != graph.shape:
        cause = (
            "; it is transposed"
            if hand.T.shape == graph.shape
            else "; sum over the patterns" * (hand.size > graph.size)
        )
        return row | {"note": f"its shape is {hand.shape} and should be {graph.shape}{cause}"}
    difference = np.abs(hand - graph)
    worst = np.unravel_index(np.argmax(difference), graph.shape)
    row |= {"hand": float(hand[worst]), "graph": float(graph[worst])}
    row |= {
        "agrees": bool(np.all(difference <= allowed)),
        "error": float(difference[worst] / (np.abs(graph).max() or 1)),
    }
    if row["agrees"]:
        return row
    ratio = common_ratio(hand.ravel(), graph.ravel(), np.broadcast_to(allowed, graph.shape).ravel())
    if not np.isfinite(hand).all():
        row["note"] = "it holds NaN or inf"
    elif ratio is not None and ((meaning := _meaning(ratio, *targets)) or graph.size > 1):
        row |= {"ratio": ratio, "note": f"every element is {ratio_text(ratio)} x the graph's{meaning}"}
    elif hand.T.shape == graph.shape and np.all(np.abs(hand.T - graph) <= allowed):
        row["note"] = "it is transposed; weights are out x in"
    return row


def _meaning(ratio: float, patterns: int, outputs: int) -> str:
    """The convention that a constant ratio betrays."""
    no_half, mean = "a loss without the 1/2", f"a mean over the N = {patterns} patterns"
    full_mean = f"a mean over N = {patterns} patterns and K = {outputs} outputs"
    known = [
        (1, "1", ""),
        (2, "2", no_half),
        (1 / patterns, "1/N", mean),
        (2 / patterns, "2/N", f"{mean}, without the 1/2"),
        (1 / patterns / outputs, "1/(NK)", full_mean),
        (2 / patterns / outputs, "2/(NK)", f"{full_mean}, without the 1/2"),
    ]
    for value, symbol, cause in known:
        if math.isclose(abs(ratio), value, rel_tol=1e-5):
            causes = ["t - y for y - t, or a step in place of a gradient"] * (ratio < 0) + [cause] * bool(
                cause
            )
            return f", that is {'-' * (ratio < 0)}{symbol}" * (
                "N" in symbol
            ) + f": {'; and '.join(causes)}" * bool(causes)
    return ""


def _advice(quantity: str, is_last: bool, has_deltas: bool) -> str:
    if quantity == "output":
        return "the forward passes differ, so look at the activation and the bias"
    if quantity == "bias":
        return "the weight gradient is right, so look at the sum of the deltas over the patterns"
    if quantity == "weights" and has_deltas:
        return "the delta is right, so look at its product with the output of the layer below"
    if is_last:
        return "look at the output delta: the loss's derivative times the slope at this layer's output"
    return "the layers above are right, so look at the hidden rule: (delta above @ W above) x this slope"
