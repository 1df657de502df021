"""Derivatives of graphs, which are graphs too: a tracer sees the graph run under a recorder."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.locks import new_lock
from xtensor._core.primitives import IOTA, UPLOAD
from xtensor._graph.dataflow import Dataflow, Node, Value, needed_for
from xtensor._graph.interpreter import interpret
from xtensor._graph.tracer import Tracer
from xtensor.autograd._cotangents import Cotangents, Place
from xtensor.autograd._tape import Tape
from xtensor.autograd._transforms import jvp

Flags = tuple[bool, ...]


def depth(recorders: Iterable[Any]) -> int:
    """How many derivatives they take. Forward mode also differentiates a custom backward rule."""
    return sum(1 if isinstance(each, Tape) else 2 for each in recorders)


def tangent_graph(graph: Dataflow, wanted: Flags, later: int) -> Dataflow:
    """From the inputs and the tangents of the `wanted` ones, those of the floating outputs."""
    tracer = Tracer(later)
    tangents = [value.like() for value in itertools.compress(graph.inputs, wanted)]

    def push() -> list[Array]:
        inputs = list(map(tracer.array, graph.inputs))

        def function(*primals: Array) -> list[Array]:
            given = iter(primals)
            arrays = [next(given) if flag else x for x, flag in zip(inputs, wanted, strict=True)]
            return [y for y in interpret(graph, arrays) if y._dtype.kind in "fc"]

        primals = tuple(itertools.compress(inputs, wanted))
        return [t.copy() for t in jvp(function, primals, tuple(map(tracer.array, tangents)))[1]]

    outputs = [tracer.view(t).value for t in tracer.alone(push)]
    return Dataflow([*graph.inputs, *tangents], tracer.nodes, outputs, {})


class Split:
    """A graph's two passes, for the gradients of its `wanted` inputs.

    `forward` gives the graph's outputs, and then what is `saved` for the backward pass.
    `depends` says which of the outputs have a gradient.
    """

    def __init__(self, graph: Dataflow, wanted: Flags, later: int) -> None:
        self._tracer, self._lock = Tracer(later), new_lock()
        self._graphs: dict[tuple[Flags, int], tuple[Dataflow, list[Value], Flags]] = {}
        outputs = self._tracer.alone(self._record, graph, wanted)
        self._nodes, self._tracer.nodes = self._tracer.nodes, []
        self.depends = tuple(place is not None for place in self._outputs)
        whole, *_ = self._walk_back((True,) * sum(self.depends), later)
        self.saved = _worth_saving(self._nodes, graph.inputs, set(whole.inputs))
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

    def _walk_back(self, given: Flags, later: int) -> tuple[Dataflow, list[Value], Flags]:
        places = list(itertools.compress(filter(None, self._outputs), given))
        seeds = [Value(place.shape, place.dtype, place.slot.device) for place in places]

        def gradients(*gs: Array) -> list[Array | None]:
            cotangents = Cotangents()
            cotangents.seeds += gs
            for place, g in zip(places, gs, strict=True):
                cotangents.add(place, g)  # what the caller reads of an output is not known here
            for step in reversed(self._steps):
                step(cotangents)
            return [_gradient(cotangents, place) for place in self._inputs]

        with self._lock:
            if (given, later) not in self._graphs:
                self._tracer.later_derivatives = later
                graph, found = self._tracer.alone(self._tracer.subgraph, gradients, seeds)
                self._graphs[given, later] = graph, seeds, found
            return self._graphs[given, later]

    def backward(self, given: Flags, later: int) -> tuple[Dataflow, list[Value], Flags]:
        """The backward pass, if gradients are `given` for some of the outputs that have any.

        Its inputs are among the graph's inputs, the saved values and those gradients, which are
        listed next. Last comes which inputs of the graph get a gradient.
        """
        graph, seeds, found = self._walk_back(given, later)
        again = needed_for(self._nodes, graph.inputs, self.saved)
        return Dataflow.of(again + graph.nodes, graph.outputs), seeds, found


def _gradient(cotangents: Cotangents, place: Place | None) -> Array | None:
    g = cotangents.pop(place.slot, place.shape) if place else None
    return None if g is None else elementwise.copy(g)


def _worth_saving(nodes: list[Node], inputs: Sequence[Value], needed: set[Value]) -> list[Value]:
    """Of the `needed` values, those that cheap elementwise ops cannot make again from the rest."""
    saved, at_hand = [], set(inputs)
    for node in nodes:
        op = node.primitive
        is_cheap = isinstance(op, Elementwise) and not (op.costly or op.raises)
        if op in (IOTA, UPLOAD) or (is_cheap and all(x.value in at_hand for x in node.views)):
            at_hand.update(node.results)
        else:
            saved += [value for value in node.results if value in needed]
            at_hand.update(needed.intersection(node.results))
    return saved
