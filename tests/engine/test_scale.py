"""Long chains and many slices: work and memory grow no faster than the job."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp.engine.graph import Node


@pytest.fixture
def no_collector():
    """Only reference counts free objects, so a cycle shows as a leak."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class Marker:
    pass


@pytest.mark.parametrize(
    "make", [tb.Value, lambda x: tb.Tensor(x, requires_grad=True)], ids=["Value", "Tensor"]
)
def test_a_chain_of_a_million_nodes_differentiates_and_frees(make, no_collector):
    x, marker = make(1.0), Marker()
    y = x + x
    y.name, alive = marker, weakref.ref(marker)  # held by the oldest node
    del marker
    for _ in range(10**6):
        y = y + x
    y.backward()
    assert x.grad == 10**6 + 2
    assert alive() is not None
    del y
    assert alive() is None


def test_transforms_leave_no_cycles(no_collector):
    f = lambda x: np.sum(np.where(x > 0, np.tanh(x), 0)[1:] ** 2)
    settle = lambda x: tb.fixed_point(lambda y: np.tanh(y) / 2 + x, 0.0).sum()
    count = lambda: sum(type(item) is Node for item in gc.get_objects())
    before = count()
    for g in (f, tb.checkpoint(f), settle):
        tb.vmap(tb.hessian(g))(np.ones((2, 3)))
        tb.hvp(g, (np.ones(3),), (np.ones(3),))
    assert count() == before


def whole_arrays_made(run, nbytes):
    """How often, between one call or return and the next, `run` allocates at least `nbytes`."""
    count = 0

    def look(*event):
        nonlocal count, level
        now, peak = tracemalloc.get_traced_memory()
        count += peak - level >= nbytes
        level = now
        tracemalloc.reset_peak()

    level = 0
    tracemalloc.start()
    sys.setprofile(look)
    try:
        run()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return count


def read_rows(x):
    return sum(np.sin(x[i]).sum() for i in range(len(x)))


def gather_rows(x):
    return sum(np.sin(x[[i]]).sum() for i in range(len(x)))


def fill_rows(x):
    y = tb.Tensor(np.zeros(x.shape))
    for i in range(len(x)):
        y[i] = np.sin(x[i])
    return y.sum()


def recurrence(x):
    y = x * 1
    for i in range(1, len(x)):
        y[i] += np.sin(y[i - 1])
    return y.sum()


@pytest.mark.parametrize("through", ["backward", "grad"])
@pytest.mark.parametrize("f", [read_rows, gather_rows, fill_rows, recurrence])
def test_a_loop_over_rows_makes_a_fixed_number_of_whole_arrays(f, through):
    def made(rows):
        x = tb.Tensor(np.ones((rows, 1000)), requires_grad=through == "backward")
        run = (lambda: f(x).backward()) if through == "backward" else lambda: tb.grad(f)(x)
        return whole_arrays_made(run, 8000 * rows)

    assert 0 < made(20) == made(60)


KEYS = st.sampled_from(
    [0, 1, 7, -1, slice(1, 3), slice(None, None, 4), slice(None), (2, 1), (..., 0), [1, 1]]
)


@given(st.lists(st.tuples(KEYS, KEYS, st.sampled_from(["set", "add", "constant", "use"])), max_size=8))
def test_assignment_in_place_agrees_with_differences(steps):
    def f(x):
        y, total = np.sin(x), 0.0
        for target, source, action in steps:
            value = np.cos(y[source]).mean() * x[target]
            if action == "use":
                total = total + (y * y).sum()
            elif action == "add":
                y[target] += value
            else:
                y[target] = value if action == "set" else 0.5
        return total + (y**3).sum()

    x, v = np.random.default_rng(0).normal(size=(2, 16, 2))
    expected = f(x + 1e-30j * v).imag / 1e-30  # NumPy's own assignment, by the complex step
    t = tb.Tensor(x, requires_grad=True)
    loss = f(t)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_allclose(loss.item(), f(x))
    gradients = [
        t.grad / 2,
        tb.grad(f)(x),
        tb.grad(tb.checkpoint(f))(x),
        tb.jacobian(f, mode="forward")(x),
        tb.vmap(tb.grad(f))(x[None])[0],
        tb.jvp(tb.value_and_grad(f), (x,), (v,))[0][1],
    ]
    assert_allclose([np.sum(g * v) for g in gradients] + [tb.jvp(f, (x,), (v,))[1]], expected)


def test_a_retained_gradient_survives_earlier_assignments():
    x = tb.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    y = x * 1
    y[0] = 0.0
    y[1] = 0.0
    y.retain_grad()
    y.sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([1, 1, 1], [0, 0, 1])
