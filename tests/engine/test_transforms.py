"""grad, vjp, jvp, vmap, jacobian, hessian and hvp: alone, on trees, and nested in every order."""

import collections
import itertools
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.engine import jacobians
from tinygrad_bp.engine.substitution import substituted
from tinygrad_bp.ops.record import Op

rng = np.random.default_rng(0)
W, X, V = rng.normal(size=(3, 3)), rng.normal(size=3), rng.normal(size=3)
MODES = ["forward", "reverse"]
running_sum = tb.primitive("running_sum", np.cumsum, lambda g, out, x: np.triu(np.ones((3, 3))) @ g)


def net(x):
    y = np.tanh(W @ x)[[0, 0, 2]] * x[1]
    y[0] = np.exp(x[2] / 2)
    return running_sum(y) * np.concatenate([x[:2], np.ones(1)]) + y.max()


def slope(f, x, v, h=1e-3):
    return (8 * (f(x + h * v) - f(x - h * v)) - f(x + 2 * h * v) + f(x - 2 * h * v)) / (12 * h)


def differences(f, x):
    return np.stack([slope(f, x, v) for v in np.eye(3)], axis=-1)


# Each maps a function of 3 numbers to another, beside a way to get the same without that transform.
TRANSFORMS = {
    "grad": (lambda f: tb.grad(lambda x: f(x) @ V), lambda f: lambda x: V @ differences(f, x)),
    "vjp": (lambda f: lambda x: tb.vjp(f, x)[1](x)[0], lambda f: lambda x: x @ differences(f, x)),
    "jvp": (lambda f: lambda x: tb.jvp(f, (x,), (x,))[1], lambda f: lambda x: slope(f, x, x)),
    "jacobian forward": (
        lambda f: lambda x: V @ tb.jacobian(f, mode="forward")(x),
        lambda f: lambda x: V @ differences(f, x),
    ),
    "jacobian reverse": (
        lambda f: lambda x: tb.jacobian(f, mode="reverse")(x) @ V,
        lambda f: lambda x: slope(f, x, V),
    ),
    "vmap": (
        lambda f: lambda x: V[:2] @ tb.vmap(f)(np.stack([x, x * x])),
        lambda f: lambda x: V[0] * f(x) + V[1] * f(x * x),
    ),
    "checkpoint": (tb.checkpoint, lambda f: f),
    "fixed_point": (
        lambda f: lambda x: tb.fixed_point(lambda y, target: y / 1000 + target, 0.0, f(x), tol=0),
        lambda f: lambda x: f(x) / 0.999,
    ),
}


