"""Computes a trace op by op, for a call that turns out to have no replay.

The function's Python has run by then, and must not run again. Afterwards everything is as if it
had run eagerly: the traced arrays that still exist, wherever they went, have their values.
"""

from typing import Any

from xtensor._compile.capture import Run
from xtensor._compile.replay import holding, number_on_device, write_back
from xtensor._graph.dataflow import Dataflow
from xtensor._graph.interpreter import interpret


def catch_up(run: Run) -> Any:
    """The function's result. If an op fails, what the function has assigned is undone."""
    try:
        _compute(run)
    except BaseException:
        run.undo()
        raise
    return run.settle()


def _compute(run: Run) -> None:
    tracer, given = run.tracer, run.memory()
    written = [given[x]._storage for x in set(tracer.first_values.values()) if x in given]
    alive = {value: each() for value, each in tracer.storages.items() if value not in given}
    traced = {value: storage for value, storage in alive.items() if storage is not None}
    sources = [run.floats.numbers, *(action() for action in tracer.actions)]
    for (source, position, *_), value in tracer.numbers.items():
        given[value] = value.over(number_on_device(sources[source][position], value))
    graph = Dataflow(list(given), tracer.nodes, list(traced), {})
    with holding(each for each in written if each.root.turn):
        arrays = interpret(graph, list(given.values()), tracer.first_values)
    for storage, x in zip(traced.values(), arrays, strict=True):
        storage.become(x._storage)
    tracer.has_computed, tracer.later_derivatives = True, 0
    write_back(run.arguments, written)
