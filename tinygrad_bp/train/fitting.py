"""`fit`: its arguments, and what it borrows and gives back (the generator, the model's mode)."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from .. import nn
from ..engine.random import randint
from ..ops.mode import VALUE_LEVEL, changed
from ..optim import Adam, Optimizer
from .checkpoints import Checkpoint
from .data import column_labels
from .diagnoses import diagnose
from .files import Path
from .history import History
from .objectives import Objective, objective_for
from .prediction import Intake, sets_own_mode, whole_number
from .problem import Problem
from .run import Callback, Run
from .snapshots import State, seeded
from .steps import Steps, clear_gradients


def fit(
    model: nn.Module,
    x: Any,
    y: Any,
    loss: str | Callable[..., Any] = "mse",
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    epochs: int = 100,
    batch_size: int | None = 32,
    shuffle: bool = True,
    seed: int | None = None,
    validation: Any = None,
    patience: int | None = None,
    clip_norm: float | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    *,
    sample_weight: Any = None,
    checkpoint: Path | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 1.0,
    compile: bool = True,
) -> History:
    """Train `model` in place on the rows of `x` and `y`, with the step compiled, and return the History.

    x, y        lists, arrays, tensors or pandas objects; inputs are cast to the model's dtype
    loss        "mse", "cross_entropy" or "binary_cross_entropy" (both on logits), or `loss(outputs, targets)`
    optimizer   an optimiser, or a function that makes one from the parameters; Adam by default
    batch_size  1 is online learning and None is full batch, which optimisers that need a closure always get
    seed        fixes the shuffling, the validation split and dropout; by default follows `tb.manual_seed`
    validation  `(x, y)`, or the fraction of rows to hold out (the last ones if `shuffle` is False)
    patience    stop after this many epochs with no new lowest loss, and go back to the best weights
    clip_norm   scale the gradient down to this length where it is longer
    callback    `callback(epoch, history)` after each epoch; it may set `optimizer.lr`, or return True to stop
    progress    True for a bar and False for none; by default long runs in a terminal or notebook get one
    checkpoint  a file that keeps the latest epoch, written at most every `checkpoint_seconds` and at the end
    resume      go on from the checkpoint if it exists, to exactly the weights of an unbroken run
    compile     False runs every step eagerly, for debugging

    `sample_weight` gives each row a weight in the mean loss; `validation` may then be `(x, y, weights)`.

    Ctrl-C stops at a whole step and returns the history. A run that turns non-finite stops with a warning and
    keeps its last finite weights. Bad data or arguments raise and leave the model as it was.
    """
    epochs = whole_number("epochs", epochs, 0)
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    patience = None if patience is None else whole_number("patience", patience, 1)
    seed = None if seed is None else whole_number("seed", seed, 0)
    if clip_norm is not None and not (isinstance(clip_norm, Real) and clip_norm > 0):
        raise ValueError(f"clip_norm must be a positive number or None, but got {clip_norm!r}.")
    if not isinstance(checkpoint_seconds, Real) or not checkpoint_seconds >= 0:
        raise ValueError(
            f"checkpoint_seconds must be a number of at least 0, but got {checkpoint_seconds!r}."
        )
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (epoch, history), but got {callback!r:.60}.")
    if resume and checkpoint is None:
        raise ValueError('resume=True needs the file to resume from: pass checkpoint="run.npz" too.')
    clip_norm = None if clip_norm is None else float(clip_norm)
    intake, objective = Intake(model), objective_for(loss)
    optimizer = _optimizer_for(model, objective, optimizer, clip_norm)
    batch_size = None if optimizer.needs_closure else batch_size
    _check_logits(model, objective)

    file = None if checkpoint is None else Checkpoint(checkpoint, resume, checkpoint_seconds)
    if seed is None:
        seed = int(randint(2**40).item())
        if file is not None and file.saved is not None:
            seed = file.saved["settings"]["seed"]
    rng = np.random.default_rng(seed)
    shuffler = rng if shuffle else None

    with seeded(int(rng.integers(2**63))), changed(lowest_level=VALUE_LEVEL):  # even under no_grad
        problem = Problem(intake, objective, x, y, sample_weight, validation, batch_size, shuffler)
        state = State(model, optimizer)
        steps = Steps(problem, optimizer, clip_norm, compile)
        if file is not None:
            file.belongs_to(
                problem,
                loss=objective.name,
                optimizer=type(optimizer).__name__,
                batch_size=steps.size,
                shuffle=bool(shuffle),
                seed=seed,
                patience=patience,
                clip_norm=clip_norm,
                **{f"the model's {name}": f"{t.dtype}{list(t.shape)}" for name, t in state.tensors.items()},
            )
        initial = state.snapshot().model
        with _training(model):
            history = Run(problem, state, steps, shuffler, patience, callback, file).train(epochs, progress)
        if (columns := column_labels(x)) is not None:
            vars(model)["feature_names_in_"] = columns
        clear_gradients(list(state.tensors.values()))
        if not history.interrupted:
            try:
                history.diagnoses = diagnose(problem, state, initial, history)
            except KeyboardInterrupt:
                history.stopped = "interrupted"
    if history.stopped == "non-finite":
        warnings.warn(f"fit stopped early. {history.diagnoses[0]}", RuntimeWarning, stacklevel=2)
    return history


def _optimizer_for(model: nn.Module, objective: Objective, given: Any, clip_norm: float | None) -> Optimizer:
    if not model.parameters():
        raise ValueError(
            f"This {type(model).__name__} has no parameters to train. Give it a layer or an nn.Parameter."
        )
    optimizer = Adam if given is None else given
    if callable(optimizer):
        optimizer = optimizer(model.parameters())
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be one of tb.optim's, such as tb.optim.SGD(model.parameters(), lr=0.1), but got "
            f"{given!r:.60}."
        )
    name = type(optimizer).__name__
    if optimizer.wants_residuals and objective.name != "mse":
        raise ValueError(
            f'{name} minimises sums of squares, so it needs loss="mse", but the loss is '
            f"{objective.name}. For other losses use LBFGS."
        )
    if optimizer.needs_closure and clip_norm is not None:
        raise ValueError(
            f"{name} controls its own step length and needs true gradients. Leave out clip_norm."
        )
    return optimizer


def _check_logits(model: Any, objective: Objective) -> None:
    while type(model).forward is nn.Sequential.forward and len(model):
        model = model[-1]
    if objective.takes_logits and isinstance(model, nn.Sigmoid | nn.Softmax):
        warnings.warn(
            f"loss={objective.name!r} takes logits and squashes them itself, but the model ends in "
            f"{type(model).__name__}, so its outputs are squashed twice. Leave that layer out.",
            stacklevel=3,
        )


@contextmanager
def _training(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        if not model.training or sets_own_mode(model.modules()):  # else a part put in eval mode stays so
            model.train()
        yield
    finally:
        for module, mode in modes:
            module.training = mode
