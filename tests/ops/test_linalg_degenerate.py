"""Linear algebra at singular matrices, ties, zeros and extreme scales: right, or NaN, in both modes."""

import itertools

import numpy as np
import pytest

import tinygrad_bp as tb

la = np.linalg
pytestmark = pytest.mark.filterwarnings("error")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_values(values, rows=None, columns=None):
    """A dense matrix with these eigenvalues or, given a shape, these singular values."""
    u = la.qr(noise(rows or len(values), len(values), seed=1)).Q
    v = u if rows is None else la.qr(noise(columns, len(values), seed=2)).Q
    return u * values @ v.T


def close(actual, expected, tolerance=1e-9):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def derivatives(f, a, order):
    """The derivative of that order along one direction, by every sequence of modes."""
    direction = noise(*a.shape, seed=3)
    forward = lambda f: lambda x: tb.jvp(f, (x,), (direction,))[1]
    reverse = lambda f: lambda x: np.sum(tb.grad(f)(x) * direction)
    results = []
    for modes in itertools.product((forward, reverse), repeat=order):
        g = f
        for mode in modes:
            g = mode(g)
        results.append(g(a))
    return np.array(results)


def assert_smooth(f, a, orders=(1, 2), reach=0.02):
    """Against a polynomial fitted to NumPy's own values along that direction."""
    steps = np.linspace(-reach, reach, 14)
    fit = np.polynomial.Polynomial.fit(steps, [f(a + t * noise(*a.shape, seed=3)) for t in steps], 9)
    for order in orders:
        close(derivatives(f, a, order), np.full(2**order, fit.deriv(order)(0)), 1e-10 * 100**order)


def assert_undefined(f, a, order=1):
    with np.errstate(all="ignore"):
        assert np.isnan(derivatives(f, a, order)).all()


def weighted(x):
    return np.sum(x * noise(*x.shape, seed=4))


def line(v):
    """A function of a vector that ignores its sign."""
    return weighted(np.outer(v, v))


# Determinants

SINGULAR = [
    np.zeros((1, 1)),
    np.zeros((2, 2)),
    np.zeros((3, 3)),
    np.ones((3, 3)),
    np.arange(9.0).reshape(3, 3),
    np.diag([2.0, 0, 0, 3]),
    with_values([3, 2, 1, 0], 4, 4),
    np.stack([noise(3, 3), np.arange(9.0).reshape(3, 3)]),
]


@pytest.mark.parametrize("a", SINGULAR)
def test_det_is_smooth_at_singular_matrices(a):
    assert_smooth(lambda a: np.sum(la.det(a)), a, (1, 2, 3), reach=1)


def test_det_of_graded_matrices_keeps_relative_accuracy():
    close(tb.grad(la.det)(np.diag([1e-200, 1e-200, 1e150])) * np.diag([1e50, 1e50, 1]), np.diag([1.0, 1, 0]))
    a, scale = noise(3, 3), np.array([[1e-30], [1], [1e30]]) * [1e-12, 1e12, 1]
    close(tb.hessian(lambda a: la.det(a * scale))(a), tb.hessian(la.det)(a))


def test_slogdet_of_a_singular_matrix_spares_its_stack():
    stack = np.stack([np.ones((2, 2)), np.diag([2.0, -4.0])])
    close(tb.grad(lambda a: la.slogdet(a).logabsdet[1])(stack), [np.zeros((2, 2)), np.diag([0.5, -0.25])])
    assert_undefined(lambda a: la.slogdet(a).logabsdet[0], stack)
    assert not la.slogdet(tb.Tensor(stack, requires_grad=True)).sign.requires_grad


@pytest.mark.parametrize(
    "f", [la.inv, la.det, la.cholesky, lambda a: la.solve(a, np.ones(2)), la.matrix_norm]
)
def test_a_matrix_that_is_left_out_may_hold_nan(f):
    stack = np.stack([np.full((2, 2), np.nan), np.eye(2) + 1])
    with np.errstate(all="ignore"):
        gradient = tb.grad(lambda a: np.sum(f(a)[1]))(stack)
    close(gradient, [np.zeros((2, 2)), tb.grad(lambda a: np.sum(f(a)))(stack[1])])


