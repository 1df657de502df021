"""Runs a capture for real arguments."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._backends.target import target_of
from xtensor._compile.arguments import Arguments
from xtensor._compile.callee import Callee
from xtensor._compile.capture import Capture
from xtensor._compile.results import Call
from xtensor._core import dispatch, elementwise, pending, views
from xtensor._core.array import Array
from xtensor._core.dispatch import differentiating
from xtensor._core.elementwise_ops import CAST
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value

# The inputs' storages, and for the arguments the bytes at which they start there.
Memory = tuple[list[Storage], list[int]]


class Replay:
    """A capture with its compiled graph."""

    def __init__(self, capture: Capture, graph: Dataflow, turn: threading.RLock) -> None:
        """A function's replays that write share `turn`."""
        self.capture, self.inputs, self._turn = capture, graph.inputs, turn
        self._positions = [position for position, _ in capture.anchors]
        distances = [distance for _, distance in capture.anchors]
        self._distances = distances if any(distances) else []
        if capture.is_differentiated:  # the writes are ops of their own, for recorders to see
            graph = Dataflow(graph.inputs, graph.nodes, graph.results, {})
        self._callee = Callee(graph, capture.name)
        self._numbers = graph.inputs[len(graph.inputs) - len(capture.numbers) :]
        self._uploaded: list[tuple[str, Any]] = [("", None)] * len(self._numbers)

    def bind(self, arguments: Arguments, found: list[Any]) -> Memory | None:
        """The memory of a call, or None if the graph would not do to it what the function does."""
        capture, arrays = self.capture, arguments.arrays
        anchors = [arrays[position] for position in self._positions]
        storages = [x._storage for x in anchors]
        starts = [x._offset * x._dtype.itemsize for x in anchors]
        if self._distances:
            starts = [
                start - distance for start, distance in zip(starts, self._distances, strict=True)
            ]
        storages += [found[x]._storage if isinstance(x, int) else x for x in capture.captured]
        for each in storages:  # another thread's transform was not foreseen
            if each.slots is not None and not {*each.open_tapes()} <= {*differentiating.get()}:
                return None
        if capture.written and not self._are_apart(storages, len(starts)):
            return None
        return storages, starts

    def run(
        self,
        arguments: Arguments,
        found: list[Any],
        floats: list[Any],
        memory: Memory,
    ) -> Any:
        """The function's result."""
        capture, (storages, starts) = self.capture, memory
        if self._numbers or capture.actions:
            storages += self._on_devices([floats, *(action() for action in capture.actions)])
        starts += [0] * (len(storages) - len(starts))
        if capture.counters:
            with self._turn, holding(storages[number] for number in capture.counters):
                outputs = self._run(storages, starts)
        elif capture.written:
            with self._turn:
                outputs = self._run(storages, starts)
        else:
            outputs = self._run(storages, starts)
        if arguments.uploads and capture.written:
            write_back(arguments, [storages[number] for number in capture.written])
        return capture.finish(Call(arguments, found, floats, outputs, {}))

    def _run(self, storages: list[Storage], starts: list[int]) -> list[Storage]:
        written = self.capture.written
        if pending.fallen:
            pending.review(())
        if self.capture.is_differentiated:
            inputs = list(map(Value.over, self.inputs, storages, starts))
            results = self._callee(inputs)
            count = len(results) - len(written)
            for number, x in zip(written, results[count:], strict=True):
                elementwise.write(inputs[number], views.reshape(x, inputs[number]._shape))
            return [x._storage for x in results[:count]]
        linked = self._prepare_writes(storages, starts) if written else ()
        outputs = self._callee.run(storages, starts)
        for root in linked:
            dispatch.finish_write(root)
        return outputs

    def _are_apart(self, storages: list[Storage], count: int) -> bool:
        """False if a written input overlaps another in a way that the graph does not show."""
        roots, written = [each.owner or each for each in storages], self.capture.written
        if len(set(roots)) < len(roots):
            others = collections.Counter(roots[count:])
            both = {root for root in roots[:count] if root in others}
            both.update(root for root, uses in others.items() if uses > 1)
            if any(roots[number] in both for number in written):
                return False
        linked = [root for root in roots if root.is_shared or root.mirrors is not None]
        changed = {roots[number] for number in written} if linked else set()
        return not any(
            a is not b and _overlap(a, b) for a in linked if a in changed for b in linked
        )

    def _prepare_writes(self, storages: list[Storage], starts: list[int]) -> list[Storage]:
        """Tell what needs the old contents. The result is the memory that has mirrors."""
        linked = []
        for number in self.capture.written:
            root = storages[number].owner or storages[number]
            if root.locks or root.dependents or root.term or root.mirrors is not None:
                dispatch.prepare_write(self.inputs[number].over(root, starts[number]))
                linked.append(root)
        return linked

    def _on_devices(self, sources: list[Any]) -> list[Storage]:
        """The numbers as 0-d arrays, each of which is kept for as long as its value stays."""
        storages = []
        for index, (source, position) in enumerate(self.capture.numbers):
            number, (text, storage) = sources[source][position], self._uploaded[index]
            if text != repr(number):
                storage = number_on_device(number, self._numbers[index])
                self._uploaded[index] = repr(number), storage
            storages.append(storage)
        return storages


def number_on_device(number: Any, value: Value) -> Storage:
    """The memory of an input that is a number on the host."""
    operand = elementwise.convert("compile", number, value.dtype, value.device)
    return value.device._backend.map(CAST, (operand,), (), value.dtype)._storage


def holding(counters: Iterable[Storage]) -> contextlib.ExitStack:
    """Keep other threads from drawing with some generators."""
    with contextlib.ExitStack() as held:
        for lock in sorted((each.lock() for each in counters), key=id):
            held.enter_context(lock)
        return held.pop_all()


def write_back(arguments: Arguments, written: list[Storage]) -> None:
    """Carry writes over to the NumPy arguments that had to be copied."""
    for original in arguments.objects:
        x = arguments.uploads.get(id(original))
        if x is not None and x._storage in written and not (x._storage.is_shared or x._readonly):
            np.copyto(original, dispatch.read(x))


def may_share(a: Array, b: Array) -> bool:
    """Whether a write to one array may show in the other."""
    first, second = a._storage.root, b._storage.root
    if first is not second:
        return _overlap(first, second)
    if a._dtype is b._dtype and a.size and b.size:
        own, other = (Walk(x._strides, x._offset) for x in (a, b))
        return not are_disjoint(a._shape, own, b._shape, other)
    return dispatch.may_overlap(a, b)


def _source_of(root: Storage) -> Storage:
    return _source_of(root.mirror.source._storage.root) if root.mirror else root


def _overlap(a: Storage, b: Storage) -> bool:
    """Whether two imports from other libraries, or two mirrors, have memory in common."""
    if a.mirror or b.mirror:
        return _source_of(a) is _source_of(b)
    return (
        a.device is b.device and a.is_shared and b.is_shared and target_of(a.device).overlap(a, b)
    )
