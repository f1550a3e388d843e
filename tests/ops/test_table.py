"""Runs the table of operations, and checks that nothing is missing from it."""

import importlib
import pkgutil
import warnings

import hypothesis
import numpy as np
import pytest
from operation_table import DOCS, Row, all_rows, check_row, current_docs, is_float, public_name

import tinygrad_bp as tb
from tinygrad_bp.ops import FUNCTIONS, OPERATIONS, Op
from tinygrad_bp.ops.mode import changed


@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
def test_row(row):
    check_row(row)


class Listener:
    def __init__(self):
        self.operations = set()

    def forward(self, op, inputs, settings, out, node):
        self.operations.add(op.name)

    def backward(self, node, index, g, gradient):
        pass


def run_once(row):
    @hypothesis.settings(max_examples=1, derandomize=True)
    @hypothesis.given(row.examples())
    def run(example):
        arrays, settings = example
        row.functions(settings)[0](*[tb.Tensor(array, requires_grad=is_float(array)) for array in arrays])

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        run()


def test_every_operation_has_a_row():
    for package in (tb.ops, tb.nn):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    listener = Listener()
    with changed(observer=listener):
        for row in all_rows():
            run_once(row)
    assert sorted(set(OPERATIONS) - listener.operations) == []


def test_every_numpy_function_has_a_row():
    covered = {subject for row in all_rows() for subject in (row.subject, *row.aliases)}
    assert sorted(map(public_name, set(FUNCTIONS) - covered)) == []


def test_rows_reach_their_subjects(monkeypatch):
    for row in all_rows():
        assert all(FUNCTIONS[alias] is FUNCTIONS[row.subject] for alias in row.aliases), row.name
        if row.call is not None and public_name(row.subject).startswith("np."):
            calls, ours = [], FUNCTIONS[row.subject]
            with monkeypatch.context() as patch:
                spy = lambda *args, calls=calls, ours=ours, **kwargs: calls.append(1) or ours(*args, **kwargs)
                patch.setitem(FUNCTIONS, row.subject, spy)
                run_once(row)
            assert calls, f"the row of {row.name} never calls it"


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.0", reason="lists functions of NumPy 2.2")
def test_the_docs_list_is_current():
    assert DOCS.read_text() == current_docs(), "run `python tests/operation_table.py`"


@pytest.mark.parametrize(
    "kernel, rule",
    [
        (np.cos, lambda g, out, x: -g * np.sin(x)),
        (np.sin, lambda g, out, x: g * np.cos(x) * 1.001),
        (np.sin, lambda g, out, x: g * np.cos(tb.ops.elementwise.stop_gradient(x))),
        (lambda x: np.sin(np.asarray(x, np.float64)), lambda g, out, x: g * np.cos(x)),
    ],
    ids=["value", "first order", "second order", "dtype"],
)
def test_the_checks_catch_a_fault(kernel, rule):
    faulty = Op("faulty", kernel, rule, kind="elementwise")
    with pytest.raises(AssertionError):
        check_row(Row(faulty, hypothesis.strategies.just((np.array([0.5]),)), reference=np.sin))
