"""Ready-made layers, forward and backward, and `fit` with each optimiser, beside PyTorch in float32."""

import numpy as np
from harness import in_own_process, measure, microseconds, print_table, ratio

# The class, its arguments and the shape of its input.
LAYERS = [
    *[(name, (5, 24), (30, 16, 5)) for name in ("RNN", "GRU", "LSTM")],
    ("LSTM", (40, 150), (50, 48, 40)),
    ("LayerNorm", (48,), (20, 48)),
    ("LayerNorm", (400,), (1000, 400)),
    ("BatchNorm1d", (48,), (20, 48)),
    ("BatchNorm1d", (400,), (1000, 400)),
    ("Embedding", (80, 24), (16, 30)),
    ("Conv2d", (3, 12, 5), (9, 3, 21, 21)),
    ("Conv2d", (24, 40, 3), (16, 24, 30, 30)),
]
FIRST_ORDER = ["SGD", "ExponentialSmoothing", "RMSprop", "Adam", "AdamW"]
WITH_CLOSURE = ["AdaptiveRate", "DiagonalNewton", "LBFGS", "LevenbergMarquardt", "Newton"]
ROWS, BATCH, WIDTHS = 1000, 32, (7, 13, 2)  # the last batch is ragged


def time_layers(side):
    if side == "pytorch":
        from torch import from_numpy as place
        from torch import nn
    else:
        import tinygrad_bp as tb

        nn, place = tb.nn, np.asarray
    draw, times = np.random.default_rng(0), []
    for name, arguments, shape in LAYERS:
        layer = getattr(nn, name)(*arguments)
        layer = layer if side == "pytorch" else layer.astype(np.float32)
        x = draw.integers(arguments[0], size=shape) if name == "Embedding" else draw.random(shape, np.float32)

        def step(x, layer=layer):
            layer.zero_grad()
            out = layer(x)
            ((out[0] if isinstance(out, tuple) else out) ** 2).sum().backward()

        step, x = tb.compile(step) if side == "compiled" else step, place(x)
        times.append([measure(lambda: step(x), 0.6)["best"] for _ in range(2)][-1])  # noqa: B023
    return times


def time_fits(side):
    """Seconds for a whole run, or None where the side has no such optimiser."""
    x = np.random.default_rng(0).random((ROWS, WIDTHS[0]), np.float32)
    y = np.sin(3 * x[:, : WIDTHS[-1]])

    def ours(name, epochs):
        import tinygrad_bp as tb

        tb.manual_seed(0)
        model = tb.nn.MLP(list(WIDTHS), dtype=np.float32)
        optimizer = getattr(tb.optim, name)(model.parameters())
        return len(tb.fit(model, x, y, "mse", optimizer, epochs, progress=False).loss)

    def theirs(name, epochs):
        import torch
        from torch import nn

        if not hasattr(torch.optim, name):
            return None
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(*WIDTHS[:2]), nn.Tanh(), nn.Linear(*WIDTHS[1:]))
        settings = {"LBFGS": {"line_search_fn": "strong_wolfe"}, "RMSprop": {}}.get(name, {"fused": True})
        optimizer = getattr(torch.optim, name)(model.parameters(), **settings)
        inputs, targets = torch.from_numpy(x), torch.from_numpy(y)
        for _ in range(epochs):
            for rows in torch.randperm(ROWS).split(BATCH if name in FIRST_ORDER else ROWS):

                def closure(rows=rows):
                    optimizer.zero_grad()
                    loss = nn.functional.mse_loss(model(inputs[rows]), targets[rows])
                    loss.backward()
                    return loss

                optimizer.step(closure)
        return epochs

    train, times = theirs if side == "pytorch" else ours, []
    for name in FIRST_ORDER + WITH_CLOSURE:
        epochs = train(name, 50 if name in FIRST_ORDER else 10)
        times.append(epochs and measure(lambda: train(name, epochs), 1)["best"] / epochs)  # noqa: B023
    return times


def main():
    rows = []
    times = [in_own_process(time_layers, side) for side in ("pytorch", "eager", "compiled")]
    for (name, arguments, shape), theirs, *ours in zip(LAYERS, *times):
        label = f"{name}({', '.join(map(str, arguments))}) on {' x '.join(map(str, shape))}"
        cells = [cell for seconds in ours for cell in (microseconds(seconds), ratio(theirs, seconds))]
        rows.append([label, microseconds(theirs), *cells])
    print_table(
        "Layers, forward and backward (us)", ["Layer", "PyTorch", "Eager", "Gain", "Compiled", "Gain"], rows
    )

    times = [in_own_process(time_fits, side) for side in ("ours", "pytorch")]
    rows = [
        [name, microseconds(ours), *([microseconds(theirs), ratio(theirs, ours)] if theirs else ["", ""])]
        for name, ours, theirs in zip(FIRST_ORDER + WITH_CLOSURE, *times)
    ]
    title = f"One epoch of a second `fit`: {'-'.join(map(str, WIDTHS))} on {ROWS:,} rows (us)"
    print_table(title, ["Optimiser", "Ours", "PyTorch loop", "Gain"], rows)


if __name__ == "__main__":
    main()
