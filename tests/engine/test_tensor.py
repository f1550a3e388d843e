"""What a Tensor promises: its data, its gradient, assignment, and how values leave the graph."""

import copy
import math
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb


def leaf(data, **options):
    return tb.Tensor(data, requires_grad=True, **options)


def test_a_tensor_copies_its_data():
    data = np.array([1.0, 2.0])
    x = tb.Tensor(data)
    data[0] = 9
    x.numpy()[1] = 9
    assert_array_equal(x.data, [1, 2])


@pytest.mark.parametrize("data", [[1j], ["a"], [None], np.ma.array([1.0, 2.0], mask=[0, 1])])
def test_data_that_is_not_real_numbers_is_refused(data):
    with pytest.raises(TypeError):
        tb.Tensor(data)
    with pytest.raises(TypeError):
        leaf([1.0]) * data


def test_integers_become_floats_when_a_gradient_is_required_unless_the_dtype_is_forced():
    assert leaf([1, 2]).dtype == np.float64
    assert tb.Tensor([1, 2]).dtype == np.int64
    with pytest.raises(TypeError, match="float dtype"):
        leaf([1, 2], dtype=int)


def test_big_endian_and_read_only_arrays_are_like_any_other():
    data = np.array([1.0, 2.0], ">f8")
    data.flags.writeable = False
    x = leaf(data)
    (x * data).sum().backward()
    x.data -= x.grad
    assert_array_equal(x.data, [0, 0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0, 2)])
def test_grad_is_a_writable_array_like_its_tensor(dtype, shape):
    x = leaf(np.ones(shape, dtype))
    assert x.grad is None
    (x * np.float64(2)).sum().backward()
    assert type(x.grad) is np.ndarray and x.grad.shape == shape and x.grad.dtype == dtype
    x.grad *= 2
    assert_array_equal(x.grad, np.full(shape, 4))


def test_float32_is_not_widened_by_python_numbers_or_values():
    x = leaf([1.0, 2.0], dtype=np.float32)
    assert (np.tanh(2.5 * x + 1) ** 2 / 3 * tb.Value(2.0)).mean().dtype == np.float32


def test_leaf_gradients_accumulate_until_cleared():
    x = leaf([1.0, 2.0])
    for _ in range(2):
        (x * x).sum().backward()
    assert_array_equal(x.grad, [4, 8])
    x.grad = None
    x.sum().backward()
    assert_array_equal(x.grad, [1, 1])


def test_a_second_backward_says_what_was_freed_and_changes_nothing():
    x = leaf([1.0, 2.0])
    hidden = x * x
    hidden.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        (hidden.sum() + x.sum()).backward()
    assert_array_equal(x.grad, [2, 4])


def test_retain_graph_and_retain_grad():
    x = leaf([1.0, 2.0])
    hidden, other = x * x, x + 1
    hidden.retain_grad()
    loss = (3 * hidden + other).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_array_equal(hidden.grad, [6, 6])
    assert_array_equal(x.grad, [14, 26])
    assert other.grad is None


def test_backward_checks_what_it_is_given():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError, match="single number"):
        (x * 2).backward()
    with pytest.raises(ValueError, match="shape"):
        (x * 2).backward(np.ones(3))
    with pytest.raises(RuntimeError, match="requires_grad"):
        tb.Tensor(1.0).backward()
    with pytest.raises(RuntimeError, match="inside a transform"):
        tb.grad(lambda y: y.backward())(1.0)
    (x * 2).backward([1, 10])
    assert_array_equal(x.grad, [2, 20])


def test_data_is_read_only_on_a_result():
    y = leaf([1.0, 2.0]) * 2
    with pytest.raises(ValueError, match="read-only"):
        y.data[0] = 0
    with pytest.raises(ValueError, match="read-only"):
        y.data = np.zeros(2)


def test_detach_stops_the_gradient():
    x = leaf(3.0)
    (x * x.detach()).backward()
    assert x.grad == 3
    assert tb.grad(tb.grad(lambda y: y * y * y.detach()))(3.0) == 6


def test_pytorch_spellings_work_or_name_ours():
    x = leaf(np.ones((2, 3, 4)))
    assert x.sum(dim=1, keepdim=True).shape == (2, 1, 4)
    with pytest.raises(TypeError, match="reshape"):
        x.view(6, 4)
    with pytest.raises(ValueError, match="swapaxes"):
        x.transpose(1, 2)


# Assignment


def test_assignment_and_in_place_operators_are_differentiated():
    x, v = leaf([1.0, 2.0, 3.0]), leaf(5.0)
    y = x * x
    before = y.sum()
    y[1] = v
    y *= x
    y[2] += v
    (y.sum() + before).backward()
    assert_array_equal(y.data, [1, 10, 32])
    assert_array_equal(x.grad, [5, 9, 33])
    assert v.grad == 3


def test_a_leaf_changes_in_place_only_under_no_grad():
    x = leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        x[0] = 5
    with pytest.raises(RuntimeError, match="no_grad"):
        x += 1
    assert_array_equal(x.numpy(), [1, 2])
    with tb.no_grad():
        x[0] = 5
        x += 1
    assert_array_equal(x.data, [6, 3])
    assert x.is_leaf and x.requires_grad


def test_a_result_is_not_cut_from_its_graph_under_no_grad():
    def attempt(x):
        y = x * 2
        with tb.no_grad(), pytest.raises(RuntimeError, match="cut it from its graph"):
            y[0] = 0
        return y

    assert_array_equal(attempt(leaf([1.0, 2.0])).data, [2, 4])
    assert_array_equal(tb.jvp(attempt, (np.ones(2),), (np.ones(2),))[1], [2, 2])


