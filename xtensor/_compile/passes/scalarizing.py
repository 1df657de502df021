"""Spells out a loop's body number by number, if it is small or made of small independent lanes.

A value is either the same in all lanes, or its memory has one stretch for each lane in turn.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.kernels.ir import COMBINERS, Access, Step, Store
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._compile.passes.stacks import Home, in_memory
from xtensor._compile.tasks import Steps
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, broadcast_strides, reshaped_strides, with_size
from xtensor._core.primitives import EMPTY, IOTA, PUT, TAKE, UPLOAD, WRITE
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View
from xtensor._graph.nested import Nested, Repetition

# In one lane: the most numbers of the state, elements of an op, and steps in all.
_MOST_STATE, _MOST_ELEMENTS, _MOST_STEPS = 96, 256, 2048
Numbers = NDArray[np.intp]  # of steps


class _UnfitError(Exception):
    """A lane has too much to do, or needs another lane's values."""


class _Cells(NamedTuple):
    numbers: Numbers  # for a lane's elements. A 0-d one stands for all, in any layout
    is_laned: bool


def scalarize(graph: Dataflow, carried: int, scanned: int, *, stops: bool) -> LoopKernel | None:
    """The kernel of a body, if it can have one. If it `stops`, its first input says when.

    The pointers are to the state, the further inputs, the stacked outputs, and then to a copy of
    each part of the state, from which all lanes read the numbers that they share.
    """
    graph, homes = in_memory(graph, carried)
    shape = max(graph.outputs[: carried or None], key=lambda value: value.size).shape
    counts = {math.prod(shape[:axis]) for axis in range(len(shape) + 1)} - {0}
    for lanes in sorted(counts, reverse=True):
        with contextlib.suppress(_UnfitError):
            return _Scalarizer(graph, homes, carried, scanned, lanes).kernel(stops)
    return None


