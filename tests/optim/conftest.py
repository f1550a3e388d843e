"""Small nets built from bare tensors or Values, and every optimiser with settings that exercise its state."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import optim

MAKERS = {
    "SGD": lambda params: optim.SGD(params, 0.02, momentum=0.9, dampening=0.1),
    "ExponentialSmoothing": lambda params: optim.ExponentialSmoothing(params, 0.05, 0.8),
    "RMSprop": lambda params: optim.RMSprop(params, 0.003, momentum=0.5, centered=True),
    "Adam": lambda params: optim.Adam(params, 0.03, amsgrad=True),
    "AdamW": lambda params: optim.AdamW(params, 0.03),
    "AdaptiveRate": lambda params: optim.AdaptiveRate(params, 0.02, momentum=0.5),
    "DiagonalNewton": optim.DiagonalNewton,
    "Newton": optim.Newton,
    "LBFGS": lambda params: optim.LBFGS(params, max_iter=3, max_eval=9, history_size=4),
    "LevenbergMarquardt": optim.LevenbergMarquardt,
}
CLOSURE = ["AdaptiveRate", "DiagonalNewton", "Newton", "LBFGS", "LevenbergMarquardt"]


class Fit:
    """A 2-3-1 net with its data and its optimiser."""

    def __init__(self, make, dtype=np.float64):
        rng = np.random.default_rng(0)
        self.x = rng.normal(size=(12, 2)).astype(dtype)
        self.y = np.sin(self.x[:, :1] * self.x[:, 1:])
        tb.manual_seed(0)
        self.model = tb.nn.MLP([2, 3, 1]).astype(dtype)
        self.optimizer = make(self.model.parameters())

    def residuals(self):
        return self.model(self.x) - self.y

    def loss(self):
        return 0.5 * (self.residuals() ** 2).sum()

    def closure(self):
        return self.residuals() if self.optimizer.wants_residuals else self.loss()

    def closure_with_backward(self):
        self.optimizer.zero_grad()
        residuals = self.residuals()
        loss = 0.5 * (residuals**2).sum()
        loss.backward()
        return residuals if self.optimizer.wants_residuals else loss

    def train(self, steps):
        for _ in range(steps):
            self.optimizer.step(self.closure if self.optimizer.needs_closure else self.closure_with_backward)
        return self.weights()

    def weights(self):
        return np.concatenate([p.numpy().ravel() for p in self.model.parameters()])


def _builder(name):
    return lambda dtype=np.float64: Fit(MAKERS[name], dtype)


@pytest.fixture(params=MAKERS)
def any_fit(request):
    return _builder(request.param)


@pytest.fixture(params=CLOSURE)
def closure_fit(request):
    return _builder(request.param)


@pytest.fixture(params=[name for name in MAKERS if name not in CLOSURE])
def first_order_fit(request):
    return _builder(request.param)
