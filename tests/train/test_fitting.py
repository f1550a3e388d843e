import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.engine.random import random_state
from tinygrad_bp.nn import functional as F
from tinygrad_bp.train import pacing, progress, steps

X = np.random.default_rng(0).normal(size=(22, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2


def net(*extra):
    tb.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), *extra, nn.Linear(4, 1))


def flat(model):
    return np.concatenate(list(model.state_dict().values()), axis=None)


@pytest.mark.parametrize("batch_size", [1, 8, 11, 100, None])
def test_it_is_the_loop_that_one_would_write(batch_size):
    ours, theirs = net(), net()
    history = tb.fit(ours, X, Y, epochs=3, batch_size=batch_size, shuffle=False, clip_norm=0.5)
    optimizer, size, losses = optim.Adam(theirs.parameters()), batch_size or len(X), np.zeros(3)
    for epoch in range(3):
        for start in range(0, len(X), size):
            x, y = X[start : start + size], Y[start : start + size]
            optimizer.zero_grad()
            loss = F.mse_loss(theirs(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
            optimizer.step()
            losses[epoch] += loss.item() * len(x) / len(X)
    assert_allclose(flat(ours), flat(theirs), atol=1e-12)
    assert_allclose(history.loss, losses, atol=1e-12)
    assert history.best_epoch == 2 and history.stopped is None and not history.interrupted


def test_each_epoch_shows_every_row_once_in_a_new_order():
    shown = []

    def spy(out, y):
        if out.requires_grad:
            shown.extend(y.tolist())
        return out.mean()

    tb.fit(net(), X, range(22), spy, epochs=3, batch_size=8, compile=False)
    orders = np.reshape(shown, (3, 22))
    assert (np.sort(orders) == np.arange(22)).all() and len(np.unique(orders, axis=0)) == 3


def test_the_batches_do_not_run_in_python():
    calls = []
    model = net()
    model.register_forward_hook(lambda *call: print(file=log))
    for epochs in (110, 400):  # by then the short last batch is compiled too
        log = io.StringIO()
        tb.fit(model, X, Y, epochs=epochs, batch_size=8)
        calls.append(log.tell())
    assert calls[0] == calls[1] < steps.EAGER_SHORT_BATCHES + 10


def test_results_do_not_depend_on_the_clock(monkeypatch):
    results = []
    for seconds, callback in [(0, None), (60, None), (60, lambda epoch, history: None)]:
        monkeypatch.setattr(pacing, "STRETCH_SECONDS", seconds)
        model = net(nn.Dropout(0.2))
        results.append((tb.fit(model, X, Y, epochs=105, batch_size=8, callback=callback).loss, flat(model)))
    assert_equal(results[1:], results[:1] * 2)


OPTIMIZERS = [
    kind for kind in vars(optim).values() if isinstance(kind, type) and issubclass(kind, optim.Optimizer)
]


@pytest.mark.parametrize("kind", [kind for kind in OPTIMIZERS if "Optimizer" not in kind.__name__])
def test_every_optimizer(kind):
    model = net()
    before = F.mse_loss(model(X), Y).item()
    optimizer = kind(model.parameters(), **({"lr": 0.1} if kind is optim.DiagonalNewton else {}))
    history = tb.fit(model, X, Y, optimizer=optimizer, epochs=10, batch_size=8)
    assert F.mse_loss(model(X), Y).item() < 0.98 * before
    if kind.needs_closure:  # a full batch, and the mean squared error whatever the optimiser minimises
        assert history.loss[0] == pytest.approx(before, rel=1e-12)


def test_lbfgs_has_its_closure_compiled():
    def run(compile):
        model, log = net(nn.Dropout(0.1)), io.StringIO()
        model.register_forward_hook(lambda *call: print(file=log))
        tb.fit(model, X, Y, optimizer=partial(optim.LBFGS, max_iter=8), epochs=3, compile=compile)
        return flat(model), log.tell()

    (compiled, calls_in_python), (eager, all_calls) = run(True), run(False)
    assert_allclose(compiled, eager, atol=1e-9)
    assert calls_in_python < all_calls / 2


def test_seeds():
    def run(seed, global_seed):
        model = net(nn.Dropout(0.3))
        tb.manual_seed(global_seed)
        before = random_state().numpy()
        tb.fit(model, X, Y, epochs=2, batch_size=8, seed=seed, validation=0.25)
        assert (random_state().numpy() == before) == (seed is not None)
        return flat(model).tolist()

    assert run(1, 5) == run(1, 6) != run(2, 5)
    assert run(None, 5) == run(None, 5) != run(None, 6)


def test_threads_train_separate_models():
    def run(seed):
        model = net(nn.Dropout(0.3))
        tb.fit(model, X, Y, epochs=20, batch_size=8, seed=seed)
        return flat(model)

    with ThreadPoolExecutor(3) as pool:
        assert_equal(list(pool.map(run, range(3))), list(map(run, range(3))))


def test_a_fraction_is_held_out_and_never_trained_on():
    ours, theirs = net(nn.Dropout(0.3)), net(nn.Dropout(0.3))
    history = tb.fit(ours, X, Y, epochs=3, shuffle=False, seed=0, validation=0.25)
    tb.fit(theirs, X[:16], Y[:16], epochs=3, shuffle=False, seed=0)
    assert_equal(flat(ours), flat(theirs))
    assert history.validation_loss[-1] == pytest.approx(
        np.mean((tb.predict(ours, X[16:])[:, 0] - Y[16:]) ** 2)
    )


def test_patience_restores_the_best_weights():
    model = net(nn.BatchNorm1d(4))
    history = tb.fit(model, X, Y, "mse", partial(optim.Adam, lr=0.02), 500, validation=(X, Y / 2), patience=4)
    assert history.stopped == "patience" and history.epochs == history.best_epoch + 5
    assert 0 < history.best_epoch == np.argmin(history.validation_loss)
    assert F.mse_loss(tb.predict(model, X), Y / 2) == pytest.approx(min(history.validation_loss), rel=1e-12)


def test_patience_without_validation_keeps_the_weights_that_had_the_lowest_loss():
    model = net()
    history = tb.fit(model, X, Y, "mse", optim.SGD(model.parameters(), 0.5, 0.9), 500, None, patience=2)
    assert history.stopped == "patience"
    assert F.mse_loss(tb.predict(model, X), Y) == pytest.approx(min(history.loss), rel=1e-12)
    ours, theirs = net(), net()
    tb.fit(ours, X, Y, epochs=3, patience=2)
    tb.fit(theirs, X, Y, epochs=3)
    assert_equal(flat(ours), flat(theirs))


def test_the_callback_sets_the_rate_and_stops():
    model = net()
    optimizer, seen = optim.SGD(model.parameters(), 0.1), []

    def callback(epoch, history):
        assert history.epochs == epoch + 1 and model.training
        seen.append(flat(model).tolist())
        model.eval()
        optimizer.lr = 0.0 if epoch == 1 else 0.1
        return np.bool_(True) if epoch == 3 else 17  # as file.write might

    assert tb.fit(model, X, Y, optimizer=optimizer, batch_size=8, callback=callback).stopped == "callback"
    assert len(seen) == 4 and seen[0] != seen[1] == seen[2] != seen[3]


def test_an_error_in_the_callback_keeps_the_training():
    ours, theirs = net(), net()
    with pytest.raises(ZeroDivisionError):
        tb.fit(ours, X, Y, callback=lambda epoch, history: 1 / (epoch - 2))
    tb.fit(theirs, X, Y, epochs=3)
    assert_equal(flat(ours), flat(theirs))


def test_a_lone_last_row_joins_the_batch_before_under_batch_norm():
    for rows, batches in [(17, 2), (9, 1)]:
        model = net(nn.BatchNorm1d(4))
        tb.fit(model, X[:rows], Y[:rows], epochs=3, batch_size=8)
        assert model[2].num_batches_tracked.item() == 3 * batches


def test_modes_frozen_layers_and_stale_gradients():
    ours, theirs = net(nn.Dropout(0.5)), net(nn.Dropout(0.5))
    frozen = ours[0].weight.numpy()
    ours(X).sum().backward()
    for model in (ours.eval(), theirs):
        model[0].requires_grad_(False)
    with tb.no_grad():
        tb.fit(ours, X, Y, epochs=2, seed=0)
    tb.fit(theirs, X, Y, epochs=2, seed=0)
    assert_equal(flat(ours), flat(theirs))
    assert np.array_equal(ours[0].weight.data, frozen) and not ours[2].training and theirs[2].training


def test_a_parameter_of_the_loss_is_trained_too():
    model, offset = net(), tb.Tensor(0.0, requires_grad=True)
    model.requires_grad_(False)
    optimizer = optim.SGD([*model.parameters(), offset], 0.4)
    tb.fit(model, X, Y, lambda out, y: F.mse_loss(out + offset, y), optimizer, epochs=30)
    assert offset.item() == pytest.approx(np.mean(Y - tb.predict(model, X)[:, 0]))


def test_models_and_losses_that_are_tied_to_their_batch():
    x = np.linspace(0, 1, 1500)[:, None]
    graph = nn.Sequential(nn.Linear(1, 1), lambda h: h * x)
    assert (
        tb.fit(graph, x, x, lambda out, y: (x * (out - y) ** 2).mean(), epochs=9, batch_size=None).epochs == 9
    )
    assert tb.fit(net(), X, Y, lambda out, y: (X[:11, :1] * out).sum(), epochs=9, batch_size=11).epochs == 9


def test_a_model_that_cannot_compile_still_trains():
    ours, theirs = net(lambda h: h if h.max() < 2 else 0 * h), net()
    for model in (ours, theirs):
        tb.fit(model, X, Y, epochs=3, batch_size=8, seed=0)
    assert_allclose(flat(ours), flat(theirs), atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "mae"}, "loss must be 'mse'"),
        ({"loss": lambda out, y: out}, r"one number, but returned shape \(22, 1\)"),
        ({"loss": lambda out, y: out.detach().sum()}, "does not depend"),
        ({"optimizer": "adam"}, "tb.optim"),
        ({"optimizer": optim.SGD(net().parameters())}, "none of this model's parameters"),
        ({"optimizer": optim.LevenbergMarquardt, "loss": F.l1_loss}, 'needs loss="mse"'),
        ({"optimizer": optim.LBFGS, "clip_norm": 1}, "Leave out clip_norm"),
        ({"epochs": 2.5}, "epochs must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"patience": 0}, "patience must be"),
        ({"clip_norm": float("nan")}, "clip_norm must be"),
        ({"validation": 20}, "fraction between 0 and 1"),
        ({"validation": 0.99}, "leaves none"),
        ({"callback": 3}, "callback must be"),
        ({"resume": True}, "checkpoint="),
    ],
)
def test_bad_arguments_change_nothing(arguments, message):
    model = net(nn.BatchNorm1d(4)).eval()
    before = flat(model)
    with pytest.raises((TypeError, ValueError), match=message):
        tb.fit(model, X, Y, **arguments)
    assert np.array_equal(flat(model), before) and not model.training


