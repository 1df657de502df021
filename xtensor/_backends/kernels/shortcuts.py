"""The launches of an eager operation, worked out once for each layout of its operands.

Choosing a schedule or a tiling takes the host longer than a small kernel takes the device.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xtensor._backends.commands import Buffer, CommandList
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import ALIGNMENT
from xtensor._backends.memory_plan import into_workspaces, lifetimes
from xtensor._core import views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.storage import Storage


def stand_in(x: Array) -> Array:
    """An array without memory, on which an op makes the launches that it would on `x`."""
    return Array(
        Buffer(0, x._dtype, x.device), x._dtype, x._shape, x._strides, x._offset % ALIGNMENT
    )


class _Launch(NamedTuple):
    """A call numbers its arrays: the operands, and then each other place that a launch uses."""

    new: list[tuple[int, int, DType, tuple[Any, ...]]]  # numbers, sizes, dtypes and layouts
    within: list[
        tuple[int, int, Array, int]
    ]  # numbers, those of their bases, and the bytes between
    run: Launch
    numbers: list[int]
    ended: list[int]  # which no later launch uses


class Shortcut:
    """Built commands as a function. It binds no Buffer, so any number of threads may call it."""

    def __init__(
        self,
        launcher: Launcher,
        commands: CommandList,
        operands: Sequence[Array],
        result: Array | Sequence[Array],
    ) -> None:
        """Each array of the result has a new Buffer of its own."""
        self.specializer, self._faults = commands.specializer, commands.faults
        self._runtime, self._device = launcher.runtime, launcher.device
        results, first = [result] if isinstance(result, Array) else result, len(operands)
        self._result = first if isinstance(result, Array) else slice(first, first + len(results))
        bases = {x._storage: x for x in (*operands, *results)}
        numbers = {_place(x): number for number, x in enumerate(bases.values())}
        self._constants: list[Any] = [None] * len(results)
        self._launches: list[_Launch] = []
        made, last_uses = set(range(first)), dict[Storage, _Launch]()

        def number_of(x: Array, launch: _Launch) -> int:
            storage, number = x._storage, numbers.setdefault(_place(x), len(numbers))
            if number == first + len(self._constants):
                self._constants.append(None if isinstance(storage, Buffer) else x)
            if isinstance(storage, Buffer) and number not in made:
                made.add(number)
                base = bases.setdefault(storage, Array(storage, storage.dtype, (), ()))
                if _place(base) == _place(x):
                    layout = base._dtype, base._shape, base._strides, base._offset
                    launch.new.append((number, storage.size, storage.dtype, layout))
                else:
                    distance = _start(x) - _start(base)
                    launch.within.append((number, number_of(base, launch), x, distance))
            return number

        for run, arrays in commands or [(lambda: None, ())]:
            self._launches.append(launch := _Launch([], [], run, [], []))
            launch.numbers.extend(number_of(x, launch) for x in arrays)
            last_uses |= {x._storage: launch for x in arrays}
        for x in results:
            number_of(x, launch)
        lasting = {x._storage for x in (*operands, *results)}
        for (storage, *_), number in numbers.items():
            if storage not in lasting and last_uses[storage] is not launch:
                last_uses[storage].ended.append(number)

    def __call__(self, *operands: Array) -> Any:
        """The result for operands with the recorded layouts."""
        arrays = [*operands, *self._constants]
        for new, within, run, numbers, ended in self._launches:
            for number, size, dtype, layout in new:
                buffer = self._runtime.allocate(size * dtype.itemsize or 1)
                arrays[number] = Array(Storage(buffer, size, dtype, self._device), *layout)
            for number, base, x, distance in within:
                offset = (_start(arrays[base]) + distance) // x._dtype.itemsize
                arrays[number] = Array(arrays[base]._storage, x._dtype, (), (), offset)
            run(*map(arrays.__getitem__, numbers))
            for number in ended:
                arrays[number] = buffer = None
        for faults in self._faults:
            faults.may_be_set = True
        found = arrays[self._result]
        return tuple(found) if type(found) is list else found


def joined(
    launcher: Launcher, commands: CommandList, operands: Sequence[Array], result: Any
) -> CommandList:
    """Built commands as a single one, whose temporaries are one array. On cuda it is a graph."""
    arrays = [*operands, *([result] if isinstance(result, Array) else result)]
    lives = lifetimes(commands, {x._storage for x in arrays})
    arrays += map(views.whole, into_workspaces(lives))
    single = CommandList(commands.specializer, tunes=False)
    single.add(launcher.runtime.as_one(Shortcut(launcher, commands, arrays, ())), *arrays)
    single.faults = commands.faults
    return single


def _start(x: Array) -> int:
    return x._offset * x._dtype.itemsize


def _place(x: Array) -> tuple[Storage, DType, int]:
    """All that a launch uses of an array."""
    return x._storage, x._dtype, x._offset
