"""`tinygrad-bp explain`: backpropagation through a formula typed on the command line.

The formula is parsed into a syntax tree and walked. Nothing in it is ever executed.
"""

import argparse
import ast
import math
import sys
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.value import Value
from ..nn import functional
from ..ops import elementwise as ew
from .drawing import draw
from .explanation import explain
from .naming import printable

MAX_LENGTH = 1_000
MAX_DEPTH = 100

_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: ew.add, ast.Sub: ew.subtract, ast.Mult: ew.multiply, ast.Div: ew.divide, ast.Pow: ew.power,
    ast.USub: ew.negative, ast.UAdd: lambda x: x,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": ew.absolute, "sqrt": ew.sqrt, "exp": ew.exp, "log": ew.log, "sin": ew.sin, "cos": ew.cos,
    "tan": np.tan, "arctan": np.arctan, "sinh": np.sinh, "cosh": np.cosh, "tanh": ew.tanh,
    "sigmoid": ew.sigmoid, "relu": ew.relu, "softplus": functional.softplus, "max": ew.maximum,
    "min": ew.minimum,
}  # fmt: skip
_ALLOWED = f"numbers, variables, + - * / ** and the functions {', '.join(_FUNCTIONS)}"


class FormulaError(ValueError):
    """The formula or its variables cannot be used; the message says why."""


