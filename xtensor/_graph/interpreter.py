"""Runs the nodes of a graph as ordinary ops, which recorders and interceptors see."""

from collections.abc import Mapping, Sequence
from typing import Any

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.primitives import CALL
from xtensor._graph.dataflow import Dataflow, Node, Value, View


def interpret(
    graph: Dataflow, inputs: Sequence[Array], homes: Mapping[Value, Value] | None = None
) -> list[Array]:
    """The outputs, for contiguous inputs, which stay as they are.

    With `homes`, every write is made in place instead: it gives, for the result of each, the first
    value that its memory held.
    """

    def home(value: Value) -> Value:
        return homes.get(value, value) if homes else value

    known = dict(zip(graph.inputs, inputs, strict=True))
    last_use = {home(value): node for node in graph.nodes for value in node.values}
    for value in (*graph.inputs, *map(home, graph.outputs)):
        last_use.pop(value, None)
    for node in graph.nodes:
        operands = [
            x.over(known[home(x.value)]) if isinstance(x, View) else x.number for x in node.operands
        ]
        if (base := node.base) is None:
            for value, x in zip(
                map(home, node.results),
                _results(node, operands, node.results[0].device),
                strict=True,
            ):
                if known.setdefault(value, x) is not x:
                    elementwise.write(known[value]._view(x._shape, x._strides), x)
        else:
            memory = known[home(base)]
            if homes is None and last_use.get(base) is not node:
                memory = elementwise.copy(memory)
            _write(node, node.views[0].over(memory), operands[1:])
            known[home(node.results[0])] = memory
        for value in map(home, node.values):
            if last_use.get(value) is node:
                known.pop(value, None)
    return [known[home(value)] for value in graph.outputs]


def evaluate(node: Node, known: dict[Value, Array]) -> None:
    """Compute a node on the host from the `known` values, and add its results to them."""
    operands = [x.over(known[x.value]) if isinstance(x, View) else x.number for x in node.operands]
    with dispatch.intercepting(None):
        if node.base is None:
            known.update(zip(node.results, _results(node, operands, Device("cpu")), strict=True))
        else:
            memory = elementwise.copy(known[node.base])
            _write(node, node.views[0].over(memory), operands[1:])
            known[node.results[0]] = memory


def _results(node: Node, operands: list[Any], device: Device) -> Sequence[Array]:
    if node.primitive is CALL:
        result = node.params["call"](*operands)
    else:
        result = dispatch.run(node.primitive, device, tuple(operands), node.params)
    return (result,) if isinstance(result, Array) else result


def _write(node: Node, target: Array, sources: list[Any]) -> None:
    dispatch.prepare_write(target)
    dispatch.run(node.primitive, target.device, (target, *sources), node.params)
    dispatch.finish_write(target._storage)
