"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# None for a leaf, else (type, keys, children). Hashable, and equal for trees that are nested alike.
Structure = Any
_BRANCHES = (list, tuple, dict, type(None))
_NOTHING: Structure = (type(None), None, ())


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves)


def _describe(tree: Any, leaves: list[Any]) -> Structure:
    if not isinstance(tree, _BRANCHES):
        leaves.append(tree)
        return None
    if tree is None:
        return _NOTHING
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_describe(child, leaves) for child in tree.values()])
    return type(tree), None, tuple([_describe(child, leaves) for child in tree])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [next(leaves) if child is None else _build(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items))
    if kind is type(None):
        return None
    if kind is list or kind is tuple:
        return kind(items)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The leaves of `tree` in the order of `structure`; dicts are matched by key."""
    if structure is None:
        return [tree]
    pairs = zip(structure[2], _children(structure, tree, what))
    return [leaf for child, item in pairs for leaf in flatten_like(child, item, what)]


def spread_over(structure: Structure, prefix: Any, what: str) -> list[Any]:
    """One setting for each leaf of `structure`, from a tree that may give one for a whole branch."""
    if structure is None:
        return [prefix]
    if not isinstance(prefix, (list, tuple, dict)):
        return [prefix] * leaf_count(structure)
    pairs = zip(structure[2], _children(structure, prefix, what))
    return [leaf for child, item in pairs for leaf in spread_over(child, item, what)]


def leaf_count(structure: Structure) -> int:
    if structure is None:
        return 1
    return structure[2].count(None) + sum(map(leaf_count, filter(None, structure[2])))


def _children(structure: Structure, tree: Any, what: str) -> list[Any]:
    kind, keys, children = structure
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys):
        return [tree[key] for key in keys]
    if keys is None and isinstance(tree, (list, tuple)) and len(tree) == len(children):
        return list(tree)
    if structure == _NOTHING and tree is None:
        return []
    expected = f"a {kind.__name__} of {len(children)}" if keys is None else f"a dict with keys {list(keys)}"
    raise ValueError(
        f"{what} must be nested like the values it goes with: expected {expected}, got {tree!r:.80}."
    )


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])
