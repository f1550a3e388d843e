"""Losses with a target for each prediction. They never broadcast, though (N,) matches (N, 1)."""

import math

import numpy as np

from ...engine.tensor import unboxed
from ...ops import elementwise as ew
from ...ops.elementwise import cast, keep, where
from ...ops.indexing import checked_index
from ...ops.record import Array, Box, Shape, declare, shape_of
from ...ops.shapes import reshape_op, sum_op
from .._arguments import choice, floats, in_dtype
from .activations import hardtanh_op, softplus_op

REDUCTIONS = ("mean", "sum", "none")
_FLOOR = math.exp(-100)


def sum_all(x: Array) -> Array:
    return sum_op(x, axis=tuple(range(len(shape_of(x)))), keepdims=False)


def mean_factor(shape: Shape, reduction: str) -> float:
    if choice(reduction, "reduction", *REDUCTIONS) != "mean":
        return 1.0
    return 1 / math.prod(shape) if all(shape) else math.nan


def reduced(losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    return sum_all(losses) * mean_factor(shape_of(losses), reduction)


def shapes_match(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) < 2 and b == (*a, 1)) or (len(b) < 2 and a == (*b, 1))


def _paired(input: Array, target: Array, loss: str) -> tuple[Array, Array]:
    x = floats(input)
    t = floats(target, x)
    if x.shape == t.shape:
        return x, t
    if not shapes_match(x.shape, t.shape):
        raise ValueError(
            f"{loss} got predictions of shape {x.shape} and targets of shape {t.shape}. Losses never "
            "broadcast: give one target for each prediction (F.one_hot turns labels into rows)."
        )
    return x, reshape_op(t, shape=x.shape)


def _weighted(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else losses * _weights(weight, losses, "weight")


def _weights(weight: Array, x: Array, name: str) -> Array:
    weight = in_dtype(weight, x.dtype)
    if shapes_match(weight.shape, x.shape):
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
    if type(error) is np.ndarray and error.size <= 1024 and error.dtype.char in "fd":
        return np.vdot(error, error) * scale  # a third of the time
    return sum_all(error * error) * scale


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
    return (x - t) ** 2 if reduction == "none" else squared_error(x, t, scale=mean_factor(x.shape, reduction))


def l1_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The mean of |input - target|."""
    x, t = _paired(input, target, "l1_loss")
    return reduced(abs(x - t), reduction)


def _huber(error: Array, delta: float) -> Array:
    clipped = hardtanh_op(error, -delta, delta)
    return clipped * (error - 0.5 * clipped)


huber = ew.elementwise(
    "huber", _huber, lambda g, out, error, delta: g * hardtanh_op(error, -delta, delta), None, fused=True
)


def huber_loss(input: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and linear beyond, so that outliers pull no harder than that."""
    if not delta > 0:
        raise ValueError(f"huber_loss needs delta > 0, but got {delta}.")
    x, t = _paired(input, target, "huber_loss")
    return reduced(huber(x - t, float(delta)), reduction)


def smooth_l1_loss(input: Array, target: Array, reduction: str = "mean", beta: float = 1.0) -> Array:
    """`huber_loss` with delta = beta, divided by beta. At beta = 0 it is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs beta >= 0, but got {beta}.")
    return (
        huber_loss(input, target, reduction, beta) / float(beta)
        if beta
        else l1_loss(input, target, reduction)
    )


# Probabilities


def _unless_cancelled(weight: Array, x: Array) -> Array:
    return keep(x, (weight != 0) | ew.logical_not(ew.isinf(x)))


masked_product = ew.elementwise(  # weight * x, except that a weight of 0 cancels an infinite x
    "masked_product",
    lambda weight, x: weight * _unless_cancelled(weight, x),
    lambda g, out, weight, x: g * _unless_cancelled(weight, x),
    lambda g, out, weight, x: g * weight,
    fused=True,
)
logistic_loss = ew.elementwise(  # -t * log(sigmoid(x)) - (1 - t) * log(1 - sigmoid(x))
    "logistic_loss",
    lambda x, t: masked_product(where(x > 0, 1 - t, -t), x) + ew.log1p(ew.exp(-abs(x))),
    lambda g, out, x, t: g * ((1 - t) * ew.sigmoid(x) - t * ew.sigmoid(-x)),
    lambda g, out, x, t: -g * x,
    fused=True,
)


def _floored_logs(p: Array) -> tuple[Array, Array]:
    """log(p) and log(1 - p), but no lower than -100."""
    log_yes = where(p <= _FLOOR, -100.0, ew.log(where(p <= _FLOOR, 1.0, p)))
    return log_yes, where(p == 1, -100.0, ew.log1p(-keep(p, p != 1)))


def _log_loss(p: Array, t: Array) -> Array:
    log_yes, log_no = _floored_logs(p)
    return -t * log_yes - (1 - t) * log_no


log_loss = ew.elementwise(
    "log_loss",
    _log_loss,
    lambda g, out, p, t: g * (keep(ew.divide(1 - t, 1 - p), p != 1) - keep(ew.divide(t, p), p > _FLOOR)),
    lambda g, out, p, t: -g * ew.subtract(*_floored_logs(p)),
    fused=True,
)


def _require_probabilities(p: Array, what: str, cure: str) -> None:
    p = unboxed(ew.stop_gradient(p))
    if not isinstance(p, Box):
        outside = (p < 0) | (p > 1)
        if np.any(outside):
            raise ValueError(f"Each {what} must be from 0 to 1, but got {np.extract(outside, p)[0]}. {cure}")
    else:  # the same test, in the form that a compiled function can run
        outwards = cast(ew.greater(p, 1), dtype=np.dtype(np.int64)) * 2 - cast(
            ew.less(p, 0), dtype=np.dtype(np.int64)
        )
        checked_index(outwards, size=2, lowest=0, what=f"a {what} on the side of")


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
    if pos_weight is None:
        losses = logistic_loss(x, t)
    else:
        yes = t * _weights(pos_weight, x, "pos_weight")
        losses = masked_product(yes, softplus_op(-x)) + masked_product(1 - t, softplus_op(x))
    return reduced(_weighted(losses, weight), reduction)


def binary_cross_entropy(
    input: Array, target: Array, weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """The cross-entropy between probabilities and targets. As in PyTorch, logarithms stop at -100.

    A saturated sigmoid has already lost its digits, so prefer `binary_cross_entropy_with_logits`.
    """
    p, t = _binary_pair(input, target, "binary_cross_entropy")
    _require_probabilities(p, "probability", "For logits use binary_cross_entropy_with_logits.")
    return reduced(_weighted(log_loss(p, t), weight), reduction)


def kl_div(input: Array, target: Array, reduction: str = "mean", log_target: bool = False) -> Array:
    """target * (log(target) - input), where `input` holds log-probabilities. A target of 0 adds nothing.

    The divergence itself is `reduction="batchmean"`: the sum, divided by the number of rows.
    """
    x, t = _paired(input, target, "kl_div")
    p, log_p = (ew.exp(t), t) if log_target else (t, ew.log(where(t == 0, 1, t)))
    terms = masked_product(p, keep(log_p, log_p != -math.inf) - x)
    if choice(reduction, "reduction", *REDUCTIONS, "batchmean") == "batchmean":
        return sum_all(terms) * mean_factor(x.shape[:1], "mean")
    return reduced(terms, reduction)