def test_indexing_reshape_and_transpose_behave_as_copies():
    y = tb.Tensor(np.zeros((2, 2)))
    parts = [y[0], y.reshape(4), y.T, y[...], y.copy(), y.detach(), tb.Tensor(y)]
    for part in parts:
        part[0] = 1
    assert not y.numpy().any()
    y[1, 1] = 7
    assert all(7 not in part for part in parts)
    with pytest.raises(TypeError, match=r"y\[i, j\]"):
        y[0][1] = 1


def test_a_refused_assignment_changes_nothing():
    y, counts = tb.Tensor([1.0, 2.0]), tb.Tensor([1, 2])
    with pytest.raises(ValueError):
        y[:] = np.ones(3)
    with pytest.raises(IndexError):
        y[2] = 0
    with pytest.raises(ValueError, match="in-place"):
        y += np.ones((2, 2))
    with pytest.raises(TypeError, match="lose the gradient"):
        counts[0] = leaf(1.5)
    assert y.tolist() == counts.tolist() == [1, 2]


@pytest.mark.parametrize("transform", [tb.grad, tb.vmap, lambda f: lambda x: tb.jvp(f, (x,), (x,))])
def test_a_transform_cannot_leak_into_an_outside_tensor(transform):
    buffer = tb.Tensor([0.0])

    def add(x):
        buffer.__iadd__(x.sum())

    def assign(x):
        buffer[0] = x.sum()

    for f in (add, assign):
        with pytest.raises(RuntimeError, match="outside a transform"):
            transform(f)(np.ones(2))
    assert buffer.is_leaf and buffer.tolist() == [0]


# Leaving the graph


def store(t):
    np.zeros(2)[0] = t


def add_to_array(t):
    total = np.zeros(())
    total += t


EXITS = [np.asarray, float, math.exp, store, add_to_array, lambda t: np.sum([t, t]), tb.Tensor, np.float64]


@pytest.mark.parametrize("leave", EXITS)
def test_nothing_leaves_the_graph_silently(leave):
    attempts = [
        lambda: leave(leaf(2.0)),
        lambda: leave(leaf(2.0) * 2),
        lambda: tb.grad(leave)(2.0),
        lambda: tb.jvp(leave, (2.0,), (1.0,)),
        lambda: tb.grad(lambda x: tb.vmap(leave)(x).sum())(np.ones(2)),
    ]
    for attempt in attempts:
        with pytest.raises((TypeError, ValueError)) as caught:
            attempt()
        assert "gradient" in f"{caught.value} {caught.value.__cause__}"


@pytest.mark.parametrize("retain_graph", [False, True])
def test_values_can_be_read_on_purpose_or_once_backward_is_done(retain_graph):
    loss = leaf(2.0) * 2
    assert (loss.item(), loss.numpy(), f"{loss:.3f}") == (4, 4, "4.000")
    with tb.no_grad():
        assert float(loss) == 4
    loss.backward(retain_graph=retain_graph)
    assert float(loss) == 4


def test_an_unsupported_function_is_named():
    with pytest.raises(TypeError, match="fft"):
        np.fft.fft(leaf([1.0, 2.0]))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_of_a_leaf_is_a_separate_leaf(duplicate):
    x = leaf([1.0, 2.0], dtype=np.float32, name="x")
    x.sum().backward()
    twin = duplicate(x)
    twin.data[0] = 5
    (twin * twin).sum().backward()
    assert (twin.name, twin.dtype, twin.grad.tolist()) == ("x", np.float32, [11, 5])
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [1, 1])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_result_stays_in_the_graph(duplicate):
    x = leaf(3.0)
    duplicate(x * x).backward()
    assert x.grad == 6
    assert tb.grad(lambda p: duplicate(p)["w"] ** 2)({"w": 3.0}) == {"w": 6}


def test_a_value_inside_a_transform_cannot_be_pickled():
    with pytest.raises(TypeError, match="out of the graph"):
        tb.grad(lambda x: pickle.loads(pickle.dumps(x)))(1.0)


# no_grad and threads


def test_no_grad_is_a_context_and_a_decorator_and_ends_on_an_error():
    x = leaf(1.0)
    double = tb.no_grad()(lambda: x * 2)
    assert not double().requires_grad and not double().requires_grad
    with pytest.raises(KeyError), tb.no_grad():
        raise KeyError
    assert (x * 2).requires_grad


def test_no_grad_belongs_to_its_thread():
    x, a, seen = leaf(1.0), tb.Value(1.0), []
    thread = threading.Thread(target=lambda: seen.extend([(x * 2).requires_grad, bool((a * a)._prev)]))
    with tb.no_grad():
        thread.start()
        thread.join()
        assert not (a * a)._prev
    assert seen == [True, True]


def test_transforms_interleaved_in_threads_stay_apart():
    barrier, results = threading.Barrier(3, timeout=20), {}

    def cube(x):
        barrier.wait()
        return x**3 + 0 * tb.randn()

    def work(k):
        results[k] = tb.vmap(tb.grad(tb.grad(cube)))(np.full(k, float(k)))

    threads = [threading.Thread(target=work, args=(k,)) for k in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in (1, 2, 3):
        assert_allclose(results[k], np.full(k, 6 * k), strict=False)
        assert results[k].shape == (k,)
