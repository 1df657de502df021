"""Computes a trace op by op, for a call that turns out to have no replay.

The function's Python has run by then, and must not run again. Afterwards everything is as if it
had run eagerly: the traced arrays that still exist, wherever they went, have their values.
"""

from typing import Any

from xtensor._compile.capture import Run
from xtensor._compile.replay import holding, number_on_device, write_back
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.primitives import WRITE
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Node, Value, View, execute


def catch_up(run: Run) -> Any:
    """The function's result. If an op fails, what the function has assigned is undone."""
    try:
        _Computation(run).finish()
    except BaseException:
        run.undo()
        raise
    return run.settle()


class _Computation:
    """Gives real memory to the storages of a tracer, each known by its first value."""

    def __init__(self, run: Run) -> None:
        self._run, self._tracer, self._memory = run, run.tracer, run.memory()

    def finish(self) -> None:
        tracer, memory = self._tracer, self._memory
        written = [memory[x][0] for x in set(tracer.first_values.values()) if x in memory]
        sources = [self._run.floats.numbers, *(action() for action in tracer.actions)]
        for (source, position, *_), value in tracer.numbers.items():
            self._keep(value, number_on_device(sources[source][position], value))
        last_use = {value: node for node in tracer.nodes for value in self._used_by(node)}
        with holding(root for root in written if root.turn):
            for node in tracer.nodes:
                self._compute(node)
                for value in self._used_by(node):
                    if last_use[value] is node:
                        del memory[value]
        tracer.has_computed = True
        write_back(self._run.arguments, written)

    def _first(self, value: Value) -> Value:
        return self._tracer.first_values.get(value, value)

    def _used_by(self, node: Node) -> set[Value]:
        return {*map(self._first, node.results), *(self._first(x.value) for x in node.views)}

    def _real(self, view: View) -> Array:
        storage, start = self._memory[self._first(view.value)]
        offset = view.offset + start // view.dtype.itemsize
        return Array(storage, view.dtype, view.shape, view.strides, offset)

    def _keep(self, value: Value, real: Storage) -> None:
        self._memory[value] = real, 0
        if (traced := self._tracer.storages[value]()) is not None:
            traced.become(real)

    def _compute(self, node: Node) -> None:
        operands = [self._real(x) if isinstance(x, View) else x.number for x in node.operands]
        result = node.results[0]
        if self._first(result) is result:
            for value, x in zip(node.results, execute(node, result.device, operands), strict=True):
                self._keep(value, x._storage)
            return
        if node.base is None:  # the tracer has made a write to all of a storage a copy
            node = node._replace(primitive=WRITE, params={})
            operands.insert(0, self._real(result.whole()))
        operands[0]._storage.root.detach_dependents()
        execute(node, result.device, operands)
        dispatch.finish_write(operands[0]._storage)