# Repeated eigenvalues and singular values

TIED = [np.diag([1.0, 1, 3]), with_values([1, 1, 1, 3]), with_values([0, 0, 2])]
TIED_SINGULAR = [with_values(s, *shape) for s in ([3, 1, 1], [3, 0, 0]) for shape in ((3, 3), (5, 3), (3, 4))]


@pytest.mark.parametrize("a", [np.eye(3), np.zeros((2, 2)), *TIED])
def test_symmetric_functions_of_tied_eigenvalues(a):
    assert_smooth(lambda a: np.sum(np.exp(la.eigvalsh(a))), a, [1])
    assert_smooth(lambda a: np.sum(la.eigh(a, "U").eigenvalues ** 2), a, [1])
    assert_undefined(lambda a: np.sum((la.eigvalsh(a) - 1) ** 2), a, order=2)


@pytest.mark.parametrize("a", TIED_SINGULAR)
def test_symmetric_functions_of_tied_singular_values(a):
    assert_smooth(lambda a: np.sum(np.cos(la.svd(a).S)), a, [1])
    assert_undefined(lambda a: np.sum(la.svdvals(a) ** 2), a, order=2)


def test_ties_share_and_zeros_get_nothing():
    close(tb.grad(lambda a: la.eigvalsh(a)[-1])(with_values([2, 2, 2])), np.eye(3) / 3)
    close(tb.grad(lambda a: la.norm(a, 2))(with_values([2, 2, 1], 4, 3)), with_values([0.5, 0.5, 0], 4, 3))
    close(tb.grad(lambda a: la.norm(a, "nuc"))(np.ones((3, 3))), np.ones((3, 3)) / 3)
    close(tb.grad(lambda a: la.norm(a, "nuc"))(np.eye(3)), np.eye(3))


@pytest.mark.parametrize("values", [la.eigvalsh, la.svdvals])
def test_small_exact_values_are_not_ties(values):
    d = np.array([1, 1e-20, 1e-30])
    close(tb.grad(lambda a: np.sum(np.log(values(a))))(np.diag(d)) * d, np.eye(3))


@pytest.mark.parametrize("a", TIED)
def test_a_simple_eigenpair_is_smooth_beside_ties(a):
    assert_smooth(lambda a: la.eigvalsh(a)[-1], a, (1, 2, 3))
    assert_smooth(lambda a: line(la.eigh(a).eigenvectors[:, -1]), a)


@pytest.mark.parametrize("a", TIED_SINGULAR)
def test_a_simple_singular_triple_is_smooth_beside_ties(a):
    def leading(a):
        u, s, vh = la.svd(a)
        return weighted(s[0] * np.outer(u[:, 0], vh[0]))

    assert_smooth(leading, a)
    assert_smooth(lambda a: la.norm(a, 2), a)


@pytest.mark.parametrize("a", [np.eye(3), with_values([1, 1, 3])])
def test_tied_vectors_are_never_silently_wrong(a):
    def logarithm(a):  # at the identity, the gradient that reaches the vectors is exactly 0
        w, v = la.eigh(a)
        return weighted(v * np.log(w) @ v.T)

    for f in (logarithm, lambda a: np.sum(la.eigh(a).eigenvectors), lambda a: np.sum(la.svd(a).Vh)):
        assert_undefined(f, a)


def test_null_vectors():
    assert_smooth(lambda a: line(la.svd(a).Vh[-1]), noise(3, 4))
    assert_smooth(lambda a: line(la.svd(a).Vh[-1]), with_values([3, 2, 0], 5, 3))
    assert_smooth(lambda a: line(la.svd(a).U[:, -1]), with_values([3, 2, 0], 3, 3))
    assert_undefined(lambda a: line(la.svd(a).U[:, 2]), with_values([3, 2, 0], 5, 3))
    assert_undefined(lambda a: line(la.svd(a).U[:, 3]), with_values([3, 2, 0], 4, 3))


