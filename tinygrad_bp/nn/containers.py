"""Modules that hold other modules or parameters."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from ..engine.tensor import Tensor
from .module import Module, Parameter


class _Container(Module):
    """Its items are named by their keys alone ("0.weight"), as in PyTorch, and are attributes too."""

    _items: Any
    __eq__, __hash__ = object.__eq__, object.__hash__

    def _keys(self) -> Mapping[str, Any]:
        """Each item's name, and its key in `_items`."""
        return {str(key): key for key in self._items}

    def _attributes(self) -> Mapping[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "_items"}
        return {**{name: self._items[key] for name, key in self._keys().items()}, **others}

    def _admitted(self, item: Any) -> Any:
        if isinstance(item, type) or not (isinstance(item, Module) or callable(item)):
            found = f"the class {item.__name__}" if isinstance(item, type) else f"a {type(item).__name__}"
            raise TypeError(
                f"{type(self).__name__} holds modules and functions, but got {found}. Write nn.ReLU(), not "
                "nn.ReLU, and Sequential(*layers), not Sequential(layers)."
            )
        return item if isinstance(item, Module) else Lambda(item)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_items" not in vars(self) or name not in self._keys():
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._items[self._keys()[name]]

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and "_items" in vars(self) and name in self._keys():
            self._items[self._keys()[name]] = self._admitted(value)
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __delitem__(self, key: Any) -> None:
        del self._items[key]


class ModuleList(_Container, MutableSequence[Any]):
    """A list of modules. A plain list serves too; this one can also be used as a module."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._items = [self._admitted(module) for module in modules]

    def _keys(self) -> Mapping[str, Any]:
        return {str(index): index for index in range(len(self._items))}

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._items[index] = map(self._admitted, item) if isinstance(index, slice) else self._admitted(item)

    def insert(self, index: int, item: Any) -> None:
        """Put `item` before position `index`."""
        self._items.insert(index, self._admitted(item))

    def append(self, item: Any) -> Self:  # type: ignore[override]
        """Add `item` at the end, and return the container."""
        self.insert(len(self), item)
        return self


class ModuleDict(_Container, MutableMapping[str, Any]):
    """A dict of modules. A plain dict serves too; this one can also be used as a module."""

    def __init__(self, modules: Any = ()) -> None:
        self._items = {}
        self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._items[key] = self._admitted(item)


def _as_parameter(item: Any) -> Any:
    kept = isinstance(item, Parameter) or (isinstance(item, Tensor) and item.is_leaf and item.requires_grad)
    return item if kept else Parameter(item)


class ParameterList(ModuleList):
    """A list of parameters; arrays put into it become parameters."""

    _admitted = staticmethod(_as_parameter)


class ParameterDict(ModuleDict):
    """A dict of parameters; arrays put into it become parameters."""

    _admitted = staticmethod(_as_parameter)


class Sequential(ModuleList):
    """Modules or plain functions, each applied to the output of the one before. A dict gives them names."""

    def __init__(self, *layers: Any) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], dict) else None
        self._names = list(named or ())
        super().__init__(layers if named is None else named.values())

    def _keys(self) -> Mapping[str, Any]:
        return {
            str(name): index for index, name in enumerate(self._names + [*range(len(self._names), len(self))])
        }

    def __delitem__(self, index: Any) -> None:
        names = list(self._keys())
        super().__delitem__(index)
        del names[index]
        self._names = names if self._names else []

    def insert(self, index: int, item: Any) -> None:
        """Put `item` before position `index`."""
        if self._names and index < len(self._names):
            raise ValueError("A Sequential with named layers can only be appended to; build a new one.")
        super().insert(index, item)

    def __getitem__(self, index: Any) -> Any:
        return Sequential(*self._items[index]) if isinstance(index, slice) else self._items[index]

    def forward(self, x: Any) -> Any:
        for layer in self._items:
            x = layer(x)
        return x


class Lambda(Module):
    """A function as a module."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))
