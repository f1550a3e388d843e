import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

from tinygrad_bp.check import strategies as cs


@pytest.mark.parametrize("name", cs.DOMAINS)
@given(data=st.data())
def test_arrays_stay_in_their_domain(name, data):
    domain, x = cs.DOMAINS[name], data.draw(cs.arrays(domain=name))
    assert np.all((domain.low <= x) & (x <= domain.high))
    assert all(np.all(abs(x - point) >= domain.margin) for point in domain.avoid)


@pytest.mark.parametrize("bounds", [(1e-9, 3e-9), (1e6, 5e7), (-1, 0)])
@given(data=st.data())
def test_domains_of_any_scale(bounds, data):
    assert bounds[0] <= data.draw(cs.numbers(bounds)) <= bounds[1]


@given(cs.operands("real", "positive", "unit", dtype=np.float32))
def test_operands_broadcast(operands):
    assert sum(operands).dtype == np.float32
    assert np.all(operands[1] > 0)


@given(cs.operands("real", "real", shapes="(m,k),(k,n)"))
def test_operands_follow_a_signature(operands):
    assert (operands[0] @ operands[1]).ndim == 2


@given(cs.arrays((3, 3), distinct=True), cs.axes(2))
def test_distinct_arrays_have_no_ties_along_any_axis(x, axis):
    assert np.all(np.sum(x == x.max(axis, keepdims=True), axis) == 1)


@given(cs.small_nets())
def test_the_layers_of_a_net_fit_together(net):
    y = net.x
    for weight, bias in zip(net.weights, net.biases):
        y = y @ weight.T + bias
    assert y.shape == net.t.shape == (len(net.x), net.sizes[-1])


def test_examples_shrink_to_round_numbers():
    assert find(cs.arrays(), lambda x: x.size > 1 and x.min() > 0).tolist() == [1.0, 1.0]


@pytest.mark.parametrize("domain", ["positve", (2, 1), (0, np.inf), cs.Domain(0, 1, avoid=(0,), margin=2)])
def test_a_bad_domain_is_refused(domain):
    with pytest.raises(ValueError, match="omain"):
        cs.numbers(domain)
