"""Calls of generated C: one at a time, or many in a row without Python."""

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.commands import Buffer, Command, CommandList, Track
from xtensor._backends.cpu import native
from xtensor._backends.kernels import render_cpu
from xtensor._core.array import Array
from xtensor._core.errors import fault


def address(x: Array) -> int:
    """Where the first element of `x` is."""
    storage = x._storage
    start: int = storage.address if isinstance(storage, Buffer) else storage.buffer.ctypes.data
    return start + x._offset * x._dtype.itemsize


def raise_fault(report: NDArray[np.int64]) -> None:
    """Raise what a kernel has written to three words, if anything."""
    if report[0]:
        error, report[0] = fault(*report.tolist()), 0
        raise error


class KernelLaunch:
    """Runs a kernel on the arrays that it is called with."""

    def __init__(self, plan: render_cpu.Pass, cores: int, function: native.Function) -> None:
        self.plan, self.cores, self.function = plan, cores, function
        self._report = np.zeros(3, np.int64)
        self._pack = struct.Struct(f"{len(plan.pointers) + 1}P").pack
        self._last = self._report.ctypes.data

    def __call__(self, *arrays: Array) -> None:
        plan = self.plan
        self.function(
            self._pack(*map(address, arrays), self._last), plan.units, plan.work, self.cores
        )
        if plan.raises:
            raise_fault(self._report)

    def entry(self) -> tuple[int, ...]:
        """As a `Call` of `threads.c`."""
        plan = self.plan
        chunk = native.chunk_size(plan.units, plan.work, self.cores)
        return self.function.address, plan.units, chunk, self.cores, len(plan.pointers) + 1


def _distance(x: Array, buffer: Buffer) -> int:
    """The bytes from where the elements of `buffer` begin, however it is bound, to those of `x`."""
    return x._offset * x._dtype.itemsize - buffer.start


def _is_native(command: Command) -> bool:
    """Whether it is a kernel whose addresses are all known when a replay begins."""
    return isinstance(command.run, KernelLaunch) and not command.has_late_memory


class NativeReplay:
    """`CommandList.replay`, in which kernels that follow one another are one call of C."""

    def __init__(self, commands: CommandList) -> None:
        self._commands, self._report = commands, np.zeros(3, np.int64)
        self._report_at = self._report.ctypes.data
        numbers = {buffer: n for n, buffer in enumerate(commands.parameters)}

        def place(x: Array) -> tuple[int, int]:
            """The number of its parameter, or -1 for address 0, and its bytes from there."""
            if isinstance(storage := x._storage, Buffer):
                return numbers[storage], _distance(x, storage)
            return -1, address(x)

        kernels = list(filter(_is_native, commands))
        rows = [(-1, 0)]  # `repeat` takes its first place for a loop's flags
        for _, arrays in kernels:
            rows += [*map(place, arrays), (-1, self._report_at)]
        self._calls = np.array([launch.entry() for launch, _ in kernels], np.int64)
        self._places = np.zeros((len(rows), 3), np.int64)
        self._parameters, self._distances = np.array(rows, np.int64).T
        self._steps = list(self._joined())

    def _joined(self) -> Iterator[Command]:
        """The commands, with one for each stretch of kernels."""
        calls, places = self._calls, self._places
        for are_native, group in itertools.groupby(self._commands, _is_native):
            members = list(group)
            if not are_native:
                yield from members
                continue
            once = calls.ctypes.data, len(members), places.ctypes.data, 0, 1, -1, self._report_at
            yield Command(functools.partial(_in_a_row, once, self._report), ())
            calls = calls[len(members) :]
            places = places[sum(len(arrays) + 1 for _, arrays in members) :]

    def __call__(self, memory: list[Any], starts: list[int]) -> list[Any]:
        return self._commands.replay(memory, starts, self._issue)

    def _issue(self) -> None:
        addresses = np.array([*[b.address + b.start for b in self._commands.parameters], 0])
        np.add(addresses[self._parameters], self._distances, self._places[:, 0])
        for run, arrays in self._steps:
            run(*arrays)


def _in_a_row(arguments: tuple[int, ...], report: NDArray[np.int64]) -> None:
    native.repeat(*arguments)
    raise_fault(report)


class NativeLoop:
    """`CommandList.repeat` for commands that are all kernels, as tables for `threads.c`."""

    def __init__(self, commands: CommandList, tracks: list[Track], stops: bool) -> None:
        self._commands, self._stops, self._report = commands, stops, np.zeros(3, np.int64)
        where = dict(zip(commands.parameters, tracks, strict=True))
        calls, rows = [], [tracks[0]]  # the array -1 is at address 0
        for launch, arrays in commands:
            calls.append(launch.entry())
            for x in arrays:
                if isinstance(storage := x._storage, Buffer):
                    track = where[storage]
                    rows.append(track._replace(start=track.start + _distance(x, storage)))
                else:
                    rows.append(Track(-1, -1, address(x), 0))
            rows.append(Track(-1, -1, self._report.ctypes.data, 0))
        self._calls, self._rows = np.array(calls, np.int64), np.array(rows, np.int64)

    def __call__(self, arrays: Sequence[Array], first: int, last: int) -> int:
        rows, addresses = self._rows, np.array([*map(address, arrays), 0], np.int64)
        places = np.column_stack((addresses[rows[:, :2]] + rows[:, 2:3], rows[:, 3]))
        flags = arrays[0].size if self._stops else -1
        tables = self._calls.ctypes.data, len(self._calls), places.ctypes.data
        done = native.repeat(*tables, first, last, flags, self._report.ctypes.data)
        raise_fault(self._report)
        return done
