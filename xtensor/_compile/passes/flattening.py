"""Puts in place of each call its body, and in place of each short loop or light branch its ops."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from xtensor._core.array import Array
from xtensor._core.elementwise_ops import CAST
from xtensor._core.primitives import CALL
from xtensor._graph.dataflow import Dataflow, Node, elementwise_node
from xtensor._graph.inner import graph_of
from xtensor._graph.nested import Nested


def flatten(graph: Dataflow, *, for_any_size: bool = False) -> Dataflow:
    """`graph` with only those nested graphs that have to stay; `for_any_size`, only loops."""

    def flat(nodes: list[Node]) -> Iterator[Node]:
        for node in nodes:
            op = node.primitive
            if op is CALL:
                yield from flat(node.params["body"].nodes)
            elif isinstance(op, Nested) and for_any_size and not op.is_program:
                yield from flat(_nodes_of(op.for_any_size, node))
            elif isinstance(op, Nested) and op.is_inlined:
                yield from flat(_nodes_of(op.spelled_out, node))
            else:
                yield node

    return dataclasses.replace(graph, nodes=list(flat(graph.nodes)))


def _nodes_of(function: Callable[[list[Array]], Sequence[Array]], node: Node) -> list[Node]:
    """Ordinary nodes that give the results of `node`."""
    values = list(dict.fromkeys(view.value for view in node.views))

    def results(*arrays: Array) -> list[Array]:
        known = dict(zip(values, arrays, strict=True))
        return list(function([view.over(known[view.value]) for view in node.views]))

    graph = graph_of(results, values, 0)
    pairs = zip(graph.outputs, node.results, strict=True)
    return graph.nodes + [elementwise_node(CAST, (a.whole(),), b, node.origin) for a, b in pairs]
