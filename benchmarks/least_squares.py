"""Levenberg-Marquardt on small nets: the time to reach a given error, beside SciPy given JAX's Jacobian.

    python benchmarks/least_squares.py

Both sides start from the same weights and stop as soon as the mean squared error is below the goal. A start
that never gets there counts as infinitely slow. JAX's compiling is not counted.
"""

import itertools
import time

import numpy as np
from harness import in_own_process, print_table, ratio

PROBLEMS = {  # layer sizes, examples, goal for the mean squared error
    "sine": ([1, 15, 1], 40, 1e-5),
    "series": ([12, 8, 1], 2000, 2e-4),
    "surface": ([2, 13, 11, 1], 700, 1e-5),
    "three outputs": ([5, 17, 3], 450, 3e-4),
}
STARTS, LIMIT = 5, 200  # LIMIT is in iterations


def problem(name, seed):
    """Inputs, targets, and starting weights and biases in the layout of nn.Linear."""
    sizes, count, goal = PROBLEMS[name]
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, sizes[0]))
    mixture = rng.normal(size=(sizes[0], sizes[-1]))
    y = (
        np.sin(3 * np.pi * x) / 4
        if name == "sine"
        else np.sin(1.5 * x @ (mixture / np.linalg.norm(mixture, axis=0)))
    )
    if name == "surface":
        y = y * np.cos(3 * x[:, :1] * x[:, 1:])
    start = [
        rng.uniform(-1, 1, shape) / np.sqrt(inputs)
        for inputs, outputs in itertools.pairwise(sizes)
        for shape in [(outputs, inputs), (outputs,)]
    ]
    return x, y, start, goal


def timed(solve):
    """[the better of two times, the first error, whether the goal was reached]"""
    times = []
    for _ in range(2):
        begin = time.perf_counter()
        first, reached = solve()
        times.append(time.perf_counter() - begin)
    return [min(times), float(first), bool(reached)]


def ours(name, seed, settings):
    import tinygrad_bp as tb

    x, y, start, goal = problem(name, seed)
    model = tb.nn.MLP(PROBLEMS[name][0])

    def solve():
        for p, array in zip(model.parameters(), start):
            p.data = array
        optimizer = tb.optim.LevenbergMarquardt(model.parameters(), **settings)
        errors = [np.mean((tb.predict(model, x) - y) ** 2)]
        while errors[-1] >= goal and len(errors) <= LIMIT:
            optimizer.step(lambda: model(x) - y)
            errors.append(np.mean((model(x).numpy() - y) ** 2))
        return errors[0], errors[-1] < goal

    return timed(solve)


class Reached(Exception):
    pass


def scipy_with_jax(name, seed, method):
    import jax
    from jax.flatten_util import ravel_pytree
    from scipy.optimize import least_squares

    jax.config.update("jax_enable_x64", True)
    x, y, start, goal = problem(name, seed)
    w0, unravel = ravel_pytree(start)
    if method == "lm" and y.size < w0.size:
        return None  # MINPACK needs at least as many residuals as parameters

    def predict(w, inputs):
        *hidden, weight, bias = unravel(w)
        for W, b in zip(hidden[::2], hidden[1::2]):
            inputs = jax.numpy.tanh(inputs @ W.T + b)
        return inputs @ weight.T + bias

    # A Jacobian for each example is JAX's fastest form here.
    jacobian = jax.jit(lambda w: jax.vmap(jax.jacrev(predict), (None, 0))(w, x).reshape(y.size, -1))
    residuals = jax.jit(lambda w: (predict(w, x) - y).ravel())
    w0 = np.array(w0)
    first = np.mean(residuals(w0) ** 2)
    jacobian(w0)

    def watched(w):
        r = np.asarray(residuals(w))
        if r @ r < goal * r.size:
            raise Reached
        return r

    def solve():
        try:
            least_squares(watched, w0, lambda w: np.asarray(jacobian(w)), method=method, max_nfev=2 * LIMIT)
        except Reached:
            return first, True
        return first, False

    return timed(solve)


OURS = {"tinygrad_bp": {}, "with factor=10": {"factor": 10}}
PEERS = {"SciPy trf + JAX": "trf", "SciPy lm + JAX": "lm"}


def every_run(side):
    run, setting = (ours, OURS[side]) if side in OURS else (scipy_with_jax, PEERS[side])
    return {name: [run(name, seed, setting) for seed in range(STARTS)] for name in PROBLEMS}


def main():
    results = {side: in_own_process(every_run, side) for side in OURS | PEERS}
    rows = []
    for name, (sizes, count, _) in PROBLEMS.items():
        runs = {side: np.array(found[name]) for side, found in results.items() if found[name][0]}
        for run in runs.values():
            np.testing.assert_allclose(run[:, 1], runs["tinygrad_bp"][:, 1], rtol=1e-10)
        times = {side: np.median(np.where(run[:, 2], run[:, 0], np.inf)) for side, run in runs.items()}
        cells = [
            f"{times[side] * 1e3:,.0f} ({runs[side][:, 2].sum():.0f})" if side in runs else "-"
            for side in results
        ]
        best = min(times[side] for side in PEERS if side in times)
        net = f"{'-'.join(map(str, sizes))}, {count:,} examples"
        rows.append([name, net, *cells, *[ratio(best, times[side]) for side in OURS]])
    print_table(
        f"Levenberg-Marquardt, float64: median milliseconds to the goal (and starts solved, of {STARTS})",
        ["Problem", "Net", *results, "Against the faster peer", "With factor=10"],
        rows,
    )


if __name__ == "__main__":
    main()
