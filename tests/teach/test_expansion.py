"""A tensor computation and its expansion into Values have the same gradients."""

import numpy as np
import pytest
from hypothesis import given

import tinygrad_bp as tb
from tinygrad_bp import nn, reference
from tinygrad_bp.check.strategies import small_nets
from tinygrad_bp.nn import functional as F
from tinygrad_bp.teach import expand


@given(small_nets())
def test_nets_agree_with_the_hand_derived_rule(net):
    y, leaves = net.x, {}
    for n, (W, b, unit) in enumerate(zip(net.weights, net.biases, net.activation)):
        leaves[f"W{n}"] = tb.Tensor(W, requires_grad=True)
        y = getattr(F, unit)(F.linear(y, leaves[f"W{n}"], b))
    scalars, expected = expand(0.5 * ((y - net.t) ** 2).sum(), names=leaves), reference.backprop(*net)
    assert type(scalars.output) is tb.Value and scalars.output.data == pytest.approx(expected.loss)
    for _ in range(2):  # a second pass starts afresh
        for n, gradient in enumerate(expected.weight_grads):
            np.testing.assert_allclose(scalars.gradients()[f"W{n}"], gradient, atol=1e-12)


def assigned(w):
    y = w * 2
    y[0, 1:] = w[1, :2] ** 2
    return y


CASES = {
    "softmax": lambda w: F.softmax(w) * w,
    "cross-entropy": lambda w: F.cross_entropy(w, [0, 2]),
    "logits": lambda w: F.binary_cross_entropy_with_logits(w, np.eye(2, 3)),
    "squared error": lambda w: F.mse_loss(F.leaky_relu(w), np.eye(2, 3)),
    "a three-way tie": lambda w: w.max() + w.min(axis=1),
    "indexing": lambda w: np.concatenate([w[[1, 1, 0]], w[::-1]]) ** 2,
    "assignment": assigned,
    "einsum": lambda w: np.einsum("ij,kj->ik", w, w),
    "layer norm": lambda w: F.layer_norm(w, (3,)) * w,
    "a branch not taken": lambda w: np.where(w > 0, np.log(w), w),
    "convolution": lambda w: F.max_pool2d(
        F.conv2d(np.sin(np.arange(16.0)).reshape(1, 1, 4, 4), w[None, None]), 2
    ),
    "running products": lambda w: np.cumprod(w, axis=1) + w.var() + tb.logsumexp(w),
    "a primitive": lambda w: tb.primitive(
        "p", lambda x, k: k * x, lambda g, y, x, k: g * k, elementwise=True
    )(w, k=2),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES)
def test_operations(case):
    w = tb.Tensor([[1.5, -0.5, 1.5], [0.2, 1.5, -1.0]], requires_grad=True)
    out = CASES[case](w)
    scalars = expand(out)
    assert w.grad is None and scalars.output.data == pytest.approx(out.numpy().sum())
    out.sum().backward()
    np.testing.assert_allclose(scalars.gradients()["w"], w.grad, atol=1e-12)


def test_values_are_named_after_their_elements_and_can_be_explained():
    model = nn.MLP([2, 2, 2], dtype=np.float32)
    scalars = expand(model(np.ones((1, 2))).sum())
    weight = scalars.leaves["0.weight"][0, 1]
    assert weight.name == "W1[0,1]"
    paths = tb.explain(scalars.output).paths(weight)
    assert paths.count == 2 and paths.total == pytest.approx(scalars.gradients()["0.weight"][0, 1])


def test_refusals():
    w = tb.Tensor(np.eye(2) + 1, requires_grad=True)
    with pytest.raises(ValueError, match="no scalar form for"):
        expand(np.linalg.inv(w))
    with pytest.raises(ValueError, match="at most 100,000"):
        expand(nn.Linear(100, 100)(np.ones((100, 100))))
    loss = (w * w).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        expand(loss)
