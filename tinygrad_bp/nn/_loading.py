"""Matching a dict of values to a model's named tensors. Everything is checked before anything is changed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..engine.storage import real_array
from ..engine.tensor import Tensor
from ..ops.record import Array, Box, concrete, shape_of


class KeyReport(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(tensors: dict[str, Tensor], state: Mapping[str, Any], strict: bool) -> KeyReport:
    _require_mapping(state, "load_state_dict", "model.state_dict() or tb.load(path)")
    values: dict[int, tuple[str, np.ndarray]] = {}  # by tensor, which may have several names
    faults = []
    for name in filter(state.__contains__, tensors):
        try:
            value = _fitted(state[name], tensors[name])
            twin, earlier = values.setdefault(id(tensors[name]), (name, value))
            if earlier is not value and not np.array_equal(earlier, value, equal_nan=True):
                raise ValueError(f"the model ties it to {twin}, but their values differ")
        except (TypeError, ValueError) as error:
            faults.append(f"{name}: {error}")
    missing = [name for name, tensor in tensors.items() if id(tensor) not in values and name not in state]
    unexpected = [name for name in state if name not in tensors]
    if strict:
        faults += [f"{name}: missing; the model has {tensors[name].shape}" for name in missing]
        faults += [f"{name}: unexpected{_shape_note(state[name])}" for name in unexpected]
    if faults:
        raise ValueError(
            "\n  ".join(["The state does not fit the model, which is unchanged:", *faults])
            + "\nBuild the model as it was saved, or pass only the keys that fit, with strict=False."
        )
    for name, value in values.values():
        tensors[name].data = value
    return KeyReport(missing, unexpected)


def stand_ins(tensors: dict[str, Tensor], params: Mapping[str, Array]) -> tuple[list[Tensor], list[Array]]:
    """The tensors that `params` names, each once, and their values."""
    _require_mapping(params, "functional_call", "dict(model.named_parameters()) or model.state_dict()")
    chosen: dict[int, str] = {}
    for name, value in params.items():
        if name not in tensors:
            raise ValueError(f"The model has no parameter or buffer {name!r}; it has {', '.join(tensors)}.")
        if shape_of(value) != tensors[name].shape:
            raise ValueError(f"{name} needs shape {tensors[name].shape}, but got {shape_of(value)}.")
        twin = chosen.setdefault(id(tensors[name]), name)
        other = params[twin]
        if other is not value and (isinstance(value, Box) or not np.array_equal(other, value)):
            raise ValueError(
                f"{twin} and {name} are one tied tensor, but got two values. Pass one of the names, as "
                "dict(model.named_parameters()) does."
            )
    return [tensors[name] for name in chosen.values()], [params[name] for name in chosen.values()]


def _require_mapping(given: Any, function: str, example: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{function} needs a dict of arrays, such as {example}, but got {type(given).__name__}."
        )


def _shape_note(value: Any) -> str:
    return f"; the state has {tuple(value.shape)}" if hasattr(value, "shape") else ""


def _fitted(value: Any, tensor: Tensor) -> np.ndarray:
    """A saved value in the tensor's dtype, or an error that says why it does not fit."""
    value = real_array(concrete(value, "load_state_dict()"))
    if value.shape != tensor.shape:
        raise ValueError(f"the state has shape {value.shape}, but the model has {tensor.shape}")
    with np.errstate(all="ignore"):
        converted = value.astype(tensor.dtype)
    lost = np.isinf(converted) & np.isfinite(value) if tensor.dtype.kind == "f" else converted != value
    if lost.any():
        raise ValueError(f"the value {value[lost].flat[0]} cannot be held in the model's {tensor.dtype}")
    return converted
