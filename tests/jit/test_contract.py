"""A compiled function gives the eager results and leaves the eager state, or says why it runs eagerly."""

import copy
import functools
import pickle
import random
import re
import sys
import types
import warnings

import numpy as np
import pytest

import tinygrad_bp as tb

F = tb.nn.functional
XS = np.random.default_rng(0).normal(size=(8, 5, 3))
LABELS = np.random.default_rng(1).integers(0, 2, (8, 5))


@pytest.fixture(params=["native", "numpy"], autouse=True)
def backend(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    else:
        pytest.importorskip("llvmlite")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield request.param


def trainer():
    tb.manual_seed(0)
    model = tb.nn.MLP([3, 4, 2])
    optimizer = tb.optim.Adam(model.parameters(), 0.1)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x + 0.1 * tb.randn(*x.shape)), labels)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def same(a, b):
    np.testing.assert_allclose(np.array(a), np.array(b), rtol=1e-11, atol=1e-13, strict=True)


def same_history(scenario):
    """Run `scenario(wrap)` eagerly and compiled; it yields what a user could see."""
    compiled = []

    def wrap(function):
        compiled.append(tb.compile(function))
        return compiled[-1]

    expected = [np.array(seen) for seen in scenario(lambda function: function)]
    for seen, wanted in zip(scenario(wrap), expected, strict=True):
        same(seen, wanted)
    return compiled[0].report()


def compiles(scenario):
    def test():
        report = same_history(scenario)
        assert re.search("compiled, [1-9]", report) and "eager" not in report

    return test


@compiles
def test_training_leaves_the_eager_state(wrap):
    model, optimizer, step = trainer()
    step = wrap(step)
    for at, batch in enumerate(zip(XS, LABELS)):
        optimizer.lr = 0.1 / (1 + at)
        yield step(*batch)
        for p in model.parameters():
            yield from (p.data, p.grad)
    yield optimizer.state_dict()["state"]["0"]["exp_avg_sq"]


@compiles
def test_results_and_gradients_are_fresh_and_data_is_live(wrap):
    model, _, step = trainer()
    step, weight = wrap(step), next(iter(model.parameters()))
    alias, kept = weight.data, []
    for batch in zip(XS, LABELS):
        kept += [step(*batch), weight.grad, weight.detach()]
        alias *= 0.9
        yield alias
    yield from kept


@compiles
def test_a_graph_recorded_before_a_step_keeps_the_old_weights(wrap):
    model, _, step = trainer()
    step, weight = wrap(step), next(iter(model.parameters()))
    for batch in zip(XS, LABELS):
        square = np.sum(weight.T * weight.T)
        step(*batch)
        weight.grad = None
        square.backward()
        yield weight.grad


@compiles
def test_updates_written_by_hand(wrap):
    w, b = tb.Tensor(np.ones(3), requires_grad=True), tb.Tensor(0.5, requires_grad=True)

    def step(x, rate):
        np.sum((x @ w + b) ** 2).backward()
        w.grad[w.grad > 5] = 5
        w.grad *= 0.5
        data = w.data
        data -= rate * w.grad
        with tb.no_grad():
            b[...] -= rate * b.grad
        w.grad = b.grad = None
        return data.sum(), rate * 2

    step = wrap(step)
    for at, x in enumerate(XS):
        yield from (*step(x, 0.01 * at), w.data, b.data)


@compiles
def test_gradients_accumulate_across_calls(wrap):
    w = tb.Tensor(np.ones(3), requires_grad=True)
    step = wrap(lambda x: np.sum(np.tanh(x @ w)).backward())
    kept = []
    for at, x in enumerate([*XS, *XS]):
        step(x)
        kept.append(w.grad)
        if at == 9:
            w.grad = None
    yield from kept


@compiles
def test_tensor_arguments_are_found_by_position(wrap):
    own = tb.Tensor(np.ones(3), requires_grad=True)

    def descend(w, other):
        w.grad = None
        np.sum(np.sin(w * other) * own.detach()).backward()
        w.data -= 0.05 * w.grad

    descend = wrap(descend)
    a, b = (tb.Tensor(x, requires_grad=True) for x in XS[0, :2])
    for pair in [(a, b)] * 4 + [(b, a)] * 3 + [(a, a)] * 4 + [(own, a)] * 4 + [(a, own)] * 4 + [(a, b)] * 2:
        for tensor in (a, b, own):
            tensor.grad = None
        descend(*pair)
        yield from (a.data, b.data, own.data, pair[1].grad)


