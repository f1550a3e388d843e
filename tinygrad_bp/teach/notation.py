"""Writing terms down, as text in NumPy's notation and as LaTeX."""

import re
import string
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from .naming import Names, identifier, printable
from .rewriting import negated, total_op
from .symbols import Expression, Term, array_op, is_number, op_name

COMPARISON, BITS, SUM, PRODUCT, SIGN, POWER, ATOM = range(7)  # how tightly each binds, as in Python
Written = tuple[str, int]

OPERATORS = {
    "add": ("+", SUM), "subtract": ("-", SUM), "multiply": ("*", PRODUCT), "divide": ("/", PRODUCT),
    "matmul": ("@", PRODUCT), "less": ("<", COMPARISON), "less_equal": ("<=", COMPARISON),
    "greater": (">", COMPARISON), "greater_equal": (">=", COMPARISON), "equal": ("==", COMPARISON),
    "not_equal": ("!=", COMPARISON), "bitwise_and": ("&", BITS), "bitwise_or": ("|", BITS),
}  # fmt: skip
_FAMILIAR = {"absolute": "abs", "exp_shares": "softmax", "broadcast": "broadcast_to"}


def number_text(value: Any, digits: int = 4) -> str:
    return f"{float(value) + 0.0:.{digits}g}"


def shape_text(shape: tuple[int, ...]) -> str:
    return str(shape) if shape else "scalar"


def value_text(value: Any, most: int = 6) -> str:
    """A number or a small array on one line, and nothing for a larger one."""
    array = np.asarray(value)
    if array.size > most or not array.size:
        return ""
    return f"[{', '.join(map(value_text, array))}]" if array.shape else number_text(array)


def function_name(op: Any) -> str:
    return identifier(_FAMILIAR.get(op.name, op.name), "f")


def _is_flip(term: Term) -> bool:
    """Whether it exchanges the last two axes."""
    rank = len(term.shape) if op_name(term) == "transpose" else 0
    return rank > 1 and term.settings["axes"] == (*range(rank - 2), rank - 1, rank - 2)


