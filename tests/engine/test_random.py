"""The counter-based generator."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.engine.random import random_state


def test_a_seed_fixes_the_draws_and_leaves_numpy_alone():
    before = np.random.get_state()[1].copy()
    draws = []
    for seed in (1, 1, 2):
        tb.manual_seed(seed)
        draws.append(tb.randn(3).tolist() + tb.randn(3).tolist())
    assert draws[0] == draws[1]
    assert len(set(draws[0] + draws[2])) == 12
    assert_array_equal(np.random.get_state()[1], before)


def test_the_stream_is_splitmix64():
    random_state().data = np.array([0], np.uint64)
    words = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert tb.rand(3).tolist() == [(word >> 11) / 2**53 for word in words]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype):
    stats = pytest.importorskip("scipy.stats")
    tb.manual_seed(0)
    uniform, normal = tb.rand(20000, dtype=dtype).numpy(), tb.randn(20000, dtype=dtype).numpy()
    assert uniform.dtype == normal.dtype == dtype
    assert 0 <= uniform.min() and uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 0.01 < stats.kstest(normal, "norm").pvalue
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.03
    assert stats.chisquare(np.bincount(tb.randint(-2, 3, 5000).numpy() + 2, minlength=5)).pvalue > 0.01


def test_shapes_and_bad_arguments():
    assert tb.randn().shape == () and tb.randn(2, 0).shape == tb.rand((2, 0)).shape == (2, 0)
    assert tb.randint(5, (2, 3)).shape == (2, 3)
    assert tb.randn_like(np.ones(2, np.float32)).dtype == np.float32
    assert tb.randn(2, requires_grad=True).requires_grad
    for draw in (lambda: tb.rand(-1), lambda: tb.randn(2, dtype=int), lambda: tb.randint(3, 3)):
        with pytest.raises(ValueError):
            draw()


def test_another_thread_does_not_disturb_the_stream():
    tb.manual_seed(0)
    expected = tb.rand(2).tolist()
    tb.manual_seed(0)
    thread = threading.Thread(target=lambda: (tb.manual_seed(5), tb.rand(9)))
    thread.start()
    thread.join()
    assert tb.rand(2).tolist() == expected


def test_under_vmap_each_example_draws_as_in_a_loop():
    tb.manual_seed(0)
    expected = [[tb.rand(4).tolist() for _ in range(3)] for _ in range(2)]
    tb.manual_seed(0)
    noisy = tb.grad(lambda x: (x * tb.rand(4)).sum())
    assert tb.vmap(tb.vmap(noisy))(np.zeros((2, 3, 4))).tolist() == expected
