"""Lays out the temporary arrays of launches in one workspace, where those apart in time overlap."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, TypeVar

from xtensor._backends.commands import Buffer, CommandList
from xtensor._core.dtypes import uint8
from xtensor._core.storage import Storage

ALIGNMENT = 256
Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    """The bytes of an array, and the first and last launch that use it."""

    nbytes: int
    first: int
    last: int


def _take(ends: list[int], low: int, high: int) -> None:
    """Add a stretch of bytes to the sorted ends of some, joined with those that it meets."""
    left, right = bisect.bisect_left(ends, low), bisect.bisect_right(ends, high)
    ends[left:right] = (low, high)[left % 2 : 2 - right % 2]


def _lowest_gap(taken: list[list[int]], size: int) -> int:
    """Where `size` bytes are free of all the stretches."""
    start, clear, turn = 0, 0, 0
    while clear < len(taken):
        ends = taken[turn % len(taken)]
        after = bisect.bisect_right(ends, start)
        if after % 2 or (after < len(ends) and ends[after] < start + size):
            start, clear = ends[after | 1], 0
        else:
            clear, turn = clear + 1, turn + 1
    return start


def _periods(first: int, last: int) -> tuple[list[int], set[int]]:
    """In a binary tree that is numbered as a heap: the fewest nodes that make up the leaves from
    `first` to `last`, and the nodes that hold either of those two."""
    parts, low, high = [], first, last + 1
    while low < high:
        parts += [low] * (low % 2) + [high - 1] * (high % 2)
        low, high = (low + 1) // 2, high // 2
    return parts, {leaf >> up for leaf in (first, last) for up in range(leaf.bit_length())}


def plan_memory(lives: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each array's offset in bytes, and the size of the workspace.

    The largest arrays are placed first, each in the lowest gap that is free for its whole life.
    The launches are the leaves of a tree of periods, so a long life costs little more than a short.
    """
    leaves = 1 << max((life.last for life in lives.values()), default=0).bit_length()
    # By period: what is taken all through it, and what is taken at some time in it.
    always, ever = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    offsets, total = {}, 0
    for key, (nbytes, first, last) in sorted(lives.items(), key=lambda item: -item[1].nbytes):
        size, start = nbytes + -nbytes % ALIGNMENT, 0
        if size:
            parts, around = _periods(leaves + first, leaves + last)
            taken = [*map(always.get, sorted(around)), *map(ever.get, parts)]
            start = _lowest_gap([ends for ends in taken if ends], size)
            for ends in [always[each] for each in parts] + [
                ever[each] for each in {*parts, *around}
            ]:
                _take(ends, start, start + size)
        offsets[key], total = start, max(total, start + size)
    return offsets, total


def lifetimes(commands: CommandList, lasting: Collection[Storage]) -> dict[Buffer, Lifetime]:
    """Those of the Buffers that the commands use, but for the `lasting` ones."""
    lives: dict[Buffer, Lifetime] = {}
    for number, command in enumerate(commands):
        for storage in (x._storage for x in command.arrays):
            if isinstance(storage, Buffer) and storage not in lasting:
                first = lives[storage].first if storage in lives else number
                lives[storage] = Lifetime(storage.nbytes, first, number)
    return lives


def into_workspaces(lives: dict[Buffer, Lifetime]) -> list[Buffer]:
    """Move the arrays over these Buffers into one new Buffer for each device."""
    workspaces = []
    for device in dict.fromkeys(buffer.device for buffer in lives):
        offsets, total = plan_memory({b: life for b, life in lives.items() if b.device is device})
        workspaces.append(Buffer(max(total, 1), uint8, device))
        for buffer, offset in offsets.items():
            for view in buffer.views.values():
                view._storage, workspaces[-1].views[id(view)] = workspaces[-1], view
                view._offset += offset // view._dtype.itemsize
    return workspaces
