"""Puts in place of each call its body, and in place of each short loop or light branch its ops."""

import dataclasses
from collections.abc import Iterator

from xtensor._core.array import Array
from xtensor._core.elementwise_ops import CAST
from xtensor._core.primitives import CALL
from xtensor._graph.dataflow import Dataflow, Node, elementwise_node
from xtensor._graph.inner import graph_of
from xtensor._graph.nested import Nested


def flatten(graph: Dataflow) -> Dataflow:
    """`graph` with only those nested graphs that have to stay."""
    return dataclasses.replace(graph, nodes=list(_flat(graph.nodes)))


def _flat(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.primitive is CALL:
            yield from _flat(node.params["body"].nodes)
        elif isinstance(node.primitive, Nested) and node.primitive.is_inlined:
            yield from _flat(spelled_out(node.primitive, node))
        else:
            yield node


def spelled_out(op: Nested, node: Node) -> list[Node]:
    """Ordinary nodes that give the results of `node`."""
    values = list(dict.fromkeys(view.value for view in node.views))

    def results(*arrays: Array) -> list[Array]:
        known = dict(zip(values, arrays, strict=True))
        return list(op.spelled_out([view.over(known[view.value]) for view in node.views]))

    graph = graph_of(results, values, 0)
    pairs = zip(graph.outputs, node.results, strict=True)
    return graph.nodes + [elementwise_node(CAST, (a.whole(),), b, node.origin) for a, b in pairs]
