"""Makes a matrix product a sum of elementwise products, which fuse with the ops around them."""

import math
from collections.abc import Callable

from xtensor._backends.target import target_of
from xtensor._core.elementwise_ops import CAST, MULTIPLY
from xtensor._core.primitives import FEW_ROWS, MATMUL, SUM
from xtensor._graph.dataflow import Dataflow, Node, Value, elementwise_node

_LARGE = 1 << 16  # elements of a matrix
_SLIGHT = 1 << 15  # terms for each compute unit, which take about as long as a launch
_TINY = 64  # elements of a matrix, of which any tile would be mostly idle


def _streams(node: Node) -> bool:
    """Whether it is a few rows times a large matrix, which is then read as it is stored."""
    (a, b), (result,) = node.views, node.results
    is_thin = len(b.shape) == 2 and a.shape[0] <= FEW_ROWS and math.prod(b.shape) >= _LARGE
    return is_thin and result.dtype.kind == "f" and target_of(result.device).limits is not None


def _is_slight(node: Node) -> bool:
    """Whether a GPU gains less from tiles than from saving launches or passes over memory."""
    (_, b), (result,) = node.views, node.results
    limits, (depth, columns) = target_of(result.device).limits, b.shape[-2:]
    if limits is None or not limits.is_gpu or result.dtype.kind != "f" or not depth:
        return False
    return depth * columns <= _TINY or result.size * depth <= _SLIGHT * limits.compute_units


def spell_out_products(
    graph: Dataflow, is_small: Callable[[int, int, int], bool] = lambda rows, depth, n: depth == 1
) -> Dataflow:
    """`graph` without thin products, and those that are small by their rows, depth and columns."""

    def rewrite(node: Node) -> list[Node]:
        if node.primitive is not MATMUL or not node.results[0].size:
            return [node]
        (a, b), (result,) = node.views, node.results
        depth, columns = b.shape[-2:]
        rows = result.size // columns
        if not (is_small(rows, depth, columns) or _streams(node) or _is_slight(node)):
            return [node]
        if result.dtype._is_half and depth > 1:
            return _widened(node, rewrite)
        terms = Value((*result.shape, depth), result.dtype, result.device)
        a = a._replace(shape=terms.shape, strides=(*a.strides[:-1], 0, a.strides[-1]))
        b = b._replace(shape=terms.shape, strides=(*b.strides[:-2], 0, *b.strides[:-3:-1]))
        params = {"axes": (len(result.shape),), "keepdims": False}
        total = Node(SUM, (terms.whole(),), params, (result,), node.origin)
        return [elementwise_node(MULTIPLY, (a, b), terms, node.origin), total]

    return graph.rewritten(rewrite)


def _widened(node: Node, rewrite: Callable[[Node], list[Node]]) -> list[Node]:
    """The nodes of a product of halves, whose terms must not be rounded."""
    (result,), origin = node.results, node.origin
    shapes = (*(view.shape for view in node.views), result.shape)
    a, b, wide = (Value(shape, result.dtype._wide, result.device) for shape in shapes)
    pairs = zip(node.views, (a, b), strict=True)
    return [
        *(elementwise_node(CAST, (x,), value, origin) for x, value in pairs),
        *rewrite(node._replace(operands=(a.whole(), b.whole()), results=(wide,))),
        elementwise_node(CAST, (wide.whole(),), result, origin),
    ]
