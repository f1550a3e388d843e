"""A small autograd framework on NumPy, held to the hand-derived rules of backpropagation."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from .engine.batching import vmap
from .engine.checkpoint import checkpoint
from .engine.fixed_point import ConvergenceError, fixed_point
from .engine.forward import jvp
from .engine.jacobians import hessian, hvp, jacobian
from .engine.primitive import primitive
from .engine.random import manual_seed, rand, randint, randn, randn_like
from .engine.reverse import grad, value_and_grad, vjp
from .engine.tensor import Tensor
from .engine.value import Value
from .ops.logsumexp import logsumexp
from .ops.mode import no_grad

if TYPE_CHECKING:  # for editors and type checkers; at run time `__getattr__` imports these
    from . import check, nn, optim, reference, sklearn, studies, teach
    from .check.anomaly import detect_anomaly
    from .jit.compiled import compile
    from .nn import functional_call
    from .teach import draw, explain
    from .train import History, fit, load, predict, save
    from .train.series import sliding_windows

__version__ = "0.1.0"

# glibc hands freed memory back to the system until it has once freed a block this large, so each training
# step would fault its pages in again: that doubled the time of an eager convolution. No page is touched.
np.empty(30 << 20, np.uint8)

# Imported on first use, which keeps `import tinygrad_bp` quick.
_PACKAGES = ("check", "nn", "optim", "reference", "sklearn", "studies", "teach")
_LAZY = {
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
    "ConvergenceError", "History", "Tensor", "Value", "check", "checkpoint", "compile", "detect_anomaly",
    "draw", "explain", "fit", "fixed_point", "functional_call", "grad", "hessian", "hvp", "jacobian", "jvp",
    "load", "logsumexp", "manual_seed", "nn", "no_grad", "optim", "predict", "primitive", "rand", "randint",
    "randn", "randn_like", "reference", "save", "sklearn", "sliding_windows", "studies", "teach",
    "value_and_grad", "vjp", "vmap",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f".{name}", __name__)
    if name in _LAZY:
        globals()[name] = getattr(importlib.import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
