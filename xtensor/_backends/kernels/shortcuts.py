"""The launches of an eager operation, worked out once for each layout of its operands.

Choosing a schedule or a tiling takes the host longer than a small kernel takes the device.
"""

from collections.abc import Sequence
from typing import Any

from xtensor._backends.commands import Buffer, CommandList
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.schedule import ALIGNMENT
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.storage import Storage


def stand_in(x: Array) -> Array:
    """An array without memory, on which an op makes the launches that it would on `x`."""
    return Array(
        Buffer(0, x._dtype, x.device), x._dtype, x._shape, x._strides, x._offset % ALIGNMENT
    )


class Shortcut:
    """Built commands as a function. It binds no Buffer, so any number of threads may call it."""

    def __init__(
        self,
        launcher: Launcher,
        commands: CommandList,
        operands: Sequence[Array],
        result: Array | tuple[Array, ...],
    ) -> None:
        """Each array of the result has a new Buffer of its own."""
        self.specializer, self._faults = commands.specializer, commands.faults
        self._runtime, self._device = launcher.runtime, launcher.device
        # A call numbers its arrays: the operands, the new ones, and then other places in those.
        results, first = [result] if isinstance(result, Array) else result, len(operands)
        bases = {x._storage: x for x in (*operands, *results)}
        for each in commands.buffers():
            bases.setdefault(each, Array(each, each.dtype, (), ()))
        self._result = first if isinstance(result, Array) else slice(first, first + len(results))
        self._new = [
            (each.size, each.dtype, (x._dtype, x._shape, x._strides, x._offset))
            for each, x in list(bases.items())[first:]
        ]
        numbers = {_place(x): number for number, x in enumerate(bases.values())}
        self._others: list[tuple[int | None, Array, int]] = []
        for x in (x for _, arrays in commands for x in arrays):
            if _place(x) in numbers:
                continue
            numbers[_place(x)] = len(numbers)
            if (base := bases.get(x._storage)) is None:  # it has memory, as the fault buffer does
                self._others.append((None, x, 0))
            else:
                self._others.append((numbers[_place(base)], x, _start(x) - _start(base)))
        self._launches = [(run, [numbers[_place(x)] for x in arrays]) for run, arrays in commands]

    def __call__(self, *operands: Array) -> Any:
        """The result for operands with the recorded layouts."""
        arrays = list(operands)
        for size, dtype, layout in self._new:
            buffer = self._runtime.allocate(size * dtype.itemsize or 1)
            arrays.append(Array(Storage(buffer, size, dtype, self._device), *layout))
        for number, x, distance in self._others:
            if number is not None:
                offset = (_start(arrays[number]) + distance) // x._dtype.itemsize
                x = Array(arrays[number]._storage, x._dtype, x._shape, x._strides, offset)
            arrays.append(x)
        for launch, numbers in self._launches:
            launch(*map(arrays.__getitem__, numbers))
        for faults in self._faults:
            faults.may_be_set = True
        return tuple(arrays)[self._result]


def _start(x: Array) -> int:
    return x._offset * x._dtype.itemsize


def _place(x: Array) -> tuple[Storage, DType, int]:
    """All that a launch uses of an array."""
    return x._storage, x._dtype, x._offset
