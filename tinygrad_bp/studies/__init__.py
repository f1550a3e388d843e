"""Experiments on the classic claims about backpropagation, and the runner for sweeps of your own."""

from .catalogue import STUDIES, run
from .results import Results
from .runner import TrialError, sweep
from .study import Outcome, Study

__all__ = ["STUDIES", "Outcome", "Results", "Study", "TrialError", "run", "sweep"]