@compiles
def test_state_that_is_swapped_or_shifted(wrap):
    a, b, square = tb.Tensor(XS[0, 0]), tb.Tensor(XS[0, 1]), tb.Tensor(XS[0, :3])

    def shuffle():
        old = a.detach()
        a.data, b.data = b[::-1], old * 2
        square.data = square.T + square[0]
        return old

    shuffle = wrap(shuffle)
    for _ in range(6):
        yield from (shuffle(), a.data, b.data, square.data)


SCALE = 2.0
settings = types.ModuleType("settings")


@compiles
def test_python_state_is_watched(wrap):
    global SCALE
    SCALE, settings.shift = 2.0, 1.0

    class Layer:
        __slots__ = ("gain",)
        power = 2

        def __call__(self, x):
            return self.gain * x**self.power

    layer, table, array, number = Layer(), {"sizes": [1.0, 2.0]}, np.ones(3), 1.0
    layer.gain = 1.0
    helper = functools.partial(lambda x, table: x * sum(table["sizes"]) * SCALE, table=table)
    f = wrap(lambda x: layer(helper(x)) + array / 2 + number + settings.shift)
    for change in range(9):
        for x in XS[:4]:
            yield f(x)
        SCALE += change == 0
        number += change == 1
        array[1] += change == 2
        layer.gain += change == 3
        Layer.power += change == 4
        settings.shift += change == 5
        table["sizes"] += [3.0] * (change == 6)


@compiles
def test_modes_frozen_weights_and_dtypes_record_anew(wrap):
    model, _, step = trainer()
    step, weight = wrap(step), next(iter(model.parameters()))
    changes = [model.eval, model.train, lambda: weight.requires_grad_(False), weight.requires_grad_]
    for change in [*changes, lambda: model.load_state_dict(trainer()[0].state_dict()), lambda: None]:
        for batch in zip(XS[:4], LABELS):
            yield step(*batch)
        change()
    for batch in zip(XS[:4, :2], LABELS[:, :2]):
        yield step(*batch)


@compiles
def test_trees_keywords_and_methods(wrap):
    class Thing:
        offset = 1.0

        @wrap
        def f(self, batch, *, axis, scale=1.0):
            return {
                "sum": np.sum(batch["x"], axis) * scale + self.offset,
                "rest": (None, 3, batch["y"][0] + 1),
            }

    thing = Thing()
    for at, x in enumerate([*XS, *XS]):
        result = thing.f({"x": x, "y": [tb.Tensor(x)]}, axis=at % 2, scale=float(at))
        assert result["rest"][:2] == (None, 3) and isinstance(result["rest"][2], tb.Tensor)
        yield from (result["sum"], result["rest"][2])


@compiles
def test_a_metric_beside_the_loss(wrap):
    w = tb.Tensor(np.ones(3), requires_grad=True)

    def step(x):
        w.grad, errors = None, x @ w
        loss = np.sum(errors**2)
        loss.backward()
        return loss, abs(errors).max()

    step = wrap(step)
    yield from (result.item() for x in XS for result in step(x))


@compiles
def test_state_made_on_first_use(wrap):
    state = {}

    def average(x):
        if not state:
            state["mean"] = tb.Tensor(np.zeros(x.shape))
        state["mean"] += 0.5 * (x - state["mean"])
        return state["mean"] * 1

    average = wrap(average)
    yield from map(average, XS)


@compiles
def test_operations_without_a_native_form(wrap):
    cube = tb.primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x**2, elementwise=True)
    f = wrap(tb.grad(lambda x: np.sum(cube(np.sort(np.tanh(x), axis=0))[1:] * np.arctan(x[1:]))))
    yield from map(f, XS)


def test_a_float_argument_does_not_widen_float32():
    f = tb.compile(lambda x, rate: (x * (1 - rate), x * np.exp(rate)))
    for rate in (0.1, 0.2, 0.3, 0.4):
        narrow, wide = f(np.ones(3, np.float32), rate)
        np.testing.assert_array_equal(narrow, np.full(3, 1 - rate, np.float32), strict=True)
        same(wide, np.full(3, np.exp(rate)))


