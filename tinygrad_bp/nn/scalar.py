"""Networks of `Value`s, one node for each multiplication and addition, with micrograd's interface.

Weights are drawn from Python's `random` in micrograd's order, so the same seed gives the same net.
"""

import random
from collections.abc import Sequence
from typing import Any

from ..engine.value import Value

__all__ = ["MLP", "Layer", "Module", "Neuron"]


class Module:
    """The base class of scalar networks."""

    def parameters(self) -> list[Value]:
        """The weights and biases."""
        return []

    def zero_grad(self) -> None:
        """Set every parameter's gradient to 0."""
        for parameter in self.parameters():
            parameter.grad = 0.0


class Neuron(Module):
    """A weighted sum of `nin` inputs and a bias, followed by relu if `nonlin`."""

    def __init__(self, nin: int, nonlin: bool = True) -> None:
        self.w = [Value(random.uniform(-1, 1)) for _ in range(nin)]
        self.b = Value(0.0)
        self.nonlin = nonlin

    def __call__(self, x: Any) -> Value:
        inputs = [x] if isinstance(x, (Value, int, float)) else x  # a layer of one neuron gives a bare Value
        if len(inputs) != len(self.w):
            raise ValueError(f"This neuron has {len(self.w)} weights, but got {len(inputs)} inputs.")
        total = self.b
        for weight, value in zip(self.w, inputs):
            total = total + weight * value
        return total.relu() if self.nonlin else total

    def parameters(self) -> list[Value]:
        return [*self.w, self.b]

    def __repr__(self) -> str:
        kind = "ReLU" if self.nonlin else "Linear"
        return f"{kind}Neuron({len(self.w)})"


class Layer(Module):
    """`nout` neurons on the same inputs. It gives a list of Values, or a bare Value if there is one."""

    def __init__(self, nin: int, nout: int, nonlin: bool = True) -> None:
        self.neurons = [Neuron(nin, nonlin) for _ in range(nout)]

    def __call__(self, x: Any) -> Any:
        outputs = [neuron(x) for neuron in self.neurons]
        return outputs if len(outputs) != 1 else outputs[0]

    def parameters(self) -> list[Value]:
        return [parameter for neuron in self.neurons for parameter in neuron.parameters()]

    def __repr__(self) -> str:
        return f"Layer of {self.neurons}"


class MLP(Module):
    """Layers of the widths `nouts` on `nin` inputs, with relu on all but the last."""

    def __init__(self, nin: int, nouts: Sequence[int]) -> None:
        widths = zip([nin, *nouts], nouts)
        self.layers = [Layer(*pair, nonlin=depth < len(nouts)) for depth, pair in enumerate(widths, start=1)]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def parameters(self) -> list[Value]:
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    def __repr__(self) -> str:
        return f"MLP of {self.layers}"
