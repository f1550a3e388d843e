"""`tinygrad-bp demo`: train a net on two spirals, and check its gradients against the hand-derived rules."""

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from . import nn, optim, reference
from ._extras import how_to_install
from .engine.random import manual_seed
from .jit.compiled import compile
from .nn import functional as F
from .train import fit, predict

SIZES = [2, 32, 32, 1]
EPOCHS = 2000
RATE = 0.01
AGREEMENT = 1e-10  # rounding alone stays far below this


def spirals(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lang and Witbrock's two spirals, which have a point at each whole position from 0 to 96."""
    angle, radius = positions * np.pi / 16, 6.5 * (104 - positions) / 104
    arm = np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
    return np.concatenate([arm, -arm]), np.repeat([[1.0], [0.0]], len(arm), axis=0)


def main(argv: list[str]) -> int:
    """Run the demo. The exit status is 1 if the gradients disagree."""
    parser = argparse.ArgumentParser(prog="tinygrad-bp demo", description=__doc__.partition(": ")[2])
    parser.add_argument("--seed", type=int, default=0, help="for the starting weights (default: 0)")
    manual_seed(parser.parse_args(argv).seed)
    x, t = spirals(np.arange(97))
    between = spirals(np.arange(96) + 0.5)
    model = nn.MLP(SIZES, "tanh")
    print(f"Two spirals: {len(x)} points, a {'-'.join(map(str, SIZES))} tanh net, cross-entropy, float64\n")

    agree = _compare_gradients(model, x, t)

    began = time.perf_counter()
    history = fit(model, x, t, "binary_cross_entropy", optim.Adam(model.parameters(), RATE), EPOCHS, None)
    print(f"\n2. Training: {history.epochs:,} full-batch Adam steps in {time.perf_counter() - began:.2f} s")
    print(f"   loss      {history.loss[0]:.3g} -> {history.loss[-1]:.3g}")
    print(f"   accuracy  {_accuracy(model, x, t):.1%} on the training points")
    print(f"             {_accuracy(model, *between):.1%} on {len(between[0])} unseen points between them\n")
    print(_picture(model))

    _compare_speeds(x, t)
    return 0 if agree else 1


def _by_hand(model: nn.Module, x: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
    values = [p.numpy() for p in model.parameters()]
    result = reference.backprop(values[::2], values[1::2], x, t, "tanh", "binary_cross_entropy")
    return [gradient for pair in zip(result.weight_grads, result.bias_grads) for gradient in pair]


def _compare_gradients(model: nn.Module, x: np.ndarray, t: np.ndarray) -> bool:
    F.binary_cross_entropy_with_logits(model(x), t, reduction="sum").backward()
    print("1. Gradients: the hand-derived delta rules against automatic differentiation")
    print(f"   {'':10}{'norm, by hand':>18}{'norm, automatic':>18}{'largest gap':>14}")
    gaps = []
    for (name, parameter), by_hand in zip(model.named_parameters(), _by_hand(model, x, t), strict=True):
        automatic: Any = parameter.grad
        gaps.append(np.abs(automatic - by_hand).max())
        print(
            f"   {name:10}{np.linalg.norm(by_hand):18.12f}{np.linalg.norm(automatic):18.12f}{gaps[-1]:14.1e}"
        )
    agree = bool(np.max(gaps) < AGREEMENT)
    count = sum(p.size for p in model.parameters())
    print(f"   All {count:,} agree to rounding." if agree else "   They DISAGREE.")
    return agree


def _accuracy(model: nn.Module, x: np.ndarray, t: np.ndarray) -> float:
    return float(np.mean((predict(model, x) > 0) == t))


def _picture(model: nn.Module, rows: int = 25, columns: int = 61) -> str:
    """Which spiral the net takes each point of the plane for."""
    grid = np.stack(np.meshgrid(np.linspace(-6.8, 6.8, columns), np.linspace(6.8, -6.8, rows)), axis=-1)
    marks = np.where(predict(model, grid)[..., 0] > 0, "#", ".")
    marks[np.linalg.norm(grid, axis=-1) > 7] = " "
    return "\n".join("   " + "".join(row).rstrip() for row in marks)


def _compare_speeds(x: np.ndarray, t: np.ndarray) -> None:
    model = nn.MLP(SIZES, "tanh", dtype=np.float32)
    optimizer = optim.Adam(model.parameters(), RATE)
    x, t = x.astype(np.float32), t.astype(np.float32)

    def step(x: np.ndarray, t: np.ndarray) -> None:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(x), t).backward()
        optimizer.step()

    eager = _microseconds(lambda: step(x, t))
    print("\n3. Speed of one training step (forward, backward and update) in float32")
    print(f"   eager     {eager:7.1f} us")
    if find_spec("llvmlite") is None:
        print(f"   Machine code needs llvmlite. {how_to_install('jit')}")
        return
    compiled = compile(step)
    compiled.prepare(x, t)
    native = _microseconds(lambda: compiled(x, t))
    print(f"   compiled  {native:7.1f} us, {eager / native:.1f} times as fast")


def _microseconds(function: Callable[[], None], calls: int = 40, rounds: int = 8) -> float:
    """The time of one call, in the best round."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        for _ in range(calls):
            function()
        times.append(time.perf_counter() - began)
    return min(times) / calls * 1e6
