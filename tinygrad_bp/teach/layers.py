"""Finding the layers in a graph. This decides only what things are called and plotted, never a formula."""

from ..ops.record import OPERATIONS
from .graph import Graph, Vertex

ACTIVATIONS = frozenset(
    {"sigmoid", "tanh", "relu", "maximum", "softplus", "elu", "leaky_relu", "hardtanh", "normal_cdf"}
)
_PRODUCTS = frozenset({"matmul", "linear", "contract", "convolution", "transposed_convolution"})


def is_activation(vertex: Vertex) -> bool:
    """Whether it is one of the usual activations, or a user's elementwise function of one argument."""
    if vertex.op is None or vertex.op.kind != "elementwise":
        return False
    usual = vertex.op.name in ACTIVATIONS or OPERATIONS.get(vertex.op.name) is not vertex.op
    return usual and sum(isinstance(arg, Vertex) for arg in vertex.args) == 1


def beneath_views(vertex: Vertex) -> Vertex:
    while vertex.op is not None and vertex.op.view:
        vertex = vertex.args[0]
    return vertex


def operands(vertex: Vertex) -> list[Vertex]:
    return [beneath_views(arg) for arg in vertex.args if isinstance(arg, Vertex)]


def is_product(vertex: Vertex) -> bool:
    return vertex.op is not None and vertex.op.name in _PRODUCTS


def net_inputs(graph: Graph) -> list[Vertex]:
    """The z of each layer: a finished weighted sum, or whatever else an activation is applied to."""
    sums: set[Vertex] = set()
    found: set[Vertex] = set()
    for vertex in graph.having("result"):
        alone = [arg for arg in vertex.parents if arg is not None and arg in sums and len(arg.users) == 1]
        if is_product(vertex) and any(operand.role == "leaf" for operand in operands(vertex)):
            sums.add(vertex)
        elif alone and (
            vertex.op.name == "add" or vertex.op.name == "reshape" and alone[0].op.name == "matmul"
        ):
            sums.difference_update(alone)
            sums.add(vertex)
        elif is_activation(vertex):
            (z,) = [arg for arg in vertex.args if isinstance(arg, Vertex)]
            if (
                z.role == "result"
                and not is_activation(z)
                and not _is_gain(z, sums)
                and beneath_views(z) not in sums
            ):
                found.add(z)
    return [vertex for vertex in graph.vertices if vertex in sums or vertex in found]


def _is_gain(vertex: Vertex, sums: set[Vertex]) -> bool:
    """Whether it only scales a weighted sum, as in tanh(2 * z)."""
    scaled = [arg for arg in vertex.args if isinstance(arg, Vertex)]
    return vertex.op.name in ("multiply", "divide") and len(scaled) == 1 and scaled[0] in sums


def unit_after(z: Vertex) -> list[Vertex]:
    """The operations that make up the activation of a net input, such as the two of z * sigmoid(z)."""
    unit, candidates = [z], list(z.users)
    for vertex in candidates:  # the list grows as we go
        inside = all(arg in unit for arg in vertex.args if isinstance(arg, Vertex))
        scales = vertex.op.name in ("multiply", "divide") or vertex.op.view
        if inside and vertex not in unit and (is_activation(vertex) or scales):
            unit.append(vertex)
            candidates += vertex.users
    while len(unit) > 1 and unit[-1].op.view:
        unit.pop()
    return unit[1:] if any(map(is_activation, unit[1:])) else []