@pytest.mark.parametrize("a", [np.diag([3.0, 2, 0]), np.arange(9.0).reshape(3, 3), with_values([3, 0], 2, 2)])
def test_a_singular_matrix_rebuilt_from_its_factors(a):
    def rebuilt(a):
        u, s, vh = la.svd(a)
        return weighted(u * s @ vh) ** 2

    assert_smooth(rebuilt, a)
    close(tb.vmap(tb.grad(rebuilt))(a[None])[0], tb.grad(lambda a: weighted(a) ** 2)(a))


@pytest.mark.parametrize("shape", [(5, 2), (2, 5), (5, 3), (4, 3), (9, 4)])
def test_full_singular_vectors_follow_numpy(shape):
    assert_smooth(lambda a: sum(map(weighted, la.svd(a))), noise(*shape, seed=8), reach=0.005)


def test_the_null_space_of_a_nearly_square_matrix_has_a_gradient_but_its_basis_does_not():
    a = noise(6, 4)
    close(la.svd(tb.Tensor(a, requires_grad=True)).U.numpy(), la.svd(a).U)

    def rebuilt(a):
        u, s, vh = la.svd(a)
        return weighted(u @ (np.eye(6, 4) * s) @ vh)

    def projector(a):
        rest = la.svd(a).U[:, 4:]
        return weighted(rest @ rest.T)

    close(tb.grad(rebuilt)(a), tb.grad(weighted)(a))
    close(tb.grad(projector)(a), tb.grad(lambda a: -weighted(a @ la.pinv(a)))(a))
    assert_undefined(lambda a: weighted(la.svd(a).U), a)
    assert_smooth(lambda a: line(la.svd(a).U[:, 0]), a)


def test_ties_that_first_appear_after_compiling():
    gradient = tb.grad(lambda a: la.eigvalsh(a)[-1] + la.norm(a, 2) + la.det(a) + la.norm(a - np.eye(2)))
    compiled = tb.compile(gradient)
    for a in [*noise(3, 2, 2), np.eye(2), np.zeros((2, 2))]:
        close(compiled(a), gradient(a))
    stack = np.stack([noise(2, 2), np.eye(2), np.zeros((2, 2))])
    close(tb.vmap(gradient)(stack), np.stack([gradient(a) for a in stack]))


def test_the_logarithm_of_a_rounded_zero_has_no_gradient():
    assert_undefined(lambda a: np.sum(np.log(la.svdvals(a))), np.arange(9.0).reshape(3, 3))


@pytest.mark.parametrize("dtype, least", [(np.float64, 1e-13), (np.float32, 1e-7)])
@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5)])
def test_svd_gradients_stay_accurate_when_ill_conditioned(dtype, least, shape):
    def rebuilt(a):
        u, s, vh = la.svd(a, full_matrices=False)
        return weighted(u * s @ vh)

    a = with_values([1, 1e-3, least], *shape).astype(dtype)
    close(tb.grad(rebuilt)(a), tb.grad(weighted)(a), 100 * np.finfo(dtype).eps)


# Rank deficiency


def test_qr_tells_dependent_columns_from_correlated_ones():
    gradient = tb.grad(lambda a: weighted(la.qr(a).Q))
    for seed in range(100):
        assert np.isnan(gradient(noise(5, 2, seed=seed) @ noise(2, 3, seed=seed + 100))).any()
    a = noise(20000, 1) + 1e-3 * noise(20000, 2, seed=1)
    close(gradient(a.astype("f")), gradient(a), 1e-2)


def test_qr_is_smooth_up_to_the_first_dependent_column():
    a = noise(4, 3)
    a[:, 1] = 2 * a[:, 0]
    assert_smooth(lambda a: weighted(la.qr(a).Q[:, 0]) + weighted(la.qr(a, "complete").R[0]), a)
    assert_undefined(lambda a: weighted(la.qr(a).Q[:, 1]), a)
    assert_undefined(lambda a: weighted(la.qr(a, "r")[2]), a)
    assert_smooth(lambda a: sum(map(weighted, la.qr(a))), np.array([[1.0, 2.0], [2.0, 4.0]]))


