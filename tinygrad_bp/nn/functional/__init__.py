"""The functions behind the layers and losses. They take arrays, lists or tensors."""

from .activations import (
    elu,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    relu,
    selu,
    sigmoid,
    silu,
    softplus,
    symmetric_sigmoid,
    tanh,
)
from .affine import embedding, linear
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from .probabilities import log_softmax, one_hot, softmax

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "elu", "embedding",
    "hardtanh", "huber_loss", "l1_loss", "leaky_relu", "linear", "log_softmax", "logsigmoid", "mish",
    "mse_loss", "nll_loss", "one_hot", "relu", "selu", "sigmoid", "silu", "smooth_l1_loss", "softmax",
    "softplus", "symmetric_sigmoid", "tanh",
]  # fmt: skip