class Text:
    """Python's operators, with functions under their bare names."""

    def __init__(self, variables: Mapping[Expression, str]) -> None:
        self.variables = variables

    def __call__(self, term: Term) -> str:
        return self.write(term)[0]

    def terms(self, term: Term) -> list[tuple[str, str]]:
        """Each path's share of a gradient with its sign, or any other term whole."""
        if is_number(term) or term.op is not total_op:
            return [("+", self(term))]
        signed = [(negated(arg) if index else None, arg) for index, arg in enumerate(term.args)]
        return [
            ("+", self.within(arg, SUM)) if positive is None else ("-", self.within(positive, PRODUCT))
            for positive, arg in signed
        ]

    def within(self, term: Term, least: int) -> str:
        text, binding = self.write(term)
        return text if binding >= least else self.bracketed(text)

    def write(self, term: Term) -> Written:
        if is_number(term):
            text = self.number(term)
            return text, SIGN if text.startswith("-") else ATOM
        if term.op is None:
            return self.variable(term), ATOM
        if term.op is total_op:
            return " ".join(f"{sign} {text}" for sign, text in self.terms(term))[2:], SUM
        name = op_name(term)
        if name in OPERATORS:
            return self.operator(term, *OPERATORS[name])
        if name in ("negative", "invert"):
            return f"{self.prefix(name)}{self.within(term.args[0], POWER)}", SIGN
        if name == "power":
            return self.power(*term.args), POWER
        if _is_flip(term):
            return self.flipped(term)
        if name == "slice":
            return f"{self.array(term.args[0])}[{self.key(term.settings['key'])}]", ATOM
        return self.call(term), ATOM

    def operator(self, term: Expression, symbol: str, binding: int) -> Written:
        left, right = term.args
        # Python reads a @ b * c from the left, but people do not; nor do they know that & binds before <.
        mixed = binding == PRODUCT and (op_name(left) == "matmul") != (symbol == "@")
        least = SUM if binding < SUM else SIGN if mixed else binding
        after = max(least, POWER if binding == PRODUCT else binding + 1)
        return f"{self.within(left, least)} {self.infix(term, symbol)} {self.within(right, after)}", binding

    def call(self, term: Expression) -> str:
        name, settings = op_name(term), term.settings
        if term.op is array_op:
            return self.constant(settings["values"])
        if name == "broadcast" and is_number(term.args[0]):
            fill = {0: "zeros", 1: "ones"}.get(term.args[0], "full")
            return self.applied(term, fill, [str(term.shape), *([self(term.args[0])] * (fill == "full"))])
        if name == "reshape":
            sizes = ", ".join(map(str, term.shape)) or "()"
            return f"{self.array(term.args[0])}{self.method('reshape')}({sizes})"
        args = [self(arg) for arg in term.args]
        if name == "contract":
            return self.applied(term, "einsum", [self.quoted(_subscripts(term.settings["labels"])), *args])
        if name == "broadcast":
            return self.applied(term, "broadcast_to", [*args, str(term.shape)])
        return self.applied(term, None, args + [self.setting(*item) for item in _shown_settings(term)])

    # What the notations spell differently

    def infix(self, term: Expression, symbol: str) -> str:
        return symbol

    def applied(self, term: Expression, numpy_name: str | None, args: list[str]) -> str:
        return f"{numpy_name or function_name(term.op)}({', '.join(args)})"

    def setting(self, name: str, value: Any) -> str:
        if isinstance(value, np.ndarray):
            return f"{name}={self.constant(value)}"
        if name == "at" and type(value) is _Keys:
            return "at=" + ", ".join(f"[{self.key(key)}]" for key in value)
        text = printable(getattr(value, "__name__", None) or value)
        return f"{name}={text if len(text) <= 60 else '...'}"

    def number(self, value: Any) -> str:
        return str(value) if type(value) is bool else number_text(value, 6)

    def constant(self, values: np.ndarray) -> str:
        return value_text(values) or f"<array of shape {values.shape}>"

    def quoted(self, text: str) -> str:
        return repr(text)

    def variable(self, variable: Expression) -> str:
        return self.variables[variable]

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def prefix(self, name: str) -> str:
        return "-" if name == "negative" else "~"

    def power(self, base: Term, exponent: Term) -> str:
        return f"{self.within(base, ATOM)}**{self.within(exponent, SIGN)}"

    def flipped(self, term: Expression) -> Written:
        return f"{self.array(term.args[0])}.{'T' if len(term.shape) == 2 else 'mT'}", ATOM

    def method(self, name: str) -> str:
        return f".{name}"

    def array(self, term: Term) -> str:
        return self.within(term, ATOM)

    def key(self, key: tuple[Any, ...]) -> str:
        def part(index: Any) -> str:
            if type(index) is not slice:
                return "..." if index is ... else str(index)
            ends = ["" if end is None else str(end) for end in (index.start, index.stop, index.step)]
            return ":".join(ends if ends[2] else ends[:2])

        return ", ".join(map(part, key[:-1] if len(key) > 1 and key[-1] is ... else key))


def _subscripts(labels: tuple[tuple[int, ...], ...]) -> str:
    letters = dict(
        zip(dict.fromkeys(labels[0] + labels[1]), "ijklmnopqrstuvwxyzabcdefgh" + string.ascii_uppercase)
    )
    return "{},{}->{}".format(*["".join(map(letters.__getitem__, axes)) for axes in labels])


class _Keys(list[tuple[Any, ...]]):
    """Index expressions, to be written in square brackets."""


def _shown_settings(term: Expression) -> list[tuple[str, Any]]:
    settings = dict(term.settings)
    if op_name(term) in ("unslice", "set_slice"):
        return [("at", _Keys(settings.pop("keys", None) or [settings.pop("key")])), *settings.items()]
    if type(settings.get("axis")) is tuple and len(settings["axis"]) == 1:
        (settings["axis"],) = settings["axis"]
    if set(settings) == {"axis", "keepdims"}:
        if not settings["keepdims"]:
            del settings["keepdims"]
        if not term.shape:
            del settings["axis"]
    return list(settings.items())


