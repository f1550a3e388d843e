"""Threads, forks, interrupts, caches and memory."""

import _thread
import gc
import os
import queue
import random
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_bp as tb

pytest.importorskip("llvmlite")
from tinygrad_bp.jit import backend, recorder
from tinygrad_bp.jit.native import blueprint, machine

F = tb.nn.functional
SMALL, LARGE = (5, 7, 3), (200, 160, 3)  # the second is shared among threads


def trainer(sizes, seed=0):
    tb.manual_seed(seed)
    model = tb.nn.Sequential(tb.nn.MLP(list(sizes)), tb.nn.Dropout(0.1))
    optimizer = tb.optim.Adam(model.parameters(), 0.01)

    @tb.compile
    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    draw = np.random.default_rng(seed)
    batches = draw.normal(size=(12, 48, sizes[0])), draw.integers(0, 3, (12, 48))
    assert step.prepare(batches[0][0], batches[1][0])
    return model, optimizer, step, batches


def losses(sizes, seed=0):
    _, _, step, batches = trainer(sizes, seed)
    return step.scan(*batches).tolist()


@pytest.mark.parametrize("sizes", [SMALL, LARGE])
def test_threads_training_separate_models_get_the_serial_results(sizes):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(losses, [sizes] * 6, range(6))) == [losses(sizes, seed) for seed in range(6)]


@pytest.mark.parametrize("sizes", [SMALL, LARGE])
def test_threads_share_one_compiled_prediction(sizes):
    model, _, _, (xs, _) = trainer(sizes)
    predict = tb.no_grad()(model.eval())
    compiled = tb.compile(predict)

    def work(at):
        return [compiled(xs[at]).numpy() for _ in range(30)], compiled.report()

    with ThreadPoolExecutor(4) as pool:
        for x, (results, report) in zip(xs, pool.map(work, range(len(xs)))):
            np.testing.assert_allclose(results, [predict(x).numpy()] * 30, rtol=1e-12, atol=1e-14)
            assert "compiled" in report


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_trains_on():
    _, _, step, batches = trainer(LARGE)
    step.scan(*batches)  # the helper threads are now running, and the child will not have them
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads, which is the point
        child = os.fork()
    if not child:
        try:
            os.write(writer, step.scan(*batches).numpy().tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert pipe.read() == step.scan(*batches).numpy().tobytes()
    os.waitpid(child, 0)


@pytest.mark.parametrize("sizes", [SMALL, LARGE])
def test_the_draft_and_the_final_code_give_the_same_bits(sizes, monkeypatch):
    backend.blueprint.cache_clear()
    draft = losses(sizes)
    backend.blueprint.cache_clear()
    monkeypatch.setattr(blueprint, "DRAFT_CYCLES", 0)
    assert losses(sizes) == draft


def test_the_thread_count_is_obeyed(monkeypatch):
    expected = losses(LARGE)
    assert ("threads" in trainer(LARGE)[2].report()) == (machine.host().threads > 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert "threads" not in trainer(LARGE)[2].report()
    assert losses(LARGE) == expected


def test_a_second_model_of_one_shape_compiles_nothing():
    losses(SMALL, seed=1)
    compilations = machine.compiled.cache_info().misses
    losses(SMALL, seed=2)
    assert machine.compiled.cache_info().misses == compilations


def test_a_longer_recurrence_has_no_more_kernels():
    def kernels(length):
        def loss(w, xs):
            h = xs[0]
            for x in xs:
                h = np.tanh(h @ w + x)
            return np.sum(h)

        gradient = tb.compile(tb.grad(loss))
        assert gradient.prepare(np.eye(20), np.ones((length, 4, 20)))
        (signature,) = gradient._cache.signatures.values()
        return len({launch.kernel for launch in signature.replays[0].executable.blueprint.launches})

    assert kernels(100) == kernels(10)


@pytest.mark.parametrize("through", [np.abs, np.sort], ids=["native", "with a NumPy step"])
def test_an_interrupt_stops_a_scan_at_a_whole_step(through):
    a, b = tb.Tensor(np.zeros(50_000)), tb.Tensor(np.zeros(3))

    @tb.compile
    def step(x):
        a.data += x
        b.data = through(b.data + x)

    ones = np.ones(20_000_000)
    assert step.prepare(ones[0])
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        step.scan(ones)
    assert 0 < b.data[0] < len(ones)
    assert set(a.data) == set(b.data)


def test_steps_leave_nothing_behind():
    _, _, step, (xs, labels) = trainer(SMALL)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(3):
            for _ in range(1000):
                step(xs[0], labels[0])
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 2000


def test_a_dropped_function_frees_its_model_and_arena_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        model, optimizer, step, batches = trainer(SMALL)
        step.scan(*batches)
        (signature,) = step._cache.signatures.values()
        watched = [weakref.ref(model), weakref.ref(signature.replays[0].executable.arena)]
        del model, optimizer, step, signature
        assert [reference() for reference in watched] == [None, None]
    finally:
        gc.enable()


def test_past_the_size_limit_it_stays_eager(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_STEPS", 50)
    f = tb.compile(lambda x: sum(x * k for k in range(100)))
    with pytest.warns(RuntimeWarning, match="more than 50 array operations"):
        assert f(np.ones(2)).tolist() == [4950, 4950]


@pytest.mark.parametrize("disturbed, compiles", [([1, 0, 1, 1, 0], True), ([1] * 30, False)])
def test_another_threads_random_numbers_do_not_keep_a_function_eager(disturbed, compiles):
    requests, replies = queue.SimpleQueue(), queue.SimpleQueue()

    def bystander():
        turns = iter(disturbed)
        while requests.get():
            replies.put(next(turns) and random.random())

    def f(x):
        requests.put(True)
        replies.get()
        return x + 1

    threading.Thread(target=bystander, daemon=True).start()
    assert tb.compile(f, quiet=True).prepare(np.ones(2)) == compiles
    requests.put(False)
