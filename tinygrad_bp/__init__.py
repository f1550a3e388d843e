"""A small autograd framework on NumPy, held to the hand-derived rules of backpropagation."""

import importlib
from typing import Any

import numpy as np

from .engine.random import manual_seed, rand, randint, randn, randn_like
from .engine.reverse import grad, value_and_grad, vjp
from .engine.tensor import Tensor
from .engine.value import Value
from .ops.mode import no_grad

__version__ = "0.1.0"

# glibc hands freed memory back to the system until it has once freed a block this large, so each training
# step would fault its pages in again: that doubled the time of an eager convolution. No page is touched.
np.empty(30 << 20, np.uint8)

# Imported on first use, which keeps `import tinygrad_bp` quick.
_PACKAGES = ("check", "nn", "optim", "reference", "sklearn", "studies", "teach")
_LAZY = {
    "logsumexp": "ops.logsumexp",
    "jvp": "engine.forward",
    "vmap": "engine.batching",
    "jacobian": "engine.jacobians",
    "hessian": "engine.jacobians",
    "hvp": "engine.jacobians",
    "checkpoint": "engine.checkpoint",
    "primitive": "engine.primitive",
    "fixed_point": "engine.fixed_point",
    "ConvergenceError": "engine.fixed_point",
    "compile": "jit.compiled",
    "functional_call": "nn",
    "fit": "train",
    "predict": "train",
    "History": "train",
    "save": "train",
    "load": "train",
    "sliding_windows": "train.series",
    "detect_anomaly": "check.anomaly",
    "explain": "teach",
    "draw": "teach",
}

__all__ = [
    "Tensor", "Value", "grad", "manual_seed", "no_grad", "rand", "randint", "randn", "randn_like",
    "value_and_grad", "vjp",
]  # fmt: skip
__all__ += [*_PACKAGES, *_LAZY]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f".{name}", __name__)
    if name in _LAZY:
        globals()[name] = getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
