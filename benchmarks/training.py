"""Training steps beside PyTorch, JAX and hand-written NumPy, each in its own process.

python benchmarks/training.py [--dtype float64] [--drawn SEED] [workload ...]
"""

import argparse
import time

import numpy as np
import trainers
import workloads
from harness import in_own_process, measure, microseconds, peak_megabytes, print_table, ratio

WARM_UP = 0.8  # seconds; our compiled code and eager optimiser both speed up within that time
CHECKED = 5  # the losses of this many steps must agree before anything is timed


def run(side, fields, dtype):
    """Time one framework on one workload: seconds per step, and per step of a scan."""
    work = workloads.Workload(*fields)
    _, x_shape, _ = workloads.shapes(work)
    batches = int(
        np.clip(1_000_000 // (work.batch * np.prod(x_shape)), 8, 100_000 if work.batch == 1 else 400)
    )
    weights, xs, ys = workloads.problem(work, dtype, batches)
    scan, place = None, lambda array: array
    if side == "jax":
        import jax

        jax.config.update("jax_enable_x64", dtype == "float64")
        step, scan = trainers.jax_steps(work, weights)
        place = jax.device_put
    elif side == "pytorch":
        import torch

        step, place = trainers.pytorch(work, weights), torch.from_numpy
    else:
        step = (trainers.by_hand if side == "numpy" else trainers.ours)(work, weights)
    pairs = [(place(x), place(y)) for x, y in zip(xs[:400], ys[:400])]
    start = time.perf_counter()
    if side == "compiled":
        import tinygrad_bp as tb

        step = tb.compile(step)
        scan = step.scan
    result = {"losses": [float(step(*pair)) for pair in pairs[:CHECKED]]}
    result["compile"] = time.perf_counter() - start

    def per_step(function, count):
        warm = time.perf_counter() + WARM_UP
        while time.perf_counter() < warm:
            function()
        timing = measure(function, seconds=0.5)
        return {**timing, "best": timing["best"] / count}

    def epoch():
        for x, y in pairs:
            loss = step(x, y)
        return float(loss)  # waits for the work

    del pairs[max(8, int(0.02 * len(pairs) / measure(epoch, seconds=0, rounds=1)["best"])) :]
    result["call"] = per_step(epoch, len(pairs))
    if scan is not None:
        xs, ys = place(xs), place(ys)
        scan(xs, ys)
        result["scan"] = per_step(lambda: np.asarray(scan(xs, ys)), batches)
    return {**result, "memory": peak_megabytes()}


def product_rate(dtype):
    """Multiply-adds a second in a large matrix product: the better of NumPy's and ours."""
    import tinygrad_bp as tb

    a = np.random.default_rng(0).normal(size=(960, 960)).astype(dtype)
    product = tb.compile(lambda a: a @ a)
    product.prepare(a)
    return max(960**3 / measure(function, 1)["best"] for function in (lambda: product(a), lambda: a @ a))


def compare(work, dtype):
    sides = ["compiled", "eager", "pytorch", "jax"] + ["numpy"] * (work.kind == "mlp")
    results = {side: in_own_process(run, side, work, dtype) for side in sides}
    for side, result in results.items():
        np.testing.assert_allclose(
            result["losses"], results["pytorch"]["losses"], rtol=2e-4, err_msg=f"{side}: {work}"
        )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--drawn", type=int, metavar="SEED", help="time nets of random sizes")
    options = parser.parse_args()
    table = workloads.STANDARD if options.drawn is None else workloads.drawn(options.drawn)
    rate = in_own_process(product_rate, options.dtype)
    compiled, eager, costs = [], [], []
    for name in options.names or table:
        work = table[name]
        results = compare(work, options.dtype)
        label = name if options.drawn is None else work
        best = {
            (side, way): r[way]["best"] for side, r in results.items() for way in ("call", "scan") if way in r
        }
        spread = lambda *sides, r=results: (
            f"{max(r[s][w]['spread'] for s in sides for w in ('call', 'scan') if w in r[s]):.0%}"
        )
        row = [label]
        for way in ("call", "scan"):
            peer = min(best["jax", way], best["pytorch", "call"])
            row += [
                microseconds(best["compiled", way]),
                microseconds(best["jax", way]),
                ratio(peer, best["compiled", way]),
            ]
        share = (
            workloads.multiply_adds(work) / best["compiled", "scan"] / rate if work.kind == "mlp" else None
        )
        compiled.append([*row, f"{share:.0%}" if share else "", spread("compiled", "jax")])
        ours, theirs, hand = (best.get((side, "call")) for side in ("eager", "pytorch", "numpy"))
        eager.append([label, microseconds(ours), microseconds(theirs), ratio(theirs, ours),
                      microseconds(hand) if hand else "", spread("eager", "pytorch")])  # fmt: skip
        ours, theirs = results["compiled"]["compile"], results["jax"]["compile"]
        memory = [f"{results[side]['memory']:.0f}" for side in ("compiled", "eager", "pytorch", "jax")]
        costs.append([label, f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", ratio(theirs, ours), *memory])
    what = options.dtype + ("" if options.drawn is None else f", sizes drawn from seed {options.drawn}")
    header = ["Workload", "Per call", "JAX", "Gain on best peer", "In `scan`", "JAX", "Gain on best peer"]
    print_table(
        f"Compiled step, {what} (us)", [*header, f"Share of {2 * rate / 1e9:.0f} GFLOP/s", "Spread"], compiled
    )
    print_table(
        f"Eager step, {what} (us)", ["Workload", "Ours", "PyTorch", "Gain", "NumPy by hand", "Spread"], eager
    )
    header = ["Workload", "Compile (ms)", "JAX", "Gain", "Compiled (MB)", "Eager", "PyTorch", "JAX"]
    print_table(f"First {CHECKED} steps with compiling, and peak memory, {what}", header, costs)


if __name__ == "__main__":
    main()
