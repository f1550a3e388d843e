"""Solve a damped oscillator with a physics-informed net: the loss holds the net's own derivatives.

The net u(t) sees no data, only the equation u'' + 2 d u' + w**2 u = 0 and the start u(0) = 1, u'(0) = 0.
"""

import argparse

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="take 4,000 steps in place of 40,000")
steps = 1000 if parser.parse_args().quick else 10_000
DAMPING, FREQUENCY, END = 0.3, 2.0, 5.0

tb.manual_seed(0)
net = nn.MLP([1, 32, 32, 1], "tanh")
optimizer = tb.optim.Adam(net.parameters())


def u(t):
    return 1 + np.tanh(t) ** 2 * net(t - END / 2)  # meets both starting conditions, whatever the weights


def derivative(f):
    return tb.grad(lambda t: f(t).sum())  # rows are independent, so this is each row's own slope


velocity = derivative(u)
acceleration = derivative(velocity)


@tb.compile
def step(t):
    optimizer.zero_grad()
    loss = np.mean((acceleration(t) + 2 * DAMPING * velocity(t) + FREQUENCY**2 * u(t)) ** 2)
    loss.backward()  # through both derivatives, to the weights
    optimizer.step()
    return loss


grid = np.linspace(0, END, 501)[:, None]
w = np.sqrt(FREQUENCY**2 - DAMPING**2)
exact = np.exp(-DAMPING * grid) * (np.cos(w * grid) + DAMPING / w * np.sin(w * grid))

for stage, rate in enumerate([1e-2, 2e-3, 3e-4, 3e-5], start=1):
    optimizer.lr = rate
    losses = step.scan(END * tb.rand(steps, 64, 1).numpy())  # new points at every step
    error = np.abs(u(grid).numpy() - exact).max()
    print(f"step {stage * steps:6,}: squared residual {losses[-100:].mean():.1e}, largest error {error:.1e}")
