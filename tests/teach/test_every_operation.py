"""Every row of the table of operations is explained, and its code gives the engine's gradients."""

import ast
import itertools
import warnings

import hypothesis
import numpy as np
import pytest
from operation_table import all_rows, is_float, noise

import tinygrad_bp as tb

ROWS = [row for row in all_rows() if row.gradient]
EXAMPLES = max(1, hypothesis.settings().max_examples // 100)


def weighted_loss(row, arrays, settings):
    leaves = {f"a{n}": tb.Tensor(a, requires_grad=is_float(a), name=f"a{n}") for n, a in enumerate(arrays)}
    results = row.functions(settings)[0](*leaves.values())
    results = [result for result in results if getattr(result, "requires_grad", False)]
    return sum((result * weight).sum() for result, weight in zip(results, noise(results))), leaves


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_code_equals_the_engine(row):
    count = itertools.count()

    @hypothesis.settings(max_examples=EXAMPLES + 1, phases=[hypothesis.Phase.generate])
    @hypothesis.given(row.examples())
    def check(example):
        if next(count) == 0 and EXAMPLES == 1:  # the simplest example is all zeros, which would show little
            return
        loss, leaves = weighted_loss(row, *example)
        if not isinstance(loss, tb.Tensor):  # these settings give only constants
            return
        e = tb.explain(loss, names={})
        source, namespace = e.code(), {}
        imports = [
            node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.Import, ast.ImportFrom))
        ]
        assert {node.names[0].name for node in imports} <= {
            "numpy",
            "math",
            "itertools",
            "operator",
            "functools",
        }
        exec(source, namespace)
        found = namespace["gradients"](**e.inputs)
        loss.backward()
        assert set(found) == {name for name, leaf in leaves.items() if leaf.grad is not None}
        for name, gradient in found.items():
            expected = leaves[name].grad
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            assert np.shape(gradient) == expected.shape
            np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-10 * scale, err_msg=source)
            np.testing.assert_allclose(e.gradients[name], expected, rtol=0, atol=1e-12 * scale)
        assert "Backward" in str(e) and e.latex().count(r"\left") == e.latex().count(r"\right")
        assert "Backward" in str(tb.explain(loss, names={}))  # now that its numbers are freed

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        check()
    assert next(count) > 1