def test_side_effects_happen_only_while_recording():
    calls = []
    f = tb.compile(lambda x: calls.append(1) or x * 2)
    for x in XS:
        same(f(x), 2 * x)
    assert len(calls) == 2
    f.retrace()
    f(XS[0])
    assert len(calls) == 3


def _counting(w):
    count = iter(range(1, 100))
    return lambda x: x * next(count)


def _writing(w):
    def f(x):
        x[0] = 0
        return x.sum()

    return f


def _stale_view(w):
    def f(x):
        y = x * 2
        row = y[0]
        y += 1
        return row * 1

    return f


def _scheduled(w):
    steps = [0]

    def f(x):
        steps[0] += 1
        return x * (1.0 if steps[0] < 5 else 0.1)

    return f


class _Warming(tb.nn.Module):
    def __init__(self, w):
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        return x * (self.steps > 5)


def _remembering(w):
    previous = XS[0]

    def f(x):
        nonlocal previous
        change = x - previous
        previous = x
        return change

    return f


def _iterating(w):
    rates = iter([1.0] * 4 + [0.1] * 9)
    return lambda x: x * next(rates)


def _factor_or_zero(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return 0 * a


CAUSES = {
    "changes and reads steps": _scheduled,
    "changes and reads self.steps": _Warming,
    "changes and reads previous": _remembering,
    "changes and reads rates": _iterating,
    "after an error in cholesky": lambda w: (
        lambda x: _factor_or_zero(np.eye(2) * (x[0, 0] - XS[0, 0, 0] - 1e-3))
    ),
    "a branch": lambda w: lambda x: x if x.sum() > 0 else -x,
    "item": lambda w: lambda x: x * (x @ w).sum().item(),
    "printing": lambda w: lambda x: x * len(repr(x)),
    "mask": lambda w: lambda x: x[x > 0].sum(),
    "live graph": lambda w: lambda x: x @ w,
    "np.fft.fft": lambda w: lambda x: np.fft.fft(x).real,
    "generator": lambda w: lambda x: x * (np.random.rand() < 2),
    "Python's generator": lambda w: lambda x: x * random.randint(1, 1),
    "two calls did different things": _counting,
    "writes in place to an argument": _writing,
    "view of an array after writing": _stale_view,
    "returns a SimpleNamespace": lambda w: lambda x: types.SimpleNamespace(y=x + 1),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_when_in_doubt_it_runs_eagerly_with_one_warning(cause):
    w = tb.Tensor(np.ones(3), requires_grad=True)
    compiled, eager = tb.compile(CAUSES[cause](w)), CAUSES[cause](w)
    plain = lambda result: np.array(getattr(result, "y", result).tolist())
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        for x in XS:
            ours, theirs = x.copy(), x.copy()
            same(plain(compiled(ours)), plain(eager(theirs)))
            same(ours, theirs)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert cause in compiled.report()


def test_counts_and_logs_that_are_only_added_to_do_not_stop_it():
    calls, log, counts = 0, [], types.SimpleNamespace(up=0, down=[0])

    def f(x):
        nonlocal calls
        calls += 1
        counts.up = counts.up + 1
        counts.down[0] -= 1
        log.append(x)
        return x * 2

    assert tb.compile(f).prepare(XS[0])
    assert calls == len(log) == counts.up == -counts.down[0] == 2


def test_its_own_handler_gets_an_error_from_compiled_code():
    f = tb.compile(_factor_or_zero)
    assert f.prepare(np.eye(2))
    same(f(-np.eye(2)), np.zeros((2, 2)))
    same(f(4 * np.eye(2)), 2 * np.eye(2))


def test_isinstance_gives_the_eager_answer():
    def f(x, rate):
        return x * (1 + isinstance(x, np.ndarray)) * (1 + 2 * isinstance(rate, float))

    compiled = tb.compile(f)
    for x in XS:
        same(compiled(x, 0.5), 6 * x)
    assert "compiled" in compiled.report()


def test_a_change_to_what_a_primitives_rule_reads_is_seen():
    gain = 2.0
    scale = tb.primitive("scale", lambda x: gain * x, lambda g, out, x: gain * g, elementwise=True)
    gradient = tb.compile(tb.grad(lambda x: np.sum(scale(x))))
    for gain in [2.0] * 4 + [3.0] * 4:
        same(gradient(XS[0]), np.full_like(XS[0], gain))


def test_inside_a_transform_it_runs_eagerly():
    f = tb.compile(lambda x: np.sum(x**3))
    assert f.prepare(XS[0])
    with pytest.warns(RuntimeWarning, match="inside a transform"):
        same(tb.grad(f)(XS[0]), 3 * XS[0] ** 2)


def test_endless_recording_ends_in_eager_and_names_what_changed():
    box = types.SimpleNamespace(gain=0)
    f = tb.compile(lambda x: x * box.gain)
    with pytest.warns(RuntimeWarning, match="changes to box"):
        for box.gain in range(60):
            same(f(XS[0]), XS[0] * box.gain)


@pytest.mark.parametrize("bad", [2, -1, 2**40, -(2**63)])
def test_a_label_out_of_range_raises_and_changes_nothing(bad):
    model, optimizer, step = trainer()
    step = tb.compile(step)
    step.scan(XS, LABELS)
    before = model.state_dict()
    with pytest.raises((IndexError, ValueError), match=str(bad)):
        step(XS[0], np.array([0, 1, bad, 0, 1]))
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(value, before[name])
    assert optimizer.state_dict()["state"]["0"]["step"] == len(XS)


def test_indices_wrap_or_raise_as_in_numpy():
    table = tb.Tensor(XS)
    f = tb.compile(lambda index: table[index, 1])
    assert f.prepare(np.array([0, 1, 2]))
    same(f(np.array([-8, 7, -1])), XS[[-8, 7, -1], 1])
    for bad in (8, -9, 2**62):
        with pytest.raises(IndexError, match=str(bad)):
            f(np.array([0, bad, 0]))


def test_scan_equals_a_loop_of_calls():
    model, _, step = trainer()
    expected = [step(*batch).item() for batch in [*zip(XS, LABELS)] * 2]
    twin, _, step = trainer()
    step = tb.compile(step)
    same([*step.scan(XS, LABELS).data, *step.scan(tb.Tensor(XS), LABELS.tolist()).data], expected)
    for p, q in zip(model.parameters(), twin.parameters()):
        same(p.data, q.data)
        same(p.grad, q.grad)


def test_scan_stops_at_a_whole_step_on_an_error():
    labels = LABELS.copy()
    labels[5, 0] = 9
    model, _, step = trainer()
    for batch in zip(XS[:5], labels):
        step(*batch)
    twin, _, step = trainer()
    with pytest.raises((IndexError, ValueError), match="9"):
        tb.compile(step).scan(XS, labels)
    for p, q in zip(model.parameters(), twin.parameters()):
        same(p.data, q.data)
        same(p.grad, q.grad)


def test_scan_passes_numbers_to_every_step_and_stacks_trees():
    f = tb.compile(lambda x, rate, scale: {"y": x * rate * scale, "n": 3})
    result = f.scan(XS[::-1], np.arange(8.0), 2.0)
    same(result["y"], XS[::-1] * np.arange(8.0)[:, None, None] * 2)
    assert result["n"].tolist() == [3] * 8
    with pytest.raises(ValueError, match=r"\[7, 8\]"):
        f.scan(XS, np.arange(7.0), 2.0)


def test_prepare_changes_nothing():
    model, _, step = trainer()
    expected = step(XS[0], LABELS[0]).item()
    model, _, step = trainer()
    step = tb.compile(step)
    assert step.prepare(XS[1], LABELS[1])
    assert all(p.grad is None for p in model.parameters())
    same(step(XS[0], LABELS[0]), expected)


@tb.compile
def doubled(x):
    return 2 * x


def test_copies_and_pickles_work():
    model = tb.nn.MLP([3, 2])
    model.requires_grad_(False)
    for f in (doubled, tb.compile(model)):
        expected = f.scan(XS)
        for twin in (copy.deepcopy(f), pickle.loads(pickle.dumps(f))):
            same(twin.scan(pickle.loads(pickle.dumps(XS))), expected)
            assert "compiled" in twin.report()


def test_the_report_says_what_ran_where(backend):
    f = tb.compile(lambda x: np.sort(np.tanh(x) + 1))
    assert f.report() == "not called yet"
    f.scan(XS)
    assert f.report().startswith("(float64[5, 3]): compiled, 6 steps")
    assert ("native kernels; on NumPy" if backend == "native" else 'pip install ".[jit]"') in f.report()
