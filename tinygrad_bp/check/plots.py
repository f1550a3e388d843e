"""The figures of the checks."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._extras import require

Row = dict[str, Any]

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
BLUE, ORANGE, RED, GREEN, PINK = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7"
_STATUS_STYLES = {"agrees": (BLUE, "o"), "unresolved": (ORANGE, "s"), "wrong": (RED, "X")}
_SCHEME_COLOURS = {"forward": ORANGE, "central": BLUE, "richardson": GREEN, "complex": PINK}


def _axes(ax: Any) -> Any:
    if ax is None:
        ax = require("matplotlib.pyplot", "viz").subplots(figsize=(7, 4.2), layout="constrained")[1]
    ax.grid(alpha=0.25)
    return ax


def _column(rows: list[Row], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows])


def _without_zeros(values: np.ndarray) -> np.ndarray:
    """Zeros have no place on a logarithmic axis."""
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def plot_slopes(rows: list[Row], title: str, message: str, ax: Any) -> Any:
    ax = _axes(ax)
    ax.set_title(title)
    if not rows:
        ax.text(0.5, 0.5, message, ha="center", wrap=True, parse_math=False, transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    distance = np.abs(_column(rows, "analytic") - _column(rows, "measured"))
    bars, status = _without_zeros(_column(rows, "error_bar")), _column(rows, "status")
    floor = (
        np.fmin.reduce(np.append(_without_zeros(distance), bars), initial=1.0) / 3
    )  # where zeros are drawn
    position, size = np.arange(len(rows)), 5 if len(rows) < 200 else 2
    ax.plot(position, bars, "_", color="0.35", markersize=2 * size, label="error bar")
    for name, (colour, marker) in _STATUS_STYLES.items():
        if (chosen := status == name).any():
            heights = np.fmax(distance[chosen], floor)
            ax.plot(position[chosen], heights, marker, color=colour, markersize=size, label=name)
    names = _column(rows, "input")
    starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))
    if 1 < len(starts) <= 16:
        for start in starts[1:]:
            ax.axvline(start - 0.5, color="0.8", linewidth=0.8)
        middles = (starts + np.append(starts[1:], len(rows)) - 1) / 2
        ax.set_xticks(middles, names[starts], rotation=30 * (len(starts) > 6), parse_math=False)
        ax.grid(False, axis="x")
    else:
        ax.set_xlabel("slope (row of the report)")
        ax.locator_params(axis="x", integer=True)
    ax.set(yscale="log", ylabel="|analytic - measured|")
    ax.legend()
    return ax


def plot_sweep(all_rows: list[Row], best: Row, ax: Any) -> Any:
    ax = _axes(ax)
    for scheme, dtype in dict.fromkeys((row["scheme"], row["dtype"]) for row in all_rows):
        rows = [row for row in all_rows if (row["scheme"], row["dtype"]) == (scheme, dtype)]
        style = {"float64": "-", "float32": "--"}.get(dtype, ":")
        errors = np.maximum(_column(rows, "error"), 1e-17)  # a difference can be exact
        width = 2.5 if scheme == "central" else 1.3  # the complex step shares its truncation error
        ax.plot(
            _column(rows, "step"),
            errors,
            style,
            color=_SCHEME_COLOURS[scheme],
            linewidth=width,
            label=f"{scheme}, {dtype}",
        )
    ax.plot(best["step"], max(best["error"], 1e-17), "o", color=_SCHEME_COLOURS[best["scheme"]])
    ax.set(xscale="log", yscale="log", xlabel="step h", ylabel="relative error of the difference")
    ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def plot_taylor(rows: list[Row], noise: float, title: str, ax: Any) -> Any:
    ax = _axes(ax)
    steps = _column(rows, "step")
    for key, colour, name in (("change", ORANGE, "|f(x + hv) - f(x)|"), ("remainder", BLUE, "remainder")):
        ax.plot(steps, _without_zeros(_column(rows, key)), ".-", color=colour, label=name)
    if noise:
        ax.axhline(noise, color="0.5", linestyle=":", label="rounding noise")
    ax.set(xscale="log", yscale="log", xlabel="relative step h", title=title)
    ax.legend()
    return ax


def plot_audit(all_rows: list[Row], title: str, ax: Any) -> Any:
    ax = _axes(ax)
    for quantity, marker, shift in (
        ("output", "^", -0.15),
        ("delta", "o", -0.05),
        ("weights", "s", 0.05),
        ("bias", "D", 0.15),
    ):
        if rows := [row for row in all_rows if row["quantity"] == quantity]:
            errors = np.clip(np.nan_to_num(_column(rows, "error"), nan=1e3), 1e-17, 1e3)
            colours = [BLUE if row["agrees"] else RED for row in rows]
            ax.scatter(_column(rows, "layer") + shift, errors, marker=marker, c=colours, zorder=2)
            ax.plot([], [], marker, color="0.4", label=quantity)
    ax.set(yscale="log", xlabel="layer", ylabel="relative difference from the graph", title=title)
    ax.set_xticks(sorted({row["layer"] for row in all_rows}))
    ax.legend()
    return ax
