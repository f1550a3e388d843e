"""Folding calls of modules into single boxes, so that a large graph fits in a picture."""

from collections import Counter

from .graph import Call, Graph, Vertex

Box = Call | Vertex


def foldable_calls(graph: Graph) -> dict[Vertex, list[Call]]:
    """The calls that each vertex lies in, leaving out those of one operation, which have nothing to hide."""
    sizes = Counter(call for vertex in graph.having("result") for call in vertex.calls)
    return {vertex: [call for call in vertex.calls if sizes[call] > 1] for vertex in graph.vertices}


def boxes_at(calls: dict[Vertex, list[Call]], depth: int) -> dict[Vertex, Box]:
    """The box that shows each vertex when `depth` levels of modules are open."""
    return {vertex: around[depth] if len(around) > depth else vertex for vertex, around in calls.items()}


def comfortable_depth(calls: dict[Vertex, list[Call]], comfortable: int, most: int) -> int:
    """As many levels as fit in `comfortable` boxes, or up to `most` if one box would hide the model."""
    depth = 0
    while depth < max(map(len, calls.values())):
        largest = max(Counter(boxes_at(calls, depth).values()).values())
        room = most if largest > 0.75 * len(calls) else comfortable
        if len(set(boxes_at(calls, depth + 1).values())) > room:
            break
        depth += 1
    return depth
