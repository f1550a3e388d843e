"""Writes docs/api.md from the public names and their docstrings: python docs/make_api.py"""

import importlib
import inspect
import itertools
import re
from collections import ChainMap
from functools import cached_property
from pathlib import Path
from types import FunctionType

import tinygrad_bp as tb
from tinygrad_bp.jit.compiled import Compiled

MODULES = (
    "nn nn.functional nn.init nn.utils nn.scalar optim reference check check.strategies teach studies sklearn"
)
RETURNED = {"compile": Compiled}  # whose members are listed under the function that makes them
# What the engine's own classes call on one another.
INTERNAL = """apply as_tensor backward_from become concrete differentiated finished for_numpy gradient guarded
holds_array is_shared leave_graph lend own read snapshot view write""".split()
MEMBER = property | cached_property | FunctionType
INTRODUCTION = """# API reference

Every public name, after `import tinygrad_bp as tb`. `help()` gives each one's full text, and
[Operations](operations.md) lists the NumPy functions that work on tensors. This page is written by
`python docs/make_api.py`.
"""


def public(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, thing in vars(module).items()
        if not name.startswith("_") and getattr(thing, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in sorted(names, key=str.lower)}


SECTIONS = {"tb": tb} | {
    f"tb.{name}": importlib.import_module(f"tinygrad_bp.{name}") for name in MODULES.split()
}
LISTED = {
    thing for module in SECTIONS.values() for thing in public(module).values() if isinstance(thing, type)
}


class Shown(str):
    __repr__ = str.__str__


def signature(thing):
    """The parameters, without annotations."""
    if not callable(thing) or (isinstance(thing, type) and issubclass(thing, BaseException)):
        return ""
    shown = lambda value: (
        Shown(value.__name__)
        if value is not inspect.Parameter.empty and hasattr(value, "__name__")
        else value
    )
    parameters = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters)))


def entry(name, thing, indent=""):
    summary = " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())
    return f"{indent}- `{name}{signature(thing)}`: {summary}"


def members(kind):
    """A class's methods and properties, with those from a base that has no entry of its own."""
    unlisted = itertools.takewhile(lambda base: base not in LISTED, kind.__mro__[1:])
    own = [base for base in (kind, *unlisted) if base.__module__.startswith("tinygrad_bp")]
    described, named = [], []
    for name, member in sorted(ChainMap(*map(vars, own)).items()):
        member = getattr(member, "__wrapped__", member)
        if name.startswith("_") or name in INTERNAL or not isinstance(member, MEMBER):
            continue
        if member.__doc__ and not member.__doc__.startswith("See np."):
            described.append(entry(f".{name}", member, "  "))
        elif not any(hasattr(base, name) for base in kind.__mro__[1:] if base in LISTED):
            named.append(f"`.{name}`")
    return described + [f"  - Also {', '.join(named)}."] * bool(named)


def section(title, module):
    lines = [f"\n## {title}\n"]
    for name, thing in public(module).items():
        if callable(thing):
            kind = thing if isinstance(thing, type) else RETURNED.get(name)
            lines += [entry(name, thing), *(members(kind) if kind else ())]
    return "\n".join(lines) + "\n"


def reference():
    return INTRODUCTION + "".join(section(title, module) for title, module in SECTIONS.items())


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
