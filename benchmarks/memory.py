"""Whether memory stays flat over a million steps and a thousand recompilations. Linux only."""

import gc
import resource
from pathlib import Path

import trainers
import workloads
from harness import in_own_process, print_table
from workloads import Workload

STEPS, RECOMPILATIONS = 1_000_000, 1000
SHARES = 0.25, 0.5, 0.75, 1


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def run(way):
    """The resident memory after each quarter of the work."""
    import tinygrad_bp as tb

    def prepared(work):
        weights, xs, ys = workloads.problem(work, "float32", 100)
        step = trainers.ours(work, weights)
        return step if way == "eager" else tb.compile(step), xs, ys

    step, xs, ys = prepared(workloads.STANDARD["xor" if way == "eager" else "digits"])
    sizes = []
    for quarter in range(len(SHARES)):
        if way == "recompiling":
            for at in range(quarter, RECOMPILATIONS, len(SHARES)):  # each shape is new
                step, xs, ys = prepared(Workload("mlp", (2 + at % 40, 3), 1 + at // 40, loss="mse"))
                assert step.prepare(xs[0], ys[0])
                step(xs[0], ys[0])
        else:
            for _ in range(STEPS // len(SHARES) // len(xs)):
                step.scan(xs, ys) if way == "scan" else list(map(step, xs, ys))
        sizes.append(resident_megabytes())
    return sizes


def main():
    ways = {
        "eager": f"{STEPS:,} eager steps",
        "call": f"{STEPS:,} compiled calls",
        "scan": f"{STEPS:,} steps in `scan`",
        "recompiling": f"{RECOMPILATIONS:,} compilations of new shapes",
    }
    rows = [[label, *[f"{size:.1f}" for size in in_own_process(run, way)]] for way, label in ways.items()]
    print_table("Resident memory during a long run (MB)", ["Work", *[f"At {s:.0%}" for s in SHARES]], rows)


if __name__ == "__main__":
    main()
