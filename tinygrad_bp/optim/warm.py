"""Compiling a function only once it has run long enough to repay the compiler."""

import importlib.util
import time
from collections.abc import Callable
from typing import Any


class Warming:
    """Calls a function eagerly until `patience` seconds have gone into it, and as machine code after that.

    Waiting for as long as compiling takes never costs more than twice the best choice. When the switch comes
    depends on the clock, so the function must give the same bits either way.
    """

    def __init__(self, function: Callable[[], None], patience: float) -> None:
        self.function = function
        self.patience = patience
        self.compiled: Any = None

    def __call__(self) -> None:
        if self.compiled is not None:
            return self.compiled()
        start = time.perf_counter()
        self.function()
        self.patience -= time.perf_counter() - start
        if self.patience < 0:
            self.patience = float("inf")
            if importlib.util.find_spec("llvmlite"):
                from ..jit.compiled import compile

                self.compiled = compile(self.function, quiet=True)

    def guarded(self) -> list[Any]:
        """What the results depend on, for a compiled function that reaches this one: not the stopwatch."""
        return [self.function]
