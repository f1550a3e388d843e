"""Every hand-derived derivative against 80-digit differences."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import oracle
from reference.oracle import ACTIVATIONS, LOSSES, assert_close, flat, generators, nets, without_loss

from tinygrad_bp import reference


@pytest.mark.parametrize("name", ACTIVATIONS)
@given(z=st.floats(-50, 50).filter(lambda z: abs(z) > 1e-15), gain=st.floats(0.1, 5))
def test_units(name, z, gain):
    exact = lambda dz: oracle.activate(name, oracle.precise([z]) + dz, gain)[0]
    f, slope, bend = reference.unit(name, gain)
    y = f(np.array(z))
    assert y == pytest.approx(float(exact(0)), rel=1e-14, abs=0)
    assert_close(slope(y), oracle.derivative(exact, [1]), 1e-13)
    assert_close(bend(y), oracle.second_derivative(exact, [1], [1]), 1e-13)


def test_relu_has_slope_0_at_its_kink():
    assert reference.backprop([[[1.0]]], [[0.0]], [[0.0]], [[1.0]], "relu").deltas[0] == 0


@pytest.mark.parametrize("loss", LOSSES)
@given(data=st.data())
def test_loss_deltas_and_gradients(loss, data):
    net = data.draw(nets([loss]))
    result = reference.backprop(**net)
    g = flat(result.weight_grads, result.bias_grads)
    assert_close(result.loss, float(oracle.error(net)))
    assert_close(g, oracle.partials(partial(oracle.error, net), g.shape))
    for layer, delta in enumerate(result.deltas):
        expected = oracle.partials(lambda dz, layer=layer: oracle.error(net, dz={layer: dz}), delta.shape)
        assert_close(delta.ravel(), expected)


@given(nets(["squared"]))
def test_jacobian(net):
    r, J = reference.jacobian(**without_loss(net))
    assert_close(r, (oracle.outputs(net).astype(float) - net["t"]).ravel())
    assert_close(J, oracle.partials(lambda dw: oracle.outputs(net, dw).ravel(), J.shape[1:]).T)


@pytest.mark.parametrize("loss", LOSSES)
@given(data=st.data(), rng=generators)
def test_hessian(loss, data, rng):
    net = data.draw(nets([loss]))
    H = reference.hessian(**net)
    pairs = rng.normal(size=(4, 2, len(H)))
    expected = [oracle.second_derivative(partial(oracle.error, net), u, v) for u, v in pairs]
    assert_close([u @ H @ v for u, v in pairs], expected)


@pytest.mark.parametrize("loss", LOSSES)
@given(data=st.data())
def test_diagonal_is_exact_for_the_top_layers(loss, data):
    net = data.draw(nets([loss]))
    top = 1 if loss == "cross_entropy" else 2
    count = flat(net["weights"][-top:], net["biases"][-top:]).size
    diagonal = reference.hessian_diagonal(**net)
    directions = np.eye(diagonal.size)[-count:]
    expected = [oracle.second_derivative(partial(oracle.error, net), u, u) for u in directions]
    assert_close(diagonal[-count:], expected)


def test_diagonal_is_only_an_estimate_below_them():
    rng = np.random.default_rng(0)
    net = rng.normal(size=(3, 2, 2)), rng.normal(size=(3, 2)), *rng.normal(size=(2, 4, 2)), "tanh"
    assert not np.allclose(
        reference.hessian_diagonal(*net)[:6], np.diag(reference.hessian(*net))[:6], rtol=0.01
    )


@given(nets(["squared"], depths=(1, 2)))
def test_gauss_newton_diagonal_is_that_of_the_jacobian(net):
    _, J = reference.jacobian(**without_loss(net))
    assert_close(reference.hessian_diagonal(**net, gauss_newton=True), np.diag(J.T @ J))


@given(nets(["squared"]))
def test_frozen_biases_leave_the_curvature(net):
    kept = flat([np.ones_like(W) for W in net["weights"]], [0 * b for b in net["biases"]]) == 1
    net = without_loss(net)
    assert_close(reference.hessian(**net, freeze_biases=True), reference.hessian(**net)[kept][:, kept])
    assert_close(reference.jacobian(**net, freeze_biases=True)[1], reference.jacobian(**net)[1][:, kept])


@given(nets())
def test_a_bias_is_the_weight_from_a_neuron_fixed_at_1(net):
    W, b = net["weights"][0], net["biases"][0]
    absorbed = {
        "weights": [np.column_stack([b, W]), *net["weights"][1:]],
        "biases": [0 * b, *net["biases"][1:]],
        "x": reference.with_bias_neuron(net["x"]),
    }
    plain = reference.backprop(**net)
    expected = np.column_stack([plain.bias_grads[0], plain.weight_grads[0]])
    assert_close(reference.backprop(**net | absorbed).weight_grads[0], expected)


@given(generators, st.floats(0.1, 4))
def test_tanh_neuron(rng, gain):
    w, x, t = rng.normal(size=4), rng.normal(size=3), rng.normal()
    error = lambda w: (np.tanh(gain * (w[0] + w[1:] @ x)) - t) ** 2 / 2
    g = np.array([error(w + 1e-30j * one).imag / 1e-30 for one in np.eye(4)])  # the complex step
    assert_close(reference.tanh_neuron_step(w, x, t, lr=0.3, gain=gain), -0.3 * g, 1e-13)


@given(nets(scales=(1e3, 1e8)))
def test_saturation_neither_overflows_nor_gives_nan(net):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        result = reference.backprop(**net)
        rest = [reference.hessian(**net), reference.hessian_diagonal(**net), result.loss]
    assert all(
        np.isfinite(part).all() for part in result.outputs + result.deltas + result.weight_grads + rest
    )


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_a_saturated_wrong_output_still_learns(loss):
    result = reference.backprop([[[1000], [-1000]]], [[0, 0]], [[1]], [[0, 1]], loss=loss)
    assert result.loss == 2000
    assert result.outputs[-1].tolist() == [[1, 0]]
    assert result.deltas[-1].tolist() == [[1, -1]]
