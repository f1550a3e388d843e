"""The nets that training.py times, each written once over a few functions that every framework supplies."""

import itertools
import random
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    kind: str
    sizes: tuple
    batch: int
    activation: str = "tanh"
    loss: str = "cross_entropy"
    optimizer: str = "adam"

    def __str__(self):
        return f"{self.kind} {'-'.join(map(str, self.sizes))} {self.activation}, batch {self.batch}"


STANDARD = {
    "xor": Workload("mlp", (2, 4, 1), 1, "sigmoid", "mse", "momentum"),
    "series": Workload("mlp", (12, 8, 1), 209, "tanh", "mse", "momentum"),
    "digits": Workload("mlp", (64, 32, 10), 32),
    "rnn": Workload("rnn", (4, 32, 32), 16, loss="mse"),  # inputs, units, steps
    "pinn": Workload("pinn", (1, 32, 32, 1), 64, loss="mse"),
    "conv": Workload("conv", (28, 3, 8, 16), 32, "relu"),  # side, kernel, channels
    "mnist": Workload("mlp", (784, 128, 10), 64, "relu"),
    "wide": Workload("mlp", (784, 1024, 1024, 10), 256, "relu"),
}


def drawn(seed):
    """Nets of the same kinds and more, with sizes drawn at random."""
    size = random.Random(seed).randint
    return {
        "online": Workload("mlp", (size(5, 40), size(9, 50), size(9, 50), size(2, 9)), 1),
        "thin": Workload("mlp", (size(3, 20), size(3, 15), 1), size(100, 500), "sigmoid", "mse", "momentum"),
        "deep": Workload("mlp", (*[size(20, 90) for _ in range(4)], size(3, 12)), size(17, 70), "relu"),
        "middle": Workload("mlp", (size(200, 600), size(100, 300), size(5, 30)), size(40, 130)),
        "rnn": Workload("rnn", (size(2, 9), size(17, 60), size(10, 40)), size(5, 30), loss="mse"),
        "gru": Workload("gru", (size(2, 9), size(17, 40), size(10, 24)), size(5, 30), loss="mse"),
        "pinn": Workload("pinn", (1, *[size(15, 45) for _ in range(3)], 1), size(30, 150), loss="mse"),
        "conv": Workload("conv", (size(20, 30), 5, size(4, 9), size(9, 20)), size(9, 40), "relu"),
        "attention": Workload("attention", (size(9, 30), 4, size(6, 12)), size(4, 12), loss="mse"),
    }


def _dense(*sizes):
    return [shape for n, m in itertools.pairwise(sizes) for shape in [(m, n), (m,)]]


def shapes(work):
    """The shapes of the parameters, of one input and of one target."""
    if work.kind in ("mlp", "pinn"):
        return _dense(*work.sizes), work.sizes[:1], work.sizes[-1:]
    if work.kind in ("rnn", "gru"):
        inputs, units, steps = work.sizes
        gates = units * (3 if work.kind == "gru" else 1)
        return [*_dense(inputs, gates), (gates, units), *_dense(units, 1)], (steps, inputs), (1,)
    if work.kind == "attention":
        length, heads, width = work.sizes
        return _dense(*[heads * width] * 5), (length, heads * width), (length, heads * width)
    side, kernel, first, second = work.sizes
    last = ((side - kernel + 1) // 2 - kernel + 1) // 2
    filters = [(first, 1, kernel, kernel), (first,), (second, first, kernel, kernel), (second,)]
    return filters + _dense(second * last * last, 10), (1, side, side), (10,)


def problem(work, dtype, batches):
    """Starting weights, and stacked batches of inputs and targets."""
    draw = np.random.default_rng(0)
    parameters, x, y = shapes(work)
    weights = [
        (draw.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]) + 3)).astype(dtype) for shape in parameters
    ]
    xs = draw.normal(size=(batches, work.batch, *x)).astype(dtype)
    if work.loss == "mse":
        return weights, xs, draw.uniform(size=(batches, work.batch, *y)).astype(dtype)
    return weights, xs, draw.integers(0, y[0], (batches, work.batch))


def loss(lib, work, w, x, y):
    """`lib` has linear, the activations, conv, pool, attend, the losses, and second_derivative."""
    act = getattr(lib, work.activation)

    def mlp(h):
        for weight, bias in zip(w[:-2:2], w[1:-2:2]):
            h = act(lib.linear(h, weight, bias))
        return lib.linear(h, w[-2], w[-1])

    if work.kind == "mlp":
        out = lib.sigmoid(mlp(x)) if work.activation == "sigmoid" else mlp(x)
    elif work.kind == "pinn":
        out = lib.second_derivative(mlp, x) + mlp(x)
    elif work.kind in ("rnn", "gru"):
        units = work.sizes[1]
        h = lib.zeros((work.batch, units), x)
        for t in range(work.sizes[2]):
            fed, kept = lib.linear(x[:, t], w[0], w[1]), lib.linear(h, w[2], None)
            if work.kind == "rnn":
                h = act(fed + kept)
            else:
                gates = lib.sigmoid(fed[:, : 2 * units] + kept[:, : 2 * units])
                new = act(fed[:, 2 * units :] + gates[:, :units] * kept[:, 2 * units :])
                h = new + gates[:, units:] * (h - new)
        out = lib.linear(h, w[3], w[4])
    elif work.kind == "attention":
        length, heads, width = work.sizes
        split = lambda at: lib.linear(x, w[at], w[at + 1]).reshape(-1, length, heads, width).swapaxes(1, 2)
        mixed = lib.attend(split(0), split(2), split(4)).swapaxes(1, 2).reshape(x.shape)
        out = x + lib.linear(mixed, w[6], w[7])
    else:
        h = lib.pool(act(lib.conv(lib.pool(act(lib.conv(x, w[0], w[1]))), w[2], w[3])))
        out = lib.linear(h.reshape(work.batch, -1), w[4], w[5])
    return getattr(lib, work.loss)(out, y)


def multiply_adds(work):
    """In the matrix products of one step of an MLP: forward, weight gradients, and deltas below the top."""
    layers = [n * m * work.batch for n, m in itertools.pairwise(work.sizes)]
    return 3 * sum(layers) - layers[0]
