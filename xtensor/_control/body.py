"""The graph that a loop repeats, and the graphs that follow from it."""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

from xtensor._compile.passes.flattening import flatten
from xtensor._compile.stepping import Stepper
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import CAST, STOP_GRADIENT, Elementwise
from xtensor._core.origin import user_line
from xtensor._core.primitives import CONCAT, REGISTRY
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.batching import batch
from xtensor._graph.dataflow import Dataflow, Value, elementwise_node, needed_for, raising
from xtensor._graph.inner import graph_of
from xtensor._graph.masking import is_maskable, work_of
from xtensor._graph.nested import Flags, are_linear, moved
from xtensor.autograd._graphs import Memo, are_floating, scattered, tangent_graph

T = TypeVar("T")


def _with_steady_shapes(graph: Dataflow, carried: int) -> Dataflow:
    """An outer array comes in flat, but has its own shape once all of it is overwritten."""
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    for number, old in enumerate(graph.inputs[:carried]):
        if outputs[number].shape != old.shape:
            new, outputs[number] = old.whole()._replace(value=outputs[number]), old.like()
            nodes.append(elementwise_node(CAST, (new,), outputs[number], user_line()))
    return Dataflow(graph.inputs, nodes, outputs, graph.written)


class Body(Memo):
    """Its inputs are the `carried` state, a row of each `scanned` array, and constants.

    Its outputs are the next state, in the same shapes, and a row of each stacked result.
    """

    def __init__(self, graph: Dataflow, carried: int, scanned: int = 0) -> None:
        super().__init__()
        self.graph = _with_steady_shapes(graph, carried)
        self.carried, self.scanned = carried, scanned
        self.raises = any(node.primitive.raises for node in graph.nodes)
        self.is_linear = are_linear(graph.nodes)

    @property
    def stepper(self) -> Stepper:
        """What runs it."""
        return self.once("stepper", lambda: Stepper(self.graph, self.carried, self.scanned))

    @property
    def flat(self) -> Dataflow:
        """The graph, for where nothing will be differentiated."""
        return self.once("flat", lambda: flatten(self.graph))

    def is_lighter_than(self, work: int) -> bool:
        """Whether it can be run in vain without harm, and for no more than `work`."""
        return self.once(
            ("light", work), lambda: is_maskable(self.flat) and work_of(self.flat) <= work
        )

    def on(self, device: Device) -> "Body":
        """The same on another device."""
        graph = functools.partial(moved, self.flat, device)
        return self.once(device, lambda: Body(graph(), self.carried, self.scanned))

    def reached(self, flags: Flags, *, by_derivative: bool = False) -> tuple[Flags, Flags]:
        """The inputs and the outputs that at some step may depend on the flagged inputs."""
        graph, carried = self.graph, self.carried
        found = set(itertools.compress(graph.inputs, flags))
        while True:
            for node in graph.nodes:
                is_cut = by_derivative and node.primitive is STOP_GRADIENT
                is_spread = not (by_derivative or node.params.get("is_linear", True))
                if is_spread or (not is_cut and any(view.value in found for view in node.views)):
                    found.update(
                        v for v in node.results if v.dtype.kind in "fc" or not by_derivative
                    )
            pairs = zip(graph.inputs[:carried], graph.outputs, strict=False)
            more = {old for old, new in pairs if new in found} - found
            if not more:
                inputs = tuple(value in found for value in graph.inputs)
                return inputs, inputs[:carried] + tuple(v in found for v in graph.outputs[carried:])
            found |= more

    def batched(self, size: int, mapped: Flags, later: int) -> tuple["Body", Flags, Flags]:
        """The body for `size` rows, and which of its inputs and outputs have them."""

        def make() -> tuple[Body, Flags, Flags]:
            inputs, outputs = self.reached(mapped)

            def step(*arrays: Array) -> list[Array]:
                results = zip(*batch(self.graph, size, arrays, inputs), outputs, strict=True)
                return [with_rows(y, has, size) if needs else y for y, has, needs in results]

            values = [
                Value((size, *value.shape), value.dtype, value.device) if flag else value
                for value, flag in zip(self.graph.inputs, inputs, strict=True)
            ]
            return Body(graph_of(step, values, later), self.carried, self.scanned), inputs, outputs

        return self.once(("batched", size, mapped, later), make)

    def with_tangents(self, wanted: Flags, later: int) -> "Body":
        """Each of its three kinds of input, and two of output, is followed by their tangents.

        Those of the state and the inputs are the `wanted` ones, and all floating results have one.
        """

        def make() -> Body:
            graph, count = tangent_graph(self.graph, wanted, later), len(self.graph.outputs)
            pushed = scattered(graph.outputs[count:], are_floating(self.graph.outputs))
            for number in range(self.carried):
                pushed[number] = pushed[number] if wanted[number] else None
            inputs = self.in_turn(self.graph.inputs, scattered(graph.inputs[len(wanted) :], wanted))
            outputs = self.in_turn(graph.outputs[:count], pushed, are_outputs=True)
            carried, changing = (n + sum(wanted[:n]) for n in (self.carried, self.changing))
            return Body(Dataflow(inputs, graph.nodes, outputs, {}), carried, changing - carried)

        return self.once(("tangents", wanted, later), make)

    @property
    def changing(self) -> int:
        """How many inputs are no constants."""
        return self.carried + self.scanned

    def in_turn(
        self, items: Sequence[T], others: Sequence[T | None], *, are_outputs: bool = False
    ) -> list[T]:
        """Each kind of `items`, followed by those of `others` in the same places."""
        bounds = [0, self.carried, *([] if are_outputs else [self.changing]), len(items)]
        parts = [slice(*pair) for pair in itertools.pairwise(bounds)]
        return [x for part in parts for x in (*items[part], *others[part]) if x is not None]

    def trimmed(self, wanted: Flags) -> tuple["Body", Flags, Flags]:
        """The body for some outputs alone, and which inputs and outputs it has kept."""

        def make() -> tuple[Body, Flags, Flags]:
            graph, carried, outputs = self.graph, self.carried, wanted
            checks = raising(graph.nodes)
            while True:
                kept = list(itertools.compress(graph.outputs, outputs))
                nodes = needed_for(graph.nodes, kept + checks)
                read = set(Dataflow.of(nodes, kept).inputs)
                inputs = tuple(
                    value in read or (number < carried and outputs[number])
                    for number, value in enumerate(graph.inputs)
                )
                if inputs[:carried] == outputs[:carried]:
                    break
                outputs = inputs[:carried] + outputs[carried:]
            if all(inputs) and all(outputs):
                return self, inputs, outputs
            less = Dataflow(list(itertools.compress(graph.inputs, inputs)), nodes, kept, {})
            counts = sum(inputs[:carried]), sum(inputs[carried : self.changing])
            return Body(less, *counts), inputs, outputs

        return self.once(("trimmed", wanted), make)

    def hoisted(self) -> tuple[Dataflow, "Body"]:
        """The costly work that is the same at each step, and a body that takes its outputs last."""

        def make() -> tuple[Dataflow, Body]:
            graph, constants = self.graph, self.graph.inputs[self.changing :]
            fixed, varying, costly = set(constants), set(constants), list[Value]()
            for node in graph.nodes:
                op, sources = node.primitive, {view.value for view in node.views}
                if REGISTRY.get(op.name) is op and sources <= fixed:
                    fixed.update(node.results)
                    if sources & varying:
                        varying.update(node.results)
                        is_cheap = isinstance(op, Elementwise) and not op.costly
                        costly += () if is_cheap or node.base or op is CONCAT else node.results
            checks = raising(graph.nodes)
            nodes = needed_for(graph.nodes, graph.outputs + checks, costly)
            read = set(Dataflow.of(nodes, graph.outputs).inputs)
            given = [value for value in costly if value in read or value in checks]
            before = Dataflow(constants, needed_for(graph.nodes, given), given, {})
            rest = Dataflow(graph.inputs + given, nodes, graph.outputs, {})
            return before, Body(rest, self.carried, self.scanned) if given else self

        return self.once("hoisted", make)
