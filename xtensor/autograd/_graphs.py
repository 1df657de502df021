"""Derivatives of graphs, which are graphs too: a tracer sees the graph run under a recorder."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.composite import partly, recorders_of
from xtensor._core.device import resolve
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import is_contiguous
from xtensor._core.locks import new_lock
from xtensor._core.precision import without_autocast
from xtensor._core.primitives import CALL, IOTA, REGISTRY, UPLOAD
from xtensor._core.trees import MISSING
from xtensor._graph.dataflow import Dataflow, Node, Value, needed_for
from xtensor._graph.identity import depth
from xtensor._graph.inner import graph_of
from xtensor._graph.interpreter import interpret
from xtensor._graph.nested import Flags, Nested
from xtensor._graph.tracer import Tracer
from xtensor.autograd._cotangents import Cotangents, Place
from xtensor.autograd._tape import Tape
from xtensor.autograd._transforms import jvp

R = TypeVar("R")
Optional = Sequence[Array | None]


class Memo:
    """Makes each thing at its first use, in one thread. It keeps the latest `most`."""

    def __init__(self, most: float = math.inf) -> None:
        self._made: dict[Hashable, Any] = {}
        self._making, self._most = new_lock(), most

    def once(self, key: Hashable, make: Callable[[], R]) -> R:
        """What `make` gave for `key`."""
        made: R = self._made.get(key, MISSING)
        if made is MISSING:
            with self._making:
                made = self._made[key] = self._made[key] if key in self._made else make()
                if len(self._made) > self._most:
                    del self._made[next(iter(self._made))]
        return made


class Recorded(NamedTuple):
    """A forward pass, with `kept`, `pullback` and `sums` as `CALL` takes them."""

    outputs: Sequence[Array]
    depends: Flags  # which of them have a gradient
    kept: Sequence[Array]
    pullback: Callable[..., Optional]
    sums: Flags = ()


class Differentiable(Nested):
    """The innermost recorder differentiates it as a whole, and the others whatever then runs."""

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        inputs = tuple(self.prepared(operands))
        if not (recorders := recorders_of(inputs)):
            return self.compute(inputs)
        inner = max(recorders, key=lambda each: each.serial)
        wanted = tuple(
            [x._dtype.kind in "fc" and inner in (x._storage.slots or ()) for x in inputs]
        )
        if not any(wanted):
            return dispatch.unseen_by([inner], self, inputs)
        params: dict[str, Any]
        if isinstance(inner, Tape):
            later = depth(recorders - {inner}) + dispatch.later_derivatives()
            found = dispatch.unseen_by([inner], self.forward, inputs, wanted, later)
            outputs, depends = found[:2]
            params = {"kept": found.kept, "pullback": found.pullback, "is_linear": self.is_linear}
            params["sums"] = found.sums
        else:
            outputs = dispatch.unseen_by([inner], self, inputs)
            depends = are_floating(self.outputs)
            params = {"kept": inputs, "pushforward": self.push}
        if followed := tuple(itertools.compress(outputs, depends)):
            inner.record(CALL, inputs, {"name": self.name, **params}, followed)
        return outputs

    def prepared(self, operands: Sequence[Array]) -> list[Array]:
        """The operands in the layout that it takes."""
        return [x if is_contiguous(x._shape, x._strides) else x.copy() for x in operands]

    def compute(self, inputs: tuple[Array, ...]) -> Sequence[Array]:
        """The results, for inputs that no recorder follows."""
        device = self.outputs[0].device if self.outputs else resolve(None)
        results: Sequence[Array] = dispatch.run(self, device, inputs, {})
        return results

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        """The first pass for the gradients of the `wanted` inputs, and `later` derivatives more."""
        raise NotImplementedError

    def push(self, inputs: Sequence[Array], tangents: Optional) -> Optional:
        """The tangents of the floating results."""
        raise NotImplementedError


def depth_through(*arrays: Array | None) -> int:
    """How many derivatives may be taken through any of some arrays."""
    return depth(recorders_of(arrays)) + dispatch.later_derivatives()


def are_given(arrays: Optional) -> Flags:
    """Which are not None."""
    return tuple([x is not None for x in arrays])


def are_floating(values: Sequence[Value]) -> Flags:
    """Which can have a derivative."""
    return tuple([value.dtype.kind in "fc" for value in values])


def scattered(items: Sequence[R], flags: Sequence[bool]) -> list[R | None]:
    """The reverse of `itertools.compress`, with None in the gaps."""
    found = iter(items)
    return [next(found) if flag else None for flag in flags]


def with_tangents(
    function: Callable[..., Sequence[Array]], wanted: Flags, *arrays: Array
) -> list[Array]:
    """A function's results and the tangents of the floating ones, for its inputs and theirs."""
    inputs, tangents = arrays[: len(wanted)], arrays[len(wanted) :]
    primals = tuple(itertools.compress(inputs, wanted))
    outputs, pushed = jvp(partly(lambda *a: list(function(*a)), inputs, wanted), primals, tangents)
    return [*outputs, *(t for t in pushed if t is not None)]


def tangent_graph(graph: Dataflow, wanted: Flags, later: int) -> Dataflow:
    """`with_tangents` of a graph."""
    tangents = [value.like() for value in itertools.compress(graph.inputs, wanted)]
    both = functools.partial(with_tangents, lambda *inputs: interpret(graph, inputs), wanted)
    return graph_of(both, [*graph.inputs, *tangents], later)


class Backward(NamedTuple):
    """A backward pass. It reads inputs of the graph, saved values, `seeds` and `totals`."""

    graph: Dataflow
    seeds: list[Value]  # the gradients that are given for outputs
    totals: list[Value]  # to which it adds the gradients of some inputs
    found: Flags  # which inputs get a gradient


