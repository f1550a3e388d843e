"""Imports point one way, and NumPy is the only thing that must be installed."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import tinygrad_bp as tb

PACKAGE = Path(tb.__file__).parent
LAYERS = [
    {"_extras", "reference"},
    {"ops"},
    {"engine"},
    {"jit"},
    {"nn", "optim"},
    {"train"},
    {"check", "sklearn"},
    {"teach"},
    {"studies", "demo"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imported_by(module):
    """The package's modules that one of them imports, at any point in its code."""
    package = f"tinygrad_bp.{module}".rpartition(".")[0]
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [(source, alias.name) for alias in node.names]
    for source, name in names:
        if source.partition(".")[0] == "tinygrad_bp":
            choices = [f"{source}.{name}", f"{source}.{name}.__init__", source, f"{source}.__init__"]
            yield next(found for choice in choices if (found := choice.partition(".")[2]) in MODULES)


def test_imports_point_down():
    part = lambda module: module.partition(".")[0]
    upward = [
        (module, other)
        for module in MODULES
        for other in imported_by(module)
        if part(other) != part(module)
        and (HEIGHT[part(other)] >= HEIGHT[part(module)] or part(module) == "reference")
    ]
    assert upward == []


def test_there_are_no_import_cycles():
    order = graphlib.TopologicalSorter({module: set(imported_by(module)) for module in MODULES})
    assert len(list(order.static_order())) == len(MODULES)


def test_every_public_name_exists():
    assert all(getattr(tb, name) is not None for name in tb.__all__)


def test_training_needs_only_numpy():
    program = """
import sys

class OnlyNumPy:
    def find_spec(self, name, path, target=None):
        allowed = {*sys.stdlib_module_names, "numpy", "tinygrad_bp"}
        if name.partition(".")[0] not in allowed and "sysconfig" not in name:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyNumPy())
import numpy as np, tinygrad_bp as tb
x = np.linspace(-1, 1, 64)[:, None]
history = tb.fit(tb.nn.MLP([1, 4, 1]), x, x, epochs=20)
assert history.loss[-1] < history.loss[0]
assert tb.check.gradcheck(np.tanh, x[:3]).ok
assert "tanh" in str(tb.explain(tb.Value(1.0, "a").tanh()))
try:
    history.plot()
except ImportError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'pip install ".[viz]"' in done.stdout
