"""How time and memory grow with depth, sequence length and rows, and what importing the package costs."""

import subprocess
import sys
import time
import tracemalloc

import trainers
import workloads
from harness import in_own_process, measure, microseconds, print_table
from workloads import Workload

GROWTH = {
    "depth: 8, 80 layers": lambda n: Workload("mlp", (32,) * (8 * n + 1), 32),
    "length: 30, 300 steps": lambda n: Workload("rnn", (4, 32, 30 * n), 16, loss="mse"),
    "rows: 1,000, 10,000": lambda n: Workload("mlp", (32, 48, 10), 1000 * n),
}


def run(fields, compiled):
    """Seconds per step, peak bytes from the first step on, and seconds for the first three steps."""
    import tinygrad_bp as tb

    work = Workload(*fields)
    weights, (x,), (y,) = workloads.problem(work, "float32", 1)
    tb.compile(lambda x: x + 1).prepare(x)  # so that imports are not counted

    def started():
        step = trainers.ours(work, weights)
        step = tb.compile(step) if compiled else step
        for _ in range(3):
            step(x, y)
        return step

    start = time.perf_counter()
    step = started()
    starting = time.perf_counter() - start
    tracemalloc.start()
    started()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    measure(lambda: step(x, y), 1.5)  # to warm up
    return measure(lambda: step(x, y), 0.5)["best"], peak, starting


def import_seconds(module):
    """On top of NumPy, with the bytecode cached, as pip leaves it."""
    code = f"import numpy, time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def main():
    rows = []
    pair = lambda values, show: f"{show(values[0])}, {show(values[1])} ({values[1] / values[0]:.1f}x)"
    for name, sized in GROWTH.items():
        for compiled in False, True:
            steps, peaks, starts = zip(*[in_own_process(run, sized(n), compiled) for n in (1, 10)])
            row = [name, "compiled" if compiled else "eager", pair(steps, microseconds)]
            compiling = pair(starts, lambda seconds: f"{seconds * 1e3:.0f}") if compiled else ""
            rows.append([*row, pair(peaks, lambda size: f"{size / 2**20:.2f}"), compiling])
    print_table(
        "At ten times the size", ["What grows", "Mode", "Step (us)", "Peak (MB)", "Compiling (ms)"], rows
    )

    import tinygrad_bp

    subprocess.run([sys.executable, "-m", "compileall", "-q", *tinygrad_bp.__path__], check=True)
    modules = ["tinygrad_bp", "tinygrad_bp.train", "jax", "torch"]
    print_table("Importing, after NumPy (ms)", modules, [[f"{import_seconds(m) * 1e3:.0f}" for m in modules]])


if __name__ == "__main__":
    main()
