"""Calls of generated C: one at a time, or for all the steps of a loop without Python."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.commands import Buffer, CommandList, Track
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


class NativeLoop:
    """`CommandList.repeat` for commands that are all kernels, as tables for `threads.c`."""

    def __init__(self, commands: CommandList, tracks: list[Track], stops: bool) -> None:
        self._commands, self._stops, self._report = commands, stops, np.zeros(3, np.int64)
        where = dict(zip(commands.parameters, tracks, strict=True))
        calls, rows = [], [tracks[0]]  # the array -1 is at address 0
        for launch, arrays in commands:
            plan = launch.plan
            chunk = native.chunk_size(plan.units, plan.work, launch.cores)
            calls.append(
                (launch.function.address, plan.units, chunk, launch.cores, len(arrays) + 1)
            )
            for x in arrays:
                if isinstance(storage := x._storage, Buffer):
                    track, offset = where[storage], x._offset * x._dtype.itemsize - storage.start
                    rows.append(track._replace(start=track.start + offset))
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
