"""A table of a model's layers, their output shapes and their numbers of parameters."""

from dataclasses import dataclass
from typing import Any

from ..engine.random import random_state
from ..engine.substitution import substituted
from ..engine.tree import flatten
from ..ops.mode import no_grad
from ..ops.record import Shape


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table. `rows` has a dict for each module, in which tied parameters count once."""

    rows: list[dict[str, Any]]
    parameters: int
    trainable: int
    nbytes: int

    def __repr__(self) -> str:
        columns = ["name", "type", "output", "parameters"]
        if not any(row["output"] for row in self.rows):
            columns.remove("output")
        shown = [{**row, "output": " ".join(map(str, row["output"]))} for row in self.rows]
        table = [[name.capitalize() for name in columns]]
        table += [[*[row[name] for name in columns[:-1]], f"{row['parameters']:,}"] for row in shown]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in table]
        rule = "-" * len(lines[0])
        totals = f"{self.parameters:,} parameters ({self.trainable:,} trainable), {self.nbytes:,} bytes"
        return "\n".join([lines[0], rule, *lines[1:], rule, totals])


def _output_shapes(model: Any, inputs: tuple[Any, ...]) -> dict[int, list[Shape]]:
    """What each module last returned in one pass, run in evaluation mode and leaving no trace."""
    shapes = {}

    def note(module: Any, args: Any, out: Any) -> None:
        shapes[id(module)] = [part.shape for part in flatten(out)[0] if hasattr(part, "shape")]

    modules, state = model.modules(), [*model.buffers(), random_state()]
    modes = [module.training for module in modules]
    hooks = [module.register_forward_hook(note) for module in modules]
    try:
        with no_grad(), substituted(state, [tensor.numpy() for tensor in state]):
            model.eval()(*inputs)
    finally:
        for module, mode, hook in zip(modules, modes, hooks):
            module.training = mode
            hook.remove()
    return shapes


def summary(model: Any, *inputs: Any) -> Summary:
    """A table of the model's modules and parameter counts, with output shapes if sample inputs are given."""
    shapes = _output_shapes(model, inputs) if inputs else {}
    named = model.named_parameters()
    unclaimed = {id(parameter) for _, parameter in named}
    rows = []
    for name, module in model.named_modules():
        own = {id(tensor): tensor.size for _, tensor in module._own_tensors(("parameter",))}
        size = sum(own[key] for key in unclaimed & own.keys())
        unclaimed -= own.keys()
        kind, output = type(module).__name__, shapes.get(id(module), [])
        rows.append({"name": name or "(model)", "type": kind, "output": output, "parameters": size})
    return Summary(
        rows,
        parameters=sum(parameter.size for _, parameter in named),
        trainable=sum(parameter.size for _, parameter in named if parameter.requires_grad),
        nbytes=sum(parameter.size * parameter.dtype.itemsize for _, parameter in named),
    )
