"""Our gradient checker beside PyTorch's, JAX's and SciPy's: how often each is wrong, and how long it takes.

    python benchmarks/gradcheck.py [--seeds 5] [--corpus FILE] [--only NAME]

A corpus is a Python file whose `cases(seed)` yields objects with `name`, `f`, `grad`, `inputs` and `correct`.
Every checker runs at its default settings on float64 copies of the inputs, and sees the same NumPy functions.
"""

import argparse
import importlib.util
import runpy
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from harness import in_own_process, print_table, ratio

HERE = Path(__file__).parent
NETS = [(4, 8, 3), (16, 20, 4), (784, 128, 10)]


def gradients(case, *inputs):
    result = case.grad(*inputs)
    return result if isinstance(result, tuple) else (result,)


def ours():
    from tinygrad_bp.check import gradcheck

    return lambda case, seed: gradcheck(case.f, *case.inputs, grad=case.grad, seed=seed).verdict


def pytorch():
    import torch

    def check(case, seed):
        class Wrapped(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *tensors):
                ctx.arrays = [tensor.detach().numpy() for tensor in tensors]
                return torch.tensor(case.f(*ctx.arrays), dtype=torch.float64)

            @staticmethod
            def backward(ctx, g):
                return tuple(g * torch.tensor(part) for part in gradients(case, *ctx.arrays))

        inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in case.inputs]
        return torch.autograd.gradcheck(Wrapped.apply, inputs)

    return as_verdict(check)


def jax():
    import jax
    from jax.test_util import check_vjp  # what check_grads runs for reverse mode

    jax.config.update("jax_enable_x64", True)

    def check(case, seed):
        def f_vjp(*inputs):
            return case.f(*inputs), lambda g: tuple(g * part for part in gradients(case, *inputs))

        check_vjp(case.f, f_vjp, tuple(x.astype(float) for x in case.inputs))
        return True

    return as_verdict(check)


def scipy():
    from scipy.optimize import check_grad

    def check(case, seed):
        ends = np.cumsum([x.size for x in case.inputs])
        split = lambda flat: [part.reshape(x.shape) for part, x in zip(np.split(flat, ends), case.inputs)]
        join = lambda arrays: np.concatenate([array.ravel() for array in arrays], dtype=float)
        grad = lambda flat: join(gradients(case, *split(flat)))
        return check_grad(lambda flat: case.f(*split(flat)), grad, join(case.inputs)) < 1e-4

    return as_verdict(check)


def as_verdict(check):
    def verdict(case, seed):
        try:
            return "pass" if check(case, seed) else "fail"
        except (AssertionError, RuntimeError, ValueError):  # how the peers report a mismatch or a wrong shape
            return "fail"

    return verdict


CHECKERS = {
    "tinygrad_bp": ("tinygrad_bp", ours),
    "PyTorch gradcheck": ("torch", pytorch),
    "JAX check_vjp": ("jax", jax),
    "SciPy check_grad < 1e-4": ("scipy", scipy),
}


def score(checker, corpus, seeds):
    """Counts of each label and verdict, and the processor time taken."""
    warnings.simplefilter("ignore")
    check, cases = CHECKERS[checker][1](), runpy.run_path(corpus)["cases"]
    check(next(iter(cases(0))), 0)  # whatever is imported on first use
    counts = Counter()
    for seed in range(seeds):
        for case in cases(seed):
            start = time.process_time()
            verdict = check(case, seed)
            counts["seconds"] += time.process_time() - start
            counts[f"{'right' if case.correct else 'bug'} {verdict}"] += 1
            counts["right" if case.correct else "bug"] += 1
    return counts


def compare(title, corpus, seeds, checkers):
    scores = {name: Counter(in_own_process(score, name, str(corpus), seeds)) for name in checkers}
    first = scores[checkers[0]]
    rows = [
        [
            name,
            s["right fail"],
            s["bug pass"],
            f"{s['right inconclusive']} + {s['bug inconclusive']}",
            f"{1e3 * s['seconds'] / (s['right'] + s['bug']):.2f}",
            ratio(s["seconds"], first["seconds"]),
        ]
        for name, s in scores.items()
    ]
    header = [
        "Checker",
        "False alarms",
        "Missed bugs",
        "Inconclusive (right + bug)",
        "ms per case",
        "Time / ours",
    ]
    print_table(f"{title}: {first['right']:,} right gradients and {first['bug']:,} bugs", header, rows)


def time_net(side, sizes):
    """Seconds to check every parameter of a tanh net on 16 patterns, with the framework's own gradients."""
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(16, sizes[0])), rng.integers(sizes[-1], size=16)
    shapes = [shape for n, m in zip(sizes, sizes[1:]) for shape in ((m, n), (m,))]
    params = [rng.normal(size=shape) / shape[-1] ** 0.5 for shape in shapes]
    if side == "tinygrad_bp":
        from tinygrad_bp.check import gradcheck
        from tinygrad_bp.nn import functional as F

        check = lambda: gradcheck(loss, *params).ok
    else:
        import torch
        from torch.nn import functional as F

        x, labels = torch.tensor(x), torch.tensor(labels)
        params = [torch.tensor(p, requires_grad=True) for p in params]
        check = lambda: torch.autograd.gradcheck(loss, params, fast_mode=side == "fast_mode")

    def loss(w1, b1, w2, b2):
        return F.cross_entropy(F.linear(F.tanh(F.linear(x, w1, b1)), w2, b2), labels)

    times = []
    for _ in range(3):
        start = time.perf_counter()
        assert check()
        times.append(time.perf_counter() - start)
    return min(times)


def compare_nets():
    rows = []
    for sizes in NETS:
        count = sum(n * m + m for n, m in zip(sizes, sizes[1:]))
        sides = ["tinygrad_bp", "default" if count < 10_000 else None, "fast_mode"]
        times = [side and in_own_process(time_net, side, sizes) for side in sides]
        rows.append(
            ["-".join(map(str, sizes)), f"{count:,}", *(f"{1e3 * t:,.1f}" if t else "not run" for t in times)]
        )
    header = ["Net", "Parameters", "tinygrad_bp", "PyTorch", "PyTorch, fast_mode"]
    print_table("Checking a whole net, in ms (fast_mode takes one difference per array)", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5, help="how many times the corpus is drawn")
    parser.add_argument("--corpus", type=Path, help="measure on this corpus alone")
    parser.add_argument("--only", choices=[module for module, _ in CHECKERS.values()], help="run one checker")
    args = parser.parse_args()
    if args.seeds < 1 or (args.corpus and not args.corpus.is_file()):
        parser.error("--seeds must be 1 or more, and --corpus a Python file that exists")
    checkers = [
        name
        for name, (module, _) in CHECKERS.items()
        if args.only in (None, module) and importlib.util.find_spec(module)
    ]
    if not checkers:
        parser.error(f"{args.only} is not installed")
    if args.corpus:
        compare(args.corpus.name, args.corpus.resolve(), args.seeds, checkers)
        return
    compare("Hard cases", HERE / "gradcheck_cases.py", args.seeds, checkers)
    compare("Randomly composed functions", HERE / "gradcheck_random.py", 1, checkers)
    if args.only is None and "PyTorch gradcheck" in checkers:
        compare_nets()


if __name__ == "__main__":
    main()
