"""Module and Parameter: a model is a tree of plain attributes, and its tensors are found by walking it."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..engine.substitution import substituted
from ..engine.tensor import Tensor
from ..ops.mode import current
from ..ops.record import Array
from ._loading import KeyReport, load, stand_ins
from .overview import Summary, summary


class Parameter(Tensor):
    """A tensor that a module learns. The data is copied, and integers become float64."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: Any = None, name: str | None = None
    ) -> None:
        super().__init__(data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype, name)


# A parameter changes class while a value of jvp or vmap stands in for it, so those once found are remembered.
_known_parameters: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()


def _is_parameter(tensor: Tensor) -> bool:
    if id(tensor) in _known_parameters:
        return True
    found = isinstance(tensor, Parameter) or (tensor.is_leaf and tensor.requires_grad)
    if found:
        _known_parameters[id(tensor)] = tensor
    return found


def _held(name: str, value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The tensors and modules in an attribute, looking inside lists, tuples and dicts."""
    if isinstance(value, (Tensor, Module)):
        yield name, value
    elif isinstance(value, (list, tuple, dict)) and id(value) not in within:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, (int, float, str)):
                yield from _held(f"{name}.{key}", item, (*within, id(value)))


def _once(named: Iterator[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return list(first.values())


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base class of layers and models: assign parameters and modules as attributes, and write `forward`.

    Those held in plain lists, tuples and dicts are found too. Any leaf tensor that requires a gradient counts
    as a parameter, and one that is held twice (tied weights) is listed once.
    """

    training: bool
    _buffers: Mapping[str, bool] = {}  # whether each is saved; replaced, never changed in place
    _hooks: tuple[Callable[..., Any], ...] = ()
    _shown: tuple[str, ...] = ()  # the attributes that repr lists
    _shown_unless: Mapping[str, Any] = {}  # and those that it lists unless they have these values

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module.training = True  # here, so that a subclass may leave out super().__init__()
        return module

    def __init__(self) -> None:
        pass

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module itself, not this method."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method; define forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current.mode
        outer = mode.scope
        mode.scope = (weakref.ref(self), outer)
        try:
            out = self.forward(*args, **kwargs)
        finally:
            mode.scope = outer
        for hook in self._hooks:
            replacement = hook(self, args, out)
            out = out if replacement is None else replacement
        return out

    def __setattr__(self, name: str, value: Any) -> None:
        """Assignment must not take a parameter or a buffer out of the model unnoticed."""
        old = vars(self).get(name)
        if value is not None and value is not old:
            if name in self._buffers and not isinstance(value, Tensor):
                value = Tensor(value)
            elif isinstance(old, Parameter) and not (isinstance(value, Tensor) and _is_parameter(value)):
                raise TypeError(
                    f"{name} is a parameter, and a {type(value).__name__} put in its place would not be "
                    f"trained or saved. Assign to {name}.data, or wrap the value in nn.Parameter."
                )
        super().__setattr__(name, value)

    def register_forward_hook(self, hook: Callable[..., Any]) -> "Hook":
        """Call `hook(module, args, output)` after each call; a result other than None replaces the output."""
        self._hooks = (*self._hooks, hook)
        return Hook(self, hook)

    def register_buffer(self, name: str, value: Array | None, persistent: bool = True) -> None:
        """Keep state that is not learned as a tensor attribute, saved in `state_dict` if `persistent`.

        Update it with `self.name.data = value`, which compiled functions follow.
        """
        self._buffers = {**self._buffers, name: persistent}
        value = value.detach() if isinstance(value, Tensor) else value
        setattr(self, name, None if value is None else Tensor(value))

    # Walking the tree

    def _attributes(self) -> Mapping[str, Any]:
        return vars(self)

    def _members(self) -> Iterator[tuple[str, Any]]:
        for name, value in self._attributes().items():
            yield from _held(name, value)

    def _paths(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, "Module"]]:
        """Each module under every name it has. A reference back to an owner is not followed."""
        yield prefix, self
        above = (*above, id(self))
        for name, member in self._members():
            if isinstance(member, Module) and id(member) not in above:
                yield from member._paths(_joined(prefix, name), above)

    def _own_tensors(self, kinds: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
        for name, member in self._members():
            if name in self._buffers:
                if ("saved" if self._buffers[name] else "unsaved") in kinds:
                    yield name, member
            elif "parameter" in kinds and isinstance(member, Tensor) and _is_parameter(member):
                yield name, member

    def _tensors(self, *kinds: str) -> Iterator[tuple[str, Tensor]]:
        for prefix, module in self._paths():
            for name, tensor in module._own_tensors(kinds):
                yield _joined(prefix, name), tensor

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter once, with its dotted name."""
        return _once(self._tensors("parameter"))

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """Each buffer once, with its dotted name."""
        return _once(self._tensors("saved", "unsaved"))

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module (named "") and every one inside it, once each."""
        return _once(self._paths())

    def named_children(self) -> list[tuple[str, "Module"]]:
        """The modules that this one holds directly, with their names."""
        return _once((name, member) for name, member in self._members() if isinstance(member, Module))

    def parameters(self) -> list[Tensor]:
        """Each parameter once, frozen ones included."""
        return [tensor for _, tensor in self.named_parameters()]

    def buffers(self) -> list[Tensor]:
        """Each buffer once."""
        return [tensor for _, tensor in self.named_buffers()]

    def modules(self) -> list["Module"]:
        """This module and every one inside it."""
        return [module for _, module in self.named_modules()]

    def children(self) -> list["Module"]:
        """The modules that this one holds directly."""
        return [module for _, module in self.named_children()]

    # Changing the whole tree

    def apply(self, function: Callable[["Module"], Any]) -> Self:
        """Call `function` on every module, each after those inside it."""
        seen: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in seen:
                seen.add(id(module))
                for child in module.children():
                    visit(child)
                function(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set training mode, in which dropout drops and batch normalisation follows the batch."""
        if not isinstance(mode, (bool, np.bool_)):
            raise TypeError(f"train() takes True or False, not {type(mode).__name__}. To train, use tb.fit.")
        self.training = bool(mode)
        for child in self.children():
            if child.training != mode or not any(module is self for module in child.modules()):  # no loops
                child.train(mode)  # a subclass may override it, to keep a part frozen
        return self

    def eval(self) -> Self:
        """Leave training mode."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient."""
        for parameter in self.parameters():
            gradient = parameter.gradient
            if gradient is not None:
                empty = set_to_none or gradient.read() is None
                gradient.replace(None if empty else np.zeros(parameter.shape, parameter.dtype))

    def requires_grad_(self, required: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = required
        return self

    def astype(self, dtype: Any) -> Self:
        """Convert the float parameters, their gradients and the buffers in place, and return the module."""
        dtype = float_dtype(dtype)
        for tensor in self.parameters() + self.buffers():
            if tensor.dtype.kind == "f" and tensor.dtype != dtype:
                gradient = tensor.grad
                tensor.become(Tensor(tensor.numpy(), tensor.requires_grad, dtype, tensor.name))
                tensor.grad = gradient
        return self

    # Saving and loading

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and saved buffers as ndarrays, under PyTorch's names."""
        return {
            name: np.array(tensor.concrete("state_dict()"), order="C")
            for name, tensor in self._tensors("parameter", "saved")
        }

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> KeyReport:
        """Copy values into the parameters and buffers, which keep their dtypes.

        If anything does not fit, the error lists it all and nothing is changed. With `strict=False`, missing
        and unexpected keys are passed over and returned.
        """
        return load(dict(self._tensors("parameter", "saved")), state, strict)

    # Printing

    def summary(self, *inputs: Any) -> Summary:
        """A table of the modules and their parameter counts, with output shapes if given sample inputs."""
        return summary(self, *inputs)

    def extra_repr(self) -> str:
        """The settings that repr shows."""
        unusual = [name for name, usual in self._shown_unless.items() if getattr(self, name, usual) != usual]
        settings = [f"{name}={getattr(self, name)!r}" for name in (*self._shown, *unusual)]
        if getattr(self, "bias", True) is None:
            settings.append("bias=False")
        dtypes = {str(tensor.dtype) for _, tensor in self._own_tensors(("parameter",))}
        return ", ".join(settings + [f"dtype={dtype}" for dtype in sorted(dtypes - {"float64"})])

    def __repr__(self) -> str:
        return self._outline(())

    def _outline(self, above: tuple[int, ...]) -> str:
        above = (*above, id(self))
        lines = [
            f"({name}): {member._outline(above) if type(member).__repr__ is Module.__repr__ else member}"
            for name, member in self._members()
            if isinstance(member, Module) and id(member) not in above
        ]
        settings = self.extra_repr()
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *lines] if settings else lines).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


class Hook(NamedTuple):
    """A hook on a module. `remove()` takes it off."""

    module: Module
    function: Callable[..., Any]

    def remove(self) -> None:
        self.module._hooks = tuple(hook for hook in self.module._hooks if hook is not self.function)


def float_dtype(dtype: Any) -> np.dtype:
    """A layer's `dtype=` argument, which is float64 by default."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f":
        raise TypeError(f"A layer's dtype must be a float type such as np.float32, but got {dtype}.")
    return dtype


def functional_call(
    model: Module, params: Mapping[str, Array], args: Any = (), kwargs: Mapping[str, Any] | None = None
) -> Any:
    """`model(*args, **kwargs)` with `params` standing in for the parameters and buffers that it names.

    This makes a model a function of its weights, for `tb.grad`, `tb.vmap` and the other transforms. `args` is
    a tuple or one argument. The model's own tensors are back in place afterwards.
    """
    with substituted(*stand_ins(dict(model._tensors("parameter", "saved", "unsaved")), params)):
        return model(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
