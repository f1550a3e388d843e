"""The one table of operations: the form of a row, and the checks that every row must pass.

The rows are the lists named ROWS in tests/ops/rows*.py; tests/ops/test_table.py runs them. For example:

    Row(np.tanh, operands("real"))
    Row(np.sum, operands("real"), settings=lambda x: {"axis": axes(x.ndim), "keepdims": st.booleans()})
    Row(np.stack, operands("real", "real", shapes=[(2,), (2,)]), call=lambda x, y: np.stack([x, y]))
    Row(sigmoid, operands("real"), reference=scipy.special.expit)

Each file also names the FAMILY under which the docs list its rows. `python tests/operation_table.py` rewrites
that list in docs/operations.md.
"""

import functools
import importlib.util
import itertools
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.ops import FUNCTIONS, Op
from tinygrad_bp.ops.dispatch import name_of

DOCS = Path(__file__).parent.parent / "docs" / "operations.md"
LIST_HEADING = "## Supported functions\n"


@dataclass(frozen=True)
class Row:
    """One function, and how to draw arguments for it.

    subject    what is tested: a key of FUNCTIONS (a NumPy function, or (ufunc, "reduce")), an Op, or a
               function of ours. An Op also counts as covered when any row's call applies it.
    inputs     a strategy for tuples of arrays, each passed as a tensor. Those of floats are differentiated.
    settings   keyword arguments: a dict of strategies, or a function from the arrays to such a dict.
    call       `call(*arrays, **settings)`, if not the subject itself. It may return a tuple or a list.
               Build structured input (a symmetric matrix, say) in here, so that any nearby point is valid.
    reference  the expected values, from plain arrays. By default the call itself, which NumPy then computes.
    aliases    further keys of FUNCTIONS that must lead to the same implementation.
    label      tells apart the rows of one subject.
    family     the heading in the docs, if not the file's FAMILY.
    gradient   False if the result has none.
    jumps      True if it is discontinuous at round numbers, so that differences are taken beside them.
    static     False if it reads values in Python, so that it can be neither batched nor compiled.
    scalar     True if it must work on Values too; the default for ufuncs and elementwise operations.
    float32    False if the float32 check has no meaning.
    tolerance  for float64 values, relative to the largest; the float32 one is 1e8 times wider, up to 1e-2.
    """

    subject: Any
    inputs: st.SearchStrategy
    settings: Any = None
    call: Callable | None = None
    reference: Callable | None = None
    aliases: tuple = ()
    label: str = ""
    family: str = ""
    gradient: bool = True
    jumps: bool = False
    static: bool = True
    scalar: bool | None = None
    float32: bool = True
    tolerance: float = 1e-12

    @property
    def name(self):
        return public_name(self.subject) + (f"[{self.label}]" if self.label else "")

    @property
    def elementwise(self):
        if self.scalar is not None:
            return self.scalar
        if isinstance(self.subject, np.ufunc):
            return self.subject.signature is None and self.call is None
        return isinstance(self.subject, Op) and self.subject.kind == "elementwise" and not self.settings

    def examples(self):
        def with_settings(arrays):
            settings = self.settings(*arrays) if callable(self.settings) else self.settings or {}
            return st.tuples(st.just(arrays), st.fixed_dictionaries(settings))

        return self.inputs.flatmap(with_settings)

    def functions(self, settings):
        """The call and its reference, as functions from arrays to a list of arrays."""
        call = self.call or (getattr(*self.subject) if isinstance(self.subject, tuple) else self.subject)

        def listing(function):
            def listed(*arrays):
                result = function(*arrays, **settings)
                return list(result) if isinstance(result, (tuple, list)) else [result]

            return listed

        return listing(call), listing(self.reference or call)


def public_name(subject):
    if isinstance(subject, Op):
        return subject.name
    if subject in FUNCTIONS:
        return name_of(subject)
    return f"tb.{subject.__name__}" if subject.__name__ in tb.__all__ else subject.__name__


@functools.cache
def all_rows():
    rows = []
    for path in sorted((Path(__file__).parent / "ops").glob("rows*.py")):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        rows += [replace(row, family=row.family or getattr(module, "FAMILY", "Other")) for row in module.ROWS]
    return rows


# The checks. Each takes the row, its call, its reference and the arrays.


