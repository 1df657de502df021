"""Attention on any GPU, by tiles of queries and keys that never leave local memory."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from xtensor._backends.kernels import plans, source
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import VECTOR, Limits, ceil_div, power_of_two
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.dtypes import DType

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

_EXACT_WORK = 1 << 28  # from this many multiplications on, a kernel is built for one shape
_FEW_KEYS, _FEW_THREADS = 32, 128  # of a group that has only one query
_GROUPS_PER_UNIT = 4  # of the backward pass, which has few and long ones
SCRATCH_SHARE = 32  # of the device's memory, at most one part in so many is for partial results


class Tiling(NamedTuple):
    """A tile's side, and the rows of it that a thread has. It has four columns."""

    tile: int
    own: int

    @property
    def threads(self) -> int:
        """The size of a group."""
        return self.tile * self.tile // (4 * self.own)


def _tiling(given: Operands, limits: Limits) -> Tiling:
    widths, itemsize = (given.key._shape[3], given.value._shape[3]), given.key._dtype._wide.itemsize
    for tile in (64, 32):
        own = 8 if tile == 64 >= max(widths) else 4
        local = itemsize * tile * (2 * (tile + 4) + tile // 4 + 4)
        fits = local <= limits.local_bytes and Tiling(tile, own).threads <= limits.group_size
        if fits and tile <= max(power_of_two(max(widths)), 32):
            return Tiling(tile, own)
    return Tiling(16, 4)


def in_rows(backend: KernelBackend, x: Array) -> Array:
    """`x`, or a copy if the elements of a row are not next to each other."""
    return x if x._strides[3] == 1 or x._shape[3] == 1 else backend.copy(x)


def _bits(number: float, dtype: DType) -> int:
    return int(struct.unpack("q", source.scalar_words(number, dtype))[0])


def _few_threads(backend: KernelBackend) -> int:
    limits = backend.runtime.limits
    return min(limits.group_size, _FEW_THREADS if limits.is_gpu else _FEW_KEYS)


def _seen(form: Form, given: Operands) -> str:
    """C for the number of keys that a query sees."""
    if given.offsets is not None:
        return "LESSER(row + LESSER(offsets[batch * offsets_batch], keys) + 1, keys)"
    return "keys" if form.offset is None else "LESSER(row + fixed_offset + 1, keys)"


def _launch(
    backend: KernelBackend,
    name: str,
    tiling: Tiling | None,
    threads: int,
    form: Form,
    given: Operands,
    tables: dict[str, Array],
    others: dict[str, Array],
    **numbers: int,
) -> None:
    """`tables` have four axes, and go with the strides of the first three."""
    query, key, value, mask, offsets, counters, seeds = given
    (batch, heads, length, width), wide = query._shape, query._dtype._wide
    tables = {"query": query, "key": key, "value": value, **tables}
    tables = {what: in_rows(backend, x) for what, x in tables.items()}
    has_vectors = not any(
        n % VECTOR for x in tables.values() for n in (x._offset, x._shape[3], *x._strides[:3])
    )
    numbers |= {"batches": batch, "heads": heads, "length": length}
    numbers |= {"key_heads": key._shape[1], "keys": key._shape[2]}
    numbers |= {"fixed_offset": min(max(form.offset or 0, -length), key._shape[2])}
    numbers |= {"scale_bits": _bits(form.scale, wide)}
    if mask is not None:
        tables["mask"] = views.broadcast(mask, (batch, heads, length, key._shape[2]))
        numbers["mask_column"] = tables["mask"]._strides[3]
    for what, x in tables.items():
        numbers |= {f"{what}_{a}": x._strides[n] for n, a in enumerate(("batch", "head", "row"))}
    if offsets is not None:
        others = others | {"offsets": offsets}
        numbers["offsets_batch"] = offsets._strides[0]
    if counters is not None and seeds is not None:
        others = others | {"counters": backend.contiguous(counters), "seeds": seeds}
        numbers |= {"seeds_batch": seeds._strides[0], "last_dropped": form.drop_below - 1}
        numbers["boost_bits"] = _bits(form.boost, wide)
    size = tiling.threads if tiling else _few_threads(backend)
    few = {"SEEN": _seen(form, given), "KEYS": min(size, _FEW_KEYS)}
    settings: dict[str, Any] = {
        **({"TILE": tiling.tile, "OWN": tiling.own} if tiling else few),
        "KEY_WIDTH": width,
        "VALUE_WIDTH": value._shape[3],
        "HAS_VECTORS": int(has_vectors),
        "IS_CAUSAL": int(form.offset is not None or offsets is not None),
        "HAS_OFFSETS": int(offsets is not None),
        "DROPS": int(counters is not None),
        "MASK_KIND": 0 if mask is None else 1 if mask._dtype is dtypes.bool else 2,
        "FROM_MASK": source.unpacking(mask._dtype if mask is not None else wide),
        "MULTIPLY_ADD": backend.runtime.limits.multiply_add,
    }
    backend.launcher.run_template(
        ("attention_tiles.h", name) if tiling else name,
        threads,
        tables | others,
        numbers,
        exact=query.size * key._shape[2] >= _EXACT_WORK or (not tiling and offsets is not None),
        group_size=size,
        **settings,
    )


def new_outcome(backend: KernelBackend, form: Form, given: Operands) -> Outcome:
    """Arrays for a forward pass to fill."""
    rows, dtype = given.query._shape[:3], given.query._dtype
    result = backend.empty(shape=form.stored((*rows, given.value._shape[3])), dtype=dtype)
    return Outcome(result, *(backend.empty(shape=rows, dtype=dtype._wide) for _ in range(2)))


def forward(backend: KernelBackend, form: Form, given: Operands) -> Outcome:
    """A group takes a tile of queries through all their keys; or of a few, one through some."""
    (batch, heads, length, _), outcome = given.query._shape, new_outcome(backend, form, given)
    tables = {"result": form.turned(outcome.result)}
    others = {"peaks": outcome.peaks, "logs": outcome.logs}

    def launch(limits: Limits) -> None:
        tiling = _tiling(given, limits)
        threads = batch * heads * ceil_div(length, tiling.tile) * tiling.threads
        _launch(backend, "attention_forward.c", tiling, threads, form, given, tables, others)

    if not given.are_few:
        planned(launch, backend.runtime.limits)
        return outcome
    size = _few_threads(backend)
    sizes = {"parts": ceil_div(given.key._shape[2], min(size, _FEW_KEYS))}
    shape = batch * heads * length * sizes["parts"], given.value._shape[3] + 2
    shares = {"shares": backend.empty(shape=shape, dtype=given.query._dtype._wide)}
    _launch(backend, "attention_few.c", None, shape[0] * size, form, given, {}, shares, **sizes)
    threads, others = outcome.result.size, others | shares
    _launch(backend, "attention_join.c", None, threads, form, given, tables, others, **sizes)
    return outcome


def backward(
    backend: KernelBackend, form: Form, given: Operands, outcome: Outcome, g: Array
) -> tuple[Array, ...]:
    """A group takes some tiles of keys through all the queries that see them.

    It adds to a copy of the queries' gradient that is its own, so no order is left to chance.
    """
    (batch, key_heads, keys, _), query = given.key._shape, given.query
    limits, wide, g = backend.runtime.limits, query._dtype._wide, form.turned(g)
    means = backend.empty(shape=(*query._shape[:3], 1, 1), dtype=wide)
    pair = g[..., None, :], form.turned(outcome.result)[..., None]
    backend.launcher.run_plan(plans.summed_products(means, *pair, limits), (means, *pair))
    by_key, by_value = (
        backend.empty(shape=form.stored(x._shape), dtype=x._dtype) for x in (given.key, given.value)
    )
    others = {
        "peaks": backend.contiguous(outcome.peaks),
        "logs": backend.contiguous(outcome.logs),
        "means": means,
    }

    def launch(limits: Limits) -> Array:
        tiling = _tiling(given, limits)
        room = backend.runtime.capacity // SCRATCH_SHARE // (query.size * wide.itemsize)
        wanted = _GROUPS_PER_UNIT * limits.compute_units // (batch * key_heads)
        tiles = ceil_div(keys, tiling.tile)
        parts = ceil_div(tiles, ceil_div(tiles, max(min(wanted, room), 1)))
        shares = backend.zeros((parts, *form.stored(query._shape)), wide)
        tables = {"g": g, "by_key": form.turned(by_key), "by_value": form.turned(by_value)}
        tables["by_query"] = form.turned(shares[0])
        threads, name = batch * key_heads * parts * tiling.threads, "attention_backward.c"
        sizes = {"parts": parts, "part_size": math.prod(query._shape)}
        _launch(backend, name, tiling, threads, form, given, tables, others, **sizes)
        return shares

    shares = planned(launch, limits)
    return backend.sum_of_parts(shares, query._dtype), by_key, by_value
