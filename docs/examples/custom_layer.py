"""Write a layer around a primitive of your own, check its gradient, and train it.

SciPy's Bessel function knows nothing of tensors. One line of calculus makes it an operation.
"""

import argparse

import numpy as np
from scipy import special

import tinygrad_bp as tb
from tinygrad_bp import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for 10 epochs in place of 100")
epochs = 10 if parser.parse_args().quick else 100

# One rule for each argument: none for the order n, and J'(n, x) = (J(n - 1, x) - J(n + 1, x)) / 2. The rule
# is written with the primitive itself, so it can be differentiated again.
rule = lambda g, out, n, x: g * (bessel(n - 1, x) - bessel(n + 1, x)) / 2
bessel = tb.primitive("bessel", special.jv, None, rule, elementwise=True)


class Ripples(nn.Module):
    """Each unit is a circular wave J(0, k * distance) around a centre. Both k and the centre are learned."""

    def __init__(self, inputs, units, wave=bessel):
        self.centres = nn.Parameter(2 * tb.rand(units, inputs) - 1)
        self.wavenumbers = nn.Parameter(np.full(units, 3.0))
        self.wave = wave

    def forward(self, x):
        distances = np.linalg.norm(x[:, None, :] - self.centres, axis=-1)
        return self.wave(0, self.wavenumbers * distances)


tb.manual_seed(0)
x = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
y = np.sin(4 * x[:, 0]) * np.cos(3 * x[:, 1])

slip = tb.primitive("bessel_with_a_sign_slip", special.jv, None, lambda *args: -rule(*args), elementwise=True)
for wave in (bessel, slip):
    layer = Ripples(2, 3, wave)
    report = tb.check.gradcheck(lambda layer=layer: layer(x[:5]), params=layer)
    print(
        f"Gradient check: {report.verdict}" + (f"; the culprit is {report.culprit}" if report.culprit else "")
    )

model = nn.Sequential(Ripples(2, 16), nn.Linear(16, 1))
tb.fit(model, x[:1000], y[:1000], optimizer=tb.optim.Adam(model.parameters(), lr=1e-2), epochs=epochs)
error = np.sqrt(np.mean((tb.predict(model, x[1000:])[:, 0] - y[1000:]) ** 2))
print(f"Root mean square error on unseen points: {error:.3f}; the target's spread is {y.std():.3f}")
