"""A corpus for measuring gradient checkers: right gradients that are hard to confirm, and realistic bugs.

Each family holds two of each, so a checker gains nothing by giving up on a family or by trusting it. The
cases are model-labelled; tests/check/test_corpus.py holds the labels to the engine's derivatives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    f: Callable
    grad: Callable  # returns an array for one input, and a tuple for several
    inputs: tuple
    correct: bool


def softmax(z):
    e = np.exp(z - np.max(z, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


# A family yields (name, correct, f, grad, *inputs).


def temperature(rng):
    z, onehot = rng.normal(size=5), np.eye(5)[0]

    def loss(tau):
        return lambda z: np.log(np.sum(np.exp((z - np.max(z)) / tau))) + (np.max(z) - z[0]) / tau

    yield "logits_near_1e4", True, loss(1), lambda z: softmax(z) - onehot, z + 1e4
    yield "cold", True, loss(1e-5), lambda z: (softmax(z / 1e-5) - onehot) / 1e-5, z * 1e-5
    yield "hot_not_divided", False, loss(1e6), lambda z: softmax(z / 1e6) - onehot, z
    yield "smoothing_in_backward_only", False, loss(1), lambda z: softmax(z) - 0.9999 * onehot - 2e-5, z


def layer_norm(rng):
    x, c = rng.normal(size=6), rng.normal(size=6)

    def f(x):
        centred = x - np.mean(x)
        return np.sum(c * centred / np.sqrt(np.mean(centred**2) + 1e-12))

    def grad(x, eps=1e-12, ddof=0):
        centred = x - x.mean()
        variance = np.mean(centred**2) + eps
        return (c - c.mean() - centred * (c @ centred) / (6 - ddof) / variance) / np.sqrt(variance)

    yield "mean_1e5", True, f, grad, x + 1e5
    yield "nearly_constant", True, f, grad, 1 + 1e-6 * x
    yield "other_epsilon", False, f, lambda x: grad(x, eps=1e-5), x
    yield "unbiased_variance", False, f, lambda x: grad(x, ddof=1), x + 1e5


def attention(rng):
    q, keys, values, shift = (
        rng.normal(size=3),
        rng.normal(size=(4, 3)),
        rng.normal(size=4),
        rng.normal(size=3),
    )

    def f(q, shift):  # adding one vector to every key changes nothing, so that gradient is exactly 0
        return np.sum(softmax((keys + shift) @ q / 3**0.5) * values)

    def grad(q, shift, scale=3**-0.5, diagonal=False):
        p = softmax((keys + shift) @ q / 3**0.5)
        d = scale * (p * (1 - p) * values if diagonal else p * (values - p @ values))
        return (keys + shift).T @ d, d.sum() * q

    yield "key_bias", True, f, grad, q, shift
    yield "small_query", True, f, grad, 1e-4 * q, shift
    yield "unscaled_small_values", False, lambda *a: 1e-7 * f(*a), lambda *a: grad(*a, scale=1e-7), q, shift
    yield "diagonal_of_softmax", False, f, lambda *a: grad(*a, diagonal=True), q, shift


def convolution(rng):
    signal, taps, target = rng.normal(size=9), rng.normal(size=3), rng.normal(size=7)
    windows = np.arange(7)[:, None] + np.arange(3)

    def case(volts, flip=1):
        def grad(signal, taps):
            d = signal[windows] @ taps - volts * target
            return np.convolve(d, taps[::flip]), d @ signal[windows]

        return lambda signal, taps: np.sum((signal[windows] @ taps - volts * target) ** 2) / 2, grad

    yield "plain", True, *case(1), signal, taps
    yield "megavolts", True, *case(1e6), 1e6 * signal, taps
    yield "not_flipped_nanovolts", False, *case(1e-9, -1), 1e-9 * signal, taps
    yield "not_flipped_nearly_even", False, *case(1, -1), signal, taps + taps[::-1] + 1e-4 * taps


def max_pool(rng):
    x, c = rng.uniform(1, 2, (3, 2)), rng.uniform(1, 2, 3)
    close = x.copy()
    close[0, 1] = close[0, 0] + 3e-7
    f = lambda x: np.sum(c * np.max(x, axis=1) ** 2)

    def grad(x, within=0.0):
        return 2 * c[:, None] * x * (x >= x.max(axis=1, keepdims=True) - within)

    yield "clear_winners", True, f, grad, x
    yield "near_tie", True, f, grad, close
    yield "ties_by_isclose", False, f, lambda x: grad(x, 1e-5), close
    yield "small_activations_isclose", False, f, lambda x: grad(x, 1e-5), 1e-6 * x


def huber(rng):
    r = rng.normal(size=6) * 2
    edge = np.append(r[:4], [1 - 2e-7, -1 - 4e-7])
    f = lambda r, k=1: np.sum(np.where(np.abs(r) < k, r * r / 2, k * (np.abs(r) - k / 2)))
    clipped = lambda r: np.sum(np.exp(np.clip(r, -1, 1)))
    yield "beside_the_joint", True, f, lambda r: np.clip(r, -1, 1), edge
    yield "clip_beside_its_limits", True, clipped, lambda r: np.exp(r) * (np.abs(r) < 1), edge
    yield "tiny_threshold_squared", False, lambda r: f(r, 1e-6), lambda r: np.clip(r, -1e-12, 1e-12), r
    yield "clip_passes_everything", False, clipped, lambda r: np.exp(np.clip(r, -1, 1)), edge


def log_determinant(rng):
    q, _ = np.linalg.qr(rng.normal(size=(3, 3)))
    skew = rng.normal(size=(3, 3))
    stiff = q @ np.diag([1, 1e-3, 1e-6]) @ q.T
    f = lambda a: np.linalg.slogdet(a)[1]
    grad = lambda a: np.linalg.inv(a).T
    yield "condition_1e6", True, f, grad, stiff
    yield "entries_1e-10", True, f, grad, 1e-10 * (3 * np.eye(3) + skew)
    yield "not_transposed_entries_1e8", False, f, np.linalg.inv, 1e8 * (3 * np.eye(3) + skew)
    yield "jitter_in_backward_only", False, f, lambda a: grad(a + 1e-9 * np.eye(3)), stiff


def top_eigenvalue(rng):
    q, _ = np.linalg.qr(rng.normal(size=(3, 3)))
    matrix = lambda gap: q @ np.diag([0.3, 1 - gap, 1]) @ q.T
    f = lambda a: np.linalg.eigvalsh((a + a.T) / 2)[-1]

    def grad(a, which=-1):
        v = np.linalg.eigh((a + a.T) / 2)[1][:, which]
        return np.outer(v, v)

    def by_power_iteration(a):
        v = np.linalg.matrix_power((a + a.T) / 2, 14) @ (q[:, 2] + q[:, 1])
        return np.outer(v, v) / (v @ v)

    yield "gap_0.5", True, f, grad, matrix(0.5)
    yield "gap_1e-6", True, f, grad, matrix(1e-6)
    yield "mean_of_the_near_pair", False, f, lambda a: (grad(a) + grad(a, -2)) / 2, matrix(1e-8)
    yield "iteration_cut_short", False, f, by_power_iteration, matrix(0.5)


def kepler(rng):
    mean_anomaly = rng.uniform(0.3, 1.2, 3)

    def solve(m, e):  # by iteration, which stops at a tolerance and so leaves small jumps in f
        angle = m
        while np.max(np.abs((following := m + e * np.sin(angle)) - angle)) > 1e-12:
            angle = following
        return following

    def case(e, terms=None):
        def grad(m):
            rate = e * np.cos(solve(m, e))
            return 1 / (1 - rate) if terms is None else sum(rate**k for k in range(terms))

        return lambda m: np.sum(solve(m, e)), grad, mean_anomaly

    yield "eccentricity_0.3", True, *case(0.3)
    yield "eccentricity_0.9", True, *case(0.9)
    yield "last_step_only", False, *case(1e-4, terms=1)
    yield "series_cut_short", False, *case(0.3, terms=6)


def logistic_map(rng):
    start, rate = rng.uniform(0.2, 0.4, 1), np.array([3.9])

    def case(steps, memory=None):
        def f(x, r):
            for _ in range(steps):
                x = r * x * (1 - x)
            return np.sum(x)

        def grad(x, r):
            by_x, by_r = 1.0, 0.0
            for step in range(steps):
                if memory is not None and step == steps - memory:
                    by_x, by_r = 0.0, 0.0
                slope = r * (1 - 2 * x)
                x, by_x, by_r = r * x * (1 - x), slope * by_x, slope * by_r + x * (1 - x)
            return by_x, by_r

        return f, grad

    yield "chaotic_10_steps", True, *case(10), start, rate
    yield "chaotic_30_steps", True, *case(30), start, rate
    yield "truncated_while_stable", False, *case(26, memory=24), start, rate - 1.4
    yield "one_step_short", False, case(30)[0], case(29)[1], start, rate


def argon(rng):  # a Lennard-Jones pair, in joules and metres
    r, depth, size = rng.uniform(4e-10, 6e-10, 3), np.array([1.65e-21]), 3.4e-10
    f = lambda r, depth: np.sum(4 * depth * ((size / r) ** 12 - (size / r) ** 6))

    def grad(r, depth, power=12, unit=1):
        s = (size / r) ** 6
        return unit * 4 * depth * (6 * s - power * s * s) / r, np.sum(4 * (s * s - s), keepdims=True)

    yield "si_units", True, f, grad, r, depth
    yield "one_atom_far_off", True, f, grad, r * [1, 1, 8], depth
    yield "wrong_power", False, f, lambda *a: grad(*a, power=11), r, depth
    yield "force_for_gradient", False, f, lambda *a: grad(*a, unit=-1), r, depth


def timestamps(rng):
    t, c = 1.7e9 + rng.uniform(0, 60, 4), rng.uniform(1, 2, 4)
    decay = lambda t: np.sum(c * np.exp(-(t - 1.7e9) / 20))
    decay_grad = lambda t: -c * np.exp(-(t - 1.7e9) / 20) / 20
    season = lambda t: np.sum(c * np.sin(2 * np.pi * t / 31557600))
    season_grad = lambda t, year: c * np.cos(2 * np.pi * t / 31557600) * 2 * np.pi / year
    yield "decay_in_seconds", True, decay, decay_grad, t
    yield "season", True, season, lambda t: season_grad(t, 31557600), t
    yield "year_of_365_days", False, season, lambda t: season_grad(t, 31536000), t
    yield "time_in_float32", False, decay, lambda t: decay_grad(t.astype(np.float32).astype(float)), t


def cancellation(rng):
    x = rng.normal(size=5)
    variance = lambda x: np.mean(x * x) - np.mean(x) ** 2
    versine = lambda x: np.sum(1 - np.cos(x))
    yield "variance_in_one_pass", True, variance, lambda x: 0.4 * (x - x.mean()), x + 1e4
    yield "one_minus_cosine", True, versine, np.sin, 1e-5 * x
    yield "variance_over_n_minus_1", False, variance, lambda x: 0.5 * (x - x.mean()), x + 1e4
    yield "small_angle_sign", False, versine, lambda x: -np.sin(x), 1e-6 * x


def singularity(rng):
    gap = rng.uniform(1, 3, 3) * [1e-8, 1e-4, 0.1]
    angle = lambda c: np.sum(np.arccos(c))
    yield "arccos_near_1", True, angle, lambda c: -1 / np.sqrt((1 - c) * (1 + c)), 1 - gap
    yield "tan_near_its_pole", True, lambda x: np.sum(np.tan(x)), lambda x: np.cos(x) ** -2, np.pi / 2 - gap
    yield "arccos_clamped", False, angle, lambda c: -1 / np.sqrt(np.maximum(1 - c * c, 1e-7)), 1 - gap
    yield "far_pole_sign", False, lambda x: np.sum(1 / (x - 1e4)), lambda x: (x - 1e4) ** -2, 1 + gap


def float32_net(rng):
    x, t = rng.normal(size=(6, 3)).astype(np.float32), rng.normal(size=6).astype(np.float32)
    w, v = rng.normal(size=(3, 4)).astype(np.float32) / 2, rng.normal(size=4).astype(np.float32)

    def f(w, v):
        return np.mean((np.tanh(x @ w.astype(np.float32)) @ v.astype(np.float32) - t) ** 2)

    def grad(w, v, lr=0.0, rows=6):
        w, v = w.astype(np.float32), v.astype(np.float32)
        h = np.tanh(x @ w)
        d = (h @ v - t) / 3
        by_v = h.T @ d
        return x[:rows].T @ (np.outer(d, v - lr * by_v) * (1 - h * h))[:rows], by_v

    yield "plain", True, f, grad, w, v
    yield "small_weights", True, f, grad, w / 10, v
    yield "updated_before_backward", False, f, lambda *a: grad(*a, lr=0.01), w, v
    yield "last_row_dropped", False, f, lambda *a: grad(*a, rows=5), w, v


def lookup_table(rng):
    def case(count, shift=0, exact=False):
        knots = np.linspace(0, 2, count + 1)
        table, width = np.sin(knots), 2 / count

        def f(x):
            cell = np.clip((x / width).astype(int), 0, count - 1)
            return np.sum(table[cell] + (x - knots[cell]) * np.diff(table)[cell] / width)

        return f, np.cos if exact else lambda x: np.diff(table)[(x / width).astype(int) + shift] / width

    x = rng.uniform(0.2, 1.3, 4)
    yield "20_cells", True, *case(20), x
    yield "5000_cells", True, *case(5000), x
    yield "next_cell", False, *case(5000, shift=1), x
    yield "slope_of_the_curve", False, *case(200, exact=True), x


def likelihood(rng):
    data = rng.normal(size=300) + 1
    theta = np.array([0.5, 1.5]) * rng.uniform(0.8, 1.2, 2)
    log_f = lambda p: np.sum(-(((data - p[0]) / p[1]) ** 2) / 2 - np.log(p[1]))

    def score(p, normaliser=1):
        z = (data - p[0]) / p[1]
        return np.array([z.sum(), np.sum(z * z - normaliser)]) / p[1]

    f = lambda p: np.exp(log_f(p))  # about 1e-85
    yield "not_in_logs", True, f, lambda p: f(p) * score(p), theta
    yield "at_the_maximum", True, log_f, score, np.array([data.mean(), data.std()])
    yield "not_in_logs_no_normaliser", False, f, lambda p: f(p) * score(p, 0), theta
    yield "first_datum_dropped", False, log_f, lambda p: score(p) - [(data[0] - p[0]) / p[1] ** 2, 0], theta


def wide_layer(rng):
    x, w, c = rng.normal(size=(8, 30)), rng.normal(size=(30, 25)) / 5, rng.normal(size=(8, 25))
    smooth = lambda w: np.sum(c * np.tanh(x @ w))
    smooth_grad = lambda w: x.T @ (c / np.cosh(x @ w) ** 2)
    relu = lambda w: np.sum(c * np.maximum(x @ w, 0))
    one = np.arange(750).reshape(30, 25) == np.abs(smooth_grad(w)).argmax()
    yield "tanh", True, smooth, smooth_grad, w
    yield "relu", True, relu, lambda w: x.T @ (c * (x @ w > 0)), w
    yield "one_element_0.05_percent", False, smooth, lambda w: smooth_grad(w) * (1 + 5e-4 * one), w
    yield "leak_in_backward_only", False, relu, lambda w: x.T @ (c * np.where(x @ w > 0, 1, 1e-3)), w


FAMILIES = [
    temperature, layer_norm, attention, convolution, max_pool, huber, log_determinant, top_eigenvalue, kepler,
    logistic_map, argon, timestamps, cancellation, singularity, float32_net, lookup_table, likelihood,
    wide_layer,
]  # fmt: skip


def cases(seed=0):
    """Every case, with its data drawn from `seed`."""
    for number, family in enumerate(FAMILIES):
        for name, correct, f, grad, *inputs in family(np.random.default_rng([seed, number])):
            yield Case(f"{family.__name__}/{name}", f, grad, tuple(inputs), correct)