@pytest.mark.parametrize("where", ["training", "validation"])
def test_a_bad_index_deep_in_the_data_changes_nothing(where):
    model, good, bad = nn.Embedding(5, 1), np.arange(22) % 5, np.append(np.arange(21) % 5, 9)
    optimizer = optim.Adam(model.parameters())
    before = model.state_dict(), optimizer.state_dict()
    x, held = (bad, good) if where == "training" else (good, bad)
    with pytest.raises(IndexError, match="9"):
        tb.fit(model, x, Y, optimizer=optimizer, batch_size=2, shuffle=False, validation=(held, Y))
    assert_equal((model.state_dict(), optimizer.state_dict()), before)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "long", "wanted", "installed", "shown"),
    [
        (Terminal, False, None, True, False),
        (Terminal, True, None, True, True),
        (Terminal, True, None, False, False),
        (Terminal, True, False, True, False),
        (io.StringIO, True, None, True, False),
        (io.StringIO, False, True, True, True),
    ],
)
def test_progress(stream, long, wanted, installed, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0 if long else 1000)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys, "stderr", stream())
    if not installed:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    history = tb.fit(net(), X, Y, epochs=3, progress=wanted)
    text = sys.stderr.getvalue()
    assert "epoch 3/3" in text and f"loss {history.loss[-1]:.4g}" in text if shown else not text
    assert not capsys.readouterr().out