def test_complete_qr_where_lapack_skips_a_reflection():
    assert_smooth(lambda a: weighted(la.qr(a, "complete").Q[:, 2:]), np.eye(4, 2))


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (3, 3)])
def test_pinv_at_constant_rank_and_with_a_cutoff(shape):
    right = noise(2, shape[1])
    assert_smooth(lambda left: weighted(la.pinv(left @ right, rtol=None)), noise(shape[0], 2, seed=5))
    for values in ([3, 2, 0.3], [3, 2, 0], [3, 0.3, 0.3]):
        assert_smooth(lambda a: weighted(la.pinv(a, 0.3)), with_values(values, *shape))
    assert_smooth(lambda a: weighted(la.pinv(a, 0.3)), with_values([2, 2, 0.2], *shape), [1])
    assert_smooth(lambda a: weighted(la.pinv(a, 0.3)), np.eye(*shape))
    assert_smooth(lambda a: weighted(la.lstsq(a, noise(shape[0]), 0.3)[0]), with_values([3, 2, 0.3], *shape))


@pytest.mark.parametrize("p", [None, 1, "fro"])
def test_cond_of_a_singular_matrix_is_infinite_with_no_gradient(p):
    for a in (np.zeros((2, 2)), np.diag([1.0, 0.0])):
        assert la.cond(tb.Tensor(a), p).item() == np.inf
        assert_undefined(lambda a: la.cond(a, p), a)


# Norms


@pytest.mark.parametrize("order", [None, 1, 2, 3, 1.5, 0.5, 0, -1, -2.5, np.inf, -np.inf])
def test_vector_norms_at_zero_and_at_any_scale(order):
    f = lambda x: la.norm(x, order)
    with np.errstate(divide="ignore"):
        close(tb.grad(f)(np.zeros(3)), np.zeros(3))
        close(tb.hessian(f)(np.zeros(3)), np.zeros((3, 3)))
    x = np.array([3.0, -4.0, 1.0])
    for scale, dtype in ((1e300, float), (1e-300, float), (1e-160, float), (1e30, "f"), (1e-30, "f")):
        value, gradient = tb.value_and_grad(f)((x * scale).astype(dtype))
        assert gradient.dtype == dtype
        close(value / (scale if order != 0 else 1), f(x), 1e-6)
        close(gradient, tb.grad(f)(x), 1e-6)


@pytest.mark.parametrize("order", ["fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf])
def test_matrix_norms_at_zero_and_at_any_scale(order):
    f = lambda a: la.norm(a, order)
    close(tb.grad(f)(np.zeros((2, 3))), np.zeros((2, 3)))
    for scale in (1e200, 1e-200):
        close(tb.grad(f)(noise(2, 3) * scale), tb.grad(f)(noise(2, 3)))


def test_norms_at_the_ends_of_the_range():
    close(tb.grad(la.norm)(np.full(4, 5e-324)), np.full(4, 0.5))
    close(tb.grad(lambda x: la.norm(x, 1e18))(np.ones(2)), [0.5, 0.5])
    close(tb.grad(lambda x: la.norm(x, 0.5))(np.array([1e-200, 1e200])), [1e200, 1])
    close(la.norm(tb.Tensor(np.full((1, 10**6), 0.1, "f")), axis=1).numpy(), [100], 1e-6)


def test_norms_with_one_zero_element():
    x = np.array([0.0, 2.0, -1.0])
    assert_smooth(lambda x: la.norm(x, 4), x, (1, 2, 3, 4), reach=0.1)
    close(tb.grad(lambda x: la.norm(x, 0.5))(x)[0], 0)
    assert not np.isfinite(tb.hessian(lambda x: la.norm(x, 1.5))(x)[0, 0])


@pytest.mark.parametrize("scale", [1e-150, 1e150, 1e-200, 1e200])
def test_factorisations_at_any_scale(scale):
    a = with_values([1, 2, 4])
    for f in (lambda a: la.svd(a).U[:, 0], lambda a: la.eigh(a)[1][:, 0], lambda a: la.qr(a).Q[:, 1]):
        gradient = tb.grad(lambda a, f=f: line(f(a)))
        close(gradient(a * scale) * scale, gradient(a))
    gradient = tb.grad(lambda a: weighted(la.pinv(a) * scale))
    close(gradient(noise(4, 2) * scale) * scale, tb.grad(lambda a: weighted(la.pinv(a)))(noise(4, 2)))
