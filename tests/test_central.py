"""The central claim: Value, Tensor and the compiled step all give the hand-derived delta rules.

Each engine is a class with the same three members, which builds the net and lets autodiff do the rest.
"""

from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from published import HAGAN, MAZUR, RASHID_UPDATE, SYMMETRY

import tinygrad_bp as tb
from tinygrad_bp import nn, reference
from tinygrad_bp.nn import functional as F
from tinygrad_bp.ops import elementwise

UNITS = {
    "sigmoid": lambda z, gain: F.sigmoid(z),
    "tanh": F.tanh,
    "symmetric": lambda z, gain: F.symmetric_sigmoid(z),
    "relu": lambda z, gain: F.relu(z),
    "linear": lambda z, gain: z,
}
LOSSES = {
    "squared": lambda y, t: F.mse_loss(y, t, reduction="sum") / 2,
    "cross_entropy": lambda z, t: F.cross_entropy(z, t, reduction="sum"),
    "binary_cross_entropy": lambda z, t: F.binary_cross_entropy_with_logits(z, t, reduction="sum"),
}


class Values:
    """One Value per weight, in arrays of objects."""

    def __init__(self, net, lr=0.0, momentum=0.0, freeze_biases=False):
        self.net = net
        as_values = np.vectorize(tb.Value, otypes=[object])
        self.layers = [(as_values(W), as_values(b)) for W, b in zip(net["weights"], net["biases"])]
        trained = [v for W, b in self.layers for v in [*W.flat, *([] if freeze_biases else b)]]
        self.optimizer = tb.optim.SGD(trained, lr, momentum)

    def parameters(self):
        return [read(part, "data") for layer in self.layers for part in layer]

    def step(self, x, t):
        y, net_inputs = x.tolist(), []
        for (W, b), name, gain in zip(self.layers, self.net["activation"], self.net["gain"]):
            z = [
                [sum((w * v for w, v in zip(row, signals)), bias) for row, bias in zip(W, b)] for signals in y
            ]
            y = [[UNITS[name](value, gain) for value in row] for row in z]
            net_inputs.append(z)
        loss = sum(self.error(row, target) for row, target in zip(y, t.tolist()))
        self.optimizer.zero_grad()
        loss.backward()
        deltas = [read(z, "grad") for z in net_inputs]
        gradients = [read(part, "grad") for layer in self.layers for part in layer]
        self.optimizer.step()
        return loss.data, read(y, "data"), deltas, gradients

    def error(self, y, t):
        if self.net["loss"] == "squared":
            return sum((a - b) ** 2 for a, b in zip(y, t)) / 2
        if self.net["loss"] == "binary_cross_entropy":
            return sum(b * F.softplus(-a) + (1 - b) * F.softplus(a) for a, b in zip(y, t))
        top = max(a.data for a in y)
        log_total = sum((a - top).exp() for a in y).log() + top
        return log_total - y[t] if isinstance(t, int) else sum(b * (log_total - a) for a, b in zip(y, t))


def read(values, field):
    return np.array([getattr(v, field) if isinstance(v, tb.Value) else read(v, field) for v in values])


class Tensors:
    """The library's own layers, losses and optimiser, run eagerly."""

    def __init__(self, net, lr=0.0, momentum=0.0, freeze_biases=False, dtype=np.float64):
        self.net = net
        self.layers = [nn.Linear(*W.shape[::-1], dtype=dtype) for W in net["weights"]]
        for layer, W, b in zip(self.layers, net["weights"], net["biases"]):
            layer.load_state_dict({"weight": W, "bias": b})
        self.tensors = [p for layer in self.layers for p in (layer.weight, layer.bias)]
        self.optimizer = tb.optim.SGD(self.tensors[:: 2 if freeze_biases else 1], lr, momentum)

    def parameters(self):
        return [p.numpy() for p in self.tensors]

    def step(self, x, t):
        y, net_inputs = x, []
        for layer, name, gain in zip(self.layers, self.net["activation"], self.net["gain"]):
            z = layer(y)
            z.retain_grad()
            y = UNITS[name](z, gain)
            net_inputs.append(z)
        loss = LOSSES[self.net["loss"]](y, t)
        for layer in self.layers:
            layer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach(), y.detach(), [z.grad for z in net_inputs], [p.grad for p in self.tensors]


class Compiled:
    """The very same step, compiled. Every call is checked to have run no Python of the step's."""

    def __init__(self, *args, **kwargs):
        self.eager = Tensors(*args, **kwargs)
        self.parameters = self.eager.parameters
        self.compiled = tb.compile(self.eager.step)

    def step(self, x, t):
        assert self.compiled.prepare(x, t), self.compiled.report()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tb.Tensor, "apply", None)  # an eager operation would raise
            result = self.compiled(x, t)
        report = self.compiled.report()
        assert "compiled" in report and "eager" not in report
        assert ("native" in report and "NumPy" not in report) or find_spec("llvmlite") is None, report
        return result


