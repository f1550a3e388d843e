"""Each transform on a small and a large tanh net: eager beside torch.func, compiled beside JAX.

Run as `python benchmarks/transforms.py [CASE ...]`. All sides run the same functions, in float32.
"""

import sys
import time

import numpy as np
from harness import in_own_process, measure, microseconds, print_table, ratio

# Layer widths and batch size. Whole Jacobians and Hessians in the parameters need smaller nets.
SIZES = {"small": ((8, 16, 4), 32), "large": ((128, 256, 256, 10), 128)}
MATRIX_SIZES = {"small": ((4, 8, 2), 32), "large": ((12, 32, 16, 1), 1000)}
MATRIX_CASES = ("jacobian of residuals", "hessian of loss")


def problem(case, size):
    widths, batch = (MATRIX_SIZES if case in MATRIX_CASES else SIZES)[size]
    rng = np.random.default_rng(0)
    draw = lambda *shape: rng.normal(size=shape).astype(np.float32)
    params = []
    for inputs, outputs in zip(widths, widths[1:]):
        params += [draw(inputs, outputs) / inputs**0.5, draw(outputs)]
    return params, draw(batch, widths[0]), draw(batch, widths[-1])


def cases(xp, t):
    """Functions of (params, x, y), from a module of array functions and one of transforms."""

    def net(params, x):
        for w, b in zip(params[:-2:2], params[1:-2:2]):
            x = xp.tanh(x @ w + b)
        return x @ params[-2] + params[-1]

    def loss(params, x, y):
        return ((net(params, x) - y) ** 2).mean()

    def jacobian_of_residuals(params, x, y):
        tall = y.shape[0] * y.shape[1] > sum(np.prod(p.shape) for p in params)
        return (t.jacfwd if tall else t.jacrev)(lambda p: net(p, x) - y)(params)

    return {
        "grad": t.grad(loss),
        "vjp": lambda params, x, y: t.vjp(lambda p: net(p, x), params)[1](y),
        "jvp": lambda params, x, y: t.jvp(lambda p: net(p, x), (params,), (params,)),
        "hvp": lambda params, x, y: t.jvp(t.grad(lambda p: loss(p, x, y)), (params,), (params,))[1],
        "vmap": t.vmap(loss, (None, 0, 0)),
        "per-sample gradients": t.vmap(t.grad(loss), (None, 0, 0)),
        "jacobian in the input": lambda params, x, y: t.vmap(t.jacrev(lambda row: net(params, row)))(x),
        "jacobian of residuals": jacobian_of_residuals,
        "hessian in the input": lambda params, x, y: t.hessian(lambda row: loss(params, row, y[0]))(x[0]),
        "hessian of loss": t.hessian(loss),
        "checkpoint": lambda params, x, y: t.checkpointed_grad(net, params, x, y),
    }


def tinygrad_bp_side(compiled):
    import types

    import tinygrad_bp as tb

    t = types.SimpleNamespace(
        **{name: getattr(tb, name) for name in ("grad", "vjp", "jvp", "vmap", "hessian")},
        jacfwd=tb.jacobian,
        jacrev=tb.jacobian,
        checkpointed_grad=lambda net, params, x, y: tb.grad(
            lambda p: ((tb.checkpoint(net)(p, x) - y) ** 2).mean()
        )(params),
    )
    return cases(np, t), np.asarray, tb.compile if compiled else lambda f: f


def torch_side():
    import types

    import torch
    from torch.utils.checkpoint import checkpoint

    def checkpointed_grad(net, params, x, y):  # torch.func cannot differentiate a checkpoint
        params = [p.detach().requires_grad_() for p in params]
        return torch.autograd.grad(
            ((checkpoint(net, params, x, use_reentrant=False) - y) ** 2).mean(), params
        )

    t = types.SimpleNamespace(**vars(torch.func), checkpointed_grad=checkpointed_grad)
    return cases(torch, t), torch.from_numpy, lambda f: f


def jax_side():
    import types

    import jax

    def finished(f):
        jitted = jax.jit(f)
        return lambda *args: jax.block_until_ready(jitted(*args))

    t = types.SimpleNamespace(
        **{
            name: getattr(jax, name) for name in ("grad", "vjp", "jvp", "vmap", "hessian", "jacfwd", "jacrev")
        },
        checkpointed_grad=lambda net, params, x, y: jax.grad(
            lambda p: ((jax.checkpoint(net)(p, x) - y) ** 2).mean()
        )(params),
    )
    return cases(jax.numpy, t), jax.numpy.asarray, finished


SIDES = {
    "eager": lambda: tinygrad_bp_side(compiled=False),
    "torch": torch_side,
    "compiled": lambda: tinygrad_bp_side(compiled=True),
    "jax": jax_side,
}


def norms(result):
    if isinstance(result, (list, tuple)):
        return [norm for part in result for norm in norms(part)]
    return [float(np.linalg.norm(np.asarray(result, np.float64)))]


def run(side, chosen):
    """For each case and size: seconds per call, seconds for the first three calls, and the results' norms."""
    functions, to_array, prepared = SIDES[side]()
    results = {}
    for case in chosen or functions:
        for size in SIZES:
            params, x, y = problem(case, size)
            args = [to_array(p) for p in params], to_array(x), to_array(y)
            function = prepared(functions[case])
            start = time.perf_counter()
            for _ in range(3):
                result = function(*args)
            warming = time.perf_counter() - start
            seconds = measure(lambda: function(*args), seconds=0.15)["best"]  # noqa: B023
            results[f"{case}, {size}"] = seconds, warming, norms(result)
    return results


def main(chosen):
    results = {side: in_own_process(run, side, chosen) for side in SIDES}
    rows = []
    for name, (_, _, expected) in results["jax"].items():
        for side in SIDES:
            np.testing.assert_allclose(results[side][name][2], expected, rtol=2e-3, err_msg=f"{side}: {name}")
        eager, torch, compiled, jax = (results[side][name][0] for side in SIDES)
        warming = " / ".join(f"{results[side][name][1] * 1e3:,.0f}" for side in ("compiled", "jax"))
        rows.append(
            [name, microseconds(eager), microseconds(torch), ratio(torch, eager)]
            + [microseconds(compiled), microseconds(jax), ratio(jax, compiled), warming]
        )
    header = ["Transform", "Eager", "torch.func", "Speed-up", "Compiled", "JAX jit", "Speed-up"]
    print_table("Transforms (microseconds per call)", [*header, "First 3 calls, ours / JAX (ms)"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
