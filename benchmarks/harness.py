"""What the benchmarks share: timing, one process per framework, and Markdown tables."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time


def measure(function, seconds=0.25, rounds=7):
    """Seconds per call: {"best": the fastest round, "spread": how far the median round lies above it}."""
    calls = 1
    while (elapsed := _time(function, calls)) < seconds / rounds / 2:
        calls *= 4 if elapsed < seconds / rounds / 8 else 2
    times = [_time(function, calls) / calls for _ in range(rounds if elapsed < seconds else 3)]
    return {"best": min(times), "spread": statistics.median(times) / min(times) - 1}


def _time(function, calls):
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


def in_own_process(function, *args):
    """`function(*args)` in a fresh interpreter, so that no framework's threads disturb another's.

    The function must be defined at the top of a script in this folder; arguments and result go as JSON.
    """
    folder, script = os.path.split(os.path.abspath(function.__code__.co_filename))
    module = script.removesuffix(".py")
    call = f"{module}.{function.__name__}(*json.loads(sys.argv[2]))"
    code = f"import json, sys; sys.path.insert(0, sys.argv[1]); import {module}; result = {call}"
    code += "; print(); print(json.dumps(result))"
    done = subprocess.run(
        [sys.executable, "-c", code, folder, json.dumps(args)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{function.__name__}{args} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def peak_megabytes():
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def microseconds(seconds):
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(theirs, ours):
    """How many times faster we are."""
    return f"{theirs / ours:.1f}x" if theirs >= ours else f"{theirs / ours:.2f}x"


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
