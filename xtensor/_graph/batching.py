"""Runs a graph for many rows at once. A value with rows has them along a further, first axis."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from xtensor._core import elementwise, views
from xtensor._core.array import Array
from xtensor._core.errors import TraceError
from xtensor._core.layout import is_contiguous
from xtensor._core.primitives import CALL
from xtensor._graph import batch_rules
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.dataflow import Dataflow, Node, Value, View
from xtensor._graph.interpreter import Interpreter, interpret
from xtensor._graph.nested import Flags, Nested


class _Batch(Interpreter):
    """Each row of a `mapped` value's contents is contiguous. They may be any distance apart."""

    def __init__(self, size: int) -> None:
        self._size, self.mapped = size, set[Value]()

    def spread(self, values: Iterable[Value]) -> None:
        self.mapped.update(values)

    def _flags(self, node: Node) -> Flags:
        return tuple(isinstance(x, View) and x.value in self.mapped for x in node.operands)

    def view(self, view: View, contents: Array) -> Array:
        return _rows_of(view, contents) if view.value in self.mapped else view.over(contents)

    def results(self, node: Node, operands: list[Any]) -> Sequence[Array]:
        op, flags = node.primitive, self._flags(node)
        results: Sequence[Array]
        # A rule that is not linear, such as one that clips, has to get each row's gradient apart.
        if op is CALL and (any(flags) or not node.params["is_linear"]):
            return super().results(node, operands)
        if not any(flags):
            results, found = interpret.results(node, operands), (False,) * len(node.results)
        elif isinstance(op, Nested):
            results, found = op.batched(self._size, operands, flags)
        else:
            results, found = batch_rules.apply(node, self._size, operands, flags)
        self.mapped.update(itertools.compress(node.results, found))
        return [
            with_rows(x, has_rows, self._size) if value in self.mapped else x
            for x, has_rows, value in zip(results, found, node.results, strict=True)
        ]

    def written(self, node: Node, memory: Array, is_free: bool, sources: list[Any]) -> Array:
        flags = self._flags(node)
        if not any(flags) and node.results[0] not in self.mapped:
            return super().written(node, memory, is_free, sources)
        if not (is_free and flags[0] and views.is_whole(memory)):
            memory = elementwise.copy(with_rows(memory, flags[0], self._size))
        self.mapped.add(node.results[0])
        batch_rules.write_rows(node, _rows_of(node.views[0], memory), sources, flags[1:])
        return memory


def _rows_of(view: View, contents: Array) -> Array:
    step, rest = divmod(contents._strides[0] * contents._dtype.itemsize, view.dtype.itemsize)
    if rest:
        raise TraceError(f"vmap: a row is no whole number of {view.dtype}; view a copy as that")
    first = view.over(contents)
    return first._view((len(contents), *view.shape), (step, *view.strides))


def batch(
    graph: Dataflow, size: int, inputs: Sequence[Array], mapped: Flags
) -> tuple[list[Array], Flags]:
    """The outputs if the `mapped` inputs have `size` rows, and which of them have rows."""
    interpreter = _Batch(size)
    interpreter.spread(itertools.compress(graph.inputs, mapped))
    inputs = [
        x if is_contiguous(x._shape[flag:], x._strides[flag:]) else x.copy()
        for x, flag in zip(inputs, mapped, strict=True)
    ]
    outputs = interpreter(graph, inputs)
    return outputs, tuple(value in interpreter.mapped for value in graph.outputs)