def plain(value):
    if isinstance(value, tb.Value):
        return np.asarray(value.data)
    return value.numpy() if isinstance(value, tb.Tensor) else np.asarray(value)


def assert_same(actual, expected, tolerance, dtypes=True):
    assert len(actual) == len(expected)
    for ours, theirs in zip(map(plain, actual), map(plain, expected)):
        assert ours.shape == theirs.shape
        assert not dtypes or ours.dtype == theirs.dtype
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * float(scale))
        else:
            np.testing.assert_array_equal(ours, theirs)


def is_float(array):
    return array.dtype.kind == "f"


def of_floats(f, arrays):
    """f's float results as a function of its float inputs, and those inputs."""

    def partial(*floats):
        given = iter(floats)
        results = f(*[next(given) if is_float(array) else array for array in arrays])
        return [result for result in results if is_float(result)]

    return partial, tuple(filter(is_float, arrays))


def noise(like, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, np.shape(array)).astype(plain(array).dtype) for array in like]


def nudged(arrays, seed=0):
    """A nearby point that is off every kink and tie. Integers are kept."""
    return [a + 0.01 * step if is_float(a) else a for a, step in zip(arrays, noise(arrays, seed))]


def with_gradients(row, f, arrays):
    """A function that gives f's results, and then the gradients of a fixed weighting of them."""

    def both(*inputs):
        results = f(*[x if isinstance(x, tb.Tensor) else tb.Tensor(x) for x in inputs])
        if not row.gradient:
            return results
        given = [x if is_float(x) or isinstance(x, tb.Tensor) else tb.Tensor(x) for x in inputs]
        partial, floats = of_floats(f, given)
        return [*results, *tb.vjp(partial, *floats)[1](weights)]

    partial, floats = of_floats(f, arrays)
    weights = noise(partial(*map(tb.Tensor, floats))) if row.gradient else None
    return both


def check_values(row, f, reference, arrays):
    tensors = [tb.Tensor(array, requires_grad=is_float(array)) for array in arrays]
    results = f(*tensors)
    assert_same(results, reference(*[array.copy() for array in arrays]), row.tolerance)
    assert row.gradient or not any(getattr(result, "requires_grad", False) for result in results)


def check_float32(row, f, reference, arrays):
    narrow = [np.asarray(a, np.float32) if is_float(a) else a for a in nudged(arrays)]
    tolerance = min(row.tolerance * 1e8, 1e-2)
    ours = with_gradients(row, f, narrow)(*narrow)
    expected = reference(*[array.copy() for array in narrow])
    assert_same(ours[: len(expected)], expected, tolerance)
    wide = [np.asarray(a, np.float64) if is_float(a) else a for a in narrow]
    gradients = [np.asarray(g, np.float32) for g in with_gradients(row, f, wide)(*wide)[len(expected) :]]
    assert_same(ours[len(expected) :], gradients, tolerance)


def check_scalars(row, f, reference, arrays):
    if all(array.size for array in arrays):
        numbers = [np.asarray(array.flat[0]) for array in arrays]
        expected = with_gradients(row, f, numbers)(*numbers)
        values = [tb.Value(number) if is_float(number) else number.item() for number in numbers]
        if any(map(is_float, numbers)):
            results = f(*values)
            assert all(isinstance(result, (tb.Value, bool, np.bool_)) for result in results)
            if row.gradient:
                outputs = [ours for ours, theirs in zip(results, expected) if is_float(theirs)]
                sum(y * float(weight) for y, weight in zip(outputs, noise(outputs))).backward()
                results += [value.grad for value in values if isinstance(value, tb.Value)]
            assert_same(results, expected, row.tolerance, dtypes=False)


def check_modes_agree(row, f, reference, arrays):
    """<u, J v> = <J'u, v>, which must hold on kinks and ties too, where differences cannot judge."""
    partial, floats = of_floats(f, arrays)
    tangents = tuple(noise(floats, seed=1))
    results, pushed = tb.jvp(partial, floats, tangents)
    weights = noise(results)
    pulled = tb.vjp(partial, *floats)[1](weights)
    if all(np.isfinite(array).all() for array in results):
        forward, reverse = [
            sum(np.sum(a * b) for a, b in zip(*pair)) for pair in ((weights, pushed), (pulled, tangents))
        ]
        np.testing.assert_allclose(forward, reverse, rtol=1e-8, atol=1e-9)


