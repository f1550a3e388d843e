"""Losses over a choice among classes."""

import math

import numpy as np

from ...engine.tensor import Tensor, unboxed
from ...ops.elementwise import cast, keep, where
from ...ops.indexing import checked_index
from ...ops.logsumexp import below_peak, exp_shares
from ...ops.mode import current, silent
from ...ops.record import NUMBERS, Array, Box, as_array, declare
from ...ops.shapes import SERIAL_LIMIT, ones, reshape_op, sum_op
from .._arguments import choice, either_axis, floats, fraction, in_dtype, operand
from .losses import REDUCTIONS, masked_product, mean_factor, reduced, shapes_match, sum_all
from .probabilities import balanced, log_softmax_op, total


def _scaled(x: Array, share: Array) -> Array:
    """x * share, where a row with no share counts for nothing even if it holds NaN."""
    return x * share if type(share) in NUMBERS else keep(x, share != 0) * share


def _powers_less_label(shifted: Array, hot: Array, axis: int) -> tuple[Array, Array]:
    """exp(shifted) less 1 at the label, and the sum of those.

    That is sum(exp) - 1 with nothing rounded away, so a confident right answer keeps its tiny loss.
    """
    terms = np.exp(shifted) - hot
    return terms, total(terms, axis)


@silent
def _powers_over_label(x: Array, hot: Array, share: Array, axis: int) -> tuple[Array, Array] | None:
    """The same for a few bare rows, shifted by the label's logit, or None if that lies far below the rest.

    It needs no maximum, which makes a small classifier's eager loss and gradient twice as fast.
    """
    if type(x) is type(hot) is np.ndarray and type(share) is float and x.ndim == 2 and axis == 1:
        if len(x) < x.size <= SERIAL_LIMIT["f"] and x.dtype.char in "fd":
            terms = np.exp(x - x[hot][:, np.newaxis])
            terms[hot] = 0
            excess = terms.dot(ones(x.shape[1], x.dtype))
            if excess.dot(excess) < 1e14:
                return terms, excess[:, np.newaxis]
    return None


def _cross_entropy(x: Array, hot: Array, share: Array, axis: int) -> Array:
    if quick := _powers_over_label(x, hot, share, axis):
        return np.add.reduce(np.log1p(quick[1]), None) * share
    shifted, _ = below_peak(x, (axis,))
    log_sum = np.log1p(_powers_less_label(shifted, hot, axis)[1])
    losses = np.where(x == -math.inf, math.inf, log_sum - shifted)  # for each class, were it the label
    return sum_all(_scaled(keep(losses, hot), share))


def _cross_entropy_gradient(g: Array, out: Array, x: Array, hot: Array, share: Array, axis: int) -> Array:
    # The softmax, less 1 at the label. The first form keeps its digits when it is differentiated again.
    if isinstance(x, Tensor) or (isinstance(x, Box) and current.mode.recorder is None):
        return _scaled(balanced(exp_shares(x, axis=(axis,)), hot, axis), share) * g
    if not isinstance(g, Box) and (quick := _powers_over_label(x, hot, share, axis)):
        terms, excess = quick
        terms[hot] = -excess[:, 0]
        return terms * (g * share / (1 + excess))
    terms, excess = _powers_less_label(below_peak(x, (axis,))[0], hot, axis)  # compiled only once
    return _scaled((terms - hot * excess) * (g / (1 + excess)), share)


cross_entropy_op = declare(  # `hot` marks each row's class, and `share` is the weight of each row's loss
    "cross_entropy", _cross_entropy, _cross_entropy_gradient, None, None, fused=True
)


def _class_axis(x: Array, axis: int) -> int:
    rank = len(x.shape)
    if not -rank <= axis < rank or not x.shape[axis]:
        raise ValueError(
            f"Expected a score for each class on axis {axis}, but the input has shape {x.shape}."
        )
    return axis % rank


def _class_weights(weight: Array, x: Array, axis: int) -> Array:
    weight = in_dtype(weight, x.dtype)
    if weight.shape != (x.shape[axis],):
        raise ValueError(
            f"weight needs one entry for each of {x.shape[axis]} classes, but has shape {weight.shape}."
        )
    return _on_axis(weight, x, axis)


def _on_axis(per_class: Array, x: Array, axis: int) -> Array:
    after = len(x.shape) - 1 - axis
    return reshape_op(per_class, shape=(x.shape[axis], *[1] * after)) if after else per_class


