"""Writes docs/api.md from the public names and their docstrings: python docs/make_api.py"""

import importlib
import inspect
import itertools
import re
from collections import ChainMap
from pathlib import Path

import tinygrad_bp as tb

MODULES = (
    "nn nn.functional nn.init nn.utils nn.scalar optim reference check check.strategies teach studies sklearn"
)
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
        if parameter.name != "self"
    ]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters)))


def entry(name, thing, indent=""):
    summary = " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())
    return f"{indent}- `{name}{signature(thing)}`: {summary}"


def members(kind):
    """The methods and properties that a class documents itself, or takes from a base that has no entry."""
    unlisted = itertools.takewhile(lambda base: base not in LISTED, kind.__mro__[1:])
    own = [base for base in (kind, *unlisted) if base.__module__.startswith("tinygrad_bp")]
    for name, member in ChainMap(*map(vars, own)).items():
        member = getattr(member, "__func__", member)
        if not name.startswith("_") and isinstance(member, property | type(members)) and member.__doc__:
            yield entry(f".{name}", member, "  ")


def section(title, module):
    lines = [f"\n## {title}\n"]
    for name, thing in public(module).items():
        if callable(thing):
            lines += [entry(name, thing), *(members(thing) if isinstance(thing, type) else ())]
    return "\n".join(lines) + "\n"


def reference():
    return INTRODUCTION + "".join(section(title, module) for title, module in SECTIONS.items())


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
