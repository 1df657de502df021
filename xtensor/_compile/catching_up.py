"""Computes a trace op by op, for a call that turns out to have no replay.

The function's Python has run by then, and must not run again. Afterwards everything is as if it
had run eagerly: the traced arrays that still exist, wherever they went, have their values.
"""

from typing import Any

from xtensor._compile.capture import Run
from xtensor._compile.dataflow import Value, View, execute
from xtensor._compile.replay import holding, number_on_device, write_back
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.primitives import WRITE


def catch_up(run: Run) -> Any:
    """The function's result."""
    tracer, memory = run.tracer, run.memory()
    sources = [run.floats.numbers, *(action() for action in tracer.actions)]
    for (source, position, *_), value in tracer.numbers.items():
        memory[value] = number_on_device(sources[source][position], value), 0
        _give_memory(run, value, memory[value][0])

    def first(value: Value) -> Value:
        return tracer.first_values.get(value, value)

    def real(view: View) -> Array:
        storage, start = memory[first(view.value)]
        offset = view.offset + start // view.dtype.itemsize
        return Array(storage, view.dtype, view.shape, view.strides, offset)

    written = [memory[value][0] for value in set(tracer.first_values.values()) if value in memory]
    last_use = {
        first(v): node
        for node in tracer.nodes
        for v in (*node.results, *(x.value for x in node.views))
    }
    with holding(root for root in written if root.turn):
        for node in tracer.nodes:
            operands = [real(x) if isinstance(x, View) else x.number for x in node.operands]
            result = node.results[0]
            if first(result) is result:
                for value, x in zip(
                    node.results, execute(node, result.device, operands), strict=True
                ):
                    memory[value] = x._storage, 0
                    _give_memory(run, value, x._storage)
            else:
                if node.base is None:  # the tracer has made a write to all of a storage a copy
                    node, operands = (
                        node._replace(primitive=WRITE, params={}),
                        [real(result.whole()), *operands],
                    )
                operands[0]._storage.root.detach_dependents()
                execute(node, result.device, operands)
                dispatch.finish_write(operands[0]._storage)
            for value in {first(v) for v in (*node.results, *(x.value for x in node.views))}:
                if last_use[value].results is node.results:
                    del memory[value]
    tracer.has_computed = True
    write_back(run.arguments, written)
    return run.settle()


def _give_memory(run: Run, value: Value, real: Any) -> None:
    if (storage := run.tracer.storages[value]()) is not None:
        storage.become(real)
