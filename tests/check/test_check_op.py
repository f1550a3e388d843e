import numpy as np
import pytest
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.check import WrongRule, check_op, strategies


def test_right_rules_pass():
    cube = tb.primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x**2, elementwise=True)
    assert check_op(cube, mode="both", order=2).rows
    assert "kink" in check_op(np.maximum).coverage
    assert check_op(np.sqrt)  # its slope at 0 is rightly infinite
    assert check_op(np.matmul, shapes="(m,k),(k,n)")
    assert check_op(lambda x, flip: x[::-1] if flip else x, "positive", st.booleans(), shapes=[(3,)])
    assert check_op(np.log, strategies.arrays(2, (1e-9, 1e-8)), vjp=lambda g, x: g / x)


def test_the_failing_value_is_shrunk():
    leaky = tb.primitive("leaky", np.abs, lambda g, out, x: g, elementwise=True)
    with pytest.raises(WrongRule, match=r"smallest failing input: array\(-1.\)") as caught:
        check_op(leaky)
    assert (caught.value.report.culprit, caught.value.report.mistake) == ("leaky", "sign")


def test_the_failing_shape_is_shrunk():
    rules = lambda g, out, a, b: g @ b.T, lambda g, out, a, b: a.reshape(a.shape[::-1]) @ g
    with pytest.raises(WrongRule) as caught:
        check_op(tb.primitive("product", np.matmul, *rules), shapes="(m,k),(k,n)", examples=100)
    assert [x.shape for x in caught.value.inputs] == [(2, 2), (2, 1)]
    assert caught.value.report.argument == 1


def test_a_nan_at_a_kink_is_found():
    with pytest.raises(WrongRule, match="not finite"):
        check_op(tb.primitive("size", np.abs, lambda g, out, x: g * x / out, elementwise=True))


def test_a_search_that_verifies_nothing_does_not_pass():
    with pytest.raises(AssertionError, match="could verify no input"):
        check_op(np.log, (-2, -1), examples=3)
    with pytest.raises(AssertionError, match="refused by f"):
        check_op(lambda x: x.reshape(7), examples=3)
    with pytest.raises(ValueError, match="expected 'reverse'"):
        check_op(np.sin, mode="sideways")
