"""Each family of operations beside PyTorch and JAX: the value and gradient of sum(w * f(x)), in float32.

Our eager code is set against PyTorch's, and our compiled code against jax.jit. Name some families on the
command line to time only those.
"""

import sys

import numpy as np
from harness import in_own_process, measure, microseconds, print_table, ratio

SIZES = {"small": (8, 8), "large": (512, 128)}  # the side of x, and its side for the factorisations


def positive_definite(x, c):
    return x @ x.T + c.eye * len(x)


def assigned(x, c):
    y = x * 2
    y[c.order[::2]] = x[::2]
    return y


# name: (f for NumPy's namespace, which JAX shares; f for PyTorch, if it differs). c holds constants.
FAMILIES = {
    "arithmetic": (lambda xp, x, c: (x * x + x) / (x * x + 2), None),
    "exp, log, tanh": (lambda xp, x, c: xp.tanh(x) + xp.log1p(xp.exp(x)), None),
    "other ufuncs": (lambda xp, x, c: xp.arctan(x) + xp.hypot(x, x + 1) + xp.sinh(x), None),
    "logaddexp": (lambda xp, x, c: xp.logaddexp(x, x[0]), None),
    "where, clip": (lambda xp, x, c: xp.where(x > 0, xp.clip(x, -1, 1), x * 0.1), None),
    "sum, mean": (lambda xp, x, c: x.sum(0) + x.mean(1), None),
    "max": (lambda xp, x, c: xp.amax(x, 1), None),
    "var, std": (lambda xp, x, c: xp.var(x, 0, correction=1) + xp.std(x, 1, correction=1), None),
    "logsumexp": (lambda xp, x, c: c.logsumexp(x, 1), None),
    "prod": (lambda xp, x, c: (1 + x / 16).prod(1), None),
    "cumsum": (lambda xp, x, c: x.cumsum(1), None),
    "cumprod": (lambda xp, x, c: (1 + x / 16).cumprod(1), None),
    "sort": (lambda xp, x, c: xp.sort(x, axis=1), lambda xp, x, c: xp.sort(x, 1).values),
    "median": (lambda xp, x, c: xp.quantile(x, 0.5, 1), None),
    "reshape, tile, roll": (lambda xp, x, c: xp.roll(xp.tile(x.T.reshape(2, -1), (2, 1)), 3, 1), None),
    "slice, join": (lambda xp, x, c: xp.concatenate([x[1:], x[::2], x[:1]]), None),
    "pad": (lambda xp, x, c: xp.pad(x, 2), lambda xp, x, c: xp.nn.functional.pad(x, (2,) * 4)),
    "gather rows": (lambda xp, x, c: x[c.rows], None),
    "take_along_axis": (
        lambda xp, x, c: xp.take_along_axis(x, c.places, 1),
        lambda xp, x, c: xp.gather(x, 1, c.places),
    ),
    "assignment": (lambda xp, x, c: c.assigned(x, c), None),
    "diff, triangles": (lambda xp, x, c: xp.tril(xp.diff(x)) + xp.trace(x), None),
    "matmul": (lambda xp, x, c: x @ x, None),
    "einsum": (lambda xp, x, c: xp.einsum("ij,jk,k->i", x, x, x[0]), None),
    "norm": (lambda xp, x, c: xp.linalg.norm(x, axis=1), None),
}
FACTORISATIONS = {
    "solve": (lambda xp, x, c: xp.linalg.solve(x + c.eye * len(x), x[0]), None),
    "slogdet": (lambda xp, x, c: xp.linalg.slogdet(x + c.eye * len(x))[1], None),
    "cholesky": (lambda xp, x, c: xp.linalg.cholesky(positive_definite(x, c)), None),
    "eigh": (lambda xp, x, c: xp.linalg.eigh(x + x.T)[0], None),
    "svd": (lambda xp, x, c: xp.linalg.svd(x, full_matrices=False)[1], None),
    "qr": (lambda xp, x, c: xp.linalg.qr(x + c.eye * len(x))[1] ** 2, None),
}


