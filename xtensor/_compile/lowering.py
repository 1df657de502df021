"""Turns tasks into commands, which the targets of their devices record."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xtensor._backends.commands import Buffer, CommandList
from xtensor._backends.kernels.halves import widened
from xtensor._backends.kernels.ir import Access, Kernel
from xtensor._backends.kernels.schedule import vector_of
from xtensor._backends.kernels.specialization import Specializer
from xtensor._backends.target import target_of
from xtensor._compile.passes.unrolling import unroll
from xtensor._compile.tasks import Task
from xtensor._core import primitives
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Node, Value, View
from xtensor._graph.nested import Nested


class Operation(NamedTuple):
    """Some nodes, and which commands compute them."""

    nodes: list[Node]
    commands: slice


class Lowering:
    """Collects the operations of one program, and the buffers that they use."""

    def __init__(self, owners: Mapping[Value, Value], specializer: Specializer) -> None:
        self._owners, self.commands = owners, CommandList(specializer)
        self.storages: dict[Value, Storage] = {}
        self.operations: list[Operation] = []
        self.is_recorded = True  # no command calls a back end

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

    def tune(self, node: Node) -> None:
        """Find the fastest way to compute `node`, which the back end then remembers."""
        Lowering(self._owners, self.commands.specializer)._add_primitive(node)

    def add(self, tasks: list[Task], in_turn: bool) -> None:
        """Lower one task, or the kernels of a `Bundle`."""
        first = len(self.commands)
        if tasks[0].kernel is not None:
            kernels, arrays = self._numbered(
                [unroll(widened(task.kernel)) for task in tasks if task.kernel]
            )
            target_of(tasks[0].device).record_kernels(
                self.commands, kernels, arrays, in_turn=in_turn
            )
        else:
            self._add_primitive(tasks[0].nodes[0])
        if len(self.commands) > first:
            nodes = [node for task in tasks for node in task.nodes]
            self.operations.append(Operation(nodes, slice(first, len(self.commands))))

    def _add_primitive(self, node: Node) -> None:
        op, result = node.primitive, node.results[0]
        device = result.device
        if op is primitives.UPLOAD:
            self.storages[result] = op.execute(device._backend, (), node.params)._storage
            return
        if op is primitives.EMPTY or (
            isinstance(op, (Elementwise, primitives.Reduction)) and not result.size
        ):
            return
        if node.base is not None:  # the memory that it changes may be a copy of the base's
            node = node._replace(
                operands=(node.views[0]._replace(value=result), *node.operands[1:])
            )
        operands = [self._array(x) if isinstance(x, View) else x.number for x in node.operands]
        if isinstance(op, Nested) and op.is_recordable:
            results = [self._array(value.whole()) for value in node.results]
            self.is_recorded &= op.record(self.commands, operands, results)
            return
        made = target_of(device).record(self.commands, op, tuple(operands), node.params)
        if made is not None:
            self.storages.update(zip(node.results, (x._storage for x in made), strict=False))
            return
        self.is_recorded = False
        results = [self._array(value.whole()) for value in node.results if node.base is None]
        buffers: list[Any] = [x._storage for x in results]
        for buffer in buffers:
            buffer.is_adopted = True

        def call(*_: Array) -> None:
            fresh = [x._view(x._shape, x._strides) if isinstance(x, Array) else x for x in operands]
            made = op.execute(device._backend, tuple(fresh), node.params)
            for buffer, x in zip(
                buffers, (made,) if isinstance(made, Array) else made or (), strict=True
            ):
                buffer.bind(x._storage.buffer)

        self.commands.add(call, *(x for x in operands if isinstance(x, Array)), *results)

    def _numbered(self, kernels: list[Kernel]) -> tuple[list[Kernel], list[Array]]:
        """The kernels with numbers for pointers, and an array for each number.

        Offsets move into the arrays, so that the steps of a loop share one source.
        """

        def memory(access: Access) -> tuple[Value, DType]:
            return self._owners[access.pointer[0]], access.pointer[1]

        starts: dict[tuple[Value, DType], int] = {}
        for access in (a for kernel in kernels for a in kernel.accesses() if a.pointer):
            start = max(access.offset - access.offset % vector_of(access.pointer[1]), 0)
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
