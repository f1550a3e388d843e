"""The slips that leave a pattern in a wrong gradient."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .compare import Comparison
from .judge import WRONG

ADVICE = {
    "sign": "a flipped sign",
    "constant factor": "a missing or extra constant factor",
    "transpose": "a missing or extra transpose",
    "missing sum": "a missing sum over the axes along which this input was broadcast",
    "overwrite": "overwriting instead of adding where an element is used twice (np.add.at, not a[i] += g)",
    "missing term": "a path from this input was left out, or a value left the graph",
    "constant offset": "a missing or extra constant term",
    "weight decay": "a missing or extra term proportional to the input, such as weight decay",
    "ignores g": "the rule does not multiply by the incoming gradient g, or is not linear in it",
}


class Mistake(NamedTuple):
    kind: str  # a key of ADVICE
    evidence: str
    ratio: float | None = None


def common_ratio(claim: np.ndarray, truth: np.ndarray, doubt: np.ndarray | float) -> float | None:
    """The r for which every claim is r x truth, to within the doubt, if there is one."""
    best = np.argmax(np.nan_to_num(np.abs(truth) / (doubt + np.zeros_like(truth))))
    if truth[best] == 0 or np.broadcast_to(doubt, truth.shape)[best] > 0.02 * abs(truth[best]):
        return None
    ratio = float(claim[best] / truth[best])
    spread = np.broadcast_to(doubt, truth.shape)[best] / abs(truth[best])
    allowed = max(abs(ratio), 1) * (doubt + spread * np.abs(truth))
    return ratio if np.all(np.abs(claim - ratio * truth) <= allowed) else None


def ratio_text(ratio: float) -> str:
    """0.5 as it is, and 0.142857 as 1/7."""
    short = f"{ratio:.6g}" if abs(ratio - 1) > 1e-4 else f"{ratio:.10g}"
    fraction = Fraction(ratio).limit_denominator(100 if abs(ratio) > 0.1 else 2000)
    if len(short) > 6 and math.isclose(fraction, ratio, rel_tol=1e-7):
        return str(fraction)
    return short


def likely_mistake(comparison: Comparison) -> Mistake | None:
    """Read the pattern of errors in the input that holds the worst element."""
    worst = comparison.worst()
    assert worst is not None
    found, owners, k, _ = worst
    variable, derivative = comparison.derivative.variables[owners[k]], comparison.derivative
    mine = owners == owners[k]
    claim, truth, wrong = found.claim[mine], found.measured[mine], found.status[mine] == WRONG
    doubt = (3 * found.bar + found.slack)[mine]
    is_whole = comparison.by_element
    matches = lambda other: not np.any(np.abs(other - truth) > doubt + 1e-7 * np.abs(truth))

    if is_whole and len(variable.shape) > 1:
        if variable.shape[-1] == variable.shape[-2]:
            swapped = claim.reshape(*variable.shape, -1).swapaxes(-2, -3).reshape(claim.shape)
            if matches(swapped):
                return Mistake("transpose", "the gradient is the transpose of the measured one")
    ratio = common_ratio(claim[wrong], truth[wrong], doubt[wrong])
    one_by_one = is_whole and comparison.mixing is None
    if one_by_one and claim.shape[1] > 1 and np.all(claim == claim[:, :1]) and claim.any():
        return Mistake("ignores g", "the gradient is the same whichever output is asked about")
    if one_by_one and not ratio and _transposes_an_operand(claim, truth, doubt):
        return Mistake("transpose", "the Jacobian is that of a product with the other operand transposed")

    if ratio == 0:
        uses = np.abs(truth) > doubt
        short = wrong.any(1)
        if one_by_one and np.all(np.count_nonzero(claim[short], axis=1) >= 1):
            kept = f"each wrong element has only some of its {uses[short].sum(1).max()} contributions"
            was_broadcast = _was_broadcast(uses, variable.shape, derivative.outputs[0].shape)
            return Mistake("missing sum" if was_broadcast else "overwrite", kept)
        return Mistake("missing term", "every wrong element is 0", 0.0)

    # One wrong element among right ones has a ratio too, but it is no pattern unless it is a round one.
    sharp = wrong & (doubt < 0.02 * np.minimum(np.abs(claim), np.abs(claim - truth)))
    lone = sharp.sum() < 2
    if ratio is not None and (not lone or (len(ratio_text(abs(ratio))) <= 5 and abs(ratio) > 1e-3)):
        evidence = f"{'it' if wrong.sum() == 1 else 'every wrong element'} is {ratio_text(ratio)} x measured"
        return Mistake(
            "sign" if math.isclose(ratio, -1, rel_tol=1e-4) else "constant factor", evidence, ratio
        )

    if claim.shape[1] == 1 and wrong.sum() > 2 and found.lines[0].is_element:
        error, x = (
            (claim - truth)[wrong],
            derivative.x[np.array([line.where for line in found.lines])][mine][wrong[:, 0]],
        )
        if offset := _fitted(error, np.ones_like(x), doubt[wrong]):
            return Mistake("constant offset", f"every wrong element is measured {offset:+.6g}")
        if decay := _fitted(error, x, doubt[wrong]):
            return Mistake("weight decay", f"every wrong element is measured {decay:+.3g} x its own value")
    return None


def _fitted(error: np.ndarray, basis: np.ndarray, doubt: np.ndarray) -> float | None:
    """The c for which the error is c x basis to within the doubt, if the doubt is small enough to tell."""
    c = float(error @ basis / (basis @ basis))
    clear = np.linalg.norm(doubt) < 0.05 * np.linalg.norm(error)
    return c if clear and np.linalg.norm(error - c * basis) <= np.linalg.norm(doubt) else None


def _transposes_an_operand(claim: np.ndarray, truth: np.ndarray, doubt: np.ndarray) -> bool:
    """For y = W x or y = x W with square W, using W for its transpose transposes the Jacobian."""
    return len(claim) == claim.shape[1] > 1 and not np.any(np.abs(claim.T - truth) > doubt + doubt.T)


def _was_broadcast(uses: np.ndarray, shape: tuple[int, ...], output_shape: tuple[int, ...]) -> bool:
    """Whether each output depends only on the input element that broadcasting would line up with it."""
    try:
        source = np.broadcast_to(np.arange(len(uses)).reshape(shape), output_shape).ravel()
    except ValueError:
        counts = uses.sum(1)  # not elementwise, but every element is used equally often
        return bool(np.all(counts == counts[0]) and uses.sum(0).max() > 1)
    return source.size == uses.shape[1] and not np.any(uses & (source != np.arange(len(uses))[:, None]))
