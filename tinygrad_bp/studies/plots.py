"""Medians and quartiles of a sweep, drawn against a setting or along a curve."""

import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from .._extras import require
from .summary import describe, label, spread
from .trials import Row, Trials

CURVE_POINTS = 200
_MARKERS = "os^Dv<>P"
_DASHES = ["-", "--", "-.", ":"]


def plot_results(results: Trials, measure: str | None, against: str | None, ax: Any) -> Any:
    drawable = [
        name for name in results.measures if any(_rank(row.get(name)) in (0, 1) for row in results.rows)
    ]
    measure = next(iter(drawable), None) if measure is None else measure
    if measure is None or measure not in drawable:
        raise ValueError(
            f"plot needs a measurement that is a number or a vector, of {drawable}; got {measure!r}."
        )
    varied = [name for name in results.settings if len(results.choices(name)) > 1]
    is_curve = any(_rank(row.get(measure)) == 1 for row in results.rows)
    against = None if is_curve else against or next(iter(varied), None)
    if ax is None:
        ax = require("matplotlib.pyplot", "viz").subplots(layout="constrained")[1]
    if is_curve:
        lines = _curves(ax, results, measure, varied)
    elif against:
        lines = _against(ax, results, measure, against, [name for name in varied if name != against])
    else:
        lines = {"": ax.plot([row["seed"] for row in results.rows], results.values(measure), "o")[0]}
        ax.set_xlabel("seed")
        ax.xaxis.get_major_locator().set_params(integer=True)
        _scale_heights(ax, lines)
    ax.set_ylabel(_text(measure))
    ax.grid(alpha=0.25)
    if len(lines) > 1:
        ax.legend(list(lines.values()), list(map(_text, lines)), fontsize="small")
    return ax


def _against(ax: Any, results: Trials, measure: str, against: str, others: list[str]) -> dict[str, Any]:
    ticks = results.choices(against)
    numeric = all(
        isinstance(tick, Real) and not isinstance(tick, bool) and math.isfinite(tick) for tick in ticks
    )
    points: dict[str, list[tuple[float, ...]]] = {}
    for place, tick in enumerate(ticks):
        for settings, rows in results.where(**{against: tick}).groups:
            values = [row[measure] for row in rows if row.get(measure) is not None]
            truths = bool(values) and all(isinstance(value, bool) for value in values)
            point = [float(np.mean(values))] * 3 if truths else spread(values)  # the share that is true
            points.setdefault(_name(settings, others), []).append((tick if numeric else place, *point))
    lines, tables = {}, {name: np.array(sorted(found), float).T for name, found in points.items()}
    for number, (name, table) in enumerate(tables.items()):
        if not numeric:
            table[0] += 0.5 * ((number + 0.5) / len(tables) - 0.5)  # side by side
        style = {"marker": _MARKERS[number % 8], "linestyle": _DASHES[number % 4] if numeric else ""}
        (lines[name],) = ax.plot(table[0], table[1], fillstyle="none", **style)
    _scale_heights(ax, lines)
    heights = np.concatenate([table[1:].ravel() for table in tables.values()])
    ceiling = _level_for_infinity(ax, heights) if np.inf in heights else np.inf
    for line, (x, median, lower, upper) in zip(lines.values(), tables.values()):
        ax.vlines(x, np.minimum(lower, ceiling), np.minimum(upper, ceiling), line.get_color(), alpha=0.6)
        never = x[median == np.inf]
        ax.plot(
            never, np.full(len(never), ceiling), line.get_marker(), color=line.get_color(), fillstyle="none"
        )
    _mark_settings(ax, ticks, numeric)
    ax.set_xlabel(_text(against))
    return lines


def _scale_heights(ax: Any, lines: dict[str, Any]) -> None:
    heights = np.concatenate([line.get_ydata() for line in lines.values()]).astype(float)
    ax.set_yscale(_scale(heights[np.isfinite(heights)]))


def _level_for_infinity(ax: Any, heights: np.ndarray) -> float:
    """A marked height, above all the finite ones, that stands for infinity."""
    scale = ax.yaxis.get_transform()
    finite = heights[np.isfinite(heights) & ((heights > 0) | (ax.get_yscale() == "linear"))]
    low, high = scale.transform(np.array([finite.min(), finite.max()] if finite.size else [0.0, 0.0]))
    level = scale.inverted().transform(np.array([high + 0.15 * (high - low or 1)]))[0]
    ax.axhline(level, color="0.5", linewidth=0.8, linestyle=":")
    ax.text(1.01, level, "inf", transform=ax.get_yaxis_transform(), va="center", color="0.3")
    return level


def _mark_settings(ax: Any, ticks: list[Any], numeric: bool) -> None:
    """Label the values that were tried, unless they are numbers so close that the labels would collide."""
    places = np.array(ticks if numeric else range(len(ticks)), float)
    ax.set_xscale(_scale(places, ratio=8))
    gaps = np.diff(np.sort(ax.xaxis.get_transform().transform(places)))
    if not numeric or np.all(gaps > 0.1 * gaps.sum()):
        ax.set_xticks(places, [_text(tick) for tick in ticks])
        ax.set_xticks([], minor=True)


def _curves(ax: Any, results: Trials, measure: str, varied: list[str]) -> dict[str, Any]:
    """A run that ended early counts at its last value from then on."""
    lines = {}
    for (settings, rows), dashes in zip(results.groups, itertools.cycle(_DASHES)):
        curves = [np.asarray(row[measure], float) for row in rows if _rank(row.get(measure)) == 1]
        if curves:
            longest = max(map(len, curves))
            ends = [np.linspace(1, longest, CURVE_POINTS // 2), np.geomspace(1, longest, CURVE_POINTS // 2)]
            steps = np.unique(np.round(ends).astype(int) - 1)
            table = np.array([curve[np.minimum(steps, len(curve) - 1)] for curve in curves])
            median, lower, upper = np.array([spread(column) for column in table.T]).T
            (line,) = ax.plot(steps, median, dashes)
            ax.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.15, linewidth=0)
            lines[_name(settings, varied)] = line
    ax.set_xlabel("step")
    _scale_heights(ax, lines)
    return lines


def _name(settings: Row, names: list[str]) -> str:
    """Words explain themselves, and other values need their setting's name."""
    given = {name: settings[name] for name in names if name in settings}
    return ", ".join(
        value if isinstance(value, str) else describe({name: value}) for name, value in given.items()
    )


def _rank(value: Any) -> int | None:
    """0 for a number and 1 for a vector of them."""
    if isinstance(value, (list, tuple, np.ndarray)):
        return 1 if len(value) and all(isinstance(entry, Real) for entry in value[:3]) else None
    return 0 if isinstance(value, Real) else None


def _scale(values: np.ndarray, ratio: float = 15) -> str:
    return "log" if values.size and 0 < values.min() * ratio <= values.max() else "linear"


def _text(value: Any) -> str:
    return label(value).replace("$", r"\$")  # matplotlib would read mathematics between two
