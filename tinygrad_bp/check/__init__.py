"""Gradient checking: verdicts with error bars, blame, step studies and a Hypothesis kit."""

import importlib
from typing import Any

from .anomaly import AnomalyError, detect_anomaly
from .deltas import Audit, audit
from .gradients import assert_gradients, gradcheck
from .properties import WrongRule, check_op
from .report import Report
from .sweep import Sweep, TaylorTest, step_sweep, taylor_test

__all__ = [
    "AnomalyError",
    "Audit",
    "Report",
    "Sweep",
    "TaylorTest",
    "WrongRule",
    "assert_gradients",
    "audit",
    "check_op",
    "detect_anomaly",
    "gradcheck",
    "step_sweep",
    "taylor_test",
]


def __getattr__(name: str) -> Any:
    if name == "strategies":  # it needs Hypothesis
        return importlib.import_module(".strategies", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