_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi "
    "omega"
).split()
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_LATEX_OPERATORS = {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "&": r"\wedge", "|": r"\vee"}


def latex_text(text: object) -> str:
    escaped = re.sub(r"[\\^~{}$&#%_]", lambda found: _ESCAPES.get(found[0], "\\" + found[0]), printable(text))
    return rf"\texttt{{{escaped}}}"


def _latex_word(word: str) -> str:
    if len(word) == 1 and (spelled := unicodedata.name(word, "")).startswith("GREEK SMALL LETTER"):
        word = spelled.split()[-1].lower().replace("lamda", "lambda")
    if word in _GREEK:
        return f"\\{word}"
    return word if len(word) <= 1 or word.isdigit() else rf"\mathrm{{{word}}}"


def latex_name(name: str) -> str:
    """W1 as W with the subscript 1, and so on."""
    stem, *subscripts = filter(None, re.split(r"_|(\d+)", name))
    return _latex_word(stem) + (f"_{{{','.join(map(_latex_word, subscripts))}}}" if subscripts else "")


class Latex(Text):
    """Matrix notation: a product is written by juxtaposition, and an elementwise one with a circled dot."""

    def __init__(self, names: Names, output: str) -> None:
        super().__init__(names.variables)
        self.names, self.output = names, output

    def variable(self, variable: Expression) -> str:
        if variable in self.names.gradient_of and variable not in self.names.deltas:
            return self.derivative(variable)
        return latex_name(self.variables[variable])

    def derivative(self, variable: Expression) -> str:
        below = self.names.of[self.names.gradient_of[variable]]
        return rf"\frac{{\partial {latex_name(self.output)}}}{{\partial {latex_name(below)}}}"

    def operator(self, term: Expression, symbol: str, binding: int) -> Written:
        left, right = term.args
        if symbol == "/":
            return rf"\frac{{{self(left)}}}{{{self(right)}}}", POWER
        return super().operator(term, symbol, binding)

    def infix(self, term: Expression, symbol: str) -> str:
        if symbol == "*" and all(not is_number(arg) and arg.shape for arg in term.args):
            return r"\odot"
        if symbol in "*@":
            return r"\cdot" if is_number(term.args[1]) else r"\,"
        return _LATEX_OPERATORS.get(symbol, symbol)

    def applied(self, term: Expression, numpy_name: str | None, args: list[str]) -> str:
        name, inside = numpy_name or function_name(term.op), r",\, ".join(args)
        if name == "sqrt":
            return rf"\sqrt{{{inside}}}"
        if name == "abs":
            return rf"\left|{inside}\right|"
        spelled = rf"\{name}" if name in ("exp", "log", "sin", "cos", "tanh") else None
        escaped = name.replace("_", r"\_")
        return (
            r"\sigma" if name == "sigmoid" else spelled or rf"\operatorname{{{escaped}}}"
        ) + self.bracketed(inside)

    def setting(self, name: str, value: Any) -> str:
        return latex_text(Text(self.variables).setting(name, value))

    def number(self, value: Any) -> str:
        text = super().number(value)
        text = re.sub(r"^(-?)([\d.]+)e\+?(-?)0*(\d+)", r"\1{\2 \\times 10^{\3\4}}", text)
        return re.sub("nan|True|False", r"\\mathrm{\g<0>}", text).replace("inf", r"\infty")

    def constant(self, values: np.ndarray) -> str:
        return latex_text(super().constant(values))

    def quoted(self, text: str) -> str:
        return latex_text(text)

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def prefix(self, name: str) -> str:
        return "-" if name == "negative" else r"\lnot "

    def power(self, base: Term, exponent: Term) -> str:
        return f"{self.within(base, ATOM)}^{{{self(exponent)}}}"

    def flipped(self, term: Expression) -> Written:
        return rf"{self.within(term.args[0], ATOM)}^\top", POWER

    def method(self, name: str) -> str:
        return rf".\mathrm{{{name}}}"
