"""Limited-memory BFGS: curvature from recent steps s and the changes y that they made in the gradient."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .closure import ClosureOptimizer, State, usable
from .line_search import Probe, strong_wolfe
from .objective import Objective


class LBFGS(ClosureOptimizer):
    """Limited-memory BFGS with a strong-Wolfe line search. One `step` takes up to `max_iter` iterations.

    The settings are PyTorch's, except that the line search is on by default. `line_search_fn=None` takes
    steps of the fixed length `lr`.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = "strong_wolfe",
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )

    def _fresh_memory(self, size: int, saved: Mapping[str, Any]) -> State:
        pairs = (*np.shape(saved.get("steps", ())), 0)[0]
        return {
            "steps": np.zeros((pairs, size)),
            "changes": np.zeros((pairs, size)),
            "inverse": np.zeros((pairs, pairs)),
            "last_step": np.zeros(size),
            "last_gradient": np.zeros(size),
        }

    def _advance(self, objective: Objective, state: State) -> tuple[float, np.ndarray | None]:
        w = objective.start
        first, g = objective.loss_and_gradient(w)
        loss, tolerance = first, state["tolerance_change"]
        for _ in range(state["max_iter"] if usable(loss, g) else 0):
            if np.abs(g).max(initial=0) <= state["tolerance_grad"]:
                break
            # With no curvature to go by, the first trial is kept short.
            t = state["lr"] * (1 if state["last_step"].any() else min(1, 1 / np.abs(g).sum()))
            _remember(state, state["last_step"], g - state["last_gradient"])
            state["last_gradient"] = g
            direction = _direction(state, g)
            start = Probe(0.0, loss, float(g @ direction), g)
            if not start.slope <= -tolerance:
                break
            end = _search(objective, state, w, direction, start, t)
            step = state["last_step"] = end.t * direction
            if end is start:
                if not len(state["steps"]):
                    break
                state.update(self._fresh_memory(len(w), {}))  # the estimate misled us: go straight downhill
                continue
            w, loss, g = w + step, end.loss, end.gradient
            settled = np.abs(step).max() <= tolerance or abs(loss - start.loss) < tolerance
            if settled or objective.evaluations >= state["max_eval"]:
                break
        return first, None if w is objective.start else w


def _search(
    objective: Objective, state: State, w: np.ndarray, direction: np.ndarray, start: Probe, t: float
) -> Probe:
    def probe(t: float) -> Probe:
        loss, g = objective.loss_and_gradient(w + t * direction)
        slope = float(g @ direction)
        return Probe(t, loss if usable(loss + slope) else math.inf, slope, g)

    if state["line_search_fn"]:
        return strong_wolfe(probe, start, t, state["tolerance_change"] / np.abs(direction).max())
    for shrinkings in range(25):
        end = probe(t * 0.1**shrinkings)
        if end.loss < math.inf:
            return end
    return start


def _remember(state: State, s: np.ndarray, y: np.ndarray) -> None:
    """Add a pair to the history, if it shows positive curvature.

    `inverse` is that of the upper triangle of S Y^T. Dropping the oldest pair drops its first row and column.
    """
    curvature = s @ y
    if curvature > 1e-10 * np.linalg.norm(s) * np.linalg.norm(y):
        old = max(len(state["steps"]) + 1 - state["history_size"], 0)
        steps, kept = state["steps"][old:], state["inverse"][old:, old:]
        inverse = np.zeros((len(kept) + 1,) * 2)
        inverse[:-1, :-1] = kept
        inverse[:, -1] = np.append(-kept @ (steps @ y), 1) / curvature
        state.update(
            steps=np.vstack([steps, s]), changes=np.vstack([state["changes"][old:], y]), inverse=inverse
        )


def _direction(state: State, g: np.ndarray) -> np.ndarray:
    """-H g, by the two-loop recursion. Each loop is a triangular system, solved here as one product."""
    S, Y, inverse = state["steps"], state["changes"], state["inverse"]
    if not len(S):
        return -g
    alphas = inverse @ (S @ -g)
    r = (-g - alphas @ Y) * ((S[-1] @ Y[-1]) / (Y[-1] @ Y[-1]))
    return r + ((alphas / inverse.diagonal() - Y @ r) @ inverse) @ S