def _marked(labels: Array, x: Array, axis: int, ignore_index: int | None) -> tuple[Array, Array | None]:
    """A mask of each row's class, and one of the rows that count (None if all do)."""
    shape, classes = x.shape, x.shape[axis]
    rows = (*shape[:axis], *shape[axis + 1 :])
    if not shapes_match(labels.shape, rows):
        hint = " If the classes are on the last axis, pass axis=-1." if labels.shape == shape[:-1] else ""
        raise ValueError(
            f"Scores of shape {shape}, with classes on axis {axis}, need labels of shape {rows}, but got "
            f"{labels.shape}.{hint}"
        )
    labels = as_array(unboxed(labels))
    if labels.dtype.kind == "b":
        labels = cast(labels, dtype=np.dtype(np.int64))
    labels = labels.reshape((*shape[:axis], 1, *shape[axis + 1 :]))
    each_class = _on_axis(np.arange(classes), x, axis)
    if (
        type(labels) is np.ndarray
        and labels.dtype.kind in "iu"
        and (ignore_index is None or ignore_index < 0)
    ):
        hot = labels == each_class
        if np.count_nonzero(hot) == labels.size:  # every label is in range
            return hot, None
    counted = None
    if ignore_index is not None and (ignore_index >= 0 or labels.dtype.kind != "u"):
        counted = labels != ignore_index
        labels = keep(labels, counted)
    return checked_index(labels, size=classes, lowest=0, what="label") == each_class, counted


def _row_shares(
    x: Array, axis: int, hot: Array, counted: Array, weight: Array, mean: bool
) -> tuple[Array, Array]:
    """The weight of each row, and what the weighted sum is multiplied by."""
    if weight is None and counted is None:
        return 1.0, mean_factor(x.shape, "mean") * x.shape[axis] if mean else 1.0
    if weight is None:
        shares = cast(counted, dtype=x.dtype)
    else:
        shares = total(keep(weight, hot if counted is None else hot & counted), axis)
    if not mean:
        return shares, 1.0
    everything = sum_all(shares)
    return shares, 1 / where(everything == 0, 1, everything)  # if no row counts, the loss is 0


def _label_loss(
    x: Array, labels: Array, weight: Array, ignore_index: int | None, reduction: str, axis: int,
    logits: bool, smoothing: float = 0.0,
) -> Array:  # fmt: skip
    hot, counted = _marked(labels, x, axis, ignore_index)
    shares, scale = _row_shares(x, axis, hot, counted, weight, reduction == "mean")
    learned = isinstance(weight, Box) and weight.differentiated
    if logits and reduction != "none" and not smoothing and not learned:
        return cross_entropy_op(x, hot, shares * scale, axis=axis)
    logs = log_softmax_op(x, axis=axis) if logits else x
    losses = -total(keep(logs, hot), axis)
    losses = losses if weight is None else masked_product(shares, losses)
    if smoothing:
        spread = -total(logs if weight is None else masked_product(weight, logs), axis) / x.shape[axis]
        losses = spread if smoothing == 1 else (1 - smoothing) * losses + smoothing * spread
    losses = losses if counted is None else keep(losses, counted)
    return np.squeeze(losses, axis) if reduction == "none" else sum_all(losses) * scale


def _class_arguments(
    input: Array, target: Array, weight: Array, reduction: str, axis: int | None, dim: int | None
) -> tuple[Array, Array, Array, int]:
    x = floats(input)
    choice(reduction, "reduction", *REDUCTIONS)
    axis = _class_axis(x, either_axis(axis, dim, 1 if len(x.shape) > 1 else 0))
    return x, operand(target), None if weight is None else _class_weights(weight, x, axis), axis


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
    dim: int | None = None,
) -> Array:
    """The cross-entropy between softmax(input) and the targets. Classes are on axis 1 unless `axis` is given.

    `target` holds integer labels, or probabilities in the shape of `input`. `weight` has an entry for each
    class. Rows labelled `ignore_index` count for nothing, and if no row counts the loss is 0.
    """
    x, t, weight, axis = _class_arguments(input, target, weight, reduction, axis, dim)
    smoothing, classes = fraction(label_smoothing, "label_smoothing"), x.shape[axis]
    if t.shape != x.shape or (classes == 1 and t.dtype.kind != "f"):
        return _label_loss(x, t, weight, ignore_index, reduction, axis, logits=True, smoothing=smoothing)
    if ignore_index is not None and ignore_index >= 0:
        raise ValueError("ignore_index needs integer labels, but the targets are probabilities.")
    t = floats(target, x)
    if smoothing:
        t = (1 - smoothing) * t + smoothing / classes
    terms = masked_product(t if weight is None else t * weight, log_softmax_op(x, axis=axis))
    return reduced(-sum_op(terms, axis=(axis,), keepdims=False), reduction)


def nll_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    axis: int | None = None,
    dim: int | None = None,
) -> Array:
    """Minus the log-probability of each label: `cross_entropy` for the output of `log_softmax`."""
    x, labels, weight, axis = _class_arguments(input, target, weight, reduction, axis, dim)
    return _label_loss(x, labels, weight, ignore_index, reduction, axis, logits=False)
