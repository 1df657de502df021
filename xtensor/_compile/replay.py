"""Runs a capture for real arguments."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from xtensor._backends.kernels.specialization import EARLY_PROGRAMS, Specializer
from xtensor._compile.arguments import Arguments
from xtensor._compile.capture import Call, Capture
from xtensor._compile.dataflow import Dataflow, Value
from xtensor._compile.program import Observer, Program, alignments, optimize
from xtensor._core import dispatch, elementwise, trees
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import CAST
from xtensor._core.storage import Storage

# What `Replay.run` gives if the graph would not do what the function does.
DECLINED: Any = object()


class Replay:
    """A capture with its programs, which are built on first use."""

    last_use = 0

    def __init__(self, capture: Capture, graph: Dataflow, turn: threading.RLock) -> None:
        """A function's replays that write share `turn`, or two could draw the same numbers."""
        self.capture, self._captured = capture, capture.captured
        self.closed_over: dict[int, Any] = {}  # by id, the containers that the function can name
        self._positions = [position for position, _ in capture.anchors]
        distances = [distance for _, distance in capture.anchors]
        self._distances = distances if any(distances) else []
        self._graph = optimize(graph)
        self._alignments = alignments(graph)
        self._programs: dict[tuple[int, ...], Program] = {}
        self._building, self._turn = threading.Lock(), turn
        inputs = graph.inputs[len(graph.inputs) - len(capture.floats.inputs) :]
        self._float_inputs = [
            (key[0], v) for key, v in zip(capture.floats.inputs, inputs, strict=True)
        ]
        self._float_cache: tuple[str, list[Storage]] = ("", [])

    def accepts(self, floats: list[float]) -> bool:
        """Whether the floats that Python inspected are those of the trace."""
        return all(floats[number].hex() == text for number, text in self.capture.pins)

    def run(self, arguments: Arguments, observer: Observer | None) -> Any:
        """The function's result."""
        capture, arrays = self.capture, arguments.arrays
        if self.closed_over and any(
            id(trees.holder_of(arguments.objects[n])) in self.closed_over for n in capture.changed
        ):
            return DECLINED  # the trace changed a copy, and the other name did not see that
        anchors = [arrays[position] for position in self._positions]
        storages = [x._storage for x in anchors]
        starts = [x._offset * x._dtype.itemsize for x in anchors]
        if self._distances:
            starts = [
                start - distance for start, distance in zip(starts, self._distances, strict=True)
            ]
        if self._captured:
            storages += map(_on_device, self._captured, self._graph.inputs[len(starts) :])
        for each in storages:
            if each.slots is not None and each.open_tapes():
                return DECLINED
        if capture.written and not self._prepare_writes(storages, starts):
            return DECLINED
        if capture.written and len(arguments.uploads) > 1 and _copies_overlap(arguments):
            return DECLINED
        floats = capture.floats.evaluate(arguments.floats) if arguments.floats else []
        if self._float_inputs:
            storages += self._on_devices(floats)
        starts += [0] * (len(storages) - len(starts))
        misaligned: tuple[int, ...] = ()
        if any(starts):
            misaligned = tuple(n for n, step in enumerate(self._alignments) if starts[n] % step)
        program = self._programs.get(misaligned)
        if program is None or program.specializer.turns_hot():
            program = self._replace(program, misaligned)
        if capture.written:
            with self._turn:
                outputs = program.run(storages, starts, observer)
        else:
            outputs = program.run(storages, starts, observer)
        if arguments.uploads and capture.written:
            self._write_back(arguments, [storages[number] for number in capture.written])
        return capture.finish(Call(arguments, floats, outputs, {}))

    def _replace(self, old: Program | None, misaligned: tuple[int, ...]) -> Program:
        """The first program, or the one that follows `old`, with every kernel its own."""
        with self._building:
            if self._programs.get(misaligned) is old:  # or another thread was quicker
                specializer = Specializer(EARLY_PROGRAMS) if old is None else Specializer()
                self._programs[misaligned] = Program(self._graph, misaligned, specializer)
            return self._programs[misaligned]

    def _prepare_writes(self, storages: list[Storage], starts: list[int]) -> bool:
        """False if a written input overlaps another in a way that the trace has not seen."""
        roots, count = [each.owner or each for each in storages], len(starts)
        if self._captured and not set(roots[:count]).isdisjoint(self._captured):
            both = set(roots[:count]).intersection(self._captured)
            if any(roots[number] in both for number in self.capture.written):
                return False
        shared = [root for root in roots if root.is_shared]
        for number in self.capture.written:
            root = roots[number]
            if root.is_shared and any(each is not root and _overlap(root, each) for each in shared):
                return False
            if root.locks or root.dependents:
                size, start = (
                    self._graph.inputs[number].size,
                    starts[number] if number < count else 0,
                )
                dispatch.prepare_write(
                    Array(root, root.dtype, (size,), (1,), start // root.dtype.itemsize)
                )
        return True

    def _on_devices(self, floats: list[Any]) -> list[Storage]:
        """The floats as 0-d arrays, which are kept for as long as the values stay."""
        numbers = [floats[index] for index, _ in self._float_inputs]
        text, storages = self._float_cache
        if text != repr(numbers):
            storages = []
            for number, (_, value) in zip(numbers, self._float_inputs, strict=True):
                operand = elementwise.convert("compile", number, value.dtype, value.device)
                storages.append(
                    value.device._backend.map(CAST, (operand,), (), value.dtype)._storage
                )
            self._float_cache = repr(numbers), storages
        return storages

    def _write_back(self, arguments: Arguments, written: list[Storage]) -> None:
        """Carry writes over to the NumPy arguments that had to be copied."""
        for original in arguments.objects:
            x = arguments.uploads.get(id(original))
            if x is not None and x._storage in written and not x._storage.is_shared:
                np.copyto(original, dispatch.read(x))


def _copies_overlap(arguments: Arguments) -> bool:
    """Whether a NumPy argument that had to be copied shares memory with another."""
    given = [x for x in arguments.objects if id(x) in arguments.uploads]
    copied = [x for x in given if not arguments.uploads[id(x)]._storage.is_shared]
    return any(a is not b and np.may_share_memory(a, b) for a in copied for b in given)


def _on_device(storage: Storage, value: Value) -> Storage:
    """A closed-over storage, or its copy for a graph that runs on another device."""
    if storage.device is value.device:
        return storage
    whole = Array(storage, storage.dtype, (storage.size,), (1,))
    return value.device._backend.transfer(whole)._storage


def _overlap(a: Storage, b: Storage) -> bool:
    """Whether two imports from other libraries have memory in common."""
    if a.device is not b.device:
        return False
    if a.device.kind == "cpu":
        return np.may_share_memory(a.buffer, b.buffer)
    if a.device.kind == "opencl":
        return bool(a.buffer.int_ptr == b.buffer.int_ptr)
    ends = [each.buffer.ptr + each.size * each.dtype.itemsize for each in (a, b)]
    return bool(max(a.buffer.ptr, b.buffer.ptr) < min(ends))
