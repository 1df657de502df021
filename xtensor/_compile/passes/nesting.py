"""The kernel of a loop, with the loops that are within its body."""

import collections
import contextlib
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from xtensor._backends.kernels.ir import Access, Step, Store
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._compile.passes.scalarizing import Cells, Numbers, Scalarizer, UnfitError, flat
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.layout import Shape, contiguous_strides, reshaped_strides
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View, needed_for, raising
from xtensor._graph.nested import Nested, Repetition

_FEW_NUMBERS, _LIKELY_TRIPS = 12, 128
_LAUNCH = 4096  # updates of a number, which take about as long


class _Home(NamedTuple):
    """Where an inner loop's stack lies in a row of `size` elements of the outer loop's."""

    pointer: int
    size: int
    strides: Shape


def scalarize(graph: Dataflow, carried: int, scanned: int, *, stops: bool) -> LoopKernel | None:
    """The kernel of a body, if it can have one. If it `stops`, its first input says when.

    The pointers are to the state, the further inputs, the stacked outputs, and then to a copy of
    each part of the state, from which all lanes read the numbers that they share.
    """
    graph, homes = _in_memory(graph, carried)
    shape = max(graph.outputs[: carried or None], key=lambda value: value.size).shape
    counts = {math.prod(shape[:axis]) for axis in range(len(shape) + 1)} - {0}
    for lanes in sorted(counts, reverse=True):
        with contextlib.suppress(UnfitError):
            return _WithLoops(graph, homes, carried, scanned, lanes).kernel(stops)
    return None


def _in_memory(graph: Dataflow, carried: int) -> tuple[Dataflow, dict[Value, _Home]]:
    """The body, and the homes of the inner stacks that are nothing but its results.

    Under `vmap` a loop's long arrays come and go through copies that reorder their axes. Those are
    left out, so that the arrays can stay in memory.
    """
    copies = {node.results[0]: x for node in graph.nodes if (x := node.copied)}

    def source(x: View) -> View:
        if not (x.is_whole() and (found := copies.get(x.value))):
            return x
        strides = reshaped_strides(found.shape, found.strides, x.shape)
        return x if strides is None else source(found._replace(shape=x.shape, strides=strides))

    nodes, stacks = list(graph.nodes), set[Value]()
    for number, node in enumerate(nodes):
        if isinstance(node.primitive, Nested) and (loop := node.primitive.repetition):
            nodes[number] = node._replace(operands=tuple(map(source, node.views)))
            stacks.update(() if loop.is_guarded else node.results[loop.carried :])
    uses = collections.Counter([*graph.outputs, *(x.value for node in nodes for x in node.views)])
    outputs, homes = list(graph.outputs), {}
    for number, y in enumerate(graph.outputs[carried:], carried):
        x = copies.get(y, y.whole())
        if x.value in stacks and uses[x.value] == uses[y] == 1 and (strides := _inverse(x)):
            outputs[number] = x.value
            homes[x.value] = _Home(len(graph.inputs) + number - carried, y.size, strides)
    nodes = needed_for(nodes, outputs + raising(nodes))
    return dataclasses.replace(graph, nodes=nodes, outputs=outputs), homes


def _inverse(x: View) -> Shape | None:
    """The strides of its value's axes in a copy of `x`, if that only reorders them."""
    shape = x.value.shape
    axes = zip(x.shape, x.strides, contiguous_strides(x.shape), strict=True)
    moved = {(size, old): new for size, old, new in axes if size > 1}
    own = list(zip(shape, contiguous_strides(shape), strict=True))
    if (
        x.dtype is not x.value.dtype
        or x.offset
        or sorted(moved) != sorted(axis for axis in own if axis[0] > 1)
    ):
        return None
    return tuple(moved.get(axis, 0) for axis in own)


