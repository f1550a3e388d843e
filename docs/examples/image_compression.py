"""Compress a photograph by passing its 8 x 8 blocks through a narrow layer, whose outputs are the code.

The nets learn from three photographs and are tested on a fourth. scikit-image ships all four: the astronaut
(NASA, public domain), the coffee (Rachel Michetti), the cat (Stefan van der Walt) and the cameraman (Lav
Varshney), the last three under CC0.
"""

import argparse

import numpy as np
from skimage import color, data, util

import tinygrad_bp as tb
from tinygrad_bp import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="one width for 3 epochs, in place of three for 150")
parser.add_argument("--plot", metavar="FILE", help="save a detail of each result")
options = parser.parse_args()


def blocks(image, step=8):
    return util.view_as_windows(image, 8, step).reshape(-1, 64) - 0.5


def restored(code, decode, limits):
    """The photograph, from a code that is stored in one byte for each unit."""
    low, size = limits.min(axis=0), np.ptp(limits, axis=0) / 255
    stored = np.clip(np.round((code - low) / size), 0, 255).astype(np.uint8)
    pixels = decode(low + size * stored).reshape(64, 64, 8, 8).swapaxes(1, 2).reshape(512, 512)
    return np.clip(pixels + 0.5, 0, 1)


def by_net(width):
    tb.manual_seed(0)
    encoder, decoder = nn.Sequential(nn.Linear(64, width), nn.Tanh()), nn.Linear(width, 64)
    model = nn.Sequential(encoder, decoder).astype(np.float32)
    optimizer = tb.optim.Adam(model.parameters(), lr=3e-3)

    def slow_down(epoch, history):
        optimizer.lr *= 0.98

    tb.fit(model, train, train, "mse", optimizer, 3 if options.quick else 150, 64, callback=slow_down)
    return restored(
        tb.predict(encoder, test), lambda code: tb.predict(decoder, code), tb.predict(encoder, train)
    )


def by_components(width):
    """Principal components are the best linear code of the training blocks."""
    mean = train.mean(axis=0)
    axes = np.linalg.eigh(np.cov(train.T)).eigenvectors[:, -width:]
    return restored((test - mean) @ axes, lambda code: code @ axes.T + mean, (train - mean) @ axes)


photograph = data.camera() / 255
train = np.concatenate(
    [blocks(color.rgb2gray(load()), 4) for load in (data.astronaut, data.coffee, data.chelsea)]
)
test = blocks(photograph)
psnr = lambda image: -10 * np.log10(np.mean((image - photograph) ** 2))

print(f"Learning from {len(train):,} blocks. Peak signal-to-noise ratio on the unseen photograph:")
images = {"original": photograph}
for width in [8] if options.quick else [4, 8, 16]:
    image = images[f"{width} units, {64 // width}:1"] = by_net(width)
    print(
        f"64-{width}-64, {64 // width}:1  net {psnr(image):.2f} dB, principal components "
        f"{psnr(by_components(width)):.2f} dB"
    )

if options.plot:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.3 * len(images), 2.6), layout="constrained")
    for ax, (title, image) in zip(figure.subplots(1, len(images)), images.items()):
        ax.imshow(image[64:256, 160:352], cmap="gray", vmin=0, vmax=1)
        ax.set_title(title, fontsize="medium")
        ax.set_axis_off()
    figure.savefig(options.plot)
