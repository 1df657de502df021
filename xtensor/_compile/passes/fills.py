"""Follows an array of one number while parts of it are written, as the gradient of slices is."""

import math
from typing import NamedTuple

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._core.elementwise_ops import CAST, Elementwise
from xtensor._core.layout import overlaps_itself
from xtensor._core.primitives import EMPTY, WRITE
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View

_MOST_PARTS = 16
_FEWEST_ELEMENTS = 1 << 10


class _Filled(NamedTuple):
    """The node of the fill, and the parts that have been written since. No two of them meet."""

    fill: Node
    parts: tuple[View, ...]

    def has(self, x: View) -> bool:
        """Whether `x` is all of the fill's number still."""
        walk = Walk(x.strides, x.offset)
        return x.dtype is x.value.dtype and all(
            are_disjoint(part.shape, Walk(part.strides, part.offset), x.shape, walk)
            for part in self.parts
        )


def follow_fills(graph: Dataflow) -> Dataflow:
    """`graph` without loads of a fill's untouched parts, and without fills that nothing sees."""
    filled: dict[Value, _Filled] = {}
    seen, covered, nodes = set(graph.results), dict[Value, list[Value]](), []
    chains: dict[Value, list[Value]] = {}  # for a fill, the values that are partly made of it
    for node in graph.nodes:
        op, result = node.primitive, node.results[0]
        if isinstance(op, Elementwise) and len(node.views) > 1:
            node = _with_number(node, filled)
        known = filled.get(node.base) if op is WRITE and node.base else None
        target = node.views[0] if known else None
        if op is CAST and not node.views and result.size >= _FEWEST_ELEMENTS:
            filled[result], chains[result] = _Filled(node, ()), [result]
        elif known and target and len(known.parts) < _MOST_PARTS and known.has(target):
            first, parts = known.fill.results[0], (*known.parts, target)
            if chains[first][-1] is node.base and not overlaps_itself(target.shape, target.strides):
                filled[result] = known._replace(parts=parts)
                if sum(math.prod(part.shape) for part in parts) == result.size:
                    covered[first] = list(chains[first])
                chains[first].append(result)
                seen.update(view.value for view in node.views[1:])
                nodes.append(node)
                continue
        seen.update(view.value for view in node.views)
        nodes.append(node)

    def is_hidden(node: Node) -> bool:
        return node.results[0] in covered and seen.isdisjoint(covered[node.results[0]])

    nodes = [n._replace(primitive=EMPTY, operands=()) if is_hidden(n) else n for n in nodes]
    return Dataflow(graph.inputs, nodes, graph.outputs, graph.written)


def _with_number(node: Node, filled: dict[Value, _Filled]) -> Node:
    """With a scalar for the first operand that is an untouched part, if another has its shape."""
    for position, x in enumerate(node.operands):
        if isinstance(x, View) and x.value in filled and filled[x.value].has(x):
            others = node.operands[:position] + node.operands[position + 1 :]
            number = filled[x.value].fill.operands[0]
            is_alike = isinstance(number, Scalar) and number.dtype is x.dtype
            if is_alike and all(isinstance(y, View) and y[1:3] == x[1:3] for y in others):
                return node._replace(operands=(*others[:position], number, *others[position:]))
    return node
