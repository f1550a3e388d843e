"""Compiled programs of Values."""

import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import Value

pytestmark = pytest.mark.filterwarnings("error")

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b.tanh(),
    lambda a, b: 0.5 - a,
    lambda a, b: a / (2 + b.sin()),
    lambda a, b: a.relu() + b.sigmoid() ** 3,
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.where(a > 0.1, a.log(), b),  # the branch not taken holds NaN
    lambda a, b: a.relu().sqrt(),
    lambda a, b: np.arctan(abs(a)) * (b < 0),
]
picks = st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 3), st.integers(1, 3))


@given(st.lists(picks, min_size=1, max_size=12), st.integers(0, 99))
def test_random_expressions(expression, seed):
    def history(wrap):
        draw = random.Random(seed)
        leaves = [Value(draw.gauss(0, 1)) for _ in range(2)]

        def step(x, rate):
            values = [*leaves, leaves[0] * x]
            for operation, left, right in expression:
                values.append(operation(values[-left], values[-right]))
            loss = sum(values)
            loss.backward()
            for leaf in leaves:
                leaf.data -= rate * np.tanh(leaf.grad)
            return loss

        step = wrap(step)
        return [[step(draw.gauss(0, 1), 0.3).data, *[(v.data, v.grad)[at] for v in leaves for at in (0, 1)]]
                for _ in range(6)]  # fmt: skip

    np.testing.assert_allclose(
        history(tb.compile), history(lambda f: f), rtol=1e-9, atol=1e-12, equal_nan=False
    )


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("by_hand", [True, False])
def test_training_a_net_of_values(backend, by_hand, monkeypatch):
    if backend == "numpy":
        monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    xs = np.random.default_rng(0).normal(size=(7, 3, 2))

    def trainer():
        random.seed(0)
        model = tb.nn.scalar.MLP(2, [4, 1])
        optimizer = tb.optim.Adam(model.parameters(), 0.05)

        def step(batch):
            scores = [model([Value(x) for x in row]) for row in batch]
            loss = sum((score - row[0] * row[1]) ** 2 for score, row in zip(scores, batch))
            model.zero_grad()
            loss.backward()
            if by_hand:
                for p in model.parameters():
                    p.data -= 0.05 * p.grad
            else:
                optimizer.step()
            return loss, sum(score.data > 0 for score in scores) / 3

        return model, step

    model, step = trainer()
    expected = [(float(loss), share) for loss, share in map(step, xs)]
    twin, step = trainer()
    step = tb.compile(step)
    assert step.prepare(xs[0])
    loss, share = step(xs[0])
    assert type(loss) is Value
    losses, shares = step.scan(xs[1:])
    np.testing.assert_allclose([(float(loss), share), *zip(losses, shares)], expected, rtol=1e-10)
    for p, q in zip(model.parameters(), twin.parameters()):
        assert type(q.data) is float is type(q.grad)
        assert (q.data, q.grad) == pytest.approx((p.data, p.grad), rel=1e-9)
    assert ("on NumPy" in step.report()) == (backend == "numpy")


@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("a branch", lambda w, x: (w * x if w * x > 0 else w * w).backward()),
        ("live graph", lambda w, x: w * x),
        ("mixes Values with arrays", lambda w, x: np.sum(w * x * np.ones(2)).backward()),
    ],
)
def test_what_cannot_be_taped_runs_eagerly(cause, function):
    w, twin = Value(2.0), Value(2.0)
    compiled = tb.compile(lambda x: function(w, x))
    with pytest.warns(RuntimeWarning, match=cause):
        for x in (1.0, 2.0, -3.0, 4.0):
            assert compiled(x) == function(twin, x)
            assert type(w.grad) is float and w.grad == twin.grad
