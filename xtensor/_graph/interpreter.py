"""Runs the nodes of a graph as ordinary ops, which recorders and interceptors see."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.primitives import CALL
from xtensor._graph.dataflow import Dataflow, Node, Value, View
from xtensor._graph.nested import Nested


class Interpreter:
    """Subclasses give the nodes another meaning, such as that for a whole batch."""

    def __call__(
        self, graph: Dataflow, inputs: Sequence[Array], homes: Mapping[Value, Value] | None = None
    ) -> list[Array]:
        """The outputs, for contiguous inputs, which stay as they are.

        With `homes`, every write is made in place instead: it gives, for the result of each, the
        first value that its memory held.
        """

        def home(value: Value) -> Value:
            return homes.get(value, value) if homes else value

        known = dict(zip(graph.inputs, inputs, strict=True))
        last_use = {home(value): node for node in graph.nodes for value in node.values}
        for value in (*graph.inputs, *map(home, graph.outputs)):
            last_use.pop(value, None)
        for node in graph.nodes:
            operands = [
                self.view(x, known[home(x.value)]) if isinstance(x, View) else x.number
                for x in node.operands
            ]
            if (base := node.base) is None:
                results = self.results(node, operands)
                for value, x in zip(map(home, node.results), results, strict=True):
                    if known.setdefault(value, x) is not x:
                        elementwise.write(known[value]._view(x._shape, x._strides), x)
            else:
                is_free = homes is not None or last_use.get(base) is node
                known[home(node.results[0])] = self.written(
                    node, known[home(base)], is_free, operands[1:]
                )
            for value in map(home, node.values):
                if last_use.get(value) is node:
                    known.pop(value, None)
        return [known[home(value)] for value in graph.outputs]

    def view(self, view: View, contents: Array) -> Array:
        """An operand, from the contents of its value."""
        return view.over(contents)

    def results(self, node: Node, operands: list[Any]) -> Sequence[Array]:
        """Those of a node that is no write."""
        op = node.primitive
        if op is CALL:
            result = node.params["call"](self, *operands)
        elif isinstance(op, Nested):
            result = op(operands)
        else:
            result = dispatch.run(op, node.results[0].device, tuple(operands), node.params)
        return (result,) if isinstance(result, Array) else result

    def written(self, node: Node, memory: Array, is_free: bool, sources: list[Any]) -> Array:
        """The contents after a write. It may change `memory` if that `is_free`."""
        memory = memory if is_free else elementwise.copy(memory)
        write(node, node.views[0].over(memory), sources, node.params)
        return memory

    def spread(self, values: Iterable[Value]) -> None:
        """In a batch, give these values rows whatever they depend on."""


interpret = Interpreter()


def write(node: Node, target: Array, sources: list[Any], params: dict[str, Any]) -> None:
    """Run the primitive of a write."""
    dispatch.prepare_write(target)
    dispatch.run(node.primitive, target.device, (target, *sources), params)
    dispatch.finish_write(target._storage)


def evaluate(node: Node, known: dict[Value, Array]) -> None:
    """Compute a node on the host from the `known` values, and add its results to them."""
    operands = [x.over(known[x.value]) if isinstance(x, View) else x.number for x in node.operands]
    with dispatch.intercepting(None):
        if node.base is not None:
            known[node.results[0]] = interpret.written(node, known[node.base], False, operands[1:])
            return
        op, cpu = node.primitive, Device("cpu")
        result = dispatch.run(
            op.on(cpu) if isinstance(op, Nested) else op, cpu, (*operands,), node.params
        )
        known.update(
            zip(node.results, [result] if isinstance(result, Array) else result, strict=True)
        )
