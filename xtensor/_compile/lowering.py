"""Turns tasks into launches, by running them on back ends that only take notes."""

import copy
import functools
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from xtensor._backends.cpu import direct, native, products
from xtensor._backends.kernels import render_cpu, render_gpu
from xtensor._backends.kernels.ir import Access, Kernel
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.runtime import GroupTooLargeError
from xtensor._backends.kernels.schedule import VECTOR, Limits
from xtensor._backends.kernels.specialization import Specializer
from xtensor._compile.buffers import Buffer
from xtensor._compile.passes.unrolling import unroll
from xtensor._compile.tasks import Task
from xtensor._core import host, primitives
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import quiet
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import fault
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Node, Value, View, execute

TUNED = {
    primitives.MATMUL,
    primitives.CONV,
    primitives.CONV_IMAGE_GRAD,
    primitives.CONV_FILTER_GRAD,
}
# On a GPU these queue all their work through `submit`. Any other primitive is called each time.
_RECORDABLE = {
    *(primitives.IOTA, primitives.WRITE, primitives.PUT, primitives.TAKE, primitives.INDEX_ADD),
    *(primitives.CUMULATIVE_SUM, primitives.CUMULATIVE_PROD, primitives.SEARCHSORTED),
    *(primitives.SORT, primitives.ARGSORT, *TUNED),
}


class Launch(NamedTuple):
    """One call of a replay: `run(*arrays)`."""

    run: Any
    arrays: tuple[Array, ...]


class Operation(NamedTuple):
    """Some nodes, and the launches that compute them."""

    nodes: list[Node]
    launches: list[Launch]
    is_recorded: bool  # its launches do nothing but queue work


class _Unbuilt(NamedTuple):
    """A launch of generated code: `bind(build(source))` gives the function."""

    build: Callable[[str], Any]
    source: str
    bind: Callable[[Any], Callable[..., Any]]


