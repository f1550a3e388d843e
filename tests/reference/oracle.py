"""Random nets, and their errors from the definitions in 80-digit arithmetic, with no derivative written."""

import mpmath
import numpy as np
from hypothesis import strategies as st

mp = mpmath.mp.clone()
mp.dps = 80
STEP = mp.mpf(10) ** -20  # central differences, first or second, are then good to about 1e-30

ACTIVATIONS = ["sigmoid", "tanh", "symmetric", "relu", "linear"]
LOSSES = ["squared", "cross_entropy", "binary_cross_entropy"]

precise = np.vectorize(mp.mpf, otypes=[object])
exp = np.vectorize(mp.exp, otypes=[object])
log = np.vectorize(mp.log, otypes=[object])
generators = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def nets(draw, losses=LOSSES, scales=(0.5, 2, 30), depths=(1, 2, 3, 4)):
    """Keyword arguments for any layered rule."""
    rng = draw(generators)
    depth = draw(st.sampled_from(depths))
    sizes = rng.integers(1, 4, depth + 1)
    count = rng.integers(1, 5)
    scale = draw(st.sampled_from(scales))
    loss = draw(st.sampled_from(losses))
    names = [draw(st.sampled_from(ACTIVATIONS)) for _ in range(depth)]
    return {
        "weights": [rng.normal(0, scale, shape) for shape in zip(sizes[1:], sizes)],
        "biases": [rng.normal(0, scale, size) for size in sizes[1:]],
        "x": rng.normal(size=(count, sizes[0])),
        "t": rng.uniform(size=(count, sizes[-1])),
        "activation": names if loss == "squared" else [*names[:-1], "linear"],
        "loss": loss,
        "gain": list(rng.uniform(0.3, 3, depth)),
    }


def without_loss(net):
    return {name: value for name, value in net.items() if name != "loss"}


def flat(weights, biases):
    return np.concatenate([np.ravel(part) for pair in zip(weights, biases) for part in pair])


def at(net, run, step):
    """The net as it stood after this step of a run."""
    return {**net, "weights": run.weights[step], "biases": run.biases[step]}


def path(run):
    return np.array([flat(weights, biases) for weights, biases in zip(run.weights, run.biases)])


def activate(name, z, gain):
    if name == "tanh":
        return 1 - 2 / (exp(2 * gain * z) + 1)
    if name in ("sigmoid", "symmetric"):
        return 1 / (1 + exp(-z)) - (0.5 if name == "symmetric" else 0)
    return np.maximum(z, 0) if name == "relu" else z


def outputs(net, dw=0, dz=None):
    """The last activation, with `dw` added to the parameters and `dz[layer]` to that layer's net input."""
    w = precise(flat(net["weights"], net["biases"])) + dw
    y = precise(net["x"])
    for layer, W in enumerate(net["weights"]):
        W, b, w = w[: W.size].reshape(W.shape), w[W.size : W.size + len(W)], w[W.size + len(W) :]
        z = y @ W.T + b + (dz or {}).get(layer, 0)
        y = activate(net["activation"][layer], z, float(net["gain"][layer]))
    return y


def error(net, dw=0, dz=None):
    y, t = outputs(net, dw, dz), precise(net["t"])
    if net["loss"] == "squared":
        return np.sum((y - t) ** 2) / 2
    if net["loss"] == "cross_entropy":
        return -np.sum(t * log(exp(y) / exp(y).sum(axis=1, keepdims=True)))
    return -np.sum(t * log(1 / (1 + exp(-y))) + (1 - t) * log(1 / (1 + exp(y))))


def derivative(f, direction):
    h = precise(direction) * STEP
    return np.array((f(h) - f(-h)) / (2 * STEP), dtype=np.float64)


def partials(f, shape):
    """The derivative of f at 0 in each entry of its argument."""
    return np.array([derivative(f, one.reshape(shape)) for one in np.eye(np.prod(shape))])


def second_derivative(f, u, v):
    u, v = precise(u) * STEP, precise(v) * STEP
    return float((f(u + v) - f(u - v) - f(v - u) + f(-u - v)) / (4 * STEP**2))


def assert_close(actual, expected, tolerance=1e-10):
    """Relative to the largest entry, or to 1: a slope written in y loses its digits in saturation."""
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1))
