"""A graph made ready to run: the passes in their order, and the replay."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from xtensor._backends.cpu import native
from xtensor._backends.kernels.schedule import VECTOR, Limits
from xtensor._backends.kernels.specialization import Specializer
from xtensor._compile.buffers import Buffer, borrow_workspace, return_workspace
from xtensor._compile.cuda_graphs import GraphReplay
from xtensor._compile.lowering import TUNED, Launch, Lowering, Operation
from xtensor._compile.passes.bundling import bundle
from xtensor._compile.passes.common_subexpressions import share_common_subexpressions
from xtensor._compile.passes.constant_folding import fold_constants
from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.passes.inlining import inline
from xtensor._compile.passes.memory_plan import Lifetime, plan_memory
from xtensor._compile.passes.merging import merge
from xtensor._compile.passes.placement import place
from xtensor._compile.passes.separation import separate_results
from xtensor._compile.passes.simplification import simplify
from xtensor._core.device import Device
from xtensor._core.dtypes import uint8
from xtensor._core.locks import new_lock
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow

# Below this many launches, a CUDA graph saves nothing.
_GRAPH_LAUNCHES = 4
Observer = Callable[[Operation, Callable[[], None]], None]


def optimize(graph: Dataflow) -> Dataflow:
    """The rewrites that are the same for every device."""
    for rewrite in (
        remove_dead_code,
        fold_constants,
        simplify,
        share_common_subexpressions,
        separate_results,
        remove_dead_code,
    ):
        graph = rewrite(graph)
    return graph


def alignments(graph: Dataflow) -> list[int]:
    """For each input, the bytes at whose multiples it can be read in vectors; 1 if that is moot."""
    widest = {value: value.dtype.itemsize for value in graph.inputs}
    for view in (view for node in graph.nodes for view in node.views if view.value in widest):
        widest[view.value] = max(widest[view.value], view.dtype.itemsize)
    return [1 if value.device.kind == "cpu" else VECTOR * widest[value] for value in graph.inputs]


def _limits(device: Device) -> Limits | None:
    backend: Any = device._backend
    return native.limits() if device.kind == "cpu" else backend.runtime.limits


class Program:
    """Launches that are built once. `misaligned` are the inputs that start amid a vector."""

    def __init__(
        self, graph: Dataflow, misaligned: Sequence[int], specializer: Specializer
    ) -> None:
        self.specializer = specializer
        devices = {value.device for node in graph.nodes for value in node.results}
        for value in (value for node in graph.nodes for value in node.results):
            if not value.device._backend.has_doubles:
                value.device._backend.empty(shape=(), dtype=value.dtype)  # which refuses doubles
        limits = {device: found for device in devices if (found := _limits(device))}
        tasks = merge(inline(graph, set(limits)), graph.results, limits)
        tasks, owners = place(tasks, graph, set(limits))
        steps = alignments(graph)
        kinds = {
            (n.primitive, repr(n.params), *(v[1:4] for v in n.views)): n
            for n in graph.nodes
            if n.primitive in TUNED
        }
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            is_built = False
            while not is_built:
                lowering = Lowering(owners, limits, specializer)
                self._inputs: list[Any] = [lowering.storage(value) for value in graph.inputs]
                for number in misaligned:
                    self._inputs[number].start = steps[number] // VECTOR
                for job in [
                    threads.submit(copy_context().run, lowering.tune, n) for n in kinds.values()
                ]:
                    job.result()
                for run in bundle(tasks, owners, limits):
                    lowering.add(run)
                is_built = lowering.build(threads.map)

        self.operations = lowering.operations
        self._outputs: list[Any] = [lowering.storage(value) for value in graph.outputs]
        self._faults = [device._backend.faults for device in lowering.raising]  # type: ignore[attr-defined]
        self._adopted: list[Buffer] = []
        self.workspaces = self._plan_memory()
        self._launches = [launch for each in self.operations for launch in each.launches]
        self._bound = [*self._inputs, *self._outputs, *self.workspaces]
        self._lock = new_lock(threading.Lock)
        self._graphs = None
        is_one_gpu = len({*devices, *(each.device for each in self._bound)}) == 1
        is_recorded = all(operation.is_recorded for operation in self.operations)
        if is_one_gpu and is_recorded and len(self._launches) >= _GRAPH_LAUNCHES:
            (device,) = devices
            if device.kind == "cuda":
                written = [value in graph.written for value in graph.inputs]
                self._graphs = GraphReplay(
                    device, self._bound, written, len(self._outputs), self._issue
                )

    def _plan_memory(self) -> list[Buffer]:
        """Move the temporaries of each device into one workspace."""
        lasting = {*self._inputs, *self._outputs}
        lives: dict[Buffer, Lifetime] = {}
        launches = [(each, launch) for each in self.operations for launch in each.launches]
        for number, (_, launch) in enumerate(launches):
            for storage in (x._storage for x in launch.arrays):
                if isinstance(storage, Buffer) and storage not in lasting:
                    first = lives[storage].first if storage in lives else number
                    lives[storage] = Lifetime(storage.nbytes, first, number)
        self._adopted = [buffer for buffer in lives if buffer.is_adopted]
        for buffer in self._adopted:
            release = functools.partial(setattr, buffer, "buffer", None)
            launches[lives.pop(buffer).last][0].launches.append(Launch(release, ()))
        workspaces = []
        for device in dict.fromkeys(buffer.device for buffer in lives):
            offsets, total = plan_memory(
                {b: life for b, life in lives.items() if b.device is device}
            )
            workspaces.append(Buffer(max(total, 1), uint8, device))
            for buffer, offset in offsets.items():
                for view in buffer.views.values():
                    view._storage = workspaces[-1]
                    view._offset += offset // view._dtype.itemsize
        return workspaces

    def run(
        self, inputs: list[Storage], starts: list[int], observer: Observer | None = None
    ) -> list[Storage]:
        """The outputs' storages, for inputs that begin `starts` bytes into their storages."""
        outputs = [each.fresh() for each in self._outputs]
        workspaces = [borrow_workspace(each.device, each.size) for each in self.workspaces]
        memory = [storage.buffer for storage in inputs + outputs + workspaces]
        starts = starts + [0] * (len(memory) - len(starts))
        try:
            with self._lock:
                if self._graphs is not None and observer is None:
                    self._graphs.run(memory, starts)
                else:
                    self._issue(memory, starts, observer, outputs)
        finally:
            for workspace in workspaces:
                return_workspace(workspace)
            for faults in self._faults:
                faults.may_be_set = True
        return outputs

    def _issue(
        self,
        memory: list[Any],
        starts: list[int],
        observer: Observer | None = None,
        outputs: Sequence[Storage] = (),
    ) -> None:
        try:
            for buffer, contents, start in zip(self._bound, memory, starts, strict=True):
                if contents is not None:
                    buffer.bind(contents, start)
            if observer is None:
                _make(self._launches)
            else:
                for operation in self.operations:
                    observer(operation, functools.partial(_make, operation.launches))
            for storage, buffer in zip(outputs, self._outputs, strict=False):
                storage.buffer = buffer.buffer
        finally:
            for buffer in (*self._bound, *self._adopted):
                buffer.buffer = None


def _make(launches: list[Launch]) -> None:
    for run, arrays in launches:
        run(*arrays)