engines = pytest.mark.parametrize("engine", [Values, Tensors, Compiled])


@st.composite
def nets(draw, scales=(0.3, 1, 3, 30), widths=(1, 2, 3, 4, 5, 9, 17)):
    """The arguments of `reference.backprop`. Weights of scale 30 drive the units far into saturation."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.sampled_from(widths), min_size=2, max_size=5))
    rows, scale = draw(st.integers(1, 7)), draw(st.sampled_from(scales))
    loss = draw(st.sampled_from(list(LOSSES)))
    names = [draw(st.sampled_from(list(UNITS))) for _ in sizes[1:]]
    t = rng.uniform(size=(rows, sizes[-1]))
    if loss == "cross_entropy":
        t = t.argmax(axis=1) if draw(st.booleans()) else t / t.sum(axis=1, keepdims=True)
    return {
        "weights": [rng.normal(0, scale / np.sqrt(shape[1]), shape) for shape in zip(sizes[1:], sizes)],
        "biases": [rng.normal(0, scale / 2, size) for size in sizes[1:]],
        "x": rng.normal(size=(rows, sizes[0])),
        "t": t,
        "activation": names if loss == "squared" else [*names[:-1], "linear"],
        "loss": loss,
        "gain": [draw(st.sampled_from([1.0, 0.25, 2 / 3, 3.0])) for _ in names],
    }


def interleaved(weights, biases):
    return [part for layer in zip(weights, biases) for part in layer]


def assert_agree(ours, theirs, tolerance=1e-9):
    """Within a share of each array's largest entry, or of 1: the textbook's 1 - y**2 cancels in the tails."""
    for a, b in zip(ours, theirs, strict=True):
        assert np.shape(a) == np.shape(b) and np.isfinite(b).all()
        assert_allclose(np.asarray(a), b, rtol=0, atol=tolerance * np.abs(b).max(initial=1))


def check_one_pass(engine, net):
    by_hand = reference.backprop(**net)
    loss, outputs, deltas, gradients = engine(net).step(net["x"], net["t"])
    assert_agree([loss], [by_hand.loss])
    assert_agree([outputs], (by_hand.outputs if net["loss"] == "squared" else by_hand.net_inputs)[-1:])
    assert_agree(deltas, by_hand.deltas)
    assert_agree(gradients, interleaved(by_hand.weight_grads, by_hand.bias_grads))


@engines
@settings(max_examples=2 * settings.default.max_examples)
@given(net=nets())
def test_every_delta_and_gradient(engine, net):
    check_one_pass(engine, net)


@pytest.mark.parametrize("engine", [Tensors, Compiled])
@given(net=nets(scales=(0.3, 1), widths=(1, 3, 8, 15, 16, 33)))
def test_float32(engine, net):
    by_hand = reference.backprop(**net)
    x, t = (a.astype(np.float32) if a.dtype.kind == "f" else a for a in (net["x"], net["t"]))
    _, _, deltas, gradients = engine(net, dtype=np.float32).step(x, t)
    assert {array.dtype for array in deltas + gradients} == {np.dtype(np.float32)}
    expected = by_hand.deltas + interleaved(by_hand.weight_grads, by_hand.bias_grads)
    assert_agree(deltas + gradients, expected, 1e-4)


@st.composite
def runs(draw):
    """A net, and the reference's run on it: online, in batches (the last may be short) or full batch."""
    net = draw(nets(scales=(0.3, 1, 8), widths=(1, 2, 3, 5)))
    rows = len(net["x"])
    size = min(rows, draw(st.sampled_from([1, 2, 3, rows])))
    batches = [slice(start, start + size) for start in range(0, rows, size)]
    start = reference.backprop(**net)
    steepest = max(np.abs(g).max() for g in start.weight_grads + start.bias_grads)
    # A rate past the stable range would amplify rounding without bound, in any two implementations.
    lr = draw(st.sampled_from([0.01, 0.05])) / max(
        1, steepest, *[np.abs(W).max() ** 2 for W in net["weights"]]
    )
    rule = {"lr": float(lr), "momentum": draw(st.sampled_from([0.0, 0.5, 0.9]))}
    epochs = -(-8 // len(batches))
    by_hand = reference.train_descent(**net, **rule, steps=epochs * len(batches), batch_size=size)
    return SimpleNamespace(net=net, rule=rule, size=size, batches=batches, epochs=epochs, by_hand=by_hand)


def assert_moved_alike(parameters, run, step):
    """The change since the start is compared, so that large weights cannot hide a wrong step."""
    start, end = (interleaved(run.by_hand.weights[k], run.by_hand.biases[k]) for k in (0, step))
    change = lambda now: [(a - b) / run.rule["lr"] for a, b in zip(now, start, strict=True)]
    assert_agree(change(parameters), change(end), 1e-7)


@engines
@given(run=runs())
def test_whole_trajectories(engine, run):
    ours = engine(run.net, **run.rule)
    for step, rows in enumerate(run.batches * run.epochs):
        assert_agree(ours.step(run.net["x"][rows], run.net["t"][rows])[:1], [run.by_hand.loss[step]])
        assert_moved_alike(ours.parameters(), run, step + 1)


@given(run=runs())
def test_fit_follows_the_same_trajectory(run):
    net, ours = run.net, Tensors(run.net, **run.rule)
    units = [
        lambda z, name=name, gain=gain: UNITS[name](z, gain)
        for name, gain in zip(net["activation"], net["gain"])
    ]
    model = nn.Sequential(*interleaved(ours.layers, units))
    history = tb.fit(
        model, net["x"], net["t"], LOSSES[net["loss"]], ours.optimizer, run.epochs, run.size, shuffle=False
    )
    assert_moved_alike(ours.parameters(), run, -1)
    by_epoch = np.reshape(run.by_hand.loss[:-1], (run.epochs, -1))
    assert_agree([history.loss], [np.average(by_epoch, 1, [len(net["x"][rows]) for rows in run.batches])])


@engines
@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        (elementwise.tanh, lambda g, out, x: g * (1 - out)),  # the square forgotten
        (
            elementwise.sigmoid,
            lambda g, out, x: g * out * (1 - out) * 1.000001,
        ),  # off by one part in a million
    ],
    ids=["tanh", "sigmoid"],
)
def test_a_broken_rule_is_caught(engine, op, wrong, monkeypatch):
    search = settings(phases=[Phase.generate], max_examples=200, report_multiple_bugs=False)
    monkeypatch.setattr(op, "rules", (wrong,))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        search(given(nets())(lambda net: check_one_pass(engine, net)))()


