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
from xtensor._compile.tasks import Steps
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, broadcast_strides, reshaped_strides, with_size
from xtensor._core.primitives import EMPTY, IOTA, PUT, TAKE, UPLOAD, WRITE
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View

# In one lane: the most numbers of the state, elements of an op, and steps in all.
_MOST_STATE, _MOST_ELEMENTS, _MOST_STEPS = 96, 256, 2048
Numbers = NDArray[np.intp]  # of steps


class UnfitError(Exception):
    """A lane has too much to do, or needs another lane's values."""


class Cells(NamedTuple):
    """The steps that hold a value."""

    numbers: Numbers  # for a lane's elements. A 0-d one stands for all, in any layout
    is_laned: bool


def _lane_shape(shape: Shape, lanes: int) -> Shape:
    """What is left of `shape` in one lane."""
    while lanes > 1:
        if not shape or not shape[0] or max(shape[0], lanes) % min(shape[0], lanes):
            raise UnfitError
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


class Scalarizer:
    """Makes the steps of one of so many `lanes`."""

    def __init__(self, graph: Dataflow, carried: int, scanned: int, lanes: int) -> None:
        self._graph, self._carried, self._lanes = graph, carried, lanes
        self._steps, self._known = Steps(), dict[Value, Cells]()
        # What stays in memory, each with its pointer and its stride for a trip.
        self._memory = {
            value: (pointer, value.size if pointer < carried + scanned else 0)
            for pointer, value in enumerate(graph.inputs[carried:], carried)
        }
        self._is_laned = False  # the node at hand

    def kernel(self, stops: bool) -> LoopKernel:
        """As `scalarize` describes it."""
        graph, carried = self._graph, self._carried
        stacked = graph.outputs[carried:]
        copies = len(graph.inputs) + len(stacked)
        for pointer, value in enumerate(graph.inputs[:carried]):
            accesses = self._accesses(value, pointer, 0)
            if self._lanes > 1 and not self._is_laned:
                accesses = [each._replace(pointer=copies + pointer) for each in accesses]
            loads = [self._add(Step("load", value.dtype, access=each)) for each in accesses]
            self._known[value] = Cells(np.array(loads, np.intp), self._is_laned)
        if len(self._steps.steps) > _MOST_STATE:
            raise UnfitError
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
            for store in self._stores(value, pointer, value.size)
        ]
        flags = self._known[graph.inputs[0]].numbers.tolist() if stops else ()
        pointers = (*graph.inputs, *stacked, *graph.inputs[:carried])
        steps, kinds = tuple(self._steps.steps), tuple(value.dtype for value in pointers)
        return LoopKernel(self._lanes, steps, state, tuple(stores), tuple(flags), kinds)

    def _accesses(self, value: Value, pointer: int, trip: int) -> list[Access]:
        """Those to a lane's part of a value, which has one if its size allows."""
        self._is_laned = self._may_have_lanes(value)
        stride, places = self._walk(flat(value))
        return [Access(pointer, (stride, trip), place) for place in places.tolist()]

    def _stores(self, value: Value, pointer: int, trip: int) -> list[Store]:
        accesses = self._accesses(value, pointer, trip)
        return list(map(Store, self._read(flat(value)).tolist(), accesses))

    def _add(self, step: Step) -> int:
        if len(self._steps.steps) > _MOST_STEPS:
            raise UnfitError
        return self._steps.add(step)

    def _walk(self, view: View) -> tuple[int, Numbers]:
        """The distance between two lanes' elements, and where those of the first lane are."""
        shape, strides, stride = view.shape, view.strides, 0
        if self._is_laned:
            shape = _lane_shape(shape, self._lanes)
            split = reshaped_strides(view.shape, strides, (self._lanes, *shape))
            if split is None:
                raise UnfitError
            stride, strides = split[0], split[1:]
        if not 0 < math.prod(shape) <= _MOST_ELEMENTS or view.dtype is not view.value.dtype:
            raise UnfitError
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
            raise UnfitError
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
            self._known[node.results[0]] = self._node(node)

    def _node(self, node: Node) -> Cells:
        (result, *others), op = node.results, node.primitive
        if others or not result.size:
            raise UnfitError
        if op is EMPTY:
            return Cells(self._read(Scalar(0, result.dtype)), False)
        if isinstance(op, Elementwise) and all(map(self._is_one_number, node.views)):
            self._is_laned = False
            ones = [
                x._replace(shape=(), strides=()) if isinstance(x, View) else x
                for x in node.operands
            ]
            return Cells(self._compute(op, result.dtype, *map(self._read, ones)).reshape(()), False)
        return self._cells(result, self._numbers, node, result)

    def _may_have_lanes(self, value: Value) -> bool:
        return self._lanes > 1 and value.size % self._lanes == 0

    def _cells(self, value: Value, numbers: Callable[..., Numbers], *args: Any) -> Cells:
        """`numbers(*args)` for a lane's part of `value` if that can be, and else for all of it."""
        if self._may_have_lanes(value):
            self._is_laned = True
            with contextlib.suppress(UnfitError):
                return Cells(numbers(*args), True)
        self._is_laned = False
        return Cells(numbers(*args), False)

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
        raise UnfitError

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
        numbers = self._read(flat(target.value)).copy()
        places = self._places(target, numbers.size, self._is_laned)
        if node.primitive is WRITE:
            numbers[places] = self._read(
                _over(source, target.shape) if isinstance(source, View) else source
            )
            return numbers
        (_, values, index), axis = node.views, node.params["axis"]
        positions = self._positions(_along(flat(result), axis, target.shape))
        for pick in range(index.shape[0]):
            indices = self._read(
                _slice(_along(index, axis, target.shape), axis, pick, target.shape)
            )
            new = self._read(_slice(values, axis, pick, target.shape))
            numbers[places] = self._choose(indices, positions, new, numbers[places])
        return numbers


def flat(value: Value) -> View:
    """All of it, in one dimension."""
    return View(value, value.dtype, (value.size,), (1,), 0)