class _WithLoops(Scalarizer):
    def __init__(
        self, graph: Dataflow, homes: dict[Value, _Home], carried: int, scanned: int, lanes: int
    ) -> None:
        super().__init__(graph, carried, scanned, lanes)
        self._homes = homes

    def _stores(self, value: Value, pointer: int, trip: int) -> list[Store]:
        return [] if value in self._homes else super()._stores(value, pointer, trip)

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node.primitive, Nested) and (loop := node.primitive.repetition):
                self._loop(node, loop)
            else:
                super()._run([node])

    def _loop(self, node: Node, loop: Repetition) -> None:
        """A loop within the body. What it carries, and stacks outside memory, are variables."""
        graph, carried, changing = loop.graph, loop.carried, loop.carried + loop.scanned
        if any(value.dtype._is_half or not value.size for value in node.results):
            raise UnfitError
        pairs = zip(node.views[:carried], node.results, strict=False)
        state = [self._variables(x, self._may_have_lanes(value)) for x, value in pairs]
        stacks = {
            value: self._variables(value, loop.length == 1 and self._may_have_lanes(value))
            for value in node.results[carried:]
            if value not in self._homes
        }
        count = sum(cells.numbers.size for cells in (*state, *stacks.values()))
        if count > _FEW_NUMBERS and count * max(loop.length or 0, _LIKELY_TRIPS) > _LAUNCH:
            raise UnfitError  # in a kernel of its own, it could have lanes for them
        known, memory = dict(zip(graph.inputs, state, strict=False)), {}
        for value, x in zip(graph.inputs[changing:], node.views[changing:], strict=False):
            if x.value in self._memory and x.is_whole():
                memory[value] = self._memory[x.value]
            else:
                known[value] = self._cells(value, self._read, x)
        first, trip = self._open(node, loop, state)
        for value, x in zip(graph.inputs[carried:changing], node.views[carried:], strict=False):
            known[value] = self._cells(value, self._row, x, trip)
        outer, self._known, self._memory = (self._known, self._memory), known, memory
        self._run(graph.nodes)
        variables, values = list[int](), list[int]()
        for cells, y in zip(state, graph.outputs, strict=False):
            self._is_laned = cells.is_laned
            variables += cells.numbers.tolist()
            values += self._read(flat(y)).tolist()
        for stack, y in zip(node.results[carried:], graph.outputs[carried:], strict=True):
            if stack in stacks:
                variables += stacks[stack].numbers.tolist()
                values += self._with_row(stacks[stack], y, trip).tolist()
            else:
                self._store_row(stack, y, trip)
        self._assign(variables, values)
        self._steps.append(Step("end", dtypes.bool))
        self._steps.forget(first)
        self._known, self._memory = outer
        self._known |= dict(zip(node.results, state, strict=False)) | stacks

    def _variables(self, start: View | Value, is_laned: bool) -> Cells:
        """Those for a value start as zeros."""
        self._is_laned = is_laned
        if isinstance(start, Value):
            numbers = np.full_like(self._walk(flat(start))[1], self._read(Scalar(0, start.dtype)))
        else:
            numbers = self._read(start)
        return Cells(np.array(list(map(self._variable, numbers.tolist()))), is_laned)

    def _variable(self, start: int) -> int:
        return self._steps.append(Step("variable", self._steps.steps[start].dtype, args=(start,)))

    def _open(self, node: Node, loop: Repetition, state: list[Cells]) -> tuple[int, int]:
        """The first step of a loop, and the one that gives the number of its row."""
        if loop.length is None:
            flags = tuple(state[0].numbers.tolist())
            return (self._steps.append(Step("while", dtypes.bool, args=flags)),) * 2
        self._is_laned = False
        count = node.views[-1] if loop.is_guarded else Scalar(loop.length, dtypes.int64)
        first = self._steps.append(
            Step("for", dtypes.int64, args=(self._read(count).item(),), value=loop.length)
        )
        if not loop.reverse:
            return first, first
        last = self._read(Scalar(loop.length - 1, dtypes.int64))
        return first, self._compute(ops.SUBTRACT, dtypes.int64, last, first).item()

    def _row(self, x: View, trip: int) -> Numbers:
        row = x._replace(shape=(1, *x.shape[1:]))
        return self._picked(x, 0, np.full_like(self._walk(row)[1], trip), row.shape)

    def _with_row(self, stack: Cells, y: Value, trip: int) -> Numbers:
        self._is_laned, new = stack.is_laned, []
        row = self._read(flat(y))
        for position, old in enumerate(stack.numbers.reshape(-1, row.size)):
            new.append(
                self._choose(np.array(trip), self._read(Scalar(position, dtypes.int64)), row, old)
            )
        return np.concatenate(new)

    def _store_row(self, stack: Value, y: Value, trip: int) -> None:
        home, self._is_laned = self._homes[stack], self._may_have_lanes(y)
        # `y` has the elements of a row, in any shape.
        stride, places = self._walk(View(y, y.dtype, stack.shape[1:], home.strides[1:], 0))
        for number, place in zip(self._read(flat(y)).tolist(), places.tolist(), strict=True):
            access = Access(home.pointer, (stride, home.size), place)
            self._steps.append(
                Step("store", y.dtype, None, (trip, number), access, home.strides[0])
            )

    def _assign(self, variables: list[int], values: list[int]) -> None:
        """All at once, since one variable may be another's next value."""
        steps = self._steps.steps
        values = [self._variable(n) if steps[n].kind == "variable" else n for n in values]
        for pair in zip(variables, values, strict=True):
            self._steps.append(Step("assign", steps[pair[0]].dtype, args=pair))
