"""The primitives on any GPU runtime, from generated kernels and templates."""

import math

from xtensor._backends.kernels import products, source
from xtensor._backends.kernels.matrices import KernelMatrices
from xtensor._backends.kernels.schedule import ceil_div
from xtensor._backends.kernels.tuning import Way, best_way
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, reshaped_strides, with_size
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, Convolution, Primitive

_SCAN_CHUNK = 32
_SORT_RUN = 32
_MERGE_PART = 8
_PUT_CHUNK = 1 << 31  # picks are numbered in 32 bits, the widest atomics that OpenCL 1.2 has
_MANY_CELLS = 1 << 24


def _around(shape: Shape, axis: int) -> Shape:
    """`shape` as (the axes before, `axis`, the axes after)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _combine(op: Elementwise, x: Array) -> str:
    return source.expression(op, "ab", x._dtype, x._dtype)


class KernelBackend(KernelMatrices):
    """A complete back end. CUDA replaces some methods with calls to its libraries."""

    def iota(self, *, size: int) -> Array:
        out = self.empty(shape=(size,), dtype=dtypes.int64)
        self.run_template("iota.c", size, {"out": out}, {"size": size})
        return out

    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        return self._scan(ops.ADD, x, axis)

    def cumulative_prod(self, x: Array, *, axis: int) -> Array:
        return self._scan(ops.MULTIPLY, x, axis)

    def _scan(self, op: Elementwise, x: Array, axis: int) -> Array:
        out = self.empty(shape=x._shape, dtype=x._dtype)
        outer, size, inner = _around(x._shape, axis)
        chunks = ceil_div(size, _SCAN_CHUNK)
        arrays = {"x": self.contiguous(x), "out": out, "totals": out}
        numbers = {"outer": outer, "size": size, "inner": inner}
        numbers |= {"chunks": chunks, "chunk_size": _SCAN_CHUNK}
        threads, combine = outer * chunks * inner, _combine(op, x)
        if chunks > 1:
            arrays["totals"] = self.empty(shape=(outer, chunks, inner), dtype=x._dtype)
            self.run_template(
                "scan.c", threads, arrays, numbers | {"totals_only": 1}, COMBINE=combine
            )
            arrays["totals"] = self._scan(op, arrays["totals"], 1)
        self.run_template("scan.c", threads, arrays, numbers | {"totals_only": 0}, COMBINE=combine)
        return out

    def _picking(self, x: Array, index: Array, axis: int) -> tuple[Array, dict[str, int]]:
        """`x`, or a copy if it cannot be walked as three axes, and the numbers for that walk."""
        shape = _around(x._shape, axis)
        if reshaped_strides(x._shape, x._strides, shape) is None:
            x = self.copy(x)
        steps = views.reshape(x, shape)._strides
        numbers = dict(zip(("outer_step", "step", "inner_step"), steps, strict=True))
        return x, numbers | {"outer": shape[0], "inner": shape[2], "picks": index.size}

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        out = self.empty(shape=with_size(x._shape, axis, index.size), dtype=x._dtype)
        x, numbers = self._picking(x, index, axis)
        arrays = {"x": x, "index": self.contiguous(index), "out": out}
        self.run_template("take.c", out.size, arrays, numbers)
        return out

    def put(self, target: Array, values: Array, index: Array, *, axis: int) -> None:
        for start in range(0, index.size, _PUT_CHUNK):
            count = min(index.size - start, _PUT_CHUNK)
            picks = self.contiguous(views.narrow(index, 0, start, count))
            x, numbers = self._picking(target, picks, axis)
            part = self.contiguous(views.narrow(values, axis, start, count))
            # If all the picks write the same values, it does not matter which comes last.
            compete = count > 1 and values._strides[axis] != 0
            if compete:
                cells, winners = self._last_picks(picks, target._shape[axis])
            else:
                cells, winners = picks, self.empty(shape=(), dtype=dtypes.uint32)
            arrays = {"x": x, "values": part, "index": picks, "cells": cells, "winners": winners}
            self.run_template("put.c", part.size, arrays, numbers | {"compete": compete})
            if x is not target:
                self.write(target, x)

    def _last_picks(self, index: Array, size: int) -> tuple[Array, Array]:
        """A cell for each pick, which equal indices share, and the last pick of each cell."""
        if size > max(_MANY_CELLS, 64 * index.size):
            # A cell for every index could take more memory than the target, so number those used.
            index = self.searchsorted(self.sort(index, descending=False), index, right=False)
            size = index.size
        arrays = {"winners": self.empty(shape=(size,), dtype=dtypes.uint32), "index": index}
        for clear in (1, 0):
            numbers = {"picks": index.size, "clear": clear}
            self.run_template("put_winners.c", index.size, arrays, numbers)
        return index, arrays["winners"]

    def index_add(self, x: Array, index: Array, *, axis: int, size: int) -> Array:
        out = self.zeros(with_size(x._shape, axis, size), x._dtype)
        outer, picks, inner = _around(x._shape, axis)
        bins, order = self._merge_sort(index, descending=False, with_order=True)
        pieces = self.empty(shape=x._shape, dtype=x._dtype)
        numbers = {"outer": outer, "picks": picks, "inner": inner, "size": size}
        numbers["chunk_size"] = max(math.isqrt(picks), 16)  # bounds both passes' serial work
        combine = _combine(ops.ADD, x)
        arrays = {"x": self.contiguous(x), "bins": bins, "order": order, "pieces": pieces}
        self.run_template("index_add_pieces.c", x.size, arrays, numbers, COMBINE=combine)
        arrays = {"pieces": pieces, "bins": bins, "out": out}
        self.run_template("index_add_bins.c", x.size, arrays, numbers, COMBINE=combine)
        return out

    def nonzero(self, mask: Array) -> Array:
        mask, chunks = self.contiguous(mask), ceil_div(mask.size, _SCAN_CHUNK)
        counts = self.empty(shape=(chunks,), dtype=dtypes.int64)
        numbers = {"size": mask.size, "chunk_size": _SCAN_CHUNK}
        arrays = {"mask": mask, "ends": counts, "out": counts}
        self.run_template("compact.c", chunks, arrays, numbers | {"counts_only": 1})
        ends = self._scan(ops.ADD, counts, 0)
        # The result's size is the one number that has to come to the host.
        count = int(self.download(ends[-1])) if chunks else 0
        out = self.empty(shape=(count,), dtype=dtypes.int64)
        arrays = {"mask": mask, "ends": ends, "out": out}
        self.run_template("compact.c", chunks, arrays, numbers | {"counts_only": 0})
        return out

    def sort(self, x: Array, *, descending: bool) -> Array:
        return self._merge_sort(x, descending=descending, with_order=False)[0]

    def argsort(self, x: Array, *, descending: bool) -> Array:
        return self._merge_sort(x, descending=descending, with_order=True)[1]

    def _merge_sort(self, x: Array, *, descending: bool, with_order: bool) -> tuple[Array, Array]:
        def buffers() -> tuple[Array, Array]:
            order = self.empty(shape=x._shape if with_order else (), dtype=dtypes.int64)
            return self.empty(shape=x._shape, dtype=x._dtype), order

        size, rows = x._shape[-1], math.prod(x._shape[:-1])
        numbers = {"size": size, "rows": rows, "descending": descending, "with_order": with_order}
        keys, order = buffers()
        arrays = {"x": self.contiguous(x), "keys": keys, "order": order}
        self.run_template("sort_runs.c", x.size, arrays, numbers, RUN=_SORT_RUN)
        width, threads = _SORT_RUN, rows * ceil_div(size, _MERGE_PART)
        while width < size:
            arrays = {"keys": keys, "order": order}
            keys, order = arrays["merged_keys"], arrays["merged_order"] = buffers()
            self.run_template(
                "sort_merge.c", threads, arrays, numbers | {"width": width}, PART=_MERGE_PART
            )
            width *= 2
        return keys, order

    def searchsorted(self, x: Array, values: Array, *, right: bool) -> Array:
        out = self.empty(shape=values._shape, dtype=dtypes.int64)
        arrays = {"x": x, "values": self.contiguous(values), "out": out}
        numbers = {"size": x.size, "step": x._strides[0], "count": out.size, "right": right}
        self.run_template("searchsorted.c", out.size, arrays, numbers)
        return out

    def matmul_ways(self, a: Array, b: Array) -> dict[str, Way]:
        """How a product can be computed, the likely best first."""
        return products.matmul_ways(self, a, b)

    def conv_ways(self, op: Primitive, geometry: Convolution, x: Array) -> dict[str, Way]:
        """How a convolution or one of its transposes can be computed, the likely best first."""
        return products.conv_ways(self, op, geometry, x._dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        if 0 in a._shape or 0 in b._shape:
            return self.zeros((*a._shape[:-1], b._shape[-1]), a._dtype)

        def multiply(backend: KernelBackend, a: Array, b: Array) -> Array:
            return best_way(backend, "matmul", backend.matmul_ways(a, b), a, b)

        return self.by_recipe(("matmul", tf32_is_allowed()), multiply, a, b)

    def _convolve(
        self, op: Primitive, a: Array, b: Array, geometry: Convolution, shape: Shape
    ) -> Array:
        if 0 in (*a._shape, *b._shape, *shape):
            return self.zeros(shape, a._dtype)

        def convolve(backend: KernelBackend, a: Array, b: Array) -> Array:
            return best_way(backend, f"{op} {geometry}", backend.conv_ways(op, geometry, a), a, b)

        return self.by_recipe((op, geometry, tf32_is_allowed()), convolve, a, b)

    def conv(self, x: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV, x, w, geometry, geometry.output)

    def conv_image_grad(self, g: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV_IMAGE_GRAD, g, w, geometry, geometry.image)

    def conv_filter_grad(self, x: Array, g: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV_FILTER_GRAD, x, g, geometry, geometry.filter)
