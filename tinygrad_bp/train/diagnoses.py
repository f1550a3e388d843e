"""Recognising the classic failures (divergence, paralysis and a stall) once a run is over.

The error is judged on a sample of the training rows, as a share of the error of the best constant output. A
healthy run costs one forward pass on that sample, and nothing at all inside the training loop.
"""

from typing import Any

import numpy as np

from .. import nn
from ..engine.reverse import grad
from ..engine.substitution import substituted
from ..engine.tensor import as_tensor
from ..ops.mode import changed, current
from .history import Diagnosis, History
from .problem import Problem
from .snapshots import State, Weights

SAMPLE, LARGE_SAMPLE = 256, 16384  # rows
FEWEST_EPOCHS = 8  # a shorter run shows no trend
FLAT = 0.02  # the loss has stopped falling if the last quarter of the run gained less than this share
SATURATED = 0.02  # a unit is saturated where its slope is below this share of its steepest
LARGE_TARGET = 10  # a new net's outputs are about 1 in size
NO_BETTER = 0.9  # than a constant output, as a share of its error


@np.errstate(all="ignore")
def diagnose(problem: Problem, state: State, initial: Weights, history: History) -> list[Diagnosis]:
    """The faults of a finished run that began at the weights `initial`."""
    if history.stopped == "non-finite":
        evidence = f"the loss or the weights became NaN or infinite in epoch {history.epochs}"
        return [_divergence(state, initial, f"{evidence}, and the last finite weights were kept")]
    try:
        return _examine(problem, state, initial, history) if history.loss else []
    except (ValueError, IndexError):  # a model or loss made for one batch size cannot be shown a sample
        return []


def _examine(problem: Problem, state: State, initial: Weights, history: History) -> list[Diagnosis]:
    stalled = history.stopped == "stalled"
    has_trend = stalled or history.epochs >= FEWEST_EPOCHS
    flat = stalled or (has_trend and _is_flat(history.loss))
    suspect_from = 0.1 if flat else NO_BETTER if has_trend else 2
    probe = _Probe(problem, SAMPLE)
    if not probe.share < suspect_from and len(problem.x) > len(probe.x):
        probe = _Probe(problem, LARGE_SAMPLE)  # a small one may have missed a rare class
    if not probe.share >= suspect_from:
        return []
    found = []
    if probe.share > 2:
        with substituted(list(state.tensors.values()), list(initial.values())):
            start = problem.loss(problem.outputs(probe.x), *probe.targets)
        if min(probe.loss, history.loss[-1]) > 2 * start:
            found.append(_divergence(state, initial, f"the loss rose from {start:.3g} to {probe.loss:.3g}"))
    if has_trend:
        found += _paralysis(problem, probe, flat)
    if flat and not found and _could_be_lower(probe, state):
        found.append(_stall(state, initial, probe, history))
    return found


