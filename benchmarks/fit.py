"""`fit` beside scikit-learn's MLPClassifier on handwritten digits, end to end.

    python benchmarks/fit.py [folder with optdigits.tra and optdigits.tes]

Without a folder it uses the smaller set that scikit-learn ships. Both sides train a 64-64-10 tanh net in
float32 with Adam at 3e-3, in batches of 32 for 30 epochs. Each run has a fresh process. The first fit
includes recording and compiling. It is given twice: with each side's modules already imported (ours and
llvmlite's, or scikit-learn's), and with those imports counted.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings

import numpy as np
from harness import in_own_process, measure, microseconds, print_table, ratio

EPOCHS, RATE, BATCH, HIDDEN = 30, 3e-3, 32, 64
SEEDS = range(5)


def digits(folder):
    """The training and test tables, each with the label in its last column."""
    if folder:
        return [
            np.loadtxt(os.path.join(folder, f"optdigits.{part}"), delimiter=",") for part in ("tra", "tes")
        ]
    from sklearn.datasets import load_digits

    table = np.column_stack(load_digits(return_X_y=True))
    return table[:1347], table[1347:]


def timed(path, train, began):
    """`train(x, y)` returns a function from rows to labels; the imports started at the time `began`."""
    importing = time.perf_counter() - began
    with np.load(path) as tables:
        (x, y), (x_test, y_test) = [
            ((t[:, :-1] / 16).astype("f4"), t[:, -1].astype(int)) for t in tables.values()
        ]
    result = {}
    for name in ("first", "again"):
        start = time.perf_counter()
        classify = train(x, y)
        result[name] = time.perf_counter() - start
    result["with imports"] = importing + result["first"]
    result["accuracy"] = float(np.mean(classify(x_test) == y_test))
    result["one row"] = measure(lambda: classify(x_test[:1]), 0.05)["best"]
    result["all rows"] = measure(lambda: classify(x_test), 0.05)["best"]
    return result


def ours(path, seed):
    began = time.perf_counter()
    import llvmlite.binding  # noqa: F401

    import tinygrad_bp as tb
    import tinygrad_bp.train

    def train(x, y):
        tb.manual_seed(seed)
        model = tb.nn.MLP([64, HIDDEN, 10], "tanh", dtype=np.float32)
        tb.fit(model, x, y, "cross_entropy", tb.optim.Adam(model.parameters(), RATE), EPOCHS, BATCH)
        return lambda rows: tb.predict(model, rows).argmax(axis=1)

    return timed(path, train, began)


def theirs(path, seed):
    began = time.perf_counter()
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    settings = {"alpha": 0, "batch_size": BATCH, "learning_rate_init": RATE, "random_state": seed}
    net = lambda: MLPClassifier((HIDDEN,), "tanh", max_iter=EPOCHS, n_iter_no_change=EPOCHS, **settings)
    return timed(path, lambda x, y: net().fit(x, y).predict, began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", help="the UCI optdigits files")
    tables = digits(parser.parse_args().folder)
    with tempfile.TemporaryDirectory() as scratch:
        # Both sides load from cached bytecode, as installed packages do.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        path = os.path.join(scratch, "digits.npz")
        np.savez(path, *tables)
        runs = [[in_own_process(side, path, seed) for side in (ours, theirs)] for seed in [0, *SEEDS]][1:]
    sides = list(zip(*runs))
    accuracy = [statistics.mean(run["accuracy"] for run in side) for side in sides]
    if abs(accuracy[0] - accuracy[1]) > 0.01:
        raise RuntimeError(
            f"The sides reach different accuracies, {accuracy}, so their times do not compare."
        )
    rows = [["test accuracy, mean", *[f"{share:.1%}" for share in accuracy], ""]]
    for key, title, unit in [
        ("first", "first fit in a process, compiling included (ms)", 1e-3),
        ("with imports", "the same, with each side's imports (ms)", 1e-3),
        ("again", "a second fit (ms)", 1e-3),
        ("one row", "predict one row (us)", 1),
        ("all rows", f"predict {len(tables[1]):,} rows (us)", 1),
    ]:
        best = [min(run[key] for run in side) for side in sides]
        rows.append([title, *[microseconds(seconds * unit) for seconds in best], ratio(best[1], best[0])])
    title = f"Training on {len(tables[0]):,} digits (best of {len(SEEDS)} seeds)"
    print_table(title, ["", "tinygrad_bp", "scikit-learn", "speed-up"], rows)


if __name__ == "__main__":
    main()
