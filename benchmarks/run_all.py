"""Runs every timing, one at a time, and writes the tables into docs/performance.md, in about 20 minutes.

python benchmarks/run_all.py [--optdigits FOLDER] [--seed N]
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
MARK = "<!-- benchmarks/run_all.py writes everything below this line. -->"


def hardware():
    from tinygrad_bp.jit.native.machine import host

    machine = host()
    packages = "numpy llvmlite torch jax optax scipy scikit-learn micrograd".split()
    return (
        f"{os.cpu_count()} cores of `{machine.cpu}` with {8 * machine.vector_bytes}-bit vectors, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optdigits", help="the folder of UCI's optdigits.tra and optdigits.tes")
    parser.add_argument("--seed", type=int, default=0, help="for the nets of random sizes")
    options = parser.parse_args()
    sections = {
        "Training steps": [["training.py"], ["training.py", "--dtype", "float64"]],
        "Training steps at other sizes": [
            ["training.py", "--drawn", str(options.seed)],
            ["training.py", "--drawn", str(options.seed + 1), "--dtype", "float64"],
        ],
        "fit and predict": [["fit.py"], *([["fit.py", options.optdigits]] if options.optdigits else [])],
        "Layers and optimisers": [["layers.py"]],
        "Values": [["scalars.py"]],
        "Levenberg-Marquardt": [["least_squares.py"]],
        "Transforms": [["transforms.py"]],
        "Families of operations": [["operations.py"]],
        "Growth, memory and import": [["scaling.py"], ["memory.py"]],
    }
    # Settings that hold OpenBLAS to an older CPU's kernels would flatter us beside NumPy.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    text = f"\n\n## Hardware\n\n{hardware()}\n"
    for title, commands in sections.items():
        text += f"\n## {title}\n"
        for script, *args in commands:
            tables = subprocess.check_output(
                [sys.executable, HERE / script, *args], env=environment, text=True
            )
            print(tables, flush=True)
            text += re.sub(r"\n*$", "\n", tables, count=1)
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + text, encoding="utf-8")


if __name__ == "__main__":
    main()
