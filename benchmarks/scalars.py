"""Value beside micrograd: the loss, gradient and update of small nets, as in micrograd's demo."""

import random
import time

from harness import in_own_process, measure, microseconds, print_table, ratio


def run(side, sizes, points):
    if side == "micrograd":
        from micrograd.engine import Value
        from micrograd.nn import MLP
    else:
        import tinygrad_bp as tb

        Value, MLP = tb.Value, tb.nn.scalar.MLP
    random.seed(0)
    model = MLP(sizes[0], sizes[1:])
    rows = [[random.gauss(0, 1) for _ in range(sizes[0])] for _ in range(points)]
    signs = [1.0 if row[0] * row[1] > 0 else -1.0 for row in rows]

    def step():
        scores = [model([Value(x) for x in row]) for row in rows]
        margin = sum((1 + -sign * score).relu() for sign, score in zip(signs, scores)) * (1 / points)
        loss = margin + 1e-4 * sum(p * p for p in model.parameters())
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= 0.01 * p.grad
        return loss

    if side == "compiled":
        step = tb.compile(step)
    start = time.perf_counter()
    losses = [step().data for _ in range(3)]
    return {"losses": losses, "start": time.perf_counter() - start, **measure(step, seconds=2)}


def main():
    rows = []
    for sizes, points in [([2, 16, 16, 1], 100), ([3, 4, 4, 1], 4), ([5, 23, 9, 1], 61)]:
        theirs, eager, compiled = (
            in_own_process(run, side, sizes, points) for side in ("micrograd", "eager", "compiled")
        )
        for ours in eager, compiled:
            assert all(abs(a - b) < 1e-9 for a, b in zip(ours["losses"], theirs["losses"]))
        times = [
            text
            for ours in (eager, compiled)
            for text in (microseconds(ours["best"]), ratio(theirs["best"], ours["best"]))
        ]
        name = f"{'-'.join(map(str, sizes))}, {points} points"
        rows.append([name, microseconds(theirs["best"]), *times, f"{compiled['start']:.2f}"])
    header = ["Net", "micrograd", "Eager", "Gain", "Compiled", "Gain", "Compiling (s)"]
    print_table("A training step on Values (us)", header, rows)


if __name__ == "__main__":
    main()
