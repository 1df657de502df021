"""Makes a matrix product a sum of elementwise products, which fuse with the ops around them."""

from collections.abc import Callable

from xtensor._core.elementwise_ops import MULTIPLY
from xtensor._core.primitives import MATMUL, SUM
from xtensor._graph.dataflow import Dataflow, Node, Value, elementwise_node


def spell_out_products(
    graph: Dataflow, is_small: Callable[[int, int, int], bool] = lambda rows, depth, n: depth == 1
) -> Dataflow:
    """`graph` without the products that are small, by their rows in all, depth and columns."""

    def rewrite(node: Node) -> list[Node]:
        if node.primitive is not MATMUL or not node.results[0].size:
            return [node]
        (a, b), (result,) = node.views, node.results
        depth, columns = b.shape[-2:]
        if not is_small(result.size // columns, depth, columns):
            return [node]
        terms = Value((*result.shape, depth), result.dtype, result.device)
        a = a._replace(shape=terms.shape, strides=(*a.strides[:-1], 0, a.strides[-1]))
        b = b._replace(shape=terms.shape, strides=(*b.strides[:-2], 0, *b.strides[:-3:-1]))
        params = {"axes": (len(result.shape),), "keepdims": False}
        total = Node(SUM, (terms.whole(),), params, (result,), node.origin)
        return [elementwise_node(MULTIPLY, (a, b), terms, node.origin), total]

    return graph.rewritten(rewrite)
