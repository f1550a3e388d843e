"""Worked examples from the literature, as data for any test. Weights are out x in and rows are patterns.

Each net has `weights`, `biases`, `x`, `t` and `activation`; `arguments` gives them in the order that
`reference.backprop` takes. The error is half the sum of squares.
"""

from itertools import product
from types import SimpleNamespace

import numpy as np


def arrays(*layers):
    """Read-only arrays, so that one test cannot change another's numbers."""
    layers = [np.array(layer, dtype=np.float64) for layer in layers]
    for layer in layers:
        layer.flags.writeable = False
    return layers


def arguments(example):
    return example.weights, example.biases, example.x, example.t, example.activation


# Matt Mazur (2015), "A Step by Step Backpropagation Example". He does not train the biases.
MAZUR = SimpleNamespace(
    weights=arrays([[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]),
    biases=arrays([0.35, 0.35], [0.60, 0.60]),
    x=arrays([[0.05, 0.10]])[0],
    t=arrays([[0.01, 0.99]])[0],
    activation="sigmoid",
    lr=0.5,
    loss=0.298371109,
    weights_after=arrays(
        [[0.149780716, 0.19956143], [0.24975114, 0.29950229]],
        [[0.35891648, 0.408666186], [0.511301270, 0.561370121]],
    ),
    loss_after=0.2910277737,  # he prints 0.291027924
    long_run_steps=9_999,  # his "after 10,000"
    long_run_loss=3.51085e-5,
    long_run_outputs=arrays([[0.015912196, 0.984065734]])[0],  # these hold to 3e-6
)

# Hagan, Demuth, Beale and De Jesus, "Neural Network Design", chapter 11. His rate of 0.1 goes with an error
# that has no 1/2. The figures are recalled and reproduced, not checked against the book.
HAGAN = SimpleNamespace(
    weights=arrays([[-0.27], [-0.41]], [[0.09, -0.17]]),
    biases=arrays([-0.48, -0.13], [0.48]),
    x=arrays([[1.0]])[0],
    t=arrays([[1 + np.sin(np.pi / 4)]])[0],
    activation=("sigmoid", "linear"),
    lr=0.2,
    output=0.446,
    weights_after=arrays([[-0.265], [-0.420]], [[0.171, -0.0772]]),
    biases_after=arrays([-0.475, -0.140], [0.732]),
)

# Tariq Rashid (2016), "Make Your Own Neural Network". The splits are recalled and reproduced.
RASHID_SPLIT = SimpleNamespace(
    weights=arrays([[2, 3], [1, 4]])[0],
    errors=arrays([[1.5, 0.5], [0.8, 0.5]])[0],
    shares=arrays([[0.7, 1.3], [0.42, 0.88]])[0],
)

# His erratum 3: one logistic output over hidden outputs (0.4, 0.5), with t - y = 1.5.
RASHID_UPDATE = SimpleNamespace(
    weights=arrays([[2, 3]]),
    biases=arrays([0]),
    x=arrays([[0.4, 0.5]])[0],
    t=arrays([[1.5 + 1 / (1 + np.exp(-2.3))]])[0],
    activation="sigmoid",
    lr=0.1,
    first_weight_after=2.005,
)

# Rumelhart, Hinton and Williams (1986), Nature 323, figure 1: the net that detects mirror symmetry.
_mirror = np.array([14.2, -3.6, 7.2, -7.2, 3.6, -14.2])
_bits = list(product([0, 1], repeat=6))
SYMMETRY = SimpleNamespace(
    weights=arrays([_mirror, -_mirror], [[-8.8, -8.8]]),
    biases=arrays([-1.1, -1.1], [6.4]),
    x=arrays(_bits)[0],
    t=arrays([[bits == bits[::-1]] for bits in _bits])[0],
    activation="sigmoid",
)
