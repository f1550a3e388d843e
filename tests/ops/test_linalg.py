"""Products and np.linalg beyond their rows in the table: einsum's grammar, layouts, types and errors."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.ops.products import contract
from tinygrad_bp.ops.shapes import windows

la = np.linalg


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def leaf(*shape):
    return tb.Tensor(noise(*shape), requires_grad=True)


def same(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-11, atol=1e-12, strict=True)


@st.composite
def einsum_calls(draw):
    sizes = {letter: draw(st.sampled_from([2, 3, 1, 2, 3, 0])) for letter in "aBcd"}
    terms, arrays = [], []
    for seed in range(draw(st.integers(1, 4))):
        own = {letter: draw(st.sampled_from([size, size, size, 1])) for letter, size in sizes.items()}
        parts = [(letter, (own[letter],)) for letter in draw(st.text("aBcd", max_size=3))]
        if draw(st.booleans()):
            parts.insert(draw(st.integers(0, len(parts))), ("...", draw(st.sampled_from([(), (2,), (3, 1)]))))
        terms.append("".join(text for text, _ in parts))
        array = noise(*[size for _, shape in parts for size in shape], seed=seed)
        arrays.append(array.T.copy().T if draw(st.booleans()) else array)
    output = [letter for letter in sizes if letter in "".join(terms) and draw(st.booleans())]
    explicit = "->" + "".join(draw(st.permutations([*output, "..."])))
    return ",".join(terms) + draw(st.sampled_from([explicit, ""])), arrays


@settings(max_examples=8 * settings().max_examples)
@given(einsum_calls())
def test_einsum_matches_numpy(call):
    subscripts, arrays = call
    tensors = [tb.Tensor(array, requires_grad=True) for array in arrays]
    result, expected = np.einsum(subscripts, *tensors), np.einsum(subscripts, *arrays)
    same(result, expected)
    weights = noise(*result.shape)
    result.backward(weights)
    for index, tensor in enumerate(tensors):  # linear in each operand, so a difference is exact
        step = noise(*tensor.shape, seed=9)
        change = np.einsum(subscripts, *arrays[:index], step, *arrays[index + 1 :])
        np.testing.assert_allclose(np.sum(tensor.grad * step), np.sum(weights * change), atol=1e-10)


def test_einsum_sublists():
    a, b = noise(2, 3, 4), noise(4, 3)
    same(np.einsum(tb.Tensor(a), [..., 7, 0], b, [0, 7], [7, ...]), np.einsum("...ij,ji->i...", a, b))
    same(np.einsum(tb.Tensor(a), [30, 1, 2], b, [2, 0]), np.einsum(a, [30, 1, 2], b, [2, 0]))


@pytest.mark.parametrize("types", ["bb", "??", "fd", "fb", "ff", "il"])
@pytest.mark.parametrize("subscripts", ["ij,k->i", "ij,j", "ij,j->ij"])
def test_einsum_promotes_as_numpy_does(types, subscripts):
    a, b = np.arange(6).reshape(2, 3).astype(types[0]), np.arange(3).astype(types[1])
    same(np.einsum(subscripts, tb.Tensor(a), b), np.einsum(subscripts, a, b))


@pytest.mark.parametrize(
    "product",
    [lambda u, v: np.einsum("ia,jb,ja,ic->bc", u, v, v, u), lambda u, v: la.multi_dot([u, v.T, u, v.T, u])],
)
def test_chains_avoid_large_intermediates(product):
    u, v = leaf(2000, 2), leaf(2000, 2)
    tracemalloc.start()
    np.sum(product(u, v)).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("channels_last", [False, True])
def test_contract_on_windows(step, channels_last):
    image = noise(2, 9, 8, 3).transpose(0, 3, 1, 2) if channels_last else noise(2, 3, 9, 8)
    view, kernel = windows(image, size=(3, 2), step=(step, step)), noise(4, 3, 3, 2)
    labels = (0, 1, 2, 3, 4, 5), (6, 1, 4, 5), (0, 6, 2, 3)
    arrays = view, kernel[::-1], noise(2, 4, *view.shape[2:4])
    for i, j, k in ((0, 1, 2), (2, 1, 0), (0, 2, 1)):
        ours = contract(arrays[i], arrays[j], labels=(labels[i], labels[j], labels[k]))
        same(tb.Tensor(ours), np.einsum(arrays[i], labels[i], arrays[j], labels[j], labels[k]))


@pytest.mark.parametrize("f", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution_of_every_pair_of_lengths(f, mode):
    for m, n in [*np.ndindex(6, 6), (400, 99), (70, 300)]:
        a, v = noise(m + 1), noise(n + 1, seed=1)
        same(f(tb.Tensor(a), v, mode), f(a, v, mode))


def test_cross_of_plane_vectors():
    same(np.cross(tb.Tensor([1.0, 2.0]), [3.0, 4.0]), np.array(-2.0))
    same(np.cross(tb.Tensor([1.0, 2.0]), [3.0, 4.0, 5.0]), np.array([10.0, -5.0, -2.0]))


FACTORISATIONS = [la.eigh, la.svd, la.qr, la.slogdet]


@pytest.mark.parametrize("f", FACTORISATIONS)
def test_results_are_numpy_s_named_tuples(f):
    assert type(f(leaf(3, 3))) is type(f(noise(3, 3)))


@pytest.mark.parametrize(
    "f", [*FACTORISATIONS, la.inv, la.det, la.cholesky, la.pinv, la.svdvals, la.matrix_norm]
)
@pytest.mark.parametrize("a", [np.array([[4, 1], [1, 2]]), np.zeros((0, 0)), np.zeros((0, 2, 2))])
def test_integers_and_empty_matrices(f, a):
    listed = lambda result: result if isinstance(result, tuple) else [result]
    for ours, theirs in zip(listed(f(tb.Tensor(a))), listed(f(a)), strict=True):
        same(ours, theirs)
    assert tb.grad(lambda a: sum(map(np.sum, listed(f(a)))))(a).shape == a.shape


@pytest.mark.parametrize("upper", [False, True])
def test_only_one_triangle_is_read(upper):
    a = noise(70, 70)
    a = a @ a.T + 70 * np.eye(70)
    unread = np.tri(70, k=-1, dtype=bool).T if not upper else np.tri(70, k=-1, dtype=bool)
    weights, step = noise(70, 70, seed=1), noise(70, 70, seed=2)
    for f in (lambda a: la.cholesky(a, upper=upper), lambda a: la.eigvalsh(a, "LU"[upper])):
        gradient = tb.grad(lambda a, f=f: np.sum(f(a) * weights))(np.where(unread, np.nan, a))
        assert not gradient[unread].any()
        difference = np.sum((f(a + 1e-5 * step) - f(a - 1e-5 * step)) * weights) / 2e-5
        np.testing.assert_allclose(np.sum(gradient * step), difference, rtol=1e-6)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: la.eig(leaf(2, 2)), TypeError, "complex.*eigh"),
        (lambda: la.eigvals(leaf(2, 2)), TypeError, "complex.*eigvalsh"),
        (lambda: la.solve(leaf(2, 2), np.ones(2) * 1j), TypeError, "real"),
        (lambda: la.qr(leaf(2, 2), "raw"), ValueError, "'reduced'"),
        (lambda: la.inv(leaf(2, 3)), la.LinAlgError, r"\(2, 3\).*square"),
        (lambda: la.inv(leaf(2, 2) * 0), la.LinAlgError, "Singular"),
        (lambda: la.cholesky(leaf(2, 2) * 0), la.LinAlgError, "positive definite"),
        (lambda: la.solve(leaf(4, 3, 3), leaf(4, 3)), ValueError, "stack of vectors"),
        (lambda: la.norm(leaf(3), "fro"), ValueError, "not a norm of vectors"),
        (lambda: la.norm(leaf(3, 3), 3), ValueError, "not a norm of matrices"),
        (lambda: la.norm(leaf(2, 2, 2), 2), ValueError, "3 axes"),
        (lambda: np.dot(leaf(2), leaf(3)), ValueError, "must match"),
        (lambda: np.vecdot(leaf(2), leaf(1)), ValueError, "must fit"),
        (lambda: np.einsum("ij,j", leaf(2, 3), leaf(2)), ValueError, "2 and 3"),
        (lambda: np.einsum("ii", leaf(1, 3)), ValueError, "1 and 3"),
        (lambda: np.einsum("i", leaf(2, 3)), ValueError, "do not fit"),
        (lambda: np.einsum("i->ii", leaf(2)), ValueError, "once"),
        (lambda: np.einsum("...i->i", leaf(2, 2)), ValueError, "output needs"),
        (lambda: np.einsum("i1", leaf(2, 2)), ValueError, "letters"),
        (lambda: np.convolve(leaf(2, 2), leaf(2)), ValueError, "vectors"),
    ],
)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()
