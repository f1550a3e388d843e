"""A write between the forward and the backward pass never changes a gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb

SIDES = [3, 100]  # below and above the size at which copies of constants are shared

USES = {
    "product": lambda w: (w * w).sum(),
    "transposes": lambda w: (w.T * w.T).sum(),
    "reshaped": lambda w: (w.reshape(-1) ** 2).sum(),
    "rows": lambda w: sum((row * row).sum() for row in w),
    "matmul": lambda w: np.trace(w @ w.T),
    "detached": lambda w: (2 * w * w.detach()).sum(),
    "data": lambda w: (2 * w * w.data).sum(),
    "checkpoint": tb.checkpoint(lambda w: ((w + 0) * (w + 0)).sum()),
}


def through_data(w):
    return lambda: w.data.fill(7)


def through_an_earlier_view(w):
    view = w.data[1:]
    return lambda: view.fill(7)


def through_a_memoryview(w):
    view = memoryview(w.data)
    return lambda: np.asarray(view).fill(7)


def by_replacing_data(w):
    return lambda: setattr(w, "data", np.full(w.shape, 7.0))


def by_replacing_data_that_is_held(w):
    held = w.data
    return lambda: setattr(w, "data", held * 0 + 7)


def by_assignment(w):
    return tb.no_grad()(lambda: w.__setitem__(slice(None), 7.0))


def by_an_operator(w):
    return tb.no_grad()(lambda: w.__imul__(0).__iadd__(7))


def by_an_optimiser(w):
    def step():
        w.grad = w.numpy() - 7
        tb.optim.SGD([w], lr=1.0).step()
        w.grad = None

    return step


ROUTES = [
    through_data, through_an_earlier_view, through_a_memoryview, by_replacing_data,
    by_replacing_data_that_is_held, by_assignment, by_an_operator, by_an_optimiser,
]  # fmt: skip


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("route", ROUTES)
def test_writing_to_a_leaf(route, side):
    start = np.random.default_rng(0).normal(size=(side, side))
    for name, use in USES.items():
        w = tb.Tensor(start, requires_grad=True)
        write = route(w)
        loss = use(w)
        write()
        loss.backward()
        assert_allclose(w.grad, 2 * start, err_msg=name)
        assert_allclose(w.numpy()[-1], 7, err_msg=name)


@pytest.mark.parametrize("side", SIDES)
def test_refilling_a_callers_array_between_uses(side):
    x = tb.Tensor(np.ones((side, side)), requires_grad=True)
    batch, loss = np.empty((side, side)), 0
    for value in (1, 1, 10, 100):
        batch[...] = value
        loss = loss + (x * batch).sum()
    batch[...] = np.nan
    loss.backward()
    assert_array_equal(x.grad, np.full((side, side), 112))


def test_writing_to_indices_masks_and_lists():
    x = tb.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    index, mask, weights, held = np.array([0, 0]), np.array([False, True, False]), [0, 0, 5.0], tb.Tensor([2])
    loss = x[index].sum() + x[mask].sum() + np.where(mask, x, 0).sum() + (x * weights).sum() + x[held].sum()
    index[:], mask[:], weights[2], held[0] = 1, True, 0, 0
    loss.backward()
    assert_array_equal(x.grad, [2, 2, 6])


def test_writing_to_a_result_that_a_rule_needs():
    x = tb.Tensor([0.0, 1.0], requires_grad=True)
    y = np.exp(x)
    loss = (y * y).sum()
    y[0] = 100.0
    y[1] = 100.0
    loss.backward()
    assert_allclose(x.grad, 2 * np.exp([0, 2]))


def test_writing_to_what_vjp_was_given_or_gave():
    x = np.array([0.0, 1.0])
    y, pullback = tb.vjp(lambda x: np.exp(x) * x, x)
    x[:] = y[:] = 9
    pullback(np.ones(2))[0][:] = 9
    assert_allclose(pullback(np.ones(2))[0], [1, 2 * np.e])


@pytest.mark.parametrize("size", [3, 10_000])
def test_results_of_transforms_share_no_memory(size):
    x, v = np.ones(size), np.ones(size)
    arrays = [x, v, *tb.jvp(lambda x: x, (x,), (v,)), tb.vmap(lambda x: x)(x)]
    arrays += tb.vjp(lambda a, b: a + b, x, x)[1](v)
    arrays += tb.grad(lambda a, b: (a + b) @ v, (0, 1))(x, x)
    arrays += tb.vmap(lambda x: [x * 2] * 2)(x)
    for index, array in enumerate(arrays):
        array[...] = index
    assert [array[0] for array in arrays] == list(range(len(arrays)))


def test_writing_to_one_gradient_changes_no_other():
    a, b = (tb.Tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    total = a + b
    total.retain_grad()
    total.backward(np.ones(2))
    a.grad[:] = 5
    assert b.grad.tolist() == total.grad.tolist() == [1, 1]


def test_held_data_follows_the_tensor():
    w = tb.Tensor([1.0, 2.0], requires_grad=True)
    held = w.data
    (w * w).sum().backward()
    with tb.no_grad():
        w -= w.grad
        w[0] = 4
    assert held.tolist() == [4, -2]
    held[1] = 3
    assert (w * 1).tolist() == [4, 3]


def test_writing_to_a_value():
    a = tb.Value(3.0)
    scalar, array = a * a + a**2, (a * tb.Tensor([1.0]) * a).sum()
    a.data = 100.0
    scalar.backward()
    array.backward()
    assert a.grad == 18
