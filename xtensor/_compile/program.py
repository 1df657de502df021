"""A graph made ready to run: the passes in their order, and the replay."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from xtensor._backends.commands import Buffer, Command
from xtensor._backends.kernels.specialization import Specializer
from xtensor._backends.memory_plan import into_workspaces, lifetimes
from xtensor._backends.target import Replayer, target_of
from xtensor._compile.lowering import Lowering, Operation
from xtensor._compile.passes.bundling import bundle
from xtensor._compile.passes.common_subexpressions import share_common_subexpressions
from xtensor._compile.passes.constant_folding import fold_constants
from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.passes.inlining import inline
from xtensor._compile.passes.merging import merge
from xtensor._compile.passes.patching import read_patches
from xtensor._compile.passes.placement import place
from xtensor._compile.passes.products import spell_out_products
from xtensor._compile.passes.separation import separate_results
from xtensor._compile.passes.simplification import drop_marks, simplify
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.locks import new_lock
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value

Observer = Callable[[Operation, Callable[[], None]], None]


def simplified(graph: Dataflow) -> Dataflow:
    """The rewrites that are the same for every device."""
    for rewrite in (
        remove_dead_code,
        fold_constants,
        spell_out_products,
        simplify,
        share_common_subexpressions,
        drop_marks,
        remove_dead_code,
    ):
        graph = rewrite(graph)
    return graph


def optimize(graph: Dataflow) -> Dataflow:
    """`graph`, simplified and ready for a program."""
    return separate_results(simplified(graph))


def _widest(graph: Dataflow) -> list[tuple[Value, DType]]:
    """Each input, with the widest dtype as which it is read."""
    widest = {value: value.dtype for value in graph.inputs}
    for view in (view for node in graph.nodes for view in node.views if view.value in widest):
        if view.dtype.itemsize > widest[view.value].itemsize:
            widest[view.value] = view.dtype
    return [(value, widest[value]) for value in graph.inputs]


def alignments(graph: Dataflow) -> list[int]:
    """For each input, the bytes at whose multiples it can be read in vectors; 1 if that is moot."""
    vectors = [(target_of(value.device).vector(each), each) for value, each in _widest(graph)]
    return [1 if count == 1 else count * dtype.itemsize for count, dtype in vectors]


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
        limits = {device: found for device in devices if (found := target_of(device).limits)}
        graph = read_patches(graph, set(limits))
        tasks = merge(inline(graph, set(limits)), graph.results, limits)
        tasks, owners = place(tasks, graph, set(limits))
        widest = _widest(graph)
        kinds = {
            (n.primitive, repr(n.params), *(v[1:4] for v in n.views)): n
            for n in graph.nodes
            if n.primitive in target_of(n.results[0].device).tuned
        }
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            is_built = False
            while not is_built:
                lowering = Lowering(owners, specializer)
                self._inputs: list[Any] = [lowering.storage(value) for value in graph.inputs]
                for number in misaligned:
                    self._inputs[number].start = widest[number][1].itemsize
                for job in [
                    threads.submit(copy_context().run, lowering.tune, n) for n in kinds.values()
                ]:
                    job.result()
                for run in bundle(tasks, owners, limits):
                    lowering.add(*run)
                is_built = lowering.commands.build(threads.map)

        self.operations, self.commands = lowering.operations, lowering.commands
        self._outputs: list[Any] = [lowering.storage(value) for value in graph.outputs]
        self.workspaces = self._plan_memory()
        self.commands.parameters = [*self._inputs, *self._outputs, *self.workspaces]
        self._makers = [
            (_without_memory if each.is_adopted else target_of(each.device).allocate, each)
            for each in self._outputs
        ]
        self._adopting = [number for number, each in enumerate(self._outputs) if each.is_adopted]
        self._borrowed = [(target_of(each.device), each) for each in self.workspaces]
        self.lock = new_lock(threading.Lock)
        self._replay: Replayer = self.commands.replay
        devices.update(each.device for each in self.commands.parameters)
        self.is_recorded = lowering.is_recorded
        if len(devices) == 1 and (self.is_recorded or not target_of(*devices).has_graphs):
            written = [value in graph.written for value in graph.inputs]
            self._replay = target_of(*devices).replayer(self.commands, written, len(self._outputs))

    def _plan_memory(self) -> list[Buffer]:
        """Move the temporaries of each device into one workspace."""
        lives = lifetimes(self.commands, {*self._inputs, *self._outputs})
        self.commands.adopted = [each for each in self.commands.buffers() if each.is_adopted]
        for buffer in self.commands.adopted:
            if buffer in lives:
                last = lives.pop(buffer).last
                run, arrays = self.commands[last]
                self.commands[last] = Command(functools.partial(_last_use, buffer, run), arrays)
        return into_workspaces(lives)

    def run(
        self, inputs: list[Storage], starts: list[int], observer: Observer | None = None
    ) -> list[Storage]:
        """The outputs' storages, for inputs that begin `starts` bytes into their storages."""
        outputs = [fresh(each) for fresh, each in self._makers]
        workspaces = [target.borrow_workspace(each) for target, each in self._borrowed]
        memory = [storage.buffer for storage in inputs + outputs + workspaces]
        starts = starts + [0] * (len(memory) - len(starts))
        try:
            with self.lock:
                if observer is None:
                    made = self._replay(memory, starts)
                else:
                    made = self.commands.replay(memory, starts, lambda: self._observe(observer))
        finally:
            for (target, _), workspace in zip(self._borrowed, workspaces, strict=True):
                target.return_workspace(workspace)
            for faults in self.commands.faults:
                faults.may_be_set = True
        for number in self._adopting:
            outputs[number].buffer = made[len(inputs) + number]
        return outputs

    def _observe(self, observer: Observer) -> None:
        for operation in self.operations:
            observer(operation, functools.partial(self.commands.issue, operation.commands))


def _without_memory(like: Storage) -> Storage:
    return Storage(None, like.size, like.dtype, like.device)


def _last_use(buffer: Buffer, run: Callable[..., Any], *arrays: Array) -> None:
    """Make a launch, and then free an adopted temporary."""
    run(*arrays)
    buffer.buffer = None
