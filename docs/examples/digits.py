"""Recognise handwritten digits with a 64-64-10 net, then save it and load it again.

The images are the 1,797 that scikit-learn ships, from Alpaydin and Kaynak's optdigits (UCI, 1998).
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as tb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for 5 epochs in place of 30")
epochs = 5 if parser.parse_args().quick else 30

pixels, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(pixels / 16, labels, stratify=labels, random_state=0)

tb.manual_seed(0)
model = tb.nn.MLP([64, 64, 10], "tanh", dtype=np.float32)
optimizer = tb.optim.Adam(model.parameters(), lr=3e-3)

start = time.perf_counter()
history = tb.fit(model, x, y, loss="cross_entropy", optimizer=optimizer, epochs=epochs, batch_size=32)
print(f"Trained on {len(x):,} digits in {time.perf_counter() - start:.2f} s, compiling included: {history}")

guesses = tb.predict(model, x_test).argmax(axis=1)
print(f"Accuracy on {len(x_test)} unseen digits: {np.mean(guesses == y_test):.1%}")

with tempfile.TemporaryDirectory() as folder:
    tb.save(model.state_dict(), Path(folder, "digits.npz"))
    restored = tb.nn.MLP([64, 64, 10], "tanh", dtype=np.float32)
    restored.load_state_dict(tb.load(Path(folder, "digits.npz")))

print(
    f"\nThe reloaded net reads this one as {tb.predict(restored, x_test[0]).argmax()}; it is a {y_test[0]}."
)
for row in x_test[0].reshape(8, 8):
    print("".join(" .:*#"[round(4 * ink)] * 2 for ink in row))
