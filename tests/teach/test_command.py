"""`tinygrad-bp explain`, and its parser under fuzzing."""

import contextlib
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinygrad_bp import cli
from tinygrad_bp.teach.command import FormulaError, evaluate, main

NEURON = ["tanh(w*x + b)", "w=0.5", "x=2", "b=-1"]


def run(*argv):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(argv))
    assert status in (0, 2) and (out.getvalue() if status == 0 else err.getvalue() and not out.getvalue())
    return status, " ".join((out.getvalue() + err.getvalue()).split())


def test_a_neuron(capsys):
    assert cli.main(["explain", *NEURON]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "delta = 1 - y**2 = 1 dw = delta * x = 2 dx = delta * w = 0.5" in text


def test_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert r"\tanh" in run(*NEURON, "--latex", "--html")[1]
    assert "def gradients(w, x, b)" in run("--html", "page.html", *NEURON, "--code", "--draw", "g.dot")[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backprop.html", "g.dot", "page.html"]
    assert run(*NEURON, "--html", "missing/page.html")[0] == 2
    assert "ends in .html" in run("--html", *NEURON)[1]
    assert run("--help")[0] == 0


@pytest.mark.parametrize(
    "argv, expected",
    [
        (["-x**2", "x=3"], "dx = -2 * x = -6"),
        (["-h*h", "h=3"], "= -6"),
        (["--", "--x", "x=3"], "dx = 1"),
        (["x", "x=3"], "dx = 1"),
        (["e * sin(pi * θ)", "θ=1", "e=2"], "-6.283"),
        (["max(x, 2) + softplus(0 * x)", "x = 3"], "dL/dx = 1"),
    ],
)
def test_formulas(argv, expected):
    status, text = run(*argv)
    assert status == 0 and expected in text


@pytest.mark.parametrize(
    "formula, reason",
    [
        ("open('made', 'w')", "not arithmetic or a known function"),
        ("x.real", "not arithmetic"),
        ("[x][0]", "not arithmetic"),
        ("x if x else 1", "not arithmetic"),
        ("x + 'a'", "not arithmetic"),
        ("x + 2j", "not arithmetic"),
        ("x + True", "not arithmetic"),
        ("x # + 1", "not arithmetic"),
        ("x ^ 2", "with **"),
        ("tanh(x, x)", "exactly 1"),
        ("tanh(*x)", "not arithmetic"),
        ("2x", "Cannot read"),
        ("", "Cannot read"),
        ("x\x00", "Cannot read"),
        ("x\udc80", "Cannot read"),
        ("x * y", "y has no value"),
        ("1 + 2", "not in the formula"),
        ("log(-x)", "not a real number"),
        ("x / 0", "infinite"),
        ("x * 9**9**9**9", "too large"),
        ("x * " + "9" * 900, "too large"),
        ("(" * 400 + "x" + ")" * 400, "too many nested"),
        ("x*" + "-" * 990 + "x", "nested"),
        ("x" + "**x" * 300, "nested"),
        ("x" + "+x" * 1_000_000, "2,000,001 characters"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_refusals(formula, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = run(formula, "x=2")
    assert status == 2 and reason in text and len(text) < 400
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rest", [["x"], ["x=two"], ["x=nan"], ["1=2"], ["x=1", "x=2"], ["x=1", "--nope"]])
def test_bad_assignments_and_options(rest):
    assert run("x", *rest)[0] == 2


def test_the_deepest_formulas_allowed_work(tmp_path):
    for formula in "tanh(" * 100 + "x" + ")" * 100, "x" + "/x" * 100, "x" + "**x" * 100:
        assert run(formula, "x=1", "--code", "--html", str(tmp_path / "page.html"))[0] == 0


TOKENS = (
    "x y x ( ) ( ) + - * / ** , . 2 0 1e308 9e9 tanh( max( log( [ ] : lambda ' \" \\ \n = not ; @ _".split(
        " "
    )
)
MANY = settings(max_examples=4 * settings().max_examples)


@MANY
@given(st.text() | st.lists(st.tuples(st.sampled_from(TOKENS), st.sampled_from([1, 1, 1, 2, 150, 3000]))))
def test_any_input_is_answered_or_refused(formula):
    text = formula if isinstance(formula, str) else "".join(token * count for token, count in formula)
    run("--", text, "x=0.5")


FORMULAS = st.recursive(
    st.sampled_from(["x", "x", "2.0", "0.0", "0.5", "300.0"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "exp", "log", "sqrt", "tanh", "cos"]), inner)
    ),
    max_leaves=8,
)


@MANY
@given(FORMULAS, st.floats(-3, 3))
def test_formulas_mean_what_they_do_in_python(formula, x):
    formula = f"x + {formula}"
    try:
        value = evaluate(formula, {"x": x}).data
    except FormulaError:
        assert run(formula, f"x={x!r}")[0] == 2
    else:
        assert value == pytest.approx(eval(formula, vars(math) | {"x": x}))
        assert run(formula, f"x={x!r}")[0] == 0