# The published examples


def published(engine, example, **rule):
    names = example.activation
    names = [names] * len(example.weights) if isinstance(names, str) else names
    net = {**vars(example), "activation": names, "loss": "squared", "gain": [1] * len(names)}
    return engine(net, getattr(example, "lr", 0.0), **rule)


@engines
def test_mazur(engine):
    ours = published(engine, MAZUR, freeze_biases=True)
    assert float(ours.step(MAZUR.x, MAZUR.t)[0]) == pytest.approx(MAZUR.loss, abs=5e-10)
    assert_allclose(ours.parameters()[::2], MAZUR.weights_after, rtol=0, atol=5e-9)
    assert float(ours.step(MAZUR.x, MAZUR.t)[0]) == pytest.approx(MAZUR.loss_after, abs=5e-11)
    remaining = MAZUR.long_run_steps - 2
    if engine is Compiled:
        ours.compiled.scan(np.tile(MAZUR.x, (remaining, 1, 1)), np.tile(MAZUR.t, (remaining, 1, 1)))
    else:
        for _ in range(remaining):
            ours.step(MAZUR.x, MAZUR.t)
    loss, outputs, _, _ = ours.step(MAZUR.x, MAZUR.t)
    assert float(loss) == pytest.approx(MAZUR.long_run_loss, abs=5e-11)
    assert_allclose(np.asarray(outputs), MAZUR.long_run_outputs, rtol=0, atol=3e-6)
    assert np.array_equal(ours.parameters()[1::2], MAZUR.biases)


@engines
def test_hagan(engine):
    ours = published(engine, HAGAN)
    assert ours.step(HAGAN.x, HAGAN.t)[1].item() == pytest.approx(HAGAN.output, abs=5e-4)
    for parameter, printed in zip(ours.parameters(), interleaved(HAGAN.weights_after, HAGAN.biases_after)):
        assert_allclose(parameter, printed, rtol=0, atol=5e-4)


@engines
def test_rashid(engine):
    ours = published(engine, RASHID_UPDATE)
    ours.step(RASHID_UPDATE.x, RASHID_UPDATE.t)
    assert ours.parameters()[0][0, 0] == pytest.approx(RASHID_UPDATE.first_weight_after, abs=5e-4)


@engines
def test_symmetry_net(engine):
    _, outputs, deltas, _ = published(engine, SYMMETRY).step(SYMMETRY.x, SYMMETRY.t)
    assert np.array_equal(np.asarray(outputs) > 0.5, SYMMETRY.t)
    assert_agree(deltas, reference.backprop(SYMMETRY.weights, SYMMETRY.biases, SYMMETRY.x, SYMMETRY.t).deltas)