class Constants:
    def __init__(self, side, convert, logsumexp, assigned=assigned):
        rng = np.random.default_rng(1)
        self.eye = convert(np.eye(side, dtype=np.float32))
        self.rows = convert(rng.integers(side, size=side))
        self.order = convert(rng.permutation(side))
        self.places = convert(rng.integers(side, size=(side, side // 2)))
        self.logsumexp, self.assigned = logsumexp, assigned


def loss_of(f, xp, x, c, convert):
    shape = tuple(f(xp, convert(x), c).shape)
    weights = convert(np.asarray(np.random.default_rng(2).uniform(0.5, 1.5, shape), np.float32))
    return lambda x: (f(xp, x, c) * weights).sum()


def by_backward(loss, x):
    def step():
        x.grad = None
        loss(x).backward()
        return x.grad

    return step


def eager(f, x):
    import tinygrad_bp as tb

    loss = loss_of(f[0], np, x, Constants(len(x), tb.Tensor, tb.logsumexp), tb.Tensor)
    return by_backward(loss, tb.Tensor(x, requires_grad=True))


def compiled(f, x):
    import tinygrad_bp as tb

    loss = loss_of(f[0], np, x, Constants(len(x), tb.Tensor, tb.logsumexp), tb.Tensor)
    both = tb.compile(tb.value_and_grad(loss))
    return lambda: both(x)[1]


def pytorch(f, x):
    import torch

    loss = loss_of(f[1] or f[0], torch, x, Constants(len(x), torch.tensor, torch.logsumexp), torch.tensor)
    return by_backward(loss, torch.tensor(x, requires_grad=True))


def jitted(f, x):
    import jax
    import jax.numpy as jnp

    c = Constants(len(x), jnp.asarray, jax.nn.logsumexp, lambda x, c: (x * 2).at[c.order[::2]].set(x[::2]))
    both, x = jax.jit(jax.value_and_grad(loss_of(f[0], jnp, x, c, jnp.asarray))), jnp.asarray(x)
    return lambda: both(x)[1].block_until_ready()


SIDES = {side.__name__: side for side in (eager, pytorch, compiled, jitted)}


def run(side, names):
    """For each family and size, the time and two sums of the gradient, by which the sides are compared."""
    results = {}
    for name in names:
        for size, sides in SIZES.items():
            n = sides[name in FACTORISATIONS]
            rng = np.random.default_rng(0)
            x = rng.permutation(np.linspace(-2, 2, n * n, dtype=np.float32)).reshape(n, n)  # has no ties
            step = SIDES[side]((FAMILIES | FACTORISATIONS)[name], x)
            gradient = np.asarray([step() for _ in range(4)][-1], float)
            sums = [np.sum(gradient * rng.uniform(size=x.shape)), np.abs(gradient).sum()]
            results[f"{name}/{size}"] = measure(step, seconds=0.12)["best"], sums
    return results


def main(names):
    results = {side: in_own_process(run, side, names) for side in SIDES}
    for size, sides in SIZES.items():
        rows = []
        for name in names:
            times, sums = zip(*[results[side][f"{name}/{size}"] for side in SIDES])
            if np.ptp(sums, axis=0).max() > 1e-3 * sums[0][1]:
                raise SystemExit(f"The gradients of {name} ({size}) disagree: {dict(zip(SIDES, sums))}")
            cells = list(map(microseconds, times))
            rows.append([name, *cells[:2], ratio(times[1], times[0]), *cells[2:], ratio(times[3], times[2])])
        title = f"Operations on {sides[0]} x {sides[0]} ({sides[1]} x {sides[1]} from solve on), microseconds"
        print_table(
            title, ["Family", "Eager", "PyTorch", "Speed-up", "Compiled", "JAX jit", "Speed-up"], rows
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [*FAMILIES, *FACTORISATIONS])
