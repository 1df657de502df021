"""Runs a graph on a condition without a branch: where that is false, nothing changes or raises."""

import math
from collections.abc import Sequence
from typing import Any

from xtensor._core import dispatch, elementwise, elementwise_ops as ops, primitives
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.primitives import CALL, PUT, TAKE, Reduction
from xtensor._graph.dataflow import Dataflow, Node, Value
from xtensor._graph.interpreter import Interpreter
from xtensor._graph.nested import Nested, bases

# Besides elementwise ops and reductions, those that take a gradient of zero to zero, even past NaN.
_ABSORBING = {
    *(primitives.EMPTY, primitives.UPLOAD, primitives.IOTA, primitives.WRITE, PUT, TAKE),
    *(primitives.CONCAT, primitives.INDEX_ADD, primitives.SORT, primitives.ARGSORT),
    *(primitives.SEARCHSORTED, primitives.CUMULATIVE_SUM, primitives.CUMULATIVE_PROD),
    *(primitives.ARGSELECT, primitives.RANKED),
}


def is_maskable(graph: Dataflow, *, is_differentiated: bool = False) -> bool:
    """Whether `masked` can take `graph`."""

    def is_harmless(node: Node) -> bool:
        op = node.primitive
        if isinstance(op, Nested):
            inner = None if op.raises else op.graph
            return inner is not None and is_maskable(inner, is_differentiated=is_differentiated)
        if isinstance(op, (Elementwise, Reduction)) or op in _ABSORBING:
            return op is not ops.INDEX_STEP or bool(node.operands[2].number)  # type: ignore[union-attr]
        return not (op.raises or op is CALL or is_differentiated)

    devices = {value.device for node in graph.nodes for value in node.values}
    return len(devices) <= 1 and all(map(is_harmless, graph.nodes))


def work_of(graph: Dataflow) -> int:
    """Roughly how many operations on numbers it takes."""
    total = 0
    for node in graph.nodes:
        op, size = node.primitive, node.results[0].size
        if isinstance(op, Nested) and op.graph is not None:
            total += op.trips * work_of(op.graph)
        elif op is primitives.MATMUL:
            total += size * (1 + node.views[0].shape[-1] // 16)
        elif "geometry" in node.params:
            geometry = node.params["geometry"]
            total += math.prod((*geometry.output, *geometry.filter[:3])) // 16
        elif node.base is not None or isinstance(op, Reduction):
            total += math.prod(node.views[op is PUT].shape)
        elif op is not primitives.EMPTY and not _is_whole_copy(node):  # which a compiler drops
            total += size
    return total


def changes_between(graph: Dataflow, pairs: dict[Value, Value]) -> dict[Value, list[Node]]:
    """For the keys whose item they are, but for partial changes, the nodes that make those."""
    makers = {value: node for node in graph.nodes for value in node.results}
    found = {}
    for old, value in pairs.items():
        chain = []
        while value is not old and (node := makers.get(value)):
            if value in bases(node):
                chain.append(node)
                value = bases(node)[value]
            elif _is_whole_copy(node):
                value = node.views[0].value
            else:
                break
        if value is old:
            found[old] = chain
    return found


def _is_whole_copy(node: Node) -> bool:
    if node.primitive is not ops.CAST or not node.views:
        return False
    source, result = node.views[0], node.results[0]
    return source.is_whole() and source.dtype is result.dtype and source.value.size == result.size


class _Masking(Interpreter):
    def __init__(self, go: Array, guarded: set[Value]) -> None:
        self._go, self._guarded = go, guarded

    def results(self, node: Node, operands: list[Any]) -> Sequence[Array]:
        is_power = node.primitive is ops.POW and node.results[0].dtype.kind == "i"
        if node.primitive is ops.INDEX_STEP or (is_power and isinstance(operands[1], Array)):
            operands[1] = elementwise.where(self._go, operands[1], 0)
        elif node.primitive is ops.REQUIRE:
            operands[0] = operands[0] | ~self._go
        return super().results(node, operands)

    def written(self, node: Node, memory: Array, is_free: bool, sources: list[Any]) -> Array:
        if node.results[0] in self._guarded:
            old = node.views[0].over(memory)
            if node.primitive is PUT:
                old = dispatch.apply(TAKE, old, sources[1], **node.params)
            sources[0] = elementwise.where(self._go, sources[0], old)
        return super().written(node, memory, is_free, sources)


def masked(graph: Dataflow, carried: int, inputs: Sequence[Array], go: Array) -> list[Array]:
    """The outputs if `go` holds. Otherwise the first are the `carried` inputs, and the rest zeros.

    A write to a part of a carried value costs only that part.
    """
    pairs = dict(zip(graph.inputs[:carried], graph.outputs, strict=False))
    changes = changes_between(graph, pairs)
    changes = {old: chain for old, chain in changes.items() if all(each.base for each in chain)}
    guarded = {node.results[0] for chain in changes.values() for node in chain}
    outputs = _Masking(go, guarded)(graph, inputs)
    for number, y in enumerate(outputs):
        if number >= carried:
            outputs[number] = elementwise.where(go, y, False)
        elif graph.inputs[number] not in changes:
            outputs[number] = elementwise.where(go, y, inputs[number]._view(y._shape, y._strides))
    return outputs
