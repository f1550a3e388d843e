"""Losses. They never broadcast: (N,) matches (N, 1), and any other mismatch raises."""

import math

import numpy as np

from ...ops import elementwise as ew
from ...ops.elementwise import cast, keep, where
from ...ops.indexing import checked_index
from ...ops.record import NUMBERS, Array, Box, Shape, declare, shape_of
from ...ops.shapes import reshape_op, sum_op
from .._arguments import choice, either_axis, floats, fraction, in_dtype, operand
from .activations import log1p_exp_of_minus_abs, softplus_op
from .probabilities import balanced, below_top, log_softmax_op, softmax_op, total

REDUCTIONS = ("mean", "sum", "none")


def _sum_all(x: Array) -> Array:
    return sum_op(x, axis=tuple(range(len(shape_of(x)))), keepdims=False)


def _scale(shape: Shape, reduction: str) -> float:
    if choice(reduction, "reduction", *REDUCTIONS) != "mean":
        return 1.0
    return 1 / math.prod(shape) if all(shape) else math.nan


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    return _sum_all(losses) * _scale(shape_of(losses), reduction)


def _matches(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) < 2 and b == (*a, 1)) or (len(b) < 2 and a == (*b, 1))


def _paired(input: Array, target: Array, loss: str) -> tuple[Array, Array]:
    x = floats(input)
    t = floats(target, x)
    if x.shape == t.shape:
        return x, t
    if not _matches(x.shape, t.shape):
        raise ValueError(
            f"{loss} got predictions of shape {x.shape} and targets of shape {t.shape}. Losses never "
            "broadcast: give one target for each prediction (F.one_hot turns labels into rows)."
        )
    return x, reshape_op(t, shape=x.shape)


