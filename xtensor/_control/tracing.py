"""Traces a user's body, branch or mapped function, and keeps the trace for later calls."""

import functools
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from xtensor._compile.function import unbound
from xtensor._compile.replay import may_share
from xtensor._compile.watching import changes, natures, places
from xtensor._compile.watching.frames import Watcher
from xtensor._compile.watching.guards import Guard, Guards
from xtensor._compile.watching.ledger import Known
from xtensor._compile.watching.lookups import Lookups
from xtensor._core import dispatch, elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.device import resolve
from xtensor._core.errors import TraceError
from xtensor._core.origin import user_line
from xtensor._core.precision import autocast_dtype
from xtensor._core.random_ops import THREEFRY
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.identity import derivatives_ahead
from xtensor._graph.inner import InnerTracer
from xtensor._graph.signature import signature
from xtensor.autograd._graphs import Memo
from xtensor.random._default import stream

_MOST_TRACES = 16  # of one function
_MOST_GRAPHS = 64
_SCRAMBLER = 0x5851F42D4C957F2D


class Trace(NamedTuple):
    """The inputs of `graph` are the given values, then outer arrays, then any random stream's."""

    graph: Dataflow
    memo: Memo  # shared by all traces with such a graph
    results: list[Any]  # the leaves, with a Value in place of each array
    spec: trees.TreeSpec
    counters: frozenset[Value]  # the inputs that count a generator's draws
    draws: int  # from the default stream
    stream: list[tuple[int, Value]]  # the inputs for its key (0) and its counter (1)

    def result(self, arrays: Sequence[Array]) -> Any:
        """What the function returned, around other arrays."""
        new = iter(arrays)
        leaves = [next(new) if isinstance(y, Value) else y for y in self.results]
        return trees.unflatten(self.spec, leaves)


class Traced(NamedTuple):
    """A trace, with the outer arrays of this call."""

    trace: Trace
    outer: list[Array]

    def inputs(self, repeats: int | None) -> list[Array]:
        """The further inputs, for a number of runs of the graph; None if that is not known."""
        trace = self.trace
        if not trace.stream:
            return self.outer
        count = 1 if repeats is None else repeats * trace.draws
        numbers = stream.share(count, trace.stream[0][1].device)
        if repeats is None:
            numbers[1] = scrambled(numbers[1])
        return self.outer + [numbers[n].to_device(value.device) for n, value in trace.stream]

    def write_back(self, lasts: Sequence[Array], given: int) -> None:
        """Give the outer arrays that the graph writes to their last contents."""
        graph = self.trace.graph
        written = [number for number, v in enumerate(graph.inputs[given:]) if v in graph.written]
        for number, last in zip(written, lasts, strict=True):
            if number < len(self.outer):
                elementwise.write(self.outer[number], views.flatten(last))

    def locks(self, given: int) -> list[Storage]:
        """The counters of the generators that it draws from."""
        pairs = zip(self.trace.graph.inputs[given:], self.outer, strict=False)
        return [x._storage for value, x in pairs if value in self.trace.counters]


def scrambled(counters: Array) -> Array:
    """Places in a stream that are far from all others, for any number of draws."""
    return elementwise.binary(THREEFRY, counters, _SCRAMBLER)


class _Kept:
    """A trace for the calls that pass its guard, which is built when it is first needed."""

    def __init__(self, trace: Trace, guards: Guards, positions: list[int]) -> None:
        self._trace, self._guards, self._positions = trace, guards, positions
        self._guard: Guard | None = None

    def match(self, objects: list[Any]) -> Traced | None:
        self._guard = guard = self._guard or self._guards.build()
        if not isinstance(found := guard(objects), list):
            return None
        return Traced(self._trace, [views.whole(found[n]._storage) for n in self._positions])


_kept = weakref.WeakKeyDictionary[Any, dict[Hashable, list[_Kept]]]()
_graphs = Memo(_MOST_GRAPHS)