class Split:
    """A graph's two passes, for the gradients of its `wanted` inputs.

    `forward` gives the graph's outputs, and then what is `saved` for the backward pass.
    `depends` says which of the outputs have a gradient.
    """

    def __init__(
        self,
        graph: Dataflow,
        wanted: Flags,
        later: int,
        carried: int = 0,
        changing: int | None = None,
    ) -> None:
        """For a loop's body: keeping one of the first `carried` inputs has its price, and all but
        the first `changing` are the same at each step."""
        self._tracer, self._memo = Tracer(later), Memo()
        outputs = self._tracer.alone(self._record, graph, wanted)
        self._nodes, self._tracer.nodes = self._tracer.nodes, []
        self.depends = tuple(place is not None for place in self._outputs)
        whole = self._walk_back((True,) * sum(self.depends), later, ()).graph
        fixed = None if changing is None else set(graph.inputs[changing:])
        free = set(graph.inputs[carried:])
        self.saved = _worth_saving(self._nodes, graph.inputs, set(whole.inputs), free, fixed)
        extra = [value for value in self.saved if value not in outputs]
        self.forward = Dataflow(graph.inputs, self._nodes, outputs + extra, {})

    def _record(self, graph: Dataflow, wanted: Flags) -> list[Value]:
        tape, inputs = Tape(), list(map(self._tracer.array, graph.inputs))
        dispatch.differentiating.set((tape,))
        for x in itertools.compress(inputs, wanted):
            tape.follow(x._storage)
        self._inputs = list(map(tape.place, inputs))
        outputs = interpret(graph, inputs)
        self._outputs = [tape.place(y) if y._dtype.kind in "fc" else None for y in outputs]
        self._steps = tape.close()
        return [self._tracer.view(y).value for y in outputs]

    def _walk_back(self, given: Flags, later: int, summed: Flags) -> Backward:
        places = list(itertools.compress(filter(None, self._outputs), given))
        count = len(places)
        places += filter(None, itertools.compress(self._inputs, summed))
        # A total of halves would stall.
        kinds = [each.dtype._wide if n >= count else each.dtype for n, each in enumerate(places)]
        values = [
            Value(p.shape, kind, p.slot.device) for p, kind in zip(places, kinds, strict=True)
        ]

        @without_autocast
        def gradients(*gs: Array) -> list[Array | None]:
            cotangents = Cotangents()
            cotangents.seeds += gs[:count]
            apart = {}
            for number, (place, g) in enumerate(zip(places, gs, strict=True)):
                if g._dtype is place.dtype:  # what the caller reads of an output is not known here
                    cotangents.add(place, g, is_new=number >= count)
                else:
                    apart[place] = g
            for step in reversed(self._steps):
                step(cotangents)
            return [_gradient(cotangents, place, apart.get(place)) for place in self._inputs]  # type: ignore[arg-type]

        def walk() -> Backward:
            self._tracer.later_derivatives = later
            graph, found = self._tracer.alone(self._tracer.subgraph, gradients, values)
            return Backward(graph, values[:count], values[count:], found)

        return self._memo.once((given, later, summed if any(summed) else ()), walk)

    def backward(self, given: Flags, later: int, summed: Flags = ()) -> Backward:
        """The pass if gradients are `given` for some of the outputs that have any.

        The gradients of the `summed` inputs are added to totals.
        """
        found = self._walk_back(given, later, summed)
        again = needed_for(self._nodes, found.graph.inputs, self.saved)
        return found._replace(graph=Dataflow.of(again + found.graph.nodes, found.graph.outputs))


def _gradient(cotangents: Cotangents, place: Place | None, total: Array | None) -> Array | None:
    g = cotangents.pop(place.slot, place.shape) if place else None
    if total is not None:
        g = total if g is None else total + g
    return None if g is None else elementwise.copy(g)


def _worth_saving(
    nodes: list[Node],
    inputs: Sequence[Value],
    needed: set[Value],
    free: set[Value],
    fixed: set[Value] | None,
) -> list[Value]:
    """The values from which cheap elementwise ops can make the `needed` ones again.

    Nothing is saved that follows from `fixed` values alone. A small part of an input that is not
    `free` is saved, in place of all of that input.
    """
    priced, cheap = set(inputs) - free, set[Value]()
    for node in nodes:
        op, sources = node.primitive, {view.value for view in node.views}
        is_part = any(value.size > 8 * node.results[0].size for value in sources & priced)
        if fixed is not None and REGISTRY.get(op.name) is op and sources <= fixed:
            fixed.update(node.results)
        elif op not in (IOTA, UPLOAD) and (
            is_part or not isinstance(op, Elementwise) or op.costly or op.raises
        ):
            continue
        cheap.update(node.results)
    saved: set[Value] = set()
    for _ in range(2):  # the second time it is known what later nodes make it save
        saved -= cheap
        lacking = {value: set[Value]() for value in inputs}  # to make each value again
        for node in nodes:
            others = set[Value]().union(*(lacking[view.value] for view in node.views)) - saved
            for value in node.results:
                # What is not cheap is in memory anyway, so it is the better one to save.
                is_smaller = len(others) <= 4 and _bytes(others) <= _bytes({value})
                lacking[value] = others if value in cheap and is_smaller else {value}
                saved |= lacking[value] if value in needed else set()
    return [value for node in nodes for value in node.results if value in saved]


def _bytes(values: set[Value]) -> int:
    return sum(value.nbytes for value in values)