def _weighted(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else losses * _weights(weight, losses, "weight")


def _weights(weight: Array, x: Array, name: str) -> Array:
    weight = in_dtype(weight, x.dtype)
    if _matches(weight.shape, x.shape):
        return reshape_op(weight, shape=x.shape)
    sizes = zip(weight.shape[::-1], x.shape[::-1])
    if len(weight.shape) > len(x.shape) or any(size not in (1, other) for size, other in sizes):
        raise ValueError(
            f"{name} has shape {weight.shape}, which does not broadcast to the input's {x.shape}."
        )
    return weight


# Regression


def _squared_error(x: Array, t: Array, scale: float) -> Array:
    error = x - t
    return _sum_all(error * error) * scale


squared_error = declare(
    "squared_error",
    _squared_error,
    lambda g, out, x, t, scale: (x - t) * (g * (2 * scale)),
    lambda g, out, x, t, scale: (t - x) * (g * (2 * scale)),
    fused=True,
)


def mse_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The mean of (input - target)**2. `reduction` may also be "sum" or "none", as in every loss."""
    x, t = _paired(input, target, "mse_loss")
    return (x - t) ** 2 if reduction == "none" else squared_error(x, t, scale=_scale(x.shape, reduction))


def l1_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The mean of |input - target|."""
    x, t = _paired(input, target, "l1_loss")
    return _reduced(abs(x - t), reduction)


def huber_loss(input: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and linear beyond, so that outliers pull no harder than that."""
    if not delta > 0:
        raise ValueError(f"huber_loss needs delta > 0, but got {delta}.")
    x, t = _paired(input, target, "huber_loss")
    error, delta = x - t, float(delta)
    size = abs(error)
    near = keep(error, size <= delta)
    return _reduced(where(size <= delta, 0.5 * near * near, delta * (size - 0.5 * delta)), reduction)


def smooth_l1_loss(input: Array, target: Array, reduction: str = "mean", beta: float = 1.0) -> Array:
    """`huber_loss` with delta = beta, divided by beta. At beta = 0 it is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs beta >= 0, but got {beta}.")
    return (
        huber_loss(input, target, reduction, beta) / float(beta)
        if beta
        else l1_loss(input, target, reduction)
    )


# Two classes


def _times(weight: Array, x: Array) -> Array:
    """weight * x, except that a weight of 0 cancels an infinite x."""
    return weight * keep(x, (weight != 0) | ~np.isinf(x))


def _logistic_loss(x: Array, yes: Array, no: Array) -> Array:
    return _times(np.where(x > 0, no, -yes), x) + (yes + no) * log1p_exp_of_minus_abs(x)


logistic_loss = ew.elementwise(  # -yes * log(sigmoid(x)) - no * log(1 - sigmoid(x))
    "logistic_loss",
    _logistic_loss,
    lambda g, out, x, yes, no: g * (no * ew.sigmoid(x) - yes * ew.sigmoid(-x)),
    lambda g, out, x, yes, no: g * softplus_op(-x),
    lambda g, out, x, yes, no: g * softplus_op(x),
    fused=True,
)


def _require_probabilities(p: Array, what: str, cure: str) -> None:
    if not isinstance(p, Box):
        outside = (p < 0) | (p > 1)
        if outside.any():
            raise ValueError(f"Each {what} must be from 0 to 1, but got {p[outside].flat[0]}. {cure}")
    else:  # the same test, in the form that a compiled function can run
        p = ew.stop_gradient(p)
        outwards = cast(p > 1, dtype=np.dtype(np.int64)) * 2 - cast(p < 0, dtype=np.dtype(np.int64))
        checked_index(outwards, size=2, lowest=0, what=f"a {what} towards")


def _binary_pair(input: Array, target: Array, loss: str) -> tuple[Array, Array]:
    x, t = _paired(input, target, loss)
    if not (
        isinstance(t, Box) and t.differentiated
    ):  # a learned target may stray, and the formula still holds
        _require_probabilities(t, "target", "Code the two classes as 0 and 1.")
    return x, t


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """The cross-entropy between sigmoid(input) and targets from 0 to 1, accurate for any logit.

    `weight` scales each element's loss, and `pos_weight` the part of it that the positive class gives.
    """
    x, t = _binary_pair(input, target, "binary_cross_entropy_with_logits")
    yes = t if pos_weight is None else t * _weights(pos_weight, x, "pos_weight")
    return _reduced(_weighted(logistic_loss(x, yes, 1 - t), weight), reduction)


def binary_cross_entropy(
    input: Array, target: Array, weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """The cross-entropy between probabilities and targets. As in PyTorch, logarithms stop at -100.

    A saturated sigmoid has already lost its digits, so prefer `binary_cross_entropy_with_logits`.
    """
    p, t = _binary_pair(input, target, "binary_cross_entropy")
    _require_probabilities(p, "probability", "For logits use binary_cross_entropy_with_logits.")
    never, always = p < math.exp(-100), p == 1
    log_yes = where(never | (p == 0), -100.0, np.log(where(never | (p == 0), 1, p)))
    log_no = where(always, -100.0, np.log1p(-where(always, 0, p)))
    return _reduced(_weighted(-t * log_yes - (1 - t) * log_no, weight), reduction)


# Many classes


def _scaled(x: Array, share: Array) -> Array:
    """x * share, where a row with no share counts for nothing even if it holds NaN."""
    return x * share if type(share) in NUMBERS else keep(x, share != 0) * share


def _cross_entropy(x: Array, hot: Array, share: Array, axis: int) -> Array:
    # log(sum(exp)) as log1p(sum(exp) - 1), so that a confident right answer keeps its tiny loss.
    shifted = below_top(x, axis)
    picked = total(keep(shifted, hot), axis)
    excess = total(keep(np.exp(shifted), ~hot), axis) + np.expm1(picked)
    return _sum_all(_scaled(np.log1p(np.maximum(excess, -0.5)) - picked, share))


cross_entropy_op = declare(  # `hot` marks each row's class, and `share` is the weight of each row's loss
    "cross_entropy",
    _cross_entropy,
    lambda g, out, x, hot, share, axis: _scaled(balanced(softmax_op(x, axis=axis), hot, axis), share) * g,
    None,
    None,
    fused=True,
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
    if not _matches(labels.shape, rows):
        hint = " If the classes are on the last axis, pass axis=-1." if labels.shape == shape[:-1] else ""
        raise ValueError(
            f"Scores of shape {shape}, with classes on axis {axis}, need labels of shape {rows}, but got "
            f"{labels.shape}.{hint}"
        )
    if labels.dtype.kind == "b":
        labels = cast(labels, dtype=np.dtype(np.int64))
    labels = reshape_op(labels, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    counted = None
    if ignore_index is not None and (ignore_index >= 0 or labels.dtype.kind != "u"):
        counted = labels != ignore_index
        if not isinstance(counted, Box) and counted.all():
            counted = None
        else:
            labels = keep(labels, counted)
    labels = checked_index(labels, size=classes, lowest=0, what="label")
    return labels == _on_axis(np.arange(classes), x, axis), counted


def _row_shares(
    x: Array, axis: int, hot: Array, counted: Array, weight: Array, mean: bool
) -> tuple[Array, Array]:
    """The weight of each row, and what the weighted sum is multiplied by."""
    if weight is None and counted is None:
        return 1.0, _scale(x.shape, "mean") * x.shape[axis] if mean else 1.0
    if weight is None:
        shares = cast(counted, dtype=x.dtype)
    else:
        shares = total(keep(weight, hot if counted is None else hot & counted), axis)
    if not mean:
        return shares, 1.0
    everything = _sum_all(shares)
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
    losses = losses if weight is None else _times(shares, losses)
    if smoothing:
        spread = -total(logs if weight is None else _times(weight, logs), axis) / x.shape[axis]
        losses = spread if smoothing == 1 else (1 - smoothing) * losses + smoothing * spread
    losses = losses if counted is None else keep(losses, counted)
    return np.squeeze(losses, axis) if reduction == "none" else _sum_all(losses) * scale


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
    terms = _times(t if weight is None else t * weight, log_softmax_op(x, axis=axis))
    return _reduced(-sum_op(terms, axis=(axis,), keepdims=False), reduction)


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
