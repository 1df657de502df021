"""Rewrites single nodes into forms that cost less or fuse better."""

import itertools
import math

from xtensor._backends.kernels.ir import COMBINERS
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.layout import reduced_shape
from xtensor._core.primitives import CONCAT, EMPTY, PROD, SUM, WRITE, Primitive, Reduction
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View, elementwise_node, fill_node

# A reduction of no more terms than this is spelled out, and then fuses like any other formula.
FEW_TERMS = 4


class _Formula:
    """Elementwise nodes that end in the result of `node`."""

    def __init__(self, node: Node) -> None:
        self._node, self._nodes = node, list[Node]()

    def __call__(self, op: Primitive, *operands: View | Scalar, is_test: bool = False) -> View:
        result = self._node.results[0].like()
        result.dtype = dtypes.bool if is_test else result.dtype
        self._nodes.append(elementwise_node(op, operands, result, self._node.origin))
        return result.whole()

    def ending_in(self, op: Primitive, *operands: View | Scalar) -> list[Node]:
        node = self._node
        return [*self._nodes, elementwise_node(op, operands, node.results[0], node.origin)]


def _spelled_out(node: Node) -> list[Node]:
    op, (x,), axes = node.primitive, node.views, node.params["axes"]
    assert isinstance(op, Reduction)
    count = math.prod(x.shape[axis] for axis in axes)
    if not count or (op.gives_position and count == 1):
        return [fill_node(int(op is PROD), node.results[0], node.origin)]
    # Halves would be rounded after each term.
    if count > (2 if x.dtype._is_half else FEW_TERMS) or op.gives_position:
        return [node]
    shape = node.results[0].shape
    strides = reduced_shape(x.strides, axes, node.params["keepdims"])
    steps = itertools.product(*([n * x.strides[a] for n in range(x.shape[a])] for a in axes))
    total, *terms = (View(x.value, x.dtype, shape, strides, x.offset + sum(s)) for s in steps)
    formula = _Formula(node)
    if op is SUM and x.dtype.kind in "fc":  # a sum starts from +0, which shows in that of -0
        total = formula(ops.ADD, total, Scalar(0.0, x.dtype))
    for term in terms:
        total = formula(COMBINERS[op], total, term)
    return formula.ending_in(ops.CAST, total)


def _cheap_power(node: Node) -> list[Node]:
    x, exponent = node.operands
    if not isinstance(x, View) or not isinstance(exponent, Scalar) or x.dtype.kind != "f":
        return [node]
    if x.dtype._is_half:
        return [node]
    formula, size = _Formula(node), abs(exponent.number)
    if size in (0.5, 1.5):
        # Unlike sqrt, pow takes -inf as inf and -0 as 0.
        is_lowest = formula(ops.EQUAL, x, Scalar(-math.inf, x.dtype), is_test=True)
        x = formula(ops.ADD, x, Scalar(0.0, x.dtype))
        x = formula(ops.WHERE, is_lowest, Scalar(math.inf, x.dtype), x)
        root = formula(ops.SQRT, x)
        x = root if size == 0.5 else formula(ops.MULTIPLY, x, root)
    elif size in (2, 4):
        x = formula(ops.SQUARE, x if size == 2 else formula(ops.SQUARE, x))
    elif size != 1:
        return [node]
    return formula.ending_in(ops.CAST if exponent.number > 0 else ops.RECIPROCAL, x)


def _as_writes(node: Node) -> list[Node]:
    (result,), axis = node.results, node.params["axis"]
    value, strides, start = result.like(), result.whole().strides, 0
    nodes = [Node(EMPTY, (), {"shape": result.shape, "dtype": result.dtype}, (value,), node.origin)]
    for number, part in enumerate(node.views, 1):
        target = View(value, result.dtype, part.shape, strides, start * strides[axis])
        value = result if number == len(node.views) else result.like()
        nodes.append(Node(WRITE, (target, part), {}, (value,), node.origin))
        start += part.shape[axis]
    return nodes


def drop_marks(graph: Dataflow) -> Dataflow:
    """`graph` without the nodes that only keep a recomputation from counting as a repeat."""

    def rewrite(node: Node) -> list[Node] | tuple[Value, ...]:
        if node.primitive is not ops.AFTER or len(node.views) != 1:
            return [node]
        (x,), (result,) = node.views, node.results
        if x.is_whole() and x.value not in changed:
            return (x.value,)
        return [elementwise_node(ops.CAST, (x,), result, node.origin)]

    changed = {node.base for node in graph.nodes}
    return graph.rewritten(rewrite)


def simplify(graph: Dataflow) -> Dataflow:
    """`graph` without idle copies and products by one, and with the forms that fusion knows."""
    changed = {node.base for node in graph.nodes} | set(graph.written)
    ones: set[Value] = set()

    def is_one(x: View | Scalar) -> bool:
        return x.value in ones if isinstance(x, View) else bool(x.number == 1)

    def rewrite(node: Node) -> list[Node] | tuple[Value, ...]:
        op, result = node.primitive, node.results[0]
        if (
            op in (ops.MULTIPLY, ops.CHAIN)
            and result.dtype.kind == "f"
            and is_one(node.operands[0])
        ):
            node, op = elementwise_node(ops.CAST, node.operands[1:], result, node.origin), ops.CAST
        elif op is ops.STOP_GRADIENT:
            node, op = node._replace(primitive=ops.CAST), ops.CAST
        if op is ops.CAST:
            (x,) = node.operands
            if is_one(x) and result.dtype.kind == "f":
                ones.add(result)
            is_same = isinstance(x, View) and x.is_whole() and x.dtype is result.dtype
            # A copy of something that changes later is what lets the change happen in place.
            if (
                is_same
                and node.views[0].value.size == result.size
                and node.views[0].value not in changed
            ):
                if result in changed:
                    changed.add(node.views[0].value)
                return (node.views[0].value,)
        if isinstance(op, Reduction):
            return _spelled_out(node)
        if op is WRITE and 0 in node.views[0].shape:
            return (node.views[0].value,)
        return _cheap_power(node) if op is ops.POW else _as_writes(node) if op is CONCAT else [node]

    return graph.rewritten(rewrite)