def traced(
    name: str,
    call: Callable[..., Any],
    objects: list[Any],
    inputs: list[Value],
    key: Hashable,
) -> Traced:
    """The trace of `call(*objects, *arrays)`, for new arrays like `inputs`.

    `call` is ours, and `key` has all that it depends on. The first object is the user's function.
    """
    function, _, _ = unbound(objects[0])
    holder = getattr(function, "__func__", function)
    is_kept = not dispatch.current_tracer() and type(holder).__weakrefoffset__ != 0
    is_kept &= getattr(type(holder), "__eq__", None) is object.__eq__
    forms = [(value.shape, value.dtype, value.device) for value in inputs]
    key = name, key, *forms, derivatives_ahead(), resolve(None), autocast_dtype()
    known = _kept.setdefault(holder, {}) if is_kept else {}
    found = next(filter(None, (each.match(objects) for each in known.get(key, ()))), None)
    if found is None:
        watch = _Watch(name, objects, inputs)
        found = watch.trace(call)
        if name == "cond":
            _refuse_assignments(watch.made)
        if watch.made:
            _check_changes(name, call, watch, found.trace)
        elif is_kept and (positions := watch.positions(found.trace)) is not None:
            if len(known) >= _MOST_TRACES:
                known.clear()
            others = known.get(key, [])[:_MOST_TRACES]
            known[key] = [_Kept(found.trace, watch.ledger.guards, positions), *others]
    graph = found.trace.graph
    pairs = list(zip(graph.inputs[len(inputs) :], found.outer, strict=False))
    refuse_overlaps(name, [x for _, x in pairs], [value in graph.written for value, _ in pairs])
    return found


def refuse_overlaps(name: str, arrays: Sequence[Array], written: Sequence[bool]) -> None:
    """A graph takes its inputs for different memory."""
    for number, x in enumerate(arrays):
        if written[number] and any(
            may_share(x, y) for y in (*arrays[:number], *arrays[number + 1 :])
        ):
            raise TraceError(
                f"{name}: the function writes to an array that it also reaches in another way, at "
                f"{user_line().quoted()}; give it a copy for one of the two"
            )


class _Unguarded(Lookups):
    """Within another trace, whose own guard has the arrays."""

    def _add_array(self, known: Known) -> None:
        pass