def test_asking_for_a_bar_without_tqdm(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    model = net()
    with pytest.raises(ImportError, match=r"\[viz\]"):
        tb.fit(model, X, Y, progress=True)
    assert_equal(flat(model), flat(net()))


def test_history_plots_prints_and_pickles():
    history = tb.fit(net(), X, Y, epochs=4, validation=0.25)
    lines = history.plot(Figure().subplots()).lines
    assert [list(line.get_ydata()) for line in lines[:2]] == [history.loss, history.validation_loss]
    assert repr(history).startswith("History(epochs=4, loss=")
    assert pickle.loads(pickle.dumps(history)) == copy.deepcopy(history) == history
    assert repr(tb.fit(net(), X, Y, epochs=0)) == "History(epochs=0)"


@pytest.mark.parametrize("kind", [optim.LBFGS, optim.Newton, optim.LevenbergMarquardt])
def test_a_stalled_optimiser_ends_the_run_and_a_resumed_one_stays_ended(kind, tmp_path):
    model, options = nn.Linear(3, 1), {"optimizer": kind, "epochs": 300, "compile": False}
    history = tb.fit(model, X, Y, checkpoint=tmp_path / "run.npz", **options)
    assert history.stopped == "stalled" and history.epochs < 50 and not history.diagnoses
    assert_allclose(flat(model), np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), Y)[0], atol=1e-4)
    assert tb.fit(nn.Linear(3, 1), X, Y, checkpoint=tmp_path / "run.npz", resume=True, **options) == history
    assert tb.fit(nn.Linear(3, 1), X, Y, **options).stopped == "stalled"


