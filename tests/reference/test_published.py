import numpy as np
import pytest
from numpy.testing import assert_allclose
from published import HAGAN, MAZUR, RASHID_SPLIT, RASHID_UPDATE, SYMMETRY, arguments

from tinygrad_bp import reference


def test_mazur():
    run = reference.train_descent(
        *arguments(MAZUR), steps=MAZUR.long_run_steps, lr=MAZUR.lr, freeze_biases=True
    )
    assert run.loss[0] == pytest.approx(MAZUR.loss, abs=5e-10)
    assert run.loss[1] == pytest.approx(MAZUR.loss_after, abs=5e-11)
    assert_allclose(run.weights[1], MAZUR.weights_after, rtol=0, atol=5e-9)
    assert run.loss[-1] == pytest.approx(MAZUR.long_run_loss, abs=5e-11)
    assert np.array_equal(run.biases[-1], MAZUR.biases)
    end = reference.backprop(run.weights[-1], run.biases[-1], MAZUR.x, MAZUR.t)
    assert_allclose(end.outputs[-1], MAZUR.long_run_outputs, rtol=0, atol=3e-6)


def test_hagan():
    assert reference.backprop(*arguments(HAGAN)).outputs[-1].item() == pytest.approx(HAGAN.output, abs=5e-4)
    run = reference.train_descent(*arguments(HAGAN), steps=1, lr=HAGAN.lr)
    for ours, printed in zip(run.weights[1] + run.biases[1], HAGAN.weights_after + HAGAN.biases_after):
        assert_allclose(ours, printed, rtol=0, atol=5e-4)


def test_rashid_splits():
    assert_allclose(reference.split_error(RASHID_SPLIT.weights, RASHID_SPLIT.errors), RASHID_SPLIT.shares)


def test_corrected_split():
    assert_allclose(reference.split_error([[1, 5]], [0.5]), [1 / 12, 5 / 12], strict=True)
    assert_allclose(reference.split_error([[1, 4]], [0.5]), [0.1, 0.4], strict=True)


@pytest.mark.parametrize("train", [reference.train_descent, reference.train_error_splitting])
def test_rashid_update(train):
    run = train(*arguments(RASHID_UPDATE), steps=1, lr=RASHID_UPDATE.lr)
    assert run.weights[1][0][0, 0] == pytest.approx(RASHID_UPDATE.first_weight_after, abs=5e-4)


def test_symmetry_net_classes_all_64_patterns():
    assert SYMMETRY.t.shape == (64, 1) and SYMMETRY.t.sum() == 8
    assert np.array_equal(reference.backprop(*arguments(SYMMETRY)).outputs[-1] > 0.5, SYMMETRY.t)
