"""What every optimiser shares: parameter groups, the rate, `zero_grad`, and saving and loading."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..ops.elementwise import divide, to_number, where
from ..ops.record import Array
from .groups import CHOICES, Group, checked


class Optimizer:
    """The base class of optimisers, over Tensors or Values.

    `params` is a collection of parameters, or of dicts that each hold "params" and settings of their own.
    `needs_closure` says whether `step` must be given a function that evaluates the model, and
    `wants_residuals` whether that function returns residuals in place of a loss.
    """

    needs_closure: ClassVar[bool] = False
    wants_residuals: ClassVar[bool] = False

    def __init__(self, params: Any, **defaults: Any) -> None:
        self.defaults = {name: checked(name, value) for name, value in defaults.items()}
        self.param_groups: list[Group] = []
        if hasattr(params, "__next__"):
            params = list(params)
        grouped = isinstance(params, (list, tuple)) and any(isinstance(p, Mapping) for p in params)
        for group in params if grouped else [{"params": Group(params, defaults).params}]:
            self.add_param_group(group)
        if not any(group.params for group in self.param_groups):
            raise ValueError(
                f"{type(self).__name__} got no parameters. If they came from an iterator, it may have been "
                "used up: call model.parameters() again."
            )

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Train more parameters: `group` holds "params" and any settings that differ from the defaults."""
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f'A parameter group is a dict with the key "params", but got {group!r:.80}.')
        unknown = set(group) - {"params", "name", *self.defaults}
        if unknown:
            raise ValueError(
                f"{type(self).__name__} has no setting {sorted(unknown)}; it has {list(self.defaults)}."
            )
        params = group["params"]
        new = Group(
            [params] if hasattr(params, "backward") else params,
            {name: group.get(name, default) for name, default in self.defaults.items()},
        )
        if "name" in group:
            new["name"] = group["name"]
        everything = [id(p) for each in [*self.param_groups, new] for p in each.params]
        if len(set(everything)) < len(everything):
            raise ValueError("A parameter was given twice, so it would be moved twice. List each once.")
        self._admit(new)
        if self.param_groups and self.lr:
            new.share.data = new["lr"] / self.lr
        self.param_groups.append(new)

    def _admit(self, group: Group) -> None:
        """Make room for a new group's state, or refuse it."""

    @property
    def lr(self) -> float:
        """The learning rate of the first group. Setting it scales the other groups' rates in proportion."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: Array) -> None:
        first, *others = self.param_groups
        before = first["lr"]
        first["lr"] = lr
        for group in others:  # the share outlasts a rate of 0, with which a warm-up may start
            group.share.data = where(before == 0, group.share.read(), divide(group["lr"], before))
            group["lr"] = to_number(group.share.read()) * first["lr"]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of the parameters: to None (0.0 for Values), or else to zeros."""
        for group in self.param_groups:
            for p in group.arrays:
                gradient = p.gradient
                if gradient is not None:
                    empty = set_to_none or gradient.read() is None
                    gradient.replace(None if empty else np.zeros(p.shape, p.dtype))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move the parameters once."""
        raise NotImplementedError

    def _state(self) -> dict[str, Any]:
        """Copies of what the rule remembers between steps, as nested dicts of arrays and numbers."""
        return {}

    def _loader(self, state: Mapping[str, Any], settings: list[dict[str, Any]]) -> Callable[[], None]:
        """Check `state` against these settings, and return a function that takes it on."""
        return lambda: None

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, as nested dicts of numbers and copied ndarrays."""
        groups = {
            str(index): {name: _encoded(name, group[name]) for name in self.defaults}
            for index, group in enumerate(self.param_groups)
        }
        return {"param_groups": {type(self).__name__: groups}, "state": self._state()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict()`, settings included. If it does not fit, nothing changes."""
        kind = type(self).__name__
        expected = {
            str(index): {name: np.shape(_encoded(name, group[name])) for name in self.defaults}
            for index, group in enumerate(self.param_groups)
        }
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"Expected the dict from {kind}.state_dict(), but got a {type(state_dict).__name__}."
            )
        require_fit({k: v for k, v in state_dict.items() if k != "state"}, {"param_groups": {kind: expected}})
        saved = state_dict["param_groups"][kind]
        settings = [{name: _decoded(name, saved[key][name]) for name in self.defaults} for key in expected]
        load = self._loader(state_dict.get("state", {}), settings)
        for group, loaded in zip(self.param_groups, settings):
            group.update(loaded)
        load()

    def __repr__(self) -> str:
        if len(self.param_groups) == 1:
            return f"{type(self).__name__}({self.param_groups[0]!r})"
        lines = [f"  group {index}: {group!r}\n" for index, group in enumerate(self.param_groups)]
        return f"{type(self).__name__}(\n{''.join(lines)})"


def _encoded(name: str, value: Any) -> Any:
    if name in CHOICES:
        return CHOICES[name].index(value)
    return np.array(value) if isinstance(value, tuple) else value


def _decoded(name: str, value: Any) -> Any:
    if name in CHOICES:
        value = dict(enumerate(CHOICES[name])).get(int(value), value)
    return checked(name, value)


def require_fit(given: Any, shapes: Mapping[str, Any]) -> None:
    """Raise, listing every mismatch, unless `given` is nested like `shapes` with numbers of those shapes."""
    problems = _mismatches(given, shapes, "")
    if problems:
        raise ValueError(
            "The saved state does not fit this optimiser, which is unchanged. Build the same optimiser "
            "over the same parameters, in the same order.\n  " + "\n  ".join(problems)
        )


def _mismatches(given: Any, shapes: Any, path: str) -> list[str]:
    if not isinstance(shapes, Mapping):
        array = np.asarray(given)
        if array.dtype.kind not in "fiub":
            return [f"{path}: expected numbers, got {type(given).__name__}"]
        return [] if array.shape == shapes else [f"{path}: expected shape {shapes}, got {array.shape}"]
    if not isinstance(given, Mapping):
        return [f"{path}: expected a dict, got {type(given).__name__}"]
    prefix = f"{path}." if path else ""
    problems = [f"{prefix}{key}: unexpected" for key in given if key not in shapes]
    for key, shape in shapes.items():
        if key in given:
            problems += _mismatches(given[key], shape, prefix + key)
        elif shape != {}:  # a file keeps no empty dict
            problems.append(f"{prefix}{key}: missing")
    return problems
