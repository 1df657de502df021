"""Lays out a program's temporary arrays in one workspace, where those apart in time overlap."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

ALIGNMENT = 256
Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    """The bytes of an array, and the first and last launch that use it."""

    nbytes: int
    first: int
    last: int


def plan_memory(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each array's offset in bytes, and the size of the workspace.

    The largest arrays are placed first, each in the lowest gap that is free for its whole life.
    """
    busy: dict[int, list[tuple[int, int]]] = {}  # by launch
    offsets, total = {}, 0
    for key, (nbytes, first, last) in sorted(lifetimes.items(), key=lambda item: -item[1].nbytes):
        size, start = nbytes + -nbytes % ALIGNMENT, 0
        during = [busy.setdefault(launch, []) for launch in range(first, last + 1)]
        for low, high in sorted(set().union(*during)):
            if low - start >= size:
                break
            start = max(start, high)
        for stretches in during:
            _occupy(stretches, start, start + size)
        offsets[key], total = start, max(total, start + size)
    return offsets, total


def _occupy(stretches: list[tuple[int, int]], low: int, high: int) -> None:
    """Add a stretch, joined with those that it touches, which keeps the lists short."""
    for stretch in [each for each in stretches if each[0] == high or each[1] == low]:
        stretches.remove(stretch)
        low, high = min(low, stretch[0]), max(high, stretch[1])
    stretches.append((low, high))
