"""Tell brick, grass and gravel apart from a patch of 16 x 16 pixels.

The photographs are CC0, as scikit-image ships them: the brick and the gravel from CC0Textures, and the grass
from linolafett on DeviantArt. The nets learn from the top three quarters of each and are tested on the rest.
"""

import argparse

import numpy as np
from skimage import data, util

import tinygrad_bp as tb
from tinygrad_bp import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for 2 epochs in place of 30")
epochs = 2 if parser.parse_args().quick else 30

surfaces = {"brick": data.brick(), "grass": data.grass(), "gravel": data.gravel()}


def patches(rows, step):
    """Each patch gets mean 0 and variance 1, so that neither brightness nor contrast gives it away."""
    cut = [util.view_as_windows(image[rows], 16, step).reshape(-1, 1, 16, 16) for image in surfaces.values()]
    x = np.concatenate(cut).astype(np.float32)
    x -= x.mean(axis=(2, 3), keepdims=True)
    return x / x.std(axis=(2, 3), keepdims=True), np.repeat(np.arange(len(cut)), len(cut[0]))


x, y = patches(slice(None, 384), step=8)
x_test, y_test = patches(slice(384, None), step=16)  # shares no pixel with a training patch

tb.manual_seed(0)
models = {
    "linear": nn.Sequential(nn.Flatten(), nn.Linear(256, 3)),
    "dense": nn.Sequential(nn.Flatten(), nn.MLP([256, 64, 3], "relu")),
    "convolutional": nn.Sequential(
        nn.Conv2d(1, 16, 5),
        nn.ReLU(),
        nn.AvgPool2d(12),  # a texture is how much of each feature there is, wherever it lies
        nn.Flatten(),
        nn.MLP([16, 32, 3], "relu"),
    ),
}
print(f"Learning from {len(x):,} patches; guessing gets a third of the {len(x_test)} unseen ones.")
for name, model in models.items():
    optimizer = tb.optim.Adam(model.astype(np.float32).parameters(), lr=3e-3)
    tb.fit(model, x, y, "cross_entropy", optimizer, epochs)
    right = tb.predict(model, x_test).argmax(axis=1) == y_test
    each = ", ".join(
        f"{surface} {right[y_test == label].mean():.0%}" for label, surface in enumerate(surfaces)
    )
    print(f"{name}, {model.summary().parameters:,} parameters: {right.mean():.1%} ({each})")
