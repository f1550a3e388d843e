import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp import nn

X = np.random.default_rng(0).normal(size=(2500, 3))


def test_blocks_give_the_outputs_of_one_call():
    model = nn.MLP([3, 4, 2])
    for batch_size in (None, 7, 10**6):
        assert_allclose(tb.predict(model, X, batch_size), model(X).numpy(), atol=1e-14)
    assert tb.predict(model, X[:0]).shape == (0, 2)


def test_a_vector_is_one_example_or_one_feature():
    model = nn.MLP([3, 4, 2])
    assert np.array_equal(tb.predict(model, X[0]), tb.predict(model, X[:1])[0])
    assert tb.predict(nn.MLP([1, 4, 2]), X[0]).shape == (3, 2)


def test_eval_mode_is_used_and_each_mode_restored():
    model = nn.Sequential(nn.Dropout(0.5), nn.Dropout(0.5).eval())
    out = tb.predict(model, X)
    assert np.array_equal(out, X) and out.flags.writeable and not np.shares_memory(out, X)
    with pytest.raises(ZeroDivisionError):
        tb.predict(nn.Sequential(model, lambda x: 1 / 0), X)
    assert [module.training for module in model.modules()] == [True, True, False]


def test_an_overridden_train_method_is_respected():
    class AlwaysOn(nn.Dropout):
        def train(self, mode=True):
            return super().train(True)

    assert (tb.predict(nn.Sequential(AlwaysOn(0.5)), X) == 0).any()


def test_a_thread_that_finishes_does_not_end_eval_mode_for_another():
    entered, finished, results = threading.Event(), threading.Event(), []

    def gate(x):
        if threading.current_thread() is slow:
            entered.set()
            finished.wait(10)
        else:
            slow.start()
            entered.wait(10)
        return x

    model = nn.Sequential(gate, nn.Dropout(0.5))
    slow = threading.Thread(target=lambda: results.append(tb.predict(model, X[:50])))
    tb.predict(model, X[:50])
    finished.set()
    slow.join()
    assert np.array_equal(results[0], X[:50]) and model[1].training


def test_memory_is_bounded():
    model, x = nn.MLP([16, 256, 1]), np.ones((100_000, 16), np.float32)
    tracemalloc.start()
    tb.predict(model, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # the hidden layer for all the rows is 205 MB, and x in float64 is 13 MB


def test_what_is_not_a_prediction():
    with pytest.raises(TypeError, match="nn.Module"):
        tb.predict(np.tanh, X)
    with pytest.raises(ValueError, match="returned a tuple"):
        tb.predict(nn.Sequential(lambda x: (x, x)), X)
    with pytest.raises(ValueError, match=r"returned shape \(3,\)"):
        tb.predict(nn.Sequential(lambda x: x.sum(axis=0)), X)
