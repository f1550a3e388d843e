"""The equations as a standalone NumPy program."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .chain import Line
from .copying import Copier, NoSource, literal, numpy_name
from .equations import shared_once
from .naming import Pool
from .notation import Text, function_name
from .rewriting import Hazards, Simplifier, mean_op
from .symbols import Expression, Term, express, is_number, look_inside, op_name, unguarded

# Operations whose kernel is a NumPy function with the same arguments, give or take a fast path
_NUMPY = {"sum", "max", "min", "transpose", "take", "cumsum", "cumprod"}


class Code(Text):
    """Writes terms as Python, and collects a definition for each function that NumPy lacks."""

    def __init__(self, variables: Mapping[Expression, str], copier: Copier) -> None:
        super().__init__(variables)
        self.copier = copier

    def statements(self, lines: list[Line]) -> list[str]:
        statements = []
        for variable, term in lines:
            name, terms = self(variable), self.terms(term)
            if len(terms) > 4:
                statements.append(f"{name} = {terms[0][1]}")
                statements += [f"{name} = {name} {sign} {text}" for sign, text in terms[1:]]
            else:
                statements.append(f"{name} = {self.array(term) if is_number(term) else self(term)}")
        return statements

    def call(self, term: Expression) -> str:
        name = op_name(term)
        if name == "concatenate":
            return f"np.concatenate([{', '.join(map(self, term.args))}], axis={term.settings['axis']})"
        if name == "cast":
            return f"np.asarray({self(term.args[0])}, dtype=np.{term.dtype.name})"
        if name == "where":
            return f"np.where({', '.join(map(self, term.args))})"
        if name == "relu":
            return f"np.maximum({self(term.args[0])}, 0)"
        if (
            not term.args
            or name in ("reshape", "broadcast", "contract")
            or name in _NUMPY
            or term.op is mean_op
        ):
            return super().call(term)
        try:
            return self._call_kernel(term)
        except NoSource as reason:
            raise ValueError(
                f"code() cannot write {term.op.name!r} in standalone NumPy: {reason}. Write its kernel and "
                "rules with operators and NumPy's functions. The equations and the page work as it is."
            ) from None

    def _call_kernel(self, term: Expression) -> str:
        kernel = unguarded(term.op.kernel)
        ufunc = getattr(np, op_name(term) or "", None)
        function = numpy_name(ufunc if isinstance(ufunc, np.ufunc) else kernel)
        if function is None and (function := self._from_formula(term)) is not None:
            return f"{function}({', '.join([self(arg) for arg in term.args if not is_number(arg)])})"
        args = [self(arg) if term.op.kind == "elementwise" else self.argument(arg) for arg in term.args]
        if function is None:
            function = self.copier.function(kernel, function_name(term.op))
            if op_name(term) is None:  # a user's function may write to its arguments
                args = [text if is_number(arg) else f"np.array({text})" for arg, text in zip(term.args, args)]
        args = [*args, *[self.setting(*item) for item in term.settings.items()]]
        return f"{function}({', '.join(args)})"

    def _from_formula(self, term: Expression) -> str | None:
        """Define a function by running the kernel on symbols, with its settings and numbers filled in."""
        blanks = [arg if is_number(arg) else Expression(arg.shape, arg.dtype) for arg in term.args]
        inside = look_inside(express(term.op, blanks, term.settings, term.shape, term.dtype))
        if inside is None:
            return None
        arrays = [blank for blank in blanks if not is_number(blank)]
        result = Expression(term.shape, term.dtype)
        lines = shared_once([(result, Simplifier(_Everywhere())(inside))], least_cost=1, longest=6)
        names = {blank: f"x{index + 1}" if len(arrays) > 1 else "x" for index, blank in enumerate(arrays)}
        parameters = ", ".join(names.values())
        names |= {variable: f"v{index + 1}" for index, (variable, _) in enumerate(lines)}
        if self.copier.in_progress(term.op, start=True):
            return None
        inner = Code(names, self.copier)
        body = [*inner.statements(lines[:-1]), f"return {inner(lines[-1][1])}"]
        self.copier.in_progress(term.op, start=False)
        return self.copier.define(function_name(term.op), f"({parameters}):\n    " + "\n    ".join(body))

    def applied(self, term: Expression, numpy_name: str | None, args: list[str]) -> str:
        return f"np.{numpy_name or term.op.name}({', '.join(args)})"

    def setting(self, name: str, value: Any) -> str:
        return f"{name}={literal(value)}" if name.isidentifier() else f"**{literal({name: value})}"

    def number(self, value: Any) -> str:
        whole = type(value) is float and value.is_integer() and abs(value) < 1e15
        return literal(int(value) if whole else value)

    def constant(self, values: np.ndarray) -> str:
        return literal(values)

    def argument(self, term: Term) -> str:
        return self.array(term) if is_number(term) else self(term)

    def array(self, term: Term) -> str:
        return f"np.{np.asarray(term).dtype.name}({self(term)})" if is_number(term) else super().array(term)


class _Everywhere(Hazards):
    """A function may be given anything, so its guards all stay."""

    def within(self, term: Term, besides: Term = None) -> bool:
        return True


def program(
    variables: Mapping[Expression, str],
    parameters: list[Expression],
    summary: list[str],
    passes: Mapping[str, list[Line]],
    results: Mapping[str, Expression | tuple[int, ...]],
) -> str:
    """The source of `gradients`. A result given as a shape is all zeros."""
    locals_ = {f"{stem}{index or ''}" for stem in "xv" for index in range(100)}
    copier = Copier(Pool({*variables.values(), *locals_, "gradients"}))
    code = Code(variables, copier)
    body = ['"""' + summary[0], *summary[1:], '"""'] if summary[1:] else [f'"""{summary[0]}"""']
    for title, lines in passes.items():
        body += [f"# {title}", *code.statements(lines), ""]
    items = [
        f"{key!r}: {f'np.zeros({result})' if isinstance(result, tuple) else code(result)}"
        for key, result in results.items()
    ]
    body.append(f"return {{{', '.join(items)}}}")
    indented = "\n".join(f"    {line}".rstrip() for line in body)
    main = f"def gradients({', '.join(map(code, parameters))}):\n{indented}"
    return "\n\n\n".join(["\n".join(sorted(copier.imports)), *copier.definitions, main]) + "\n"
