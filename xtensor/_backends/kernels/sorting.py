"""Stable sorts of the rows of an array that is not empty.

A GPU sorts tiles in local memory. Rows of a few tiles are then merged, and longer ones take a
radix sort, whose passes count, add up and spread in launches of their own: no group waits for
another. The shortest rows, and all on a CPU, are merged from runs that are sorted by counting.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import Limits, ceil_div
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.layout import with_size

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

_RUN = 32
_MERGE_PART = 8
_FEW_TILES = 4  # two passes of merging cost less than a radix sort
_FEW_ELEMENTS = 1 << 19  # for which the launches cost more than the passes


class _Rows(NamedTuple):
    """Keys, and where in its row each was at first. Those places are 0-d if they aren't kept."""

    keys: Array
    order: Array


class _Sorter:
    """The passes of one sort."""

    def __init__(
        self, backend: KernelBackend, limits: Limits, x: Array, descending: bool, with_order: bool
    ) -> None:
        self.backend, self.group, self.with_order = backend, limits.group_size, with_order
        self.given = _Rows(backend.contiguous(x), backend.empty(shape=(), dtype=dtypes.int64))
        self.rows, self.bits = x.size // x._shape[-1], 8 * x._dtype.itemsize
        self.numbers = {"rows": self.rows, "descending": descending, "with_order": with_order}
        self.digit_bits = 8 if self.group >= 256 else 4  # a thread for each digit
        # A thread's share of local memory has its counters, and a key and a place for each element.
        width = max(x._dtype.itemsize, 4)
        own = min((limits.local_bytes // self.group - 48) // (width + 2), 1 + 64 // width)
        has_tiles = limits.is_gpu and own > 0 and x._shape[-1] > 2 * _RUN
        self.tile = (own - 1 | 1) * self.group if has_tiles else 0

    def _new(self, size: int) -> _Rows:
        shape, dtype = (
            with_size(self.given.keys._shape, self.given.keys.ndim - 1, size),
            self.given.keys._dtype,
        )
        order = self.backend.empty(shape=shape if self.with_order else (), dtype=dtypes.int64)
        return _Rows(self.backend.empty(shape=shape, dtype=dtype), order)

    def _over_tiles(
        self, name: str, arrays: dict[str, Array], numbers: dict[str, int], **settings: Any
    ) -> None:
        size, kind = arrays["x"]._shape[-1], arrays["x"]._dtype.kind
        together, pieces = max(self.tile // size, 1), ceil_div(size, self.tile)
        numbers = numbers | {"size": size, "together": together, "pieces": pieces}
        numbers["row_bits"] = (min(together, self.rows) - 1).bit_length()
        self.backend.launcher.run_template(
            ("registers.h", "sort_keys.h", name),
            ceil_div(self.rows, together) * pieces * self.group,
            arrays,
            self.numbers | numbers,
            group_size=self.group,
            OWN=self.tile // self.group,
            DIGITS=1 << self.digit_bits,
            BITS=f"u{self.bits}",
            IS_FLOAT=int(kind == "f"),
            IS_SIGNED=int(kind == "i"),
            **settings,
        )

    def _sort_tiles(
        self, old: _Rows, new: _Rows, bits: range, keep: int, counts: Array | None = None
    ) -> None:
        arrays = {"x": old.keys, "old_order": old.order, **new._asdict()}
        numbers = {"low": bits.start, "high": bits.stop, "has_order": old is not self.given}
        numbers |= {"keep": keep, "kept": new.keys._shape[-1]}
        if counts is not None:
            arrays["counts"] = counts
        spreads = int(counts is not None)
        settings = {"SPREADS": spreads, "WITH_ORDER": spreads * self.with_order}
        self._over_tiles("sort_tile.c", arrays, numbers, **settings)

    def _radix_sort(self) -> _Rows:
        old, size = self.given, self.given.keys._shape[-1]
        new, spare = self._new(size), self._new(size)
        shape = self.rows, ceil_div(size, self.tile), 1 << self.digit_bits
        counts = self.backend.empty(shape=shape, dtype=dtypes.int32)
        for low in range(0, self.bits, self.digit_bits):
            self._over_tiles("sort_count.c", {"x": old.keys, "counts": counts}, {"low": low})
            totals = self.backend.cumulative_sum(counts, axis=1)
            self._sort_tiles(old, new, range(low, low + self.digit_bits), self.tile, totals)
            old, new, spare = new, spare, new
        return old

    def sort(self) -> _Rows:
        """All of each row."""
        x, launch = self.given.keys, self.backend.launcher.run_template
        size, width = x._shape[-1], self.tile or _RUN
        if self.tile and _FEW_TILES * width < size < 2**31 and x.size > _FEW_ELEMENTS:
            return self._radix_sort()
        rows, numbers = self._new(size), self.numbers | {"size": size}
        if self.tile:
            self._sort_tiles(self.given, rows, range(self.bits), width)
        else:
            launch("sort_runs.c", x.size, {"x": x, **rows._asdict()}, numbers, RUN=_RUN)
        merged = self._new(size) if width < size else rows
        while width < size:
            arrays = rows._asdict() | {"merged_keys": merged.keys, "merged_order": merged.order}
            threads = self.rows * ceil_div(size, _MERGE_PART)
            launch("sort_merge.c", threads, arrays, numbers | {"width": width}, PART=_MERGE_PART)
            rows, merged, width = merged, rows, 2 * width
        return rows

    def select(self, count: int) -> _Rows:
        """The first `count` of each row: the first of each tile, until there is only one."""
        rows, size = self.given, self.given.keys._shape[-1]
        if count > self.tile // 2:
            cut = (views.narrow(x, x.ndim - 1, 0, count) for x in self.sort())
            return _Rows(*map(self.backend.copy, cut))
        while True:
            whole, rest = divmod(size - 1, self.tile)
            size = whole * count + min(rest + 1, count)
            old, rows = rows, self._new(size)
            self._sort_tiles(old, rows, range(self.bits), count)
            if not whole:
                return rows


def sort(
    backend: KernelBackend, x: Array, descending: bool, with_order: bool, count: int | None
) -> tuple[Array, Array]:
    """The sorted rows, and their order if asked for. With that, `count` may cut both short."""

    def work(limits: Limits) -> _Rows:
        sorter = _Sorter(backend, limits, x, descending, with_order)
        return sorter.sort() if count is None else sorter.select(count)

    return planned(work, backend.runtime.limits)