def judge_derivatives(f, arrays):
    partial, floats = of_floats(f, arrays)
    finite = [np.isfinite(plain(result)) for result in partial(*map(tb.Tensor, floats))]
    judged = lambda *x: [y if mask.all() else np.where(mask, y, 0) for y, mask in zip(partial(*x), finite)]
    return tb.check.gradcheck(judged, *floats, mode="both", order=2, max_elements=0, blame=False)


def check_vmap(row, f, reference, arrays, batched):
    """The results and the gradients of a batch are those of its members."""
    both = with_gradients(row, f, arrays)
    others = [np.array(other) if has else array for array, other, has in zip(arrays, nudged(arrays), batched)]
    stacked = [np.stack([a, b]) if has else a for a, b, has in zip(arrays, others, batched)]
    expected = [np.stack([plain(a), plain(b)]) for a, b in zip(both(*arrays), both(*others))]
    actual = tb.vmap(both, in_axes=tuple(0 if has else None for has in batched))(*stacked)
    assert_same(actual, expected, row.tolerance * 100)


def check_compiled(row, f, reference, arrays):
    """Recorded at other points, so that a value which slipped into the program as a constant shows."""
    both = with_gradients(row, f, arrays)
    compiled = tb.compile(both)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for point in (nudged(arrays, 1), nudged(arrays, 2), arrays, nudged(arrays, 3)):
            point = list(map(np.asarray, point))
            assert_same(compiled(*point), both(*point), row.tolerance * 100)


def check_row(row):
    """Every check on every example. The largest example must also be conclusive, and must compile."""
    seen = []
    count = itertools.count(1)

    @hypothesis.settings(max_examples=max(hypothesis.settings().max_examples // 4, 5))
    @hypothesis.given(row.examples(), st.integers(1, 7))
    def search(example, batch_bits):
        arrays, settings = example
        case = (row, *row.functions(settings), arrays)
        check_values(*case)
        if row.float32:
            check_float32(*case)
        if row.elementwise:
            check_scalars(*case)
        if row.gradient:
            check_modes_agree(*case)
            report = judge_derivatives(case[1], nudged(arrays) if row.jumps else arrays)
            assert report.verdict != "fail", report
        if row.static:
            batched = [bool(batch_bits >> (index % 3) & 1) for index in range(len(arrays))]
            check_vmap(*case, batched if any(batched) else [True] * len(arrays))
            if next(count) % 20 == 0:
                check_compiled(*case)
        seen.append(case)

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # empty means and the like
        search()
        _, f, reference, arrays = max(seen, key=lambda case: sum(array.size for array in case[3]))
        if row.gradient:
            reports = (
                judge_derivatives(f, nudged(arrays, seed)) for seed in range(4)
            )  # some lie near a kink
            report = next((r for r in reports if r.verdict != "inconclusive"), None)
            assert report is not None, judge_derivatives(f, nudged(arrays))
            assert report.ok, report
        if row.static:
            check_compiled(row, f, reference, arrays)


def supported_functions():
    """The docs' list: the public names of the rows, by family."""
    families = {}
    differentiable = {row.subject for row in all_rows() if row.gradient}
    for row in all_rows():
        for subject in (row.subject, *row.aliases):
            name = public_name(subject)
            if name.startswith(("np.", "tb.")) and row.gradient == (row.subject in differentiable):
                mark = "" if row.static else "\\*"
                names = families.setdefault(row.family if row.gradient else "Without a gradient", {})
                names[name] = min(names.get(name, mark), mark)
    sections = []
    for family, names in sorted(families.items(), key=lambda item: (item[0].startswith("Without"), item[0])):
        listed = ", ".join(f"`{name.removeprefix('np.')}`{names[name]}" for name in sorted(names))
        sections.append(f"### {family}\n\n{textwrap.fill(listed, 110)}\n")
    return "\n".join(sections)


def current_docs():
    """docs/operations.md, with everything after the list's opening paragraph generated afresh."""
    head, tail = DOCS.read_text().split(LIST_HEADING)
    return f"{head}{LIST_HEADING}{tail.split('###')[0]}{supported_functions()}"


if __name__ == "__main__":
    DOCS.write_text(current_docs())