def _lane_shape(shape: Shape, lanes: int) -> Shape:
    """What is left of `shape` in one lane."""
    while lanes > 1:
        if not shape or not shape[0] or max(shape[0], lanes) % min(shape[0], lanes):
            raise _UnfitError
        if shape[0] > lanes:
            return (shape[0] // lanes, *shape[1:])
        shape, lanes = shape[1:], lanes // shape[0]
    return shape


def _over(view: View, shape: Shape) -> View:
    return view._replace(shape=shape, strides=broadcast_strides(view.shape, view.strides, shape))


def _along(view: View, axis: int, shape: Shape) -> View:
    """A 1-D view, laid along one axis of `shape`."""
    return view._replace(shape=shape, strides=with_size((0,) * len(shape), axis, view.strides[0]))


def _slice(view: View, axis: int, position: int, shape: Shape) -> View:
    """One slice along `axis`, repeated to fill `shape`."""
    offset = view.offset + position * view.strides[axis]
    return view._replace(shape=shape, strides=with_size(view.strides, axis, 0), offset=offset)


class _Scalarizer:
    def __init__(
        self, graph: Dataflow, homes: dict[Value, Home], carried: int, scanned: int, lanes: int
    ) -> None:
        self._graph, self._homes, self._carried, self._lanes = graph, homes, carried, lanes
        self._steps, self._known = Steps(), dict[Value, _Cells]()
        # What stays in memory, each with its pointer and its stride for a trip.
        self._memory = {
            value: (pointer, value.size if pointer < carried + scanned else 0)
            for pointer, value in enumerate(graph.inputs[carried:], carried)
        }
        self._is_laned = False  # the node at hand

    def kernel(self, stops: bool) -> LoopKernel:
        graph, carried = self._graph, self._carried
        stacked = graph.outputs[carried:]
        copies = len(graph.inputs) + len(stacked)
        for pointer, value in enumerate(graph.inputs[:carried]):
            accesses = self._accesses(value, pointer, 0)
            if self._lanes > 1 and not self._is_laned:
                accesses = [each._replace(pointer=copies + pointer) for each in accesses]
            loads = [self._add(Step("load", value.dtype, access=each)) for each in accesses]
            self._known[value] = _Cells(np.array(loads, np.intp), self._is_laned)
        if len(self._steps.steps) > _MOST_STATE:
            raise _UnfitError
        self._run(graph.nodes)
        state: dict[int, Store] = {}
        for pointer, (old, new) in enumerate(
            zip(graph.inputs[:carried], graph.outputs, strict=False)
        ):
            state.update(
                zip(self._known[old].numbers.tolist(), self._stores(new, pointer, 0), strict=True)
            )
        stores = [
            store
            for pointer, value in enumerate(stacked, len(graph.inputs))
            if value not in self._homes
            for store in self._stores(value, pointer, value.size)
        ]
        flags = self._known[graph.inputs[0]].numbers.tolist() if stops else ()
        pointers = (*graph.inputs, *stacked, *graph.inputs[:carried])
        steps, kinds = tuple(self._steps.steps), tuple(value.dtype for value in pointers)
        return LoopKernel(self._lanes, steps, state, tuple(stores), tuple(flags), kinds)

    def _accesses(self, value: Value, pointer: int, trip: int) -> list[Access]:
        """Those to a lane's part of a value, which has one if its size allows."""
        self._is_laned = self._may_have_lanes(value)
        stride, places = self._walk(_flat(value))
        return [Access(pointer, (stride, trip), place) for place in places.tolist()]

    def _stores(self, value: Value, pointer: int, trip: int) -> list[Store]:
        accesses = self._accesses(value, pointer, trip)
        return list(map(Store, self._read(_flat(value)).tolist(), accesses))

    def _add(self, step: Step) -> int:
        if len(self._steps.steps) > _MOST_STEPS:
            raise _UnfitError
        return self._steps.add(step)

    def _walk(self, view: View) -> tuple[int, Numbers]:
        """The distance between two lanes' elements, and where those of the first lane are."""
        shape, strides, stride = view.shape, view.strides, 0
        if self._is_laned:
            shape = _lane_shape(shape, self._lanes)
            split = reshaped_strides(view.shape, strides, (self._lanes, *shape))
            if split is None:
                raise _UnfitError
            stride, strides = split[0], split[1:]
        if not 0 < math.prod(shape) <= _MOST_ELEMENTS or view.dtype is not view.value.dtype:
            raise _UnfitError
        steps = [range(0, n * s, s) if s else [0] * n for n, s in zip(shape, strides, strict=True)]
        return stride, np.array([sum(each) for each in itertools.product(*steps)]) + view.offset

    def _loads(self, view: View, indices: Numbers | None = None, step: int = 0) -> Numbers:
        (pointer, trip), (stride, places) = self._memory[view.value], self._walk(view)
        loads = [
            Step("load", view.dtype, access=Access(pointer, (stride, trip), n))
            for n in places.tolist()
        ]
        if indices is not None:
            loads = [
                s._replace(args=(n,), value=step)
                for s, n in zip(loads, indices.tolist(), strict=True)
            ]
        return np.array(list(map(self._add, loads)))

    def _places(self, view: View, size: int, is_laned: bool) -> Numbers:
        """Where `view` lies among the `size` cells of its value."""
        stride, places = self._walk(view)
        if stride != size * is_laned or places.min() < 0 or places.max() >= size:
            raise _UnfitError
        return places

    def _read(self, x: View | Scalar) -> Numbers:
        if isinstance(x, Scalar):
            return np.array(self._add(Step("constant", x.dtype, value=x.number)))
        if x.value in self._memory:
            return self._loads(x)
        numbers, is_laned = self._known[x.value]
        if not numbers.ndim:
            return np.full_like(self._walk(x)[1], numbers)
        return numbers[self._places(x, numbers.size, is_laned)]

    def _compute(self, op: Elementwise, dtype: dtypes.DType, *operands: Any) -> Numbers:
        def one(*args: int) -> int:
            if op is ops.CAST and self._steps.steps[args[0]].dtype is dtype:
                return args[0]
            return self._add(Step("compute", dtype, op, args))

        return np.asarray(np.frompyfunc(one, len(operands), 1)(*operands), np.intp)

    def _run(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node.primitive, Nested) and (loop := node.primitive.repetition):
                self._loop(node, loop)
            else:
                self._known[node.results[0]] = self._node(node)

    def _node(self, node: Node) -> _Cells:
        (result, *others), op = node.results, node.primitive
        if others or not result.size:
            raise _UnfitError
        if op is EMPTY:
            return _Cells(self._read(Scalar(0, result.dtype)), False)
        if isinstance(op, Elementwise) and all(map(self._is_one_number, node.views)):
            self._is_laned = False
            ones = [
                x._replace(shape=(), strides=()) if isinstance(x, View) else x
                for x in node.operands
            ]
            return _Cells(
                self._compute(op, result.dtype, *map(self._read, ones)).reshape(()), False
            )
        return self._cells(result, self._numbers, node, result)

    def _may_have_lanes(self, value: Value) -> bool:
        return self._lanes > 1 and value.size % self._lanes == 0

    def _cells(self, value: Value, numbers: Callable[..., Numbers], *args: Any) -> _Cells:
        """`numbers(*args)` for a lane's part of `value` if that can be, and else for all of it."""
        if self._may_have_lanes(value):
            self._is_laned = True
            with contextlib.suppress(_UnfitError):
                return _Cells(numbers(*args), True)
        self._is_laned = False
        return _Cells(numbers(*args), False)

    def _is_one_number(self, view: View) -> bool:
        cells = self._known.get(view.value)
        if cells is not None and (cells.is_laned or not cells.numbers.ndim):
            return not cells.is_laned
        return not any(
            step for size, step in zip(view.shape, view.strides, strict=True) if size > 1
        )

    def _numbers(self, node: Node, result: Value) -> Numbers:
        op = node.primitive
        self._walk(result.whole())
        if isinstance(op, Elementwise):
            operands = [_over(x, result.shape) if isinstance(x, View) else x for x in node.operands]
            return self._compute(op, result.dtype, *map(self._read, operands))
        if op in COMBINERS:
            (x,), axes = node.views, node.params["axes"]
            order = sorted(range(len(x.shape)), key=axes.__contains__)
            x = x._replace(
                shape=(*(x.shape[a] for a in order),), strides=(*(x.strides[a] for a in order),)
            )
            terms = self._read(x).reshape(-1, math.prod(x.shape[len(order) - len(axes) :])).T
            combine = functools.partial(self._compute, COMBINERS[op], result.dtype._wide)
            return self._compute(ops.CAST, result.dtype, functools.reduce(combine, terms))
        if op is IOTA:
            return self._positions(result.whole())
        if op is UPLOAD and not self._is_laned:
            numbers = node.params["data"].ravel().tolist()
            return np.array([self._read(Scalar(number, result.dtype)) for number in numbers])
        if op is TAKE:
            return self._take(node, result)
        if op is WRITE or op is PUT:
            return self._write(node, result)
        raise _UnfitError

    def _positions(self, view: View) -> Numbers:
        stride, places = self._walk(view)
        accesses = [Access(None, (stride, 0), place) for place in places.tolist()]
        return np.array([self._add(Step("position", dtypes.int64, access=a)) for a in accesses])

    def _choose(self, indices: Numbers, positions: Any, new: Numbers, old: Numbers) -> Numbers:
        hits = self._compute(ops.EQUAL, dtypes.bool, indices, positions)
        return self._compute(ops.WHERE, self._steps.steps[new[0]].dtype, hits, new, old)

    def _take(self, node: Node, result: Value) -> Numbers:
        (x, index), axis = node.views, node.params["axis"]
        return self._picked(x, axis, self._read(_along(index, axis, result.shape)), result.shape)

    def _picked(self, x: View, axis: int, indices: Numbers, shape: Shape) -> Numbers:
        if x.value in self._memory:
            return self._loads(_slice(x, axis, 0, shape), indices, x.strides[axis])
        taken = np.full_like(indices, self._read(Scalar(0, x.dtype)))
        for position in range(x.shape[axis]):
            found = self._read(_slice(x, axis, position, shape))
            taken = self._choose(indices, self._read(Scalar(position, dtypes.int64)), found, taken)
        return taken

    def _write(self, node: Node, result: Value) -> Numbers:
        target, source = node.views[0], node.operands[1]
        numbers = self._read(_flat(target.value)).copy()
        places = self._places(target, numbers.size, self._is_laned)
        if node.primitive is WRITE:
            numbers[places] = self._read(
                _over(source, target.shape) if isinstance(source, View) else source
            )
            return numbers
        (_, values, index), axis = node.views, node.params["axis"]
        positions = self._positions(_along(_flat(result), axis, target.shape))
        for pick in range(index.shape[0]):
            indices = self._read(
                _slice(_along(index, axis, target.shape), axis, pick, target.shape)
            )
            new = self._read(_slice(values, axis, pick, target.shape))
            numbers[places] = self._choose(indices, positions, new, numbers[places])
        return numbers

    def _loop(self, node: Node, loop: Repetition) -> None:
        """A loop within the body. What it carries, and stacks outside memory, are variables."""
        graph, carried, changing = loop.graph, loop.carried, loop.carried + loop.scanned
        if any(value.dtype._is_half or not value.size for value in node.results):
            raise _UnfitError
        pairs = zip(node.views[:carried], node.results, strict=False)
        state = [self._variables(x, self._may_have_lanes(value)) for x, value in pairs]
        stacks = {
            value: self._variables(value, loop.length == 1 and self._may_have_lanes(value))
            for value in node.results[carried:]
            if value not in self._homes
        }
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
            values += self._read(_flat(y)).tolist()
        for stack, y in zip(node.results[carried:], graph.outputs[carried:], strict=True):
            if stack in stacks:
                variables += stacks[stack].numbers.tolist()
                values += self._with_row(stacks[stack], y, trip).tolist()
            else:
                self._store_row(self._homes[stack], y, trip)
        self._assign(variables, values)
        self._steps.append(Step("end", dtypes.bool))
        self._steps.forget(first)
        self._known, self._memory = outer
        self._known |= dict(zip(node.results, state, strict=False)) | stacks

    def _variables(self, start: View | Value, is_laned: bool) -> _Cells:
        """Those for a value start as zeros."""
        self._is_laned = is_laned
        if isinstance(start, Value):
            numbers = np.full_like(self._walk(_flat(start))[1], self._read(Scalar(0, start.dtype)))
        else:
            numbers = self._read(start)
        return _Cells(np.array(list(map(self._variable, numbers.tolist()))), is_laned)

    def _variable(self, start: int) -> int:
        return self._steps.append(Step("variable", self._steps.steps[start].dtype, args=(start,)))

    def _open(self, node: Node, loop: Repetition, state: list[_Cells]) -> tuple[int, int]:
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

    def _with_row(self, stack: _Cells, y: Value, trip: int) -> Numbers:
        self._is_laned, new = stack.is_laned, []
        row = self._read(_flat(y))
        for position, old in enumerate(stack.numbers.reshape(-1, row.size)):
            new.append(
                self._choose(np.array(trip), self._read(Scalar(position, dtypes.int64)), row, old)
            )
        return np.concatenate(new)

    def _store_row(self, home: Home, y: Value, trip: int) -> None:
        self._is_laned = self._may_have_lanes(y)
        stride, places = self._walk(y.whole()._replace(strides=home.strides[1:]))
        for number, place in zip(self._read(_flat(y)).tolist(), places.tolist(), strict=True):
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


def _flat(value: Value) -> View:
    return View(value, value.dtype, (value.size,), (1,), 0)
