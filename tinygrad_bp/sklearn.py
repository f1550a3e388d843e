"""scikit-learn estimators around `fit`, for pipelines, searches and cross-validation."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import nn, optim
from ._extras import require
from .nn import functional as F
from .train import fit, predict
from .train.objectives import objective_for
from .train.snapshots import seeded

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["Classifier", "Regressor"]

_WORTH_COMPILING = 100  # steps: each call of partial_fit compiles afresh, which costs about that many


class _Network(BaseEstimator):
    _default_loss: str
    _seeds: np.random.RandomState
    model_: nn.Module
    optimizer_: optim.Optimizer
    loss_curve_: list[float]

    def __init__(
        self,
        model: nn.Module | Callable[[int, int], nn.Module] | None = None,
        *,
        hidden_layer_sizes: int | Sequence[int] = (64,),
        activation: Any = "tanh",
        dtype: Any = "float64",
        loss: str | Callable[..., Any] | None = None,
        optimizer: str | Callable[..., optim.Optimizer] = "Adam",
        lr: float | None = None,
        optimizer_options: Mapping[str, Any] | None = None,
        epochs: int = 200,
        batch_size: int | None = 32,
        shuffle: bool = True,
        validation: float | None = None,
        patience: int | None = None,
        clip_norm: float | None = None,
        compile: bool = True,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.dtype = dtype
        self.loss = loss
        self.optimizer = optimizer
        self.lr = lr
        self.optimizer_options = optimizer_options
        self.epochs = epochs
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.validation = validation
        self.patience = patience
        self.clip_norm = clip_norm
        self.compile = compile
        self.random_state = random_state

    def _loss(self) -> Any:
        return self._default_loss if self.loss is None else self.loss

    def _new_model(self, inputs: int, outputs: int) -> nn.Module:
        if self.model is None:
            hidden = np.ravel(self.hidden_layer_sizes).tolist()
            return nn.MLP([inputs, *hidden, outputs], self.activation, dtype=self.dtype)
        if isinstance(self.model, nn.Module):
            return copy.deepcopy(self.model)
        if not callable(self.model):
            raise TypeError(
                f"model must be an nn.Module, a function of (inputs, outputs) that builds one, or None, "
                f"but got {self.model!r:.60}. For an MLP's widths, use hidden_layer_sizes."
            )
        return self.model(inputs, outputs)

    def _optimizer_factory(self) -> Callable[..., optim.Optimizer]:
        kinds = {name.lower(): kind for name, kind in vars(optim).items() if hasattr(kind, "needs_closure")}
        kind = kinds.get(self.optimizer.lower()) if isinstance(self.optimizer, str) else self.optimizer
        if not callable(kind):
            raise ValueError(
                "optimizer must be the name or class of one of tb.optim's optimisers, or a function that "
                f"builds one from the parameters, as each fit has a new model; got {self.optimizer!r:.60}."
            )
        rate = {} if self.lr is None else {"lr": self.lr}
        return partial(kind, **{**(self.optimizer_options or {}), **rate})

    def _validated(self, X: Any, y: Any, reset: bool, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        return validate_data(self, X, y, reset=reset, allow_nd=self.model is not None, **options)

    def _is_new(self) -> bool:
        return not hasattr(self, "model_")

    def _train(
        self, X: np.ndarray, targets: np.ndarray, weights: Any, outputs: int, whole: bool, **learned: Any
    ) -> Self:
        """A `whole` run on a new model, or one more epoch on the present one if there is one."""
        if whole or self._is_new():
            seeds = np.random.RandomState(check_random_state(self.random_state).randint(2**31 - 1))
            with seeded(seeds.randint(2**31 - 1)):
                model = self._new_model(X.shape[1], outputs)
            optimizer, earlier = self._optimizer_factory()(model.parameters()), []
        else:
            seeds, model, optimizer, earlier = self._seeds, self.model_, self.optimizer_, self.loss_curve_
        if "classes_" in learned and (shape := predict(model, X[:1]).shape[1:] or (1,)) != (outputs,):
            raise ValueError(
                f"With {len(learned['classes_'])} classes and this loss the model needs {outputs} outputs "
                f"for each row, but it gives shape {shape}. Change its last layer."
            )
        options = {name: getattr(self, name) for name in ("batch_size", "shuffle", "clip_norm")}
        if whole:
            options |= {name: getattr(self, name) for name in ("epochs", "validation", "patience", "compile")}
        else:
            long = len(X) > _WORTH_COMPILING * (self.batch_size or len(X))
            options |= {"epochs": 1, "compile": self.compile and long}
        seed = seeds.randint(2**31 - 1)
        history = fit(model, X, targets, self._loss(), optimizer, seed=seed, sample_weight=weights, **options)
        self.model_, self.optimizer_, self.history_, self._seeds = model, optimizer, history, seeds
        self.loss_curve_ = earlier + history.loss
        self.n_iter_ = len(self.loss_curve_)
        for name, value in learned.items():
            setattr(self, name, value)
        if whole and history.diagnoses and history.stopped != "non-finite":  # of which fit has warned
            warnings.warn(" ".join(map(str, history.diagnoses)), ConvergenceWarning, stacklevel=4)
        if history.interrupted:
            raise KeyboardInterrupt  # with the model kept; a search must not go on to its next candidate
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return predict(self.model_, validate_data(self, X, reset=False, allow_nd=self.model is not None))


class Regressor(RegressorMixin, _Network):
    """A scikit-learn regressor that trains a network with `fit`, on one target or several.

    `model` is a module (copied, and trained from its present weights), a function `(inputs, outputs)` that
    builds one, or None for an MLP with `hidden_layer_sizes`, `activation` and `dtype`. `optimizer` is a name
    or class from `tb.optim`, or a function of the parameters; it is given `lr` and `optimizer_options`. The
    other settings are `fit`'s. The results are `model_`, `optimizer_`, `history_` and `loss_curve_`.
    """

    _default_loss = "mse"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on the rows of X and y."""
        return self._learn(X, y, sample_weight, whole=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows, keeping the weights and the optimiser's memory."""
        return self._learn(X, y, sample_weight, whole=False)

    def _learn(self, X: Any, y: Any, weights: Any, whole: bool) -> Self:
        X, y = self._validated(X, y, whole or self._is_new(), multi_output=True, y_numeric=True)
        targets = np.asarray(y, float).reshape(len(y), -1)
        return self._train(X, targets, weights, targets.shape[1], whole, n_outputs_=targets.shape[1])

    def predict(self, X: Any) -> np.ndarray:
        """The model's outputs: a vector if there is one target."""
        out = self._outputs(X)
        return out.reshape(len(out)) if out.size == len(out) else out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Network):
    """A scikit-learn classifier that trains a network with `fit`, on labels of any kind.

    The settings are `Regressor`'s. The model has one output per class, except that two classes share one
    under "binary_cross_entropy". That loss and "mse" get one-hot targets; "cross_entropy" (the default) and
    a loss function get each label's position in `classes_`.
    """

    _default_loss = "cross_entropy"
    classes_: np.ndarray

    def _loss_name(self) -> str:
        return objective_for(self._loss()).name

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on the rows of X and their labels y."""
        return self._learn(X, y, sample_weight, None, whole=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows. The first call needs `classes`, a list of every label."""
        if self._is_new():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit: list every label.")
        elif classes is None:
            classes = self.classes_
        elif not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes is {classes}, but the model has {self.classes_}. Start afresh with fit."
            )
        return self._learn(X, y, sample_weight, classes, whole=False)

    def _learn(self, X: Any, y: Any, weights: Any, classes: Any, whole: bool) -> Self:
        X, y = self._validated(X, y, whole or self._is_new())
        check_classification_targets(y)
        classes = np.unique(y if classes is None else classes)
        if (strange := y[~np.isin(y, classes)]).size:
            raise ValueError(f"y holds {strange[0]}, which is not in {classes}. List every label in classes.")
        targets, outputs = np.searchsorted(classes, y), len(classes)
        if outputs < 2:
            raise ValueError(
                f"y has only one class, {classes[0]}. A classifier needs examples of two or more."
            )
        if self._loss_name() == "binary_cross_entropy" and outputs == 2:
            outputs = 1
        elif self._loss_name() in ("binary_cross_entropy", "mse"):
            targets = targets[:, None] == np.arange(outputs)
        return self._train(X, targets, weights, outputs, whole, classes_=classes)

    def _scores(self, X: Any) -> np.ndarray:
        """One score per class; a lone logit is the second class's lead over the first."""
        out = self._outputs(X)
        return np.column_stack([np.zeros(len(out), out.dtype), out]) if out.size == len(out) else out

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score or, with two classes, the second's lead over the first."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The label with the highest score."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    @available_if(lambda self: self._loss_name() != "mse")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability. Not offered under "mse", whose outputs are not logits."""
        scores = self._scores(X)
        if self._loss_name() == "binary_cross_entropy" and len(self.classes_) > 2:
            scores = F.logsigmoid(scores)  # each class against the rest, then normalised
        return F.softmax(scores, axis=1)
