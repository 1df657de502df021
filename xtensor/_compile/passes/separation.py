"""Gives every result a value of its own, since the caller may write to each of them."""

from xtensor._core.elementwise_ops import CAST
from xtensor._core.origin import user_line
from xtensor._core.primitives import UPLOAD
from xtensor._graph.dataflow import Dataflow, Value, elementwise_node


def separate_results(graph: Dataflow) -> Dataflow:
    """`graph` with a copy wherever a result is an input, a constant or another result."""
    nodes = list(graph.nodes)
    taken = {*graph.inputs, *(node.results[0] for node in nodes if node.primitive is UPLOAD)}

    def own(value: Value) -> Value:
        if value in taken:
            original, value = value, value.like()
            nodes.append(elementwise_node(CAST, (original.whole(),), value, user_line()))
        taken.add(value)
        return value

    written = {old: own(new) for old, new in graph.written.items() if new is not old}
    return Dataflow(graph.inputs, nodes, [own(value) for value in graph.outputs], written)
