"""Layers, losses and the Module that holds them, with PyTorch's names, layouts and defaults."""

from . import functional, init
from .activations import (
    ELU,
    GELU,
    SELU,
    Hardtanh,
    Identity,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    SymmetricSigmoid,
    Tanh,
)
from .containers import Lambda, ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from .dense import MLP, Embedding, Flatten, Linear, Unflatten
from .module import Module, Parameter, functional_call

__all__ = [
    "ELU", "Embedding", "Flatten", "GELU", "Hardtanh", "Identity", "Lambda", "LeakyReLU", "Linear",
    "LogSigmoid", "LogSoftmax", "MLP", "Mish", "Module", "ModuleDict", "ModuleList", "Parameter",
    "ParameterDict", "ParameterList", "ReLU", "SELU", "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus",
    "SymmetricSigmoid", "Tanh", "Unflatten", "functional", "functional_call", "init",
]  # fmt: skip
