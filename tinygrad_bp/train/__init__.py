"""Training a model on data, predicting with it, and saving it."""

from .files import load, save
from .fitting import fit
from .history import Diagnosis, History
from .prediction import predict

__all__ = ["Diagnosis", "History", "fit", "load", "predict", "save"]