def main(argv: list[str]) -> int:
    """Run the command on the arguments after `explain`, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="tinygrad-bp explain",
        usage='%(prog)s "FORMULA" NAME=NUMBER ... [options]',
        description="Derive the gradients of a formula step by step, as backpropagation does.",
        epilog=f'Example: %(prog)s "tanh(w*x + b)" w=0.5 x=2 b=-1. '
        f"A formula may use {_ALLOWED}, and pi and e.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--html",
        nargs="?",
        const="backprop.html",
        metavar="FILE",
        help="write the step-through page (default: backprop.html)",
    )
    parser.add_argument(
        "--draw", metavar="FILE", help="write a picture of the graph (.svg, .png, .pdf or .dot)"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--latex", action="store_true", help="print the equations as LaTeX")
    form.add_argument("--code", action="store_true", help="print a NumPy function for the gradients")
    parser.add_argument("formula", metavar="FORMULA", help="arithmetic, written as in Python")
    parser.add_argument(
        "variables", nargs="*", default=[], metavar="NAME=NUMBER", help="the value of each variable"
    )
    try:
        options = parser.parse_intermixed_args(_formula_protected(argv))
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        _run(options)
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ImportError) as error:
        print(f"tinygrad-bp explain: {printable(error)}", file=sys.stderr)
        return 2
    return 0


def _formula_protected(argv: list[str]) -> list[str]:
    """A space before a formula that starts with a minus sign keeps argparse from taking it for an option."""
    end = argv.index("--") if "--" in argv else len(argv)
    is_negation = lambda arg: arg.startswith("-") and not arg.startswith("--") and arg != "-h"
    return [" " * is_negation(arg) + arg for arg in argv[:end]] + [f" {arg}" for arg in argv[end + 1 :]]


def _run(options: argparse.Namespace) -> None:
    if options.html and Path(options.html).suffix.lower() not in (".html", ".htm"):
        raise FormulaError(f"--html got {options.html!r}, but needs a file name that ends in .html, or none.")
    output = evaluate(options.formula, _variables(options.variables))
    explanation = explain(output, names={})
    text = explanation.latex() if options.latex else explanation.code() if options.code else str(explanation)
    for path, result in (options.html, lambda: explanation), (options.draw, lambda: draw(output, names={})):
        if path:
            result().save(path)
            print(f"Wrote {printable(path)}", file=sys.stderr)
    print(text)


def _variables(assignments: Sequence[str]) -> dict[str, float]:
    variables: dict[str, float] = {}
    for assignment in assignments:
        name, _, number = assignment.partition("=")
        name = unicodedata.normalize("NFKC", name.strip())  # as Python's parser does
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not name.isidentifier() or not math.isfinite(value):
            raise FormulaError(
                f"Expected NAME=NUMBER, such as w=0.5, but got {assignment[:40]!r}. "
                "Put the formula first, in quotes."
            )
        if name in variables:
            raise FormulaError(f"{name} is given twice; give each variable one value.")
        variables[name] = value
    return variables


def evaluate(formula: str, variables: Mapping[str, float]) -> Value:
    """The graph of an arithmetic formula, with a named leaf for each variable."""
    formula = " ".join(formula.split()) if len(formula) <= MAX_LENGTH else formula
    tree = _parsed(formula)
    leaves = {name: Value(number, name=name) for name, number in variables.items()}
    used: set[str] = set()

    def visit(node: Any, depth: int) -> Any:
        quoted = lambda: repr((ast.get_source_segment(formula, node) or "")[:60])
        if depth > MAX_DEPTH:
            raise FormulaError(f"The formula is nested more than {MAX_DEPTH} operations deep; shorten it.")
        if isinstance(node, ast.Name):
            if node.id not in leaves and node.id not in _CONSTANTS:
                raise FormulaError(
                    f"{node.id} has no value. Give it one after the formula, as in {node.id}=0.5."
                )
            used.add(node.id)
            return leaves.get(node.id, _CONSTANTS.get(node.id))
        if (
            type(node) is ast.Constant
            and isinstance(node.value, (int, float))
            and type(node.value) is not bool
        ):
            result = float(node.value) if node.value < 1e308 else math.inf  # floats keep 9**9**9 quick
        else:
            function, args = _operation(node, quoted)
            args = [visit(arg, depth + 1) for arg in args]
            with np.errstate(all="ignore"):
                result = function(*args)
        number = result.data if isinstance(result, Value) else float(result)
        if not math.isfinite(number):
            problem = "is not a real number" if math.isnan(number) else "is infinite or too large for a float"
            raise FormulaError(f"{quoted()} {problem} here. Choose other numbers.")
        return result if isinstance(result, Value) else number

    output = visit(tree, 0)
    if unused := [name for name in leaves if name not in used]:
        raise FormulaError(f"{unused[0]} is given a value but is not in the formula. Check its spelling.")
    if not isinstance(output, Value):
        raise FormulaError('The formula has no variable to differentiate. Try "x**2" x=3.')
    return output


def _parsed(formula: str) -> ast.expr:
    if len(formula) > MAX_LENGTH:
        raise FormulaError(f"The formula has {len(formula):,} characters, and the limit is {MAX_LENGTH:,}.")
    if "#" in formula:  # Python would drop the rest as a comment
        raise FormulaError(f"'#' is not arithmetic. A formula may use {_ALLOWED}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(formula, mode="eval").body
    except (RecursionError, MemoryError):
        raise FormulaError("The formula is nested too deeply to read; shorten it.") from None
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", "it holds a character that is not text")
        raise FormulaError(
            f"Cannot read the formula ({reason}). Write it as in Python: 2*x + y**2."
        ) from None


def _operation(node: Any, quoted: Callable[[], str]) -> tuple[Callable[..., Any], list[ast.expr]]:
    if isinstance(node, (ast.BinOp, ast.UnaryOp)) and type(node.op) in _OPERATORS:
        operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
        return _OPERATORS[type(node.op)], operands
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        raise FormulaError(f"{quoted()} uses ^. Write a power with **, as in x**2.")
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS:
        count = 2 if node.func.id in ("max", "min") else 1
        if node.keywords or len(node.args) != count:
            raise FormulaError(
                f"In {quoted()}, {node.func.id} takes exactly {count} plain argument{'s' * (count > 1)}."
            )
        return _FUNCTIONS[node.func.id], node.args
    raise FormulaError(f"{quoted()} is not arithmetic or a known function. A formula may use {_ALLOWED}.")
