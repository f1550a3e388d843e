"""Read handwritten digits with a small convolutional net, also when they are off centre.

The images are the 1,797 that scikit-learn ships, from Alpaydin and Kaynak's optdigits (UCI, 1998). Each is
put at a random place on a larger page, which a dense net of the same size finds much harder.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as tb
from tinygrad_bp import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for 3 epochs in place of 20")
epochs = 3 if parser.parse_args().quick else 20

digits = load_digits()
pages = np.zeros((len(digits.images), 1, 14, 14), np.float32)  # batch, channels, height, width
corners = np.random.default_rng(0).integers(7, size=(len(pages), 2))
for page, image, (top, left) in zip(pages, digits.images, corners):
    page[0, top : top + 8, left : left + 8] = image / 16
x, x_test, y, y_test = train_test_split(pages, digits.target, stratify=digits.target, random_state=0)

tb.manual_seed(0)
convolutional = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 32, 5),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(10),  # over the whole page: what was seen, wherever it was
    nn.Flatten(),
    nn.Linear(32, 10),
)
dense = nn.Sequential(nn.Flatten(), nn.MLP([14 * 14, 64, 10], "relu"))
print(convolutional.summary(x[:32]), end="\n\n")

for name, model in [("convolutional", convolutional), ("dense", dense)]:
    optimizer = tb.optim.Adam(model.astype(np.float32).parameters(), lr=3e-3)
    tb.fit(model, x, y, loss="cross_entropy", optimizer=optimizer, epochs=epochs)
    accuracy = np.mean(tb.predict(model, x_test).argmax(axis=1) == y_test)
    print(f"{name}, {model.summary().parameters:,} parameters: {accuracy:.1%} of {len(x_test)} unseen digits")
