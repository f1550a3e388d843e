"""Value: IEEE arithmetic, mixing with arrays, and agreement with micrograd."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tinygrad_bp as tb

STEPS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / (b * b + 1),
    "power": lambda a, b: (a * a + 0.5) ** -1.5,
    "cube": lambda a, b: a**3,
    "relu": lambda a, b: a.relu(),
    "negate": lambda a, b: -a,
    "numbers": lambda a, b: 2 - 3 * a + 1 / (b**2 + 2),
    "twice": lambda a, b: a + a,
}
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 99), st.integers(0, 99)), max_size=12
)


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=3), PROGRAMS)
def test_random_expressions_agree_with_micrograd(numbers, program):
    engine = pytest.importorskip("micrograd.engine")

    def run(make):
        values = [make(number / 10) for number in numbers]
        for step, i, j in program:
            values.append(STEPS[step](values[i % len(values)], values[j % len(values)]))
            assume(abs(values[-1].data) < 1e6)
        sum(values).backward()
        return [(value.data, value.grad) for value in values]

    np.testing.assert_allclose(run(tb.Value), run(engine.Value), rtol=1e-9, atol=1e-9)


def test_leaves_accumulate_and_inner_gradients_start_afresh():
    a = tb.Value(3.0)
    inner = a * a
    y = inner * 2
    y.backward()
    y.backward()
    assert (a.grad, inner.grad, y.grad) == (24, 2, 1)
    assert type(a.grad) is type(y.data) is float


@pytest.mark.parametrize(
    "f, x, value, slope",
    [
        (np.log, 0.0, -math.inf, math.inf),
        (np.sqrt, -1.0, math.nan, math.nan),
        (np.sqrt, 0.0, 0.0, math.inf),
        (lambda a: 1 / a, 0.0, math.inf, -math.inf),
        (lambda a: a**0.5, -1.0, math.nan, math.nan),
        (np.exp, 1000.0, math.inf, math.inf),
        (np.tanh, 1000.0, 1.0, 0.0),
        (lambda a: a.sigmoid(), -1000.0, 0.0, 0.0),
        (abs, 0.0, 0.0, 0.0),
        (lambda a: a.relu(), 0.0, 0.0, 0.0),
        (lambda a: np.maximum(a, 1.0), 1.0, 1.0, 0.5),
    ],
)
def test_edges_follow_ieee_and_kinks_take_the_least_slope(f, x, value, slope):
    a = tb.Value(x)
    y = f(a)
    y.backward()
    np.testing.assert_equal((y.data, a.grad), (value, slope))


@pytest.mark.parametrize("number", [2, 2.0, np.float64(2), np.float32(2), np.int64(2)])
def test_a_value_with_a_number_is_a_value(number):
    a = tb.Value(3.0)
    assert type(a * number) is type(number * a) is type(number**a) is tb.Value


@pytest.mark.parametrize("wrap", [np.array, tb.Tensor])
def test_a_value_with_an_array_is_a_tensor_and_gets_its_gradient(wrap):
    a = tb.Value(3.0)
    square = a * a
    y = wrap(np.float32([1, 2])) * square + a
    assert type(y) is tb.Tensor and y.dtype == np.float32
    y.sum().backward()
    assert (square.grad, a.grad) == (3, 20)


def test_transforms_take_and_capture_values():
    a = tb.Value(2.0)
    total = tb.grad(lambda x: a * x * x)(a)  # 2 a**2
    total = total + tb.jvp(lambda x: a * x, (1.0,), (a,))[1]  # a**2
    total = total + tb.vmap(lambda x: a * x)(np.ones(3)).sum()  # 3 a
    total = total + tb.jacobian(lambda x: a * x)(np.ones(2)).sum()  # 2 a
    total = total + tb.fixed_point(lambda y: y / 2 + a, 0.0) + tb.checkpoint(lambda: a * a)()  # 2 a + a**2
    total.backward()
    assert (total.item(), a.grad) == pytest.approx((30, 23))


def test_a_value_does_not_leave_the_graph_silently():
    y = tb.Value(2.0) * 2
    with pytest.raises(TypeError, match="np.exp"):
        math.exp(y)
    assert (y.item(), f"{y:.1f}") == (4, "4.0")
    y.backward()
    assert float(y) == 4


def test_what_micrograds_drawing_reads():
    a, b = tb.Value(1.0, label="a"), tb.Value(2.0, name="b")
    y = a * b
    y.label = "y"
    assert (y._op, {parent.label for parent in y._prev}, y.name, a._op) == ("*", {"a", "b"}, "y", "")
    with pytest.raises(AttributeError):
        y._op = "+"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_of_a_leaf_is_a_separate_leaf(duplicate):
    a = tb.Value(3.0, name="a")
    a.grad = 1.0
    twin = duplicate(a)
    (twin * twin).backward()
    assert (twin.name, twin.grad, a.grad) == ("a", 7, 1)
