"""The losses as modules: each keeps the settings of the function of the same name in `nn.functional`."""

from ..ops.record import Array
from . import functional as F
from ._arguments import choice
from .functional.losses import REDUCTIONS
from .module import Module


class _Loss(Module):
    _shown_unless = {"reduction": "mean", "ignore_index": -100, "label_smoothing": 0, "delta": 1, "beta": 1}

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = choice(reduction, "reduction", *REDUCTIONS)


class MSELoss(_Loss):
    """The mean squared error."""

    def forward(self, input: Array, target: Array) -> Array:
        return F.mse_loss(input, target, self.reduction)


class L1Loss(_Loss):
    """The mean absolute error."""

    def forward(self, input: Array, target: Array) -> Array:
        return F.l1_loss(input, target, self.reduction)


class HuberLoss(_Loss):
    """Half the squared error up to `delta`, and linear beyond."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def forward(self, input: Array, target: Array) -> Array:
        return F.huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """`HuberLoss` with delta = beta, divided by beta."""

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = beta

    def forward(self, input: Array, target: Array) -> Array:
        return F.smooth_l1_loss(input, target, self.reduction, self.beta)


class KLDivLoss(_Loss):
    """The divergence of target probabilities from log-probabilities, given `reduction="batchmean"`."""

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction = choice(reduction, "reduction", *REDUCTIONS, "batchmean")
        self.log_target = log_target

    def forward(self, input: Array, target: Array) -> Array:
        return F.kl_div(input, target, self.reduction, self.log_target)


class _WeightedLoss(_Loss):
    weight: Array

    def __init__(self, weight: Array | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", weight)


class BCELoss(_WeightedLoss):
    """The cross-entropy between probabilities and targets from 0 to 1. Prefer `BCEWithLogitsLoss`."""

    def forward(self, input: Array, target: Array) -> Array:
        return F.binary_cross_entropy(input, target, self.weight, self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """The cross-entropy between sigmoid(input) and targets from 0 to 1, accurate for any logit."""

    pos_weight: Array

    def __init__(
        self, weight: Array | None = None, *, reduction: str = "mean", pos_weight: Array | None = None
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Array, target: Array) -> Array:
        return F.binary_cross_entropy_with_logits(input, target, self.weight, self.reduction, self.pos_weight)


class NLLLoss(_WeightedLoss):
    """Minus the log-probability of each label, for the output of `LogSoftmax`."""

    def __init__(
        self, weight: Array | None = None, *, ignore_index: int | None = -100, reduction: str = "mean",
        axis: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index
        self.axis = axis

    def forward(self, input: Array, target: Array) -> Array:
        return F.nll_loss(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            axis=self.axis,
        )


class CrossEntropyLoss(_WeightedLoss):
    """The cross-entropy of softmax(input), on axis 1 or `axis`, against labels or probabilities."""

    def __init__(
        self, weight: Array | None = None, *, ignore_index: int | None = -100, reduction: str = "mean",
        label_smoothing: float = 0.0, axis: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.axis = axis

    def forward(self, input: Array, target: Array) -> Array:
        return F.cross_entropy(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction,
            label_smoothing=self.label_smoothing, axis=self.axis,
        )  # fmt: skip
