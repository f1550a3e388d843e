"""One training step of a workload in each framework."""

from types import SimpleNamespace

import numpy as np
import workloads

RATE, MOMENTUM = 1e-3, 0.9


def ours(work, weights):
    import tinygrad_bp as tb

    F = tb.nn.functional
    slope = lambda f: tb.grad(lambda x: f(x).sum())
    lib = SimpleNamespace(
        linear=F.linear,
        tanh=np.tanh,
        relu=F.relu,
        sigmoid=F.sigmoid,
        mse=F.mse_loss,
        cross_entropy=F.cross_entropy,
        conv=lambda *args: F.conv2d(*args),
        pool=lambda x: F.max_pool2d(x, 2),
        attend=lambda *args: F.scaled_dot_product_attention(*args),
        zeros=lambda shape, like: np.zeros(shape, like.dtype),
        second_derivative=lambda f, x: slope(slope(f))(x),
    )
    w = [tb.nn.Parameter(array) for array in weights]
    optimizer = tb.optim.Adam(w, RATE) if work.optimizer == "adam" else tb.optim.SGD(w, RATE, MOMENTUM)

    def step(x, y):
        optimizer.zero_grad()
        loss = workloads.loss(lib, work, w, x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def pytorch(work, weights):
    import torch
    import torch.nn.functional as F

    def second_derivative(f, x):
        x = x.detach().requires_grad_()
        slope = lambda y: torch.autograd.grad(y.sum(), x, create_graph=True)[0]
        return slope(slope(f(x)))

    lib = SimpleNamespace(
        linear=F.linear,
        tanh=torch.tanh,
        relu=F.relu,
        sigmoid=torch.sigmoid,
        mse=F.mse_loss,
        cross_entropy=F.cross_entropy,
        conv=F.conv2d,
        pool=lambda x: F.max_pool2d(x, 2),
        attend=F.scaled_dot_product_attention,
        zeros=lambda shape, like: like.new_zeros(shape),
        second_derivative=second_derivative,
    )
    w = [torch.tensor(array, requires_grad=True) for array in weights]
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(w, RATE, fused=True)
    else:
        optimizer = torch.optim.SGD(w, RATE, MOMENTUM, fused=True)

    def step(x, y):
        optimizer.zero_grad()
        loss = workloads.loss(lib, work, w, x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def jax_steps(work, weights):
    """A jitted step and a jitted scan, both with donated buffers."""
    import jax
    import jax.numpy as jnp
    import optax

    def pool(x):  # by reshaping, which is several times faster than reduce_window on a CPU
        n, c, h, w = x.shape
        return x[:, :, : h // 2 * 2, : w // 2 * 2].reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))

    slope = lambda f: jax.grad(lambda x: f(x).sum())
    lib = SimpleNamespace(
        linear=lambda x, w, b: x @ w if b is None else x @ w + b,
        tanh=jnp.tanh,
        relu=jax.nn.relu,
        sigmoid=jax.nn.sigmoid,
        mse=lambda out, y: jnp.mean((out - y) ** 2),
        pool=pool,
        cross_entropy=lambda out, y: optax.softmax_cross_entropy_with_integer_labels(out, y).mean(),
        conv=lambda x, w, b: jax.lax.conv(x, w, (1, 1), "VALID") + b[:, None, None],
        attend=lambda q, k, v: jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v,
        zeros=lambda shape, like: jnp.zeros(shape, like.dtype),
        second_derivative=lambda f, x: slope(slope(f))(x),
    )
    optimizer = optax.adam(RATE) if work.optimizer == "adam" else optax.sgd(RATE, MOMENTUM)
    w = [
        jnp.array(array.T if array.ndim == 2 else array) for array in weights
    ]  # JAX's own layout is in x out
    state = [(w, optimizer.init(w))]

    def update(carry, batch):
        w, moments = carry
        loss, gradients = jax.value_and_grad(lambda w: workloads.loss(lib, work, w, *batch))(w)
        steps, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(w, steps), moments), loss

    def stateful(function):
        function = jax.jit(function, donate_argnums=0)

        def call(*batch):
            state[0], loss = function(state[0], batch)
            return loss

        return call

    return stateful(update), stateful(lambda carry, batches: jax.lax.scan(update, carry, batches))


def by_hand(work, weights):
    """The delta rules in plain NumPy, for MLPs."""
    w = [array.copy() for array in weights]
    means, squares = [np.zeros_like(array) for array in w], [np.zeros_like(array) for array in w]
    act, slope = {
        "tanh": (np.tanh, lambda h: 1 - h * h),
        "relu": (lambda z: np.maximum(z, 0), lambda h: h > 0),
        "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda h: h * (1 - h)),
    }[work.activation]
    count = 0

    def step(x, y):
        nonlocal count
        hs = [x]
        for at in range(0, len(w) - 2, 2):
            hs.append(act(hs[-1] @ w[at].T + w[at + 1]))
        out = hs[-1] @ w[-2].T + w[-1]
        if work.loss == "mse":
            out = act(out) if work.activation == "sigmoid" else out
            error = out - y
            loss, delta = np.vdot(error, error) / y.size, error * (2 / y.size)
            delta = delta * slope(out) if work.activation == "sigmoid" else delta
        else:
            delta = np.exp(out - out.max(1, keepdims=True))
            delta /= delta.sum(1, keepdims=True)
            picked = np.arange(len(y)), y
            loss = -np.log(delta[picked]).sum() / len(y)
            delta[picked] -= 1
            delta /= len(y)
        gradients = []
        for at in range(len(w) - 2, -1, -2):
            h = hs.pop()
            gradients[:0] = delta.T @ h, delta.sum(0)
            delta = delta @ w[at] * slope(h) if at else None
        count += 1
        root = (1 - 0.999**count) ** 0.5
        for array, g, mean, square in zip(w, gradients, means, squares):
            mean *= MOMENTUM
            if work.optimizer == "adam":
                mean += (1 - MOMENTUM) * g
                square *= 0.999
                square += 0.001 * g * g
                array -= RATE * root / (1 - MOMENTUM**count) * mean / (np.sqrt(square) + 1e-8 * root)
            else:
                mean += g
                array -= RATE * mean
        return loss

    return step
