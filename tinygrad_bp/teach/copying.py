"""Copying a Python function, and whatever it refers to, into a program that stands alone."""

import ast
import builtins
import linecache
import math
import sys
import types
from typing import Any

import numpy as np

from ..ops.record import Op
from .naming import Pool, identifier
from .symbols import unguarded

_SCALARS = (bool, int, str, type(None), type(...))


class NoSource(Exception):
    """Something cannot be written as NumPy source; the message says what."""


def numpy_name(thing: Any) -> str | None:
    """How a program that imported only NumPy refers to this function or class."""
    name = getattr(thing, "__name__", "")
    for module in np, np.linalg, np.lib.stride_tricks, np.lib.array_utils:
        if vars(module).get(name, ...) is thing:
            return f"{module.__name__.replace('numpy', 'np')}.{name}"
    return name if vars(builtins).get(name, ...) is thing else None


def literal(value: Any) -> str:
    """Source that evaluates to `value`, which must be plain data."""
    kind = type(value)
    if kind in _SCALARS:
        return "..." if value is ... else repr(value)
    if kind is float:
        return (
            repr(value)
            if math.isfinite(value)
            else repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        )
    if kind is slice:
        ends = ["" if end is None else literal(end) for end in (value.start, value.stop, value.step)]
        return f"np.s_[{':'.join(ends if ends[2] else ends[:2])}]"
    if kind in (tuple, list, set, frozenset):
        items = ", ".join(
            sorted(map(literal, value)) if isinstance(value, (set, frozenset)) else map(literal, value)
        )
        return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
    if kind is dict:
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, np.dtype) and value.kind in "fiub":
        return f"np.dtype(np.{value.name})"
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fiub":
        if not value.size:
            return f"np.zeros({value.shape}, np.{value.dtype.name})"
        return f"np.array({literal(value.tolist())}, np.{value.dtype.name})"
    if (name := numpy_name(value)) is not None:
        return name
    what = getattr(value, "__name__", None) or f"a {kind.__name__}"
    raise NoSource(f"it uses {what}, which is neither NumPy's nor plain data")


class Copier:
    """The imports and definitions that go before the main function."""

    def __init__(self, names: Pool) -> None:
        self.names = names
        self.names.taken |= {"np", *dir(builtins), *sys.stdlib_module_names}
        self.imports = {"import numpy as np"}
        self.definitions: list[str] = []
        self._by_text: dict[tuple[str, str], str] = {}
        self._copied: dict[Any, str] = {}
        self._open: set[Op] = set()

    def in_progress(self, op: Op, start: bool) -> bool:
        """Note that a definition of `op` starts or ends, and say whether one had already started."""
        already = op in self._open
        (self._open.add if start else self._open.discard)(op)
        return already

    def define(self, name: str, rest: str) -> str:
        """Add `def name<rest>` unless it is there already, and return the name it goes by."""
        if (name, rest) not in self._by_text:
            self._by_text[name, rest] = self.names.take(name)
            self.definitions.append(f"def {self._by_text[name, rest]}{rest}")
        return self._by_text[name, rest]

    def function(self, function: Any, name: str) -> str:
        """Copy a function's source, and return the name it goes by."""
        if not isinstance(function, types.FunctionType):
            return literal(function)
        if function not in self._copied:
            tree = _definition(function)
            self._copied[function] = tree.name = self.names.take(identifier(name, "f"))
            self._localise(tree, function)
            self.definitions.append(ast.unparse(ast.fix_missing_locations(tree)))
        return self._copied[function]

    def _localise(self, tree: ast.FunctionDef, function: types.FunctionType) -> None:
        """Replace each name that the function takes from outside."""
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        outside = {**function.__globals__, **dict(zip(function.__code__.co_freevars, cells))}
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        own = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        own |= {
            node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node is not tree
        }
        self.names.taken |= own
        for node in names:
            if node.id not in own and node.id in outside:
                node.id = self._reference(outside[node.id], node.id)  # unparse prints any text put here
                if node.id in own:
                    raise NoSource(f"it uses the name {node.id} for two things")
        spelled = lambda value: ast.Name(self._reference(value, "default"))
        tree.args.defaults = list(map(spelled, function.__defaults__ or ()))
        given = function.__kwdefaults__ or {}
        tree.args.kw_defaults = [
            spelled(given[arg.arg]) if arg.arg in given else None for arg in tree.args.kwonlyargs
        ]

    def _reference(self, value: Any, name: str) -> str:
        if isinstance(value, types.ModuleType):
            package = value.__name__.partition(".")[0]
            if package == "numpy":
                return value.__name__.replace("numpy", "np", 1)
            if package not in sys.stdlib_module_names:
                raise NoSource(f"it uses {value.__name__}")
            self.imports.add(f"import {value.__name__}")
            return value.__name__
        if hasattr(value, "cache_info"):  # functools.cache
            value = value.__wrapped__
        if isinstance(value, Op):
            value, name = value.kernel, value.name
        if isinstance(value, type) and value.__module__.startswith(__name__.partition(".")[0]):
            return "()"  # for isinstance: nothing in the program is a box
        if isinstance(value, types.FunctionType) and numpy_name(value) is None:
            return self.function(unguarded(value), name)
        if isinstance(value, types.BuiltinFunctionType) and value.__module__ == "math":
            return f"{self._reference(math, name)}.{value.__name__}"
        text = literal(value)
        return f"({text})" if isinstance(value, (int, float)) and not text.isdigit() else text


def _definition(function: types.FunctionType) -> ast.FunctionDef:
    """The function's syntax tree as a plain `def`, with no decorators or annotations."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    places = [(line, column) for line, _, column, end in code.co_positions() if line and end]

    def is_it(node: Any) -> bool:
        if (
            not isinstance(node, (ast.Lambda, ast.FunctionDef))
            or getattr(node, "name", "<lambda>") != code.co_name
        ):
            return False
        if isinstance(node, ast.FunctionDef):
            return code.co_firstlineno == (node.decorator_list[0] if node.decorator_list else node).lineno
        body = node.body  # several lambdas may share a line
        span = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return node.lineno == code.co_firstlineno and any(span[0] <= place < span[1] for place in places)

    try:
        found: Any = [node for node in ast.walk(ast.parse(source)) if is_it(node)]
    except SyntaxError:
        found = []
    if not found:
        raise NoSource(f"it needs real numbers, and the source of {code.co_name} is not available")
    node = found[-1]
    tree: Any = ast.parse("def f(): pass").body[0]
    tree.args, tree.body = node.args, [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    tree.args.defaults, tree.args.kw_defaults = [], []
    return _Unannotated().visit(tree)


class _Unannotated(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Pass() if node.value is None else ast.Assign([node.target], self.visit(node.value))

    def visit_Import(self, node: ast.AST) -> ast.AST:
        raise NoSource("it has an import statement inside it")

    visit_ImportFrom = visit_Import
