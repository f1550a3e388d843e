"""Notices when the Python state that a function can reach has changed, so that it must be recorded anew."""

import dis
import functools
import io
import logging
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter, is_
from typing import Any

import numpy as np

from ..engine.storage import Storage, same_bits
from ..engine.tensor import Tensor
from ..engine.value import Value
from .program import frozen

MAX_REACHABLE = 200_000

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
_OPAQUE = (*_ATOMS, Storage, io.IOBase, logging.Logger, types.CodeType)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_PACKAGE = __name__.partition(".")[0]
_MISSING = object()
_node = attrgetter("_node")


class TooMuchState(Exception):
    pass


class _Live:
    """Iterates afresh, each time, over `function` of each item."""

    def __init__(self, function: Any, *items: Any) -> None:
        self.function, self.items = function, items

    def __iter__(self) -> Iterator[Any]:
        return map(self.function, *self.items)


class Guard:
    """Everything reachable from some roots through closures, named globals, attributes and containers.

    Each mutable place is watched through a live view of it, so one pass of identity tests, which runs in C,
    checks them all. Arrays are compared with copies. A tensor's values are inputs and are not watched.
    """

    def __init__(self, *roots: Any) -> None:
        self.roots = roots
        self.views: list[Iterable[Any]] = []
        self.labels: list[str] = []
        self.arrays: list[tuple[str, Any, np.ndarray]] = []
        self.tensors: list[Tensor] = []
        self.values: list[Value] = []
        self.generators: list[Any] = []
        self.attribute_names: set[str] = set()
        self.namespaces: list[tuple[str, Any]] = []  # the user's modules, watched only where code names them
        self._seen: dict[int, Any] = {}
        self._queue = deque(
            ("its arguments" if at else "the function", root) for at, root in enumerate(roots)
        )
        self._count = 0
        watched: set[tuple[int, str]] = set()
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for label, module in self.namespaces:
                for name in sorted(self.attribute_names & vars(module).keys()):
                    if (id(module), name) not in watched:
                        watched.add((id(module), name))
                        self._watch(f"{label}.{name}", _Live(vars(module).get, [name]))
        del self._seen
        self.lengths = [sum(1 for _ in view) for view in self.views]
        self.saved = list(chain.from_iterable(self.views))
        self.nodes = list(map(_node, self.tensors))

    def also_watch(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(dict.fromkeys([*self.tensors, *tensors]))
        self.nodes = list(map(_node, self.tensors))

    def holds(self) -> bool:
        now = list(chain.from_iterable(self.views))
        if len(now) == len(self.saved) and all(map(is_, now, self.saved)) and not self.arrays:
            return list(map(_node, self.tensors)) == self.nodes
        return self.what_changed() is None

    def what_changed(self) -> str | None:
        start = 0
        for label, view, length in zip(self.labels, self.views, self.lengths):
            now, saved = list(view), self.saved[start : start + length]
            if len(now) != length or not (all(map(is_, now, saved)) or all(map(_same, now, saved))):
                return label
            start += length
        for label, array, copy in self.arrays:
            if not same_bits(np.asarray(array), copy):
                return label
        return None if list(map(_node, self.tensors)) == self.nodes else "a tensor's requires_grad or graph"

    def random_states(self) -> Any:
        """The states of NumPy's and Python's generators, to tell whether a call drew from one."""
        states = [np.random.get_state(legacy=False), hash(random.getstate())]
        for generator in self.generators:
            if isinstance(generator, np.random.Generator):
                states.append(generator.bit_generator.state)
            elif isinstance(generator, np.random.RandomState):
                states.append(generator.get_state(legacy=False))
            else:
                states.append(
                    object() if isinstance(generator, random.SystemRandom) else hash(generator.getstate())
                )
        return frozen(states)

    def _watch(self, label: str, view: Iterable[Any], names: Iterable[Any] | None = None) -> None:
        self.views.append(view)
        self.labels.append(label)
        self._follow(label, view, names)

    def _follow(self, label: str, items: Iterable[Any], names: Iterable[Any] | None = None) -> None:
        labels = iter(()) if names is None else iter(names)
        for item in items:
            self._count += 1
            if self._count > MAX_REACHABLE:
                raise TooMuchState(
                    f"it can reach more than {MAX_REACHABLE:,} Python objects, through {label}"
                )
            name = next(labels, None)
            if type(item) not in _ATOMS:
                self._queue.append((label if name is None else f"{label}.{name}", item))

    def _visit(self, label: str, item: Any) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, Tensor):
            self.tensors.append(item)
        elif isinstance(item, Value):
            self.values.append(item)
        elif isinstance(item, _OPAQUE):
            pass
        elif isinstance(item, _GENERATORS):
            self.generators.append(item)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, (types.MethodType, types.BuiltinMethodType)):
            self._follow(label, [item.__self__, getattr(item, "__func__", None)])
        elif isinstance(item, (staticmethod, classmethod, property)):
            self._follow(label, [getattr(item, "__func__", None), getattr(item, "fget", None)])
        elif isinstance(item, functools.partial):
            self._follow(label, [item.func, item.args, item.keywords])
        elif isinstance(item, types.ModuleType):
            if not _is_library(item.__name__):
                self.namespaces.append((label, item))
        elif isinstance(item, type):
            if not _is_library(item.__module__):
                names = [name for name in vars(item) if not name.startswith("__") or name == "__call__"]
                self._watch(item.__name__, _Live(vars(item).get, names), names)
                self._follow(label, item.__bases__)
        elif hasattr(type(item), "__array__"):
            self._visit_array(label, item)
        elif hasattr(type(item), "guarded"):  # it says itself what its results depend on
            self._follow(label, item.guarded())
        else:
            self._visit_object(label, item)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self._watch(name, _Live(_contents, [cell]))
        self._follow(function.__name__, [function.__defaults__, function.__kwdefaults__])
        if function is self.roots[0] or not _is_library(function.__module__):
            global_names, attribute_names = _names(code)
            self.attribute_names |= attribute_names
            for name in global_names:
                if name in function.__globals__:
                    self._watch(name, _Live(function.__globals__.get, [name]))
            if vars(function):
                self._watch(function.__name__, vars(function).values())

    def _visit_array(self, label: str, item: Any) -> None:
        try:
            array = np.array(item)
        except (
            TypeError,
            ValueError,
            RuntimeError,
        ):  # another framework's tensor, which we could not use either
            return
        if array.dtype.hasobject:
            self._watch(label, _Live(lambda at: np.asarray(item).flat[at], range(array.size)))
        else:
            self.arrays.append((label, item, array))

    def _visit_object(self, label: str, item: Any) -> None:
        if isinstance(item, (tuple, frozenset)):
            self._follow(label, item)
        elif isinstance(item, (list, set, deque, bytearray)):
            self._watch(label, item)
        elif isinstance(item, dict):
            self._watch(label, item)
            self._watch(label, item.values(), item)
        if isinstance(getattr(item, "__dict__", None), dict):
            self._watch(label, vars(item).values(), vars(item))
        if not _is_library(type(item).__module__):
            slots = [name for kind in type(item).__mro__ for name, member in vars(kind).items()
                     if isinstance(member, types.MemberDescriptorType)]  # fmt: skip
            if slots:
                self._watch(label, _Live(lambda name: getattr(item, name, _MISSING), slots), slots)
            self._follow(label, [type(item)])


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _same(a: Any, b: Any) -> bool:
    if type(a) is tuple is type(b):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, _ATOMS) and frozen(a) == frozen(b))


@functools.cache
def _is_library(module_name: str | None) -> bool:
    """Whether a module is ours, Python's or an installed package, whose globals are taken to be fixed."""
    top = (module_name or "").partition(".")[0]
    if top == _PACKAGE or top in sys.stdlib_module_names:
        return True
    return top != "__main__" and (getattr(sys.modules.get(top), "__file__", None) or "").startswith(
        _LIBRARIES
    )


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that some code reads, and every name in it, with those of the functions it defines."""
    loaded = [
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    named = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            loaded += _names(inner)[0]
            named |= _names(inner)[1]
    return tuple(dict.fromkeys(loaded)), frozenset(named)