class _Probe:
    """The model's outputs on a sample of rows, their loss, and the loss of the best constant."""

    def __init__(self, problem: Problem, rows: int) -> None:
        sample: Any = slice(None)
        if problem.batch_size is not None and len(problem.x) > rows:  # a full batch stays whole and in order
            sample = np.random.default_rng(0).choice(len(problem.x), rows, replace=False)
        self.objective = problem.objective
        self.x, *self.targets = (part.read()[sample] for part in [problem.x, *problem.targets])
        y = self.targets[0]
        self.few = slice(None, None, -(-len(self.x) // SAMPLE))  # at most SAMPLE of these rows
        self.out = problem.outputs(self.x)
        self.loss = problem.loss(self.out, *self.targets)
        constant = np.empty_like(self.out)
        constant[...] = problem.objective.constant(self.out, y)
        self.baseline = problem.loss(constant, *self.targets)
        varies = (y != y[0]).any()  # a constant target sets no scale for the error
        self.share = self.loss / self.baseline if self.baseline > 0 and varies else np.nan

    def errors(self) -> np.ndarray:
        """dE/d(output), which for each named loss is in proportion to prediction minus target."""
        slopes = grad(lambda out: self.objective(out, *map(as_tensor, self.targets)).sum())(self.out)
        return slopes if isinstance(slopes, np.ndarray) else slopes.numpy()

    def __str__(self) -> str:
        return f"the loss is {self.loss:.3g}, where a constant output gives {self.baseline:.3g}"


def _is_flat(losses: list[float]) -> bool:
    quarter = len(losses) // 4
    recent = np.array(losses[-2 * quarter :])
    earlier, later = recent[:quarter].mean(), recent[quarter:].mean()
    chance = np.diff(recent).std() / np.sqrt(quarter)  # the standard error of their difference
    return earlier - later < FLAT * abs(earlier) + 2 * chance


def _changes(state: State, initial: Weights) -> dict[str, float]:
    """For each layer that can learn, how far its weights have moved, as a multiple of their first size."""
    moved: dict[str, list[float]] = {}
    size: dict[str, list[float]] = {}
    for name, tensor in state.tensors.items():
        if tensor.requires_grad:
            layer = name.rpartition(".")[0]
            moved.setdefault(layer, []).append(float(np.abs(tensor.read() - initial[name]).max(initial=0)))
            size.setdefault(layer, []).append(float(np.abs(initial[name]).max(initial=0)))
    return {layer: max(moved[layer]) / (max(size[layer]) or 1) for layer in moved} or {"": 0.0}


def _named(layer: str) -> str:
    return f"layer {layer!r}" if layer else "the model"


def _divergence(state: State, initial: Weights, evidence: str) -> Diagnosis:
    layer, change = max(_changes(state, initial).items(), key=lambda item: item[1])
    advice = "Lower the learning rate, pass clip_norm=1.0, or standardise the inputs and targets."
    if change < 1:  # the weights did not blow up, so some operation left its domain
        advice = f"To find the source of a NaN, run fit under `with tb.detect_anomaly():`. {advice}"
    evidence += f"; the weights of {_named(layer)} moved most, by {change:.2g} times their first size"
    return Diagnosis("divergence", layer, evidence, advice)


class _Activations:
    """An observer that notes where tanh, sigmoid and relu units have no slope, by the layer feeding them."""

    def __init__(self, model: nn.Module) -> None:
        owners = {name.rpartition(".")[0] for name, _ in model.named_parameters()}
        self.names = {id(module): name for name, module in model.named_modules() if name in owners}
        self.layer = ""
        self.stuck: dict[tuple[str, str], list[np.ndarray]] = {}
        self.latest: tuple[str, str] | None = None

    def forward(self, op: Any, inputs: Any, settings: Any, out: Any, node: Any) -> None:
        if op.name in ("tanh", "sigmoid", "relu") and isinstance(out, np.ndarray) and out.ndim and out.size:
            if op.name == "relu":  # a rectifier is often off; it is dead if it is off for every row
                stuck = np.broadcast_to(~out.any(axis=0), out.shape)
            else:
                stuck = (1 - out * out if op.name == "tanh" else 4 * out * (1 - out)) < SATURATED
            self.latest = self.layer, op.name
            self.stuck.setdefault(self.latest, []).append(stuck)
        elif current.mode.scope is not None:
            self.layer = self.names.get(id(current.mode.scope[0]()), self.layer)

    def backward(self, *heard: Any) -> None:
        pass


def _paralysis(problem: Problem, probe: _Probe, flat: bool) -> list[Diagnosis]:
    seen = _Activations(problem.model)
    rows = slice(None) if problem.batch_size is None else probe.few
    with changed(observer=seen):
        problem.outputs(probe.x[rows])
    found = []
    for (layer, unit), pieces in seen.stuck.items():
        stuck = np.concatenate([piece.ravel() for piece in pieces])
        state = "dead (off for every row)" if unit == "relu" else "saturated"
        advice = (
            "Standardise the inputs (nn.Standardize), start from smaller weights, or lower the learning rate"
        )
        evidence = None
        if (layer, unit) == seen.latest and layer == seen.layer and stuck.size == probe.out[rows].size:
            # Outputs that are saturated and right do no harm.
            squares = probe.errors()[rows].ravel() ** 2
            share = squares[stuck].sum() / squares.sum()
            if flat and share >= 0.75:
                evidence = (
                    f"{share:.0%} of the error lies in {unit} outputs of {_named(layer)} that are {state}"
                )
                advice += (
                    "; or leave the outputs linear and use a cross-entropy loss, which learns when saturated"
                )
        elif probe.share >= 0.5 and stuck.mean() >= (0.9 if flat and unit != "relu" else 0.95):
            evidence = f"{stuck.mean():.0%} of the {unit} units of {_named(layer)} are {state}"
        if evidence:
            evidence += f", so almost no gradient passes them, and {probe}"
            found.append(Diagnosis("paralysis", layer, evidence, f"{advice}."))
    return found


def _could_be_lower(probe: _Probe, state: State) -> bool:
    """Whether a flat loss is a failure to fit, and not the noise in the data."""
    if probe.share >= NO_BETTER or probe.share < 0.25:
        return bool(probe.share >= NO_BETTER)
    x = probe.x.reshape(len(probe.x), -1)[probe.few].astype(float)
    weights = sum(tensor.size for tensor in state.tensors.values())
    if len(probe.x) <= min(SAMPLE, 4 * weights) and len(np.unique(x)) == 2:
        return len(np.unique(x, axis=0)) == len(x)  # a truth table, such as XOR's, has no noise
    # Noise is independent from row to row, whereas a pattern that was missed gives neighbours like errors.
    x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    distances = (x * x).sum(axis=1) - 2 * x @ x.T  # squared, less a constant in each row
    np.fill_diagonal(distances, np.inf)
    errors = probe.errors()[probe.few]
    return len(x) >= 16 and (errors * errors[distances.argmin(axis=1)]).sum() > 0.6 * (errors * errors).sum()


def _stall(state: State, initial: Weights, probe: _Probe, history: History) -> Diagnosis:
    layer, change = min(_changes(state, initial).items(), key=lambda item: item[1])
    recent = np.array(history.loss[-(history.epochs // 4) - 1 :])
    has_rate = history.stopped != "stalled"  # an optimiser that stalls has chosen its own steps
    if probe.objective.name == "mse" and probe.share > 2 and np.abs(probe.targets[0]).mean() > LARGE_TARGET:
        advice = "The targets lie far from the outputs: subtract their mean and divide by their deviation."
    elif has_rate and np.diff(recent).std() > 0.05 * abs(recent.mean()):
        advice = "The loss jumps about: lower the learning rate, or use larger batches."
    elif has_rate and change < 0.1:
        advice = "Raise the learning rate, add momentum or train for longer; a deep net may need relu units."
    else:
        advice = (
            "This may be a plateau or a local minimum: restart from other weights, add hidden units, or try "
            f"{'LBFGS' if has_rate else 'Adam'}. If nothing helps, the inputs may not predict the targets."
        )
    evidence = (
        f"{probe}, and has stopped falling; the weights of {_named(layer)} moved least, by {change:.2g} "
        "times their first size"
    )
    return Diagnosis("stall", layer, evidence, advice)
