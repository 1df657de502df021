"""Drops the nodes that no result needs and that cannot raise."""

import dataclasses

from xtensor._graph.dataflow import Dataflow
from xtensor._graph.nested import Nested


def remove_dead_code(graph: Dataflow) -> Dataflow:
    """`graph` with only the nodes that matter."""
    needed, kept = set(graph.results), []
    for node in reversed(graph.nodes):
        if node.primitive.raises or not needed.isdisjoint(node.results):
            if isinstance(node.primitive, Nested):
                node = node.primitive.trimmed(node, needed)
            kept.append(node)
            needed.update(view.value for view in node.views)
    return dataclasses.replace(graph, nodes=kept[::-1])
