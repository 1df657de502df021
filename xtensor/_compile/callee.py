"""A graph as a compiled function of arrays, whose derivatives are such functions too."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from xtensor._backends.kernels.specialization import EARLY_PROGRAMS, Specializer
from xtensor._compile.profiler import Profiler
from xtensor._compile.program import Program, alignments, optimize
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.device import resolve
from xtensor._core.layout import is_contiguous
from xtensor._core.locks import new_lock
from xtensor._core.primitives import CALL, Primitive
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Node
from xtensor._graph.interpreter import interpret
from xtensor.autograd._graphs import Flags, Split, depth, tangent_graph
from xtensor.autograd._tape import Tape

Optional = Sequence[Array | None]


def _inlined(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from _inlined(node.params["body"].nodes) if node.primitive is CALL else (node,)


class Callee(Primitive):
    """Builds the programs of a graph, and those of its derivatives, at their first use."""

    is_program = True

    def __init__(self, graph: Dataflow, name: str) -> None:
        super().__init__(name, None, register=False)
        self._graph, self._building = graph, new_lock()
        self._programs: dict[tuple[int, ...], Program] = {}
        self._derived: dict[tuple[Any, ...], Any] = {}

    @functools.cached_property
    def _flat(self) -> tuple[Dataflow, list[int]]:
        graph = dataclasses.replace(self._graph, nodes=list(_inlined(self._graph.nodes)))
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
                self._programs[misaligned] = Program(self._flat[0], misaligned, specializer)
            return self._programs[misaligned]

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        starts = [x._offset * x._dtype.itemsize for x in operands]
        made = self.run([x._storage for x in operands], starts)
        return [value.over(each) for value, each in zip(self._graph.outputs, made, strict=True)]

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """The outputs of a graph that writes to no input, as recorders and interceptors see it."""
        inputs = tuple([x if is_contiguous(x._shape, x._strides) else x.copy() for x in inputs])
        recorders = {each for x in inputs if x._storage.slots for each in x._storage.open_tapes()}
        if not recorders:
            return self._compute(inputs)
        # The innermost differentiates this graph, and the others whatever that one then runs.
        inner = max(recorders, key=lambda each: each.serial)
        wanted = tuple(
            [x._dtype.kind in "fc" and inner in (x._storage.slots or ()) for x in inputs]
        )
        later = depth(recorders - {inner}) + dispatch.later_derivatives()
        if not isinstance(inner, Tape):
            outputs = dispatch.unseen_by([inner], self, inputs)
            followed = [y for y in outputs if y._dtype.kind in "fc"]
            params: dict[str, Any] = {"kept": inputs, "pushforward": self._push}
        else:
            passes = self._once((wanted, later), lambda: _Passes(self, wanted, later))
            results = dispatch.unseen_by([inner], passes.forward, inputs)
            outputs = results[: len(self._graph.outputs)]
            followed = list(itertools.compress(outputs, passes.split.depends))
            kept = (*inputs, *(results[number] for number in passes.positions))
            params = {"kept": kept, "pullback": passes.pull}
        if followed and any(wanted):
            inner.record(CALL, inputs, {"name": self.name, **params}, tuple(followed))
        return list(outputs)

    def _compute(self, inputs: tuple[Array, ...]) -> Sequence[Array]:
        hook, device = dispatch.interceptor.get(), inputs[0].device if inputs else resolve(None)
        if hook and hook.wants_each_op:
            return interpret(self._graph, inputs)
        result: list[Array] = dispatch.run(self, device, inputs, {})
        return result

    def _once(self, key: tuple[Any, ...], make: Any) -> Any:
        if key not in self._derived:
            with self._building:
                if key not in self._derived:
                    self._derived[key] = make()
        return self._derived[key]

    def _push(self, inputs: Sequence[Array], tangents: Optional) -> Optional:
        arrays = [*inputs, *(t for t in tangents if t is not None)]
        wanted, later = tuple([t is not None for t in tangents]), _depth_through(arrays)
        name = f"{self.name} tangent"
        callee: Callee = self._once(
            (name, wanted, later), lambda: Callee(tangent_graph(self._graph, wanted, later), name)
        )
        return callee(arrays)


def _depth_through(arrays: Sequence[Array]) -> int:
    recorders = {each for x in arrays if x._storage.slots for each in x._storage.open_tapes()}
    return depth(recorders) + dispatch.later_derivatives()


class _Passes:
    """The compiled forward and backward passes of a callee."""

    def __init__(self, callee: Callee, wanted: Flags, later: int) -> None:
        self.split = split = Split(callee._graph, wanted, later)
        self.forward = Callee(split.forward, callee.name)
        positions = {value: number for number, value in enumerate(split.forward.outputs)}
        self.positions = [positions[value] for value in split.saved]

    def pull(self, kept: Sequence[Array], gs: Optional, wanted: Flags) -> Optional:
        """The pullback, in the form that `CALL` takes."""
        arrays = [*kept, *(g for g in gs if g is not None)]
        key = tuple([g is not None for g in gs]), _depth_through(arrays)
        callee, picks, found = self.forward._once(("back", *key), lambda: self._backward(*key))
        gradients = iter(callee([arrays[number] for number in picks]))
        return [next(gradients) if flag else None for flag in found]

    def _backward(self, given: Flags, later: int) -> tuple[Callee, list[int], Flags]:
        graph, seeds, found = self.split.backward(given, later)
        values = [*self.split.forward.inputs, *self.split.saved, *seeds]
        positions = {value: number for number, value in enumerate(values)}
        picks = [positions[value] for value in graph.inputs]
        return Callee(graph, f"{self.forward.name} gradient"), picks, found
