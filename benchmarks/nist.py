"""Score `optim.least_squares`, with its default settings, on NIST's nonlinear regression problems (StRD).

    python benchmarks/nist.py FOLDER

FOLDER holds the .dat files from https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml. A run's score is the
number of correct digits in its worst parameter. SciPy's defaults are scored too, if it is installed.
"""

import argparse
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import print_table
from numpy import arctan, cos, exp, pi, sin

import tinygrad_bp as tb


def rational(b, x):
    terms = len(b) // 2 + 1
    return sum(b[k] * x**k for k in range(terms)) / (
        1 + sum(b[terms + k] * x ** (k + 1) for k in range(terms - 1))
    )


def wave(a, b, period, x):
    return a * cos(2 * pi * x / period) + b * sin(2 * pi * x / period)


def peak(height, centre, width, x):
    return height * exp(-((x - centre) ** 2) / width**2)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": lambda b, x: (
        b[0] + wave(b[1], b[2], 12, x) + wave(b[4], b[5], b[3], x) + wave(b[7], b[8], b[6], x)
    ),
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": lambda b, x: b[0] * exp(-b[1] * x) + peak(*b[2:5], x) + peak(*b[5:], x),
    "Hahn1 Kirby2 Thurber": rational,
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x: sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),  # a model of log(y)
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}
MODELS = {name: model for names, model in MODELS.items() for name in names.split()}


@dataclass
class Problem:
    name: str
    starts: np.ndarray
    certified: np.ndarray
    deviations: np.ndarray
    y: np.ndarray
    x: np.ndarray

    def residuals(self, b):
        return MODELS[self.name](b, *self.x) - self.y


def read(path):
    text = path.read_text()
    table = np.loadtxt(re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)).T
    y, *x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
    return Problem(path.stem, table[:2], table[2], table[3], np.log(y) if path.stem == "Nelson" else y, x)


def digits(found, certified):
    """The correct digits in the worst entry. NIST certifies 11."""
    return float(np.clip(-np.log10(np.max(np.abs(found / certified - 1))), 0, 11))


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    problems = [read(path) for path in sorted(folder.glob("*.dat")) if path.stem in MODELS]
    if not problems:
        parser.error(f"{folder} holds none of NIST's files, such as Misra1a.dat")
    solvers = {"tinygrad_bp": tb.optim.least_squares}
    if importlib.util.find_spec("scipy"):
        solvers["SciPy"] = importlib.import_module("scipy.optimize").least_squares
    scores = {
        name: np.array([[digits(solve(p.residuals, x0).x, p.certified) for x0 in p.starts] for p in problems])
        for name, solve in solvers.items()
    }
    header = ["Problem", *[f"{name}, start {start}" for name in scores for start in (1, 2)]]
    rows = [[p.name, *[f"{d:.1f}" for d in row]] for p, row in zip(problems, np.hstack([*scores.values()]))]
    print_table("Correct digits in the worst parameter, with default settings", header, rows)
    print()
    for name, score in scores.items():
        print(f"{name}: {(score >= 6).sum()} of {score.size} runs reach 6 digits; worst {score.min():.1f}.")


if __name__ == "__main__":
    main()