@pytest.mark.parametrize("outer", TRANSFORMS)
def test_transforms_nest_in_every_order(outer):
    transform, oracle = TRANSFORMS[outer]
    for names in [(), *itertools.product(TRANSFORMS), *itertools.permutations(["jvp", "vmap", "vjp"], 2)]:
        f = net
        for name in names:
            f = TRANSFORMS[name][0](f)
        result = transform(f)(X)
        assert type(result) is np.ndarray
        assert_allclose(result, oracle(f)(X), rtol=1e-6, atol=1e-7, err_msg=str(names))
        with tb.no_grad():
            assert_array_equal(transform(f)(X), result)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_derivative_can_be_part_of_a_loss(name):
    def loss(scale, x):
        return TRANSFORMS[name][0](lambda y: net(scale * y))(x) @ V

    scale, x = tb.Tensor(V, requires_grad=True), tb.Tensor(X, requires_grad=True)
    loss(scale, x).backward()
    assert_allclose(scale.grad, differences(lambda s: loss(s, X), V), rtol=1e-6, atol=1e-8)
    assert_allclose(x.grad, differences(lambda y: loss(V, y), X), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_compile(name):
    f = TRANSFORMS[name][0](TRANSFORMS["grad"][0](net))
    compiled = tb.compile(f)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if name == "fixed_point" else "error")  # its loop stays eager
        for scale in (1.0, 0.5, -0.7, 1.3):
            assert_allclose(compiled(scale * X), f(scale * X), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_float32_stays_float32(name):
    f = TRANSFORMS[name][0](lambda x: np.sin(x) * 2.5)
    assert tb.grad(lambda x: f(x).sum())(np.float32(X)).dtype == np.float32
    assert name.split()[0] in ("jacobian", "vmap") or f(np.float32(X)).dtype == np.float32


def test_nested_derivatives_keep_their_variables_apart():
    derivatives = [
        tb.grad,
        lambda f: lambda x: tb.jvp(f, (x,), (1.0,))[1],
        lambda f: tb.jacobian(f, mode="forward"),
    ]
    for outer, inner in itertools.product(derivatives, repeat=2):
        assert outer(lambda x, inner=inner: x * inner(lambda y: x + y)(x))(2.0) == 1


def test_no_grad_inside_a_transform_makes_a_constant():
    def f(x):
        with tb.no_grad():
            frozen = x * x
        return frozen * x

    assert tb.grad(f)(3.0) == tb.jvp(f, (3.0,), (1.0,))[1] == 9
    assert tb.vmap(tb.grad(f))(np.array([3.0])) == 9


# Trees and arguments

Pair = collections.namedtuple("Pair", "left right")


def test_grad_on_trees():
    def f(tree, scale, shift=0):
        return tree["p"].left.sum() * tree["p"].right * scale + shift, "left" in Pair._fields

    tree = {"p": Pair(np.ones(2), 3), "unused": [1.0, None]}
    (value, extra), (gradient, slope) = tb.value_and_grad(f, (0, 1), has_aux=True)(tree, 2.0, shift=1)
    assert (value, extra, slope, gradient["p"].right, gradient["unused"]) == (13, True, 6, 4, [0, None])
    assert type(value) is type(slope) is float and gradient["p"].left.tolist() == [6, 6]


def test_tangents_and_cotangents_are_matched_by_key():
    f = lambda p: {"sum": p["a"] + 2 * p["b"], "same": p["a"], "again": p["a"], "constant": 1}
    point = {"a": 1.0, "b": 1.0}
    assert tb.jvp(f, (point,), ({"b": 10, "a": 1},))[1] == {"sum": 21, "same": 1, "again": 1, "constant": 0}
    assert tb.vjp(f, point)[1]({"constant": 7, "again": 100, "same": 10, "sum": 1}) == ({"a": 111, "b": 2},)
    assert tb.jvp(lambda x: (x * x, x + 1), (3.0,), (1.0,), has_aux=True) == (9, 6, 4)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: tb.grad(np.sin)(X), TypeError, "one number"),
        (lambda: tb.grad(lambda x: None)(X), TypeError, "one number"),
        (lambda: tb.grad(np.sum, argnums=1)(X), TypeError, "argnums"),
        (lambda: tb.grad(np.sum, argnums=(0, -1))(X), ValueError, "twice"),
        (lambda: tb.grad(np.sum, has_aux=True)(X), TypeError, "pair"),
        (lambda: tb.grad(np.sum)(1j), TypeError, "complex"),
        (lambda: tb.jvp(np.sin, X, V), TypeError, r"\(x,\)"),
        (lambda: tb.jvp(np.sin, (X,), (1.0,)), ValueError, "shape"),
        (lambda: tb.jvp(np.add, (X, X), (V,)), ValueError, "nested like"),
        (lambda: tb.vjp(np.sin, X)[1](W), ValueError, "shape"),
        (lambda: tb.jacobian(np.sin, mode="fast"), ValueError, "mode"),
        (lambda: tb.vmap(np.add)(X, np.ones(2)), ValueError, r"\[2, 3\]"),
        (lambda: tb.vmap(np.add, None)(X, X), ValueError, "at least one"),
        (lambda: tb.vmap(np.add)(X, 1.0), ValueError, "None in in_axes"),
        (lambda: tb.vmap(np.add, (0,))(X, X), ValueError, "in_axes"),
        (lambda: tb.vmap(np.sin, out_axes=None)(X), ValueError, "differs"),
        (lambda: tb.vmap(lambda x: x if x > 0 else -x)(X), TypeError, "np.where"),
        (lambda: tb.vmap(lambda x: x[x > 0])(W), TypeError, "depends on the data"),
        (lambda: tb.vmap(lambda x: setattr(tb.Tensor(0.0), "data", x))(X), RuntimeError, "under vmap"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_substitution_is_undone_even_by_an_error():
    w = tb.Tensor(2.0, requires_grad=True)

    def f(value, fail=False):
        with substituted([w], [value]):
            return {False: w * w}[fail]

    assert tb.vmap(tb.grad(f))(X).tolist() == (2 * X).tolist()
    with pytest.raises(KeyError):
        tb.jvp(lambda value: f(value, True), (1.0,), (1.0,))
    (w * w).backward()
    assert (type(w), w.item(), w.grad) == (tb.Tensor, 2, 4)


# vmap


def assigned(key):
    def f(a, b):
        y = tb.Tensor(np.zeros((3, 3))) + a
        y[key] = b[0, 0]
        y[2] = b[1]
        return y

    return f


BINARY = {
    "broadcast": lambda a, b: a[0] * b + a[0, 0] - b[:, None, :1],
    "matmul": np.matmul,
    "matrix-vector": lambda a, b: a @ b[0] + a[0] @ b + a[1] @ b[1],
    "outer": lambda a, b: a[:, :1] @ b[:1],
    "stacked": lambda a, b: np.stack([a, a * a]) @ b + a @ np.stack([b, b * b]),
    "einsum": lambda a, b: np.einsum("ij,kj->ki", a, b),
    "reductions": lambda a, b: a.max(axis=0) * b.min() + (a * b).sum(axis=-1, keepdims=True),
    "shapes": lambda a, b: np.broadcast_to(a.T.reshape(-1), (2, 9)) * b.ravel(),
    "join": lambda a, b: np.concatenate([a, b[:, ::-2]], axis=1),
    "take rows": lambda a, b: a[np.argmax(b, axis=0)],
    "take columns": lambda a, b: a[:, np.argsort(b)] * b,
    "take one": lambda a, b: a[np.argmax(b[0]), -1],
    "assign": assigned((0, slice(1, None))),
    "assign gathered": assigned([1, 1, 0]),
    "windows": lambda a, b: np.lib.stride_tricks.sliding_window_view(a, 2, axis=-1) * b[0, 0],
    "solve": np.linalg.solve,
    "fused": lambda a, b: tb.logsumexp(a * b, axis=0),
    "primitive": lambda a, b: running_sum(a[0] * b[1]),
}


@pytest.mark.parametrize("name", BINARY)
def test_vmap_agrees_with_a_loop(name):
    f = BINARY[name]
    loss = lambda a, b: np.sum(np.sin(f(a, b)))
    a, b = np.random.default_rng(1).normal(size=(2, 4, 3, 3))
    for axes in [(0, 0), (0, None), (None, 0)]:
        args = [x[0] if axis is None else x for x, axis in zip((a, b), axes)]
        examples = [[tb.Tensor(x if axis is None else x[i]) for x, axis in zip(args, axes)] for i in range(4)]
        boxed = [tb.Tensor(x) for x in args]
        assert_allclose(tb.vmap(f, axes)(*boxed), [f(*example).numpy() for example in examples], strict=True)
        looped = np.array([tb.grad(loss, (0, 1))(*example) for example in examples]).swapaxes(0, 1)
        assert_allclose(tb.vmap(tb.grad(loss, (0, 1)), axes)(*args), looped, atol=1e-12)
        whole = tb.grad(lambda a, b, axes=axes: tb.vmap(loss, axes)(a, b).sum(), (0, 1))(*args)
        for found, each, axis in zip(whole, looped, axes):
            assert_allclose(found, each.sum(0) if axis is None else each, atol=1e-12)
    assert tb.vmap(f)(a[:0], b[:0]).shape == tb.vmap(f)(a, b)[:0].shape


def test_vmap_axes_and_trees():
    f = lambda p, text, shift: {"y": p["w"] * p["x"] + shift, "same": [p["w"], len(text)]}
    mapped = tb.vmap(f, ({"w": None, "x": -1}, None), {"y": 1, "same": [None, 0]})
    result = mapped({"x": W[:, :2], "w": X}, "text", shift=np.arange(2))
    assert_allclose(result["y"], X[:, None] * W[:, :2] + np.arange(2))
    assert_array_equal(result["same"][0], X)
    assert result["same"][1].tolist() == [4, 4]


def test_a_fused_operation_keeps_its_own_rule_under_vmap_and_jvp():
    kernel = lambda x: np.sqrt(np.sum(x * x))  # differentiating this gives NaN at 0
    length = Op("length", kernel, lambda g, out, x: g * x / np.where(out == 0, 1, out), fused=True)
    rows = np.array([[0.0, 0.0], [3.0, 4.0]])
    assert_allclose(tb.grad(lambda x: tb.vmap(length)(x).sum())(rows), [[0, 0], [0.6, 0.8]])
    assert_allclose(tb.jvp(tb.vmap(length), (rows,), (np.ones((2, 2)),))[1], [0, 1.4])


# Jacobians


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("chunk_bytes", [1, 700, 1 << 20])
def test_jacobian_of_trees_in_any_chunks(mode, chunk_bytes, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", chunk_bytes)
    f = lambda p, c: ({"y": p[0] @ p[1] * c, "x": p[1], "one": 1, "none": p[2]}, c)
    blocks, extra = tb.jacobian(f, (0, 1), has_aux=True, mode=mode)([W, X, np.ones(0)], 2.0)
    (dw, dx, empty), dc = blocks["y"]
    assert_allclose(dw, 2 * np.einsum("ij,k->ijk", np.eye(3), X), strict=True)
    assert_allclose(dx, 2 * W)
    assert_allclose(dc, W @ X, strict=True)
    assert_array_equal(blocks["x"][0][1], np.eye(3))
    assert_array_equal(blocks["x"][0][0], np.zeros((3, 3, 3)), strict=True)
    assert (extra, blocks["one"][1], empty.shape, blocks["none"][0][0].shape) == (2, 0, (3, 0), (0, 3, 3))


def test_jacobian_calls_the_function_once_and_picks_the_cheaper_mode():
    calls, directions = [], []

    def rule(g, out, x):
        directions.append(len(g._value))
        return g

    spy = tb.primitive("spy", lambda x: calls.append(1) or x, rule, elementwise=True)
    tb.jacobian(lambda x: spy(x[0] * np.ones(50)))(X)
    tb.jacobian(lambda x: spy(x)[:2])(np.ones(50))
    assert (len(calls), directions) == (2, [3, 2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "f", [np.sqrt, lambda x: np.sqrt(x @ np.ones((1, 1))), lambda x: np.sqrt(x) @ np.ones((1, 1))]
)
def test_an_infinite_slope_spoils_no_other_entry(f, mode):
    x, expected = np.array([[0.0], [4.0]]), [[np.inf, 0], [0, 0.25]]
    jacobian = tb.jacobian(f, mode=mode)
    compiled = tb.compile(jacobian)
    for _ in range(3):
        compiled(x + 1)
    for found in (jacobian(x), tb.vmap(jacobian)(x[None]), compiled(x)):
        assert_array_equal(found.reshape(2, 2), expected)
    assert_array_equal(tb.hessian(lambda x: f(x).sum())(x).reshape(2, 2), [[-np.inf, 0], [0, -1 / 32]])


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_jacobian_is_refused_before_it_is_allocated():
    def attempt():
        with pytest.raises(MemoryError, match="100,000 x 100,000.*74.5 GiB"):
            tb.jacobian(np.sin)(np.ones(100_000))

    assert peak_bytes(attempt) < 10e6
    with pytest.raises(MemoryError):
        tb.hessian(np.sum, max_bytes=70)(X)


@pytest.mark.parametrize("mode", MODES)
def test_a_wide_middle_does_not_multiply_the_memory(mode):
    f = lambda x: np.sin(x[:, None] * np.ones(500)).sum(axis=1)  # 200 directions at once would take 160 MB
    assert peak_bytes(lambda: tb.jacobian(f, mode=mode)(np.ones(200))) < 3 * jacobians.CHUNK_BYTES


def test_jvp_keeps_no_graph():
    def f(x):
        for _ in range(100):
            x = np.sin(x)
        return x

    x = np.ones(10_000)
    assert peak_bytes(lambda: tb.jvp(f, (x,), (x,))) < 12 * x.nbytes


def test_hessian_and_hvp():
    f = lambda x: net(x) @ V
    hessian = tb.hessian(f)(X)
    assert_allclose(hessian, differences(tb.grad(f), X), rtol=1e-7)
    assert_allclose(tb.hvp(f, (X,), (V,)), hessian @ V)
    assert_allclose(np.tensordot(V, tb.hessian(net)(X), 1), hessian)
    g = lambda a, b: a * a * b
    assert tb.hessian(g, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))
    assert tb.hvp(g, (2.0, 3.0), (1.0, 10.0)) == (46, 4)
    assert_array_equal(tb.hessian(np.sum)(X), np.zeros((3, 3)))