class _Watch:
    """One run of the function's Python."""

    def __init__(self, name: str, objects: list[Any], inputs: list[Value]) -> None:
        self.name, self.objects, self.inputs = name, objects, inputs
        self.tracer, self.made = InnerTracer(), list[changes.Change]()
        self.ledger = ledger = (_Unguarded if self.tracer.around else Lookups)(Guards())
        ledger.tracer = self.tracer
        f, path = objects[0], "objects[0]"
        while type(f) is functools.partial or type(f) is types.MethodType:
            ledger.guards.require(path, f"type(x) is {ledger.guards.constant(type(f))}", "self")
            part = "func" if type(f) is functools.partial else "__func__"
            f, path = getattr(f, part), f"{path}.{part}"
        if type(f) is types.FunctionType:  # by the cache's key, or its guard would keep it alive
            ledger.add(f, ledger.guards.variable(path), f.__name__)
        for number, each in enumerate(objects):
            ledger.expect(f"objects[{number}]", each, "an argument" if number else "self")
            ledger.release(each)

    def trace(self, call: Callable[..., Any]) -> Traced:
        try:
            found = self.tracer.watch(lambda: self._run(call))
            self.made = changes.changes(self.ledger)
            self._refuse_what_differs()
        except TraceError:
            changes.undo(changes.changes(self.ledger))
            raise
        return found

    def _run(self, call: Callable[..., Any]) -> Traced:
        tracer = self.tracer
        arrays = list(map(tracer.array, self.inputs))
        given: list[Any] = [x._storage for x in arrays]
        result = Watcher(self.ledger).watch(call, (*self.objects, *arrays), {})
        leaves, spec = trees.flatten(result)
        results = [tracer.view(y.copy()).value if isinstance(y, Array) else y for y in leaves]
        draws, ends = stream.taken_by(tracer), {}
        if len(tracer.actions) > (draws is not None):
            raise TraceError(f"{self.name}: the function seeds xt.random; do that outside it")
        numbers = [(key[1], value) for key, value in tracer.numbers.items()]
        for position, value in numbers:
            if position:
                ends[value] = tracer.view(tracer.array(value) + (draws or 0)).value
        graph = tracer.graph(given, self.inputs, [y for y in results if isinstance(y, Value)])
        inputs = graph.inputs + [value for _, value in numbers]
        graph = Dataflow(inputs, graph.nodes, graph.outputs, graph.written | ends)
        sources = zip(inputs[len(given) :], tracer.captured, strict=False)
        counters = {
            value for value, source in sources if source.root.turn and value in graph.written
        }
        # The first of several equal graphs stands for them all, with all that was made of it.
        shared, memo = _graphs.once(signature(graph), lambda: (graph, Memo()))
        same = dict(zip(inputs + graph.outputs, shared.inputs + shared.outputs, strict=True))
        trace = Trace(
            shared,
            memo,
            [same[y] if isinstance(y, Value) else y for y in results],
            spec,
            frozenset(same[value] for value in (*counters, *ends)),
            draws or 0,
            [(position, same[value]) for position, value in numbers],
        )
        return Traced(trace, tracer.outer_arrays())

    def _refuse_what_differs(self) -> None:
        """Python runs once, so it must not do what would differ from run to run."""
        cause = self.ledger.obstacle
        if self.tracer.obstacle:
            cause = f"{self.tracer.obstacle[0]} at {self.tracer.obstacle[1].quoted()}"
        if cause:
            raise TraceError(
                f"{self.name}: the function is traced once, but {cause}; use xt.random, or do "
                "that beforehand and pass the values in"
            )
        for change in self.made:
            arrays = trees.arrays([change.value]).values()
            if any(getattr(x._storage.root, "tracer", None) is self.tracer for x in arrays):
                raise TraceError(
                    f"{self.name}: the function keeps an array in `{change.path}`, at "
                    f"{(change.origin or user_line()).quoted()}; return it, or write into an "
                    "array that is there already: x[...] = new"
                )

    def positions(self, trace: Trace) -> list[int] | None:
        """Where the guard gives the outer arrays, if it can tell that the trace fits a call."""
        ledger, sources = self.ledger, self.tracer.captured
        is_plain = all(isinstance(y, Value) or natures.is_plain(y) for y in trace.results)
        if (
            ledger.is_unsure
            or not is_plain
            or not all(source in ledger.arrays for source in sources)
        ):
            return None
        return [ledger.guards.result(ledger.arrays[source].name) for source in sources]


def _refuse_assignments(made: list[changes.Change]) -> None:
    """Both branches are traced, so what one assigns would hold whether it is taken or not."""
    for change in made:
        if change.key is not places.APPENDED:
            changes.undo(made)
            raise TraceError(
                f"cond: both branches are traced, but one changes `{change.path}`, at "
                f"{(change.origin or user_line()).quoted()}; return the value, or keep it in an "
                "operand or an array"
            )


def _check_changes(name: str, call: Callable[..., Any], first: _Watch, trace: Trace) -> None:
    """A function that changes what it reads must still run the same ops the next time."""
    difference = first.ledger.guards.build()(first.objects)
    if isinstance(difference, list):
        return
    second = _Watch(name, first.objects, first.inputs)
    is_same = second.trace(call).trace.graph is trace.graph
    changes.undo(second.made)
    where = (first.made[0].origin or user_line()).quoted()
    message = (
        f"{name}: the function is traced once, but changes `{difference.path}`, which it also "
        f"reads, at {where}"
    )
    if not is_same:
        changes.undo(first.made)
        raise TraceError(f"{message}; keep that in an array")
    warnings.warn_explicit(f"{message}; so that changes only once", UserWarning, *user_line())
