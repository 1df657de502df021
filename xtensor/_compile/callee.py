"""A graph as a compiled function of arrays, whose derivatives are such functions too."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from xtensor._backends.kernels.specialization import EARLY_PROGRAMS, Specializer
from xtensor._compile.collector import without_collections
from xtensor._compile.passes.flattening import flatten
from xtensor._compile.profiler import Profiler
from xtensor._compile.program import Program, alignments, optimize
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.locks import new_lock
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow
from xtensor._graph.interpreter import interpret
from xtensor._graph.nested import Flags, are_linear
from xtensor.autograd._graphs import (
    Differentiable,
    Memo,
    Optional,
    Recorded,
    Split,
    are_given,
    depth_through,
    scattered,
    tangent_graph,
)

_LONG = 1000  # nodes, all of which Python would often search for cycles that the passes never make


class Callee(Differentiable):
    """Builds the programs of a graph, and those of its derivatives, at their first use.

    Only `run` takes a graph that writes to its inputs.
    """

    def __init__(self, graph: Dataflow, name: str) -> None:
        super().__init__(name, graph.outputs)
        self._graph, self._building, self._memo = graph, new_lock(), Memo()
        self.is_linear = are_linear(graph.nodes)
        self._programs: dict[tuple[int, ...], Program] = {}

    @functools.cached_property
    def _flat(self) -> tuple[Dataflow, list[int]]:
        graph = flatten(self._graph)
        return optimize(graph), alignments(graph)

    def run(self, storages: list[Storage], starts: list[int]) -> list[Storage]:
        """The outputs' memory, for inputs that begin `starts` bytes into theirs."""
        misaligned: tuple[int, ...] = ()
        if any(starts):
            misaligned = tuple(n for n, step in enumerate(self._flat[1]) if starts[n] % step)
        program = self._programs.get(misaligned)
        if program is None or program.specializer.turns_hot():
            program = self._replace(program, misaligned)
        hook = dispatch.interceptor.get()
        profiler = hook.find(Profiler) if hook else None
        return program.run(storages, starts, profiler.observe if profiler else None)

    def _replace(self, old: Program | None, misaligned: tuple[int, ...]) -> Program:
        """The first program, or the one that follows `old`, with every kernel its own."""
        with self._building:
            if self._programs.get(misaligned) is old:  # or another thread was quicker
                specializer = Specializer(EARLY_PROGRAMS) if old is None else Specializer()

                def build() -> Program:
                    return Program(self._flat[0], misaligned, specializer)

                is_long = len(self._graph.nodes) >= _LONG
                self._programs[misaligned] = without_collections(build) if is_long else build()
            return self._programs[misaligned]

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        starts = [x._offset * x._dtype.itemsize for x in operands]
        made = self.run([x._storage for x in operands], starts)
        return [value.over(each) for value, each in zip(self.outputs, made, strict=True)]

    def compute(self, inputs: tuple[Array, ...]) -> Sequence[Array]:
        hook = dispatch.interceptor.get()
        is_seen = hook and hook.wants_each_op
        return interpret(self._graph, inputs) if is_seen else super().compute(inputs)

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        passes = self._memo.once((wanted, later), lambda: _Passes(self, wanted, later))
        results = passes.forward(inputs)
        kept = (*inputs, *(results[number] for number in passes.positions))
        return Recorded(results[: len(self.outputs)], passes.split.depends, kept, passes.pull)

    def push(self, inputs: Sequence[Array], tangents: Optional) -> Optional:
        wanted, later = are_given(tangents), depth_through(*inputs, *tangents)

        def make() -> Callee:
            graph = tangent_graph(self._graph, wanted, later)
            graph = dataclasses.replace(graph, outputs=graph.outputs[len(self.outputs) :])
            return Callee(graph, f"{self.name} tangent")

        callee = self._memo.once(("tangent", wanted, later), make)
        return callee([*inputs, *(t for t in tangents if t is not None)])


class _Passes:
    """The compiled forward and backward passes of a callee."""

    def __init__(self, callee: Callee, wanted: Flags, later: int) -> None:
        self.split = split = Split(callee._graph, wanted, later)
        self.forward, self._memo = Callee(split.forward, callee.name), Memo()
        positions = {value: number for number, value in enumerate(split.forward.outputs)}
        self.positions = [positions[value] for value in split.saved]

    def pull(self, kept: Sequence[Array], gs: Optional, wanted: Flags) -> Optional:
        """The pullback, in the form that `CALL` takes."""
        arrays = [*kept, *(g for g in gs if g is not None)]
        key = are_given(gs), depth_through(*arrays)
        callee, picks, found = self._memo.once(key, lambda: self._backward(*key))
        return scattered(callee([arrays[number] for number in picks]), found)

    def _backward(self, given: Flags, later: int) -> tuple[Callee, list[int], Flags]:
        graph, seeds, _, found = self.split.backward(given, later)
        values = [*self.split.forward.inputs, *self.split.saved, *seeds]
        positions = {value: number for number, value in enumerate(values)}
        picks = [positions[value] for value in graph.inputs]
        return Callee(graph, f"{self.forward.name} gradient"), picks, found
