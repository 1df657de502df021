"""Stable sorts of the rows of an array that is not empty.

A GPU sorts tiles in local memory. Rows of a few tiles are then merged, and longer ones take a
radix sort, whose passes count, add up and spread in launches of their own: no group waits for
another. The shortest rows, and all on a CPU, are merged from runs that are sorted by counting.
A few ranks need only the radix sort's counts, from the highest digit down.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import Limits, ceil_div
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.layout import with_size
from xtensor._core.primitives import SUM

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
        self.has_votes = limits.dialect == "cuda" and self.group == 256
        # A thread's share of local memory has its counters, and a key and a place for each element.
        width = max(x._dtype.itemsize, 4)
        own = min((limits.local_bytes // self.group - 48) // (width + 2), 1 + 64 // width)
        self.tile = (max(own, 1) - 1 | 1) * self.group
        self.sorts_tiles = limits.is_gpu and own > 0 and x._shape[-1] > 2 * _RUN
        self.settings: dict[str, Any] = {
            "OWN": self.tile // self.group,
            "DIGITS": 1 << self.digit_bits,
            "BITS": f"u{self.bits}",
            "IS_FLOAT": int(x._dtype.kind == "f"),
            "IS_SIGNED": int(x._dtype.kind == "i"),
        }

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
        size = arrays["x"]._shape[-1]
        together = 1 if name == "sort_count.c" else max(self.tile // size, 1)
        pieces = ceil_div(size, self.tile)
        numbers = numbers | {"size": size, "together": together, "pieces": pieces}
        numbers["row_bits"] = (min(together, self.rows) - 1).bit_length()
        self.backend.launcher.run_template(
            ("registers.h", "sort_keys.h", name),
            ceil_div(self.rows, together) * pieces * self.group,
            arrays,
            self.numbers | numbers,
            group_size=self.group,
            **self.settings,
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
        name = "sort_votes.c" if spreads and self.has_votes else "sort_tile.c"
        self._over_tiles(name, arrays, numbers, **settings)

    def _count(self, keys: Array, low: int, prefixes: Array | None = None) -> Array:
        """The digits at bit `low`, as (rows, tiles, prefixes * digits)."""
        ways, sifts = (1, {}) if prefixes is None else (prefixes._shape[-1], {"prefixes": prefixes})
        shape = self.rows, ceil_div(keys._shape[-1], self.tile), ways << self.digit_bits
        counts = self.backend.empty(shape=shape, dtype=dtypes.int32)
        arrays = {"x": keys, "counts": counts, **sifts}
        self._over_tiles("sort_count.c", arrays, {"low": low}, WAYS=ways, SIFTS=len(sifts))
        return counts

    def _radix_sort(self) -> _Rows:
        old, size = self.given, self.given.keys._shape[-1]
        new, spare = self._new(size), self._new(size)
        for low in range(0, self.bits, self.digit_bits):
            totals = self.backend.cumulative_sum(self._count(old.keys, low), axis=1)
            self._sort_tiles(old, new, range(low, low + self.digit_bits), self.tile, totals)
            old, new, spare = new, spare, new
        return old

    def sort(self) -> _Rows:
        """All of each row."""
        x, launch = self.given.keys, self.backend.launcher.run_template
        size, width = x._shape[-1], self.tile if self.sorts_tiles else _RUN
        if self.sorts_tiles and _FEW_TILES * width < size < 2**31 and x.size > _FEW_ELEMENTS:
            return self._radix_sort()
        rows, numbers = self._new(size), self.numbers | {"size": size}
        if self.sorts_tiles:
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
        if not self.sorts_tiles or count > self.tile // 2:
            cut = (views.narrow(x, x.ndim - 1, 0, count) for x in self.sort())
            return _Rows(*map(self.backend.copy, cut))
        while True:
            whole, rest = divmod(size - 1, self.tile)
            size = whole * count + min(rest + 1, count)
            old, rows = rows, self._new(size)
            self._sort_tiles(old, rows, range(self.bits), count)
            if not whole:
                return rows

    def ranked(self, ranks: Array) -> Array:
        """The elements that would be at some places of each sorted row."""
        backend, x = self.backend, self.given.keys
        out = backend.empty(shape=ranks._shape, dtype=x._dtype)
        prefixes = backend.empty(shape=ranks._shape, dtype=dtypes.int64)
        arrays = {"out": out, "prefixes": prefixes, "ranks": backend.copy(ranks)}
        for low in reversed(range(0, self.bits, self.digit_bits)):
            is_first = low + self.digit_bits == self.bits
            counts = self._count(x, low, None if is_first else prefixes)
            arrays["counts"] = backend.reduce(SUM, counts, axes=(1,), keepdims=False)
            sharing = ranks._shape[-1] if is_first else 1
            numbers = {"size": out.size, "is_first": is_first, "sharing": sharing}
            name = "sort_keys.h", "sort_pick.c"
            backend.launcher.run_template(name, out.size, arrays, numbers, **self.settings)
        return out


def ranked(backend: KernelBackend, x: Array, ranks: Array) -> Array:
    """As `Backend.ranked`."""

    def work(limits: Limits) -> Array:
        return _Sorter(backend, limits, x, False, False).ranked(ranks)

    return planned(work, backend.runtime.limits)


def sort(
    backend: KernelBackend, x: Array, descending: bool, with_order: bool, count: int | None
) -> tuple[Array, Array]:
    """The sorted rows, and their order if asked for. With that, `count` may cut both short."""

    def work(limits: Limits) -> _Rows:
        sorter = _Sorter(backend, limits, x, descending, with_order)
        return sorter.sort() if count is None else sorter.select(count)

    return planned(work, backend.runtime.limits)