class Lowering:
    """Collects the operations of one program, and the buffers that they use."""

    def __init__(
        self,
        owners: Mapping[Value, Value],
        limits: Mapping[Device, Limits],
        specializer: Specializer,
    ) -> None:
        self._owners, self._limits, self._specializer = owners, limits, specializer
        self.storages: dict[Value, Storage] = {}
        self.operations: list[Operation] = []
        self.raising: set[Device] = set()  # GPUs whose fault buffer a launch may set
        self._launches: list[Any] = []

    def storage(self, value: Value) -> Storage:
        """The memory of `value`."""
        owner = self._owners[value]
        if owner not in self.storages:
            self.storages[owner] = Buffer(owner.size, owner.dtype, owner.device)
        return self.storages[owner]

    def _array(self, view: View) -> Array:
        storage = self.storage(view.value)
        shift = storage.start // view.dtype.itemsize if isinstance(storage, Buffer) else 0
        return Array(storage, view.dtype, view.shape, view.strides, view.offset + shift)

    def _submit(self, run: Any, *arrays: Array) -> None:
        for x in arrays:
            if isinstance(x._storage, Buffer):
                x._storage.views[id(x)] = x
        self._launches.append(Launch(run, arrays))

    def _empty(self, device: Device, *, shape: Shape, dtype: DType) -> Array:
        return Array(
            Buffer(math.prod(shape), dtype, device), dtype, shape, contiguous_strides(shape)
        )

    def _recorder(self, device: Device) -> Launcher:
        """A twin of a GPU's back end that allocates nothing and launches nothing."""
        backend: Any = device._backend
        twin, runtime = copy.copy(backend), backend.runtime

        def unbuilt(text: str, groups: int, size: int, words: bytes) -> _Unbuilt:
            def bind(program: Any) -> Callable[..., Any]:
                return functools.partial(runtime.launch, program, groups, size, words)

            runtime.refuse_if_too_large(text)
            return _Unbuilt(runtime.program, text, bind)

        twin.empty, twin.upload = functools.partial(self._empty, device), backend.upload
        twin.submit, twin._built, twin.is_compiling = self._submit, unbuilt, True
        twin.shortcuts, twin.specializer = None, self._specializer
        recorder: Launcher = twin
        return recorder

    def tune(self, node: Node) -> None:
        """Find the fastest way to compute `node`, which the back end then remembers."""
        if node.results[0].device.kind != "cpu":
            apart = Lowering(self._owners, self._limits, self._specializer)
            apart._add_primitive(node, node.results[0].device)

    def add(self, tasks: list[Task]) -> None:
        """Lower one task, or several kernels that share a launch."""
        self._launches, is_recorded = [], True
        if tasks[0].kernel is not None:
            self._add_kernels(tasks)
        else:
            is_recorded = self._add_primitive(tasks[0].nodes[0], tasks[0].device)
        if self._launches:
            nodes = [node for task in tasks for node in task.nodes]
            self.operations.append(Operation(nodes, self._launches, is_recorded))
            if tasks[0].device.kind != "cpu" and any(node.primitive.raises for node in nodes):
                self.raising.add(tasks[0].device)

    def _add_primitive(self, node: Node, device: Device) -> bool:
        op, result = node.primitive, node.results[0]
        if op is primitives.UPLOAD:
            self.storages[result] = execute(node, device, [])[0]._storage
            return True
        if op is primitives.EMPTY or (
            isinstance(op, (Elementwise, primitives.Reduction)) and not result.size
        ):
            return True
        if node.base is not None:  # the memory that it changes may be a copy of the base's
            node = node._replace(
                operands=(node.views[0]._replace(value=result), *node.operands[1:])
            )
        operands = [self._array(x) if isinstance(x, View) else x.number for x in node.operands]
        if device.kind != "cpu" and op in _RECORDABLE:
            made = op.execute(self._recorder(device), tuple(operands), node.params)
            if made is not None:
                self.storages[result] = made._storage
            return True
        if op in TUNED and (way := self._host_product(node, operands, device)):
            self._submit(way, *operands, self._array(result.whole()))
            return False
        results = [self._array(value.whole()) for value in node.results if node.base is None]
        buffers: list[Any] = [x._storage for x in results]
        for buffer in buffers:
            buffer.is_adopted = True

        def call(*_: Array) -> None:
            fresh = [x._view(x._shape, x._strides) if isinstance(x, Array) else x for x in operands]
            for buffer, made in zip(buffers, execute(node, device, fresh), strict=True):
                buffer.bind(made._storage.buffer)

        self._submit(call, *(x for x in operands if isinstance(x, Array)), *results)
        return False

    def _host_product(self, node: Node, operands: list[Any], device: Device) -> Any:
        """A launch that writes a product or convolution to its last array, if there is one."""
        op, (a, b), found = node.primitive, operands, None
        if limits := self._limits.get(device):
            if op is primitives.MATMUL:
                found = direct.product(a, b, limits.compute_units)
            else:
                found = direct.conv(op, node.params["geometry"], a._dtype, limits.compute_units)
        if found is None:
            return _on_host(products.matmul) if op is primitives.MATMUL else None
        source, run = found
        return _Unbuilt(native.function, source, lambda f: _on_host(functools.partial(run, f)))

    def _add_kernels(self, tasks: list[Task]) -> None:
        kernels, arrays = self._numbered([unroll(task.kernel) for task in tasks if task.kernel])
        device = tasks[0].device
        limits = self._limits[device]
        if device.kind == "cpu":
            passes, scratch = render_cpu.plan(kernels, limits)
            arrays += [self._empty(device, shape=(size,), dtype=dtype) for size, dtype in scratch]
            for each in passes:
                bind = functools.partial(_host_launch, each, limits.compute_units)
                used = [arrays[pointer] for pointer in each.pointers]
                self._submit(_Unbuilt(native.function, each.source, bind), *used)
            return
        aligned = [
            all(arrays[pointer]._offset % VECTOR == 0 for pointer in kernel.used_pointers())
            for kernel in kernels
        ]
        if len(kernels) > 1:
            plan = render_gpu.plan_together(kernels, aligned, limits)
        else:
            plan = render_gpu.plan(
                kernels[0], limits, aligned=aligned[0], exact=True, scalar_words=0
            )
        self._recorder(device).run_plan(plan, arrays)

    def _numbered(self, kernels: list[Kernel]) -> tuple[list[Kernel], list[Array]]:
        """The kernels with numbers for pointers, and an array for each number.

        Offsets move into the arrays, so that the steps of a loop share one source.
        """

        def memory(access: Access) -> tuple[Value, DType]:
            return self._owners[access.pointer[0]], access.pointer[1]

        starts: dict[tuple[Value, DType], int] = {}
        for access in (a for kernel in kernels for a in kernel.accesses() if a.pointer):
            start = access.offset - access.offset % VECTOR
            starts[memory(access)] = min(starts.get(memory(access), start), start)
        numbers = {key: number for number, key in enumerate(starts)}

        def renamed(item: Any) -> Any:
            if item.access is None or item.access.pointer is None:
                return item
            key = memory(item.access)
            return item._replace(
                access=Access(numbers[key], item.access.strides, item.access.offset - starts[key])
            )

        pointers = tuple(dtype for _, dtype in starts)
        kernels = [
            Kernel(
                k.shape,
                k.reduced,
                tuple(map(renamed, k.steps)),
                tuple(map(renamed, k.stores)),
                pointers,
            )
            for k in kernels
        ]
        return kernels, [self._array(View(*key, (), (), start)) for key, start in starts.items()]

    def build(self, each: Callable[..., Any]) -> bool:
        """Build the generated code, with `each` as a parallel `map`.

        False if a kernel allows fewer threads than planned. Its runtime remembers that, so another
        lowering plans it anew.
        """

        def attempt(job: tuple[Callable[[str], Any], str]) -> Any:
            try:
                return job[0](job[1])
            except GroupTooLargeError as error:
                return error

        waiting = [launch.run for op in self.operations for launch in op.launches]
        jobs = list(dict.fromkeys(run[:2] for run in waiting if isinstance(run, _Unbuilt)))
        built = dict(zip(jobs, each(attempt, jobs), strict=True))
        if any(isinstance(each, GroupTooLargeError) for each in built.values()):
            return False
        for operation in self.operations:
            operation.launches[:] = [
                Launch(run.bind(built[run[:2]]) if isinstance(run, _Unbuilt) else run, arrays)
                for run, arrays in operation.launches
            ]
        return True


def _on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """A launch that calls `function` with NumPy's views of the arrays' present memory."""

    def launch(*arrays: Array) -> None:
        quiet.copy().run(function, *[host.view(x._view(x._shape, x._strides)) for x in arrays])

    return launch


def _host_address(x: Array) -> int:
    storage = x._storage
    start: int = storage.address if isinstance(storage, Buffer) else storage.buffer.ctypes.data
    return start + x._offset * x._dtype.itemsize


def _host_launch(
    plan: render_cpu.Pass, cores: int, function: native.Function
) -> Callable[..., Any]:
    report = np.zeros(3, np.int64)
    pack, last = struct.Struct(f"{len(plan.pointers) + 1}P").pack, report.ctypes.data

    def launch(*arrays: Array) -> None:
        function(pack(*map(_host_address, arrays), last), plan.units, plan.work, cores)
        if plan.raises and report[0]:
            error, report[0] = fault(*report.tolist()), 0
            raise error

    return launch
