"""Randomly composed functions, each with its gradient by textbook formulas and with a planted 0.1% bug.

Nothing is done to keep them tame: they saturate, cancel, oscillate and round terms away. Needs only NumPy.
"""

import numpy as np
from gradcheck_cases import Case

sigmoid = lambda u: 1 / (1 + np.exp(-u))

# name: (value, slope from the input u and the output y)
UNARY = {
    "sin": (np.sin, lambda u, y: np.cos(u)),
    "cos": (np.cos, lambda u, y: -np.sin(u)),
    "exp": (np.exp, lambda u, y: y),
    "tanh": (np.tanh, lambda u, y: 1 - y * y),
    "sigmoid": (sigmoid, lambda u, y: y * (1 - y)),
    "arctan": (np.arctan, lambda u, y: 1 / (1 + u * u)),
    "square": (np.square, lambda u, y: 2 * u),
    "cube": (lambda u: u**3, lambda u, y: 3 * u * u),
    "log": (np.log, lambda u, y: 1 / u),
    "sqrt": (np.sqrt, lambda u, y: 0.5 / y),
    "abs": (np.abs, lambda u, y: np.sign(u)),
    "relu": (lambda u: np.maximum(u, 0), lambda u, y: 1.0 * (u > 0)),
    "softplus": (lambda u: np.log(1 + np.exp(u)), lambda u, y: sigmoid(u)),
    "log_1_plus_square": (lambda u: np.log(1 + u * u), lambda u, y: 2 * u / (1 + u * u)),
    "bell": (lambda u: np.exp(-u * u), lambda u, y: -2 * u * y),
}
# name: (value, both slopes)
BINARY = {
    "add": (np.add, lambda u, v: (1, 1)),
    "subtract": (np.subtract, lambda u, v: (1, -1)),
    "multiply": (np.multiply, lambda u, v: (v, u)),
    "divide": (np.divide, lambda u, v: (1 / v, -u / v / v)),
    "maximum": (np.maximum, lambda u, v: (1.0 * (u >= v), 1.0 * (u < v))),
}


def expression(rng, size, depth):
    """A random tree of (name, *parts) over vectors of one size."""
    kind = rng.choice(["unary", "binary", "affine", "matrix"], p=[0.45, 0.3, 0.15, 0.1])
    if depth == 0 or rng.random() < 0.08:
        return ("x", rng.permutation(size))
    below = lambda: expression(rng, size, depth - 1)
    if kind == "unary":
        return (str(rng.choice(list(UNARY))), below())
    if kind == "binary":
        return (str(rng.choice(list(BINARY))), below(), below())
    if kind == "affine":
        return ("affine", below(), rng.normal() * 10 ** rng.uniform(-1.5, 1.5), rng.normal(size=size))
    return ("matrix", below(), rng.normal(size=(size, size)))


def evaluate(tree, x, jacobian=False):
    """The value, and its Jacobian in x if asked for."""
    name, first, *rest = tree
    if name == "x":
        return x[first], jacobian and np.eye(len(x))[first]
    u, du = evaluate(first, x, jacobian)
    if name == "affine":
        return rest[0] * u + rest[1], jacobian and rest[0] * du
    if name == "matrix":
        return rest[0] @ u, jacobian and rest[0] @ du
    if name in UNARY:
        y = UNARY[name][0](u)
        return y, jacobian and (UNARY[name][1](u, y) * du.T).T
    v, dv = evaluate(rest[0], x, jacobian)
    if not jacobian:
        return BINARY[name][0](u, v), False
    by_u, by_v = BINARY[name][1](u, v)
    return BINARY[name][0](u, v), (by_u * du.T + by_v * dv.T).T


def text(tree):
    parts = [text(part) for part in tree[1:] if isinstance(part, tuple)]
    return f"{tree[0]}({', '.join(parts)})" if parts else "x"


@np.errstate(all="ignore")
def pair(rng, number):
    """A right case and its buggy twin; None if the function is undefined or flat at the point drawn."""
    size = int(rng.integers(1, 7))
    tree = expression(rng, size, int(rng.integers(2, 7)))
    x = rng.normal(size=size) * 10 ** rng.uniform(-1, 1)
    weights = rng.normal(size=size) * 10 ** rng.uniform(-6, 6)
    f = lambda x: weights @ evaluate(tree, x)[0]
    grad = lambda x: weights @ evaluate(tree, x, jacobian=True)[1]
    sizes = np.abs(grad(x))
    # Where terms cancel, as in x / x, an element is only rounding residue, and scaling that is no bug.
    for nudge in (1e-12, -1e-11, 1e-10):
        sizes = sizes * (np.abs(grad(x * (1 + nudge)) - grad(x)) < 0.01 * sizes)
    if not np.isfinite(f(x) + sizes.sum()) or not sizes.any():
        return None
    # The bug scales, in turn, the whole gradient, its largest element, or any element within 1e12 of that.
    some = rng.choice(np.flatnonzero(sizes >= 1e-12 * sizes.max()))
    bug = 1 + 1e-3 * [np.ones(size), np.eye(size)[sizes.argmax()], np.eye(size)[some]][number % 3]
    name = f"{number}: {text(tree)}"
    return Case(name, f, grad, (x,), True), Case(name, f, lambda x: bug * grad(x), (x,), False)


def cases(seed=0, count=1000):
    """`count` functions, each once with its right gradient and once with the bug."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        while (both := pair(rng, number)) is None:
            pass
        yield from both
