import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.check import AnomalyError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
tensor = lambda value: tb.Tensor([2.0, value], requires_grad=True)


@pytest.mark.parametrize("make", [tensor, tb.Value])
def test_the_forward_pass(make):
    with pytest.raises(AnomalyError, match=r"log\(-1\) gave nan") as caught, tb.detect_anomaly():
        y = make(0.0) - 1
        np.log(y) * 2
    error = caught.value
    assert (error.operation, error.phase, error.source.code) == ("log", "forward", "np.log(y) * 2")


@pytest.mark.parametrize("make", [tensor, tb.Value])
def test_the_backward_pass_names_the_forward_line(make):
    with pytest.raises(AnomalyError, match=r"sqrt\(0\).*inf") as caught, tb.detect_anomaly():
        root = np.sqrt(make(0.0) * 3)
        np.sum(root + 1).backward()
    error = caught.value
    assert (error.operation, error.phase) == ("sqrt", "backward")
    assert error.source.code == "root = np.sqrt(make(0.0) * 3)"


@pytest.mark.parametrize(
    "transform",
    [tb.grad, lambda f: tb.vmap(f), lambda f: lambda x: tb.jvp(f, (x,), (x,)), lambda f: tb.compile(f)],
    ids=["grad", "vmap", "jvp", "compile"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_inside_transforms(transform):
    f = transform(lambda x: np.sum(np.log(x - tb.Tensor(1.0))))
    for _ in range(4):
        f(np.array([2.0, 3.0]))
    with pytest.raises(AnomalyError) as caught, tb.detect_anomaly():
        f(np.array([2.0, 0.0]))
    assert caught.value.operation == "log"


def test_masks_of_infinity_and_unselected_slopes_are_no_anomaly():
    x = tensor(0.0)
    with tb.detect_anomaly():
        weights = tb.nn.functional.softmax(x + np.array([0, -np.inf]), -1)
        (weights[0] + np.where(x > 0, np.sqrt(x), 0).sum()).backward()
    assert np.isfinite(x.grad).all()


def test_a_nan_from_outside_is_called_so():
    with pytest.raises(AnomalyError, match="look at the data"), tb.detect_anomaly():
        tensor(1.0) @ np.array([1.0, np.nan])


def test_it_ends_with_its_block():
    y = np.sqrt(tensor(0.0)).sum()
    with pytest.raises(AnomalyError, match="Run the forward pass inside"), tb.detect_anomaly():
        y.backward()
    assert np.isnan(np.log(tensor(-1.0)).numpy()[1])


def test_a_value_under_no_grad_is_watched_too():
    with pytest.raises(FloatingPointError, match="log"), tb.detect_anomaly(), tb.no_grad():
        tb.Value(-1.0).log()
