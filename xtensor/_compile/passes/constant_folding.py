"""Computes, once, the small values that depend on no input."""

import contextlib

import numpy as np

from xtensor._core import host, primitives
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.primitives import IOTA, UPLOAD, Reduction
from xtensor._graph.dataflow import Dataflow, Node, Value, fill_node
from xtensor._graph.interpreter import evaluate

_LARGEST = 1 << 12
# Those whose result is the same on every device, to rounding.
_FOLDED = {
    *(IOTA, UPLOAD, primitives.WRITE, primitives.PUT, primitives.CONCAT, primitives.TAKE),
    *(primitives.CUMULATIVE_SUM, primitives.CUMULATIVE_PROD, primitives.SORT, primitives.ARGSORT),
    *(primitives.MATMUL, primitives.INDEX_ADD, primitives.SEARCHSORTED, primitives.ARGSELECT),
}


def fold_constants(graph: Dataflow) -> Dataflow:
    """`graph` with fills and uploads in place of the nodes whose operands are constants."""
    known: dict[Value, Array] = {}

    def rewrite(node: Node) -> list[Node]:
        primitive, result = node.primitive, node.results[0]
        is_foldable = primitive in _FOLDED or isinstance(primitive, (Elementwise, Reduction))
        if is_foldable and result.size <= _LARGEST and all(v.value in known for v in node.views):
            with contextlib.suppress(IndexError, ValueError):  # then it is raised on each call
                evaluate(node, known)
        if result not in known or primitive is IOTA or not result.size:
            return [node]
        data = host.view(known[result])
        first = data.flat[0]
        if data.tobytes() == np.full_like(data, first).tobytes():
            return [fill_node(first.item(), result, node.origin)]
        return [Node(UPLOAD, (), {"data": data}, (result,), node.origin)]

    return graph.rewritten(rewrite)