def test_an_early_stall_at_a_high_error_is_diagnosed():
    history = tb.fit(nn.Linear(2, 1), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], optimizer=optim.LBFGS)
    assert history.epochs < 8 and [found.kind for found in history.diagnoses] == ["stall"]


def test_a_stall_under_one_dropout_mask_does_not_end_the_run():
    tb.manual_seed(0)
    model = nn.Sequential(nn.Linear(1, 1), nn.Dropout(0.5))  # a dropped output has no gradient
    optimizer, stalls = optim.LBFGS(model.parameters()), []
    note = lambda epoch, history: stalls.append(optimizer.stalled)
    assert tb.fit(model, [[1.0]], [1.0], optimizer=optimizer, epochs=6, callback=note).stopped is None
    assert any(stalls[:-1])


COUNTS = np.tile(
    [0, 2, 1, 3, 0, 0, 1, 1, 2, 0, 1], 2
)  # as many as the rows: Marquardt damps a sum, not a mean


@pytest.mark.parametrize(
    ("loss", "y", "kind"),
    [
        ("mse", np.column_stack([Y, -Y]), optim.Adam),
        ("mse", np.column_stack([Y, -Y]), optim.LevenbergMarquardt),
        ("cross_entropy", Y > 0, optim.Newton),
        ("cross_entropy", np.eye(2)[(Y > 0) * 1], optim.Adam),
        ("binary_cross_entropy", X[:, :2] > 0, partial(optim.LBFGS, max_iter=2)),
        (lambda out, y, sample_weight=1: np.mean(sample_weight * abs(out[:, 0] - y)), Y, optim.Adam),
    ],
)
def test_a_weight_is_a_repeated_row(loss, y, kind):
    weighted = nn.MLP([3, 4, 2])
    repeated, rows = copy.deepcopy(weighted), np.repeat(np.arange(len(X)), COUNTS)
    ours = tb.fit(weighted, X, y, loss, kind, 4, None, validation=(X, y, COUNTS), sample_weight=7 * COUNTS)
    theirs = tb.fit(repeated, X[rows], y[rows], loss, kind, 4, None, validation=(X[rows], y[rows]))
    assert_allclose(flat(weighted), flat(repeated), atol=1e-9)
    assert_allclose([ours.loss, ours.validation_loss], [theirs.loss, theirs.validation_loss], atol=1e-9)


def test_weights_follow_their_rows_through_shuffling_and_the_split(tmp_path):
    models, options = [net(), net()], {"epochs": 3, "batch_size": 4, "seed": 0, "validation": 0.3}
    runs = [
        tb.fit(model, X, y, sample_weight=COUNTS, checkpoint=tmp_path / name, **options)
        for model, y, name in zip(models, [Y, np.where(COUNTS, Y, 99)], "ab")
    ]
    assert_equal(flat(models[0]), flat(models[1]))
    assert runs[0].validation_loss == runs[1].validation_loss
    with pytest.raises(ValueError, match="sample_weight was"):
        tb.fit(net(), X, Y, checkpoint=tmp_path / "a", resume=True, **options)


@pytest.mark.parametrize(
    ("weights", "words"),
    [(COUNTS[1:], r"\(22,\)"), (COUNTS - 1, "-1 in row 0"), (0 * COUNTS, "zero"), (np.nan * Y, "missing")],
)
def test_bad_weights_are_named(weights, words):
    with pytest.raises(ValueError, match=f"(?s)sample_weight.*{words}"):
        tb.fit(net(), X, Y, sample_weight=weights)
