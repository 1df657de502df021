"""Gathers and scatters along one axis. Where picks compete, their order decides, and no race."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xtensor._backends.kernels import source
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, reshaped_strides, with_size

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

_PUT_CHUNK = 1 << 31  # picks are numbered in 32 bits, the widest atomics that OpenCL 1.2 has
_MANY_CELLS = 1 << 24


def around(shape: Shape, axis: int) -> Shape:
    """`shape` as (the axes before, `axis`, the axes after)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _walked(
    backend: KernelBackend, x: Array, index: Array, axis: int
) -> tuple[Array, dict[str, int]]:
    """`x`, or a copy if it cannot be walked as three axes, and the numbers for that walk."""
    shape = around(x._shape, axis)
    if reshaped_strides(x._shape, x._strides, shape) is None:
        x = backend.copy(x)
    steps = views.reshape(x, shape)._strides
    numbers = dict(zip(("outer_step", "step", "inner_step"), steps, strict=True))
    return x, numbers | {"outer": shape[0], "inner": shape[2], "picks": index.size}


def take(backend: KernelBackend, x: Array, index: Array, axis: int) -> Array:
    """As `Backend.take`."""
    out = backend.empty(shape=with_size(x._shape, axis, index.size), dtype=x._dtype)
    x, numbers = _walked(backend, x, index, axis)
    arrays = {"x": x, "index": backend.contiguous(index), "out": out}
    backend.launcher.run_template("take.c", out.size, arrays, numbers)
    return out


def put(backend: KernelBackend, target: Array, values: Array, index: Array, axis: int) -> None:
    """As `Backend.put`."""
    for start in range(0, index.size, _PUT_CHUNK):
        count = min(index.size - start, _PUT_CHUNK)
        picks = backend.contiguous(views.narrow(index, 0, start, count))
        x, numbers = _walked(backend, target, picks, axis)
        part = backend.contiguous(views.narrow(values, axis, start, count))
        # If all the picks write the same values, it does not matter which comes last.
        compete = count > 1 and values._strides[axis] != 0
        if compete:
            cells, winners = _last_picks(backend, picks, target._shape[axis])
        else:
            cells, winners = picks, backend.empty(shape=(), dtype=dtypes.uint32)
        arrays = {"x": x, "values": part, "index": picks, "cells": cells, "winners": winners}
        backend.launcher.run_template("put.c", part.size, arrays, numbers | {"compete": compete})
        if x is not target:
            backend.write(target, x)


def _last_picks(backend: KernelBackend, index: Array, size: int) -> tuple[Array, Array]:
    """A cell for each pick, which equal indices share, and the last pick of each cell."""
    if size > max(_MANY_CELLS, 64 * index.size):
        # A cell for every index could take more memory than the target, so number those used.
        index = backend.searchsorted(backend.sort(index, descending=False), index, right=False)
        size = index.size
    arrays = {"winners": backend.empty(shape=(size,), dtype=dtypes.uint32), "index": index}
    for clear in (1, 0):
        numbers = {"picks": index.size, "clear": clear}
        backend.launcher.run_template("put_winners.c", index.size, arrays, numbers)
    return index, arrays["winners"]


def index_add(backend: KernelBackend, x: Array, index: Array, axis: int, size: int) -> Array:
    """As `Backend.index_add`."""
    out = backend.zeros(with_size(x._shape, axis, size), x._dtype)
    outer, picks, inner = around(x._shape, axis)
    bins, order = backend._sort(index, descending=False, with_order=True)
    pieces = backend.empty(shape=x._shape, dtype=x._dtype)
    numbers = {"outer": outer, "picks": picks, "inner": inner, "size": size}
    numbers["chunk_size"] = max(math.isqrt(picks), 16)  # bounds both passes' serial work
    combine = source.expression(ops.ADD, "ab", x._dtype, x._dtype)
    arrays = {"x": backend.contiguous(x), "bins": bins, "order": order, "pieces": pieces}
    backend.launcher.run_template("index_add_pieces.c", x.size, arrays, numbers, COMBINE=combine)
    arrays = {"pieces": pieces, "bins": bins, "out": out}
    backend.launcher.run_template("index_add_bins.c", x.size, arrays, numbers, COMBINE=combine)
    return out
