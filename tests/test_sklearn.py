import pickle

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F
from tinygrad_bp.sklearn import Classifier, Regressor

IRIS = load_iris()
X, NAMES = StandardScaler().fit_transform(IRIS.data), IRIS.target_names[IRIS.target]
QUICK = {"hidden_layer_sizes": (8,), "lr": 0.05, "epochs": 30, "batch_size": None, "compile": False}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK)])
def test_conventions(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), Classifier(epochs=20, random_state=0))
    search = GridSearchCV(pipeline, {"classifier__lr": [1e-6, 1e-2]}, cv=2).fit(IRIS.data, NAMES)
    assert search.best_params_ == {"classifier__lr": 1e-2} and search.best_score_ > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(IRIS.data), search.predict(IRIS.data))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("loss", "optimizer"),
    [
        ("mse", "LevenbergMarquardt"),
        ("binary_cross_entropy", tb.optim.LBFGS),
        (
            lambda out, y: F.cross_entropy(out, y, label_smoothing=0.1),
            lambda params: tb.optim.SGD(params, 1.0),
        ),
    ],
)
def test_any_loss_and_optimizer(loss, optimizer, classes):
    x, y = X[: 50 * classes], NAMES[: 50 * classes]
    net = Classifier(
        hidden_layer_sizes=4, loss=loss, optimizer=optimizer, epochs=8, compile=False, random_state=0
    )
    assert net.fit(x, y).score(x, y) > 0.9
    assert hasattr(net, "predict_proba") == (loss != "mse")
    if loss != "mse":
        shares = net.predict_proba(x)
        assert (
            np.allclose(shares.sum(axis=1), 1)
            and (net.classes_[shares.argmax(axis=1)] == net.predict(x)).all()
        )


def test_a_given_model_is_copied_and_a_builder_is_told_the_sizes():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    before, images = model[1].weight.numpy(), X.reshape(-1, 2, 2)
    assert Regressor(model, optimizer="lbfgs", epochs=2).fit(images, X[:, :2]).score(images, X[:, :2]) > 0.999
    assert np.array_equal(model[1].weight.data, before)
    assert Classifier(nn.Linear, **QUICK).fit(X, NAMES).model_.weight.shape == (3, 4)
    with pytest.raises(ValueError, match=r"needs 3 outputs.*\(2,\)"):
        Classifier(model).fit(images, NAMES)


def test_options_reach_the_optimizer_and_bad_ones_are_named():
    spy = lambda params, **options: seen.update(options) or tb.optim.SGD(params, **options)
    seen = {}
    Regressor(optimizer=spy, lr=0.01, optimizer_options={"momentum": 0.5}, epochs=0).fit(X, X)
    assert seen == {"lr": 0.01, "momentum": 0.5}
    with pytest.raises(ValueError, match="name or class"):
        Regressor(optimizer="adagrad?").fit(X, X)
    with pytest.raises(TypeError, match="hidden_layer_sizes"):
        Regressor((8, 8)).fit(X, X)


def test_ctrl_c_ends_a_search_too():
    def loss(out, y):
        raise KeyboardInterrupt

    net = Regressor(loss=loss)
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, X)
    assert net.history_.interrupted


def test_partial_fit_goes_on_as_fit_would_even_after_pickling():
    whole, parts = (Classifier(**QUICK | {"epochs": 4}, random_state=0) for _ in range(2))
    for _ in range(4):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X, NAMES, IRIS.target_names)))
    assert parts.loss_curve_ == whole.fit(X, NAMES).loss_curve_ and parts.n_iter_ == 4
    assert np.array_equal(parts.predict_proba(X), whole.predict_proba(X))
    assert parts.partial_fit(X[:5], NAMES[:5]).n_iter_ == 5  # a batch need not hold every class
    with pytest.raises(ValueError, match="rose, which is not in"):
        parts.partial_fit(X[:1], ["rose"])
    with pytest.raises(ValueError, match="first call"):
        Classifier().partial_fit(X, NAMES)


def test_unscaled_targets_get_a_warning_that_names_them():
    with pytest.warns(ConvergenceWarning, match="targets lie far"):
        Regressor(epochs=10, compile=False, random_state=0).fit(X, 4000 + 500 * X[:, 0])
