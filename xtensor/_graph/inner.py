"""Traces a function within whatever else is going on: eager code, a tape or another trace."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.identity import derivatives_ahead, identity
from xtensor._graph.tracer import TracedStorage, Tracer

R = TypeVar("R")


def value_like(x: Array, has_rows: bool = False) -> Value:
    """A new value of the form of `x`, or of one of its rows."""
    return Value(x._shape[has_rows:], x._dtype, x.device)


def graph_of(function: Callable[..., Sequence[Array]], inputs: list[Value], later: int) -> Dataflow:
    """The graph of a function that reads nothing but its arguments, for `later` derivatives."""
    tracer = Tracer(later)

    def outputs() -> list[Value]:
        results = function(*map(tracer.array, inputs))
        return [tracer.view(elementwise.copy(y)).value for y in results]

    return Dataflow(inputs, tracer.nodes, tracer.alone(outputs), {})


class InnerTracer(Tracer):
    """The arrays that it meets, real or of a trace around it, become further inputs."""

    def __init__(self) -> None:
        super().__init__(derivatives_ahead())
        around = dispatch.current_tracer()
        assert around is None or isinstance(around, Tracer)
        self.around, self.outer = around, None
        self.recorders[:0] = around.recorders if around else ()  # which are hidden by now
        self.is_replayed = around is not None and around.is_replayed
        self._skipped: dict[Storage, int] = {}

    def watch(self, work: Callable[[], R]) -> R:
        """Trace `work()`."""
        context = copy_context()  # so that no Ctrl-C can leave the tracer switched on
        context.run(dispatch.interceptor.set, self)
        result = context.run(dispatch.unseen_by, self.recorders, work)
        self.finish()
        return result

    def locate(self, x: Array) -> tuple[TracedStorage, int]:
        storage: Any = x._storage
        if self.around is None or getattr(storage.root, "tracer", None) is self:
            return super().locate(x)
        outer, skipped = self.around.locate(x)
        source = self.source_of(storage)
        if storage.region is not None:  # only that part of the memory is in the outer graph
            key = identity(storage, self.recorders), storage.region
            source = self._sources.setdefault(key, storage)
        self._skipped[source] = skipped
        return self.capture(source, outer.size), skipped

    def outer_arrays(self) -> list[Array]:
        """What the further inputs stand for."""
        captured = self.captured.items()
        return [value.over(each, self._skipped.get(each, 0)) for each, (value, _) in captured]

    def graph(
        self, given: list[TracedStorage], inputs: list[Value], outputs: list[Value]
    ) -> Dataflow:
        """The graph of the trace, in which the storages `given` began as `inputs`."""
        pairs = [*zip(inputs, given, strict=True), *self.captured.values()]
        written = {old: storage.value for old, storage in pairs if storage.value is not old}
        return Dataflow([old for old, _ in pairs], self.nodes, outputs, written)
