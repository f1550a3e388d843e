"""Finds the Python state that a function can reach: closures, named globals, attributes and containers."""

import functools
import io
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from gc import get_referents
from typing import Any

import numpy as np

from ..engine.primitive import Primitive
from ..engine.storage import Storage
from ..engine.tensor import Tensor
from ..engine.value import Value
from .names import names_in

MAX_REACHABLE = 200_000
ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)

_OPAQUE = (*ATOMS, Storage, io.IOBase, types.CodeType, np.ufunc)
_OPAQUE_PACKAGES = ("logging", "threading", "tqdm", "matplotlib")  # busy state that no result depends on
_PACKAGE = __name__.partition(".")[0]
_MISSING = object()


class TooMuchState(Exception):
    pass


class Reach:
    """The places that could change, each with a label for messages.

    `containers` are objects whose referents matter, `dicts` those whose keys do, and `readers` functions that
    return one value. An object with a `guarded()` method names what to look at in its place.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = roots
        self.containers: list[tuple[str, Any]] = []
        self.dicts: list[tuple[str, Any]] = []
        self.readers: list[tuple[str, Callable[[], Any]]] = []
        self.arrays: list[tuple[str, Any, np.ndarray]] = []  # with a copy of each
        self.tensors: list[Tensor] = []
        self.values: list[Value] = []
        self.generators: list[Any] = []
        self.iterators: list[str] = []  # their labels; where they stand cannot be seen
        self.attributes: list[tuple[str, dict[str, Any], dict[str, Any]]] = []  # of objects, with a copy
        self.consulted: set[str] = set()  # the names whose values the user's code may act on
        self.catches = False  # whether that code handles exceptions
        self._names: set[str] = set()  # every name in the user's code
        self._modules: list[tuple[str, Any]] = []  # the user's own, watched only where their code names them
        self._seen: dict[Any, Any] = {}
        self._queue = deque(("an argument" if at else "self", root) for at, root in enumerate(roots))
        self._count = 0
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for label, module in self._modules:
                for name in sorted(self._names & vars(module).keys()):
                    self._watch_entry(f"{label}.{name}", vars(module), name)
        self._seen.clear()
        self.names_randomness = bool(self.generators) or "random" in self._names

    def _is_users(self, module_name: str | None) -> bool:
        """Whether a module's globals and classes are watched. Those of other packages are taken as fixed."""
        top = _top(module_name)
        return not _is_library(top) or top == _top(getattr(self.roots[0], "__module__", None)) != _PACKAGE

    def _follow(self, label: str, items: Iterable[Any], names: Iterable[Any] = ()) -> None:
        labels = iter(names)
        for item in items:
            self._count += 1
            if self._count > MAX_REACHABLE:
                raise TooMuchState(
                    f"it can reach more than {MAX_REACHABLE:,} Python objects, through {label}"
                )
            name = next(labels, None)
            if type(item) not in ATOMS:
                self._queue.append((label if name is None else f"{label}.{name}", item))

    def _watch_reader(self, label: str, read: Callable[[], Any]) -> None:
        self.readers.append((label, read))
        self._follow(label, [read()])

    def _watch_entry(self, label: str, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._seen:
            self._seen[id(namespace), name] = namespace
            self._watch_reader(label, functools.partial(namespace.get, name))

    def _watch_values(self, label: str, owner: Any, entries: dict[Any, Any]) -> None:
        # From Python 3.13 an object may hold its attributes itself, and then its dict refers to none of them.
        if owner is entries or sys.version_info < (3, 13):
            self.containers.append((label, entries))
        else:
            self.dicts.append((label, entries.values()))
        if owner is not entries:
            self.attributes.append((label, entries, dict(entries)))
        self._follow(label, entries.values(), entries)

    def _visit(self, label: str, item: Any) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, Tensor):
            self.tensors.append(item)
        elif isinstance(item, Value):
            self.values.append(item)
        elif isinstance(item, _OPAQUE) or _top(type(item).__module__) in _OPAQUE_PACKAGES:
            pass
        elif isinstance(item, (np.random.Generator, np.random.RandomState, random.Random)):
            self.generators.append(item)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, (types.MethodType, types.BuiltinMethodType)):
            self._follow(label, [item.__self__, getattr(item, "__func__", None)])
        elif isinstance(item, (staticmethod, classmethod, property)):
            self._follow(label, [getattr(item, "__func__", None), getattr(item, "fget", None)])
        elif isinstance(item, functools.partial):
            self._follow(label, [item.func, item.args, item.keywords])
        elif isinstance(item, Primitive):
            self._follow(item.name, [item.kernel, *item.rules])
        elif isinstance(item, types.ModuleType):
            if self._is_users(item.__name__):
                self._modules.append((label, item))
        elif isinstance(item, type):
            self._visit_class(item)
        elif hasattr(type(item), "__array__"):
            self._visit_array(label, item)
        elif hasattr(type(item), "guarded"):
            self._follow(label, item.guarded())
        else:
            self._visit_object(label, item)

    def _visit_function(self, function: types.FunctionType) -> None:
        is_users = function is self.roots[0] or self._is_users(function.__module__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self.containers.append((name, cell))
            self._follow(name, get_referents(cell))
        self._follow(function.__name__, [function.__defaults__, function.__kwdefaults__])
        if is_users:
            names = names_in(function.__code__)
            self._names |= names.mentioned
            if _top(function.__globals__.get("__name__")) != _PACKAGE:  # ours may be wrapping the user's
                self.consulted |= names.consulted
                self.catches |= names.catches
            for name in names.globals:
                if name in function.__globals__:
                    self._watch_entry(name, function.__globals__, name)
            if vars(function):
                self._watch_values(function.__name__, function, vars(function))

    def _visit_class(self, kind: type) -> None:
        if self._is_users(kind.__module__):
            (attributes,) = get_referents(vars(kind))  # the dict behind the read-only proxy
            self.containers.append((kind.__name__, attributes))
            functions = (types.FunctionType, staticmethod, classmethod, property)
            for name, value in attributes.items():
                if not name.startswith("__") or isinstance(value, functions) and name != "__init__":
                    self._follow(f"{kind.__name__}.{name}", [value])
            self._follow(kind.__name__, kind.__bases__)

    def _visit_array(self, label: str, item: Any) -> None:
        try:
            array = np.array(item)
        except (TypeError, ValueError, RuntimeError):  # another framework's tensor, of no use to us either
            return
        if not array.dtype.hasobject:
            self.arrays.append((label, item, array))
        else:
            self._watch_reader(label, lambda: tuple(np.asarray(item).flat))

    def _visit_object(self, label: str, item: Any) -> None:
        if isinstance(item, Iterator):
            self.iterators.append(label)
        if isinstance(item, (tuple, frozenset)):
            self._follow(label, item)
        elif isinstance(item, (list, set, deque)):
            self.containers.append((label, item))
            self._follow(label, item)
        elif isinstance(item, dict):
            self.dicts.append((label, item))
            self._watch_values(label, item, item)
        if isinstance(getattr(item, "__dict__", None), dict):
            self._watch_values(label, item, vars(item))
        if self._is_users(type(item).__module__):
            for kind in type(item).__mro__:
                for name, member in vars(kind).items():
                    if isinstance(member, types.MemberDescriptorType):  # a slot
                        self._watch_reader(
                            f"{label}.{name}", functools.partial(getattr, item, name, _MISSING)
                        )
            self._follow(label, [type(item)])


def _top(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


@functools.cache
def _is_library(top: str) -> bool:
    path = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = "site-packages" in path or "dist-packages" in path
    return top != "__main__" and (installed or top == _PACKAGE or top in sys.stdlib_module_names)
