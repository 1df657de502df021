"""Computes once what the graph computes twice."""

from collections.abc import Hashable

from xtensor._core.primitives import EMPTY, REGISTRY, UPLOAD
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value


def share_common_subexpressions(graph: Dataflow) -> Dataflow:
    """`graph` without the nodes that repeat an earlier one."""
    earlier: dict[Hashable, Node] = {}
    changed = {node.base for node in graph.nodes}

    def rewrite(node: Node) -> list[Node] | tuple[Value, ...]:
        primitive = node.primitive
        if primitive in (EMPTY, UPLOAD) or REGISTRY.get(primitive.name) is not primitive:
            return [node]  # a user's op need not give the same result twice
        if not node.views and node.results[0] in changed:
            return [node]  # each write to a shared fill would need a copy of it
        operands = tuple(repr(x) if isinstance(x, Scalar) else x for x in node.operands)
        key = primitive, operands, repr(node.params), node.results[0].device
        first = earlier.setdefault(key, node)
        return [node] if first is node else first.results

    return graph.rewritten(rewrite)
